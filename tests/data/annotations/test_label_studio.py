"""Label Studio's export as annotations.

label_studio_export.json is as Label Studio 1.23.2 wrote it, with all tasks. It is model-labelled: a
script clicked in Chromium, on generated videos whose pictures tell the time. The points below are
the player's clock at each click.
"""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.data.annotations import split_files
from common.data.annotations.examples import read_splits
from common.data.annotations.label_studio import Frames
from common.errors import InputError

EXPORT = Path(__file__).with_name("label_studio_export.json")
LABELS = [
    ("pal", 'a click on <b>this</b> & "$video" 冷蔵庫', 3.0, ()),
    ("ntsc", "a click at 29.97 frames a second", 5.0, ()),
    ("day 2/variable", "a click at a variable rate", 4.5, ()),
    ("old", "a drag on a copy", None, ((2.0, 4.0),)),
    ("late", "a click on a late start", 1.5, ()),
    ("pal", "the suggestion is submitted", 6.3, ()),
    ("pal", "the suggestion is moved", 5.5, ()),
    ("pal", "two clicks", 4.4, ()),
    ("pal", "a label that was given", 2.0, ((1.0, 2.5),)),
    ("pal", "the task is not opened", None, ()),
    ("ntsc", "a suggested span is widened at another rate", 5.0, ((3.0, 8.0),)),
]


def read(path):
    return read_splits({"train": path})["train"]


def labels(path):
    return [(e.vid, e.query, e.point, e.windows) for e in read(path)]


def saved(folder, content):
    (path := folder / "train.json").write_text(json.dumps(content))
    return path


def annotation(*ranges, **fields):
    values = ({"ranges": [{"start": start, "end": end}]} for start, end in ranges)
    return {"result": [{"type": "timelinelabels", "value": value} for value in values], **fields}


def task(*annotations, **data):
    data = {"vid": "a", "query": "sits", "duration": 20, "fps": 10} | data
    return {"data": data, "annotations": annotations}


def test_a_real_export_gives_the_times_that_were_on_screen(messages):
    assert labels(EXPORT) == LABELS
    for remark in (
        "submitted as it was: 1, first at task 6",
        "skipped tasks, left out: 1, first at task 8",
        "nothing on the timeline, left out: 1, first at task 9",
        "the last one clicked comes first: 1, first at task 10",
    ):
        assert remark in messages.text


def test_saving_it_again_in_another_order_changes_nothing(tmp_path):
    text = json.dumps(json.loads(EXPORT.read_bytes())[::-1], indent=1, ensure_ascii=False)
    (tmp_path / "train.json").write_text(text, "utf-8-sig", newline="\r\n")
    assert read(tmp_path / "train.json") == read(EXPORT)


def test_neither_a_prediction_nor_a_draft_is_a_label(tmp_path, messages):
    unfinished = task() | {"predictions": [annotation((5, 5))], "drafts": [annotation((7, 7))]}
    assert labels(saved(tmp_path, [unfinished])) == [("a", "sits", None, ())]
    assert "a draft that was not submitted" in messages.text


@pytest.mark.parametrize("starred, point", [(False, 2.0), (True, 1.0)])
def test_of_several_annotations_the_starred_or_latest_is_read(tmp_path, messages, starred, point):
    several = task(
        annotation((21, 21), updated_at="2026-01-02T00:00:00Z"),
        annotation((11, 11), updated_at="2026-01-01T00:00:00Z", ground_truth=starred),
        annotation((31, 31), updated_at="2026-01-03T00:00:00Z", was_cancelled=True),
    )
    assert read(saved(tmp_path, [several]))[0].point == point
    assert "several annotations" in messages.text


def test_every_range_is_a_window(tmp_path, messages):
    [example] = read(saved(tmp_path, [task(annotation((51, 52), (-2, 25)), fps="25")]))
    assert example.windows == ((0.0, 1.0), (2.0, 2.08))
    assert "a click that slipped" in messages.text


@pytest.mark.parametrize(
    "given, qids", [((7, "x"), [7, "x"]), ((7, None), ["a_0", "a_1"]), ((7, "7"), ["a_0", "a_1"])]
)
def test_qids_are_kept_where_each_task_has_its_own(tmp_path, given, qids):
    assert [e.qid for e in read(saved(tmp_path, [task(qid=qid) for qid in given]))] == qids


@pytest.mark.parametrize(
    "content, cause",
    [
        ([], "has no rows"),
        ([{"vid": "a", "query": "sits", "fps": 10, "annotation_id": 1}], "JSON-MIN"),
        ([{"vid": "a", "query": "sits", "fps": 10}], "duration is missing"),
        ([task(fps=None)], "task 1: its data lacks fps"),
        ([task(fps=0.04)], "fps is 0.04"),
        ([task(), 3], "task 2: expected an object"),
        ([task("x")], "objects named annotations"),
        ([task(annotation((1, None)))], "a range's end is None"),
        ([task(annotation((1.5, 2)))], "whole numbers"),
        ([task(annotation((9000, 9000)))], "far beyond"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(tmp_path, content))


def test_the_csv_export_is_refused_unless_it_was_given_labels(tmp_path):
    path, header = tmp_path / "train.csv", "annotation_id,duration,fps,lead_time,query,vid"
    path.write_text(f"{header},moment\n2,8.0,10,21.7,sits,a,[]\n")
    with pytest.raises(InputError, match="CSV or TSV export"):
        read(path)
    path.write_text(f"{header},point\n2,8.0,10,21.7,sits,a,3\n")
    assert labels(path) == [("a", "sits", 3.0, ())]


def test_an_export_under_its_downloaded_name_is_pointed_out(tmp_path):
    path = shutil.copy(EXPORT, tmp_path / "project-1-at-2026-12-28-08-51-29579f05.json")
    assert split_files.unread_files(tmp_path) == [path]


@given(st.floats(2, 1e4), st.floats(0, 1), st.floats(0, 1), st.integers(1, 120))
def test_points_and_spans_keep_their_kind_and_place_on_the_timeline(duration, a, b, fps):
    start, end = sorted((a * duration, b * duration))
    point, span = Frames.of_point(start, duration, fps), Frames.of_span(start, end, duration, fps)
    assert 1 <= point.start == point.end <= duration * fps
    assert 1 <= span.start < span.end <= duration * fps
    assert point.seconds(fps)[0] == pytest.approx(start, abs=2.001 / fps)
    assert span.seconds(fps) == pytest.approx((start, end), abs=3.001 / fps)


@pytest.mark.parametrize("later", [(), ((201, 201),)])
def test_a_later_annotation_with_no_mark_of_its_own_replaces_no_click(tmp_path, messages, later):
    untouched = annotation(*later, updated_at="2026-01-03T00:00:00Z")
    untouched["result"] = [result | {"origin": "prediction"} for result in untouched["result"]]
    clicks = [annotation((n, n), updated_at=f"2026-01-0{n // 10}T00:00:00Z") for n in (21, 11)]
    assert read(saved(tmp_path, [task(*clicks, untouched, batch=1)]))[0].point == 2.0
    assert "fields that are not read: ['batch']" in messages.text
