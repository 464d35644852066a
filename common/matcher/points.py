"""The matcher, trained on points. Each query is answered alone."""

import itertools

import numpy as np
from jaxtyping import Float, Int
from ml_collections import ConfigDict

from common.batching.feed import Feed, Rows, Tables, in_batches
from common.batching.paragraphs import Paragraphs, in_split_order
from common.batching.sampling import training_points
from common.data.types import ROW_SENTENCES, Dataset, Split, durations
from common.matcher import decoding, long_videos, training
from common.matcher.config import starts_from_cosine
from common.matcher.model import Matcher, make_model
from common.matcher.prior import USUAL, USUAL_SPREAD, Prior, window_fractions
from common.messages import log
from common.nn.weights import Params
from common.runs import results
from common.runtime import files, hosts
from common.scoring.predictions import Located
from common.training import loop, prediction
from common.training.objective import Hyper
from common.training.run import Run, Task

FILE = "pseudo_labels.jsonl"
SPACING_WEIGHT = 0.5  # Beside the usual prior, as the spacing of points is only a guess at lengths.


def fit_prior(
    config: ConfigDict,
    dataset: Dataset,
    points: Float[np.ndarray, "examples"],
    spacing: Float[np.ndarray, "known"],
    val_spans: Float[np.ndarray, "val 2"],
) -> Prior:
    """From val's spans, where it has any and they may be used; else from the points' spacing.

    All are fractions of their videos. `spacing` has a moment's width for each point but NaN.
    """
    train, val = dataset.splits["train"], dataset.splits["val"]
    if starts_from_cosine(config) and not config.train.epochs:
        return USUAL
    if not np.isnan(val_spans).all() and config.matching.val_spans and config.train.epochs:
        log.info("The prior over windows, and the Gaussian's width, come from val's spans.")
        prior = training.fit_prior(config, dataset, val, val_spans)
        if starts_from_cosine(config) and config.matching.regression:
            # The regression on place also knows which moments start or end with their video.
            return prior._replace(at_start=prior.at_start / 2, at_end=prior.at_end / 2)
        return prior

    known = ~np.isnan(points)
    sections = long_videos.section_lengths(dataset, train)[known]
    seconds, width = durations(train.examples)[known] / sections, spacing * sections
    is_long, usual_width = sections > 1, USUAL.mean_width(seconds)
    # Points far apart in a long video say nothing of how long their moments are.
    width = np.where(is_long, np.minimum(width, usual_width), width)
    centre = np.where(is_long, 0.5, points[known])
    guessed_spans = centre[:, None] + width[:, None] * [-0.5, 0.5]
    prior = Prior.fit(guessed_spans.clip(0, 1), seconds)
    prior = prior._replace(spread=np.maximum(prior.spread, np.float32(USUAL_SPREAD)))  # type: ignore[arg-type]
    # Points close together show that moments are short. Far apart, they may only be few.
    is_shorter = np.median(width / usual_width) < 1
    weight = SPACING_WEIGHT * training.trust(known.sum()) if is_shorter else 0.0
    return training.tempered(config, prior, weight)


def fit(task: Task, run: Run) -> Params:
    """Also writes `FILE`: windows for the training sentences that have a point, given that."""
    weights = loop.fit(task, run).best
    if not run.stages[None].took_steps and hosts.on_any((run.workdir / FILE).exists()):
        return weights  # Another run may know the file by its hash.
    train = run.dataset.splits["train"]
    points = training_points(train.examples, run.config.seed, run.config.data.point_noise)
    located = locate(run.config, weights, train, run.feed, points, run.model)
    if hosts.is_lead():
        lines = results.lines(located, train.examples)
        files.write_lines(run.workdir / FILE, itertools.compress(lines, ~np.isnan(points)))
    return weights


def predict_rows(
    model: Matcher, params: Params, hyper: Hyper, tables: Tables, rows: Rows
) -> Located:
    scored = decoding.window_log_probs(model, params, hyper, tables, rows)
    fractions = window_fractions(scored.saliency.shape[-1])
    probs = decoding.given_point(scored.windows, rows["point"], fractions)
    return decoding.choose(probs, scored.saliency, hyper)


def locate(
    config: ConfigDict,
    weights: Params,
    split: Split,
    feed: Feed,
    points: Float[np.ndarray, "examples"] | None = None,
    model: Matcher | None = None,
) -> Located:
    """Where a sentence has one of `points`, its windows hold that."""
    known = np.full(len(split.examples), np.nan, np.float32) if points is None else points
    model = model or make_model(config, len(feed.dataset.lexicon.words), feed.layout.devices)
    hyper = decoding.decoding_hyper(config)

    def locate_short(part: Split, which: Int[np.ndarray, "rows"]) -> Located:
        # One width for every split, so that they share a compilation.
        most = max(np.bincount(each.video).max() for each in (*feed.dataset.splits.values(), part))
        videos = Paragraphs.of_videos(part, ROW_SENTENCES, int(most))
        rows = {"duration": videos.durations, "point": videos.spread(known[which])}
        batches = in_batches(videos.rows() | rows, config.train.batch_size)
        found = prediction.map_rows(predict_rows, model, weights, hyper, feed, batches)
        return in_split_order([(videos, found)])

    return long_videos.locate(model, weights, hyper, split, feed, locate_short, known)
