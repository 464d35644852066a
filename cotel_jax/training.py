"""Training COTEL and applying it to a split."""

import os

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from common import baselines, experiment, loop, results, sampling, step
from common.data.types import Dataset, Split
from common.errors import InputError
from common.feed import Batch, Feed, in_batches
from common.matching.config import warn_of_unread
from common.matching.prior import window_fractions
from common.messages import log
from common.points import training_points
from common.run import Labels, Located, Method, Run, Task
from cotel_jax import best
from cotel_jax.config import PAPER_ONLY, config_faults, default_config
from cotel_jax.decoding import predict_rows
from cotel_jax.model import make_model, make_proposals
from cotel_jax.objective import CotelObjective

HYPER = ("tau", "sigma", "frame", "intra", "inter", "kl")


def train_and_evaluate(config: ConfigDict, workdir: str | os.PathLike) -> results.Results:
    """Trains, or resumes, the run in `workdir`, and returns what its results.json holds."""
    return experiment.train_and_evaluate(METHOD, config, workdir)


def check_data(config: ConfigDict, dataset: Dataset) -> None:
    warn_of_unread(config, default_config(), PAPER_ONLY)
    unlabelled = np.isnan(training_points(dataset.splits["train"].examples, config.seed))
    if unlabelled.all():
        raise InputError(
            f"no training row in {config.data.root} has a point or a window; COTEL needs one"
        )
    if unlabelled.any():
        fate = "teach only which video they are of" if config.recipe == "best" else "are left out"
        log.info("%d training rows have no point or window, and %s.", unlabelled.sum(), fate)
    val = dataset.splits["val"].examples
    if any(example.windows for example in val):
        cap = baselines.ceiling(val, windows(config))
        log.info("On val the windows allow R1@0.7 %.1f and mIoU %.1f.", cap["R1@0.7"], cap["mIoU"])


def make_task(config: ConfigDict, feed: Feed) -> Task:
    train, val = feed.dataset.splits["train"], feed.dataset.splits["val"]
    size = config.train.batch_size
    points = training_points(train.examples, config.seed)
    labelled = ~np.isnan(points)
    table = {"video": train.video, "tokens": train.tokens, "point": points}
    table = {name: values[labelled] for name, values in table.items()}
    count, distinct = int(labelled.sum()), sampling.distinct_bound(table["video"], size)

    def batches(epoch: int, _: Labels) -> list[Batch]:
        rng = sampling.stream(config.seed, "batches", epoch)
        order = sampling.shuffle_within(rng, table["video"], size, distinct)
        rows = {name: values[order] for name, values in table.items()}
        rows["key"] = sampling.draw_keys(rng, count)
        return [{"points": part} for part in in_batches(rows, size)]

    model = make_model(config, len(feed.dataset.lexicon.words))
    return Task(
        CotelObjective(model, config.loss.inter_negatives == "positives"),
        {name: config.loss[name] for name in HYPER},
        steps_per_epoch=-(-count // size),
        batches=batches,
        validate=lambda weights: results.score(locate(config, weights, val, feed), val.examples),
        distinct=distinct,
    )


def locate(config: ConfigDict, weights: step.Params, split: Split, feed: Feed) -> Located:
    if config.recipe == "best":
        return best.locate(config, weights, split, feed)
    size = config.train.batch_size
    # One bound for val and test, so that they share a compilation.
    scored = [feed.dataset.splits.get(name, split) for name in ("val", "test")]
    distinct = max(sampling.most_distinct(each.video, size) for each in (*scored, split))
    model = make_model(config, len(feed.dataset.lexicon.words))
    batches = in_batches({"video": split.video, "tokens": split.tokens}, size)
    hyper = {"tau": config.loss.tau}
    return step.map_rows(predict_rows, model, weights, hyper, feed, batches, distinct)


def fit(run: Run) -> list[step.Params]:
    if run.config.recipe == "best":
        return best.fit(run)
    return [loop.fit(make_task(run.config, run.feed), run).best]


def windows(config: ConfigDict) -> Float[np.ndarray, "windows 2"]:
    if config.recipe == "best":
        return window_fractions(config.data.num_clips)
    return make_proposals(config).fractions


METHOD = Method("cotel", default_config, config_faults, check_data, fit, locate, windows)
