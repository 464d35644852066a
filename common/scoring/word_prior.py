"""Where in a video a sentence's words say that its moment is. It never sees the video."""

import collections
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse

from common import spans
from common.data.annotations.examples import has_label
from common.data.text.words import split_words
from common.data.types import Example, durations
from common.scoring import metrics

WAVES = 8  # The cosines over the video's length that a density is made of.
CLIPS = 32  # An answer starts and ends at the edges of this many.
LEAST_DENSITY = 0.05
MOST_WORDS = 1000
RIDGES = (3, 10, 30, 100, 300)
WIDTHS = (0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 0.8)
HELD_OUT_EVERY = 10
SCORED_SENTENCES = 4000  # An even sample of more is enough to choose the settings.


class WordPrior(NamedTuple):
    """A density over the video: a series of cosines, whose heights are linear in the words.

    The heights are `usual`, plus those of each of the sentence's `words`. An answer is chosen as
    for a moment that is `width` of its video long, so a larger one gives longer answers.
    """

    usual: list[float]
    words: dict[str, list[float]]
    width: float

    @classmethod
    def fit(cls, train: Sequence[Example], val: Sequence[Example]) -> "WordPrior":
        """Ridge regression on each training sentence's first span, or else its first point.

        The ridge and the width are those with the highest mean IoU on `val`. Where that has no
        spans, some of the training videos that do are held out in its place.
        """
        if not any(e.windows for e in val):
            held = set(sorted({e.vid for e in train if e.windows})[::HELD_OUT_EVERY])
            val = [e for e in train if e.vid in held]
            train = [e for e in train if e.vid not in held and has_label(e)] or train
        train = [e for e in train if has_label(e)]
        val = [e for e in val if e.windows]
        val = val[:: math.ceil(len(val) / SCORED_SENTENCES)]
        counts = collections.Counter(word for e in train for word in split_words(e.query))
        words = [word for word, _ in counts.most_common(MOST_WORDS)]

        bags, heights = _bags(train, words), _heights(train)
        mean_bag, mean_heights = bags.mean(axis=0), heights.mean(axis=0)
        gram = (bags.T @ bags).toarray() - len(train) * np.outer(mean_bag, mean_bag)
        covariance = bags.T @ (heights - mean_heights)
        val_bags, truth = _bags(val, words), metrics.truth_of(val)
        seconds = durations(val)[:, None]
        fits, ious = {}, {}
        for ridge in RIDGES:
            weights = np.linalg.solve(gram + ridge * np.eye(len(words)), covariance).round(4)
            usual = (mean_heights - mean_bag @ weights).round(4)
            fits[ridge] = usual, weights
            density = _density(usual + val_bags @ weights, CLIPS)
            for width in WIDTHS:
                found = spans.fraction_to_seconds(_best_windows(density, width), seconds)
                ious[ridge, width] = metrics.best_ious(found[:, None], truth).mean()
        ridge, width = max(ious, key=ious.__getitem__)
        usual, weights = fits[ridge]
        return cls(usual.tolist(), dict(zip(words, weights.tolist(), strict=True)), width)

    @classmethod
    def from_saved(cls, usual: Any, words: Any, width: Any) -> "WordPrior":
        """From its fields as JSON holds them. Raises ValueError where they cannot be a fit."""
        heights, width = np.array([usual, *words.values()], float), float(width)
        if heights.shape[1:] != (WAVES,) or not np.isfinite(heights).all() or not 0 < width <= 1:
            raise ValueError(f"a prior has {WAVES} numbers for each word, and a width up to 1")
        usual, *weights = heights.tolist()
        return cls(usual, dict(zip(words, weights, strict=True)), width)

    def density(
        self, examples: Sequence[Example], num_clips: int
    ) -> Float[np.ndarray, "examples clips"]:
        """The chance that an instant drawn from the moment is in each clip."""
        weights = np.reshape(list(self.words.values()), (len(self.words), WAVES))
        return _density(self.usual + _bags(examples, list(self.words)) @ weights, num_clips)

    def windows(self, examples: Sequence[Example]) -> Float[np.ndarray, "examples 2"]:
        """As fractions of the video."""
        return _best_windows(self.density(examples, CLIPS), self.width)


def _bags(examples: Sequence[Example], words: Sequence[str]) -> sparse.csr_array:
    """For each example, a 1 for each of `words` that it has."""
    index = {word: column for column, word in enumerate(words)}
    known = [sorted({index[w] for w in split_words(e.query) if w in index}) for e in examples]
    columns = np.fromiter(itertools.chain.from_iterable(known), int)
    starts = np.cumsum([0, *map(len, known)])
    return sparse.csr_array((np.ones(len(columns)), columns, starts), (len(known), len(words)))


def _heights(examples: Sequence[Example]) -> Float[np.ndarray, "examples waves"]:
    """Each cosine's mean over the label. A point is a span of no length."""
    seconds = np.array([e.windows[0] if e.windows else (e.point, e.point) for e in examples])
    start, end = np.hsplit(spans.seconds_to_fraction(seconds, durations(examples)[:, None]), 2)
    wave = np.arange(1, WAVES + 1)
    return np.cos(np.pi * wave * (start + end) / 2) * np.sinc(wave * (end - start) / 2)


def _density(
    heights: Float[np.ndarray, "examples waves"], num_clips: int
) -> Float[np.ndarray, "examples clips"]:
    density = np.maximum(1 + 2 * heights @ spans.waves(WAVES, num_clips), LEAST_DENSITY)
    return density / density.sum(axis=1, keepdims=True)


def _best_windows(
    density: Float[np.ndarray, "examples clips"], width: float
) -> Float[np.ndarray, "examples 2"]:
    """The windows with the highest ratio of expected intersection to expected union.

    With a moment of `width`, that ratio rises with a window's mass over the sum of both widths.
    """
    count = density.shape[1]
    windows = np.transpose(np.triu_indices(count + 1, 1))
    fractions = spans.clips_to_fraction(windows, count)
    shares = spans.membership(windows, count) / (np.diff(fractions) + width)
    return fractions[np.argmax(density @ shares.T, axis=1)]
