"""CCL as the shared commands see it, with either recipe."""

import os

import numpy as np
from ml_collections import ConfigDict

from ccl_jax import best, paper
from ccl_jax.config import PAPER_ONLY, config_faults, default_config
from ccl_jax.labels import Source, visible_points, visible_spans, with_given_spans
from common import experiment, results
from common.data.types import Dataset
from common.errors import InputError
from common.matching.config import warn_of_unread
from common.messages import log
from common.paragraphs import Paragraphs
from common.run import Method


def train_and_evaluate(config: ConfigDict, workdir: str | os.PathLike) -> results.Results:
    """Trains, or resumes, the run in `workdir`, and returns what its results.json holds."""
    return experiment.train_and_evaluate(METHOD, config, workdir)


def check_data(config: ConfigDict, dataset: Dataset) -> None:
    warn_of_unread(config, default_config(), PAPER_ONLY)
    for split in dataset.splits.values():
        Paragraphs.of(split)  # Refuses one that is too long, before training.
    train, data = dataset.splits["train"], config.data
    known = visible_spans(train.examples, data.labelled_share, config.seed)
    with_given_spans(known, train.examples, data.pseudo_labels)
    source = Paragraphs.of(train).spread(known.source + 1) - 1  # Padding is no source.
    labelled, unlabelled = ((source == x).any(axis=1).sum() for x in (Source.TRUTH, Source.NONE))
    if not labelled:
        share = data.labelled_share
        among = f" among the videos that data.labelled_share={share} uses" if share < 1 else ""
        raise InputError(
            f"no training row in {data.root} has a span{among}; CCL needs some. "
            "COTEL trains on points alone"
        )
    log.info(
        "Training paragraphs: %d with spans, %d with unlabelled sentences.", labelled, unlabelled
    )
    used = ~np.isnan(visible_points(train.examples, data.point_share, config.seed))
    used &= known.source != Source.TRUTH
    only_a_point = np.array([e.point is not None and not e.windows for e in train.examples])
    if used.any() or only_a_point.any():
        log.info(
            "Points: %d are used, and %d rows with only a point are not. With recipe=best, "
            "data.point_share=1 uses all.",
            used.sum(),
            np.sum(only_a_point & ~used),
        )


METHOD = Method.of(
    "ccl", default_config, config_faults, check_data, {"paper": paper, "best": best}, staged=True
)
