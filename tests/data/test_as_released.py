"""A run that began on files which its release read in part goes on with them as it read them.

Each fingerprint is the one that release ffbdbab gave the folder, with `folders.settings`.
"""

import json

import openpyxl
import pytest

from common.data.load import load_dataset
from tests.data.folders import jsonl, row, settings, write, write_features

VIDS = "abc"


def by_video(**more):
    video = {"duration": 30, "timestamps": [[2, 9], [1, 5]], "sentences": ["sits", "eats"]}
    return json.dumps(dict.fromkeys(VIDS, video | more))


def glances(root):
    write(root / "train.json", by_video(glances=[3, 4]))
    write(root / "novel_word.json", by_video())


def uneven_glances(root):
    write(root / "train.json", by_video(glances=[3]))


def glance_in_rows(root):
    unclicked = [{k: x for k, x in row(v, v, glance=3).items() if k != "point"} for v in VIDS]
    write(root / "train.jsonl", jsonl(unclicked))


def goalstep(root):
    def video(vid):
        query = {"query": "sits", "clip_start_sec": 20, "clip_end_sec": 29}
        goal = {"annotation_uid": vid, "language_queries": [query]}
        clip = {"clip_uid": vid, "video_start_sec": 6, "video_end_sec": 30, "annotations": [goal]}
        return {"video_uid": vid, "clips": [clip]}

    write(root / "train.json", json.dumps({"videos": list(map(video, VIDS))}))


def label_studio(root):
    def marked(frame, origin, day):
        value = {"ranges": [{"start": frame, "end": frame}]}
        result = {"type": "timelinelabels", "value": value, "origin": origin}
        return {"result": [result], "updated_at": f"2026-01-0{day}"}

    marks = [marked(51, "manual", 1), marked(201, "prediction", 2)]
    data = {"query": "sits", "duration": 30, "fps": 10}
    tasks = [{"data": data | {"vid": vid}, "annotations": marks} for vid in VIDS]
    write(root / "train.json", json.dumps(tasks))


def workbook(root, second=None):
    book = openpyxl.Workbook()
    book.active.append(["vid", "query", "duration", "point"])
    for vid, point in zip(VIDS, [4, second, 5], strict=True):
        book.active.append([vid, "sits", 30, point])
    if not second:
        book.active.merge_cells("D2:D3")
    book.save(root / "train.xlsx")


def formula(root):
    workbook(root, "=D2+1")


FINGERPRINTS = {
    glances: "2d8e15393082524f",
    uneven_glances: "2d8e15393082524f",
    glance_in_rows: "0cd0a8c5d2f04e4c",
    goalstep: "935f64cffa54521a",
    label_studio: "bd4efc2ac4bd4a94",
    workbook: "5206be456bc8bb51",
    formula: "5206be456bc8bb51",
}


@pytest.mark.parametrize("write_train", FINGERPRINTS, ids=lambda each: each.__name__)
def test_a_stored_run_gets_the_data_that_it_had(tmp_path, messages, write_train):
    write_features(tmp_path / "features", VIDS)
    write_train(tmp_path)
    stored = FINGERPRINTS[write_train]
    assert load_dataset(settings(tmp_path), fingerprint=stored).fingerprint == stored
    assert "began without" in messages.text
