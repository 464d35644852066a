import json

import numpy as np
import pytest

from common.config import load_config
from common.data import layouts
from common.data.load import load_dataset
from tests.data import checkouts
from tests.data.folders import jsonl, load, noise, refusal, row, write, write_features


@pytest.mark.parametrize(
    ("checkout", "name", "folder"),
    [
        (checkouts.viga, "tacos", "data/tacos"),
        (checkouts.viga, "charades_sta", "data/charadessta"),
        (checkouts.viga, "activitynet", "data/activitynetcaptions"),
        (checkouts.tan, "tacos", "data/TACoS"),
        (checkouts.tan, "charades_sta", "data/Charades-STA"),
        (checkouts.tan, "activitynet", "data/ActivityNet"),
        (checkouts.lighthouse, "charades_sta", "data/charades"),
    ],
)
def test_another_projects_folder_loads_as_it_is(tmp_path, checkout, name, folder):
    checkout(tmp_path)
    dataset = load(tmp_path / folder, num_clips=12)
    test = dataset.splits["test"]
    assert list(dataset.splits) == ["train", "val", "test"]
    assert (test.examples[0].point is not None) == (checkout is checkouts.viga)
    np.testing.assert_array_equal(dataset.clips[test.video[0]], noise(3))
    for root in (tmp_path / folder, tmp_path / "data", tmp_path):
        assert load(root, name=name, num_clips=12).fingerprint == dataset.fingerprint


def test_charades_cd_tests_out_of_distribution(tmp_path):
    test = load(checkouts.charades_cd(tmp_path), name="charades_cd").splits["test"]
    assert [(e.vid, e.query) for e in test.examples] == [("d", "stands"), ("d", "sits")]


def test_cotels_config_for_charades_cd_reads_both_test_splits(tmp_path):
    moved = {"data.root": checkouts.charades_cd(tmp_path), "data.word_vectors": ""}
    config = load_config("configs/charades_cd.py", moved)
    assert (config.method, config.recipe) == ("cotel", "paper")
    assert list(load_dataset(config.data).all_splits) == ["train", "val", "test", "test_iid"]


def test_the_qvhighlights_config_reads_lighthouses_folder_and_prefers_test_labels(tmp_path):
    labels, features = tmp_path / "data/qvhighlight", tmp_path / "features/QVHighlight"
    rated = {"relevant_clip_ids": [1], "saliency_scores": [[4, 2, 3]]}
    for split in ("train", "val"):
        write(labels / f"highlight_{split}_release.jsonl", jsonl([row(**rated)]))
    unlabelled = row(relevant_windows=None, point=None)
    write(labels / "highlight_test_release.jsonl", jsonl([unlabelled]))
    for kind, name in (("clip", "a"), ("slowfast", "a"), ("clip_text", "qid0")):
        write_features(features / kind, [name])
    data = load_config("configs/qvhighlights.py", {"data.root": tmp_path}).data
    dataset = load_dataset(data)
    assert dataset.clips.shape == (1, 75, 12) and not dataset.splits["test"].examples[0].windows
    write(labels / "highlight_test_with_gt.jsonl", jsonl([row(**rated)]))
    assert load_dataset(data).splits["test"].examples[0].ratings == ((1, (4, 2, 3)),)


def test_several_kinds_of_features_need_a_choice(tmp_path, monkeypatch):
    checkouts.lighthouse(tmp_path)
    write_features(tmp_path / "features/Charades/slowfast", "abcd", dim=2)
    monkeypatch.chdir(tmp_path / "data/charades")
    assert "features: clip, slowfast. Choose with --config.data.features" in refusal(load, ".")
    dataset = load(".", features="clip,slowfast", text_features="clip_text")
    assert dataset.clips.shape[2] == 8 and dataset.lexicon.vectors.shape[1] == 3


def test_several_sets_or_several_files_for_a_split_need_a_choice(tmp_path, root):
    message = refusal(load, checkouts.viga(tmp_path / "viga"))
    assert "several sets" in message and "charadessta" in message and "tacos" in message
    write(root / "val.csv", "")
    assert "val.jsonl could each be the val split" in refusal(load, root)


@pytest.mark.parametrize("name", layouts.PUBLISHED_FILES)
def test_missing_data_gets_one_message_with_every_file_and_source(tmp_path, name):
    message = refusal(load, tmp_path / "absent", name=name, word_vectors="data/vectors.txt")
    assert "absent, which does not exist" in message and "go at data/vectors.txt" in message
    assert "nlp.stanford.edu" in message
    assert all(
        files in message and source in message for files, source in layouts.PUBLISHED_FILES[name]
    )


@pytest.mark.parametrize(
    ("folder", "name", "command"),
    [
        ("data/tacos", "tacos", "tacos"),
        ("my sets", "tacos", "tacos '--out=my sets'"),
        ("data/cooking", "custom", "cooking"),
        ("sets/cooking", "custom", "cooking --out=sets/cooking"),
    ],
)
def test_missing_data_names_the_download_command(tmp_path, monkeypatch, folder, name, command):
    monkeypatch.chdir(tmp_path)
    assert f"cotel download {command}\n" in refusal(load, folder, name=name)


def test_missing_word_vectors_name_the_download_command(root, monkeypatch):
    monkeypatch.chdir(root)
    message = refusal(load, root, word_vectors="data/glove.840B.300d.txt")
    assert "cotel download glove gets" in message and "download the set" not in message


def test_missing_features_say_where_they_are_published(tmp_path):
    root = checkouts.tan(tmp_path) / "data/TACoS"
    (root / "tall_c3d_features.hdf5").unlink()
    message = refusal(load, root, name="tacos")
    assert "holds no video features" in message and "2D-TAN" in message
    assert "data.features is c3d, which does not exist" in refusal(load, root, features="c3d")


def by_video(vid, **more):
    video = {"duration": 30, "timestamps": [[2, 9]], "sentences": ["sits"]}
    return json.dumps(dict.fromkeys(vid, video | more))


def vids(dataset):
    return {name: "".join(e.vid for e in x.examples) for name, x in dataset.all_splits.items()}


@pytest.mark.parametrize(
    ("name", "folder", "train", "test"),
    [
        ("charades_sta", "dataset/Charades_STA", "glance_charades_train", "charades_test"),
        ("tacos", "dataset/TACoS", "glance_train", "test"),
        ("activitynet", "data/activitynet", "train_data", "test_data"),
    ],
)
def test_d3gs_and_cpls_files_load_under_their_own_names(tmp_path, name, folder, train, test):
    write(tmp_path / folder / f"{train}.json", by_video("ab", glances=[3]))
    write(tmp_path / folder / f"{test}.json", by_video("c"))
    write_features(tmp_path / folder / "features", "abc")
    dataset = load(tmp_path / folder)
    assert list(vids(dataset)) == ["train", "val", "test"] and vids(dataset)["test"] == "c"
    assert dataset.splits["train"].examples[0].point == 3
    assert vids(load(tmp_path, name=name)) == vids(dataset)


@pytest.fixture
def charades_cg(tmp_path):
    files = ("train", "val", "test_trivial", "novel_composition", "novel_word")
    for name, vid in zip(files, "abcde", strict=True):
        write(tmp_path / f"{name}.json", by_video(vid))
    write_features(tmp_path / "features", "abcde")
    return tmp_path


def test_charades_cg_has_three_test_splits(charades_cg, messages):
    tests = {"test_novel_composition": "d", "test_novel_word": "e", "test_trivial": "c"}
    assert vids(load(charades_cg)) == {"train": "a", "val": "b", **tests}
    write(charades_cg / "test_novel_word.json", by_video("c"))
    assert vids(load(charades_cg))["test_novel_word"] == "c"
    assert f"not read: {charades_cg / 'novel_word.json'}" in messages.text


def test_the_config_chooses_any_splits_file(charades_cg, messages):
    (charades_cg / "train.json").rename(charades_cg / "first.json")
    assert "first.json" in refusal(load, charades_cg)
    write(charades_cg / "val.csv", "")
    files = "train=first.json, val=val.json, test=test_trivial.json, test_word=novel_word.json"
    dataset = load(charades_cg, files=files + ",test_novel_composition=")
    assert vids(dataset) == {"train": "a", "val": "b", "test": "c", "test_word": "e"}
    assert "novel_composition.json" in messages.text.partition("not read")[2]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ("test=absent.json", "absent.json does not exist"),
        ("novel=val.jsonl", "not train, val, test or test_name"),
        ("test=../set/val.jsonl", "within data.root"),
        ("val.jsonl", "pairs such as"),
    ],
)
def test_a_wrong_choice_of_files_is_refused(root, files, cause):
    assert cause in refusal(load, root, files=files)


def test_suffixes_of_the_feature_files_are_offered_as_kinds(root):
    for suffix, dim in (("rgb", 6), ("flow", 2), ("fps", 1), ("timestamps_ms", 1)):
        write_features(root / "i3d", [f"{vid}_{suffix}" for vid in "abcd"], dim=dim)
    kinds = f"{root}/i3d/VID_flow.npy, {root}/i3d/VID_rgb.npy"
    assert f"kinds of features: {kinds}. Choose" in refusal(load, root, features="i3d")
    assert load(root, features="i3d/VID_rgb.npy").fingerprint == load(root).fingerprint
    assert load(root, features=kinds).clips.shape[2] == 8
    (root / "i3d/d_rgb.npy").unlink()
    assert "'d_rgb.npy' is missing" in refusal(load, root, features=kinds)
