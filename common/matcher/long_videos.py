"""The matcher on long videos: it trains on a label's own section, and answers from all of them."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from common import spans
from common.batching.feed import Feed, Rows, Tables, in_batches, look_up
from common.data import sections
from common.data.annotations import paragraphs
from common.data.features.resampling import resample
from common.data.types import Dataset, Split
from common.matcher import decoding, features
from common.matcher.model import Matched, Matcher
from common.matcher.prior import Prior, long_window_clips
from common.nn.weights import FIXED, Params, apply
from common.scoring.predictions import Located
from common.training import prediction
from common.training.objective import Hyper

SENTENCES, SECTIONS = 16, 8  # In a batch.
MOST_SALIENCY = 2048  # Scores for each sentence, where a split has several videos.


class Sentence(NamedTuple):
    """What is known of one sentence in a long video, before its windows are ranked."""

    probs: Float[np.ndarray, "windows"]
    log_prior: Float[np.ndarray, "windows"]
    saliency: Float[np.ndarray, "clips"]


class Labelled(NamedTuple):
    """Spans and points are fractions of what `split.video` points to, and NaN is none."""

    split: Split
    span: Float[np.ndarray, "examples 2"]
    point: Float[np.ndarray, "examples"]


def in_sections(dataset: Dataset, given: Labelled) -> tuple[Labelled, Rows]:
    """A long video's sentence moves to the section around its label, and goes if it has none.

    With them come each one's `index` in `given`, and the part of its video that is `shown`.
    """
    split, num_clips = given.split, dataset.clips.shape[1]
    index = np.arange(len(split.examples), dtype=np.int32)
    if not dataset.long_videos:
        return given, {"index": index}
    shown = np.tile(np.array([0, 1], np.float32), (len(index), 1))
    examples, video = list(split.examples), split.video.copy()
    span, point = given.span.astype(float), given.point.astype(float)
    middle = np.where(np.isnan(span[:, 0]), point, span.mean(axis=1))
    is_long = np.isin(video, [*dataset.long_videos])
    for row in np.flatnonzero(is_long & ~np.isnan(middle)).tolist():
        first, count = dataset.long_videos[video[row]]
        starts = sections.starts(count, num_clips)
        centres = starts + num_clips / 2
        section = int(np.abs(centres - middle[row] * count).argmin())
        for label in (span, point):
            label[row] = ((label[row] * count - starts[section]) / num_clips).clip(0, 1)
        seconds = examples[row].duration * num_clips / count
        examples[row] = dataclasses.replace(
            examples[row], duration=seconds, windows=(), point=None, later_points=()
        )
        video[row], shown[row] = first + section, (starts[section] / count, num_clips / count)
    kept = np.flatnonzero(~is_long | ~np.isnan(middle))
    moved = Split(tuple(examples), video, split.tokens)
    places = {"index": index[kept], "shown": shown[kept]}
    return Labelled(_part(moved, kept), span[kept], point[kept]), places


def section_lengths(dataset: Dataset, split: Split) -> Float[np.ndarray, "examples"]:
    """How many sections, end to end, each example's video fills; 1 where it is not long."""
    num_clips = dataset.clips.shape[1]
    counts = [dataset.long_videos.get(video, (0, num_clips))[1] for video in split.video.tolist()]
    return np.array(counts) / num_clips


def locate(
    model: Matcher,
    weights: Params,
    hyper: dict[str, float],
    split: Split,
    feed: Feed,
    locate_short: Callable[[Split, Int[np.ndarray, "rows"]], Located],
    points: Float[np.ndarray, "examples"] | None = None,
    together: Callable[[list[int], list[Sentence]], list[Sentence]] | None = None,
) -> Located:
    """Answers for the long videos of `split`, and has `locate_short` answer for the others.

    That is given them and their rows of `split`. `together` is given a paragraph's rows and
    sentences, and revises each in the light of the others.
    """
    long_videos = feed.dataset.long_videos
    is_long = np.isin(split.video, [*long_videos])
    short_rows = np.flatnonzero(~is_long)
    if not is_long.any():
        return locate_short(split, short_rows)
    if points is None:
        points = np.full(len(split.examples), np.nan)

    def locate_long(rows: list[int]) -> Iterator[Located]:
        part = _part(split, rows)
        sentences: Iterable[Sentence] = _sentences(model, weights, hyper, part, feed, points[rows])
        if together:
            sentences = together(rows, list(sentences))
        for sentence in sentences:
            yield decoding.choose_among_likeliest(sentence.probs, sentence.saliency, hyper)

    groups = paragraphs.group(split.examples) if together else _by_video(split)
    long_groups = [rows for rows in groups if is_long[rows[0]]]
    answers = (answer for rows in long_groups for answer in locate_long(rows))
    if len(np.unique(split.video)) == 1:
        found = list(answers)
    else:
        width = min(max(video.clips for video in long_videos.values()), MOST_SALIENCY)
        found = [_with_width(answer, width) for answer in answers]
        if len(short_rows):
            found.append(_with_width(locate_short(_part(split, short_rows), short_rows), width))
    order = np.argsort(np.concatenate([*long_groups, short_rows]))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[order], *found)


def joined(values: Float[np.ndarray, "sections width"], count: int) -> Float[np.ndarray, "count"]:
    """One value for each of the video's `count` clips, mostly from the section it is deepest in."""
    width = values.shape[1]
    clip = (sections.starts(count, width)[:, None] + np.arange(width)).ravel()
    depth = np.minimum(np.arange(width), np.arange(width)[::-1]) + 0.5
    weight = np.tile(depth, len(values))
    return np.bincount(clip, weight * values.ravel()) / np.bincount(clip, weight)


def joined_changes(
    change: Float[np.ndarray, "sections clips+1"], count: int
) -> Float[np.ndarray, "count+1"]:
    return np.append(joined(change[:, :-1], count), 0)


def score_sentence(
    logits: Float[np.ndarray, "clips"],
    change: Float[np.ndarray, "clips+1"],
    log_prior: Float[np.ndarray, "windows"],
    hyper: Mapping[str, float],
    point: float = np.nan,
) -> Sentence:
    windows = long_window_clips(len(logits))
    scored = decoding.score_windows(logits[None], change, log_prior[None], hyper, windows)
    fractions = spans.clips_to_fraction(windows, len(logits))
    probs = decoding.given_point(scored.windows[0], np.array(point), fractions)
    return Sentence(probs, scored.prior[0], scored.saliency[0])


def _sentences(
    model: Matcher,
    weights: Params,
    hyper: dict[str, float],
    split: Split,
    feed: Feed,
    points: Float[np.ndarray, "examples"],
) -> Iterator[Sentence]:
    """Those of one long video. They come one at a time, as each has so many windows."""
    first_section, count = feed.dataset.long_videos[split.video[0]]
    num_clips, windows = feed.dataset.clips.shape[1], long_window_clips(count)
    own = first_section + np.arange(len(sections.starts(count, num_clips)), dtype=np.int32)
    prior = Prior(**jax.device_get(weights[FIXED]["prior"]))
    # Moments are as long as in a short video that lasts as long as a section.
    seconds = split.examples[0].duration * num_clips / count
    for first in range(0, len(split.examples), SENTENCES):
        tokens = split.tokens[first : first + SENTENCES]
        padded = np.pad(tokens, ((0, SENTENCES - len(tokens)), (0, 0)))
        rows = {"video": own, "tokens": np.broadcast_to(padded, (len(own), *padded.shape))}
        learned, cosine, spread, log_length_ratio, change = prediction.map_rows(
            _section_scores, model, weights, hyper, feed, in_batches(rows, SECTIONS)
        )
        change = joined_changes(change, count)
        # One scale for all sections, so that one which matches nothing stays low.
        scores = learned + cosine / np.sqrt(np.mean(spread**2, axis=0))
        if model.cosine:
            scores *= hyper["cosine"]
        for n, point in enumerate(points[first : first + SENTENCES]):
            log_prior = prior.log_weights(windows, num_clips, seconds, log_length_ratio[0, n], np)
            yield score_sentence(joined(scores[:, n], count), change, log_prior, hyper, point)


def _section_scores(
    model: Matcher, params: Params, hyper: Hyper, tables: Tables, rows: Rows
) -> tuple[Array, ...]:
    """A sentence's usual place in a video says nothing here, but its match with a section does."""
    inputs = look_up(tables, rows)
    matched: Matched = apply(model, _without_places(params), inputs)
    whole = matched._replace(clips=matched.clips + matched.video[:, None]).learned(hyper["tau"])
    cosine = matched.cosine or (jnp.zeros_like(whole), jnp.ones_like(whole[..., :1]))
    change = features.change_points(features.centred(inputs.clips))
    return whole, *cosine, matched.log_length_ratio, change


def _without_places(params: Params) -> Params:
    """The regressions on place are part of the cosine's values, so they are set to 0."""

    def kept(path: tuple, array: Array) -> Array:
        return jnp.zeros_like(array) if path[-1].key == "place" else array

    return {**params, FIXED: jax.tree.map_with_path(kept, params[FIXED])}


def _by_video(split: Split) -> list[list[int]]:
    return [np.flatnonzero(split.video == video).tolist() for video in np.unique(split.video)]


def _part(split: Split, rows: Int[np.ndarray, "rows"] | list[int]) -> Split:
    return Split(tuple(split.examples[row] for row in rows), split.video[rows], split.tokens[rows])


def _with_width(located: Located, width: int) -> Located:
    """With that many saliency scores, which still sum to 1."""
    saliency = located.saliency
    return located._replace(saliency=resample(saliency.T, width).T * (saliency.shape[1] / width))
