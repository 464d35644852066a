"""extraction.json: what made a folder's features, and from which videos."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from common.data.faults import brief
from common.data.features.stores import Store
from common.data.ids import composed, video_stem
from common.data.parsing import parse_json, parse_name, parse_number, read_lines
from common.data.types import MAX_JSON_BYTES, MAX_SECONDS, Extractor
from common.errors import InputError
from common.messages import log
from common.runtime import files

FILE = "extraction.json"
JOURNAL = "extraction.journal"  # A line for each video that FILE has yet to list.
# Raise it when the same video and extractor would give other features. A folder or a run keeps the
# one that it began with. In 1, HD video with no colour tags is BT.601.
VERSION = 2


@dataclasses.dataclass(frozen=True)
class Source:
    """A video's length in seconds, and what tells it from another of the same name.

    `digest` is a hash of the file's ends. `content` is one of all of it, which need not be taken
    again while the file has this `stamp`. Earlier releases recorded neither.
    """

    duration: float
    digest: str
    content: str = ""
    stamp: str = ""


@dataclasses.dataclass(frozen=True)
class Extraction:
    """`videos` is keyed by the feature file's path within the folder."""

    extractor: Extractor
    videos: dict[str, Source]


def row_count(duration: float, fps: float) -> int:
    return max(1, round(duration * fps))


def check_rows(rows: int, duration: float, fps: float) -> None:
    """Refuses a file that has taken the place of the one that was extracted."""
    if rows != (expected := row_count(duration, fps)):
        raise InputError(
            f"has {rows:,} rows, where {expected:,} were extracted from {duration:g} s"
        )


def read(folder: Path) -> Extraction | None:
    """None where `folder` has no such file."""
    if not os.access(path := folder / FILE, os.F_OK):
        return None
    # First, as an extraction that ends meanwhile moves these lines into the other file.
    later = _journal(folder)
    text = "".join(read_lines(path, MAX_JSON_BYTES))
    try:
        record = parse_json(text)
        if (version := record["version"]) in range(1, VERSION + 1):
            model, digest = (parse_name(record[name], name) for name in ("model", "digest"))
            extractor = Extractor(model, digest, _positive(record, "fps"), int(version))
            videos = _sources(record["videos"])
            path = folder / JOURNAL
            for line in later:
                videos |= _sources(parse_json(line))
            return Extraction(extractor, videos)
    except (InputError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged or not one of ours: {cause}") from None
    raise InputError(f"{path} has version {brief(version)}, and this release reads up to {VERSION}")


def _journal(folder: Path) -> list[str]:
    """Without a last line that a kill has cut off, whose features never got their name."""
    try:
        lines = (folder / JOURNAL).read_text("utf-8-sig", "replace").splitlines(keepends=True)
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InputError(f"cannot read {folder / JOURNAL}: {error.strerror}") from None
    return [line for line in lines if line.endswith(("\n", "}}")) and not line.isspace()]


def _sources(videos: Mapping[str, Any]) -> dict[str, Source]:
    return {
        key: Source(
            _positive(video, "duration"),
            parse_name(video["digest"], "digest"),
            *(str(video.get(name, "")) for name in ("content", "stamp")),
        )
        for key, video in videos.items()
    }


def _positive(record: Mapping[str, object], name: str) -> float:
    if not 0 < (value := parse_number(record[name], name)) <= MAX_SECONDS:
        raise InputError(f"{name} is {value:g}")
    return value


def write(folder: Path, extraction: Extraction) -> None:
    record = dataclasses.asdict(extraction)
    files.write_json(folder / FILE, record.pop("extractor") | record)
    (folder / JOURNAL).unlink(missing_ok=True)


@contextlib.contextmanager
def extending(folder: Path, extraction: Extraction) -> Iterator[Callable[[str, Source], None]]:
    """A function that records one more video, at a cost that does not grow with the folder.

    The caller holds the folder's lock. What else it changes in `extraction` is written at the end.
    """
    before, is_begun = dict(extraction.videos), False

    def add(key: str, source: Source) -> None:
        nonlocal is_begun
        if not is_begun:
            write(folder, extraction)
            is_begun = True
        with (folder / JOURNAL).open("a", encoding="utf-8") as file:
            print(json.dumps({key: dataclasses.asdict(source)}), file=file, flush=True)
            os.fsync(file.fileno())
        extraction.videos[key] = source

    try:
        yield add
    finally:
        if extraction.videos != before or (folder / JOURNAL).exists():
            with contextlib.suppress(OSError):  # The journal stays, and is read.
                write(folder, extraction)


def durations(folders: Sequence[Path]) -> dict[str, float]:
    """The seconds that were recorded for each video, by its id without an extension."""
    return {
        video_stem(key.removesuffix(".npy")): source.duration
        for folder in folders
        if (extraction := read(folder))
        for key, source in extraction.videos.items()
    }


def extractor_of(
    stores: Sequence[Store], vids: Sequence[str], rows: Iterable[int] = ()
) -> Extractor | None:
    """What made all of these videos' features, where that is known. `rows` are their lengths."""
    if len(stores) != 1 or not (extraction := read(stores[0].path)):
        return None
    listed = {composed(key): source.duration for key, source in extraction.videos.items()}
    keys, fps = list(map(stores[0].key, vids)), extraction.extractor.fps
    if foreign := [key for key in keys if composed(key) not in listed]:
        log.warning(
            f"{stores[0].path}: files that {FILE} does not list, such as {foreign[0]}: "
            f"{len(foreign):,}. They may be another model's, so a run on them cannot read --video"
        )
        return None
    lengths = zip(keys, rows, strict=False)
    if other := [key for key, count in lengths if count != row_count(listed[composed(key)], fps)]:
        log.warning(
            f"warning: {stores[0].path}: files of another length than was extracted, such as "
            f"{other[0]}: {len(other):,}. Delete them, and extract their videos again"
        )
    return extraction.extractor


def origin_of(features_file: Path) -> tuple[Extractor, Source] | None:
    """What made a file, if it still lies in the folder that it was extracted to."""
    path = features_file.absolute()
    folder = next((folder for folder in path.parents if os.access(folder / FILE, os.F_OK)), None)
    if not folder:
        return None
    stamps = (file_stamp(folder / name) for name in (JOURNAL, FILE))
    if not (extraction := _read_once(folder, *stamps)):
        return None
    key = path.relative_to(folder).as_posix()
    spellings = (name for name in extraction.videos if composed(name) == composed(key))
    source = extraction.videos.get(key) or extraction.videos.get(next(spellings, key))
    return (extraction.extractor, source) if source else None


@functools.lru_cache(1)
def _read_once(folder: Path, *stamps: str) -> Extraction | None:
    """A program may open each of a folder's files in turn."""
    return read(folder)


def file_stamp(path: Path) -> str:
    """It changes when the file is written, and when it is copied. Empty where there is none."""
    try:
        facts = path.stat()
    except OSError:
        return ""
    return f"{facts.st_size} {facts.st_mtime_ns} {facts.st_ctime_ns}"
