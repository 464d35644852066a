"""Each separate occurrence of a sentence in a video, from any model's windows and scores.

Ranked windows overlap, and several may lie in one long scene. So an occurrence is a peak of the
scores along the video, with a dip on each side, and it takes at most one window.
"""

import itertools
from typing import NamedTuple

import numpy as np
import scipy.ndimage
from jaxtyping import Bool, Float, Int

# Heights go from 0, at this percentile of the scores or at a lower threshold, to 1 at their top in
# the best window.
BASELINE_PERCENTILE = 10
PEAK_FROM = 0.65
# A further peak counts if its window has this share of the best one's score,
LEAST_SCORE = 0.5
# or if it has this height, and lies this many deviations above the scores outside the peaks.
CLEAR_HEIGHT, CLEAR_DEVIATIONS = 0.85, 5.0
# Two such heights in the best window are clear too, if the scores between them fall this low.
# Where a threshold is the baseline, every other scene has some height, so less of a fall will do.
DEEP_DIP, DEEP_DIP_ABOVE_THRESHOLD = 0.25, 0.5
LEAST_GAP = 1.0  # Seconds. A window that is nearer to a moment only continues it.
ROUNDING = 1e-3  # Seconds. Spans that share no more do not overlap.

Seconds = Float[np.ndarray, "*n 2"]


class Moment(NamedTuple):
    """One occurrence. Its `presence` is on the scale of its answer's."""

    start: float
    end: float
    presence: float


def find(
    windows: Float[np.ndarray, "ranks 3"],
    scores: Float[np.ndarray, "steps"],
    duration: float,
    threshold: float | None = None,
) -> list[Moment]:
    """`scores` are of equal steps, and a moment's highest is its presence.

    The best window comes first, unless it covers two clear peaks.
    """
    edges = np.linspace(0, duration, len(scores) + 1)
    steps = np.stack([edges[:-1], edges[1:]], axis=1)

    def highest(span: Seconds) -> float:
        nearest = np.abs(steps.mean(axis=1) - span.mean()).argmin()  # A span may be empty.
        return float(scores[_overlaps(span, steps)].max(initial=scores[nearest]))

    best, baseline = windows[0, :2], np.percentile(scores, BASELINE_PERCENTILE)
    baseline, top = min(baseline, np.inf if threshold is None else threshold), highest(best)
    if top - baseline <= 1e-5 * abs(top):  # Flat, but for rounding.
        return [Moment(float(best[0]), float(best[1]), top)]
    dip = DEEP_DIP_ABOVE_THRESHOLD if baseline == threshold else DEEP_DIP
    runs, is_clear = _peaks((scores - baseline) / (top - baseline), _overlaps(best, steps), dip)
    peaks, is_free = edges[runs], np.ones(len(runs), bool)
    found: list[Seconds] = []

    def take(span: Seconds, gap: float = 0) -> None:
        covered, taken = _overlaps(span, peaks), np.reshape(found, (-1, 2))
        if is_free[covered].all() and not _overlaps(span + np.array([-gap, gap]), taken).any():
            is_free[covered] = False
            found.append(span)

    for rank, (span, score) in enumerate(zip(windows[:, :2], windows[:, 2], strict=True)):
        covered = _overlaps(span, peaks)
        clear = is_clear[covered].sum()
        is_likely = not rank or (covered.any() and score >= LEAST_SCORE * windows[0, 2])
        if clear == 1 or (is_likely and not clear):
            take(span, LEAST_GAP)
    for peak in peaks[is_clear]:  # A model ranks only ten windows, or one.
        take(peak)
    return [Moment(float(span[0]), float(span[1]), highest(span)) for span in found]


def _peaks(
    heights: Float[np.ndarray, "steps"], in_best: Bool[np.ndarray, "steps"], dip: float
) -> tuple[Int[np.ndarray, "peaks 2"], Bool[np.ndarray, "peaks"]]:
    """Each one's first step and the step after its last, and whether it is clear."""
    is_high = heights > PEAK_FROM
    runs = np.flatnonzero(np.diff(is_high, prepend=False, append=False)).reshape(-1, 2)
    if is_high.all():
        return runs, np.zeros(1, bool)
    tops = np.maximum.reduceat(heights, runs[:, 0])
    is_rest = ~scipy.ndimage.binary_dilation(is_high)  # The steps beside a peak are its slopes.
    rest = heights[is_rest if is_rest.any() else ~is_high]
    is_clear = tops >= max(CLEAR_HEIGHT, rest.mean() + CLEAR_DEVIATIONS * rest.std())
    is_inside = np.logical_or.reduceat(in_best & is_high, runs[:, 0])
    for one, other in itertools.pairwise(np.flatnonzero(is_inside & (tops >= CLEAR_HEIGHT))):
        if heights[runs[one, 1] : runs[other, 0]].min() < dip:
            is_clear[[one, other]] = True
    return runs, is_clear


def _overlaps(span: Seconds, others: Seconds) -> Bool[np.ndarray, "n"]:
    return np.minimum(span[1], others[:, 1]) - np.maximum(span[0], others[:, 0]) > ROUNDING
