"""How much a score owes to which videos happen to be in the split."""

import functools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

DRAWS = 2000
LEVEL = 95
SEED = 0


@functools.lru_cache(maxsize=1)
def _times_drawn(videos: int) -> Float[np.ndarray, "draws videos"]:
    rng = np.random.default_rng(SEED)
    draws = (np.bincount(rng.integers(videos, size=videos), minlength=videos) for _ in range(DRAWS))
    return np.array(list(draws), dtype=float)


def interval(
    scores: Float[np.ndarray, "examples"], vids: Sequence[str]
) -> tuple[float, float] | None:
    """The percentile interval of the mean score, which skips NaN; None with only one video.

    Whole videos are drawn, because the queries of one video succeed and fail together.
    """
    scored = ~np.isnan(scores)
    names, video = np.unique(np.array(vids)[scored], return_inverse=True)
    if len(names) < 2:
        return None
    drawn = _times_drawn(len(names))
    means = drawn @ np.bincount(video, scores[scored]) / (drawn @ np.bincount(video))
    low, high = np.percentile(means, [50 - LEVEL / 2, 50 + LEVEL / 2])
    return float(low), float(high)
