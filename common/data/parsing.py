"""Reads text and JSON files, and the ids, numbers and times that they spell."""

import collections
import io
import itertools
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from common.data.faults import Faults, brief
from common.data.types import MAX_JSON_BYTES, MAX_LINE_CHARACTERS
from common.errors import InputError

_NOT_TEXT = re.compile("[\udc80-\udcff]")

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_CLOCK = re.compile(r"(?:(\d{1,4}):(?=[0-5]?\d:))?(\d{1,5}):([0-5]?\d)(?:[.,](\d{1,20}))?")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_GROUPED = re.compile(r"(\d{1,3}(?:,\d{3})+)\.(\d+)|(\d{1,3}(?:[.\s]\d{3})+),(\d+)")
_INTEGER = re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0+)?")
_LONGEST_NUMBER = 100
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，：", "0123456789.,:")


def read_lines(path: Path, limit: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
    """Every line of a UTF-8 file, with its ending as a line feed."""
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = iter(lambda: file.readline(limit + 1), "")
            for number, line in enumerate(lines, 1):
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


def read_json(path: Path, expected: str = "") -> Any:
    """A file that is one JSON value. `expected` ends the message if it is not."""
    text = io.StringIO()
    for line in read_lines(path, MAX_JSON_BYTES):
        text.write(line)
        if text.tell() > MAX_JSON_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_JSON_BYTES:,} bytes")
    try:
        return parse_json(text.getvalue(), object_pairs_hook=_without_repeats)
    except InputError as error:
        raise InputError(f"{path}: {error}{expected and '; '}{expected}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        repeated = collections.Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise InputError(f"{brief(repeated)} is given twice")
    return fields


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


def json_values(path: Path, faults: Faults) -> Iterator[tuple[str, Any]]:
    """`json_objects`, or the file's one value. Either is often saved under the other's suffix."""
    starts = (line.strip() for line in read_lines(path, MAX_JSON_BYTES) if not line.isspace())
    first, second = itertools.islice(itertools.chain(starts, ["", ""]), 2)
    may_be_one = path.suffix.lower() == ".json" or first.startswith("[") or first == "{"
    if first and may_be_one and not (second and _is_json(first)):
        return iter([(str(path), read_json(path))])
    return json_objects(path, faults)


def _is_json(text: str) -> bool:
    try:
        parse_json(text)
    except InputError:
        return False
    return True


def parse_pairs(setting: str, name: str, example: str) -> dict[str, str]:
    """A config field such as a=b,c=d."""
    pairs: dict[str, str] = {}
    for item in filter(str.strip, setting.split(",")):
        left, sign, right = (part.strip().strip("'\"") for part in item.partition("="))
        if not (left and sign) or left in pairs:
            cause = "twice" if left in pairs else f"and takes pairs such as {example}"
            raise InputError(f"{name} has {brief(left or item)} {cause}")
        pairs[left] = right
    return pairs


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def parse_number(value: object, name: str, expected: str = "a number") -> float:
    """A finite number, in quotes or not, with a decimal point or a decimal comma."""
    if isinstance(value, float) and math.isfinite(value):
        return value + 0.0  # No negative zero, which would change the fingerprint.
    text = str(value).strip().translate(_FULL_WIDTH) if isinstance(value, str | int | float) else ""
    if _THOUSANDS.fullmatch(text):
        raise InputError(
            f"{name} {text!r} could be {text.replace(',', '.')} or {text.replace(',', '')}; "
            "write it with a decimal point and no thousands separator"
        )
    if _DECIMAL_COMMA.fullmatch(text):
        text = text.replace(",", ".")
    elif grouped := _GROUPED.fullmatch(text):  # 1,250.5 and 1.250,5 can mean only one thing.
        whole, decimals = filter(None, grouped.groups())
        text = re.sub(r"\D", "", whole) + "." + decimals
    if len(text) > _LONGEST_NUMBER or not _NUMBER.fullmatch(text) or math.isinf(float(text)):
        raise InputError(f"{name} is {brief(value)}, not {expected}")
    return float(text) + 0.0


def doubtful_thousands(cells: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """The (place, number) pairs like 1.250, in a table whose other numbers have decimal commas."""
    if not any(re.fullmatch(r"[\d.\s]+,\d+\s*", text) for _, text in cells):
        return []
    return [cell for cell in cells if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell[1].strip())]


def parse_seconds(value: object, name: str) -> float:
    """Seconds, from a number, m:ss or h:mm:ss."""
    text = value.strip().translate(_FULL_WIDTH) if isinstance(value, str) else ""
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, seconds, decimals = clock.groups("0")
        # Joined as text, so that 1:02.3 is exactly the float that 62.3 is.
        return float(f"{int(hours) * 3600 + int(minutes) * 60 + int(seconds)}.{decimals}")
    return parse_number(value, name, "a time in seconds or h:mm:ss")


def parse_name(value: object, name: str) -> str:
    """An id as text: 7, 7.0 and " 7" are all "7"."""
    if is_blank(value):
        raise InputError(f"{name} is missing")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"{name} is {brief(value)}, not text or a whole number")
    return str(value).strip()


def parse_qid(value: object) -> int | str:
    """A query's id. A whole number is the same id in quotes or out of them."""
    text = parse_name(value, "qid")
    return int(whole[1]) if (whole := _INTEGER.fullmatch(text)) else text
