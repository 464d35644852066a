"""COTEL's recipe=paper: its training, and applying it to a split."""

import functools

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from common.batching import sampling
from common.batching.feed import Feed
from common.data.types import Dataset, Split
from common.nn.weights import Params
from common.scoring.predictions import Located
from common.training import loop, prediction, sentences
from common.training.method import Recipe
from common.training.run import Run, Task
from cotel_jax import moments
from cotel_jax.checks import check_points
from cotel_jax.config import PAPER, USUAL_SIGMA
from cotel_jax.decoding import BY_ANCHOR
from cotel_jax.model import Cotel, make_model, make_proposals
from cotel_jax.objective import CotelObjective

HYPER = ("tau", "sigma", "frame", "intra", "inter", "kl")


def make_task(config: ConfigDict, feed: Feed, model: Cotel | None = None) -> Task:
    table = sentences.labelled_rows(config, feed.dataset, "point")
    most = sampling.max_videos_per_batch(table["video"], config.train.batch_size)
    model = model or make_model(config, len(feed.dataset.lexicon.words), feed.layout.devices)
    hyper = {name: config.loss[name] for name in HYPER}
    hyper["sigma"] = config.loss.sigma or USUAL_SIGMA
    steps_per_epoch, batches = sentences.shuffled_epochs(config, "points", table, most)
    return Task(
        CotelObjective(model, positives_only=config.loss.inter_negatives == "positives"),
        hyper,
        steps_per_epoch,
        batches,
        validate=prediction.validation(functools.partial(locate, windows_only=True), config, feed),
        max_videos_per_batch=most,
        compile_ahead=prediction.compiling_ahead(locate, config, feed),
    )


def locate(
    config: ConfigDict,
    weights: Params,
    split: Split,
    feed: Feed,
    model: Cotel | None = None,
    windows_only: bool = False,
) -> Located:
    size = config.train.batch_size
    # One bound for val and test, so that they share a compilation.
    scored = [feed.dataset.splits.get(name, split) for name in ("val", "test")]
    most = max(sampling.most_distinct(each.video, size) for each in (*scored, split))
    model = model or make_model(config, len(feed.dataset.lexicon.words), feed.layout.devices)
    batches, hyper = sentences.sentence_batches(split, size), {"tau": config.loss.tau}
    found = prediction.map_rows(
        BY_ANCHOR[config.decoding.anchor],
        model,
        weights,
        hyper,
        feed,
        batches,
        most,
        first_only=windows_only,
    )
    return Located(*found)


def fit(run: Run) -> list[Params]:
    task = make_task(run.config, run.feed, run.model)
    return [loop.fit(task, run).best]


def windows(config: ConfigDict) -> Float[np.ndarray, "windows 2"]:
    return make_proposals(config).fractions


def check_data(config: ConfigDict, dataset: Dataset) -> None:
    check_points(config, dataset, windows(config), "are left out")


RECIPE = Recipe(
    title="COTEL",
    model=make_model,
    fit=fit,
    locate=locate,
    fields=PAPER,
    windows=windows,
    check_data=check_data,
    published=True,
    from_data=moments.settings,
    labels=("point",),
    terms=("frame", "intra", "inter", "kl"),
    swappable=("log_gaussian",),
)
