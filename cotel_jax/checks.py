"""What the recipes need of the data."""

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from common.batching.sampling import training_points
from common.data.types import Dataset
from common.errors import InputError
from common.matcher.config import starts_from_cosine
from common.messages import log
from common.scoring import baselines


def check_points(
    config: ConfigDict, dataset: Dataset, windows: Float[np.ndarray, "windows 2"] | None, fate: str
) -> None:
    """`fate` is what becomes of the rows that have no label."""
    unlabelled = np.isnan(training_points(dataset.splits["train"].examples, config.seed))
    if unlabelled.all() and config.train.epochs:
        advice = ". With --config.train.epochs=0, the matcher fits itself to them without labels"
        raise InputError(
            f"no training row in {config.data.root} has a point or a window; training needs one"
            + (advice if config.recipe == "best" and starts_from_cosine(config) else "")
        )
    if unlabelled.any() and config.train.epochs:
        log.info("%d training rows have no point or window, and %s.", unlabelled.sum(), fate)
    val = dataset.splits["val"].examples
    if windows is not None and any(example.windows for example in val):
        cap = baselines.ceiling(val, windows)
        log.info("On val the windows allow R1@0.7 %.1f and mIoU %.1f.", cap["R1@0.7"], cap["mIoU"])
