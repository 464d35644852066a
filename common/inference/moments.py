"""Each separate occurrence of a sentence in a video, from any model's windows and scores.

Ranked windows overlap, and several may lie in one long scene. So an occurrence is a peak of the
scores along the video, with a dip on each side, and it takes at most one window.
"""

from typing import NamedTuple

import numpy as np
import scipy.ndimage
from jaxtyping import Bool, Float, Int

# Heights are shares of the way from this percentile of the scores to their top in the best window.
GROUND = 10
PEAK_FROM = 0.65
# A further peak counts if its window has this share of the best one's score,
LEAST_SCORE = 0.5
# or if it has this height, and lies this many deviations above the scores outside the peaks.
CLEAR_HEIGHT, CLEAR_DEVIATIONS = 0.85, 5.0
ROUNDING = 1e-3  # Seconds. Spans that share no more do not overlap.

Seconds = Float[np.ndarray, "*n 2"]


class Moment(NamedTuple):
    """One occurrence. Its `presence` is on the scale of its answer's."""

    start: float
    end: float
    presence: float


def find(
    windows: Float[np.ndarray, "ranks 3"], scores: Float[np.ndarray, "steps"], duration: float
) -> list[Moment]:
    """`scores` are of equal steps, and a moment's highest is its presence.

    The best window comes first, unless it covers two clear peaks.
    """
    edges = np.linspace(0, duration, len(scores) + 1)
    steps = np.stack([edges[:-1], edges[1:]], axis=1)

    def highest(span: Seconds) -> float:
        nearest = np.abs(steps.mean(axis=1) - span.mean()).argmin()  # A span may be empty.
        return float(scores[_overlaps(span, steps)].max(initial=scores[nearest]))

    runs, is_clear = _peaks(scores, highest(windows[0, :2]))
    peaks, is_free = edges[runs], np.ones(len(runs), bool)
    found: list[Seconds] = []

    def take(span: Seconds) -> None:
        covered = _overlaps(span, peaks)
        if is_free[covered].all() and not _overlaps(span, np.reshape(found, (-1, 2))).any():
            is_free[covered] = False
            found.append(span)

    for rank, (span, score) in enumerate(zip(windows[:, :2], windows[:, 2], strict=True)):
        covered = _overlaps(span, peaks)
        clear = is_clear[covered].sum()
        is_likely = not rank or (covered.any() and score >= LEAST_SCORE * windows[0, 2])
        if clear == 1 or (is_likely and not clear):
            take(span)
    for peak in peaks[is_clear]:  # A model ranks only ten windows, or one.
        take(peak)
    return [Moment(float(span[0]), float(span[1]), highest(span)) for span in found]


def _peaks(
    scores: Float[np.ndarray, "steps"], top: float
) -> tuple[Int[np.ndarray, "peaks 2"], Bool[np.ndarray, "peaks"]]:
    """Each one's first step and the step after its last, and whether it is clear."""
    ground = np.percentile(scores, GROUND)
    if top - ground <= 1e-5 * abs(top):  # Flat, but for rounding.
        return np.zeros((0, 2), int), np.zeros(0, bool)
    heights = (scores - ground) / (top - ground)
    is_high = heights > PEAK_FROM
    runs = np.flatnonzero(np.diff(is_high, prepend=False, append=False)).reshape(-1, 2)
    is_rest = ~scipy.ndimage.binary_dilation(is_high)  # The steps beside a peak are its slopes.
    rest = heights[is_rest if is_rest.any() else ~is_high]
    least = max(CLEAR_HEIGHT, rest.mean() + CLEAR_DEVIATIONS * rest.std())
    return runs, np.maximum.reduceat(heights, runs[:, 0]) >= least


def _overlaps(span: Seconds, others: Seconds) -> Bool[np.ndarray, "n"]:
    return np.minimum(span[1], others[:, 1]) - np.maximum(span[0], others[:, 0]) > ROUNDING
