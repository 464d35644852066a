"""What the matcher fits before its first step, on synthetic sets."""

import numpy as np
import pytest

from common import api, spans
from common.data.types import Dataset, Example, Lexicon, Split
from common.matcher import closed_form, presence, training
from common.matcher.adaptation import unit
from common.nn.weights import FIXED
from common.runs import evaluation
from tests import tiny
from tests.data.folders import jsonl, write
from tests.matcher import shared

WIDTH, CLIPS = 64, 16
AXES = np.eye(WIDTH, dtype=np.float32)
ROOM, LIGHT, STYLE, FOREIGN = AXES[-4:]


def make_set(videos, seed=0):
    """Even things come early, and odd ones late. Each looks a little like the axis 20 further on.

    Every sentence also matches the room, and the light, which flickers.
    """
    rng = np.random.default_rng(seed)
    things = rng.integers(0, 8, (videos, 1)) // 2 * 2 + [0, 1]
    starts = rng.integers(0, 5, (videos, 2)) + [0, 8]
    clips = ROOM + 0.05 * rng.normal(size=(videos, CLIPS, WIDTH))
    clips += 0.7 * rng.normal(size=(videos, CLIPS, 1)) * LIGHT
    examples = []
    for row, (video, n) in enumerate(np.ndindex(videos, 2)):
        start, thing = starts[video, n], things[video, n]
        clips[video, start : start + 4] += 0.4 * (AXES[thing] + AXES[20 + thing])
        examples.append(Example(row, str(video), f"s{row}", 32, ((2 * start, 2 * start + 8),)))
    said = AXES[things.ravel()] + STYLE + 0.6 * (ROOM + LIGHT)
    said += 0.05 * rng.normal(size=said.shape)
    split = Split(tuple(examples), np.arange(2 * videos) // 2, np.arange(2 * videos)[:, None])
    return Dataset({"train": split}, unit(clips), Lexicon((), unit(said)), "")


def inside(dataset):
    start, end = np.array([e.windows[0] for e in dataset.splits["train"].examples]).T[..., None]
    centres = 32 * spans.clip_centres(CLIPS)
    return (start < centres) & (centres < end)


def hits(dataset, clips, sentences):
    best = np.einsum("scd,sd->sc", clips[dataset.splits["train"].video], sentences).argmax(axis=1)
    return inside(dataset)[np.arange(len(best)), best].mean()


@pytest.fixture(scope="module")
def large():
    return make_set(200)


def test_whitening_finds_what_a_flicker_hides_and_a_few_videos_change_little(large):
    new = make_set(100, seed=1)
    clips, sentences = new.clips, new.lexicon.vectors
    fitted, few = closed_form.whitening(large), closed_form.whitening(make_set(1))
    whitened = hits(new, fitted.clips(clips), fitted.sentences(sentences))
    assert hits(new, clips, sentences) < 0.93 and whitened > 0.98
    assert np.vecdot(few.sentences(sentences), sentences).min() > 0.99
    off = closed_form.whitening(large, 0.0)
    np.testing.assert_allclose(off.with_appearance(off.sentences(sentences)), sentences, atol=1e-6)


def test_self_training_learns_the_appearance_and_the_place_and_labels_replace_it(large):
    start, backwards = closed_form.whitening(large), inside(large)[:, ::-1] / 4
    guessed, labelled = closed_form.regressions(start, large, backwards, 1.0)
    same = closed_form.regressions(start, large, np.full_like(backwards, np.nan), 1.0)
    for fit in same:
        np.testing.assert_array_equal(fit["appearance"], guessed["appearance"])
    sentences = start.sentences(large.lexicon.vectors)
    for fit, first in ((guessed, 0), (labelled, 1)):
        is_early = start._replace(**fit).places(sentences, CLIPS).argmax(axis=1) < CLIPS / 2
        assert is_early[first::2].all() and not is_early[1 - first :: 2].any()
    appearances = start._replace(**guessed).with_appearance(sentences)[:, 20:28]
    np.testing.assert_array_equal(appearances.argmax(1), large.lexicon.vectors[:, :8].argmax(1))


def test_a_large_sets_sample_keeps_its_few_labelled_videos(large, monkeypatch):
    monkeypatch.setattr(closed_form, "MOST_VIDEOS", 10)
    has_label = np.isin(large.splits["train"].video, [3, 7])
    numbers = [video.number for video in closed_form.training_videos(large, has_label)]
    assert len(numbers) == 12 and {3, 7} <= set(numbers)


def test_a_threshold_keeps_to_its_share_as_often_as_it_says():
    samples = np.random.default_rng(0).random((1000, 200))  # A value is its own quantile.
    kept = np.mean([presence.threshold_of(x) < presence.MOST_REJECTED for x in samples])
    assert presence.CONFIDENCE <= kept < 0.98
    assert presence.threshold_of(samples[0, :20]) == -np.inf


def test_calibrated_presence_keeps_true_sentences_and_rejects_foreign_ones(large):
    assert presence.Calibration.fit(closed_form.whitening(few := make_set(40)), few) is None
    fitted, new = presence.Calibration.fit(closed_form.whitening(large), large), make_set(100, 1)

    def is_present(clips, sentence):
        vectors = fitted.video(presence.stretches(clips, 32))
        found = presence.products(vectors, fitted.sentences(sentence[None])[0])
        return found.max() >= fitted.threshold

    pairs = zip(new.clips.repeat(2, axis=0), new.lexicon.vectors, strict=True)
    assert np.mean([is_present(*pair) for pair in pairs]) > 0.95
    assert not any(is_present(clips, FOREIGN + STYLE) for clips in new.clips)
    # What is foreign to the training set is still found in a video that shows it.
    assert is_present(unit(new.clips[0] + 2 * FOREIGN), FOREIGN + STYLE)


@pytest.mark.parametrize(
    ("labels", "said"),
    [(7, "4% of the way from the untrained model to what they teach, so most"), (450, "75% of")],
)
def test_a_run_says_how_far_its_labels_move_the_answers(labels, said, messages):
    training.say_how_far_labels_count(labels)
    assert said in messages.text and ("Halfway takes 150" in messages.text) == (labels < 150)


@pytest.mark.slow
def test_an_untrained_run_reads_no_labels_and_its_export_has_its_threshold(tmp_path, monkeypatch):
    monkeypatch.setattr(presence, "LEAST_VIDEOS", 1)
    monkeypatch.setattr(presence, "LEAST_SENTENCES", 1)
    monkeypatch.setattr(presence, "MOST_REJECTED", 0.4)
    root = shared.write_folder(tmp_path / "data")
    shared.train("cotel", root, tmp_path / "labelled", train__epochs=0)
    rows = tiny.read_lines(root / "train.jsonl")
    write(root / "train.jsonl", jsonl([row | {"relevant_windows": []} for row in rows]))
    with pytest.raises(api.InputError, match="training needs one. With --config.train.epochs=0"):
        shared.train("cotel", root, tmp_path / "bare")
    shared.train("cotel", root, tmp_path / "bare", train__epochs=0)
    labelled, bare = (
        evaluation.open_run(tiny.METHODS["cotel"], tmp_path / name, {}).weights[0][FIXED]["cosine"]
        for name in ("labelled", "bare")
    )
    np.testing.assert_equal(labelled, bare)

    model = api.open_model(api.export(None, tmp_path / "bare"))
    np.save(tmp_path / "absent.npy", shared.THINGS[9])
    folder = api.VideoFolder(root / "features", model, fps=1)
    [there], [absent] = (
        folder.search("door", 1, file) for file in (root / "text/1.npz", tmp_path / "absent.npy")
    )
    assert there.answer.threshold == pytest.approx(bare["presence"]["threshold"])
    assert (there.answer.present, absent.answer.present) == (True, False)
    assert there.answer.presence == pytest.approx(there.answer.presences.max(), abs=1e-5)
