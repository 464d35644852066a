"""Recall and mean IoU, scored in seconds against the annotations."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from common import spans
from common.data.types import Example

THRESHOLDS = (0.1, 0.3, 0.5, 0.7)

Metrics = dict[str, float]


def best_ious(
    predicted_seconds: Float[np.ndarray, "examples ranks 2"], examples: Sequence[Example]
) -> Float[np.ndarray, "examples ranks"]:
    """Each ranked window's IoU with the best of its example's windows; 0 where it has none."""
    owner = np.repeat(np.arange(len(examples)), [len(example.windows) for example in examples])
    truth = np.array([w for example in examples for w in example.windows]).reshape(-1, 1, 2)
    best = np.zeros(predicted_seconds.shape[:2])
    np.maximum.at(best, owner, spans.iou(predicted_seconds[owner], truth))
    return best


def summarise(ious: Float[np.ndarray, "examples ranks"], ranks: Sequence[int] = (1,)) -> Metrics:
    """Recall at each rank and threshold (a hit is IoU >= m) and mean IoU, in percent."""
    recalls = {
        f"R{rank}@{m}": 100 * float(np.mean(ious[:, :rank].max(axis=1) >= m))
        for rank in ranks
        for m in THRESHOLDS
    }
    return {**recalls, "mIoU": 100 * float(ious[:, 0].mean()), "count": len(ious)}


def score(
    predicted_seconds: Float[np.ndarray, "examples ranks 2"],
    examples: Sequence[Example],
    ranks: Sequence[int] = (1,),
) -> Metrics:
    """Scores the examples that have a window.

    Where none has, `point_hit` is how often the middle half of the first window holds the point.
    Examples without the label in use are counted as `unscored`.
    """
    scored = np.array([bool(example.windows) for example in examples], dtype=bool)
    if scored.any():
        metrics = summarise(best_ious(predicted_seconds, examples)[scored], ranks)
    else:
        points = np.array([example.point for example in examples], dtype=float)
        scored = ~np.isnan(points)
        start, end = predicted_seconds[scored, 0].T
        hits = np.abs(points[scored] - (start + end) / 2) <= (end - start) / 4
        metrics = {"point_hit": 100 * float(hits.mean())} if scored.any() else {}
        metrics["count"] = len(hits)
    return metrics if scored.all() else {**metrics, "unscored": int((~scored).sum())}


def selection_score(metrics: Metrics) -> float:
    """The figure that checkpoints and the plateau schedule follow."""
    return metrics["mIoU"] if "mIoU" in metrics else metrics["point_hit"]
