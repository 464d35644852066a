"""From rows of indices to the arrays that a step reads.

A method describes a batch by small arrays with one row for each example. `video` and `tokens` index
the features, which stay on the device where they fit, and are gathered ahead on the host otherwise.
"""

import collections
import concurrent.futures
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from common.data.types import Dataset
from common.nn.layers import Inputs
from common.runtime import compiling
from common.runtime.devices import Sharded

Rows = dict[str, Any]
Batch = dict[str, Rows]  # Named parts, each with rows of its own.
Sent = TypeVar("Sent")

FEATURES = ("load", "slot", "clips", "vectors")  # What a `Feed` adds to rows, for `look_up`.
PREFETCH = 3  # Calls whose features are read while the device works on an earlier one.
DEVICE_SHARE = 0.4  # Of an accelerator's memory; the rest is for activations.
CPU_BYTES = 2 * 2**30
SENT_BYTES = 2**27  # Of features, for all the steps of a call.
MOSTLY_DISTINCT = 0.95  # With this share of different videos, finding the repeats saves nothing.


class Tables(NamedTuple):
    """The features that stay on the device."""

    clips: Float[Array, "videos clips feature"] | None = None
    vectors: Float[Array, "tokens vector"] | None = None


def look_up(tables: Tables, rows: Rows) -> Inputs:
    """Inside a step: the features of `rows`, from the tables or as the host sent them.

    Where the rows have `cropped`, each one's video is made of those of its clips.
    """
    clips = rows["clips"] if tables.clips is None else tables.clips[rows["load"]]
    if clips.dtype == jnp.bfloat16:  # XLA drops this where the model narrows them again.
        clips = clips.astype(jnp.float32)
    vectors = rows.get("vectors") if tables.vectors is None else tables.vectors[rows["tokens"]]
    slot = rows.get("slot")
    if "cropped" in rows:
        video = np.arange(len(rows["cropped"])) if slot is None else slot
        clips, slot = clips[video[:, None], rows["cropped"]], None
    return Inputs(clips, slot, rows["tokens"], vectors)


def pad_rows(rows: Rows, size: int) -> Rows:
    """Repeats the last row up to `size`. `real` tells the originals from the copies."""
    count = len(rows["video"])
    index = np.minimum(np.arange(size), count - 1)
    padded = {name: values.take(index, axis=0) for name, values in rows.items()}
    return {**padded, "real": padded.get("real", True) & (np.arange(size) < count)}


def split_rows(rows: Rows, size: int) -> Rows:
    """`rows` in order, with a new first axis of batches of `size`. The last batch is padded."""
    count = -(-len(rows["video"]) // size)
    if len(rows["video"]) < count * size:
        rows = pad_rows(rows, count * size)
    rows = {**rows, "real": rows.get("real", np.ones(count * size, bool))}
    return {name: x.reshape(count, size, *x.shape[1:]) for name, x in rows.items()}


def in_batches(rows: Rows, size: int) -> list[Rows]:
    """A copy of `split_rows`, as a list."""
    split = split_rows(pad_rows(rows, -(-len(rows["video"]) // size) * size), size)
    return [dict(zip(split, each, strict=True)) for each in zip(*split.values(), strict=True)]


class Steps(Sequence):
    """Batches of one shape, held as one batch with a first axis of steps."""

    def __init__(self, parts: Batch) -> None:
        self.parts = parts

    @classmethod
    def of(cls, batches: Sequence[Batch]) -> "Steps":
        if isinstance(batches, cls):
            return batches
        return cls(
            {
                part: {name: np.array([batch[part][name] for batch in batches]) for name in first}
                for part, first in batches[0].items()
            }
        )

    def __len__(self) -> int:
        return len(next(iter(self.parts.values()))["video"])

    def __getitem__(self, index: Any) -> Any:
        """One step's batch or, for a slice or an array, the `Steps` that it picks."""
        picked = {p: {n: x[index] for n, x in rows.items()} for p, rows in self.parts.items()}
        return Steps(picked) if isinstance(index, slice | np.ndarray) else picked

    def lengthened(self, length: int) -> "Steps":
        """The last step fills those left over."""
        missing = length > len(self)
        return self[np.minimum(np.arange(length), len(self) - 1)] if missing else self

    def examples(self) -> int:
        return sum(
            int(np.count_nonzero(rows["real"])) if "real" in rows else rows["video"].size
            for rows in self.parts.values()
        )


def shape_of(batch: Batch) -> Hashable:
    """Batches of one shape can share a call."""
    return tuple(
        (name, rows["tokens" if "tokens" in rows else "video"].shape)
        for name, rows in batch.items()
    )


class Feed:
    """Puts batches of one data set on the devices. `placement` is `train.features`.

    With `narrow`, float32 clips are kept there in bfloat16.
    """

    def __init__(
        self, dataset: Dataset, layout: Sharded, placement: str = "auto", narrow: bool = False
    ) -> None:
        self.dataset, self.layout, self._placement = dataset, layout, placement
        self._clips, self._vectors = dataset.clips, dataset.lexicon.vectors
        self._resident: dict[str, jax.ShapeDtypeStruct] = {}
        room = _room(layout) if placement == "auto" else {"device": np.inf, "host": 0}[placement]
        for name, table in (("vectors", self._vectors), ("clips", self._clips)):
            if table is not None:
                is_narrowed = narrow and name == "clips" and table.dtype == np.float32
                dtype = np.dtype(jnp.bfloat16 if is_narrowed else table.dtype)
                if (size := math.prod(table.shape) * dtype.itemsize) <= room:
                    self._resident[name] = jax.ShapeDtypeStruct(table.shape, dtype)
                    room -= size

    @functools.cached_property
    def tables(self) -> Tables:
        """Read and sent when first needed, by when the step is compiling."""
        own = {"vectors": self._vectors, "clips": self._clips}
        resident: dict[str, Any] = {
            name: np.asarray(own[name]).astype(x.dtype, copy=False)
            for name, x in self._resident.items()
        }
        return self.layout.replicate(Tables(**resident))

    @property
    def table_shapes(self) -> Tables:
        return compiling.replicated(Tables(**self._resident), self.layout)  # type: ignore[arg-type]

    def for_model(self, model: Any) -> "Feed":
        """For a model whose `feature_dtype` is bfloat16, a feed that keeps the clips in that.

        Not on a CPU, where XLA would widen the whole table at each call.
        """
        rounds_them = getattr(model, "feature_dtype", None) == "bfloat16"
        if rounds_them and not self.layout.on_cpu:
            vars(self).pop("tables", None)  # So that a sweep over both keeps only one for long.
            return self._narrow
        vars(self).pop("_narrow", None)
        return self

    @functools.cached_property
    def _narrow(self) -> "Feed":
        return Feed(self.dataset, self.layout, self._placement, narrow=True)

    @property
    def is_resident(self) -> bool:
        """Whether all features are on the device, so that a batch is only indices."""
        return "clips" in self._resident and (self._vectors is None or "vectors" in self._resident)

    def describe(self) -> str:
        """Where the features are, for a run's first lines."""
        if self.is_resident:
            size = sum(x.size * x.dtype.itemsize for x in self._resident.values())
            return f"The features, {size / 1e9:.2g} GB, stay on the device."
        size = sum(x.nbytes for x in (self._clips, self._vectors) if x is not None)
        cause = "train.features is host"
        if self._placement == "auto":
            cause = f"the device keeps {_room(self.layout) / 1e9:.3g} GB for them (train.features)"
        return f"The features, {size / 1e9:.3g} GB, are read ahead of each step, as {cause}."

    def most_steps(self, batch: Batch) -> int:
        """How many batches like this may be sent at once, with the features that they carry."""
        sent = 1
        for rows in batch.values():
            if "clips" not in self._resident:
                sent += len(rows["video"]) * self._clips[0].nbytes
            if "vectors" not in self._resident and self._vectors is not None:
                sent += rows["tokens"].size * self._vectors[0].nbytes
        return max(1, SENT_BYTES // sent)

    def stream(
        self, batches: Iterable[Batch], max_videos_per_batch: int | None = None
    ) -> Iterator[Batch]:
        """Each batch on the devices. `max_videos_per_batch` bounds a part's different videos."""
        return self.ahead(functools.partial(self.put, x, max_videos_per_batch) for x in batches)

    def ahead(self, puts: Iterable[Callable[[], Sent]], threads: int = 1) -> Iterator[Sent]:
        """Each function's result. Where they read features, `threads` call them ahead of time."""
        if self.is_resident:
            yield from (put() for put in puts)
            return
        pending: collections.deque[concurrent.futures.Future[Sent]] = collections.deque()
        with concurrent.futures.ThreadPoolExecutor(threads, "features") as readers:
            for put in puts:
                pending.append(readers.submit(put))
                if len(pending) > PREFETCH:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def put(self, batch: Batch, max_videos_per_batch: int | None = None) -> Batch:
        return self._put(Steps.of([batch]).parts, (), max_videos_per_batch)

    def put_steps(
        self, batches: Sequence[Batch], length: int, max_videos_per_batch: int | None = None
    ) -> Batch:
        """As one batch with a first axis of `length` steps. The last one fills those left over."""
        return self._put(
            Steps.of(batches).lengthened(length).parts, (length,), max_videos_per_batch
        )

    def put_runs(
        self, runs: Sequence[Sequence[Batch]], length: int, max_videos_per_batch: int | None = None
    ) -> Batch:
        """`put_steps` for several runs, which are on the second axis."""
        each = [Steps.of(batches).lengthened(length).parts for batches in runs]
        both = jax.tree.map(lambda *xs: np.stack(xs, axis=1).reshape(-1, *xs[0].shape[1:]), *each)
        return self._put(both, (length, len(runs)), max_videos_per_batch)

    def sample(self, rows: Rows) -> Rows:
        """The first row with its features, on the host: enough to shape a model's parameters."""
        rows = {name: values[:1] for name, values in rows.items()}
        rows["clips"] = np.asarray(self._clips[rows["video"]])
        if self._vectors is not None:
            rows["vectors"] = np.asarray(self._vectors[rows["tokens"]])
        return rows

    def _put(
        self, batches: Batch, axes: tuple[int, ...], max_videos_per_batch: int | None
    ) -> Batch:
        """The first axis of `batches` becomes `axes`."""
        parts = {}
        for part, rows in batches.items():
            loaded = self._load(dict(rows), max_videos_per_batch)
            parts[part] = {name: x.reshape(*axes, *x.shape[1:]) for name, x in loaded.items()}
        if axes and self.is_resident and self.layout.takes_numpy:
            return parts  # Only indices, which the call sends in less time than `shard` takes.
        return self.layout.shard(parts, len(axes))

    def _load(self, rows: Rows, max_videos_per_batch: int | None) -> Rows:
        """This host's share of each batch's rows, with the features that are not on the device."""
        devices, (_, count) = len(self.layout.devices), rows["video"].shape
        size = -(-count // devices) * devices
        rows.setdefault("real", np.ones(rows["video"].shape, bool))
        if devices > 1:
            share = size * len(self.layout.local_devices) // devices
            own = np.arange(share) + share * jax.process_index()
            rows = {name: x.take(np.minimum(own, count - 1), axis=1) for name, x in rows.items()}
            rows["real"] &= own < count
        rows["load"] = rows["video"]
        # Across devices, sharing a projection would cost more in traffic than it saves.
        if devices == 1 and (max_videos_per_batch or size) < MOSTLY_DISTINCT * size:
            rows["load"], rows["slot"] = _distinct_videos(
                rows["video"], max_videos_per_batch or size
            )
        if "clips" not in self._resident:
            rows["clips"] = np.asarray(self._clips[rows["load"]])
        if "vectors" not in self._resident and self._vectors is not None:
            rows["vectors"] = np.asarray(self._vectors[rows["tokens"]])
        return rows


def _distinct_videos(
    video: Int[np.ndarray, "batches rows"], bound: int
) -> tuple[Int[np.ndarray, "batches bound"], Int[np.ndarray, "batches rows"]]:
    """Each batch's videos in order, padded with the last, and each row's place among them."""
    count, size = video.shape
    # One sort orders the videos, and carries each one's row along in the low bits.
    both = np.sort(video.astype(np.int64) << 32 | np.arange(size), axis=1)
    ordered, row = (both >> 32).astype(video.dtype), both & 0xFFFFFFFF
    place = np.zeros(video.shape, np.int32)
    np.cumsum(ordered[:, 1:] != ordered[:, :-1], axis=1, out=place[:, 1:])
    if place[:, -1].max() >= bound:
        raise ValueError(f"a batch has more than {bound} different videos")
    first = np.arange(count)[:, None]
    videos, slot = np.repeat(ordered[:, -1:], bound, axis=1), np.empty_like(place)
    videos.ravel()[first * bound + place] = ordered
    slot.ravel()[first * size + row] = place
    return videos, slot


def _room(layout: Sharded) -> float:
    """The bytes of features that each device may hold."""
    stats = layout.local_devices[0].memory_stats()
    return DEVICE_SHARE * stats["bytes_limit"] if stats else CPU_BYTES / len(layout.local_devices)
