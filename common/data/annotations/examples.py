"""Checks the rows of annotation files, and makes examples of them."""

import collections
import dataclasses
import itertools
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from common.data.annotations import columns, highlights, names, paragraphs, points
from common.data.annotations.formats import read_rows
from common.data.annotations.names import FIELDS as FIELDS  # A released name.
from common.data.annotations.names import field_name
from common.data.faults import Faults, brief
from common.data.ids import video_key, video_stem
from common.data.parsing import is_blank, parse_name, parse_qid, parse_seconds
from common.data.text.words import checked_query
from common.data.types import MAX_SECONDS, MAX_WINDOWS, USUAL_READING, Example, Reading, Row
from common.errors import InputError
from common.messages import log

# A time is far beyond its video past this many durations plus these seconds. The published sets
# overshoot by up to 14%, but for a few slips (3 in 3,375 in Charades-CD's test set).
FAR_DURATIONS, FAR_SECONDS = 1.5, 2.0
PUBLISHED_SLIPS = 0.005
_NO_LABEL = "rows with no label"


def read_splits(
    files: Mapping[str, Path],
    name: str = "custom",
    measured: Mapping[str, float] | None = None,
    clip: bool = True,
    reading: Reading = USUAL_READING,
) -> dict[str, list[Example]]:
    """The examples of each split's file. The faults of all the files are raised together.

    `name` says which benchmark's preparation to apply; for "custom", a file's format does.
    `measured` has the durations that extraction recorded, by video stem; rows may leave those out.
    Without `clip`, labels that run past their video stay as written.
    """

    def rows(split: str, faults: Faults) -> Iterator[Row]:
        return read_rows(files[split], faults, not measured, split == "train", reading)

    measured = measured or {}
    by_key = {video_key(stem): seconds for stem, seconds in measured.items()}
    return _checked_splits(files, rows, name, {**by_key, **measured}, clip, reading)


def from_dicts(
    splits: Mapping[str, Sequence[Mapping[str, Any]]], reading: Reading = USUAL_READING
) -> dict[str, list[Example]]:
    """`read_splits`, for rows in memory. Their values may be NumPy's."""

    def given(split: str, faults: Faults) -> Iterator[Row]:
        for number, row in enumerate(splits[split]):
            with faults.at(where := f"{split}, row {number}"):
                if not isinstance(row, Mapping):
                    raise InputError(f"it is {brief(row)}, and not a dict")
                text = json.dumps(dict(row), default=lambda x: getattr(x, "tolist", x.__str__)())
                yield Row(where, json.loads(text))

    def rows(split: str, faults: Faults) -> Iterator[Row]:
        return iter(names.applied(split, list(given(split, faults)), names.of_sentences(reading)))

    return _checked_splits({split: split for split in splits}, rows, "custom", {}, True, reading)


def from_rows(path: object, rows: Sequence[Row], measured: Mapping[str, float]) -> list[Example]:
    """Checks the rows of sentences that are still to be labelled, so lacking a label is no flaw."""
    with Faults() as faults:
        examples, flaws = _checked(rows, "custom", measured, faults, training=True, clip=True)
    if flaws := [flaw for flaw in flaws if not flaw.startswith(_NO_LABEL)]:
        log.warning(f"{path}: {'; '.join(flaws)}")
    return examples


def has_label(example: Example) -> bool:
    return bool(example.windows) or example.point is not None


def clipped(example: Example) -> Example:
    """With its labels cut to the video."""

    def clip(seconds: float) -> float:
        return min(max(seconds, 0.0), example.duration)

    windows = tuple((clip(start), clip(end)) for start, end in example.windows)
    written = () if windows == example.windows else example.windows
    return dataclasses.replace(
        example,
        windows=windows,
        unclipped_windows=example.unclipped_windows or written,
        point=None if example.point is None else clip(example.point),
        later_points=tuple(map(clip, example.later_points)),
    )


def _checked_splits(
    places: Mapping[str, object],
    read: Callable[[str, Faults], Iterator[Row]],
    name: str,
    measured: Mapping[str, float],
    clip: bool,
    reading: Reading,
) -> dict[str, list[Example]]:
    """`read` gives a split's rows, and `places` has what messages call each split."""
    splits, flaws = {}, {}
    with Faults() as faults:
        for split, place in places.items():
            with faults.at():
                before, training = len(faults.found), split == "train"
                if rows := list(read(split, faults)):
                    if training and reading.columns:
                        columns.check_present(place, rows, reading.columns)
                    splits[split], flaws[split] = _checked(
                        rows, name, measured, faults, training, clip, reading
                    )
                elif len(faults.found) == before:
                    raise InputError(f"{place}: has no rows")
    said: dict[object, list[str]] = {}  # One file may hold two splits.
    for split, found in flaws.items():
        before_it = said.setdefault(places[split], [])
        if found := [x for x in found if not (x.startswith(names.UNREAD) and x in before_it)]:
            before_it += found
            log.warning(f"{places[split]}: {'; '.join(found)}")
    return splits


def _checked(
    rows: Sequence[Row],
    name: str,
    measured: Mapping[str, float],
    faults: Faults,
    training: bool,
    clip: bool,
    reading: Reading = USUAL_READING,
) -> tuple[list[Example], list[str]]:
    """One file's examples, and a description of each kind of flaw in it."""
    origin = rows[0].origin
    if reading.as_released:
        rows = [dataclasses.replace(row, fields=row.fields | {"points": None}) for row in rows]
    raw = _unclipped_examples(rows, origin != "custom", measured, faults)
    unrated: list[str] = []
    if len(raw) == len(rows):  # Otherwise there are faults, which end the reading.
        raw = [_rated(example, row, unrated) for example, row in zip(raw, rows, strict=True)]
        if training and reading.columns:
            raw = columns.with_columns(raw, rows, reading.columns, faults)
    examples = [clipped(example) for example in raw] if clip else raw
    flaws = _flaws(raw, examples, training) + columns.flaws(examples)
    if unrated:
        flaws.append(f"rows whose saliency is not read: {len(unrated):,}, first at {unrated[0]}")
    named = set(map(field_name, reading.columns))
    if unread := sorted(field for field in rows[0].unread if field_name(field) not in named):
        flaws.append(names.unread_flaw(unread))
    examples = paragraphs.prepare(examples, origin if name == "custom" else name)
    if training:
        examples = [_with_usable_windows(example) for example in examples]
    return examples, flaws


def _rated(example: Example, row: Row, unrated: list[str]) -> Example:
    """Only two metrics need the ratings, so a fault in them joins `unrated` and stops nothing."""
    try:
        ratings = highlights.parse_ratings(row.fields, example.duration)
    except InputError as error:
        unrated.append(f"{row.place_in_file}, where {error}")
        return example
    return dataclasses.replace(example, ratings=ratings) if ratings else example


def _with_usable_windows(example: Example) -> Example:
    kept = [start < end for start, end in example.windows]
    usable = tuple(itertools.compress(example.windows, kept))
    written = tuple(itertools.compress(example.unclipped_windows, kept))
    return dataclasses.replace(
        example,
        windows=usable,
        span_dropped=bool(example.windows) and not usable,
        unclipped_windows=() if written == usable else written,
    )


def _unclipped_examples(
    rows: Sequence[Row], published: bool, measured: Mapping[str, float], faults: Faults
) -> list[Example]:
    """Checks each row, and the rows against one another."""
    numbered = any(not is_blank(row.fields.get("qid")) for row in rows)
    sentences: collections.Counter[str] = collections.Counter()
    places: dict[int | str, str] = {}
    durations: dict[str, float] = {}
    slips_left = int(PUBLISHED_SLIPS * len(rows)) if published else 0
    spelling, examples = points.Spelling.of(rows), []
    for row in rows:
        with faults.at(row.where):
            vid = parse_name(row.fields.get("vid"), "vid")
            stem = video_stem(vid)
            qid = parse_qid(row.fields.get("qid")) if numbered else f"{stem}_{sentences[stem]}"
            sentences[stem] += 1
            if qid in places:
                raise InputError(f"qid {brief(qid)} is repeated; it is first at {places[qid]}")
            places[qid] = row.place_in_file
            duration = _duration(vid, row.fields.get("duration"), measured)
            example = _example(qid, vid, row.fields, duration, spelling)
            first = durations.setdefault(vid, duration)
            if not _agree(first, duration):
                raise InputError(
                    f"video {brief(vid)} lasts {duration:g} s here and {first:g} s above"
                )
            if _is_far_beyond(example) and slips_left:
                slips_left -= 1
            elif _is_far_beyond(example):
                raise InputError(
                    f"time {_latest(example):g} is far beyond the duration of video {brief(vid)}, "
                    f"{example.duration:g} s; is it in another unit, such as frames or "
                    "milliseconds, or m:ss that a spreadsheet turned into h:mm:00?"
                )
            examples.append(example)
    # `a.mp4` beside `a` is the same video. `a.mp4` and `a.avi` alone may be two.
    return [
        dataclasses.replace(e, vid=video_stem(e.vid)) if video_stem(e.vid) in durations else e
        for e in examples
    ]


def _duration(vid: str, given: object, measured: Mapping[str, float]) -> float:
    recorded = measured.get(video_stem(vid)) or measured.get(video_key(vid))
    if is_blank(given) and recorded:
        return recorded
    if is_blank(given) and measured:
        raise InputError(f"duration is missing, and no video {brief(vid)} has been extracted")
    duration = _time(given, "duration")
    if not 0 < duration <= MAX_SECONDS:
        raise InputError(f"duration is {duration:g}; it must be above 0 and up to {MAX_SECONDS:,}")
    if recorded and not _agree(recorded, duration):
        raise InputError(
            f"video {brief(vid)} lasts {duration:g} s here, and its features cover {recorded:g} s; "
            "correct the duration, or leave it out"
        )
    return duration


def _agree(duration: float, other: float) -> bool:
    return math.isclose(duration, other, rel_tol=0.02, abs_tol=1.0)


def _example(
    qid: int | str, vid: str, fields: dict[str, Any], duration: float, spelling: points.Spelling
) -> Example:
    query = checked_query(fields.get("query"))
    paragraph = fields.get("paragraph_id")
    windows, instants = _windows(fields), _points(fields, spelling)
    written = _windows({"relevant_windows": fields.get("unclipped_windows")})
    if written and len(written) != len(windows):
        raise InputError("unclipped_windows must have a window for each of relevant_windows")
    if re.search("[\ud800-\udfff]", f"{qid}{vid}{query}{paragraph}"):
        raise InputError("the text holds half of a Unicode character, as a \\ud... escape")
    return Example(
        qid,
        vid,
        query,
        duration,
        windows,
        instants[0] if instants else None,
        None if is_blank(paragraph) else parse_name(paragraph, "paragraph_id"),
        unclipped_windows=written,
        later_points=instants[1:],
    )


def _points(fields: dict[str, Any], spelling: points.Spelling) -> tuple[float, ...]:
    def times(name: str) -> list[float]:
        called = name if name == "point" else f"a time in {name}"
        return [_time(each, called) for each in points.written(fields.get(name), name, spelling)]

    return points.merged(times("point"), times("points"))


def _windows(fields: dict[str, Any]) -> tuple[tuple[float, float], ...]:
    windows: Any = [] if is_blank(fields.get("relevant_windows")) else fields["relevant_windows"]
    if not (is_blank(fields.get("start")) and is_blank(fields.get("end"))):
        if windows:
            raise InputError("give relevant_windows, or start and end, but not both")
        windows = [[fields.get("start"), fields.get("end")]]
    if isinstance(windows, list) and windows and not any(isinstance(w, list) for w in windows):
        windows = [windows]
    if not isinstance(windows, list) or any(
        not isinstance(window, list) or len(window) != 2 for window in windows
    ):
        raise InputError(f"the windows are {brief(windows)}, not [[start, end], ...]")
    if len(windows) > MAX_WINDOWS:
        raise InputError(f"has {len(windows):,} windows; the limit is {MAX_WINDOWS:,}")
    return tuple((_time(start, "start"), _time(end, "end")) for start, end in windows)


def _time(value: object, name: str) -> float:
    if is_blank(value):
        raise InputError(f"{name} is missing")
    if (seconds := parse_seconds(value, name)) <= -1:
        raise InputError(f"{name} is negative, {seconds:g}; where there is no label, leave it out")
    return seconds


def _latest(example: Example) -> float:
    return max([0.0, *example.points, *(time for window in example.windows for time in window)])


def _is_far_beyond(example: Example) -> bool:
    return _latest(example) > FAR_DURATIONS * example.duration + FAR_SECONDS


def _flaws(raw: list[Example], kept: list[Example], training: bool) -> list[str]:
    changed = [before for before, after in zip(raw, kept, strict=True) if before != after]
    spans = [(start, end, e.duration) for e in changed for start, end in e.windows]
    fate = "dropped" if training else "kept, and no prediction can hit them"
    counts = {
        "spans that end after the video, clipped": sum(end > limit for _, end, limit in spans),
        "spans that start before the video, clipped": sum(start < 0 for start, _, _ in spans),
        "rows with a time far beyond the video, clipped": sum(map(_is_far_beyond, changed)),
        f"reversed or empty spans, {fate}": sum(s >= end for e in kept for s, end in e.windows),
        "points outside the video, moved to its edge": sum(
            given != moved
            for a, b in zip(raw, kept, strict=True)
            for given, moved in zip(a.points, b.points, strict=True)
        ),
        "points outside their row's spans, kept": sum(
            not any(min(window) <= point <= max(window) for window in e.windows)
            for e in kept
            if e.windows
            for point in e.points
        ),
        _NO_LABEL: sum(not has_label(example) for example in raw),
    }
    flaws = [f"{flaw}: {count:,}" for flaw, count in counts.items() if count]
    if 0 < max(map(_latest, raw), default=0) <= 1 and min(e.duration for e in raw) > 10:
        flaws.append("every time is 1 or less, but times are seconds, not fractions of the video")
    return flaws
