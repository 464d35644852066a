"""Writes and reads prediction files, which have each query's ranked windows in seconds."""

import dataclasses
import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from common import spans
from common.data import layouts, plausibility
from common.data.annotations import json_rows, names
from common.data.annotations.examples import has_label, read_splits
from common.data.annotations.names import PRED_END, PRED_SALIENCY, PRED_START, PRED_WINDOWS
from common.data.faults import Faults, brief, each_of
from common.data.features import extraction
from common.data.parsing import (
    is_blank,
    json_values,
    parse_name,
    parse_number,
    parse_qid,
    parse_seconds,
)
from common.data.types import Example, Reading, Row
from common.errors import InputError
from common.messages import log
from common.scoring.metrics import NO_WINDOW
from common.scoring.saliency import on_highlight_clips

_EXAMPLE = '{"qid": 7, "pred_relevant_windows": [[2.1, 8.0, 0.93]]}'
_ANSWER = re.compile("pred|answer|output|response|generat")  # In the name of a model's field.


class Located(NamedTuple):
    """Ranked windows with their scores, and how strongly each clip matches. Padding scores -inf."""

    windows_fraction: Float[spans.Array, "examples ranks 2"]
    scores: Float[spans.Array, "examples ranks"]
    saliency: Float[spans.Array, "examples clips"]


@dataclasses.dataclass(frozen=True, slots=True)
class Prediction:
    """One line: where it is, the video it names if any, and its windows, best first."""

    where: str
    vid: str | None
    windows: tuple[tuple[float, float], ...]
    # None where the line has no list of finite numbers as pred_saliency_scores.
    saliency: Float[np.ndarray, "highlight_clips"] | None = dataclasses.field(
        default=None, compare=False
    )
    query: str | None = dataclasses.field(default=None, compare=False)
    first_score: float | None = dataclasses.field(default=None, compare=False)
    # Whether its file has these at all.
    has_qids: bool = True
    has_windows: bool = True


def prediction_lines(
    examples: Sequence[Example],
    windows: Float[np.ndarray, "examples ranks 3"],
    saliency: Float[np.ndarray, "examples clips"] | None = None,
) -> list[str]:
    """A line, without its ending, for each example. A window with no finite score is padding."""
    lines = []
    pairs = zip(examples, np.asarray(windows).tolist(), strict=True)
    for row, (example, ranked) in enumerate(pairs):
        fields = {name: getattr(example, name) for name in ("qid", "vid", "query")}
        fields["pred_relevant_windows"] = [w for w in ranked if math.isfinite(w[2])]
        if saliency is not None:
            scores = on_highlight_clips(saliency[row], example.duration)
            fields["pred_saliency_scores"] = scores.tolist()
        lines.append(json.dumps(fields))
    return lines


def read_predictions(
    path: Path, fields: str = "", needs_windows: bool = True
) -> dict[int | str, Prediction]:
    """Each qid's prediction. The order of the windows ranks them, whatever their scores.

    `fields` is as data.fields. In a file with no qids, each line's place stands in for one.
    """
    predictions: dict[int | str, Prediction] = {}
    unsorted = 0
    with Faults() as faults:
        rows, chosen = _rows(path, names.parse_fields(fields), faults)
        has_qids, has_windows = "qid" in chosen, bool({PRED_WINDOWS, PRED_START} & chosen.keys())
        if rows and needs_windows and not has_windows:
            raise InputError(f"{path} has no {PRED_WINDOWS}; only cotel score takes saliency alone")
        for row in rows:
            with faults.at(row.where):
                qid = parse_qid(row.fields.get("qid")) if has_qids else row.where
                if qid in predictions:
                    first = predictions[qid].where.rpartition(", ")[2]
                    raise InputError(f"qid {brief(qid)} is repeated; it is first at {first}")
                windows, scores = _windows(row.fields) if has_windows else ((), [])
                unsorted += scores != sorted(scores, reverse=True)
                vid, query = (row.fields.get(name) for name in ("vid", "query"))
                predictions[qid] = Prediction(
                    row.where,
                    None if is_blank(vid) and has_qids else parse_name(vid, "vid"),
                    windows,
                    _saliency(row.fields.get(PRED_SALIENCY)),
                    query if isinstance(query, str) and query.strip() else None,
                    scores[0] if scores else None,
                    has_qids,
                    has_windows,
                )
    if unsorted:
        log.warning(f"{path}: lines whose scores do not fall, ranked as written: {unsorted:,}")
    if rows and rows[0].unread:
        log.warning(f"{path}: {names.unread_flaw(rows[0].unread)}")
    return predictions


def _rows(
    path: Path, fields: Mapping[str, str], faults: Faults
) -> tuple[list[Row], dict[str, str]]:
    """With the file's name for each field."""
    values = [(where, _compact(value)) for where, value in json_values(path, faults)]
    marks = (PRED_WINDOWS, PRED_SALIENCY, PRED_START)
    kind = json_rows.Kind(names.of_predictions(fields), None, marks, (), _EXAMPLE)
    rows, _, chosen = json_rows.parse(path, values, kind, faults)
    if rows and "qid" not in chosen and not {"vid", "query"} <= chosen.keys():
        raise InputError(
            f"{path}: a prediction needs its qid, or its vid and query. The fields here are "
            f"{each_of([*chosen.values(), *rows[0].unread])}, and --fields takes other names"
        )
    # Beside an answer, a field such as `timestamps` is the truth, and would score 100.
    field = PRED_WINDOWS if PRED_WINDOWS in chosen else PRED_START
    windows = chosen.get(field)
    answers = list(filter(_ANSWER.search, (*chosen.values(), *(rows[0].unread if rows else ()))))
    if windows and answers and windows not in answers and field not in fields:
        flag = f"{PRED_WINDOWS}=NAME" if field == PRED_WINDOWS else f"{field}=NAME,{PRED_END}=NAME"
        raise InputError(
            f"{path}: it has {brief(windows)} and {each_of(answers)}. Say which has the predicted "
            f"windows with --fields={flag}"
        )
    return rows, chosen


def _compact(value: Any) -> Any:
    """Most of a file is its saliency, which takes a quarter of the memory as an array."""
    if isinstance(value, dict) and isinstance(value.get(PRED_SALIENCY), list):
        value[PRED_SALIENCY] = _saliency(value[PRED_SALIENCY])
    return value


def _saliency(scores: object) -> Float[np.ndarray, "highlight_clips"] | None:
    if not isinstance(scores, list | np.ndarray) or not len(scores):
        return None
    try:
        array = np.array(scores, float)
    except (ValueError, TypeError, OverflowError):
        return None
    return array if array.ndim == 1 and np.isfinite(array).all() else None


def _windows(fields: Mapping[str, Any]) -> tuple[tuple[tuple[float, float], ...], list[float]]:
    """One window needs no list around it, and null is no answer."""
    if PRED_WINDOWS in fields:
        ranked = [] if fields[PRED_WINDOWS] is None else fields[PRED_WINDOWS]
    elif PRED_START in fields:
        ranked = [] if fields[PRED_START] is None else [fields[PRED_START], fields.get(PRED_END)]
    else:
        raise InputError(f"{PRED_WINDOWS} is missing")
    if isinstance(ranked, list) and ranked and not isinstance(ranked[0], list):
        ranked = [ranked]
    if not isinstance(ranked, list) or any(
        not isinstance(window, list) or len(window) not in (2, 3) for window in ranked
    ):
        raise InputError(
            f"pred_relevant_windows is {brief(ranked)}, not [[start, end, score], ...]"
        )
    windows = tuple((parse_seconds(w[0], "start"), parse_seconds(w[1], "end")) for w in ranked)
    return windows, [parse_number(w[2], "score") for w in ranked if len(w) == 3]


def read_annotations(path: Path, clip: bool = True, fields: str = "") -> list[Example]:
    """A user's file to score against, in any of the annotation formats."""
    durations = extraction.durations(layouts.extracted_near(path))
    reading = Reading(fields=names.parse_fields(fields))
    examples = read_splits({"test": path}, measured=durations, clip=clip, reading=reading)["test"]
    if not any(map(has_label, examples)):
        raise InputError(f"{path}: no row has a window or a point to score against")
    plausibility.warn_of_labels([(path, examples)])
    return examples


def padded(
    windows: Float[np.ndarray, "windows 2"], counts: Sequence[int], ranks: int
) -> Float[np.ndarray, "examples ranks 2"]:
    """Each example takes the next of `counts` windows, and has `NO_WINDOW` at its other ranks."""
    seconds = np.tile(NO_WINDOW, (len(counts), ranks, 1))
    is_filled = np.arange(ranks) < np.array(counts)[:, None]
    seconds[is_filled] = windows
    return seconds
