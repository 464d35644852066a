"""A URL is refused wherever a local path is meant, before anything is read or written."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import cotel_launcher
from common import api, comparison, evaluate, paths, report
from common.config import flatten
from common.errors import InputError
from common.runs import recipes, workdir
from tests import tiny

URL = "gs://me:hunter2@bucket.invalid/run"
COTEL = tiny.METHODS["cotel"]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def demo(**changes):
    return api.load_config("configs/demo.py", changes)


@pytest.mark.parametrize(
    "command",
    [
        "train --config=configs/demo.py --workdir=URL",
        "train --config=URL",
        "train --config=configs/demo.py --config.data.cache_dir=URL",
        "check --config=configs/custom.py --config.data.root=here,URL",
        "check --config=configs/custom.py --config.data.root=. --config.data.files=test=URL",
        "check --config=configs/custom.py --config.data.root=. --config.data.files=URL",
        "eval --workdir=URL",
        "eval --workdir=run --out=URL",
        "export --workdir=run --out=URL",
        *(
            f"predict --query=sits --{flag}=URL"
            for flag in ("workdir", "video", "features", "query_features", "plot", "video_model")
        ),
        "predict --query=sits --page=URL",
        "sweep --config=URL",
        "sweep --config=configs/sweeps/demo.py --workdir=URL",
        "sweep --config=configs/sweeps/demo.py --base=URL",
        "sweep --config=configs/sweeps/demo.py --config.data.root=URL",
        "extract URL --out=features",
        "extract . --out=URL",
        "search URL --query=sits",
        *(f"search . --query=sits --{flag}=URL" for flag in ("clips", "features", "page")),
        "label URL --query=sits",
        *(f"label . --{flag}=URL" for flag in ("sentences", "out", "workdir", "features")),
        "extract . --out=features --model=URL",
        *(f"search . --query=sits --{flag}=URL" for flag in ("workdir", "video_model")),
        "report URL",
        "report --row name URL",
        *(f"report run --{flag}=URL" for flag in ("out", "annotations", "baseline")),
        "score --predictions=URL --annotations=truth.jsonl",
        "score --predictions=found.jsonl --annotations=URL",
        "download cooking --mirror=http://127.0.0.1:1 --out=URL",
    ],
)
def test_a_command_refuses_a_url(command, capsys, messages):
    with pytest.raises(SystemExit, match="2"):
        cotel_launcher.main(shlex.split(command.replace("URL", URL)))
    said = capsys.readouterr().err
    assert "is a URL (gs://...)" in said
    assert "hunter2" not in said
    assert not list(Path().iterdir())


@pytest.mark.parametrize("field", paths.PATH_FIELDS)
def test_a_config_field_refuses_a_url(field):
    config = api.load_config("configs/ccl_demo.py", {field: URL})
    with pytest.raises(InputError, match=f"^{field} is a URL"):
        api.train_and_evaluate(tiny.METHODS["ccl"], config, "run")
    assert not list(Path().iterdir())


def test_every_empty_text_field_is_known_to_be_a_path_or_not():
    """So that a new one is not forgotten."""
    fields = {n: x for m in tiny.METHODS.values() for n, x in flatten(m.default_config()).items()}
    empty = {name for name, x in fields.items() if x == "" and not name.startswith("origin.")}
    pairs_of_paths = "data.files"  # Its parser refuses a URL.
    assert empty - {"data.columns", "data.fields", pairs_of_paths} == set(paths.PATH_FIELDS)


def video():
    return api.open_model().open_array(np.eye(4), 8.0)


CALLS = {
    "load_config": api.load_config,
    "Method.load_config": COTEL.load_config,
    "train_and_evaluate": lambda url: api.train_and_evaluate(COTEL, demo(), url),
    "evaluate": lambda url: api.evaluate(None, url),
    "evaluate(out)": lambda url: api.evaluate(None, "run", out=url),
    "export": lambda url: api.export(None, url),
    "export(out)": lambda url: api.export(None, "run", url),
    "open_model": api.open_model,
    "open_model(video_model)": lambda url: api.open_model(video_model=url),
    "open_features": lambda url: api.open_model().open_features(url),
    "open_video": lambda url: api.open_model().open_video(url),
    "locate_all": lambda url: video().locate_all(["sits"], [url]),
    "plot": lambda url: video().plot([], url),
    "VideoFolder": api.VideoFolder,
    "VideoFolder(features)": lambda url: api.VideoFolder(".", features=url),
    "save_clip": lambda url: api.VideoFolder.save_clip(None, None, url),
    "save_clips": lambda url: api.VideoFolder.save_clips(None, None, url),
    "write_page": lambda url: api.write_page(url, video(), []),
    "load_dataset": lambda url: api.load_dataset(demo(**{"data.cache_dir": url}).data),
    "read_memory": api.read_memory,
    "score": lambda url: evaluate.evaluate(url, url),
    "write_report": lambda url: report.write_report([url]),
    "summary": lambda url: comparison.summary([url]),
    "after_run": comparison.after_run,
}


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize("name", CALLS)
def test_a_function_refuses_a_url(name, kind):
    with pytest.raises(InputError, match="is a URL"):
        CALLS[name](kind(URL))
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "url", ["s3://b/x", "HTTPS://a.invalid", "file:///x", " hf://a", "a, az://b"]
)
def test_any_scheme_is_refused(url):
    with pytest.raises(InputError, match="^--out is a URL"):
        paths.refuse_urls({"--out": url})


def test_a_path_may_have_colons_and_the_folder_that_a_url_made_is_named(tmp_path):
    fine = ["runs/12:30/a", "run:1", "C:/runs", "owner/name@main", "./gs://b", tmp_path / URL, None]
    paths.refuse_urls({"--out": fine})
    Path("gs:").mkdir()
    with pytest.raises(InputError, match=f"local folder {tmp_path}/gs:, give their absolute"):
        paths.refuse_urls({"--out": URL})


def test_a_stored_run_keeps_the_local_folder_that_it_read_for_a_url():
    record = json.loads(demo(**{"data.features": "gs://b/i3d,gs://b/clip"}).to_json())
    config = recipes.checked(COTEL, workdir.stored_config(record, COTEL.default_config()))
    assert list(map(Path, config.data.features.split(","))) == [
        Path("gs:/b/i3d"),
        Path("gs:/b/clip"),
    ]
