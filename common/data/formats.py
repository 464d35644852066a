"""The annotation formats, each read into unchecked rows with the field names of JSON Lines."""

import collections
import csv
import dataclasses
import functools
import io
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from common.data.faults import Faults, brief
from common.data.limits import MAX_JSON_BYTES
from common.data.lines import json_objects, parse_json, read_lines
from common.data.values import doubtful_thousands, is_blank, parse_number
from common.errors import InputError

_LIGHTHOUSE = re.compile(r"(.+)_(train|val|test)_release\.jsonl")
_LIGHTHOUSE_SETS = {"tacos": "tacos", "charades": "charades_sta", "activitynet": "activitynet"}
_HEADER_WITHIN = 20
_TIMES = ("duration", "start", "end", "point")


@dataclasses.dataclass(frozen=True, slots=True)
class Row:
    """One sentence. `origin` is the benchmark whose format it came in, or "custom"."""

    where: str
    fields: dict[str, Any]
    origin: str = "custom"


def read_rows(path: Path, faults: Faults, needs_duration: bool = True) -> Iterator[Row]:
    table = functools.partial(_csv, required=("vid", "query", "duration")[: 2 + needs_duration])
    readers: dict[str, Callable[[Path, Faults], Iterator[Row]]]
    readers = {
        ".jsonl": _jsonl,
        ".csv": table,
        ".tsv": table,
        ".json": _by_video,
        ".txt": _charades,
    }
    if path.suffix.lower() not in readers:
        raise InputError(f"{path}: an annotation file ends in one of {', '.join(readers)}")
    return readers[path.suffix.lower()](path, faults)


def _field_name(name: str) -> str:
    return "_".join(name.lower().split())


def _jsonl(path: Path, faults: Faults) -> Iterator[Row]:
    release = _LIGHTHOUSE.fullmatch(path.name)
    origin = _LIGHTHOUSE_SETS.get(release[1], "lighthouse") if release else "custom"
    for where, fields in json_objects(path, faults):
        yield Row(where, {_field_name(name): value for name, value in fields.items()}, origin)


def _csv(path: Path, faults: Faults, required: tuple[str, ...]) -> Iterator[Row]:
    table = list(_table(path, required, faults))
    times = [(where, fields.get(name, "")) for where, fields in table for name in _TIMES]
    for where, time in doubtful_thousands(times):
        faults.add(
            f"{where}: the point in {time!r} could mark thousands, as this file has decimal "
            "commas; use one decimal mark and no thousands separator"
        )
    for where, fields in table:
        with faults.at(where):
            if not is_blank(fields.get("relevant_windows")):
                fields["relevant_windows"] = parse_json(fields["relevant_windows"])
            yield Row(where, fields)


def _table(
    path: Path, required: tuple[str, ...], faults: Faults
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The place and cells of each row under the header, which also settles the separator."""
    lines = read_lines(path)
    above, separator, header = _header(path, lines, required)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    start = above + 1
    try:
        for cells in reader:
            where, start = f"{path}, line {start}", above + reader.line_num + 1
            if not "".join(cells).strip() or [_field_name(cell) for cell in cells] == header:
                continue
            unnamed = [cell for name, cell in zip(header, cells, strict=False) if not name]
            if any(header[len(cells) :]):
                faults.add(f"{where}: cut off after {len(cells)} of {len(header)} cells")
            elif "".join(cells[len(header) :] + unnamed[not header[0] :]).strip():
                faults.add(
                    f"{where}: more cells than the header names; a cell that holds {separator!r} "
                    "needs double quotes around it"
                )
            else:
                yield where, {n: cell for n, cell in zip(header, cells, strict=False) if n}
    except csv.Error as error:
        raise InputError(f"{path}, line {start}: malformed CSV ({error})") from None


def _header(
    path: Path, lines: Iterator[str], required: tuple[str, ...]
) -> tuple[int, str, list[str]]:
    """The line number, separator and column names of the header, below any title."""
    closest: list[str] = []
    for number, line in zip(range(1, _HEADER_WITHIN + 1), lines, strict=False):
        for separator in ",;\t|":
            names = [_field_name(cell.strip().strip('"')) for cell in line.split(separator)]
            if set(required) <= set(names):
                if repeated := [n for n, k in collections.Counter(names).items() if n and k > 1]:
                    raise InputError(f"{path}, line {number}: two columns named {repeated[0]}")
                return number, separator, names
            closest = max(closest, [name for name in required if name in names], key=len)
    missing = ", ".join(name for name in required if name not in closest)
    raise InputError(f"{path}: the header must name {', '.join(required)}; not found: {missing}")


def _charades(path: Path, faults: Faults) -> Iterator[Row]:
    """`VID START END##sentence`, or `VID START END##POINT##sentence`."""
    lines = list(read_lines(path))
    durations = _charades_durations(path, faults)
    for number, line in enumerate(lines, 1):
        where, (head, *rest) = f"{path}, line {number}", line.split("##")
        if not line.strip():
            continue
        if len(head.split()) != 3 or len(rest) not in (1, 2):
            faults.add(f"{where}: cut off or malformed; expected VID START END##sentence")
            continue
        vid, *window = head.split()
        if vid not in durations:
            faults.add(f"{where}: no Charades_v1_*.csv gives the length of video {brief(vid)}")
            continue
        fields = {"vid": vid, "duration": durations[vid], "relevant_windows": [window]}
        point = rest[0] if len(rest) == 2 else None
        yield Row(where, {**fields, "query": rest[-1], "point": point}, "charades_sta")


def _charades_durations(path: Path, faults: Faults) -> dict[str, str]:
    for folder in path.absolute().parents[:2]:
        if tables := sorted(folder.glob("Charades_v1_*.csv")):
            rows = (row for table in tables for _, row in _table(table, ("id", "length"), faults))
            return {row["id"].strip(): row["length"] for row in rows}
    raise InputError(
        f"{path}: Charades-STA's video lengths are in Charades_v1_train.csv and "
        "Charades_v1_test.csv, which go beside this file or one folder above it"
    )


def _by_video(path: Path, faults: Faults) -> Iterator[Row]:
    """One JSON object keyed by video: TACoS, Charades-CD and ActivityNet Captions."""
    text = io.StringIO()
    for line in read_lines(path, MAX_JSON_BYTES):
        text.write(line)
        if text.tell() > MAX_JSON_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_JSON_BYTES:,} bytes")
    expected = "a .json file is one object keyed by video, and a file of one row a line is .jsonl"
    try:
        videos = parse_json(text.getvalue(), object_pairs_hook=_without_repeats)
    except InputError as error:
        raise InputError(f"{path}: {error}; {expected}") from None
    if not isinstance(videos, dict):
        raise InputError(f"{path}: {expected}")
    for vid, video in videos.items():
        where = f"{path}, video {brief(vid)}"
        with faults.at(where):
            yield from _sentences(where, vid, video)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        repeated = collections.Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise InputError(f"{brief(repeated)} is given twice")
    return fields


def _sentences(where: str, vid: str, video: Any) -> Iterator[Row]:
    if not isinstance(video, dict) or not isinstance(video.get("sentences"), list):
        raise InputError("expected an object with a list of sentences")
    count = len(video["sentences"])
    if not count:
        raise InputError("has no sentences")
    columns = {name: video.get(name, [None] * count) for name in ("timestamps", "glance")}
    for name, column in columns.items():
        if not isinstance(column, list) or len(column) != count:
            raise InputError(f"{name} must be a list of {count}, one for each sentence")
    fps = None
    if "video_duration" in video:
        origin, duration = "charades_cd", video["video_duration"]
    elif "duration" in video or "num_frames" not in video:
        origin, duration = "activitynet", video.get("duration")
    else:
        if (fps := parse_number(video.get("fps"), "fps")) <= 0:
            raise InputError(f"fps is {fps:g}; it must be above 0")
        origin, duration = "tacos", _in_seconds(video["num_frames"], fps)
    for index, query in enumerate(video["sentences"]):
        window, point = (_in_seconds(column[index], fps) for column in columns.values())
        fields = {"vid": vid, "query": query, "duration": duration, "point": point}
        fields["relevant_windows"] = None if window is None else [window]
        yield Row(f"{where}, sentence {index + 1}", fields, origin)


def _in_seconds(frames: Any, fps: float | None) -> Any:
    """A frame number, or a list of them, in seconds. Without `fps` it is in seconds already."""
    if fps is None or frames is None:
        return frames
    if isinstance(frames, list):
        return [parse_number(frame, "a frame number") / fps for frame in frames]
    return parse_number(frames, "a frame number") / fps
