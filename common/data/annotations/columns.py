"""`data.columns`: a user's own numbers in the training rows."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from common.data.annotations.names import field_name
from common.data.faults import Faults, brief, each_of
from common.data.parsing import doubtful_thousands, is_blank, parse_number
from common.data.types import Example, Row
from common.errors import InputError

# The names that the rows of a step have for other things.
TAKEN = (
    *("video", "tokens", "key", "real", "index"),
    *("point", "points", "point_mask", "span", "spans", "span_mask"),
    *("saliency", "saliency_mask", "memory", "load", "slot", "clips", "vectors"),
    *("cropped", "shown", "kept", "source", "label", "extent", "stretch"),
)
DURATION = "duration"  # Every example has one, in seconds, whatever its file says.
EXACT_UP_TO = 2**24  # float32 holds every whole number up to this.


def parse_names(setting: str) -> tuple[str, ...]:
    """The names in `data.columns`. A flag may have them in brackets and quotes."""
    words = (word.strip().strip("'\"") for word in setting.strip().strip("[]").split(","))
    names = tuple(dict.fromkeys(filter(None, words)))
    if taken := [name for name in names if field_name(name) in TAKEN]:
        raise InputError(
            f"data.columns has {', '.join(taken)}, and a step's rows use that name already; "
            "give the column another name in the annotations"
        )
    return names


def check_present(place: object, rows: Sequence[Row], names: Sequence[str]) -> None:
    """One message for a column that no row has, and not one for each row."""
    found = dict.fromkeys(name for row in rows for name in _cells(row))
    if absent := [name for name in names if field_name(name) not in (*found, DURATION)]:
        raise InputError(
            f"{place}: data.columns has {', '.join(map(brief, absent))}, which no row has; "
            f"the columns are {each_of(list(found))}"
        )


def with_columns(
    examples: Sequence[Example], rows: Sequence[Row], names: Sequence[str], faults: Faults
) -> list[Example]:
    filled, texts = [], []
    for example, row in zip(examples, rows, strict=True):
        cells = _cells(row)
        own = {name: (cells | {DURATION: example.duration}).get(field_name(name)) for name in names}
        with faults.at(row.where):
            values = tuple((name, _number(cell, name)) for name, cell in own.items())
            example = dataclasses.replace(example, columns=values)
        filled.append(example)
        nearby = [*own.values(), *map(cells.get, (DURATION, "start", "end"))]
        texts += [(row.where, cell) for cell in nearby if isinstance(cell, str)]
    for where, text in doubtful_thousands(texts):
        faults.add(
            f"{where}: the point in {text!r} could mark thousands, as this file has decimal "
            "commas; use one decimal mark and no thousands separator"
        )
    return filled


def chosen(examples: Sequence[Example], names: Sequence[str], advice: str) -> list[Example]:
    """For examples that come with no file's rows: of the columns that they have, those named."""
    picked = []
    for example in examples:
        own = {field_name(name): x for name, x in example.columns} | {DURATION: example.duration}
        if absent := [name for name in names if field_name(name) not in own]:
            raise InputError(
                f"data.columns has {', '.join(map(brief, absent))}, and this set has only "
                f"{', '.join(map(brief, own))}{advice}"
            )
        values = tuple((name, own[field_name(name)]) for name in names)
        picked.append(dataclasses.replace(example, columns=values))
    return picked


def flaws(examples: Sequence[Example]) -> list[str]:
    """Rounding is named where it can make two ids equal, or a value 0."""
    changed: dict[str, list[float]] = {}
    for name, value in (column for example in examples for column in example.columns):
        rounded = float(np.float32(value))
        if rounded != value and (abs(value) > EXACT_UP_TO or not rounded):
            changed.setdefault(name, []).append(value)
    return [
        f"values of {brief(name)} that change in float32, which a loss reads: {len(values):,}, "
        f"such as {values[0]:.17g} to {float(np.float32(values[0])):.17g} (number any ids from 0)"
        for name, values in changed.items()
    ]


def _cells(row: Row) -> dict[str, Any]:
    return {field_name(name): cell for name, cell in (row.extra | row.fields).items()}


def _number(cell: object, name: str) -> float:
    """True is 1 and false is 0, also as a spreadsheet writes them."""
    if is_blank(cell):
        raise InputError(f"{name} is missing, and data.columns needs it in every training row")
    if (word := str(cell).strip().lower()) in ("true", "false"):
        return float(word == "true")
    value = parse_number(cell, name, "a finite number, as data.columns needs")
    with np.errstate(over="ignore"):
        if math.isinf(np.float32(value)):
            raise InputError(f"{name} is {value:g}, which is too large for float32")
    return value
