"""Turns JSON into rows, for annotations and predictions alike.

A file's entries are its lines, the items of its array, or the members of its object. One object
may be wrapped around them, as in {"version": 2, "annotations": [...]}. All have one `Shape`.
"""

import collections
import enum
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from common.data.annotations import names
from common.data.annotations.names import PRED_SALIENCY, PRED_WINDOWS, WINDOWS, Names, field_name
from common.data.faults import NAMED, Faults, brief, each_of
from common.data.ids import video_key
from common.data.types import Row
from common.errors import InputError

KEY = "(key)"  # The name that an entry's key has among its fields.
LEVELS, IDS_SHOWN = 4, 3  # In the message of an unknown form. A level of many keys has ids.
_IN_A_LIST = {"vid": str, "duration": int | float, WINDOWS: list, "query": str}  # As CPL has them.

Object = dict[str, Any]


class Shape(enum.Enum):
    ROW = enum.auto()  # {"query": ..., ...}, whose key is its qid.
    LISTS = enum.auto()  # A video, with a list for each field: {"sentences": [...], ...}.
    NESTED = enum.auto()  # A video's rows, as a list or in its one field that is such a list.
    BARE = enum.auto()  # A row with no names: its values in order, or a keyed prediction's windows.


class Kind(NamedTuple):
    """What a file should hold. A row has one of `marks`, and the file each of `needed`."""

    of_rows: Names
    of_videos: Names | None
    marks: tuple[str, ...]
    needed: tuple[str, ...]
    example: str


class Parsed(NamedTuple):
    """`chosen` has the file's name for each of our fields."""

    rows: list[Row]
    shape: Shape
    chosen: dict[str, str]


class _Entry(NamedTuple):
    where: str
    value: Any
    key: str | None = None


def parse(path: Path, values: Sequence[tuple[str, Any]], kind: Kind, faults: Faults) -> Parsed:
    """The rows in `parsing.json_values`, with our names for their fields."""
    reader = _Reader(kind)
    entries, around = reader.entries(values)
    if not entries:
        return Parsed([], Shape.ROW, {})
    if not (shape := reader.shape_among(entries)):
        raise _unknown(path, values, kind, "no field is known to hold a " + kind.marks[0])
    rows: list[Row] = []
    is_keyed, is_video = entries[0].key is not None, shape in (Shape.LISTS, Shape.NESTED)
    for where, value, key in entries:
        if is_keyed:
            where = f"{where}, {'video' if is_video else 'qid'} {brief(key)}"
        with faults.at(where):
            rows += reader.rows(shape, _Entry(where, value, key), around)
    own = kind.of_videos if kind.of_videos and shape is Shape.LISTS else kind.of_rows
    chosen = own.chosen(found := names.found_in(rows))
    if is_keyed and is_video and "vid" not in own.given:
        if shape is Shape.NESTED and "vid" in chosen and not _are_keyed_by(rows, chosen["vid"]):
            raise _unknown(path, values, kind, "its rows are in groups that are not their videos")
        chosen["vid"] = KEY
    elif is_keyed and not is_video and own.given.get("qid") != "":
        chosen.setdefault("qid", KEY)
    has = {*chosen, "duration"} if shape is Shape.LISTS and "num_frames" in found else set(chosen)
    if rows and (lacking := [field for field in kind.needed if field not in has]):
        raise _unknown(path, values, kind, f"{lacking[0]} is missing")
    if shape is not Shape.LISTS or own.given:
        names.report(path, own, {field: x for field, x in chosen.items() if field in own.others})
    return Parsed(names.renamed(rows, chosen), shape, chosen)


class _Reader:
    def __init__(self, kind: Kind) -> None:
        self._marks = kind.of_rows.of(*kind.marks)
        self._of_the_video = kind.of_rows.of("vid", "duration")
        self._is_prediction = PRED_SALIENCY in kind.marks
        self._has_places = any(name.isdigit() for name in self._marks)
        self._of_videos = kind.of_videos or Names({}, {})

    def entries(self, values: Sequence[tuple[str, Any]]) -> tuple[list[_Entry], Object]:
        """With the other fields of any object that is wrapped around them."""
        if len(values) != 1:
            return [_Entry(*each) for each in values], {}
        [(where, top)] = values
        if isinstance(top, list):
            return _members(where, top), {}
        if not isinstance(top, dict) or self._shape(top, False) in (Shape.ROW, Shape.LISTS):
            return [_Entry(where, top)], {}
        if not any(isinstance(x, dict) and self._shape(x, True) for x in top.values()):
            inner = {name: _members(where, x) for name, x in top.items() if _has_objects(x)}
            holders = [name for name, members in inner.items() if self.shape_among(members)]
            if len(holders) == 1:
                around = {name: x for name, x in top.items() if name != holders[0]}
                return inner[holders[0]], _named(around)
        return _members(where, top), {}

    def shape_among(self, entries: Iterable[_Entry]) -> Shape | None:
        return next(filter(None, (self._shape(x.value, x.key is not None) for x in entries)), None)

    def _shape(self, value: Any, is_keyed: bool) -> Shape | None:
        if isinstance(value, list):
            if self._are_rows(value):
                return Shape.NESTED if is_keyed else None
            if is_keyed:
                is_bare = self._is_prediction and _are_windows(value)
            else:
                is_bare = self._has_places or (_has_usual_places(value) and not self._is_prediction)
            return Shape.BARE if is_bare else None
        if not isinstance(value, dict):
            return None
        fields = _named(value)
        has = {
            Shape.LISTS: self._sentences_of(fields) is not None,
            Shape.NESTED: any(map(self._are_rows, fields.values())),
            Shape.ROW: self._is_row(fields),
        }
        order = has if is_keyed else (Shape.ROW, *has)  # A key is usually a video's.
        return next((shape for shape in order if has[shape]), None)

    def _is_row(self, value: Object) -> bool:
        return any(field_name(n) in self._marks and not _has_objects(x) for n, x in value.items())

    def _are_rows(self, value: Any) -> bool:
        items = value if isinstance(value, list) else ()
        return any(isinstance(item, dict) and self._is_row(item) for item in items)

    def _sentences_of(self, video: Object) -> list[Any] | None:
        found = video.get(self._of_videos.chosen(video).get("query", KEY))
        return found if isinstance(found, list) and not _has_objects(found) else None

    def rows(self, shape: Shape, entry: _Entry, around: Object) -> Iterator[Row]:
        where, value, key = entry
        keyed = {} if key is None else {KEY: key}
        if shape is Shape.BARE:
            if not isinstance(value, list):
                raise InputError("expected a list, as the others are")
            value = self._with_names(value, key is not None)
        if shape is Shape.NESTED and isinstance(value, list):
            value = {KEY: value}
        if not isinstance(value, dict):
            raise InputError("expected an object, {...}, as the others are")
        fields = _named(value)
        if shape is Shape.LISTS:
            found = self._from_lists(fields)
        elif shape is Shape.NESTED:
            found, beside = self._nested(fields)
            around = around | beside
        else:
            found = [fields]
        inherited = {name: x for name, x in around.items() if name in self._of_the_video}
        is_video = shape in (Shape.LISTS, Shape.NESTED)
        for number, own in enumerate(found, 1):
            place = f"{where}, sentence {number}" if is_video else where
            # A row's own `duration` inside a video's is the moment's.
            own = own | inherited if shape is Shape.NESTED else inherited | own
            yield Row(place, own | keyed, extra=around)

    def _with_names(self, values: list[Any], is_keyed: bool) -> Object:
        if is_keyed:
            return {PRED_WINDOWS: values}
        if self._has_places:
            return {str(place): x for place, x in enumerate(values, 1)}
        if len(values) != len(_IN_A_LIST):
            raise InputError(f"has {len(values)} values, and not {', '.join(_IN_A_LIST)}")
        return dict(zip(_IN_A_LIST, values, strict=True))

    def _from_lists(self, video: Object) -> list[Object]:
        """A field has one value for the video, or a list with one for each sentence."""
        if (sentences := self._sentences_of(video)) is None:
            raise InputError("expected an object with a list of sentences")
        if not (count := len(sentences)):
            raise InputError("has no sentences")
        lists = {name: x for name, x in video.items() if isinstance(x, list) and len(x) == count}
        for field, name in self._of_videos.chosen(video).items():
            has_points = field in ("point", "points") and video[name] is not None
            if (field == WINDOWS or has_points) and name not in lists:
                raise InputError(f"{name} must be a list of {count}, one for each sentence")
        return [video | {name: x[index] for name, x in lists.items()} for index in range(count)]

    def _nested(self, video: Object) -> tuple[list[Object], Object]:
        """Its rows, and its other fields."""
        lists = [name for name, x in video.items() if self._are_rows(x)]
        lists = lists or [name for name, x in video.items() if x == []][:1]
        if len(lists) != 1 or not all(isinstance(row, dict) for row in video[lists[0]]):
            raise InputError("expected one list of objects, each with its sentence")
        return list(map(_named, video[lists[0]])), {n: x for n, x in video.items() if n != lists[0]}


def _members(where: str, container: list[Any] | Object) -> list[_Entry]:
    if isinstance(container, dict):
        return [_Entry(where, value, key) for key, value in container.items()]
    return [_Entry(f"{where}, row {n}", value) for n, value in enumerate(container, 1)]


def _named(value: Object) -> Object:
    """Of names that differ only in case or spacing, the last is read, and the rest are unread."""
    if len(named := {field_name(name): x for name, x in value.items()}) < len(value):
        counts = collections.Counter(map(field_name, value))
        named |= {f"{name}_(repeated)": None for name, count in counts.items() if count > 1}
    return named


def _has_objects(value: Any) -> bool:
    items = value if isinstance(value, list) else [value]
    return any(isinstance(item, dict) for item in items)


def _are_windows(values: list[Any]) -> bool:
    first = values[0] if values and isinstance(values[0], list) else values
    return len(first) in (2, 3) and all(isinstance(x, int | float) for x in first)


def _has_usual_places(values: list[Any]) -> bool:
    kinds: Sequence[Any] = list(_IN_A_LIST.values())
    return len(values) == len(kinds) and all(map(isinstance, values, kinds))


def _are_keyed_by(rows: Sequence[Row], name: str) -> bool:
    """As they are not in {"train": [...], "test": [...]}."""
    return all(video_key(r.fields[KEY]) in str(r.fields[name]) for r in rows if name in r.fields)


def _unknown(path: Path, values: Sequence[tuple[str, Any]], kind: Kind, cause: str) -> InputError:
    level, found = [value for _, value in values], list[str]()
    while level and len(found) < LEVELS:
        keys = collections.Counter(key for x in level if isinstance(x, dict) for key in x)
        if keys:
            shown = NAMED if len(keys) <= NAMED else IDS_SHOWN
            found.append(each_of([key for key, _ in keys.most_common()], shown))
        inner = (x.values() if isinstance(x, dict) else x for x in level if type(x) in (dict, list))
        level = [item for items in inner for item in items if type(item) in (dict, list)]
    if found:
        contents = f"Its keys are {'; and inside those, '.join(found)}"
    else:
        contents = f"It has no keys, and begins {brief(values[0][1])}; a list's places count from 1"
    given = ",".join(f"{field}={name}" for field, name in kind.of_rows.given.items())
    return InputError(
        f"{path}: its form is not known, as {cause}. {contents}. If its rows only have other "
        f"names, give them in {names.SETTING}, {'now ' + given if given else 'as in query=text'}. "
        f"Otherwise convert it to a line for each query, such as {kind.example}"
    )
