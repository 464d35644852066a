"""From rows of indices to the arrays that a step reads.

A method describes a batch by small arrays with one row for each example. `video` and `tokens` index
the features, which stay on the device where they fit, and are gathered ahead on the host otherwise.
"""

import collections
import concurrent.futures
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from common.data.types import Dataset
from common.devices import Sharded
from common.layers import Inputs

Rows = dict[str, Any]
Batch = dict[str, Rows]  # Named parts, each with rows of its own.

PREFETCH = 3
DEVICE_SHARE = 0.4  # Of an accelerator's memory; the rest is for activations.
CPU_BYTES = 2 * 2**30


class Tables(NamedTuple):
    """The features that stay on the device."""

    clips: Float[Array, "videos clips feature"] | None = None
    vectors: Float[Array, "tokens vector"] | None = None


def look_up(tables: Tables, rows: Rows) -> Inputs:
    """Inside a step: the features of `rows`, from the tables or as the host sent them."""
    clips = rows["clips"] if tables.clips is None else tables.clips[rows["load"]]
    vectors = rows.get("vectors") if tables.vectors is None else tables.vectors[rows["tokens"]]
    return Inputs(clips, rows.get("slot"), rows["tokens"], vectors)


def pad_rows(rows: Rows, size: int) -> Rows:
    """Repeats the last row up to `size`. `real` tells the originals from the copies."""
    count = len(rows["video"])
    index = np.minimum(np.arange(size), count - 1)
    padded = {name: values[index] for name, values in rows.items()}
    return {**padded, "real": padded.get("real", True) & (np.arange(size) < count)}


def in_batches(rows: Rows, size: int) -> list[Rows]:
    """`rows` in order, `size` at a time. The last batch is padded."""
    return [
        pad_rows({name: values[first : first + size] for name, values in rows.items()}, size)
        for first in range(0, len(rows["video"]), size)
    ]


class Feed:
    """Puts batches of one data set on the devices. `placement` is `train.features`."""

    def __init__(self, dataset: Dataset, layout: Sharded, placement: str = "auto") -> None:
        self.dataset, self.layout = dataset, layout
        self._clips, self._vectors = dataset.clips, dataset.lexicon.vectors
        room = {"auto": _room(layout), "device": np.inf, "host": 0}[placement]
        resident = {}
        for name, table in (("vectors", self._vectors), ("clips", self._clips)):
            if table is not None and table.nbytes <= room:
                resident[name] = layout.replicate(np.asarray(table))
                room -= table.nbytes
        self.tables = Tables(**resident)

    def stream(self, batches: Iterable[Batch], distinct: int | None = None) -> Iterator[Batch]:
        """Each batch on the devices. No part of one has more than `distinct` different videos."""
        pending: collections.deque[concurrent.futures.Future[Batch]] = collections.deque()
        with concurrent.futures.ThreadPoolExecutor(1) as loader:
            for batch in batches:
                pending.append(loader.submit(self.put, batch, distinct))
                if len(pending) > PREFETCH:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def put(self, batch: Batch, distinct: int | None = None) -> Batch:
        return self.layout.shard({name: self._load(rows, distinct) for name, rows in batch.items()})

    def sample(self, rows: Rows) -> Rows:
        """The first row with its features, on the host: enough to shape a model's parameters."""
        rows = {name: values[:1] for name, values in rows.items()}
        rows["clips"] = np.asarray(self._clips[rows["video"]])
        if self._vectors is not None:
            rows["vectors"] = np.asarray(self._vectors[rows["tokens"]])
        return rows

    def _load(self, rows: Rows, distinct: int | None) -> Rows:
        """This host's share of `rows`, with the features that are not on the device."""
        devices = len(self.layout.devices)
        size = -(-len(rows["video"]) // devices) * devices
        share = size * len(self.layout.local_devices) // devices
        first = share * jax.process_index()
        rows = {name: x[first : first + share] for name, x in pad_rows(rows, size).items()}
        rows["load"] = rows["video"]
        # Across devices, sharing a projection would cost more in traffic than it saves.
        if devices == 1 and distinct is not None and distinct < size:
            videos, slot = np.unique(rows["video"], return_inverse=True)
            rows["load"] = np.pad(videos, (0, distinct - len(videos)), mode="edge")
            rows["slot"] = slot.astype(np.int32)
        if self.tables.clips is None:
            rows["clips"] = np.asarray(self._clips[rows["load"]])
        if self.tables.vectors is None and self._vectors is not None:
            rows["vectors"] = np.asarray(self._vectors[rows["tokens"]])
        return rows


def _room(layout: Sharded) -> float:
    """The bytes of features that each device may hold."""
    stats = layout.local_devices[0].memory_stats()
    return DEVICE_SHARE * stats["bytes_limit"] if stats else CPU_BYTES / len(layout.local_devices)
