"""The annotation formats, each read into unchecked rows with the field names of JSON Lines."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeGuard

from common.data.annotations import highlights, json_rows, label_studio, names, tables, workbooks
from common.data.annotations.split_files import VSLNET_LENGTHS, children, is_charades
from common.data.faults import Faults, brief
from common.data.parsing import (
    doubtful_thousands,
    is_blank,
    json_values,
    parse_json,
    parse_name,
    parse_number,
    read_json,
    read_lines,
)
from common.data.types import USUAL_READING, Reading, Row
from common.errors import InputError
from common.messages import log

_LIGHTHOUSE = re.compile(r"(.+)_(train|val|test[\w-]*)_(release|with_gt)\.jsonl")
_LIGHTHOUSE_SETS = {"tacos": "tacos", "charades": "charades_sta", "activitynet": "activitynet"}
_SUFFIXES = (".jsonl", ".csv", ".tsv", ".xlsx", ".json", ".txt")
_TIMES = ("duration", "start", "end", "point")
_EXAMPLE = '{"vid": "a1", "query": "opens a door", "duration": 31.5, "start": 2.0, "end": 8.5}'
_IN_FRAMES = ("fps", "num_frames")

Object = dict[str, Any]


def read_rows(
    path: Path,
    faults: Faults,
    needs_duration: bool = True,
    training: bool = False,
    reading: Reading = USUAL_READING,
) -> Iterator[Row]:
    """`training` chooses between the splits of a file that holds two."""
    if (suffix := path.suffix.lower()) not in _SUFFIXES:
        raise InputError(f"{path}: an annotation file ends in one of {', '.join(_SUFFIXES)}")
    required = ("vid", "query", "duration") if needs_duration else ("vid", "query")
    if suffix in (".json", ".jsonl"):
        return _json(path, required, faults, training, reading)
    known = names.of_sentences(reading)
    try:
        table = tables.read_table(path, required, faults, known, reading.as_released)
    except tables.NoHeader:
        if suffix == ".txt" and is_charades(path):
            return _charades(path, faults)
        raise
    rows = [Row(where, cells) for where, cells in table]
    label_studio.refuse_table(path, names.found_in(rows[:1]))
    return _table_rows(names.applied(path, rows, known), faults)


def _json(
    path: Path, required: tuple[str, ...], faults: Faults, training: bool, reading: Reading
) -> Iterator[Row]:
    """Only Label Studio and Ego4D need a reader of their own, as their times must be worked out."""
    values = list(json_values(path, faults))
    top = values[0][1] if len(values) == 1 and values[0][0] == str(path) else None
    if label_studio.is_export(top):
        return label_studio.export_rows(path, top, faults, reading.as_released)
    if _is_ego4d(top):
        return _ego4d(path, top, faults, reading.as_released)
    release = _LIGHTHOUSE.fullmatch(path.name)
    origin = _LIGHTHOUSE_SETS.get(release[1], "lighthouse") if release else "custom"
    beside: list[str] = []
    if isinstance(top, dict):
        if isinstance(database := top.get("database"), dict) and "sentences" not in database:
            origin, beside = "youcook2", [name for name in top if name != "database"]
            top = _youcook_subset(path, database, training)
        if reading.as_released:
            top = {vid: _as_released(video, origin == "youcook2") for vid, video in top.items()}
        values = [(str(path), top)]
    of_videos = None if origin == "youcook2" else names.of_videos(reading)
    kind = json_rows.Kind(names.of_sentences(reading), of_videos, ("query",), required, _EXAMPLE)
    rows, shape, _ = json_rows.parse(path, values, kind, faults)
    if shape is json_rows.Shape.LISTS:
        return _of_videos(rows, faults)
    if origin == "custom":
        return iter(rows)
    unread = (*rows[0].unread, *beside) if rows else ()
    unread = tuple(name for name in unread if (origin, name) != ("youcook2", "subset"))
    return (Row(row.where, row.fields, origin, row.extra, unread) for row in rows)


def _as_released(video: Any, is_youcook: bool) -> Any:
    """With only the fields that the releases read."""
    if not isinstance(video, dict):
        return video
    if is_youcook and isinstance(steps := video.get("annotations"), list):
        steps = [_only(x, "sentence", "segment") if isinstance(x, dict) else x for x in steps]
        return _only(video, "duration") | {"annotations": steps}
    if isinstance(video.get("sentences"), list):
        lengths = "duration", "video_duration", *_IN_FRAMES
        return _only(video, "sentences", "timestamps", "glance", *lengths)
    return video


def _only(fields: Object, *kept: str) -> Object:
    return {name: x for name, x in fields.items() if name in kept}


def _of_videos(rows: list[Row], faults: Faults) -> Iterator[Row]:
    """How a video gives its length tells Charades-CD, ActivityNet and TACoS apart."""
    for row in rows:
        video, fields, origin, unread = row.extra, row.fields, "activitynet", row.unread
        with faults.at(row.where):
            if "video_duration" in video:
                origin = "charades_cd"
            elif "duration" in video:
                fields = {"duration": video["duration"]} | fields
            elif "num_frames" in video and "duration" not in fields:
                fields, origin = _from_frames(fields), "tacos"
                unread = tuple(name for name in unread if name not in _IN_FRAMES)
            yield Row(row.where, fields, origin, video, unread)


def _from_frames(fields: Object) -> Object:
    if (fps := parse_number(fields.get("fps"), "fps")) <= 0:
        raise InputError(f"fps is {fps:g}; it must be above 0")

    def in_seconds(frames: Any) -> Any:
        if isinstance(frames, list):
            return list(map(in_seconds, frames))
        return None if frames is None else parse_number(frames, "a frame number") / fps

    times = (names.WINDOWS, "start", "end", "point", "points")
    seconds = {name: in_seconds(fields.get(name)) for name in times}
    return fields | seconds | {"duration": in_seconds(fields.get("num_frames"))}


def _table_rows(rows: list[Row], faults: Faults) -> Iterator[Row]:
    times = [(row.where, row.fields.get(name, "")) for row in rows for name in _TIMES]
    for where, time in doubtful_thousands(times):
        faults.add(
            f"{where}: the point in {time!r} could mark thousands, as this file has decimal "
            "commas; use one decimal mark and no thousands separator"
        )
    if lost := [r.where for r in rows if r.fields.get("query", "").strip() in tables.CELL_ERRORS]:
        log.warning(
            f"warning: queries that are a spreadsheet's error, such as #NAME?: {len(lost):,}, "
            f"first at {lost[0]}"
        )
    for row in rows:
        with faults.at(row.where):
            fields = row.fields
            if unsaved := [
                x for x in fields if x in names.FIELDS and fields[x] == workbooks.UNSAVED
            ]:
                raise InputError(
                    f"{unsaved[0]} is a formula with no saved value; open the workbook in a "
                    "spreadsheet, have it recalculate, and save it"
                )
            for name in ("vid", *_TIMES):
                _check_cell(name, fields.get(name, "").strip())
            for name in (names.WINDOWS, "unclipped_windows"):
                if not is_blank(fields.get(name)):
                    fields[name] = parse_json(fields[name])
            for name in highlights.FIELDS:
                if not is_blank(fields.get(name)):
                    with contextlib.suppress(InputError):  # It is reported with the row's flaws.
                        fields[name] = parse_json(fields[name])
            yield row


def _check_cell(name: str, text: str) -> None:
    """Refuses what a spreadsheet has put in place of the typed value."""
    if text in tables.CELL_ERRORS:
        fault = f"{name} is a spreadsheet's error, {text}"
        advice = "; an id that starts with - needs a column formatted as text"
        raise InputError(fault + advice if name == "vid" else fault)
    if name in _TIMES and re.match(r"\d{4}-\d\d-\d\d", text):
        raise InputError(
            f"{name} is a date, {text}; format the column as text or numbers, and type it again"
        )


def _charades(path: Path, faults: Faults) -> Iterator[Row]:
    """`VID START END##sentence`, or `VID START END##POINT##sentence`."""
    lines = list(read_lines(path))
    source, durations = _charades_durations(path, faults)
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        head, *rest = line.split("##")
        if len(head.split()) != 3 or len(rest) not in (1, 2):
            faults.add(f"{where}: cut off or malformed; expected VID START END##sentence")
            continue
        vid, *window = head.split()
        if vid not in durations:
            faults.add(f"{where}: no {source} gives the length of video {brief(vid)}")
            continue
        fields = {"vid": vid, "duration": durations[vid], "relevant_windows": [window]}
        point = rest[0] if len(rest) == 2 else None
        yield Row(where, {**fields, "query": rest[-1], "point": point}, "charades_sta")


def _charades_durations(path: Path, faults: Faults) -> tuple[str, dict[str, Any]]:
    """What gives the videos' lengths, and each one's."""
    folders = path.absolute().parents[:2]
    for folder in folders:
        if found := sorted(folder.glob("Charades_v1_*.csv")):
            lists = (tables.read_table(file, ("id", "length"), faults) for file in found)
            rows = (row for table in lists for _, row in table)
            return "Charades_v1_*.csv", {row["id"].strip(): row["length"] for row in rows}
    nearby = (file for folder in folders for file in children(folder))
    if file := next((file for file in nearby if file.name.lower() == VSLNET_LENGTHS), None):
        expected = "it must be one object keyed by video"
        videos = read_json(file, expected)
        if not isinstance(videos, dict) or not all(isinstance(v, dict) for v in videos.values()):
            raise InputError(f"{file}: {expected}")
        return file.name, {
            vid: parse_number(video.get("duration"), f"{file}, video {brief(vid)}: duration")
            for vid, video in videos.items()
        }
    raise InputError(
        f"{path}: Charades-STA's video lengths are in Charades_v1_train.csv and "
        "Charades_v1_test.csv, or in VSLNet's charades.json, which go beside this file or one "
        "folder above it"
    )


def _objects(parent: object, name: str) -> list[Object]:
    found = parent.get(name) if isinstance(parent, dict) else None
    if not isinstance(found, list) or not all(isinstance(each, dict) for each in found):
        raise InputError(f"expected a list of objects named {name}")
    return found


def _is_ego4d(top: Any) -> TypeGuard[Object]:
    videos = top.get("videos") if isinstance(top, dict) else None
    return isinstance(videos, list) and any(isinstance(v, dict) and "clips" in v for v in videos)


def _ego4d(path: Path, top: Object, faults: Faults, as_released: bool) -> Iterator[Row]:
    """A clip is a video here, as in the challenge. Its files have a few queries with no text."""
    rows: list[Row] = []
    unread = dict.fromkeys(name for name in top if name != "videos")
    with faults.at(path):
        for video in _objects(top, "videos"):
            unread |= _others(video, "video_uid", "clips")
            for clip in _objects(video, "clips"):
                # GoalStep's clip is the whole video, and its start only that of the goal.
                is_whole = clip.get("clip_uid") == video.get("video_uid") and not as_released
                with faults.at(where := f"{path}, clip {brief(clip.get('clip_uid'))}"):
                    rows += _ego4d_queries(where, clip, is_whole, unread)
    kept = [row for row in rows if not is_blank(row.fields["query"])]
    if len(kept) < len(rows):
        log.info(f"{path}: queries with no text, left out: {len(rows) - len(kept):,}")
    return (dataclasses.replace(row, unread=tuple(unread)) for row in kept)


def _ego4d_queries(
    where: str, clip: Object, is_whole: bool, unread: dict[str, None]
) -> Iterator[Row]:
    """Adds the names of the fields that it passes over to `unread`."""
    start, end = (parse_number(clip.get(x), x) for x in ("video_start_sec", "video_end_sec"))
    vid = parse_name(clip.get("clip_uid"), "clip_uid")
    video = {"vid": vid, "duration": end if is_whole else end - start}
    unread |= _others(clip, "clip_uid", "video_start_sec", "video_end_sec", "annotations")
    for annotation in _objects(clip, "annotations"):
        uid = parse_name(annotation.get("annotation_uid"), "annotation_uid")
        unread |= _others(annotation, "annotation_uid", "language_queries")
        for index, query in enumerate(_objects(annotation, "language_queries")):
            unread |= _others(query, "query", "clip_start_sec", "clip_end_sec")
            fields = {"qid": f"{uid}_{index}", "query": query.get("query"), "paragraph_id": uid}
            span = {"start": query.get("clip_start_sec"), "end": query.get("clip_end_sec")}
            yield Row(f"{where}, query {uid}_{index}", video | fields | span, "ego4d", query)


def _others(parent: Object, *read: str) -> dict[str, None]:
    return dict.fromkeys(name for name in parent if name not in read)


def _youcook_subset(path: Path, videos: Object, training: bool) -> Object:
    """The published file holds two splits. One that holds a single split is read whole."""
    subsets = {
        vid: str(video.get("subset")).strip().lower() if isinstance(video, dict) else None
        for vid, video in videos.items()
    }
    if len(set(subsets.values())) <= 1:
        return videos
    for vid, subset in subsets.items():
        if subset not in ("training", "validation", "testing"):
            raise InputError(
                f"{path}, video {brief(vid)}: subset is {brief(subset)}, not training or validation"
            )
    if not training and (count := list(subsets.values()).count("testing")):
        log.warning(f"{path}: videos of the testing subset, not read: {count:,}")
    wanted = "training" if training else "validation"
    return {vid: video for vid, video in videos.items() if subsets[vid] == wanted}
