"""Hub models: the cache, revisions and sharded weights."""

import hashlib
import json
import shutil
import threading
from unittest import mock

import numpy as np
import pytest
from huggingface_hub import constants
from ml_collections import ConfigDict

from benchmarks import tiny_models
from common.data.features import extraction
from common.pretrained import model_files
from common.runs import origins
from common.video import folders
from tests.data.folders import load, refusal, write
from tests.pretrained import mock_hub
from tests.pretrained.mock_hub import NAME
from tests.video import films


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = mock_hub.Hub()
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()


@pytest.fixture
def silence(hub, monkeypatch):
    def begin():
        hub.is_silent = True
        hub.requests.clear()
        for name in ("WAIT_SECONDS", "SHORT_WAIT_SECONDS"):
            monkeypatch.setattr(model_files, name, 0.05)

    return begin


@pytest.fixture
def sharded(bert, tmp_path):
    return tiny_models.shard(shutil.copytree(bert, tmp_path / "sharded"))


def test_a_cached_model_asks_the_hub_nothing(hub, silence, bert, root):
    pinned = hub.publish(bert)
    assert (
        load(root, text_encoder=NAME).fingerprint == load(root, text_encoder=str(bert)).fingerprint
    )
    silence()
    assert model_files.find(NAME).name == model_files.find(pinned).name == pinned
    assert model_files.lasting_name(NAME) == model_files.lasting_name(pinned) == pinned
    assert not hub.requests


def test_a_model_that_was_cached_without_its_dense_module_still_opens(
    hub, bert, tmp_path, monkeypatch
):
    folder = shutil.copytree(bert, tmp_path / "model")
    (folder / "2_Dense").mkdir()
    for file in model_files.DENSE:
        (folder / file).write_text("{}")
    pinned = hub.publish(folder)
    with monkeypatch.context() as earlier:
        earlier.setattr(model_files, "FILES", set(model_files.FILES) - set(model_files.DENSE))
        assert not (model_files.find(NAME).folder / "2_Dense").exists()
    with monkeypatch.context() as offline:
        offline.setattr(model_files, "_download", mock.Mock(side_effect=OSError("no network")))
        assert model_files.find(NAME).name == pinned
    assert all(map(model_files.find(NAME).path, model_files.DENSE))


def test_a_model_that_cannot_be_had_is_named(hub, silence, bert):
    hub.publish(bert)
    assert "404" in refusal(model_files.find, "owner/none")
    assert f"no revision v9 of {NAME}" in refusal(model_files.find, f"{NAME}@v9")
    for name in (f"{NAME}@", f"{NAME}@../x", "/no/such/folder"):
        assert "neither a folder" in refusal(model_files.find, name)
    silence()
    assert f"{hub.url} did not give it (timed out)" in refusal(model_files.find, NAME)
    assert model_files.lasting_name(NAME) == NAME


def test_a_download_that_stopped_is_finished(hub, silence, bert):
    hub.publish(bert)
    file = model_files.find(NAME).path("tokenizer.json")
    file.unlink()
    assert model_files.find(NAME).path("tokenizer.json") == file
    file.unlink()
    silence()
    assert "nor whole in the cache" in refusal(model_files.find, NAME)


def test_another_librarys_download_is_completed_or_used_as_it_is(
    hub, silence, bert, tmp_path, monkeypatch
):
    def forget_the_list(place):
        skipped = shutil.ignore_patterns("trees")
        shutil.copytree(constants.HF_HUB_CACHE, tmp_path / place, ignore=skipped)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / place))

    pinned = hub.publish(bert)
    model_files.find(NAME).path("tokenizer.json").unlink()
    hub.publish(tiny_models.write_bert(tmp_path / "new", seed=1))
    forget_the_list("first")
    model = model_files.find(NAME)
    assert model.name == pinned and model.path("tokenizer.json").is_file()
    forget_the_list("second")
    silence()
    assert model_files.find(NAME).name == pinned


def test_a_run_keeps_its_revision_after_an_update(hub, bert, tmp_path):
    first = hub.publish(bert)
    hub.refs["v1.0"] = hub.refs["main"]
    digest, record = model_files.find(NAME).digest(), {"data": {"text_encoder": first}}
    assert model_files.lasting_name(NAME) == first
    second = hub.publish(tiny_models.write_bert(tmp_path / "new", seed=1))
    shutil.rmtree(tmp_path / "hub")
    assert model_files.find(NAME).name == second
    assert model_files.find(first).digest() == model_files.find(f"{NAME}@v1.0").digest() == digest
    for given, used in ((NAME, first), (second, second), ("other/tiny",) * 2, ("", "")):
        config = ConfigDict({"data": {"text_encoder": given}})
        assert origins.with_own_text_encoder(config, record).data.text_encoder == used


def test_a_feature_folder_keeps_its_revision(hub, siglip, tmp_path):
    def add(name):
        films.write_colours(tmp_path / f"videos/{name}.mp4", ["red"], seconds=1)
        assert not folders.extract(tmp_path / "videos", out, NAME, 1)
        assert (out / f"{name}.npy").read_bytes() == (out / "a.npy").read_bytes()
        return extraction.read(out).extractor.model

    out, first = tmp_path / "out", hub.publish(siglip)
    assert add("a") == first
    for recorded in (NAME, f"{NAME}@{'0' * 40}"):  # As released, and a commit that the hub lost.
        write(out / extraction.FILE, (out / extraction.FILE).read_text().replace(first, recorded))
        assert add(f"b{len(recorded)}") == first
    hub.publish(tiny_models.write_siglip(tmp_path / "new", seed=1))
    shutil.rmtree(tmp_path / "hub")
    assert add("c") == first


def test_shards_give_the_same_weights(hub, silence, bert, sharded):
    hub.publish(sharded)
    whole, parts = model_files.find(str(bert)), model_files.find(NAME)
    np.testing.assert_equal(
        *({n: np.array(x) for n, x in m.weights().items()} for m in (whole, parts))
    )
    assert (
        whole.digest()
        == hashlib.sha256(whole.path(model_files.WEIGHTS).read_bytes()).hexdigest()[:16]
    )
    silence()
    assert model_files.find(NAME).digest() == model_files.find(str(sharded)).digest()
    assert not hub.requests


def test_every_shard_counts_and_a_bad_index_is_named(sharded):
    model = model_files.find(str(sharded))
    last, digest = model.path(model.weight_files()[-1]), model.digest()
    assert last in model.files
    write(last, last.read_bytes()[:-1] + b"\0")
    assert model.digest() != digest
    last.unlink()
    assert f"has no {last.name}" in refusal(model.weights)
    for index in ({}, {"weight_map": {}}, {"weight_map": {"a": "../b.safetensors"}}):
        write(sharded / model_files.INDEX, json.dumps(index))
        assert f"cannot use {model_files.INDEX}" in refusal(model.digest)
