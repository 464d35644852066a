"""Training COTEL and applying it to a split."""

import os

import numpy as np
from ml_collections import ConfigDict

from common import baselines, experiment, loop, results, sampling, step
from common.data.types import Dataset, Split
from common.errors import InputError
from common.feed import Batch, Feed, in_batches
from common.messages import log
from common.run import Labels, Located, Method, Task
from cotel_jax.config import config_faults, default_config
from cotel_jax.decoding import predict_rows
from cotel_jax.model import make_model, make_proposals
from cotel_jax.objective import CotelObjective
from cotel_jax.points import training_points

HYPER = ("tau", "sigma", "frame", "intra", "inter", "kl")


def train_and_evaluate(config: ConfigDict, workdir: str | os.PathLike) -> results.Results:
    """Trains, or resumes, the run in `workdir`, and returns what its results.json holds."""
    return experiment.train_and_evaluate(METHOD, config, workdir)


def check_data(config: ConfigDict, dataset: Dataset) -> None:
    unlabelled = np.isnan(training_points(dataset.splits["train"].examples, config.seed))
    if unlabelled.all():
        raise InputError(
            f"no training row in {config.data.root} has a point or a window; COTEL needs one"
        )
    if unlabelled.any():
        log.info("%d training rows have no point or window, and are left out.", unlabelled.sum())
    val = dataset.splits["val"].examples
    if any(example.windows for example in val):
        cap = baselines.ceiling(val, make_proposals(config).fractions)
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
    size = config.train.batch_size
    # One bound for val and test, so that they share a compilation.
    scored = [feed.dataset.splits.get(name, split) for name in ("val", "test")]
    distinct = max(sampling.most_distinct(each.video, size) for each in (*scored, split))
    model = make_model(config, len(feed.dataset.lexicon.words))
    batches = in_batches({"video": split.video, "tokens": split.tokens}, size)
    hyper = {"tau": config.loss.tau}
    return step.map_rows(predict_rows, model, weights, hyper, feed, batches, distinct)


METHOD = Method(
    "cotel",
    default_config,
    config_faults,
    check_data,
    fit=lambda run: [loop.fit(make_task(run.config, run.feed), run).best],
    locate=locate,
    windows=lambda config: make_proposals(config).fractions,
)
