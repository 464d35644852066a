"""The clips of all the videos that some splits name, as one array."""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from ml_collections import ConfigDict

from common.data import cache, plausibility, sections
from common.data.faults import Faults, brief
from common.data.features import arrays, extraction
from common.data.features.resampling import to_clips
from common.data.features.stores import Store, checked_videos, files_of, find_keys
from common.data.ids import VideoNames
from common.data.types import Example, Extractor
from common.errors import InputError

Splits = dict[str, list[Example]]


class Stacked(NamedTuple):
    vids: list[str]
    clips: Float[np.ndarray, "videos clips dim"]
    digest: str
    rows: Int[np.ndarray, "videos kinds"]  # Before resampling.
    extractor: Extractor | None
    cutter: sections.Cutter


def from_stores(
    stores: Sequence[Store], data: ConfigDict, splits: Splits, width: int | None
) -> Stacked:
    """Memory-mapped from the cache. `width` is the one that a model was trained on, if any."""
    vids, paths = _vids(splits), [store.path for store in stores]
    folder = cache.cache_folder(data.cache_dir)
    clips, digest, shapes = cached_clips(stores, vids, data.num_clips, folder, data.resampling)
    plausibility.warn_of_features(paths, shapes, vids, splits)
    extractor = extraction.extractor_of(stores, vids, shapes[:, 0, 0])
    arrays.check_trained_width(", ".join(dict.fromkeys(map(str, paths))), clips.shape[2], width)
    cut = functools.partial(_cached_sections, stores, vids, data.num_clips, clips.dtype, folder)
    return Stacked(vids, clips, digest, shapes[..., 0], extractor, cut)


def from_arrays(
    videos: Mapping[str, Float[np.ndarray, "_ dim"]],
    data: ConfigDict,
    origin: str,
    splits: Splits,
    width: int | None,
) -> Stacked:
    """`from_stores`, for features in memory, which messages call `origin`."""
    vids, names = _vids(splits), VideoNames((name, name) for name in videos)
    matrices = {}
    with Faults() as faults:
        for vid in vids:
            with faults.at(f"video {brief(vid)}"):
                if not (keys := names.find(vid)):
                    raise InputError("it has no features")
                if len(keys) > 1:
                    raise InputError(f"it matches {' and '.join(keys)}")
                with arrays.reading():
                    matrices[vid] = arrays.checked_matrix(np.asarray(videos[keys[0]]))
        arrays.check_shapes({f"video {brief(v)}": x.shape for v, x in matrices.items()}, faults)
    shapes = np.array([[matrix.shape] for matrix in matrices.values()])
    plausibility.warn_of_features([origin], shapes, vids, splits)
    clips = np.stack([to_clips([x], data.num_clips, data.resampling) for x in matrices.values()])
    arrays.check_trained_width(origin, clips.shape[2], width)
    cut = sections.cutter([[matrix] for matrix in matrices.values()], data.num_clips)
    return Stacked(vids, clips, cache.array_digest(clips), shapes[..., 0], None, cut)


def cached_clips(
    stores: Sequence[Store], vids: Sequence[str], num_clips: int, folder: Path, resampling: str
) -> tuple[Float[np.ndarray, "videos clips dim"], str, Int[np.ndarray, "videos kinds 2"]]:
    """The clips, a hash of their values, and the rows and width of each stored array."""
    keys = find_keys(stores, vids)
    shapes: list[list[tuple[int, ...]]] = []

    def blocks(dtype: np.dtype | None) -> Iterator[np.ndarray]:
        shapes.clear()
        with contextlib.closing(checked_videos(stores, keys)) as videos:
            for parts in videos:
                dtype = dtype or np.result_type(*parts)
                if np.result_type(dtype, *parts) != dtype:
                    raise _NotAllHalf
                shapes.append([part.shape for part in parts])
                yield to_clips(parts, num_clips, resampling).astype(dtype)[None]

    def build(entry: Path) -> None:
        try:
            cache.write_rows(entry, blocks(None))
        except _NotAllHalf:
            cache.write_rows(entry, blocks(np.dtype(np.float32)))
        np.save(entry / "shapes.npy", shapes)

    def read(entry: Path) -> tuple[np.ndarray, str, np.ndarray]:
        return *cache.map_rows(entry), np.load(entry / "shapes.npy")

    settings = (keys, num_clips) if resampling == "mean" else (keys, num_clips, resampling)
    return cache.cached(folder, "clips", settings, files_of(stores, keys), build, read)


class _NotAllHalf(Exception):
    """A float32 video after float16 ones: the cache is started again in float32."""


def _cached_sections(
    stores: Sequence[Store],
    vids: Sequence[str],
    num_clips: int,
    dtype: np.dtype,
    folder: Path,
    counts: Mapping[int, int],
) -> Float[np.ndarray, "sections clips dim"]:
    """`counts` has each long video's number of clips, by its place in `vids`."""
    keys = find_keys(stores, [vids[row] for row in counts])

    def build(entry: Path) -> None:
        videos = zip(checked_videos(stores, keys), counts.values(), strict=True)
        whole = (sections.at_rate(parts, count) for parts, count in videos)
        cache.write_rows(entry, (sections.cut(x, num_clips).astype(dtype) for x in whole))

    settings = keys, list(counts.values()), num_clips, dtype.name
    sources = files_of(stores, keys)
    return cache.cached(folder, "sections", settings, sources, build, cache.map_rows)[0]


def _vids(splits: Splits) -> list[str]:
    return sorted({example.vid for split in splits.values() for example in split})
