"""VSLNet's folder, and Ego4D NLQ's and YouCook2's own files."""

import json

import pytest

from common.data.annotations.examples import read_splits
from common.data.types import Example
from tests.data import checkouts
from tests.data.folders import load, refusal, write, write_features


def ego4d(clip, *queries):
    annotation = {"annotation_uid": f"u{clip}", "language_queries": list(queries)}
    times = {"video_start_sec": 100.0, "video_end_sec": 130.0}
    clips = [{"clip_uid": clip, **times, "annotations": [annotation]}]
    return json.dumps({"version": "2.0", "videos": [{"video_uid": "whole", "clips": clips}]})


def youcook(**subsets):
    steps = [{"segment": [2, 9], "id": 0, "sentence": "peel a pear"}]
    videos = {v: {"duration": 30, "subset": s, "annotations": steps} for v, s in subsets.items()}
    return json.dumps({"database": videos})


def test_vslnets_charades_equals_2d_tans(tmp_path):
    expected = load(checkouts.tan(tmp_path / "tan") / "data/Charades-STA").fingerprint
    top = checkouts.vslnet(tmp_path / "vslnet")
    for root in (top, top / "data", top / "data/dataset", top / "data/dataset/charades"):
        assert load(root, name="charades_sta").fingerprint == expected
    write(top / "data/dataset/charades/charades.json", '{"a": {"duration": 9}}')
    assert "no charades.json gives the length of video 'b'" in refusal(load, top)


def test_ego4d_is_read_by_clip_in_the_clips_own_time(tmp_path, messages):
    span = {"clip_start_sec": 2, "clip_end_sec": 9, "video_start_sec": 102, "video_end_sec": 109}
    asked = {"query": "Where is my hat?"}
    write(tmp_path / "annotations/nlq_train.json", ego4d("a", span, asked | span))
    write(tmp_path / "annotations/nlq_val.json", ego4d("b", asked | span))
    write(tmp_path / "annotations/nlq_test_unannotated.json", ego4d("c", {"query": ""}, asked))
    write_features(tmp_path / "features", "abc")
    train, val, test = (split.examples for split in load(tmp_path).splits.values())
    assert train == (Example("ua_1", "a", "Where is my hat?", 30, ((2, 9),), None, "ua"),)
    assert (val[0].qid, test[0].qid, test[0].windows) == ("ub_0", "uc_1", ())
    assert "nlq_train.json: queries with no text, left out: 1" in messages.text


def test_youcook_tests_on_its_validation_subset(tmp_path):
    text = youcook(a="training", b=" Validation", c="training")
    write(tmp_path / "youcookii_annotations_trainval.json", text)
    write_features(tmp_path / "features", "abc")
    train, val, test = (split.examples for split in load(tmp_path).splits.values())
    assert {train[0].vid, val[0].vid} == {"a", "c"}
    assert test == (Example("b_0", "b", "peel a pear", 30, ((2, 9),)),)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"videos": [{"clips": 1}]}', "a list of objects named clips"),
        ('{"videos": [{"clips": [{"clip_uid": "a"}]}]}', "clip 'a': video_start_sec is None"),
        (ego4d("a", {"query": "x", "clip_start_sec": 1}), "query ua_0: end is missing"),
        (youcook(a="training", b="other"), "video 'b': subset is 'other'"),
        (youcook(a="testing").replace("sentence", "x"), "'segment', 'id', 'x'"),
        (youcook(a="", b="").replace("sentence", "x", 1), "video 'a': expected one list"),
        (youcook(a="testing").replace("peel a pear", ""), "sentence 1: the query is empty"),
    ],
)
def test_faults_are_named(tmp_path, text, cause):
    assert cause in refusal(read_splits, {"train": write(tmp_path / "a.json", text)})


@pytest.mark.parametrize("vid", ["database", "videos"])
def test_a_video_may_have_any_name(tmp_path, vid):
    text = json.dumps({vid: {"duration": 9, "sentences": ["sits"]}})
    assert read_splits({"test": write(tmp_path / "a.json", text)})["test"][0].vid == vid


def test_goalsteps_clip_is_its_whole_video(tmp_path, messages):
    text = ego4d("whole", {"query": "stirs", "clip_start_sec": 120, "clip_end_sec": 129, "slot": 1})
    [example] = read_splits({"test": write(tmp_path / "a.json", text)})["test"]
    assert (example.duration, example.windows) == (130, ((120, 129),))
    assert "not read: ['slot', 'version']" in messages.text


def test_what_youcooks_file_has_beside_its_splits_is_named_once(tmp_path, messages):
    path = write(tmp_path / "a.json", youcook(a="training", b="validation", c="testing"))
    read_splits({"train": path, "test": path})
    assert messages.text.count("not read: ['id']") == messages.text.count("testing subset") == 1
