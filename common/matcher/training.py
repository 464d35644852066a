"""The matcher's training, from whatever labels each training sentence has."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int
from ml_collections import ConfigDict

from common.batching import sampling
from common.batching.feed import Batch, Feed, in_batches
from common.batching.paragraphs import ABSENT, Paragraphs
from common.data.types import ROW_SENTENCES, Dataset, Split, durations
from common.fields import Fields
from common.matcher import closed_form, long_videos
from common.matcher.config import HALF_TRUSTED, check_data, from_data, starts_from_cosine, trust
from common.matcher.features import usual_clip
from common.matcher.model import Matcher, make_model
from common.matcher.objective import Label, Matching, clip_targets
from common.matcher.presence import Calibration
from common.matcher.prior import FINEST, USUAL, Prior, window_fractions
from common.messages import log
from common.nn.weights import Params
from common.scoring.predictions import Located
from common.training import prediction
from common.training.method import Recipe
from common.training.run import Labels, Run, Task

HALF_FITTED = 10  # With this many spans, the prior goes halfway to their own.
LEAST_ROOM = 0.1  # Of an even share of the video, for points that nearly coincide.


def make_recipe(
    title: str,
    fields: Fields,
    default_config: Callable[[], ConfigDict],
    fit: Callable[[Run], list[Params]],
    locate: Callable[..., Located],
    check_labels: Callable[[ConfigDict, Dataset], None],
    **more: Any,
) -> Recipe:
    """The matcher as one of a method's recipes. `more` is for `Recipe`."""

    def check(config: ConfigDict, dataset: Dataset) -> None:
        check_data(config, dataset, default_config())
        check_labels(config, dataset)

    return Recipe(
        title,
        make_model,
        fit,
        locate,
        fields,
        windows,
        check,
        from_data=lambda config, dataset: from_data(config, dataset, default_config()),
        terms=("frame", "length", "inter", "video"),
        **more,
    )


def windows(config: ConfigDict) -> Float[np.ndarray, "windows 2"]:
    return window_fractions(config.data.num_clips)


def tempered(config: ConfigDict, prior: Prior, weight: float) -> Prior:
    """A model that starts from the cosine starts from the usual prior too, and moves that far."""
    if not starts_from_cosine(config):
        return prior
    return USUAL.towards(prior, weight if config.train.epochs else 0)


def fit_prior(
    config: ConfigDict, dataset: Dataset, split: Split, span: Float[np.ndarray, "examples 2"]
) -> Prior:
    """To the spans that are not NaN."""
    given = long_videos.Labelled(split, span, np.full(len(span), np.nan))
    (split, span, _), _ = long_videos.in_sections(dataset, given)
    known = ~np.isnan(span[:, 0])
    prior = Prior.fit(span[known], durations(split.examples)[known])
    return tempered(config, prior, trust(known.sum(), HALF_FITTED))


def point_room(
    point: Float[np.ndarray, "examples"], video: Int[np.ndarray, "examples"]
) -> Float[np.ndarray, "examples"]:
    """The log of the room between a point's neighbours, less its video's mean; 0 with no point."""
    room, known = np.zeros(len(point)), np.flatnonzero(~np.isnan(point))
    if not len(known):
        return room
    known = known[np.lexsort((point[known], video[known]))]
    video_starts = np.flatnonzero(np.diff(video[known])) + 1
    for rows in np.split(known, video_starts):
        halfway = (point[rows][:-1] + point[rows][1:]) / 2
        edges = np.concatenate([[0], halfway, [1]])
        logs = np.log(np.maximum(np.diff(edges), LEAST_ROOM / len(rows)))
        room[rows] = logs - logs.mean()
    return room


def make_labels(
    train: Split,
    span: Float[np.ndarray, "examples 2"],
    point: Float[np.ndarray, "examples"],
    prior: Prior,
    sigma: float,
    limits: float,
) -> Labels:
    """Spans and points are fractions of the video, and NaN is none. A span counts first.

    A point's Gaussian is `sigma` of a usual moment wide, times its room to the power `limits`.
    """
    label = np.select([~np.isnan(span[:, 0]), ~np.isnan(point)], [Label.SPAN, Label.POINT])
    spanned, usual = label == Label.SPAN, prior.mean_width(durations(train.examples))
    width = np.maximum(span[:, 1] - span[:, 0], 1 / FINEST)
    room = point_room(point, train.video)
    log_length_ratio = np.where(spanned, np.log(width / usual) + prior.spread**2 / 2, room)
    deviation = sigma * usual * np.exp(limits * room)
    extent = np.where(spanned[:, None], span, np.stack([point, deviation], axis=1))
    return {
        "label": label.astype(np.int32),
        "extent": np.nan_to_num(extent).astype(np.float32),
        "stretch": log_length_ratio.astype(np.float32),
    }


def adapt(
    config: ConfigDict, dataset: Dataset, given: long_videos.Labelled, prior: Prior
) -> Params:
    """What `Cosine` reads. The untrained model has only `adaptation`, which no label changes."""
    settings = config.matching
    start = closed_form.whitening(dataset, float(settings.whitening))
    fitted: Params = {"adaptation": start._asdict()}
    if settings.whitening and (calibration := Calibration.fit(start, dataset)):
        fitted["presence"] = calibration.stored()
    if not settings.regression:
        return fitted
    labels = make_labels(*given, prior, closed_form.SIGMA, settings.limits)
    of_labels = jax.jit(clip_targets, static_argnums=2)
    targets = np.array(of_labels(labels["label"], labels["extent"], config.data.num_clips))
    targets[(labels["label"] == Label.NONE) | (not config.train.epochs)] = np.nan
    guessed, labelled = closed_form.regressions(start, dataset, targets, settings.regression)
    return fitted | {"adaptation": start._asdict() | guessed, "labelled": labelled}


def say_how_far_labels_count(labels: int) -> None:
    share = trust(labels)
    said = (
        f"Labelled sentences: {labels:,}. Answers go about {share:.0%} of the way from the "
        "untrained model to what they teach"
    )
    if labels >= HALF_TRUSTED:
        log.info(f"{said}.")
    else:
        little = ", so most stay as they were, even for those sentences" if share < 0.2 else ""
        log.warning(f"{said}{little}. Halfway takes {HALF_TRUSTED}.")


def make_task(
    config: ConfigDict,
    feed: Feed,
    locate: Callable[[ConfigDict, Params, Split, Feed], Located],
    prior: Prior,
    span: Float[np.ndarray, "examples 2"],
    point: Float[np.ndarray, "examples"],
    model: Matcher | None = None,
) -> Task:
    """An epoch is as many rows as train has. At least half of those drawn have a label."""
    given = long_videos.Labelled(feed.dataset.splits["train"], span, point)
    (train, span, point), places = long_videos.in_sections(feed.dataset, given)
    settings, size = config.matching, config.train.batch_size
    videos = Paragraphs.of_videos(train, ROW_SENTENCES)
    steps = math.ceil(len(videos) / size)

    def batches(epoch: int, labels: Labels) -> list[Batch]:
        rng = sampling.stream(config.seed, "matching", epoch)
        labelled = videos.spread(labels["label"]).any(axis=1)
        unlabelled_count = min(int(np.sum(~labelled)), steps * size // 2)
        if not labelled.any():  # An untrained run needs only a batch's shapes.
            unlabelled_count = steps * size
        pools = (labelled, steps * size - unlabelled_count), (~labelled, unlabelled_count)
        order = [sampling.cycle(rng, np.flatnonzero(pool), count) for pool, count in pools if count]
        # Dealt out like cards, so that each batch has its share of both kinds.
        drawn = videos[np.concatenate(order).reshape(size, steps).T.ravel()]
        rows = {**drawn.rows(), "key": sampling.draw_keys(rng, len(drawn))}
        rows.update({name: drawn.spread(values) for name, values in (labels | places).items()})
        rows["index"][~drawn.present] = ABSENT
        return [{"videos": part} for part in in_batches(rows, size)]

    hyper = {name: settings[name] for name in ("tau", "inter", "video", "length")}
    fixed = {"prior": prior._asdict(), "usual_clip": usual_clip(feed.dataset.clips, train.video)}
    if starts_from_cosine(config):
        has_label = ~np.isnan(span[:, 0]) | ~np.isnan(point)
        fixed["trust"] = np.float32(trust(has_label.sum()))
        if config.train.epochs:
            say_how_far_labels_count(has_label.sum())
        if settings.whitening or settings.regression:
            log.info(
                "The untrained model is first fitted to the training videos and sentences, with no "
                "labels. That alone moves some answers from those of a search with no run."
            )
            fixed["cosine"] = adapt(config, feed.dataset, given, prior)
    return Task(
        Matching(model or make_model(config, len(feed.dataset.lexicon.words), feed.layout.devices)),
        {**hyper, "teacher_decay": settings.averaging},
        steps,
        batches,
        validate=prediction.validation(locate, config, feed),
        labels=lambda: make_labels(train, span, point, prior, settings.sigma, settings.limits),
        fixed=fixed,
        validates_start=starts_from_cosine(config),
    )
