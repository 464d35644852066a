"""Reads text files a line at a time, within the limit on a line's length."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common.data.faults import Faults
from common.data.limits import MAX_LINE_CHARACTERS
from common.errors import InputError

_NOT_TEXT = re.compile("[\udc80-\udcff]")


def read_lines(path: Path, limit: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
    """Every line of a UTF-8 file, with its ending as a line feed."""
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(limit + 1), ""), 1):
                if not line.isascii() and _NOT_TEXT.search(line):
                    raise InputError(f"{path}, line {number}: not UTF-8 text; save it as UTF-8")
                if len(line) > limit and not line.endswith("\n"):
                    raise InputError(
                        f"{path}, line {number}: longer than the limit of {limit:,} characters"
                    )
                yield line
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def parse_json(text: str, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text else ""
        cause = error.msg.removesuffix(" at")
        raise InputError(
            f"cut-off or malformed JSON ({cause} at {line}column {error.colno})"
        ) from None
    except (ValueError, RecursionError):
        raise InputError("malformed JSON (nested too deeply, or an endless number)") from None


def json_objects(path: Path, faults: Faults) -> Iterator[tuple[str, dict[str, Any]]]:
    """The place and the object of each line of a JSON Lines file that is not blank."""
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            where = f"{path}, line {number}"
            with faults.at(where):
                fields = parse_json(line.rstrip())
                if not isinstance(fields, dict):
                    raise InputError("each line must be one JSON object, {...}")
                yield where, fields
