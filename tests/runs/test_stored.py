"""Work directories of each released format version still open whole.

`stored/` holds runs of `tiny.config` on the data folder beside them. They are never regenerated:
a new format version adds an archive, with the migration that the old ones need.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from common.config import flatten, overridden
from common.errors import InputError
from common.fields import RESULT_NEUTRAL_FIELDS
from common.reports.runs import read_run
from common.runs import evaluation, experiment, workdir
from common.runs.migrations import ADDED_FIELDS, CLIP_DROPOUT
from common.sweeps import record as sweep_record
from common.sweeps.plan import make_plan
from tests import tiny
from tests.runs.outputs import losses, windows

pytestmark = pytest.mark.slow

ARCHIVES = sorted(Path(__file__).with_name("stored").glob("*.tar.xz"))


def test_the_current_format_is_stored():
    assert f"version{workdir.FORMAT_VERSION}.tar.xz" in [archive.name for archive in ARCHIVES]


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_stored_run_evaluates_predicts_and_resumes(method, archive, tmp_path):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    folder, moved = tmp_path / method, {"data.root": tmp_path / "data"}
    stored_windows, stored_losses = windows(folder), losses(folder)
    stored = json.loads((folder / "results.json").read_text())
    (folder / "predictions_test.jsonl").unlink()

    results = evaluation.evaluate(tiny.METHODS[method], folder, moved)
    assert {name: results["test"][name] for name in stored["test"]} == pytest.approx(
        stored["test"], abs=1e-2
    )
    np.testing.assert_allclose(windows(folder), stored_windows, atol=1e-3)

    queries = [row["query"] for row in tiny.read_lines(folder / "predictions_test.jsonl")[:4]]
    clip = tmp_path / "data/features/test0.npy"
    lines = tiny.predict(method, folder, clip, 40, queries)
    answers = [json.loads(line)["pred_relevant_windows"][0] for line in lines]
    np.testing.assert_allclose(answers, stored_windows[:4], atol=1e-3)

    config = evaluation.open_run(tiny.METHODS[method], folder, moved).config
    longer = overridden(config, {"train.epochs": 3})
    experiment.train_and_evaluate(tiny.METHODS[method], longer, folder)
    assert list(losses(folder)[:2]) == list(stored_losses[:2])
    assert len(losses(folder)) == len(stored_losses) * 3 // 2


@tiny.either
def test_a_run_stored_without_dropout_among_clips_keeps_the_one_it_had(method, tmp_path):
    """The command that began it names no such field, and resumes it twice."""
    shutil.unpack_archive(ARCHIVES[0], tmp_path, filter="data")
    folder, root, how = tmp_path / method, tmp_path / "data", tiny.METHODS[method]
    assert "clip_attention_dropout" not in workdir.read_record(folder)["model"]

    old = {"model__sentence_attention": "mean"} if method == "cotel" else {}

    def train(folder, **changes):
        experiment.train_and_evaluate(how, tiny.config(method, root, **changes), folder)
        return losses(folder)

    with pytest.raises(InputError, match="clip_attention_dropout: 0.1 there, 0.3 now"):
        train(folder, model__clip_attention_dropout=0.3)
    train(folder, train__epochs=3)
    resumed = train(folder, train__epochs=4)
    named = train(tmp_path / "named", train__epochs=4, model__clip_attention_dropout=0.1, **old)
    np.testing.assert_allclose(resumed, named, rtol=1e-4)
    assert not np.allclose(resumed, train(tmp_path / "default", train__epochs=4, **old), rtol=1e-4)
    stored, same, other = (read_run(tmp_path / x).settings for x in (method, "named", "default"))
    assert stored["model.clip_attention_dropout"] == same["model.clip_attention_dropout"] == 0.1
    assert other != same


# What the released custom configs set for recipe=paper, where today's differ.
RELEASED = {
    "cotel": {
        "model.dim": 128,
        "data.num_clips": 128,
        "proposals.widths": (0.03, 0.05, 0.08, 0.12, 0.18, 0.27, 0.4),
        "proposals.stride": 0.25,
        **{"loss.tau": 0.1, "loss.sigma": 0.05, "loss.intra": 0.5, "loss.inter": 0.5},
        **{"train.epochs": 20, "train.batch_size": 32, "train.learning_rate": 1e-3},
    },
    "ccl": {
        **{"data.num_clips": 64, "data.max_sentences": 32, "model.dim": 64, "model.layers": 3},
        **{"train.epochs": 400, "train.batch_size": 8, "train.learning_rate": 1e-3},
        **{"data.labelled_share": 1.0, "stage2.mid_from": 0.5},
    },
}


@pytest.fixture
def record(method, tmp_path):
    """The config.json of a released custom config."""
    shutil.unpack_archive(ARCHIVES[0], tmp_path, filter="data")
    record = workdir.read_record(tmp_path / method)
    for name, value in {**RELEASED[method], "model.heads": 4}.items():
        record[name.split(".")[0]][name.split(".")[1]] = value
    if method == "cotel":
        record["proposals"]["top_k"] = 15
    return record


def test_a_run_of_a_released_custom_config_goes_on_as_it_began(method, record):
    how = tiny.METHODS[method]
    begun = flatten(workdir.stored_config(record, how.default_config()))
    today = how.load_config(tiny.CONFIG_FILES[method], {"recipe": "paper"})
    resumed = flatten(workdir.as_begun(today, record))
    assert {name for name in begun if begun[name] != resumed[name]} <= RESULT_NEUTRAL_FIELDS
    assert all(begun.get(name, x) == x for name, x in ADDED_FIELDS.items() if name != CLIP_DROPOUT)


def test_a_stored_matcher_lacks_no_field_that_its_command_would_contradict(method, record):
    how, record["recipe"] = tiny.METHODS[method], "best"
    begun = flatten(workdir.stored_config(record, how.default_config()))
    today = flatten(workdir.as_begun(how.load_config(tiny.CONFIG_FILES[method]), record))
    lacking = today.keys() - flatten(record).keys() - how.recipe("best").fields.defaults.keys()
    lacking -= RESULT_NEUTRAL_FIELDS
    assert "train.reported_stage" in lacking
    assert {name: begun[name] for name in lacking} == {name: today[name] for name in lacking}


@pytest.mark.parametrize("method", ["cotel"], indirect=True)
def test_a_flag_is_not_taken_for_the_custom_configs_new_value(record):
    given = tiny.METHODS["cotel"].load_config("configs/charades_sta.py", {"data.num_clips": 64})
    assert workdir.as_begun(given, record).data.num_clips == 64


@pytest.mark.parametrize("method", ["cotel"], indirect=True)
def test_a_released_sweeps_rows_and_data_are_as_they_began(record, tmp_path):
    (tmp_path / "rows.py").write_text(
        "from common.api import Sweep\nfrom cotel_jax.training import METHOD\n"
        "def get_sweep():\n"
        "    rows = {'full': {}, 'wide': {'loss.sigma': 0.1}}\n"
        "    return Sweep(METHOD, 'configs/custom.py', fixed={'recipe': 'paper'}, rows=rows)\n"
    )
    plan = sweep_record.as_begun(make_plan(tmp_path / "rows.py"), {"base": flatten(record)})
    assert [point.values["loss.sigma"] for point in plan.points] == [0.05, 0.1]
    config = plan.config(plan.points[0].values, 0)
    assert (config.data.num_clips, config.model.sentence_attention) == (128, "mean")


def test_a_run_that_began_in_emulated_bfloat16_goes_on_in_float32(tmp_path, messages):
    """As `train.dtype=auto` did on a T4, where it now means float32 as it does here."""
    shutil.unpack_archive(ARCHIVES[0], tmp_path, filter="data")
    folder, method = tmp_path / "cotel", tiny.METHODS["cotel"]
    record = workdir.read_record(folder)
    assert record["train"]["dtype"] == "auto"
    (folder / "config.json").write_text(json.dumps(record | {"compute_dtype": "bfloat16"}))
    config = workdir.stored_config(record, method.default_config())
    with experiment.started(method, overridden(config, {"data.root": tmp_path / "data"}), folder):
        assert workdir.read_record(folder)["compute_dtype"] == "float32"
    assert "began in bfloat16, and goes on in float32" in messages.text
