"""What other people's files call our fields, and `data.fields` for names that we do not know."""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence

from common.data.annotations import highlights
from common.data.faults import brief, each_of
from common.data.parsing import parse_pairs
from common.data.types import Reading, Row
from common.errors import InputError
from common.messages import log

WINDOWS, PRED_WINDOWS = "relevant_windows", "pred_relevant_windows"
PRED_START, PRED_END, PRED_SALIENCY = "pred_start", "pred_end", "pred_saliency_scores"
SETTING = "data.fields (--fields when scoring)"
UNREAD = "fields that are not read"

# Each field's other names. Of several that a file has, the first is read, and ours goes
# before them all unless it is listed.
OtherNames = Mapping[str, tuple[str, ...]]
_OF_QUERIES: OtherNames = {
    "qid": ("desc_id", "query_id", "sentence_id"),
    "vid": ("vid_name", "video_id", "video_name", "video", "movie"),
    "query": ("sentence", "desc", "caption"),
}
_OF_SENTENCES: OtherNames = {
    **_OF_QUERIES,
    "start": ("start_time",),
    "end": ("end_time",),
    "duration": ("video_duration", "movie_duration", "duration"),  # The last may be a moment's.
    # MAD has the first two, and its authors train and score on the first.
    WINDOWS: ("ext_timestamps", "timestamps", "timestamp", "ts", "segment", "span"),
    "point": ("glance", "glances"),
    **dict.fromkeys(("points", "paragraph_id", "unclipped_windows", *highlights.FIELDS), ()),
}
_OF_PREDICTIONS: OtherNames = {
    **_OF_QUERIES,
    PRED_WINDOWS: ("pred_windows", "prediction", "pred", "timestamps", "timestamp"),
    PRED_START: ("start", "start_time"),
    PRED_END: ("end", "end_time"),
    PRED_SALIENCY: (),
}
# Of a video that has a list for each field. Its own `start` or `qid` would be no sentence's.
_OF_VIDEOS: OtherNames = {
    "vid": _OF_QUERIES["vid"],
    "duration": ("video_duration", "duration"),
    "query": ("sentences", "queries", "query"),
    WINDOWS: ("timestamps", "spans", WINDOWS),
    "point": ("glance", "glances", "point"),
    "points": (),
}
FIELDS = set(_OF_SENTENCES)


@functools.lru_cache(maxsize=1024)  # Every row of a file has the same.
def field_name(name: str) -> str:
    return "_".join(name.lower().split())


def parse_fields(setting: str) -> dict[str, str]:
    """`data.fields`: the user's name for each of ours. An empty one leaves that field unread."""
    pairs = parse_pairs(setting, SETTING, "vid=vid_name,query=desc")
    fields = {field_name(ours): field_name(theirs) for ours, theirs in pairs.items()}
    known = sorted(_OF_SENTENCES.keys() | _OF_PREDICTIONS.keys())
    if unknown := [ours for ours in fields if ours not in known]:
        raise InputError(
            f"{SETTING} has {brief(unknown[0])} before a =, where one of ours belongs: "
            + ", ".join(known)
        )
    return fields


@dataclasses.dataclass(frozen=True)
class Names:
    """The names that one kind of row may have for its fields.

    A file with all of `ours` was written for us, and its other fields are the user's own: there a
    column named Timestamp is no window. Only the fields in `always` then have other names.
    """

    others: OtherNames
    given: Mapping[str, str]
    ours: tuple[str, ...] = ()
    always: tuple[str, ...] = ()

    def of(self, *fields: str) -> set[str]:
        """Every name that these may have."""
        return {name for field in fields for name in self._tried(field, with_others=True)}

    def chosen(self, found: Collection[str]) -> dict[str, str]:
        """For each field that a file has, which of the names `found` in it is that."""
        is_ours = bool(self.ours) and all(name in found for name in self.ours)
        taken, chosen = set(self.given.values()), dict[str, str]()
        for field in self.others:
            for name in self._tried(field, not is_ours or field in self.always):
                if name in found and (name not in taken or name == self.given.get(field)):
                    chosen.setdefault(field, name)
        # A moment is its windows or its ends. Where a file has both, a guess gives way.
        guessed = {field for field, name in chosen.items() if name not in self._tried(field)}
        windows = {WINDOWS, PRED_WINDOWS} & chosen.keys()
        ends = {"start", "end", PRED_START, PRED_END} & chosen.keys()
        if windows and ends:
            if stated := (windows | ends) & self.given.keys():
                guessed = (windows | ends) - (windows if windows & stated else ends)
            for field in (ends & guessed) or (windows & guessed):
                del chosen[field]
        return chosen

    def _tried(self, field: str, with_others: bool = False) -> tuple[str, ...]:
        if field not in self.others:
            return ()
        if field in self.given:  # A set's other files may have our names.
            return (self.given[field], field) if self.given[field] else ()
        others = self.others[field] if with_others else ()
        return others if field in others else (field, *others)


def of_sentences(reading: Reading) -> Names:
    always = () if reading.as_released else ("point",)
    return Names(_OF_SENTENCES, reading.fields, ("vid", "query"), always)


def of_videos(reading: Reading) -> Names:
    stated = dict.fromkeys(FIELDS & reading.fields.keys(), ())
    return Names({**stated, **_OF_VIDEOS}, reading.fields)


def of_predictions(fields: Mapping[str, str]) -> Names:
    return Names(_OF_PREDICTIONS, fields, ("qid", PRED_WINDOWS))


def found_in(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.fields))


def renamed(rows: Sequence[Row], chosen: Mapping[str, str]) -> list[Row]:
    """With our names in `fields`. Any others stay there, but for those that would pass for ours."""
    read, found = set(chosen.values()), found_in(rows)
    beside = dict.fromkeys(name for row in rows for name in row.extra)
    unread = tuple(name for name in dict.fromkeys([*found, *beside]) if name not in read)
    moved = {name: field for field, name in chosen.items() if name != field}
    displaced = FIELDS.union(_OF_PREDICTIONS).intersection(found) - chosen.keys()
    displaced |= {*moved, *moved.values()}
    if not displaced:
        return [Row(row.where, row.fields, row.origin, row.extra, unread) for row in rows]

    def fields(row: Row) -> dict[str, object]:
        kept = {name: x for name, x in row.fields.items() if name not in displaced}
        return kept | {field: row.fields[n] for field, n in chosen.items() if n in row.fields}

    return [Row(r.where, fields(r), r.origin, r.extra | r.fields, unread) for r in rows]


def report(place: object, names: Names, chosen: Mapping[str, str]) -> None:
    """Says which names were guessed, and which of the user's are not in the file."""
    guessed = {f: name for f, name in chosen.items() if name in names.others[f]}
    if pairs := [
        f"{f}={name}" for f, name in guessed.items() if f != name and f not in names.given
    ]:
        log.info(f"{place}: its fields are read as {','.join(pairs)}")
    if absent := [x for f, x in names.given.items() if x and f in names.others and f not in chosen]:
        log.warning(f"warning: {place}: {SETTING} has {each_of(absent)}, which no row has")


def applied(place: object, rows: Sequence[Row], names: Names) -> list[Row]:
    """`renamed` and `report`, for rows that have all their fields in them."""
    chosen = names.chosen(found_in(rows))
    if rows:
        report(place, names, chosen)
    return renamed(rows, chosen)


def unread_flaw(unread: Sequence[str]) -> str:
    return f"{UNREAD}: [{each_of(unread)}]"
