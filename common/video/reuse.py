"""Finds the features that one video file has already, and keeps new ones in the user's cache.

An entry of the cache has the form of an extracted folder. Nothing is written beside the video,
where it would fix the model and the rate of a later search, and be found by training.
"""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from common.data import cache
from common.data.faults import Faults
from common.data.features import arrays, extraction
from common.data.features.extraction import Extraction, Source, file_stamp
from common.data.types import Extractor
from common.errors import InputError
from common.messages import log
from common.pretrained.encoders import FrameEncoder
from common.runtime import files
from common.video import decoding, listing
from common.video.stills import Stills, reader

Rows = Float[np.ndarray, "rows dim"]


class Stored(NamedTuple):
    """`source` has the stamp of the file that was asked about."""

    rows: Rows
    source: Source


def features_of(
    path: Path, extractor: Extractor, encoder: Callable[[], FrameEncoder]
) -> tuple[Rows, float, Stills]:
    """With the video's length and its frames. `encoder` is called only if none are stored."""
    with Faults() as faults, faults.at(path):
        stored = (_stored_in(folder, path, extractor) for folder in _folders_above(path))
        if found := next(filter(None, stored), None) or in_cache(path, extractor):
            rows, duration = found.rows, found.source.duration
            read = reader(path, duration, version=extractor.version)
            return rows, duration, Stills(len(rows), duration, read)
        stamp = file_stamp(path)
        video = decoding.Sampled.of(path, extractor.fps, extractor.version)
    duration = video.extent.duration
    encode, stills = encoder().encode, Stills(video.count, duration)
    with Faults() as faults, faults.at(path):
        rows = np.concatenate(list(encode(stills.keeping(video.frames()))))
    try:
        entry = _keep(path, extractor, Stored(rows, listing.source_of(path, duration, stamp)))
    except (InputError, OSError) as error:
        log.warning(f"warning: the features of {path} are not kept: {error}")
    else:
        log.info(f"The features of {path} are kept in {entry}, for further questions.")
    return rows, duration, stills


def in_cache(path: Path, extractor: Extractor) -> Stored | None:
    with contextlib.suppress(InputError, OSError):
        entry = _entry(path, extractor)
        if found := _stored_in(entry, path, extractor):
            with contextlib.suppress(OSError):
                os.utime(entry)  # `cache.trim` deletes the longest unused first.
            return found
    return None


def _folders_above(path: Path) -> Iterator[Path]:
    """Where a search keeps its features, nearest first. A link has the folders of both its ends."""
    ends = Path(os.path.normpath(path.absolute())), path.resolve()
    for parent in dict.fromkeys(parent for end in ends for parent in end.parents):
        yield from (parent / listing.FEATURES, parent)


def _stored_in(folder: Path, path: Path, extractor: Extractor) -> Stored | None:
    """Under any name, where the record has a hash of the whole video. Earlier releases' lack it."""
    try:
        record = extraction.read(folder)
    except InputError:
        return None
    if not record or _recipe(record.extractor) != _recipe(extractor):
        return None
    stamp, digest = file_stamp(path), listing.digest(path)
    for key, source in record.videos.items():
        if source.digest != digest or not source.content:
            continue
        if source.stamp == stamp or source.content == listing.content_digest(path, stamp):
            with contextlib.suppress(InputError):
                rows = arrays.checked_matrix(arrays.load_array(folder / key, ()))
                extraction.check_rows(len(rows), source.duration, extractor.fps)
                if rows.dtype == np.float16:  # Otherwise another program has written it.
                    return Stored(rows, dataclasses.replace(source, stamp=stamp))
    return None


def _keep(path: Path, extractor: Extractor, new: Stored) -> Path:
    entry = _entry(path, extractor)
    with files.holding(entry.parent, f"{entry.name}.lock"):
        entry.mkdir(exist_ok=True)
        videos = {}
        with contextlib.suppress(InputError):
            videos = record.videos if (record := extraction.read(entry)) else {}
        key = f"{new.source.content}.npy"
        with files.replacing(entry / key) as file:
            np.save(file, new.rows)
        extraction.write(entry, Extraction(extractor, videos | {key: new.source}))
    return entry


def _entry(path: Path, extractor: Extractor) -> Path:
    """Named by the video's size, which a copy has too and which takes no reading."""
    name = cache.digest(_recipe(extractor), path.stat().st_size)[:24]
    return cache.cache_folder("") / f"frames-{name}"


def _recipe(extractor: Extractor) -> tuple[str, float, int]:
    """All that decides the features. A model is known by its weights, wherever it lies."""
    return extractor.digest, float(extractor.fps), extractor.version
