"""Extracts a folder of videos into a folder of features, one finished file at a time."""

import collections
import hashlib
import os
from pathlib import Path

import numpy as np

from common import files, locks
from common.data import extraction
from common.data.extraction import Extraction, Source
from common.data.stores import array_files
from common.data.types import Extractor
from common.errors import InputError, ReportedError
from common.messages import log
from common.pretrained import published
from common.pretrained.frames import FrameEncoder
from common.video.sampling import Sampled

SUFFIXES = (
    *(".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"),
    *(".mts", ".ogv", ".ts", ".webm", ".wmv"),
)
LOCK = ".extraction.lock"
MAX_FPS = 120
HASHED_BYTES = 2**20


def extract(videos: Path, out: Path, model: str, fps: float) -> dict[Path, str]:
    """Writes what `out` lacks. Returns the videos that were left out, each with its cause."""
    if not 0 < fps <= MAX_FPS:
        raise InputError(f"--fps is {fps:g}; it must be above 0 and at most {MAX_FPS}")
    found = find_videos(videos)
    encoder = FrameEncoder(published.find(model))
    failed, skipped = {}, 0
    with locks.holding(out, LOCK):
        record = _record_to_extend(out, Extractor(encoder.name, encoder.digest, fps))
        for number, (key, paths) in enumerate(found.items(), 1):
            place = f"[{number}/{len(found)}] {paths[0]}"
            try:
                if _is_finished(paths, out, key, record):
                    skipped += 1
                else:
                    video = Sampled.of(paths[0], fps)
                    _extract_one(video, encoder, out, key, record)
                    log.info(f"{place}: {video.extent.duration:.1f} s, {video.count:,} frames")
            except InputError as error:
                failed[paths[0]] = str(error)
                log.warning(f"{place}: left out; it {error}")
            except OSError as error:
                raise ReportedError(
                    f"could not write to {out}: {error.strerror}. Finished videos are whole, and "
                    "the same command goes on from them"
                ) from None
    new = len(found) - skipped - len(failed)
    log.info(f"{out}: {new:,} extracted, {skipped:,} already there, {len(failed):,} left out.")
    return failed


def find_videos(top: Path) -> dict[str, list[Path]]:
    """The videos at any depth, by the name of their feature file. Hidden files are passed over."""
    if not os.access(top, os.R_OK):
        raise InputError(f"{top} does not exist, or cannot be read")
    if not top.is_dir():
        return {f"{top.stem}.npy": [top]}
    found: dict[str, list[Path]] = {}
    others: collections.Counter[str] = collections.Counter()
    for path in sorted(top.rglob("*")):
        inner = path.relative_to(top)
        if path.is_dir() or any(part.startswith(".") for part in inner.parts):
            continue
        if path.suffix.lower() in SUFFIXES:
            found.setdefault(inner.with_suffix(".npy").as_posix(), []).append(path)
        else:
            others[path.suffix or path.name] += 1
    if not found:
        raise InputError(f"{top} holds no videos: no file ends in {', '.join(SUFFIXES)}")
    if others:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in others.most_common(5))
        log.info(f"Files that are not taken for videos: {kinds}")
    return found


def _record_to_extend(out: Path, extractor: Extractor) -> Extraction:
    record, present = extraction.read(out), array_files(out)
    if not present:
        return Extraction(extractor, {})
    if record is None:
        raise InputError(
            f"{out} holds arrays of unknown origin, such as {present[0]}, so it was left alone. "
            "Give another --out"
        )
    if (record.extractor.digest, record.extractor.fps) != (extractor.digest, extractor.fps):
        raise InputError(
            f"{out} holds features of {record.extractor}, which cannot be mixed with those of "
            f"{extractor}. Give that --model and --fps, or another --out"
        )
    return Extraction(extractor, record.videos)


def _is_finished(paths: list[Path], out: Path, key: str, record: Extraction) -> bool:
    """Raises where the video's features would replace those of another."""
    if len(paths) > 1:
        raise InputError(f"would share {key} with {paths[1].name}; rename one of them")
    if not (out / key).exists():
        return False
    if key not in record.videos or record.videos[key].digest != _digest(paths[0]):
        raise InputError(
            f"is not the file that {out / key} was made from; rename the video, or delete those "
            "features to extract it"
        )
    return True


def _extract_one(
    video: Sampled, encoder: FrameEncoder, out: Path, key: str, record: Extraction
) -> None:
    """The record is written before the features get their name, so no features lack one."""
    source = Source(video.extent.duration, _digest(video.path))
    (out / key).parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(out / key) as file:
        header = {"descr": "<f2", "fortran_order": False, "shape": (video.count, encoder.dim)}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(rows.tobytes() for rows in encoder.encode(video.frames()))
        record.videos[key] = source
        extraction.write(out, record)


def _digest(path: Path) -> str:
    """Of a file's size and its two ends: quick for any size, and the same for a copy."""
    try:
        with path.open("rb") as file:
            head, size = file.read(HASHED_BYTES), file.seek(0, os.SEEK_END)
            file.seek(max(size - HASHED_BYTES, 0))
            return hashlib.sha256(b"%d" % size + head + file.read()).hexdigest()[:16]
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})") from None
