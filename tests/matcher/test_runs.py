"""Whole runs of the matcher, and the labels that they may read."""

import json
import re

import numpy as np
import pytest

from benchmarks import label_cost
from ccl_jax import labels
from common.config import load_config, overridden
from common.data.load import load_dataset
from common.errors import InputError
from common.nn.weights import FIXED
from common.reports import page
from common.reports.runs import read_folders, read_run
from common.runs import evaluation, experiment
from common.training.run import Hooks
from cotel_jax.best import fit_prior
from tests import tiny
from tests.data.folders import jsonl, write
from tests.reports.saved import write_run
from tests.runs.outputs import assert_close_runs, figures, losses, windows

pytestmark = pytest.mark.slow

both = pytest.mark.parametrize("method", list(tiny.METHODS))


@pytest.fixture
def train(data, tmp_path):
    def run(method, name="run", rows=None, hooks=None, **changes):
        root = tiny.write_folder(tmp_path / f"{name} data", rows) if rows else data
        config = tiny.config(method, root, **{"recipe": "best", **changes})
        experiment.train_and_evaluate(tiny.METHODS[method], config, tmp_path / name, hooks)
        return tmp_path / name

    return run


def examples(data):
    return load_dataset(tiny.config("ccl", data).data).splits["train"].examples


@pytest.mark.parametrize("name", ["custom", "ccl_custom"])
def test_a_custom_config_is_best_and_sizes_the_papers_recipe_on_its_own(name):
    best, paper = (load_config(f"configs/{name}.py", x) for x in ({}, {"recipe": "paper"}))
    assert (best.recipe, paper.recipe) == ("best", "paper")
    assert paper.train.epochs != best.train.epochs and paper.data.num_clips < best.data.num_clips


@pytest.mark.parametrize("name", ["custom", "ccl_custom"])
def test_it_learns_the_synthetic_set(name, tmp_path):
    changes = {"data.name": "demo", "data.num_clips": 24, "model.dim": 32, "train.epochs": 6}
    config = load_config(f"configs/{name}.py", changes)
    results = experiment.train_and_evaluate(tiny.METHODS[config.method], config, tmp_path)
    assert results["val"]["mIoU"] > 45  # The best fixed window gets about 15.


@both
def test_hidden_labels_change_nothing(method, train, data):
    """COTEL's training spans move. So do the spans and points of CCL's unlabelled videos."""
    rows, shown = tiny.make_rows(), labels.labelled_videos(examples(data), 0.5, 0)
    for row in rows["train"]:
        if method == "cotel":
            row["relevant_windows"] = [[0, 40]]
        elif row["vid"] not in shown:
            row.update(relevant_windows=[[30, 39]], point=31)
    assert figures(train(method, "changed", rows)) == figures(train(method))


def test_cotel_can_do_without_val_spans(train):
    def prior(name, rows=None, **changes):
        opened = evaluation.open_run(
            tiny.METHODS["cotel"], train("cotel", name, rows, **changes), {}
        )
        return opened.weights[0][FIXED]["prior"]

    wide, points_only = tiny.make_rows(), tiny.make_rows()
    for row, other in zip(wide["val"], points_only["val"], strict=True):
        row["relevant_windows"] = [[0, 40]]
        del other["relevant_windows"]
    assert prior("wide", wide)["intercept"] == 0
    assert prior("unread", wide, matching__val_spans=False) == prior("points", points_only)


@both
def test_a_resumed_run_is_the_unbroken_one(method, train):
    def stop(stage, epoch, score):
        if epoch == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(method, "stopped", hooks=Hooks(stop))
    assert figures(train(method, "stopped")) == figures(train(method))


@pytest.mark.parametrize("method", ["cotel", tiny.repeat("ccl")])
def test_four_devices_match_one(method, train, data, tmp_path):
    parallel = {"cotel": "pmap", "ccl": "jit"}[method]
    command = tiny.command(method, data, tmp_path / "four", recipe="best", train__parallel=parallel)
    tiny.finish(tiny.start(command, devices=4))
    assert_close_runs(tmp_path / "four", train(method))


@both
def test_the_work_directory_alone_gives_the_same_answers(method, train, data):
    folder = train(method)
    queries = [row["query"] for row in tiny.make_rows()["test"][:4]]
    # COTEL's answers do not depend on the other queries.
    queries = queries[:2] if method == "cotel" else queries
    lines = tiny.predict(method, folder, data / "features/test0.npy", 40, queries)
    answers = [json.loads(line)["pred_relevant_windows"][0] for line in lines]
    np.testing.assert_allclose(answers, windows(folder)[: len(queries)], atol=1e-3)


@both
def test_eval_takes_decoding_fields_and_keeps_the_runs_own_results(method, train, messages):
    folder, how = train(method), tiny.METHODS[method]
    before = figures(folder)
    other = evaluation.evaluate(how, folder, {"matching.prior": "false", "matching.evidence": 9})
    apart = folder / "eval-matching.prior=False-matching.evidence=9.0"
    assert json.loads((apart / "results.json").read_text()) == other
    assert "matching.prior is False and the run's was True" in messages.text
    assert figures(folder) == before and (windows(apart) != windows(folder)).any()
    with pytest.raises(InputError, match="matching.tau cannot change .* can: matching.prior"):
        evaluation.evaluate(how, folder, {"matching.tau": 9})


@both
def test_every_output_calls_it_the_matcher(method, train, capsys):
    """Also for a stored run, which did not record its recipe's title."""
    folder, title = train(method), tiny.METHODS[method].recipe("best").title
    texts = page.render(read_folders([folder])) | dict(enumerate(capsys.readouterr()))
    assert texts[0].startswith(f"{title}, ") and title.startswith("Matcher")
    assert all(title.lower() in texts[name].lower() for name in texts if name != 1)
    plain = (re.sub(r"base64,[^\"]*|/\S*", "", text) for text in texts.values())
    assert not [x for text in plain for x in re.findall("(?i)cotel|ccl|stage 1", text)]
    settings, record = read_run(folder).settings, json.loads((folder / "config.json").read_text())
    del record["recipe_info"], record["history"], record["train"]["schedule"]
    (folder / "config.json").write_text(json.dumps(record))
    assert (read_run(folder).recipe.title, read_run(folder).settings) == (title, settings)


def test_a_paragraph_of_200_sentences_and_bfloat16_work(train):
    rows = tiny.make_rows()
    for name in ("train", "test"):
        rows[name] += [{**rows[name][n % 4], "qid": f"{name} {n}"} for n in range(196)]
    folder = train("ccl", rows=rows, train__dtype="bfloat16", train__epochs=1)
    assert windows(folder).shape == (205, 3) and np.isfinite(losses(folder)).all()


def test_points_come_from_videos_without_spans(train, data):
    rows = examples(data)
    spanned = labels.labelled_videos(rows, 1 / 3, 0)
    for share, count in ((0, 0), (1 / 3, 3), (2 / 3, 6)):
        points = labels.visible_points(rows, share, 0)
        pointed = {row.vid for row, point in zip(rows, points, strict=True) if not np.isnan(point)}
        assert len(pointed) == count and not pointed & spanned
    assert (losses(train("ccl", "points", data__point_share=0.5)) != losses(train("ccl"))).all()
    with pytest.raises(InputError, match="needs recipe=best"):
        train("ccl", "paper", recipe="paper", data__point_share=0.5)


@pytest.mark.parametrize("recipe", ["best", "paper"])
def test_cotels_windows_are_ccls_pseudo_labels(recipe, train):
    file = train("cotel", "cotel") / "pseudo_labels.jsonl"
    for line, row in zip(tiny.read_lines(file), tiny.make_rows()["train"], strict=True):
        start, end, _ = line["pred_relevant_windows"][0]
        assert line["qid"] == row["qid"] and start - 2 <= row["point"] <= end + 2
    given = train("ccl", "given", recipe=recipe, data__pseudo_labels=str(file))
    assert losses(given)[-1] != losses(train("ccl", recipe=recipe))[-1]


def test_a_given_window_never_replaces_a_true_span(data, tmp_path):
    rows = examples(data)
    known = labels.visible_spans(rows, 0.5, 0)
    lines = [{"qid": row.qid, "pred_relevant_windows": [[10, 50]]} for row in rows]
    write(tmp_path / "given.jsonl", jsonl(lines))
    given = labels.with_given_spans(known, rows, str(tmp_path / "given.jsonl"))
    true = known.source == labels.Source.TRUTH
    assert (given.fraction == np.where(true[:, None], known.fraction, [0.25, 1])).all()
    assert set(given.source[~true]) == {labels.Source.HIGH}


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"query": "quite another matter"}, "are other sentences than"),
        ({"pred_relevant_windows": [[0.2, 0.5]]}, "fractions of the video"),
        ({"pred_relevant_windows": [[20, 900]]}, "far beyond their video"),
    ],
)
def test_doubtful_pseudo_labels_are_used_with_one_warning(
    change, warning, data, tmp_path, messages
):
    rows = examples(data)
    lines = [{"qid": row.qid, "pred_relevant_windows": [[10, 20]]} | change for row in rows]
    path = str(write(tmp_path / "given.jsonl", jsonl(lines)))
    config = tiny.config("ccl", data, data__pseudo_labels=path)
    labels.check_data(config, load_dataset(config.data))
    given = labels.with_given_spans(labels.visible_spans(rows, 0.5, 0), rows, path)
    assert labels.Source.NONE not in given.source and messages.text.count(warning) == 1


def test_pseudo_labels_with_no_qid_are_matched_by_their_sentence(data, tmp_path):
    rows = examples(data)
    known = labels.visible_spans(rows, 0.5, 0)
    place = np.flatnonzero(known.source == labels.Source.NONE)[-1]
    line = {"vid": f"v_{rows[place].vid}", "query": rows[place].query, "pred_windows": [10, 20]}
    given = labels.with_given_spans(
        known, rows, str(write(tmp_path / "a.json", json.dumps([line])))
    )
    assert np.flatnonzero(given.source != known.source).tolist() == [place]
    assert given.fraction[place].tolist() == [0.25, 0.5]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"qid": 999}, "999 is not a training sentence"),
        ({"vid": "other"}, "is not a training sentence of that video"),
        ({"pred_relevant_windows": [[50, 60]]}, "covers none of the video"),
    ],
)
def test_pseudo_labels_that_do_not_fit_are_refused(change, message, train, data, tmp_path):
    rows = examples(data)
    hidden = next(row for row in rows if row.vid not in labels.labelled_videos(rows, 0.5, 0))
    line = {"qid": hidden.qid, "pred_relevant_windows": [[1, 2]], **change}
    write(tmp_path / "given.jsonl", jsonl([line]))
    with pytest.raises(InputError, match=message):
        train("ccl", data__pseudo_labels=str(tmp_path / "given.jsonl"))


@pytest.mark.parametrize(("recipe", "field"), [("best", "loss.sigma"), ("paper", "matching.sigma")])
def test_a_field_of_the_other_recipe_is_named(recipe, field, data, messages):
    config = load_config("configs/custom.py", {"recipe": recipe, "data.root": data})
    experiment.describe(tiny.METHODS["cotel"], config)
    assert "does not read" not in messages.text
    experiment.describe(tiny.METHODS["cotel"], overridden(config, {field: 0.7}))
    assert f"recipe={recipe} does not read {field}" in messages.text


def test_a_span_costs_six_points(tmp_path):
    rows = ["state,data.labelled_share,data.point_share,test_mIoU", "failed,1,0,"]
    write(tmp_path / "trials.csv", "\n".join([*rows, "complete,0.5,1,30", "complete,0.5,1,40"]))
    line = label_cost.draw(label_cost.read_scores(tmp_path)).axes[0].lines[0]
    assert line.get_xydata().tolist() == [[3.5, 35]]


def test_changed_pseudo_labels_are_refused_on_resuming(train, tmp_path):
    def given(window):
        line = {"qid": 1, "vid": "train0.mp4", "pred_relevant_windows": [window]}
        return str(write(tmp_path / "given.jsonl", jsonl([line])))

    train("ccl", data__pseudo_labels=given([1, 2]))
    with pytest.raises(InputError, match="its pseudo labels differ"):
        train("ccl", data__pseudo_labels=given([1, 3]))


def test_a_lone_videos_spans_do_not_set_cotels_prior(tmp_path):
    def prior(name, window):
        rows = [row | {"relevant_windows": [window]} for row in tiny.make_rows()["train"][:4]]
        config = tiny.config("cotel", tiny.write_folder(tmp_path / name, {"train": rows}))
        return fit_prior(config, load_dataset(config.data), np.linspace(0.1, 0.9, 4))

    assert prior("wide", [0, 40]) == prior("narrow", [5, 6])


def test_unused_points_are_counted(tmp_path, messages):
    rows = tiny.make_rows()
    for row in rows["train"][4:]:
        del row["relevant_windows"]
    root = tiny.write_folder(tmp_path / "data", rows)
    config = tiny.config("ccl", root, recipe="best", data__labelled_share=1)
    for share in (0, 1):
        experiment.describe(tiny.METHODS["ccl"], overridden(config, {"data.point_share": share}))
    assert "0 are used, and 20 rows" in messages.text
    assert "20 are used, and 0 rows" in messages.text


def test_a_run_from_before_a_field_existed_is_a_seed_of_the_same_row(tmp_path):
    new, old = (write_run(tmp_path / x, "ccl_custom", {"recipe": "paper"}) for x in "ab")
    record = json.loads((old / "config.json").read_text())
    del record["matching"], record["data"]["point_share"], record["data"]["pseudo_labels"]
    (old / "config.json").write_text(json.dumps(record))
    assert read_run(old).settings == read_run(new).settings
