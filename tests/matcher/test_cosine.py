"""The matcher in a shared space: it answers untrained, and says when training did not help."""

import dataclasses
import json

import numpy as np
import pytest

from common import api
from common.matcher import zero_shot
from common.matcher.prior import USUAL
from common.nn.weights import FIXED
from common.runs import evaluation, experiment, finishing, recipes
from cotel_jax.best import fit_prior
from tests import tiny
from tests.data.folders import jsonl, write
from tests.matcher import shared
from tests.runs.outputs import figures, windows

both = pytest.mark.parametrize("method", ["cotel", tiny.repeat("ccl")])


@pytest.fixture
def root(tmp_path):
    return shared.write_folder(tmp_path / "data")


def weights(folder, method="cotel"):
    return evaluation.open_run(tiny.METHODS[method], folder, {}).weights[0]


def val_scores(folder):
    lines = tiny.read_lines(folder / "metrics.jsonl")
    return {line["epoch"]: line["val_mIoU"] for line in lines if "val_mIoU" in line}


@pytest.mark.slow
@both
def test_no_epochs_and_no_fit_give_the_answers_of_no_run(method, root, tmp_path, capsys):
    alike = {
        "matching__cosine": 4.0,
        "matching__cosine_contrast": 0.35,
    }  # The defaults with points.
    alike |= {"matching__cosine_change_points": 0.2}
    results = shared.train(
        method,
        root,
        tmp_path / "run",
        train__epochs=0,
        matching__whitening=False,
        matching__regression=0.0,
        **(alike if method == "ccl" else {}) | {"data__num_clips": 128},
    )
    assert results["test"]["R1@0.3"] == 100 and ", untrained" in capsys.readouterr().out
    alone = zero_shot.locate(np.load(root / "features/test0.npy"), 32, shared.THINGS[:4])
    np.testing.assert_allclose(windows(tmp_path / "run")[:4, :2], 32 * alone.windows_fraction[:, 0])
    assert weights(tmp_path / "run", method)[FIXED]["prior"] == USUAL._asdict()


@pytest.mark.slow
def test_more_epochs_after_none_are_a_run_of_that_many(root, tmp_path):
    shared.train("cotel", root, tmp_path / "later", train__epochs=0)
    for name in ("later", "straight"):
        shared.train("cotel", root, tmp_path / name)
    assert figures(tmp_path / "later") == figures(tmp_path / "straight")
    with pytest.raises(api.InputError, match="train.epochs: 2 there, 0 now"):
        shared.train("cotel", root, tmp_path / "later", train__epochs=0)


@pytest.mark.slow
def test_training_that_does_harm_is_named_and_undone_unless_val_is_too_small(
    root, tmp_path, messages
):
    rows = tiny.read_lines(root / "train.jsonl")
    write(root / "train.jsonl", jsonl([row | {"relevant_windows": [[30, 32]]} for row in rows]))
    harmful = {"train__learning_rate": 3.0, "train__epochs": 4}
    kept = shared.train("cotel", root, tmp_path / "kept", train__min_val=8, **harmful)
    scores = val_scores(tmp_path / "kept")
    assert kept["val"]["mIoU"] == pytest.approx(scores[0]) and scores[4] < scores[0]
    assert "did not beat the untrained" in messages.text and "that model is kept" in messages.text
    assert "too few" not in messages.text
    last = shared.train("cotel", root, tmp_path / "last", **harmful)
    assert last["val"]["mIoU"] == pytest.approx(scores[4])
    assert "val has 8 labelled sentences, too few to choose" in messages.text
    assert weights(tmp_path / "last")[FIXED]["trust"] == pytest.approx(24 / 174)
    assert "Labelled sentences: 24. Answers go about 14% of the way" in messages.text
    assert "with no labels. That alone moves some answers" in messages.text


@pytest.mark.parametrize(
    ("changes", "epochs"),
    [
        ({}, 10),
        ({"train__min_val": 8}, None),
        ({"data__shared_space": False}, None),
        ({"train__epochs": 23}, 23),
    ],
)
def test_with_no_val_to_choose_by_the_usual_run_is_short(method, root, changes, epochs):
    how = tiny.METHODS[method]
    usual = how.load_config(tiny.CONFIG_FILES[method]).train.epochs
    config = shared.config(method, root, **{"train__epochs": usual, **changes})
    chosen = recipes.for_the_data(how, config, api.load_dataset(config.data))
    assert chosen.train.epochs == (epochs or usual) and usual > 23


@pytest.mark.slow
def test_a_stored_run_neither_starts_from_the_cosine_nor_keeps_its_last_weights(root, tmp_path):
    old = {"data__own_rate": False, "train__min_val": 0, "matching__start_from_cosine": False}
    plain = {"data__shared_space": False, "train__epochs": 3}
    shared.train("cotel", root, tmp_path / "unbroken", **old, **plain)
    shared.train("cotel", root, folder := tmp_path / "run", **old, **plain | {"train__epochs": 1})
    record = json.loads((folder / "config.json").read_text())
    for name in (*old, "data__shared_space", "data__clip_seconds", "matching__cosine"):
        section, field = name.split("__")
        del record[section][field]
    (folder / "config.json").write_text(json.dumps(record))
    shared.train("cotel", root, folder, **plain)
    assert figures(folder) == figures(tmp_path / "unbroken")
    config = experiment.saved_config(tiny.METHODS["cotel"], folder)[1]
    assert not (config.data.own_rate or config.train.min_val or config.matching.start_from_cosine)


def test_a_querys_first_token_is_its_sentence_vector(root):
    def tokens(**changes):
        dataset = api.load_dataset(shared.config("cotel", root, **changes).data)
        return dataset.lexicon.vectors[dataset.splits["train"].tokens[0]]

    np.testing.assert_allclose(tokens(), shared.THINGS[[0, 10, 11]], atol=1e-6)
    np.testing.assert_allclose(tokens(data__shared_space=False), shared.THINGS[[10, 11]])
    np.savez(root / "text/1.npz", last_hidden_state=np.ones((3, 5)), pooler_output=shared.THINGS[0])
    np.testing.assert_allclose(tokens()[0], shared.THINGS[0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data__text_features": ""}, "24 wide, and these have no vectors"),
        ({"data__shared_space": False, "train__epochs": 0}, "needs data.shared_space"),
        ({"recipe": "paper", "train__epochs": 0}, "train.epochs is 0"),
    ],
)
def test_what_cannot_work_is_refused(changes, message, root):
    with pytest.raises(api.InputError, match=message):
        experiment.describe(tiny.METHODS["cotel"], shared.config("cotel", root, **changes))


def test_the_matchers_config_can_be_given_a_recipe_with_fixed_clips(method, messages):
    how = tiny.METHODS[method]
    config = how.load_config(tiny.CONFIG_FILES[method], {"recipe": "best"})
    assert recipes.checked(how, config).data.own_rate
    config.recipe = "paper"
    assert not recipes.checked(how, config).data.own_rate
    assert messages.text.count("has fixed clips") == 1


def test_text_features_without_a_sentence_vector_are_refused(root):
    np.savez(root / "text/1.npz", last_hidden_state=shared.THINGS[:3])
    with pytest.raises(api.InputError, match="1.npz.* 3 rows and no pooler_output"):
        api.load_dataset(shared.config("cotel", root).data)


@pytest.mark.parametrize(("own", "is_named"), [(30.0, True), (30.1, False)])
def test_a_model_that_does_not_beat_a_rule_is_named(own, is_named, messages):
    finishing.warn_if_no_better("test", {"mIoU": own}, {"a": {"mIoU": 9.0}, "b": {"mIoU": 30.0}})
    assert ("does not beat the 30.0 of a rule that sees no video: b" in messages.text) == is_named


@pytest.mark.parametrize(("seconds", "moves"), [(32, True), (3200, False)])
def test_the_spacing_of_points_only_shortens_the_usual_moment(root, seconds, moves):
    """Four points in a video leave each 15% of it. The usual share is 23%, or 1.4%."""
    config = shared.config("cotel", root, matching__val_spans=False)
    dataset = api.load_dataset(config.data)
    train = dataset.splits["train"]
    examples = tuple(dataclasses.replace(e, duration=seconds) for e in train.examples)
    dataset.splits["train"] = dataclasses.replace(train, examples=examples)
    prior = fit_prior(config, dataset, np.full(len(examples), 0.5))
    ratio = prior.mean_width(seconds) / USUAL.mean_width(seconds)
    assert ratio < 0.99 if moves else ratio == pytest.approx(1)
