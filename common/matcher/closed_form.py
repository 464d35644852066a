"""Fits an `Adaptation` to the training split, which need have no labels.

Two ridge regressions go from a sentence to what its moment looks like, and to where in a video that
is. Their target is the sentence's label or, without one, the cosine's own answer (self-training).
"""

import collections
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Bool, Float, Int

from common import spans
from common.data.text.embeddings import sentence_vectors
from common.data.types import Dataset, durations
from common.matcher import decoding, zero_shot
from common.matcher.adaptation import WAVES, Adaptation, affine, unit
from common.matcher.config import UNTRAINED, trust
from common.matcher.model import LEAST_VARIANCE
from common.matcher.prior import USUAL, window_clips

MOST_VIDEOS = 2048  # Of a larger set, an even sample is read.
HALF_CENTRED = 20  # With this many videos, and as many distinct sentences, centring goes halfway.
MEAN_SENTENCE = 0.7  # The share of it that is subtracted.
DIRECTIONS = 32  # Whitening shrinks only those in which the clips vary most.
VARIANCE_FLOOR = 20.0  # In mean variances. A direction with far less is left as it is.
COVARIANCE_CLIPS = 16  # Of each video.
SIGMA = 0.25  # Of the Gaussian around a point, as a share of a usual moment.
APPEARANCE_RIDGE = 30.0
PLACE_RIDGE = 3.0  # For the longest wave. It grows with the square of the frequency.
# The regressions count in full where a usual moment is this share of its video, and less below.
FULL_WIDTH = 0.25

Regressions = dict[str, Float[np.ndarray, "..."]]  # Those fields of an `Adaptation`.


class Video(NamedTuple):
    """A training video with its sentences, which are `rows` of the split. All have length 1."""

    number: int
    rows: Int[np.ndarray, "sentences"]
    clips: Float[np.ndarray, "clips dim"]
    sentences: Float[np.ndarray, "sentences dim"]


def training_videos(
    dataset: Dataset, has_label: Bool[np.ndarray, "examples"] | None = None
) -> Iterator[Video]:
    """One at a time, as their features may be on the disk. Labelled ones are sampled apart."""
    train = dataset.splits["train"]
    order = np.argsort(train.video, kind="stable")
    kinds = collections.defaultdict(list)
    for rows in np.split(order, np.flatnonzero(np.diff(train.video[order])) + 1):
        kinds[has_label is not None and has_label[rows].any()].append(rows)
    samples = (kind[:: math.ceil(len(kind) / MOST_VIDEOS)] for kind in kinds.values())
    for rows in itertools.chain(*samples):
        number = int(train.video[rows[0]])
        sentences = sentence_vectors(train.tokens[rows], dataset.lexicon)
        yield Video(number, rows, unit(np.asarray(dataset.clips[number])), unit(sentences))


def whitening(dataset: Dataset, share: float = 1.0) -> Adaptation:
    """Without the regressions. It goes `share` of the way, and less on a small set."""
    width, train = dataset.clips.shape[2], dataset.splits["train"]
    sentences, samples = [], []
    for video in training_videos(dataset):
        sentences.append(video.sentences)
        samples.append(_sample(video.clips))
    share *= trust(min(len(samples), len({e.query for e in train.examples})), HALF_CENTRED)
    clips = np.concatenate(samples)
    mean_clip = clips.mean(axis=0)
    clips -= mean_clip
    variances, directions = np.linalg.eigh((clips.T @ clips).astype(float))
    relative = variances[-DIRECTIONS:].clip(0) / max(variances.mean(), LEAST_VARIANCE)
    parts = (
        share * MEAN_SENTENCE * np.concatenate(sentences).mean(axis=0),
        share * mean_clip,
        directions[:, -DIRECTIONS:],
        share * (1 - (1 + relative / VARIANCE_FLOOR) ** -0.5),
        *(np.zeros(shape) for shape in ((width + 1, width), (), (width + 1, WAVES))),
    )
    return Adaptation(*(np.asarray(x, np.float32) for x in parts))


def regressions(
    start: Adaptation, dataset: Dataset, targets: Float[np.ndarray, "examples clips"], weight: float
) -> tuple[Regressions, Regressions]:
    """Fitted to the cosine's own answers, and then to `targets` where those are not NaN.

    `targets` are distributions over the clips. Long videos are left out, as their clips are coarse.
    """
    seconds, count = durations(dataset.splits["train"].examples), dataset.clips.shape[1]
    found, samples, waves = [], [], spans.waves(WAVES, count)
    for video in training_videos(dataset, ~np.isnan(targets[:, 0])):
        if video.number not in dataset.long_videos:
            clips, sentences = start.clips(video.clips), start.sentences(video.sentences)
            own, given = seconds[video.rows], targets[video.rows]
            guessed = _guess(sentences @ clips.T, zero_shot.changes(video.clips), own)
            both = np.stack([guessed, np.where(np.isnan(given), guessed, given)], axis=1)
            clips -= clips.mean(axis=0)
            samples.append(_sample(clips))
            found.append((sentences, both @ clips, both @ waves.T, own))
    if not found:
        none = {name: getattr(start, name) for name in ("appearance", "appearance_weight", "place")}
        return none, none
    sentences, appearances, heights, seconds = map(np.concatenate, zip(*found, strict=True))
    weight *= trust(len(sentences)) * min(np.median(USUAL.mean_width(seconds)) / FULL_WIDTH, 1)
    ridge, clips = _ridge_from(sentences), np.concatenate(samples)
    covariance = clips.T @ clips

    def spread(vectors: Float[np.ndarray, "n dim"]) -> float:
        return np.sqrt(np.vecdot(vectors @ covariance, vectors).mean() + LEAST_VARIANCE)

    def fit(
        appearances: Float[np.ndarray, "n dim"], heights: Float[np.ndarray, "n waves"]
    ) -> Regressions:
        appearance = ridge(appearances, APPEARANCE_RIDGE)
        place = ridge(heights, PLACE_RIDGE * np.arange(1, WAVES + 1) ** 2)
        # Clips vary more along an appearance, so at the same length it would outweigh the sentence.
        ratio = spread(sentences) / spread(unit(affine(sentences, appearance)))
        fitted = {
            "appearance": appearance,
            "appearance_weight": weight * ratio,
            "place": 2 * weight * place,
        }
        return {name: np.asarray(x, np.float32) for name, x in fitted.items()}

    guessed_fit, labelled_fit = map(fit, appearances.swapaxes(0, 1), heights.swapaxes(0, 1))
    return guessed_fit, labelled_fit


def _sample(clips: Float[np.ndarray, "clips dim"]) -> Float[np.ndarray, "_ dim"]:
    return clips[:: math.ceil(len(clips) / COVARIANCE_CLIPS)].copy()


def _guess(
    cosine: Float[np.ndarray, "sentences clips"],
    change: Float[np.ndarray, "clips+1"],
    seconds: Float[np.ndarray, "sentences"],
) -> Float[np.ndarray, "sentences clips"]:
    """By the untrained decoding, the chance that an instant of the moment is in each clip."""
    count = cosine.shape[1]
    windows = window_clips(count)
    spread = np.sqrt(cosine.var(axis=1, keepdims=True) + LEAST_VARIANCE)
    log_prior = USUAL.log_weights(windows, count, seconds, np.zeros(len(seconds)), np)
    logits = UNTRAINED["cosine"] * cosine / spread
    scored = decoding.score_windows(logits, change, log_prior, UNTRAINED, windows)
    probs = scipy.special.softmax(scored.windows, axis=1) / np.diff(windows).T
    return probs.astype(np.float32) @ spans.membership(windows, count)


def _ridge_from(inputs: Float[np.ndarray, "n dim"]) -> Callable[..., Float[np.ndarray, "dim+1 _"]]:
    """A function from targets and their penalties to a matrix for `affine`. Its bias is free."""
    mean = inputs.mean(axis=0, dtype=float)
    apart = inputs - mean
    variances, axes = np.linalg.eigh(apart.T @ apart)

    def fit(
        targets: Float[np.ndarray, "n out"], penalty: Float[np.ndarray, "out"] | float
    ) -> Float[np.ndarray, "dim+1 out"]:
        matrix = axes @ (axes.T @ (apart.T @ targets) / (variances[:, None] + penalty))
        return np.vstack([matrix, targets.mean(axis=0) - mean @ matrix])

    return fit
