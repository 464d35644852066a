"""Which files in a folder are its videos, and what tells one video from another."""

import collections
import contextlib
import functools
import hashlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from common.data.features.extraction import Source, file_stamp
from common.errors import InputError
from common.messages import log
from common.runtime.files import PARTIAL, walk

SUFFIXES = (
    *(".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"),
    *(".mts", ".ogv", ".ts", ".webm", ".wmv"),
)
FEATURES = "features"  # The folder, within one of videos, that a search extracts them to.
# What the commands themselves write: features, records, tasks, pages, plots and unfinished files.
OWN_SUFFIXES = (
    *(".npy", ".json", ".journal", ".xml", PARTIAL),
    *(".html", ".htm", ".png", ".jpg", ".jpeg", ".svg", ".pdf"),
)
# Names the clips that a search has saved in a folder within the one that it searched.
SAVED_CLIPS = ".saved_clips"
HASHED_BYTES = 2**20


class Listing(NamedTuple):
    """`videos` are as `find_videos` gives them, and `others` counts each other kind of file.

    What the commands write is in neither. `unread` has the cause for each folder or link that may
    hide more videos.
    """

    videos: dict[str, list[Path]]
    others: collections.Counter[str]
    unread: dict[Path, str]

    def warn_of_unread(self) -> None:
        for path, cause in self.unread.items():
            log.warning(f"warning: {path} is passed over; it {cause}")


def find_videos(top: Path) -> dict[str, list[Path]]:
    """The videos at any depth, by the name of their feature file. Hidden files are passed over."""
    if not os.access(top, os.R_OK):
        raise InputError(f"{top} does not exist, or cannot be read")
    if not top.is_dir():
        return {f"{top.stem}.npy": [top]}
    found, others, _ = listed = sort_files(top)
    listed.warn_of_unread()
    if not found:
        raise InputError(f"{top} holds no videos: no file ends in {', '.join(SUFFIXES)}")
    if others:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in others.most_common(5))
        log.info(f"Files that are not taken for videos: {kinds}")
    return found


def sort_files(top: Path) -> Listing:
    found, others, unread = listed = Listing({}, collections.Counter(), {})
    clips_in = functools.cache(saved_clips)
    for path in sorted(folder / name for folder, names in walk(top, unread) for name in names):
        inner = path.relative_to(top)
        if path.suffix.lower() not in SUFFIXES:
            if path.suffix.lower() not in OWN_SUFFIXES:
                others[path.suffix or path.name] += 1
            if not os.access(path, os.F_OK):
                unread[path] = "leads nowhere that can be read"
        elif path.parent == top or path.name not in clips_in(path.parent):
            found.setdefault(inner.with_suffix(".npy").as_posix(), []).append(path)
    return listed


def digest(path: Path) -> str:
    """Of a file's size and its two ends: quick for any size, and the same for a copy."""
    with _opened(path) as file:
        head, size = file.read(HASHED_BYTES), file.seek(0, os.SEEK_END)
        file.seek(max(size - HASHED_BYTES, 0))
        return hashlib.sha256(b"%d" % size + head + file.read()).hexdigest()[:16]


@functools.cache
def content_digest(path: Path, stamp: str) -> str:
    """Of all of a file, which is read once for each `stamp` that it has."""
    with _opened(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def source_of(path: Path, duration: float, stamp: str) -> Source:
    """Of a video that has been read to its end, and had this `stamp` before it was measured."""
    digests = digest(path), content_digest(path, stamp)
    if file_stamp(path) != stamp:
        raise InputError("changed while it was read; try again when it is whole")
    return Source(duration, *digests, stamp)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})") from None


def saved_clips(folder: Path) -> set[str]:
    with contextlib.suppress(OSError):
        return set((folder / SAVED_CLIPS).read_text("utf-8", "replace").splitlines())
    return set()


def note_saved_clip(path: Path) -> None:
    if path.name not in saved_clips(path.parent):
        with (path.parent / SAVED_CLIPS).open("a", encoding="utf-8") as file:
            file.write(f"{path.name}\n")
