"""Writing so that no reader or kill meets half a file; locking a folder, and walking one."""

import collections
import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import filelock

from common.errors import InputError

PARTIAL = ".partial"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with replacing(path) as file:
        file.writelines(f"{line}\n".encode() for line in lines)


def write_json(path: Path, content: Any) -> None:
    write_lines(path, [json.dumps(content, indent=2)])


@contextlib.contextmanager
def holding(folder: Path, name: str) -> Iterator[None]:
    """Makes `folder`, and locks the file `name` in it until the block or the process ends."""
    lock = filelock.FileLock(folder / name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"{folder} is in use by another run") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


def walk(
    top: Path, unread: dict[Path, str], hidden: bool = False
) -> Iterator[tuple[Path, list[str]]]:
    """Each folder at any depth, with its files' names. `hidden` adds those with a first dot.

    Links are followed last, so a folder with two names goes by its own. Adds to `unread`.
    """

    def note(error: OSError) -> None:
        unread[Path(error.filename)] = f"cannot be read ({error.strerror})"

    starts, above = collections.deque([top]), top.resolve().parents
    seen: dict[Path, Path] = {}
    while starts:
        for parent, inner, names in os.walk(starts.popleft(), onerror=note):
            folder = Path(parent)
            real = folder.resolve()
            if real in seen or real in above:
                unread[folder] = f"leads back to {seen.get(real, real)}"
                inner.clear()
                continue
            seen[real] = folder
            inner[:] = sorted(name for name in inner if hidden or not name.startswith("."))
            starts += (folder / name for name in inner if (real / name).resolve() != real / name)
            yield folder, [name for name in names if hidden or not name.startswith(".")]
