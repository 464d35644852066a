"""The spans that CCL may train on. Nothing after this module sees a hidden one."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from common import sampling, spans
from common.data.types import Example


class Source(enum.IntEnum):
    """Where a sentence's span came from. The first three are not trained on."""

    NONE = 0
    FLAWED = 1
    LOW = 2
    MID = 3
    HIGH = 4
    TRUTH = 5


class Spans(NamedTuple):
    fraction: Float[np.ndarray, "examples 2"]
    source: Int[np.ndarray, "examples"]


def labelled_videos(examples: Sequence[Example], share: float, seed: int) -> set[str]:
    """At least one video. With one seed, a larger share holds every video of a smaller one."""
    vids = sorted({example.vid for example in examples})
    order = sampling.stream(seed, "labelled videos").permutation(len(vids))
    return {vids[index] for index in order[: max(1, round(share * len(vids)))]}


def visible_spans(examples: Sequence[Example], share: float, seed: int) -> Spans:
    """The first window of each example in a labelled video.

    A row whose span was dropped as reversed or empty is context for its paragraph, but does not
    count as unlabelled data: a few such rows must not fill half of every batch.
    """
    labelled = labelled_videos(examples, share, seed)
    seconds, source = np.zeros((len(examples), 2)), np.full(len(examples), Source.NONE, np.int32)
    for row, example in enumerate(examples):
        if example.vid in labelled and example.windows:
            seconds[row], source[row] = example.windows[0], Source.TRUTH
        elif example.vid in labelled and example.span_dropped:
            source[row] = Source.FLAWED
    duration = np.array([[example.duration] for example in examples])
    return Spans(spans.seconds_to_fraction(seconds, duration).astype(np.float32), source)
