"""Workbooks and tab-separated text, and files that look like splits."""

import datetime as dt
import logging
import re
import zipfile

import openpyxl
import pytest

from common.data.annotations.examples import read_splits
from common.data.types import Example
from tests.data import checkouts
from tests.data.folders import load, refusal, write

HEADER = ["qid", "vid", "query", "duration", "start", "end", "point"]
TEST = [3, "d", "opens a window", 30, 2, 8.5, 4.25]


def write_book(path, **sheets):
    """A cell is a value, or a value and its number format."""
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for down, cells in enumerate(rows, 1):
            for across, cell in enumerate(cells, 1):
                value, shown = cell if isinstance(cell, tuple) else (cell, "General")
                sheet.cell(down, across, value).number_format = shown
    book.save(path)
    return path


def write_tabs(path, rows):
    return write(path, "".join("\t".join(map(str, cells)) + "\r\n" for cells in rows))


def read(tmp_path, **cells):
    values = [cells.get(name, usual) for name, usual in zip(HEADER, TEST, strict=True)]
    path = write_book(tmp_path / "a.xlsx", labels=[["Our labels"], [], HEADER, values, []])
    return read_splits({"test": path})["test"][0]


def test_a_workbook_reads_as_its_table(tmp_path):
    assert read(tmp_path) == Example(3, "d", "opens a window", 30, ((2, 8.5),), 4.25)
    assert read(tmp_path, point=None).point is None


@pytest.mark.parametrize(
    ("cell", "seconds"),
    [
        ("1:05", 65),
        ("\uff11\uff1a\uff10\uff15", 65),
        ("\uff16\uff15\uff0e\uff15", 65.5),
        ((dt.time(1, 5), "h:mm"), 65),
        ((dt.time(1, 5), "[$-409]h:mm;@"), 65),
        ((dt.timedelta(hours=25, minutes=30), "[h]:mm"), 1530),
        ((25.5 / 24, "h:mm"), 1530),
        ((dt.time(0, 1, 5), "h:mm:ss"), 65),
        ((dt.time(0, 1, 5, 300_000), "mm:ss.0"), 65.3),
        ((dt.time(0, 2), "mm:ss"), 120),
        ((dt.timedelta(hours=25, minutes=30), "[h]:mm:ss"), 91_800),
        ((1250.125, "#,##0"), 1250.125),
    ],
)
def test_a_time_cell_means_what_was_typed(tmp_path, cell, seconds):
    assert read(tmp_path, duration=cell).duration == seconds


@pytest.mark.parametrize(
    ("cell", "vid"),
    [(7, "7"), (7.0, "7"), ((7, "000"), "007"), ((dt.date(2024, 5, 1), "d-mmm"), "2024-05-01")],
)
def test_an_id_that_became_a_number(tmp_path, cell, vid):
    assert read(tmp_path, vid=cell).vid == vid


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"start": (dt.date(2024, 5, 1), "d-mmm")}, "row 4: start is a date, 2024-05-01"),
        ({"vid": "#NAME?"}, "row 4: vid is a spreadsheet's error"),
    ],
)
def test_a_cell_that_lost_its_value_is_refused(tmp_path, cells, cause):
    assert cause in refusal(read, tmp_path, **cells)


def test_a_query_that_became_an_error_gets_a_warning(tmp_path, messages):
    read(tmp_path, query="#NAME?")
    assert "such as #NAME?: 1, first at" in messages.text


def test_two_sheets_of_labels_need_a_choice(tmp_path):
    path = write_book(tmp_path / "a.xlsx", old=[HEADER, TEST], new=[HEADER, TEST])
    assert "sheets 'old' and 'new'" in refusal(read_splits, {"test": path})


@pytest.mark.parametrize("suffix", [".xlsx", ".txt"])
@pytest.mark.parametrize("split", ["train", "test"])
def test_any_split_may_be_a_spreadsheet(root, messages, split, suffix):
    before = load(root)
    rows = [HEADER] + [
        [e.qid, e.vid, e.query, e.duration, *e.windows[0], e.point]
        for e in before.splits[split].examples
    ]
    (root / f"{split}.jsonl").unlink()
    path = root / f"{split}{suffix}"
    write_book(path, labels=rows) if suffix == ".xlsx" else write_tabs(path, rows)
    assert load(root).fingerprint == before.fingerprint
    assert ("To resume a run that began without it" in messages.text) == (split == "test")
    assert "not read" not in messages.text


@pytest.mark.parametrize(
    "name",
    ["val.xlsx", "train.xlsx", "train.txt", "train.csv.csv", "Test (1).csv", "my_val.ods"],
)
def test_a_file_like_a_split_is_named_and_changes_nothing(root, messages, name):
    before = load(root).fingerprint
    write_book(root / name, labels=[HEADER, TEST])
    assert load(root).fingerprint == before
    assert f"are not read: {root / name}" in messages.text


@pytest.mark.parametrize("name", ["test.txt", "test.xlsx"])
def test_a_file_that_is_no_table_is_named_with_the_cause(root, messages, name):
    (root / "test.jsonl").unlink()
    before = load(root).fingerprint
    write(root / name, "a\nb\n")
    assert load(root).fingerprint == before
    assert f"is not read. {root / name}: " in messages.text


def test_a_misnamed_training_file_is_named(root):
    (root / "train.jsonl").rename(root / "train.jsonl.txt")
    assert "train.jsonl.txt" in refusal(load, root)


def test_other_files_are_passed_over(root, tmp_path, messages):
    for name in ("~$val.xlsx", "predictions_test.jsonl", "train.py", "latest.csv", "values.txt"):
        write(root / name, "")
    load(root)
    for name in ("tacos", "charades_sta"):
        load(checkouts.viga(tmp_path / "viga"), name=name)
    assert "not read" not in messages.text


def test_a_benchmarks_spare_file_is_named_without_a_warning(tmp_path, messages):
    write(tmp_path / "Charades-CD/charades_val_old.json", "{}")
    load(checkouts.charades_cd(tmp_path), name="charades_cd")
    (record,) = (r for r in messages.records if "charades_val_old.json" in r.message)
    assert record.levelno == logging.INFO


def edited(path, change):
    book = openpyxl.load_workbook(path)
    change(book)
    book.save(path)
    return path


def test_merged_cells_belong_to_each_of_their_rows(tmp_path):
    rows = [HEADER, TEST, [], [4, None, "sits"]]  # The empty row only makes the first taller.
    path = write_book(tmp_path / "a.xlsx", labels=rows)
    edited(path, lambda book: [book["labels"].merge_cells(f"{x}2:{x}4") for x in "BDEF"])
    assert read_splits({"test": path})["test"][1:] == [Example(4, "d", "sits", 30, ((2, 8.5),))]


@pytest.mark.parametrize(
    ("saved", "is_computed", "point"),
    [
        (b"><f>E2+1</f><v>3</v>", True, 3),
        (b"><f>E2-2</f><v>0</v>", True, 0),
        (b' t="str"><f>""</f><v></v>', True, None),
        (b"><f>E2+1</f><v/>", True, "refused"),
        (b"><f>E2+1</f><v>0</v>", False, "refused"),  # As XlsxWriter leaves it.
    ],
)
def test_a_formula_needs_its_saved_value(tmp_path, saved, is_computed, point):
    first = write_book(tmp_path / "first.xlsx", labels=[HEADER, [*TEST[:-1], "=E2+1"]])
    with zipfile.ZipFile(first) as source, zipfile.ZipFile(path := tmp_path / "a.xlsx", "w") as out:
        for name in source.namelist():
            part = re.sub(rb'(?<=<c r="G2").*?(?=</c>)', saved, source.read(name))
            out.writestr(name, part.replace(b'fullCalcOnLoad="1"', b"") if is_computed else part)
    if point == "refused":
        assert "row 2: point is a formula with no saved" in refusal(read_splits, {"test": path})
    else:
        assert read_splits({"test": path})["test"][0].point == point


def test_other_sheets_are_named(tmp_path, messages):
    path = write_book(tmp_path / "a.xlsx", labels=[HEADER, TEST], more=[TEST], old=[HEADER, TEST])
    edited(path, lambda book: setattr(book["old"], "sheet_state", "hidden"))
    assert len(read_splits({"test": path})["test"]) == 1
    assert messages.messages == [f"warning: {path}: sheets that are not read: 'more', 'old'"]


def test_any_other_file_that_may_hold_annotations_is_named_once(root, messages):
    named = {"extra.json": "{}", "rainy.csv": "a,b", "ood.txt": "AB 1 2##sits", "old_val.csv": "a"}
    for name, text in {**named, "notes.txt": "from Ann"}.items():
        write(root / name, text)
    load(root)
    assert all(messages.text.count(f"/{name}") == 1 for name in named)
    assert "notes.txt" not in messages.text
