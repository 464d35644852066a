"""Reads the cells of an .xlsx workbook, as they were typed."""

import contextlib
import datetime
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from common.errors import InputError

UNSAVED = "#UNSAVED!"  # In place of a formula that has no saved value.
_LAST_YEAR_OF_TIMES = 1904  # A time of 24 hours or more is a date just after the workbook's epoch.

Cells = list[list[str]]


class Sheet(NamedTuple):
    rows: Cells
    is_visible: bool


def read_sheets(path: Path, as_released: bool = False) -> dict[str, Sheet]:
    """By title. A formula gives its saved value, and merged cells give theirs to each row.

    Releases took a formula with no value, and the lower rows of merged cells, for empty cells.
    """
    import openpyxl  # Slow to import.

    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            awaits_values = _awaits_values(zipfile.ZipFile(file))
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            with contextlib.closing(book):
                sheets = {}
                for sheet in book.worksheets:
                    rows = _cells(sheet, book.epoch)
                    if not as_released:
                        _complete(rows, sheet, awaits_values)
                    sheets[sheet.title] = Sheet(rows, sheet.sheet_state == "visible")
                return sheets
    except Exception as error:  # It passes on whatever its ZIP and XML readers raise.
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        raise InputError(
            f"{path}: damaged, locked by a password, or not an .xlsx workbook ({error})"
        ) from None


def _awaits_values(archive: zipfile.ZipFile) -> bool:
    """XlsxWriter, which pandas uses, saves 0 for each formula and asks for it to be computed."""
    parts = (name for name in archive.namelist() if name.endswith("workbook.xml"))
    return any(re.search(b'fullCalcOnLoad="(1|true)"', archive.read(name)) for name in parts)


def _cells(sheet: Any, epoch: datetime.datetime) -> Cells:
    sheet.reset_dimensions()  # Some programs record too small a size.
    return [
        [_as_typed(cell.value, cell.number_format, epoch) for cell in row] for row in sheet.rows
    ]


def _complete(rows: Cells, sheet: Any, awaits_values: bool) -> None:
    """openpyxl gives neither formulas beside values nor, when it streams a sheet, merged cells."""
    from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

    with sheet._get_source() as source:
        for _, element in ElementTree.iterparse(source):
            tag = element.tag.rpartition("}")[2]
            if tag == "c" and element.find("{*}f") is not None and element.get("r"):
                value = element.findtext("{*}v") or ""
                is_absent = not value and element.get("t") not in ("str", "inlineStr")
                if is_absent or (awaits_values and value == "0"):
                    row, column = coordinate_to_tuple(element.attrib["r"])
                    rows[row - 1][column - 1] = UNSAVED
            elif tag == "mergeCell":  # These come after all the cells.
                column, top, _, bottom = range_boundaries(element.attrib["ref"])
                _fill_down(rows[(top or 1) - 1 : bottom], (column or 1) - 1)
            elif tag == "row":
                element.clear()


def _fill_down(rows: Cells, column: int) -> None:
    """A row with nothing of its own only makes the one above it taller."""
    for row in rows[1:]:
        if "".join(row).strip() and column < len(rows[0]):
            row += [""] * (column + 1 - len(row))
            row[column] = rows[0][column]


def _as_typed(value: object, number_format: str, epoch: datetime.datetime) -> str:
    if isinstance(value, datetime.datetime) and value.year > _LAST_YEAR_OF_TIMES:
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, datetime.datetime | datetime.time | datetime.timedelta):
        from openpyxl.utils.datetime import to_excel

        return _clock(round(to_excel(value, epoch) * 86_400_000), number_format)
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    if type(value) is int and re.fullmatch("0+", number_format):
        return str(value).zfill(len(number_format))
    return "" if value is None else str(value)


def _clock(milliseconds: int, number_format: str) -> str:
    """A spreadsheet stores a typed 1:05 as 65 minutes, and shows it without seconds, as typed."""
    minutes, rest = divmod(milliseconds, 60_000)
    shown = f"{minutes // 60}:{minutes % 60:02}"
    codes = re.sub(r'"[^"]*"|\[\$[^]]*]', "", number_format.lower())
    if not rest and "h" in codes and "s" not in codes:
        return shown
    return f"{shown}:{rest // 1000:02}.{rest % 1000:03}"
