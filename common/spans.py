"""Spans, their overlap, and every conversion between units of time.

There are three units. Files and metrics use seconds. Models use fractions of the video. Clip `i` of
`n` covers the fractions from `i / n` to `(i + 1) / n`, and a window of clips is half-open.
Functions here take NumPy or JAX arrays, and return the same kind.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

Array = Any  # NumPy or JAX: reading and scoring files does not import JAX.


def seconds_to_fraction(seconds: Float[Array, "*n"], duration: Float[Array, "*#n"]) -> Array:
    return (seconds / duration).clip(0.0, 1.0)


def fraction_to_seconds(fraction: Float[Array, "*n"], duration: Float[Array, "*#n"]) -> Array:
    return fraction.clip(0.0, 1.0) * duration


def clips_to_fraction(edges: Shaped[Array, "*n"], num_clips: int) -> Float[Array, "*n"]:
    return edges / num_clips


def fraction_to_clip(fraction: Float[Array, "*n"], num_clips: int) -> Shaped[Array, "*n"]:
    """The index of the clip that holds an instant."""
    return (fraction * num_clips).astype("int32").clip(0, num_clips - 1)


def clip_centres(num_clips: int) -> Float[np.ndarray, "clips"]:
    """The middle of each clip, as a fraction of the video."""
    return ((np.arange(num_clips) + 0.5) / num_clips).astype(np.float32)


def sliding_windows(
    num_clips: int, widths: Iterable[int], stride: float, least_step: int = 1
) -> Int[np.ndarray, "windows 2"]:
    """Narrowest first, `stride` times their width apart. Each width's last ends with the video."""
    windows = []
    for width in sorted(set(widths)):
        last = num_clips - width
        starts = np.append(np.arange(0, last, max(least_step, round(stride * width))), last)
        windows.append(starts[:, None] + [0, width])
    return np.concatenate(windows, dtype=np.int32)


def membership(
    windows: Int[np.ndarray, "windows 2"], num_clips: int
) -> Bool[np.ndarray, "windows clips"]:
    clip = np.arange(num_clips)
    return (windows[:, :1] <= clip) & (clip < windows[:, 1:])


def intersection_and_union(
    a: Float[Array, "*#n 2"], b: Float[Array, "*#n 2"]
) -> tuple[Float[Array, "*n"], Float[Array, "*n"]]:
    """The lengths that two spans in one unit share, and cover together."""
    xp = a.__array_namespace__()
    shared = xp.maximum(xp.minimum(a[..., 1], b[..., 1]) - xp.maximum(a[..., 0], b[..., 0]), 0)
    return shared, (a[..., 1] - a[..., 0]) + (b[..., 1] - b[..., 0]) - shared


def iou(a: Float[Array, "*#n 2"], b: Float[Array, "*#n 2"]) -> Float[Array, "*n"]:
    """Intersection over union; 0 where either span is empty or reversed."""
    shared, union = intersection_and_union(a, b)
    return shared / union.clip(1e-9)


def waves(count: int, num_clips: int) -> Float[np.ndarray, "count clips"]:
    """The first `count` cosines over a video's length, at the centres of its clips."""
    return np.cos(np.pi * np.arange(1, count + 1)[:, None] * clip_centres(num_clips))
