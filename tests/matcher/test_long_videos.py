"""Videos that are read at their own rate, in sections."""

import jax
import numpy as np
import pytest

from benchmarks import joined_videos
from common import api, spans
from common.data import sections
from common.data.types import Example, Split
from common.matcher import decoding, features, long_videos, zero_shot
from common.matcher.config import UNTRAINED
from common.matcher.order import in_long_order, in_order
from common.matcher.prior import USUAL, long_window_clips, window_clips
from common.reports import page
from common.reports.runs import read_folders
from common.runs import experiment
from tests import tiny
from tests.matcher import shared

both = pytest.mark.parametrize("method", list(tiny.METHODS))


def mixed(split, number):
    return 900 + 40 * number if number % 3 == 1 else 32


@pytest.mark.parametrize("count", [16, 17, 24, 101])
def test_sections_cover_a_video_and_join_again(count):
    values = np.random.default_rng(count).normal(size=(count, 1))
    np.testing.assert_allclose(
        long_videos.joined(sections.cut(values, 16)[..., 0], count), values[:, 0]
    )


@pytest.mark.parametrize(
    ("duration", "rows", "seconds", "count"),
    [(256, 256, 2, 128), (3600, 3600, 1, 3600), (3600, 900, 4, 900), (3600, 108_000, 1, 3600)],
)
def test_a_long_video_has_its_own_rate_up_to_a_clip_a_second(duration, rows, seconds, count):
    assert sections.choose_clip_seconds(np.array([duration]), np.array([rows]), 128) == seconds
    assert sections.clip_count(duration, rows, seconds, 128) == count


def test_the_decoding_of_any_length_equals_that_of_fixed_clips():
    rng = np.random.default_rng(0)
    logits, change = rng.normal(size=40).astype("f4"), rng.normal(size=41).astype("f4")
    saliency = jax.nn.softmax(decoding.SOFTENING * logits)[None, None]
    evidence = decoding.window_evidence(saliency, change[None], UNTRAINED)
    wanted = jax.nn.softmax(evidence + USUAL.log_probs(np.float32(60), 40))
    prior = USUAL.log_weights(long_window_clips(40), 40, 60, 0.0, np)
    sentence = long_videos.score_sentence(logits, change, prior, UNTRAINED)
    assert all(isinstance(x, np.ndarray) for x in sentence)
    np.testing.assert_allclose(sentence.probs, wanted[0, 0], rtol=1e-3, atol=1e-9)
    ours = decoding.choose_among_likeliest(sentence.probs, sentence.saliency, UNTRAINED)
    theirs = decoding.choose(wanted, saliency, UNTRAINED)
    np.testing.assert_allclose(ours.windows_fraction, theirs.windows_fraction[0], atol=1e-6)


def test_the_untrained_change_points_equal_the_plain_ones():
    clips = zero_shot.unit(shared.video(0, 128)[0])
    wanted = features.change_points(features.centred(clips[None]))[0]
    np.testing.assert_allclose(zero_shot.changes(clips), wanted, atol=1e-4)


def test_the_order_of_any_length_equals_that_of_fixed_clips():
    rng, count = np.random.default_rng(0), len(window_clips(20))
    probs, prior = rng.dirichlet(np.ones(count), (2, 3)).astype("f4")
    gaps, repeats = 1 + rng.uniform(0, 2, 41).astype("f4"), np.float32([0, 0.1, 0.3])
    wanted = in_order(probs[None], prior[None], np.ones((1, 3), bool), repeats[None], gaps)[0]
    np.testing.assert_allclose(in_long_order(probs, prior, repeats, gaps, 20), wanted, rtol=1e-3)


def test_five_seconds_are_found_in_an_hour_with_no_run():
    rows, windows = shared.video(0, 3600, length=5)
    found = zero_shot.locate(rows, 3600, shared.THINGS[:4])
    assert spans.iou(3600 * found.windows_fraction[:, 0], np.array(windows)).min() > 0.7
    assert found.saliency.shape == (4, 3600)


def test_a_label_moves_to_a_section_that_shows_its_moment(tmp_path):
    root = shared.write_folder(tmp_path, mixed)
    dataset = api.load_dataset(shared.config("cotel", root, data__clip_seconds=1.0).data)
    train = dataset.splits["train"]
    span = np.array([np.divide(e.windows[0], e.duration) for e in train.examples])
    span[[0, 4]] = np.nan  # Of a short video, and of a long one.
    given = long_videos.Labelled(train, span, np.full(len(span), np.nan))
    (split, span, _), places = long_videos.in_sections(dataset, given)
    assert [e.qid for e in split.examples] == [n for n in range(1, 25) if n != 5]
    assert places["index"].tolist() == [n for n in range(24) if n != 4]
    for example, video, (start, end) in [*zip(split.examples, split.video, span, strict=True)][4:7]:
        shown = dataset.clips[video] @ shared.THINGS[shared.NAMES.index(example.query)] > 0.5
        assert example.duration == 16
        assert np.flatnonzero(shown).tolist() == [*range(round(16 * start), round(16 * end))]


def test_arrays_give_the_sections_that_files_do(tmp_path):
    data = shared.config("cotel", root := shared.write_folder(tmp_path, mixed)).data
    videos = {path.stem: np.load(path) for path in root.glob("features/*.npy")}
    splits = {name: tiny.read_lines(root / f"{name}.jsonl") for name in ("train", "val", "test")}
    files, arrays = api.load_dataset(data), api.dataset_from_arrays(data, videos, splits)
    assert len(files.long_videos) == 4 and files.long_videos == arrays.long_videos
    np.testing.assert_array_equal(np.asarray(files.clips), np.asarray(arrays.clips))


@pytest.mark.slow
@both
def test_a_run_finds_short_moments_in_long_videos_among_short_ones(method, tmp_path):
    root, folder = shared.write_folder(tmp_path / "data", mixed), tmp_path / "run"
    (root / "test_more.jsonl").write_text((root / "test.jsonl").read_text())
    results = shared.train(method, root, folder)
    assert results["test"]["mIoU"] > 60 and results["test_more"] == results["test"]
    lines = tiny.read_lines(folder / "predictions_test.jsonl")
    assert [len(line["pred_saliency_scores"]) for line in lines[3:5]] == [16, 470]
    assert page.render(read_folders([folder]))

    model = api.Predictor(tiny.METHODS[method], folder)
    files = [root / f"text/{line['qid']}.npz" for line in lines[4:]]
    answers = model.open_features(root / "features/test1.npy", 940).locate_all(shared.NAMES, files)
    wanted = [line["pred_relevant_windows"][0] for line in lines[4:]]
    np.testing.assert_allclose([answer.windows[0] for answer in answers], wanted, atol=1e-3)


@pytest.mark.slow
def test_points_in_long_videos_teach_a_matcher_that_has_no_shared_space(tmp_path):
    root, folder = shared.write_folder(tmp_path / "data", lambda *_: 400), tmp_path / "run"
    learning = {"data__shared_space": False, "train__epochs": 30, "train__learning_rate": 0.02}
    results = shared.train("cotel", root, folder, model__dropout=0.1, model__dim=32, **learning)
    assert results["test"]["mIoU"] > 50  # 16 fixed clips allow 16 at the most.
    pairs = (tiny.read_lines(x) for x in (folder / "pseudo_labels.jsonl", root / "train.jsonl"))
    for line, row in zip(*pairs, strict=True):
        found, true = line["pred_relevant_windows"][0][:2], row["relevant_windows"][0]
        assert spans.iou(np.array(found), np.array(true)) > 0


@pytest.mark.parametrize(("recipe", "is_warned"), [("paper", True), ("best", False)])
@both
def test_fixed_clips_that_are_too_long_are_named(method, recipe, is_warned, tmp_path, messages):
    root = shared.write_folder(tmp_path, lambda *_: 400)
    experiment.describe(tiny.METHODS[method], shared.config(method, root, recipe=recipe))
    assert ("100% of val's moments are shorter than one of its 16" in messages.text) == is_warned


def test_joined_videos_keep_each_moment_in_its_place():
    examples = [Example(n, vid, "x", 10.0 * (n + 1), ((1, 2),)) for n, vid in enumerate("bca")]
    split = Split(tuple(examples), np.arange(3), np.arange(3)[:, None])
    joined, groups = joined_videos.joined_split(split, 2)
    assert groups == [["a", "b"], ["c"]] and joined.tokens.ravel().tolist() == [2, 0, 1]
    found = [(e.duration, *e.windows) for e in joined.examples]
    assert found == [(40, (1, 2)), (40, (31, 32)), (20, (1, 2))]
