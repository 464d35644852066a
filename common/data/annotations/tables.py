"""Reads the rows under a table's header, from separated text or from an .xlsx workbook."""

import collections
import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from common.data.annotations import workbooks
from common.data.annotations.names import SETTING, Names, field_name
from common.data.faults import Faults, each_of
from common.data.parsing import read_lines
from common.errors import InputError
from common.messages import log

HEADER_WITHIN = 20

Table = Iterator[tuple[str, dict[str, Any]]]

CELL_ERRORS = ("#NAME?", "#VALUE!", "#REF!", "#DIV/0!", "#N/A", "#NUM!", "#NULL!")


class NoHeader(InputError):
    """The file is not a table with the columns that were asked for."""


def read_table(
    path: Path,
    required: Sequence[str],
    faults: Faults,
    names: Names | None = None,
    as_released: bool = False,
) -> Table:
    """The place and cells of each row. The header is found, or refused, before any is asked for.

    With `names`, the `required` columns may have others, which the rows keep.
    """
    if path.suffix.lower() == ".xlsx":
        return _sheet(path, workbooks.read_sheets(path, as_released), required, names, faults)
    return _separated(path, required, names, faults)


def _separated(path: Path, required: Sequence[str], names: Names | None, faults: Faults) -> Table:
    lines = read_lines(path)
    top = list(itertools.islice(lines, HEADER_WITHIN))
    splits = [
        ((number, separator), [cell.strip().strip('"') for cell in line.split(separator)])
        for number, line in enumerate(top, 1)
        for separator in ",;\t|"
    ]
    (above, separator), header = _header(path, splits, required, names)
    _check_repeats(f"{path}, line {above}", header)

    def rows() -> Iterator[tuple[str, list[str]]]:
        below = itertools.chain(top[above:], lines)
        reader = csv.reader(below, delimiter=separator, skipinitialspace=True, strict=True)
        start = above + 1
        try:
            for cells in reader:
                where, start = f"{path}, line {start}", above + reader.line_num + 1
                yield where, cells
        except csv.Error as error:
            raise InputError(f"{path}, line {start}: malformed CSV ({error})") from None

    advice = f"a cell that holds {separator!r} needs double quotes around it"
    return _named(rows(), header, advice, faults)


def _sheet(
    path: Path,
    sheets: dict[str, workbooks.Sheet],
    required: Sequence[str],
    names: Names | None,
    faults: Faults,
) -> Table:
    tops = [
        ((title, number), cells)
        for title, sheet in sheets.items()
        for number, cells in enumerate(sheet.rows[:HEADER_WITHIN], 1)
        if sheet.is_visible
    ]
    (title, above), header = _header(path, tops, required, names)
    _check_repeats(f"{path}, row {above}", header)
    chosen = names.chosen(header) if names else {}
    for (other, _), cells in tops:
        if other != title and {chosen.get(x, x) for x in required} <= set(map(field_name, cells)):
            raise InputError(f"{path}: sheets {title!r} and {other!r} both hold a table; keep one")

    def rows() -> Iterator[tuple[str, list[str]]]:
        filled = [name for name, sheet in sheets.items() if any(map(any, sheet.rows))]
        if unread := [name for name in filled if name != title]:
            log.warning(f"warning: {path}: sheets that are not read: {each_of(unread)}")
        for number, cells in enumerate(sheets[title].rows[above:], above + 1):
            yield f"{path}, row {number}", cells + [""] * (len(header) - len(cells))

    return _named(rows(), header, "give each column a name", faults)


def _header(
    path: Path,
    candidates: Sequence[tuple[Any, list[str]]],
    required: Sequence[str],
    names: Names | None,
) -> tuple[Any, list[str]]:
    """The place and column names of the first with the required ones. Our own names go first."""
    headers = [(place, [field_name(cell) for cell in cells]) for place, cells in candidates]
    missing, closest = list(required), list[str]()
    for fields_of in (set, names.chosen) if names else (set,):
        for place, header in headers:
            fields = fields_of(header)
            if not (lacking := [name for name in required if name not in fields]):
                return place, header
            if (len(lacking), -len(header)) < (len(missing), -len(closest)):
                missing, closest = lacking, header
    message = f"{path}: the header must name {', '.join(required)}; not found: {', '.join(missing)}"
    if names and any(closest):
        message += f". It has {each_of(list(filter(None, closest)))}; {SETTING} takes other names"
    raise NoHeader(message)


def _check_repeats(where: str, header: list[str]) -> None:
    if repeated := [name for name, n in collections.Counter(header).items() if name and n > 1]:
        raise InputError(f"{where}: two columns named {repeated[0]}")


def _named(
    rows: Iterable[tuple[str, list[str]]], header: list[str], advice: str, faults: Faults
) -> Table:
    for where, cells in rows:
        if not "".join(cells).strip() or [field_name(cell) for cell in cells] == header:
            continue
        unnamed = [cell for name, cell in zip(header, cells, strict=False) if not name]
        if not header[0]:  # A first column with no name is the rows' numbers, as pandas writes.
            unnamed = unnamed[1:]
        if any(header[len(cells) :]):
            faults.add(f"{where}: cut off after {len(cells)} of {len(header)} cells")
        elif "".join(cells[len(header) :] + unnamed).strip():
            faults.add(f"{where}: more cells than the header names; {advice}")
        else:
            yield where, {n: cell for n, cell in zip(header, cells, strict=False) if n}
