"""Runs on other data than one labelled folder: another set to test on, several, or no labels."""

import dataclasses
import json
import shutil

import numpy as np
import pytest

from common import api, cli
from common.data.types import RATINGS
from common.evaluate import evaluate as score_files
from common.messages import log
from common.runs import evaluation, experiment, opening, workdir
from tests import tiny
from tests.data.folders import jsonl, refusal, write
from tests.runs.outputs import figures, windows
from tests.runs.test_stored import ARCHIVES

pytestmark = pytest.mark.slow

TEST = tiny.make_rows()["test"]
COTEL = pytest.mark.parametrize("method", ["cotel"], indirect=True)


def other_set(data, root, **splits):
    """These splits, on the features of `data`."""
    shutil.copytree(data / "features", root / "features")
    for name, rows in splits.items():
        write(root / f"{name}.jsonl", jsonl(rows))
    return root


def evaluated(method, folder, root=None, dataset=None, **flags):
    flags = {f"data.{name}": x for name, x in {"root": root, **flags}.items() if x is not None}
    return evaluation.evaluate_into(tiny.METHODS[method], folder, flags, dataset)


def saved(path):
    return json.loads(path.read_text())


@tiny.on("cotel paper", "cotel best", "ccl paper", "ccl best")
@pytest.mark.parametrize("split", ["test", "test_night", tiny.repeat("val")])
def test_a_folder_with_one_split(method, data, finished, copied, tmp_path, split, capsys):
    root = other_set(data, tmp_path / "other", **{split: TEST})
    results, folder = evaluated(method, copied, root)
    assert [name for name in results if not name.startswith("stage")] == [split]
    assert results[split] == pytest.approx(saved(finished / "results.json")["test"], abs=1e-3)
    assert folder.parent == copied and figures(copied) == figures(finished)
    assert saved(folder / "data.json")["root"] == str(root)
    assert saved(folder / "no_video.json") == saved(finished / "no_video.json")
    assert f", on other, {folder}" in capsys.readouterr().out


@COTEL
def test_another_set_may_have_its_own_names(method, data, finished, copied, tmp_path):
    rows = [{"said" if name == "query" else name: x for name, x in row.items()} for row in TEST]
    root = other_set(data, tmp_path / "other", night=rows)
    results, _ = evaluated(method, copied, root, files="test=night.jsonl", fields="query=said")
    assert results["test"] == pytest.approx(saved(finished / "results.json")["test"], abs=1e-3)

    record = saved(copied / "config.json")  # As of a run that chose a file which this set lacks.
    record["data"] |= {"files": "test=day.jsonl", "fields": "query=said"}
    write(copied / "config.json", json.dumps(record))
    (root / "night.jsonl").rename(root / "test.jsonl")
    assert evaluated(method, copied, root)[0]["test"] == results["test"]


@COTEL
def test_other_files_or_fields_do_not_pass_for_the_runs_own(method, train, tmp_path, messages):
    rows = tiny.make_rows() | {"test_night": TEST, "day": TEST[1:]}
    rows["train"][0] |= {"relevant_clip_ids": [1], "saliency_scores": [[4]]}
    root = tiny.write_folder(tmp_path / "data", rows)
    begun = {"root": root, "train__epochs": 1, "data__fields": "saliency_scores="}
    folder = train(**begun)
    before = saved(folder / "results.json")
    for change, part in (
        ({"data__fields": "saliency_scores=,point="}, "train annotations"),
        ({"data__fields": ""}, RATINGS),
        ({"data__files": "test=day.jsonl"}, "test annotations"),
    ):
        assert part in refusal(train, **begun | change)

    assert evaluated(method, folder, files="test=test.jsonl")[1] == folder
    results, apart = evaluated(method, folder, files="test_night=day.jsonl")
    assert apart.parent == folder and results["test_night"]["count"] == len(TEST) - 1
    assert saved(folder / "results.json")["test_night"] == before["test_night"]
    train(**begun, data__files="test_night=day.jsonl")
    assert "figures on test_night may be of other labels" in messages.text


@COTEL
def test_another_sets_train_need_not_be_usable(method, data, copied, tmp_path):
    train = [row | {"vid": "absent" + row["vid"]} for row in TEST]
    root = other_set(data, tmp_path / "other", train=train, test=TEST)
    assert list(evaluated(method, copied, root)[0]) == ["test"]
    for path in (root / "features").iterdir():
        np.save(path, np.load(path)[:, :5])
    assert "width is 5, but the checkpoint's is 6" in refusal(evaluated, method, copied, root)
    (root / "test.jsonl").unlink()
    assert "has only a training split" in refusal(evaluated, method, copied, root)


@COTEL
@pytest.mark.parametrize("splits", [["train"], ["train", "test"]])
def test_another_set_with_no_val_has_one_held_out(method, data, copied, tmp_path, splits):
    rows = tiny.make_rows()
    root = other_set(data, tmp_path / "other", **{name: rows[name] for name in splits})
    results, folder = evaluated(method, copied, root)
    assert list(results) == ["val", *splits[1:]]
    held = api.load_dataset(tiny.config(method, root).data).splits["val"].examples
    assert [x["qid"] for x in tiny.read_lines(folder / "truth_val.jsonl")] == [x.qid for x in held]


@pytest.mark.parametrize("method", ["ccl"], indirect=True)
def test_the_runs_own_val_chooses_the_stage(method, data, copied, tmp_path, monkeypatch):
    root, opened = other_set(data, tmp_path / "other", val=TEST), opening.open_with_stage
    for stage in (0, 1):
        monkeypatch.setattr(opening, "open_with_stage", lambda *x, n=stage: (opened(*x)[0], n))
        assert evaluated(method, copied, root)[0].get("stage", 2) == stage + 1


@COTEL
def test_arrays_are_read_with_the_runs_words(method, data, finished, copied):
    videos = {path.stem: np.load(path) for path in (data / "features").iterdir()}
    train = [row | {"query": "zebra"} for row in TEST]

    def made(splits, **changes):
        return api.dataset_from_arrays(tiny.config(method, "", **changes).data, videos, splits)

    for splits in ({"test": TEST}, {"train": train, "test": TEST}):
        results, folder = evaluated(method, copied, dataset=made(splits))
        assert list(results) == (["val", "test"] if "train" in splits else ["test"])
        np.testing.assert_allclose(windows(folder), windows(finished), atol=1e-3)
    only_further = evaluated(method, copied, dataset=made({"train": train, "test_x": TEST}))[0]
    assert only_further == {
        "val": pytest.approx(results["val"], abs=1e-3),
        "test_x": pytest.approx(results["test"], abs=1e-3),
    }
    training = tiny.METHODS[method], tiny.config(method, ""), copied / "new"
    assert "no train split" in refusal(
        api.train_and_evaluate, *training, dataset=made({"val": TEST})
    )
    coarse = made({"test": TEST}, data__num_clips=6)
    assert "has 6 clips a video" in refusal(evaluated, method, copied, dataset=coarse)


@COTEL
def test_word_vectors_are_looked_up_for_the_new_words(method, data, train, tmp_path, messages):
    root = shutil.copytree(data, tmp_path / "data")
    glove = write(root / "glove.txt", "opens 1 0\nsits 0 1\na 1 1\nrests 0 1\n")
    folder = train(root=root, data__word_vectors="glove.txt", train__epochs=1)
    rows = [row | {"query": row["query"].replace("sits", "rests")} for row in TEST]
    other = other_set(data, tmp_path / "other", test=rows)
    np.testing.assert_allclose(windows(evaluated(method, folder, other)[1]), windows(folder), 1e-4)
    assert "is gone" not in messages.text
    glove.unlink()
    assert not np.allclose(windows(evaluated(method, folder, other)[1]), windows(folder))
    assert f"{glove} is gone" in messages.text


@COTEL
def test_the_runs_text_features_never_pass_for_another_sets(method, data, train, tmp_path):
    def with_text(root, offset):
        (root / "text").mkdir()
        for row in (row for rows in tiny.make_rows().values() for row in rows):
            vectors = np.random.default_rng(row["qid"]).normal(size=(3, 2))
            np.save(root / f"text/qid{row['qid'] + offset}.npy", vectors)
        return root

    root = with_text(shutil.copytree(data, tmp_path / "data"), 0)
    folder = train(root=root, data__text_features=str(root / "text"), train__epochs=1)
    other = other_set(data, tmp_path / "other", test=[r | {"qid": r["qid"] - 1} for r in TEST])
    assert "--config.data.text_features" in refusal(evaluated, method, folder, other)
    _, apart = evaluated(method, folder, with_text(other, -1))
    np.testing.assert_allclose(windows(apart), windows(folder), 1e-4)


@COTEL
def test_nor_do_its_video_features(method, data, finished, copied, tmp_path):
    record = saved(copied / "config.json")
    record["data"]["features"] = str(data / "features")
    write(copied / "config.json", json.dumps(record))
    other = other_set(data, tmp_path / "other", test=TEST)
    np.save(other / "features/test0.npy", np.load(data / "features/val0.npy"))
    own = windows(evaluated(method, copied, other)[1])
    assert not np.allclose(own, windows(finished))
    (other / "features").rename(other / "clips")
    assert "--config.data.features" in refusal(evaluated, method, copied, other)
    np.testing.assert_array_equal(windows(evaluated(method, copied, other, features="")[1]), own)
    shutil.rmtree(other / "clips")
    np.testing.assert_allclose(
        windows(evaluated(method, copied, other)[1]), windows(finished), 1e-4
    )


@COTEL
@pytest.mark.parametrize("name", ["demo", "charades_sta"])
def test_the_runs_data_name_is_not_applied_to_another_set(method, data, copied, tmp_path, name):
    record = saved(copied / "config.json")
    record["data"]["name"] = name
    write(copied / "config.json", json.dumps(record))
    _, folder = evaluated(method, copied, other_set(data, tmp_path / "other", test=TEST[::-1]))
    qids = [row["qid"] for row in tiny.read_lines(folder / "truth_test.jsonl")]
    assert qids == [row["qid"] for row in TEST[::-1]]
    assert saved(folder / "data.json")["name"] == "custom"


@tiny.on("cotel paper", "cotel best", "ccl paper", "ccl best")
def test_a_run_on_two_folders(method, data, train, tmp_path, monkeypatch, capsys):
    for name in ("handlers", "level", "propagate"):  # The command replaces these.
        monkeypatch.setattr(log, name, getattr(log, name))
    (home := tmp_path / "x,y").mkdir()
    for name in "ab":
        shutil.copytree(data, home / name)
    for path in (home / "b/features").iterdir():
        np.save(path, np.load(path)[::-1])
    monkeypatch.chdir(home)
    folder = train(root="a,b", train__epochs=1)
    monkeypatch.chdir(tmp_path)
    cli.run_verb("train", [f"--workdir={folder}", "--config.train.epochs=2"])
    results, before = saved(folder / "results.json"), figures(folder)
    assert [results[x]["count"] for x in ("val", "test", "test_a", "test_b")] == [18, 18, 9, 9]
    each = [results[name]["mIoU"] for name in ("test_a", "test_b")]
    assert results["test"]["mIoU"] == pytest.approx(np.mean(each), abs=1e-3) != each[0]
    alone = score_files(folder / "predictions_test_b.jsonl", home / "b/test.jsonl")
    assert alone["mIoU"] == each[1]

    home = home.rename(tmp_path / "moved")
    assert evaluated(method, folder, [home / "a", home / "b"])[1] == folder
    assert figures(folder) == before
    assert evaluated(method, folder, home / "b")[0]["test"]["mIoU"] == pytest.approx(each[1], 1e-4)
    model = api.open_model(api.export(None, folder))
    video = model.open_features(home / "a/features/test0.npy", 40)
    answers = video.locate_all([row["query"] for row in TEST[:4]])
    np.testing.assert_allclose([x.windows[0] for x in answers], windows(folder)[:4], atol=1e-3)


def test_a_sweep_on_two_folders_with_a_list_of_columns(bench):
    second = shutil.copytree(bench.root, bench.home / "second")
    fixed = {"data.root": [str(bench.root), str(second)]}
    bench.define(f"fixed={fixed}, grid={{'data.columns': [[], ['duration', 'qid']]}}")
    rows = bench.work_here()
    assert [row.point.values["data.columns"] for row in rows] == ["", "duration,qid"]
    assert all({"test_data", "test_second"} <= row.results.keys() for row in rows)


@pytest.fixture
def unlabelled(tmp_path):
    rows = tiny.make_rows()
    rows["train"] = [row | {"point": None, "relevant_windows": None} for row in rows["train"]]
    return tiny.write_folder(tmp_path / "data", rows)


def test_each_shipped_recipe_refuses_training_rows_with_no_label(method, unlabelled, tmp_path):
    how = tiny.METHODS[method]
    for recipe in how.recipes:
        flags = {"recipe": recipe, "data.root": unlabelled}
        config = how.load_config(tiny.CONFIG_FILES[method], flags)
        assert "no training row in" in refusal(experiment.describe, how, config)
        assert "no training row in" in refusal(api.train_and_evaluate, how, config, tmp_path / "a")


@COTEL
def test_a_recipe_that_needs_no_labels_is_checked_and_scored(
    method, finished, unlabelled, tmp_path, capsys
):
    how = tiny.METHODS[method]
    weights = opening.open_run(how, finished, {}).weights
    changes = {"fit": lambda run: weights, "check_data": lambda config, dataset: None}
    how = how.with_recipe("weak", dataclasses.replace(how.recipe("paper"), **changes))
    config = tiny.config(method, unlabelled, recipe="weak")
    assert "needs training labels, and there are none" in experiment.describe(how, config)
    results = api.train_and_evaluate(how, config, tmp_path / "run")
    assert results == saved(finished / "results.json")
    assert saved(tmp_path / "run/no_video.json")["by_words"] is None
    assert "test, best fixed window" in capsys.readouterr().out


@COTEL
def test_changed_saliency_labels_stop_a_resume_where_they_were_recorded(method, train, tmp_path):
    def rated(score):
        rows = tiny.make_rows()
        rows["train"][0] |= {"relevant_clip_ids": [1], "saliency_scores": [[score]]}
        return tiny.write_folder(tmp_path / "data", rows)

    folder = train(root=rated(4), train__epochs=1)
    assert f"its {RATINGS} differ" in refusal(train, root=rated(3), train__epochs=1)
    record = workdir.read_record(folder)
    del record["data_parts"][RATINGS]
    write(folder / "config.json", json.dumps(record))
    assert RATINGS in workdir.read_record(train(root=rated(3), train__epochs=1))["data_parts"]


@COTEL
@pytest.mark.parametrize("value", [[1, 2], "high"])
def test_a_stored_run_still_ignores_the_field_points(method, tmp_path, value):
    shutil.unpack_archive(ARCHIVES[0], tmp_path, filter="data")
    folder, root = tmp_path / method, tmp_path / "data"
    for path in root.glob("*.jsonl"):
        write(path, jsonl(row | {"points": value} for row in tiny.read_lines(path)))
    before = windows(folder)
    assert evaluated(method, folder, root)[1] == folder
    np.testing.assert_allclose(windows(folder), before, atol=1e-3)
    longer = tiny.config(method, root, train__epochs=3)
    api.train_and_evaluate(tiny.METHODS[method], longer, folder)
    assert tiny.read_lines(folder / "metrics.jsonl")[-1]["epoch"] == 3
    assert "points" not in tiny.read_lines(folder / "truth_val.jsonl")[0]
