"""COTEL as the shared commands see it, with either recipe."""

import os

import numpy as np
from ml_collections import ConfigDict

from common import baselines, experiment, results
from common.data.types import Dataset
from common.errors import InputError
from common.matching.config import warn_of_unread
from common.messages import log
from common.points import training_points
from common.run import Method
from cotel_jax import best, paper
from cotel_jax.config import PAPER_ONLY, config_faults, default_config

RECIPES = {"paper": paper, "best": best}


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
        cap = baselines.ceiling(val, RECIPES[config.recipe].windows(config))
        log.info("On val the windows allow R1@0.7 %.1f and mIoU %.1f.", cap["R1@0.7"], cap["mIoU"])


METHOD = Method.of("cotel", default_config, config_faults, check_data, RECIPES)
