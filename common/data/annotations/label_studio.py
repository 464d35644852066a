"""Reads Label Studio's JSON export into unchecked rows.

Label Studio never counts a file's own frames. It lays `fps` steps a second over the player's
clock, numbers them from 1, and calls them frames. Each task's data holds that `fps`, so the
video's own rate does not enter, even where it varies.
"""

import collections
import dataclasses
import math
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

from common.data.faults import Faults, brief
from common.data.parsing import is_blank, parse_number, parse_qid
from common.data.types import Row
from common.errors import InputError
from common.messages import log

REGION = "timelinelabels"
MIN_FPS = 1  # Label Studio takes a lower number for the seconds between frames.
EXPORT_NAME = re.compile(r"project-\d+-at-[\d-]+[0-9a-f]*( ?\(\d+\))?\.(json|[ct]sv)")

_DATA = ("vid", "query", "fps")
_URL = "video"  # Of the file that was played.
_ROW_FIELDS = ("qid", "vid", "query", "duration", "paragraph_id")
_LABEL_FIELDS = {"point", "points", "start", "end", "relevant_windows"}
_EXPORT_AGAIN = "which does not tell a click from a suggestion or a skip; export as JSON"

Object = dict[str, Any]
Notes = collections.defaultdict[str, list[str]]  # The tasks that each remark is about.


class Frames(NamedTuple):
    """A region of the timeline, with both ends inside it. One frame is a point."""

    start: int
    end: int

    @classmethod
    def of_point(cls, second: float, duration: float, fps: float) -> "Frames":
        frame = min(round(second * fps) + 1, _last_frame(duration, fps))
        return cls(frame, frame)

    @classmethod
    def of_span(cls, start: float, end: float, duration: float, fps: float) -> "Frames":
        """At least two frames, so that it stays a span."""
        last = max(min(round(end * fps), _last_frame(duration, fps)), 2)
        return cls(min(round(start * fps) + 1, last - 1), last)

    def seconds(self, fps: float) -> tuple[float, float]:
        """From the picture that the first frame shows, to where the last frame ends."""
        return round((self.start - 1) / fps, 6), round(self.end / fps, 6)


def _last_frame(duration: float, fps: float) -> int:
    return max(math.floor(duration * fps), 1)


def is_export(top: object) -> TypeGuard[list[Any]]:
    """Whether a JSON file's content is Label Studio's, in a form that is read or not."""
    tasks = (task for task in top if isinstance(task, dict)) if isinstance(top, list) else ()
    return any(_is_task(task) or _is_flattened(task) for task in tasks)


def _is_task(item: Object) -> bool:
    return isinstance(item.get("data"), dict) and "query" not in item


def _is_flattened(item: Object) -> bool:
    """JSON-MIN has `vid` and `query`, and would be read as sentences with no labels."""
    is_unlabelled = "fps" in item and _LABEL_FIELDS.isdisjoint(item)
    return "annotation_id" in item and ("lead_time" in item or is_unlabelled)


def refuse_table(path: Path, columns: Collection[str]) -> None:
    """Its CSV export has `vid` and `query`, and would be read as sentences with no labels."""
    if {"annotation_id", "lead_time", "fps"} <= set(columns) and _LABEL_FIELDS.isdisjoint(columns):
        raise InputError(f"{path}: this is Label Studio's CSV or TSV export, {_EXPORT_AGAIN}")


def export_rows(
    path: Path, tasks: list[Any], faults: Faults, as_released: bool = False
) -> Iterator[Row]:
    """A row for each task, in the order of import, but for those where no moment was found."""
    if not any(isinstance(task, dict) and isinstance(task.get("data"), dict) for task in tasks):
        raise InputError(f"{path}: this is Label Studio's JSON-MIN export, {_EXPORT_AGAIN}")
    if all(isinstance(task, dict) and isinstance(task.get("id"), int) for task in tasks):
        tasks = sorted(tasks, key=lambda task: task["id"])
    rows: list[Row] = []
    notes: Notes = collections.defaultdict(list)
    for number, task in enumerate(tasks, 1):
        task_id = task.get("id", number) if isinstance(task, dict) else number
        name = f"task {brief(task_id)}"
        with faults.at(where := f"{path}, {name}"):
            remarks: list[str] = []
            if (fields := _fields(task, remarks, as_released)) is not None:
                rows.append(Row(where, fields, extra=task["data"]))
            for remark in dict.fromkeys(remarks):
                notes[remark].append(name)
    for remark, names in notes.items():
        log.warning(f"{path}: {remark}: {len(names):,}, first at {names[0]}")
    found = dict.fromkeys(name for row in rows for name in row.extra)
    unread = tuple(name for name in found if name not in (*_DATA, *_ROW_FIELDS, _URL))
    return (dataclasses.replace(row, unread=unread) for row in _with_all_qids_or_none(path, rows))


def _fields(task: object, remarks: list[str], as_released: bool) -> Object | None:
    """None for a task that is left out. Its `predictions` are never read."""
    if not isinstance(task, dict) or not isinstance(data := task.get("data"), dict):
        raise InputError("expected an object with the task's data")
    if missing := [name for name in _DATA if is_blank(data.get(name))]:
        raise InputError(
            f"its data lacks {', '.join(missing)}. A task needs vid, query, and as fps the "
            "frameRate of the Video tag; `cotel label` writes such tasks"
        )
    if (fps := parse_number(data["fps"], "fps")) < MIN_FPS:
        raise InputError(f"fps is {fps:g}; it must be at least {MIN_FPS}")
    fields = {name: data[name] for name in _ROW_FIELDS if name in data}
    if task.get("drafts"):
        remarks.append("tasks with a draft that was not submitted, and is not read")
    if not (annotations := _objects(task, "annotations")):
        return fields
    if not (submitted := [each for each in annotations if not each.get("was_cancelled")]):
        remarks.append("skipped tasks, left out")
        return None
    if len(submitted) > 1:
        remarks.append(
            "tasks with several annotations, of which the starred one or the latest with its own "
            "mark is read"
        )
    best = max(submitted, key=lambda annotation: _precedence(annotation, as_released))
    own, suggested = _regions(best, remarks)
    if suggested and not own:
        remarks.append("tasks whose label is the suggestion, submitted as it was")
    if not (regions := own or suggested):
        remarks.append("tasks submitted with nothing on the timeline, left out")
        return None
    return fields | _labels(regions, fps, remarks)


def _precedence(annotation: Object, as_released: bool) -> tuple[bool, list[bool], str, int]:
    """Label Studio writes every time in UTC and in one form, so they compare as text."""
    marks = [] if as_released else list(map(bool, _regions(annotation, [])))
    number = annotation["id"] if isinstance(annotation.get("id"), int) else 0
    changed = str(annotation.get("updated_at") or "")
    return bool(annotation.get("ground_truth")), marks, changed, number


def _regions(annotation: Object, remarks: list[str]) -> tuple[list[Frames], list[Frames]]:
    """Its own, and those of the suggestion that it began as a copy of.

    A suggested region that was dragged keeps the origin "prediction", so its frames are compared.
    """
    source = annotation.get("prediction")
    guesses = _objects(source, "result") if isinstance(source, dict) else []
    guessed = [_ranges(result) for result in guesses if result.get("type") == REGION]
    own: list[Frames] = []
    suggested: list[Frames] = []
    for result in _objects(annotation, "result"):
        if result.get("type") != REGION:
            remarks.append(f"tasks with results of type {brief(result.get('type'))}, not read")
            continue
        ranges = _ranges(result)
        is_untouched = result.get("origin") == "prediction" and (not guessed or ranges in guessed)
        (suggested if is_untouched else own).extend(ranges)
    return own, suggested


def _ranges(result: Object) -> list[Frames]:
    return list(map(_frames, _objects(result.get("value"), "ranges")))


def _frames(ends: Object) -> Frames:
    start, end = (parse_number(ends.get(name), f"a range's {name}") for name in ("start", "end"))
    if not (start.is_integer() and end.is_integer()):
        raise InputError(f"a range is {start:g} to {end:g}, and frames are whole numbers")
    # A drag may go on past the timeline's left edge.
    return Frames(*sorted(max(int(frame), 1) for frame in (start, end)))


def _labels(regions: list[Frames], fps: float, remarks: list[str]) -> Object:
    """The last click is the first point, which is the one that a model of one point trains on."""
    points = [region.seconds(fps)[0] for region in regions if region.start == region.end]
    spans = sorted({region for region in regions if region.start < region.end})
    if len(set(points)) > 1:
        remarks.append("tasks with several points, of which the last one clicked comes first")
    if any(span.end == span.start + 1 for span in spans):
        remarks.append("tasks with a span of two frames, which may be a click that slipped")
    windows = [list(span.seconds(fps)) for span in spans]
    last = points[-1] if points else None
    return {"point": last, "points": list(dict.fromkeys(points)), "relevant_windows": windows}


def _objects(parent: object, name: str) -> list[Object]:
    found = (parent.get(name) or []) if isinstance(parent, dict) else None
    if not isinstance(found, list) or not all(isinstance(each, dict) for each in found):
        raise InputError(f"expected a list of objects named {name}")
    return found


def _with_all_qids_or_none(path: Path, rows: list[Row]) -> list[Row]:
    """A project may hold the tasks of several sentence files, and an export is hard to edit."""
    given = [row.fields["qid"] for row in rows if not is_blank(row.fields.get("qid"))]
    if not given or len(set(map(parse_qid, given))) == len(rows):
        return rows
    log.warning(f"{path}: some tasks lack a qid or share one, so all are numbered by video")
    return [dataclasses.replace(row, fields=row.fields | {"qid": None}) for row in rows]
