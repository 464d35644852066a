"""Each separate occurrence of a sentence, on synthetic features."""

import itertools
import json

import numpy as np
import pytest

from common import api, spans
from common.data.types import Example
from common.inference import moments
from common.inference.answers import Answer, Window

THINGS = np.linalg.qr(np.random.default_rng(0).normal(size=(64, 64)))[0]


@pytest.fixture
def ask(tmp_path):
    np.save(tmp_path / "query.npy", THINGS[0])

    def answer(seconds, shown, seed=0):
        """The thing is in `shown`, among other scenes of ten seconds."""
        scene = 1 + np.arange(seconds) // 10 % 60
        for start, end in shown:
            scene[start:end] = 0
        rows = THINGS[scene] + 0.05 * np.random.default_rng(seed).normal(size=(seconds, 64))
        video = api.open_model().open_array(rows, seconds)
        return video.locate_all(["thing"], [tmp_path / "query.npy"])[0]

    return answer


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [
        (60, [(20, 30)]),
        (60, [(5, 45)]),
        (60, [(10, 18), (40, 48)]),
        (60, [(0, 8), (30, 38)]),
        (30, [(0, 10), (20, 30)]),
        (30, [(6, 12), (18, 24)]),
        (120, [(10, 14), (60, 90)]),
        (3000, [(1000, 1020)]),
        (3000, [(start, start + 15) for start in range(100, 2900, 200)]),
    ],
)
def test_each_occurrence_is_one_moment(ask, seconds, shown):
    for seed in range(3):
        answer = ask(seconds, shown, seed)
        found = np.array(sorted(answer.moments))[:, :2]
        assert len(found) == len(shown) and (found[1:, 0] >= found[:-1, 1]).all()
        assert (spans.iou(found, np.array(shown)) > 0.25).all()
        presences = [moment.presence for moment in answer.moments]
        assert presences == sorted(presences, reverse=True) and presences[0] == answer.presence
        assert json.loads(answer.line)["moments"] == [list(x) for x in answer.moments]


def made(scores, presence, threshold=None, has_presences=True):
    scores = np.array(scores, float)
    curve = {"presences": scores} if has_presences else {}
    answer = Answer(Example(0, "a", "q", 10), (Window(1, 2, 0.5),), scores, **curve)
    return answer.with_presence(presence, threshold, "cosine").moments


def test_only_the_best_moment_may_be_below_the_threshold():
    twice = [0, 1, 0, 0, 0, 0, 0.9, 0, 0, 0]
    assert made(twice, 1, 0.8) == ((1, 2, 1), (6, 7, 0.9))
    assert made(twice, 1, 0.95) == made(twice, 1, 1.5) == ((1, 2, 1),)


def test_moments_go_by_presence_and_without_that_the_best_window_is_first():
    twice = [0, 0.9, 0, 0, 0, 0, 1, 0, 0, 0]
    assert made(twice, 1) == ((6, 7, 1), (1, 2, 0.9))
    assert made(twice, 0.5, has_presences=False) == ((1, 2, 0.5), (6, 7, 0.5))


@pytest.mark.parametrize("scores", [[0.3] * 10, [0.3], [np.nan] * 10, [1, 0, 0] + [1] * 7])
def test_scores_without_a_peak_in_the_best_window_leave_that_window(scores):
    assert [moment[:2] for moment in made(scores, 0.3)] == [(1, 2)]


def test_any_windows_and_scores_give_moments_that_do_not_overlap():
    rng = np.random.default_rng(0)
    for _ in range(500):
        edges = np.sort(rng.integers(0, 41, (rng.integers(1, 11), 2)), axis=1) / 2
        windows = np.column_stack([edges, -np.sort(rng.normal(size=len(edges)))])
        scores = rng.normal(size=rng.integers(1, 40)) ** 3
        found = sorted(moments.find(windows, scores, 20))
        assert found and all(0 <= x.start <= x.end <= 20 for x in found)
        wide = [x for x in found if x.end > x.start]
        assert all(a.end <= b.start + moments.ROUNDING for a, b in itertools.pairwise(wide))


def test_a_window_over_two_peaks_is_split_only_at_a_deep_dip():
    def found(dip):
        scores = np.array([0.5, 0, 0.5, 1, dip, 1, 0.5, 0, 0.5, 0])
        return [x[:2] for x in moments.find(np.array([[3.0, 6, 0.5]]), scores, 10)]

    assert (found(0.1), found(0.5)) == ([(3, 4), (5, 6)], [(3, 6)])


def test_an_alike_scene_between_two_occurrences_splits_their_window():
    scores = np.array([0.02, 0.06, 0.165, 0.165, 0.08, 0.08, 0.165, 0.165, 0.09, 0.1])
    found = moments.find(np.array([[4.0, 16, 0.5]]), scores, 20, threshold=0.007)
    assert [x[:2] for x in found] == [(4, 8), (12, 16)]


def test_a_window_that_touches_a_moment_is_no_further_occurrence():
    def found(start):
        scores = np.array([0, 1, 1, 0, 0, 0, 0.7, 0, 0, 0])
        windows = np.array([[1.0, 4, 0.5], [start, 7, 0.4]])
        return [x[:2] for x in moments.find(windows, scores, 10)]

    assert (found(4), found(5)) == ([(1, 4)], [(1, 4), (5, 7)])


def test_a_ripple_far_above_the_threshold_is_one_moment():
    ripple = 0.08 + 0.01 * np.array([0, 1, 0, 0, 0, 0, 1, 0, 0, 0])
    assert (len(made(ripple, 0.09, 0.007)), len(made(ripple, 0.09))) == (1, 2)
