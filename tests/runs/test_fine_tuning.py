"""`train.init_from`, and `train.max_steps`."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from common.data.types import Dataset, Lexicon
from common.errors import InputError
from common.reports.runs import read_run
from common.runs import evaluation, exported, fine_tuning, opening, workdir
from tests import tiny
from tests.runs.outputs import losses

pytestmark = pytest.mark.slow

cotel_only = pytest.mark.parametrize("method", ["cotel"], indirect=True)


def test_every_stage_starts_from_the_other_runs_best_weights(method, train, copied, messages):
    still = {"train__init_from": copied, "train__learning_rate": 1e-12, "train__max_steps": 1}
    folder = train(**still)
    opened, reported = opening.open_with_stage(tiny.METHODS[method], copied, {})
    source = flatten_dict(opened.weights[reported])
    for weights in opening.open_run(tiny.METHODS[method], folder, {}).weights:
        for name, found in flatten_dict(weights).items():
            np.testing.assert_allclose(found, source[name], atol=1e-6)
    assert f"Loaded {len(source)} of {len(source)} arrays" in messages.text
    assert messages.text.count("warning") == messages.text.count("a rule that sees no video")
    shutil.rmtree(copied)
    train(**still)  # It has no more need of its source.


def test_known_words_are_carried_over_and_the_rest_is_named(tmp_path, messages):
    def weights(value, width):
        table = value + np.arange(5.0)[:, None]
        shared = {"words": {"embedding": table}, "fixed": {"prior": np.full(1, value)}}
        return {**shared, "same": np.full(2, value), "clips": np.full(width, value)}

    reserved, record = ("<padding>", "<unknown>"), {"text_dim": None}
    old = weights(10.0, 3) | {"gone": np.ones(1)}
    source = fine_tuning.SourceRun(tmp_path, record, old, (*reserved, "a", "door", "the"))
    dataset = Dataset({}, None, Lexicon((*reserved, "door", "jar", "the"), None), "")
    found = fine_tuning.carry_over(source, dataset, weights(0.0, 4) | {"new": np.zeros(1)})
    assert found["words"]["embedding"].ravel().tolist() == [10, 11, 13, 3, 14]
    assert (found["same"][0], found["clips"][0], found["fixed"]["prior"][0]) == (10, 0, 0)
    for said in ("knows 2 of this set's 3", "clips ((3,) there, (4,) here), new (not", "for gone"):
        assert said in messages.text
    with pytest.raises(InputError, match="no weight of .* fits"):
        fine_tuning.carry_over(source, dataset, {"new": np.zeros(1)})


@cotel_only
def test_a_source_that_is_no_run_is_refused_before_anything_is_written(train, tmp_path):
    with pytest.raises(InputError, match="train.init_from: .* is not a work directory"):
        train(train__init_from=tmp_path)
    assert not (tmp_path / "run").exists()


def test_max_steps_ends_each_stage_and_the_run_can_go_on(method, train, finished, capsys):
    folder = train(train__max_steps=4)
    lines = tiny.read_lines(folder / "metrics.jsonl")
    scored = [(line["step"], line["epoch"]) for line in lines if "val_mIoU" in line]
    assert scored == [(3, 1), (4, 2), (7, 1), (8, 2)][: {"cotel": 2, "ccl": 4}[method]]
    assert "with train.max_steps=4" in capsys.readouterr().out and read_run(folder).finished
    results = json.loads((folder / "results.json").read_text())
    assert evaluation.evaluate(tiny.METHODS[method], folder) == results
    assert not list(folder.glob("eval-*"))
    with pytest.raises(InputError, match="train.max_steps: 4 there, 2 now"):
        train(train__max_steps=2)
    first, fourth, rest = losses(train())[:3]
    assert [first, (fourth + 2 * rest) / 3] == pytest.approx(losses(finished)[:2])


@pytest.mark.parametrize("is_exported", [False, True])
def test_other_word_vectors_of_the_same_width_are_named(
    is_exported, tmp_path, monkeypatch, messages
):
    def warnings(words, rows):
        messages.clear()
        lexicon = Lexicon((*reserved, *words), np.concatenate([vectors[:2], rows]))
        fine_tuning.carry_over(source, Dataset({}, None, lexicon, ""), weights)
        return [line for line in messages.messages if "warning" in line]

    reserved, weights = ("<padding>", "<unknown>"), {"kernel": np.ones(3, np.float32)}
    vectors = np.pad(np.random.default_rng(0).normal(size=(3, 8)), ((2, 0), (0, 0)))
    trained = Lexicon((*reserved, "a", "door", "the"), vectors)
    record = {"method": "cotel", "recipe": "best", "format_version": 1, "text_dim": 8, "train": {}}
    record["data"] = {"features": "", "text_features": ""}
    if is_exported:
        model = exported.Exported(record, weights, None, trained, None, exported.Training())
        exported.write(place := tmp_path / "model.safetensors", model)
    else:
        (tmp_path / "config.json").write_text(json.dumps(record))
        workdir._write_lexicon(place := tmp_path, trained)
        saved = SimpleNamespace(best=weights, progress=SimpleNamespace(best_score=1))
        monkeypatch.setattr(fine_tuning, "scored_checkpoints", lambda _: [saved])
    source = fine_tuning.read_source(str(place))
    assert not warnings(["door", "jar", "the"], vectors[[3, 2, 4]].round(3))
    [other] = warnings(["door", "jar", "the"], vectors[[4, 2, 3]])
    assert "other word vectors, for 2 of the 2 words" in other
    assert "none of this set's words" in warnings(["jar"], vectors[[2]])[0]
