"""Rows that are not plain runs: prediction files, rules, evaluations, stages and further splits."""

import dataclasses
import json
import shutil
import statistics

import numpy as np
import pytest

from common.compat import reports
from common.errors import InputError
from common.evaluate import evaluate
from common.reports.groups import group_trials
from common.reports.queries import read_queries
from common.reports.render_text import as_text
from common.reports.runs import read_folders, read_run
from common.runs.results import DataName, truth_line
from common.runtime import files
from common.scoring.baselines import NoVideo
from common.scoring.metrics import Protocol
from common.scoring.word_prior import WordPrior
from tests.reports.pages import Page, records_of, refusal
from tests.reports.saved import (
    CHARADES,
    edit_json,
    make_examples,
    tables_of,
    write_answers,
    write_run,
)

TEST = make_examples(12)


def test_a_prediction_file_is_a_row_with_the_scores_of_evaluate(tmp_path):
    run, peer = write_run(tmp_path / "run"), write_answers(tmp_path / "peer.jsonl", TEST, 3)
    page = Page(peer, run, f"--baseline={run}")
    ours, theirs = page.records()
    assert page.path.parent == run and (theirs["name"], theirs["val_rank"]) == ("peer", "")
    expected = evaluate(peer, run / "truth_test.jsonl")
    assert expected["R5@0.5"] > expected["R1@0.5"]
    for name in expected.keys() - {"count"}:
        assert float(theirs[f"test_{name}"]) == pytest.approx(expected[name], abs=1e-4)
    low, mean, high = (float(theirs[f"difference{end}"]) for end in ("_low", "", "_high"))
    assert low < mean < high
    assert mean == pytest.approx(expected["mIoU"] - float(ours["test_mIoU"]), abs=2e-4)
    assert 0 < float(theirs["p_value"]) < 1 and theirs["baseline"] == "run"
    assert "peer against run" in page.text and "peer" in page.charts["Accuracy"]


def test_files_are_one_rows_seeds_and_one_on_val_gives_it_a_rank(tmp_path):
    run = write_run(tmp_path / "run")
    seeds = [write_answers(tmp_path / f"{n}.jsonl", TEST, 2, n) for n in range(3)]
    val = write_answers(tmp_path / "val.jsonl", make_examples(9), 0)
    found = records_of(tables_of(run, rows={"PRVG": [*seeds, val, seeds[0]], "Ours": [run]}))
    scores = [evaluate(path, run / "truth_test.jsonl")["mIoU"] for path in seeds]
    assert [(name, r["val_rank"], r["seeds"]) for name, r in found.items()] == [
        ("PRVG", "1", "3"),
        ("Ours", "2", "1"),
    ]
    assert float(found["PRVG"]["test_mIoU_sd"]) == pytest.approx(statistics.stdev(scores), abs=1e-4)


def test_files_and_annotations_need_no_run(tmp_path):
    rated = [dataclasses.replace(e, ratings=((e.qid % 3, (4, 2)),)) for e in TEST]
    files.write_lines(truth := tmp_path / "test.jsonl", map(truth_line, rated))
    a, b = (write_answers(tmp_path / f"{n}/answers.jsonl", TEST, n) for n in (1, 3))
    lines = map(json.loads, a.read_text().splitlines())
    files.write_lines(a, [json.dumps(x | {"pred_saliency_scores": [3, 1, 2]}) for x in lines])
    page = Page(a, f"--baseline={b}", f"--annotations={truth}", f"--out={tmp_path / 'new/out'}")
    first, second = page.records()
    assert (first["name"], second["name"], page.path.parent.name) == (str(a), str(b), "out")
    assert float(first["test_HIT@1"]) == pytest.approx(evaluate(a, truth)["HIT@1"], abs=1e-4) != 0
    assert float(first["difference"]) > 0 and second["test_HIT@1"] == ""
    assert "val rank" not in page.text and "no video" not in page.text  # Nothing is fitted on test.


@pytest.mark.parametrize(
    ("examples", "vid", "message"),
    [
        (TEST[2:], None, "Of the 12 test queries of data, it misses 2 (qid 0, 1)"),
        ([], None, "it misses 9 (qid 0, 1, 2, 3, 4, ...)"),
        (make_examples(13), None, "it adds 1"),
        (TEST, "v0", "it names another video for 9"),
    ],
)
def test_a_file_of_other_queries_is_refused_with_the_count(
    tmp_path, capsys, examples, vid, message
):
    run = write_run(tmp_path / "run", changes={"data.root": "data"})
    lines = [{"qid": e.qid, "vid": vid, "pred_relevant_windows": [[1, 2]]} for e in examples]
    files.write_lines(peer := tmp_path / "peer.jsonl", map(json.dumps, lines))
    assert message in refusal(capsys, run, peer) and not (run / "report.html").exists()


def test_missing_queries_are_misses_with_the_flag_and_are_counted(tmp_path, capsys):
    run, peer = write_run(tmp_path / "run"), tmp_path / "peer.json"
    files.write_json(peer, [{"qid": e.qid, "out": e.windows} for e in TEST[3:]])
    fields = "--fields=pred_relevant_windows=out"
    assert "--allow_missing counts" in refusal(capsys, run, peer, fields)
    [table] = tables_of(run, files=[peer], allow_missing=True, fields=fields.partition("=")[2])
    assert float(records_of([table])["peer"]["test_mIoU"]) == 75
    assert "no prediction in peer.json for 3 of 12 test queries" in " ".join(table.notes)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"pred_relevant_windows": [[1000, 3000]]}, "milliseconds"),
        ({"pred_relevant_windows": [[1, 3]], "query": "sits"}, "another sentence for 12"),
        ({"pred_saliency_scores": [1, 0]}, "only cotel score takes saliency alone"),
    ],
)
def test_a_file_that_would_pass_for_a_poor_model_is_refused(tmp_path, capsys, line, message):
    files.write_json(peer := tmp_path / "peer.json", [{"qid": e.qid} | line for e in TEST])
    assert message in refusal(capsys, write_run(tmp_path / "run"), peer)


def test_a_runs_own_file_is_never_taken_for_another_unit(tmp_path, capsys):
    run, poor = write_run(tmp_path / "run"), write_run(tmp_path / "poor")
    lines = [json.dumps({"qid": e.qid, "pred_relevant_windows": [[0, 0.001, 1]]}) for e in TEST]
    files.write_lines(own := poor / "predictions_test.jsonl", lines)
    files.write_lines(peer := tmp_path / "predictions_test.jsonl", lines)
    assert "--in_seconds" in refusal(capsys, run, peer)
    for tables in tables_of(run, files=[own]), tables_of(run, files=[peer], in_seconds=True):
        assert float(records_of(tables)["predictions_test"]["test_mIoU"]) < 0.1


def test_seeds_with_other_files_for_a_further_split_are_not_one_row(tmp_path):
    def run(seed, **further):
        splits = {"val": make_examples(9), "test": TEST, **further}
        return write_run(tmp_path / str(seed), changes={"seed": seed}, splits=splits)

    def seeds(runs):
        tables = group_trials(read_folders(runs))
        return [[sorted(x.config["seed"] for x in row.runs) for row in table] for table in tables]

    night, other = make_examples(6), make_examples(6, prefix="w")
    runs = run(0), run(1, test_night=night), run(2, test_night=night), run(3, test_night=other)
    assert seeds(runs[1:]) == [[[1, 2]], [[3]]]
    assert seeds(runs[:3]) == [[[0, 1, 2]]]


def test_a_file_that_fits_two_splits_needs_its_videos(tmp_path, capsys):
    run = write_run(tmp_path / "run", splits={"val": make_examples(12, prefix="w"), "test": TEST})
    assert "give each line its vid" in refusal(
        capsys, run, write_answers(tmp_path / "a.jsonl", TEST)
    )
    [table] = tables_of(run, files=[run / "predictions_val.jsonl"])
    assert table.rows[1].group.splits == ["val"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("peer.jsonl", "nothing to be scored against"),
        ("a --baseline=c", "The rows are: 'a', 'no video: best fixed window'"),
        ("a b --baseline=a --baseline=b", "a table can have only one"),
        ("a --baseline=val.jsonl", "'val' has no mIoU on the test split"),
        ("--row both a b", "differ in more than the seed"),
        ("a --row peer.jsonl", "--row needs a name"),
        ("a --row peer.jsonl val.jsonl", "--row needs a name"),
        ("a --columns=mIoU,R2", "'R2' is not one of"),
        ("a --strict --our_protocol", "give one or the other"),
        ("a --charts=png", "'png' is not one of pdf, svg"),
        ("a --label=a}b", "may hold only letters"),
        ("a --out=peer.jsonl", "cannot write"),
        ("a ~nobody-at-all", "does not exist"),
        ("eval-1", "needs its results.json"),
    ],
)
def test_a_request_that_cannot_work_is_one_message(
    tmp_path, monkeypatch, capsys, arguments, message
):
    write_run(tmp_path / "a"), write_run(tmp_path / "b", changes={"loss.tau": 0.3})
    write_answers(tmp_path / "peer.jsonl", TEST), write_answers(tmp_path / "val.jsonl", TEST[:9])
    (tmp_path / "eval-1").mkdir()
    monkeypatch.chdir(tmp_path)
    assert message in refusal(capsys, *arguments.split())


def test_the_rules_are_the_runs_own_or_are_fitted_on_val(tmp_path):
    run = write_run(tmp_path / "run")
    [table] = tables_of(run, with_rules=True)
    for name, expected in NoVideo.fit(make_examples(9)).scores(TEST).items():
        found = records_of([table])[f"no video: {name}"]
        assert float(found["test_mIoU"]) == pytest.approx(expected["mIoU"], abs=1e-4)
    assert "fitted on val's spans, as no run here has no_video.json" in " ".join(table.notes)

    files.write_json(run / "no_video.json", NoVideo((0, 1), 0, 1, 1)._asdict())
    [table] = tables_of(run, with_rules=True, baselines=["best fixed window"])
    whole = np.mean([100 * np.diff(e.windows[0]) / e.duration for e in TEST])
    assert table.rows[0].baseline.score("test", "mIoU").mean == pytest.approx(whole)
    assert list(records_of([table.without_rules()])) == ["run", "no video: best fixed window"]
    page = Page(run, "--rules")
    assert len(page.records()) == 3 and "fitted on train's spans" in page.text


def test_the_rule_by_words_comes_from_any_run_that_saved_it(tmp_path, capsys):
    old, new = write_run(tmp_path / "a"), write_run(tmp_path / "b", changes={"loss.tau": 0.3})
    released = {"window": [0, 1], "first": 0, "last": 1, "stretch": 1, "by_place": []}
    files.write_json(old / "no_video.json", released)
    assert len(records_of(tables_of(old, with_rules=True))) == 3

    words = WordPrior.fit(make_examples(30), make_examples(9))
    rules = NoVideo((0, 1), 0, 1, 1, by_words=words)
    files.write_json(new / "no_video.json", rules._asdict())
    found = records_of(tables_of(old, new, with_rules=True))
    for name, expected in rules.scores(TEST).items():
        figure = float(found[f"no video: {name}"]["test_mIoU"])
        assert figure == pytest.approx(expected["mIoU"], abs=1e-4)
    assert "no video: words of the sentence" in found

    for change in ({"usual": [0]}, {"words": {"a": [np.nan] * 8}}, {"words": []}, {"width": "x"}):
        files.write_json(new / "no_video.json", released | {"by_words": words._replace(**change)})
        assert "no_video.json is damaged" in refusal(capsys, str(new))
    files.write_json(old / "no_video.json", released | {"window": [0, np.inf]})
    assert "not finite" in refusal(capsys, str(old))


def test_evaluations_are_rows_of_their_own(tmp_path):
    runs = [write_run(tmp_path / f"seed{n}", changes={"seed": n}) for n in (0, 1)]
    other = {"val": make_examples(9, prefix="w"), "test": make_examples(6, prefix="w")}
    folders = [write_run(run / "eval-decoding.anchor=none", noise=(3, 3)) for run in runs]
    folders.append(write_run(runs[0] / "eval-0123456789ab", splits=other))
    for folder in folders:
        (folder / "config.json").unlink(), (folder / "metrics.jsonl").unlink()
    page = Page(*folders, *runs)
    assert [(r["name"], r["seeds"]) for r in page.records()] == [
        ("seed*", "2"),
        ("seed*/eval-decoding.anchor=none", "2"),
        ("seed0/eval-0123456789ab", "1"),
    ]
    assert "on other data (0123456789ab): 6 test queries" in page.text


def test_evaluations_on_a_test_split_alone_choose_nothing_on_it(tmp_path):
    folders, other = [], {"test": make_examples(6, prefix="w")}
    for seed, (on_val, on_other) in enumerate([(3, 0), (0, 3)]):
        run = write_run(tmp_path / f"seed{seed}", changes={"seed": seed}, noise=(on_val, 1))
        whole = write_run(
            tmp_path / f"whole{seed}", splits={"val": TEST} | other, noise=(1, on_other)
        )
        lacking = shutil.ignore_patterns("config.json", "metrics.jsonl", "*_val.*")
        folders.append(shutil.copytree(whole, run / "eval-0123456789ab", ignore=lacking))
        edit_json(folders[-1] / "results.json", lambda saved: {"test": saved["test"]})
        name = DataName("kitchens", "custom", "/data/kitchens", "0123456789ab")
        files.write_json(folders[-1] / "data.json", name._asdict())
    [table] = tables_of(*folders)
    [row] = table.rows
    assert row.rank is None and row.group.run.config["seed"] == 1
    page = Page(*folders, "--queries=0", "--rules")
    assert "on kitchens: 6 test queries" in page.text and "val rank" not in page.text
    means = [json.loads((x / "results.json").read_text())["test"]["mIoU"] for x in folders]
    assert means[0] > means[1]
    assert float(page.records()[0]["test_mIoU"]) == pytest.approx(np.mean(means), abs=1e-3)


def test_every_point_of_a_sentence_is_scored_and_drawn(tmp_path):
    examples = make_examples(3, spans=False)
    run = write_run(tmp_path / "run", splits={"val": examples}, noise=(0, 0))
    moved = [dataclasses.replace(e, point=27.0, later_points=(e.point,)) for e in examples]
    files.write_lines(run / "truth_val.jsonl", map(truth_line, moved))
    assert read_queries(run, "val").scores()["point_hit"].tolist() == [100] * 3
    [sentence] = reports.gallery(read_run(run), "val").best[0].sentences
    assert sentence.points == pytest.approx([90, 100 * examples[sentence.qid].point / 30])
    drawn = [
        found["style"]
        for _, found in Page(run).tags
        if found.get("class") == "point" and "style" in found
    ]
    assert drawn[:2] == [f"left:{round(point, 2)}%" for point in sentence.points]


def test_a_run_that_reports_its_first_stage(tmp_path):
    runs = [
        write_run(tmp_path / f"seed{n}", "ccl_custom", {"recipe": "paper", "seed": n})
        for n in (0, 1)
    ]
    before = [json.loads((run / "results.json").read_text()) for run in runs]
    lanes = reports.gallery(read_run(runs[0]), "test").best[0].sentences[0].lanes
    for kind in ("predictions_{}.jsonl", "saliency_{}.npy"):
        for split in ("val", "test"):
            (runs[0] / kind.format(split)).rename(runs[0] / kind.format(f"{split}_stage2"))
            (runs[0] / kind.format(f"{split}_stage1")).rename(runs[0] / kind.format(split))
    first, second = before[0]["stage1"], {split: before[0][split] for split in ("val", "test")}
    files.write_json(
        runs[0] / "results.json", first | {"stage1": first, "stage2": second, "stage": 1}
    )

    for protocol in (Protocol(), Protocol(strict=True)):
        [record] = records_of(tables := tables_of(*runs, protocol=protocol)).values()
        means = {
            "test": (first, before[1]),
            "stage1_test": (first, before[1]["stage1"]),
            "stage2_test": before,
        }
        for name, seeds in means.items():
            expected = statistics.fmean(seed["test"]["mIoU"] for seed in seeds)
            assert float(record[f"{name}_mIoU"]) == pytest.approx(expected, abs=1e-4)
        assert as_text(tables, []).count("1 of 2") == 2
    gallery = reports.gallery(read_run(runs[0]), "test")
    assert lanes in [s.lanes for video in gallery.best + gallery.worst for s in video.sentences]


def test_further_test_splits_stand_side_by_side(tmp_path):
    iid = make_examples(15, prefix="i")
    splits = {"val": make_examples(9), "test": TEST}
    new = write_run(tmp_path / "new", splits=splits | {"test_iid": iid})
    old = write_run(tmp_path / "old", changes={"loss.tau": 0.3}, splits=splits)
    peer = [write_answers(tmp_path / f"{len(e)}.jsonl", e, 3) for e in (TEST, iid)]
    [table] = tables_of(new, old, rows={"peer": peer}, baselines=["peer"])
    found, saved = records_of([table]), json.loads((new / "results.json").read_text())["test_iid"]
    gap = saved["mIoU"] - evaluate(peer[1], new / "truth_test_iid.jsonl")["mIoU"]
    assert float(found["new"]["test_iid_difference"]) == pytest.approx(gap, abs=1e-4)
    assert found["old"]["test_iid_mIoU"] == "" != found["new"]["test_iid_mIoU_low"]
    text = as_text([table], [])
    assert "test mIoU  test_iid R1@0.5" in text and f"{saved['R5@0.7']:.2f}" in text
    assert "may give one window" in text
    other = write_run(
        tmp_path / "other", changes={"loss.tau": 0.4}, splits=splits | {"test_iid": TEST}
    )
    assert len(tables_of(new, other)) == 2


def past_the_end(examples):
    return [
        dataclasses.replace(e, windows=((21.0, 30.0),), unclipped_windows=((21.0, 39.0),))
        if e.qid % 3 == 2
        else e
        for e in examples
    ]


def test_a_protocol_scores_every_row_again_and_is_named(tmp_path):
    splits = {"val": past_the_end(make_examples(9)), "test": past_the_end(TEST)}
    run = write_run(tmp_path / "run", splits=splits, noise=(0, 0))
    peer = shutil.copy(run / "predictions_test.jsonl", tmp_path / "peer.jsonl")
    for protocol, recall in (
        (Protocol(), 100),
        (Protocol(False), 100),
        (Protocol(False, True), 200 / 3),
    ):
        [table] = tables_of(
            run, files=[peer], protocol=protocol, baselines=["run"], metric="R1@0.5"
        )
        expected = evaluate(peer, run / "truth_test.jsonl", protocol=protocol)
        assert expected["R1@0.5"] == pytest.approx(recall) and str(protocol) in table.notes[0]
        assert [row.group.results("test") for row in table.rows] == [[pytest.approx(expected)]] * 2
        assert table.rows[1].difference("test", "R1@0.5") == (0, 0, 0, 1)
    assert table.ranked[0].val_score == pytest.approx(250 / 3)


def test_a_table_beside_a_paper_is_scored_by_its_protocol_and_the_others_by_ours(tmp_path):
    folders = write_run(tmp_path / "benchmark", **CHARADES), write_run(tmp_path / "other")
    peer = shutil.copy(folders[0] / "predictions_test.jsonl", tmp_path / "peer.jsonl")
    found = records_of(tables_of(*folders, files=[peer]))
    assert [found[name]["scored_with"] for name in ("benchmark", "peer", "other")] == [
        *[str(Protocol(strict=True))] * 2,
        str(Protocol()),
    ]
    assert Page(folders[0], "--our_protocol").records()[0]["scored_with"] == str(Protocol())


def test_an_evaluation_by_another_protocol_is_never_ranked_against_ours(tmp_path):
    splits = {"val": make_examples(9), "test": past_the_end(TEST)}
    run = write_run(tmp_path / "run", splits=splits, noise=(0, 0))
    other = shutil.copytree(run, run / "eval-unclipped", ignore=shutil.ignore_patterns("config*"))
    scores = evaluate(run / "predictions_test.jsonl", run / "truth_test.jsonl", unclipped=True)
    changes = {"test": scores, "protocol": dataclasses.asdict(Protocol(clipped=False))}
    edit_json(other / "results.json", lambda saved: saved | changes)
    [alone], [both] = tables_of(other), tables_of(run, other)
    assert alone.protocol == Protocol(clipped=False) and scores["mIoU"] < 90
    assert alone.ranked[0].score("test", "mIoU").mean == scores["mIoU"]
    assert [g.score("test", "mIoU").mean for g in both.ranked] == pytest.approx([100, 100])


def test_an_older_run_is_reported_but_cannot_be_unclipped(tmp_path):
    splits = {"val": make_examples(9), "test": past_the_end(TEST)}
    new = write_run(tmp_path / "new", splits=splits)
    splits["test"] = [dataclasses.replace(e, unclipped_windows=()) for e in splits["test"]]
    old = write_run(tmp_path / "old", changes={"loss.tau": 0.3}, splits=splits)
    edit_json(
        old / "results.json",
        lambda saved: {s: {m: x[m] for m in ("R1@0.5", "mIoU", "count")} for s, x in saved.items()},
    )
    [table] = tables_of(new, old, protocol=Protocol(strict=True))
    assert "get them from cotel eval" in as_text([table], [])
    with pytest.raises(InputError, match="test split was saved without the unclipped labels"):
        tables_of(old, protocol=Protocol(clipped=False))


def test_each_querys_part_in_r5_and_map_gives_back_the_results(tmp_path):
    run = write_run(tmp_path / "run")
    lines = write_answers(tmp_path / "peer.jsonl", TEST, 3).read_text().splitlines()[::-1]
    lines[0] = '{"qid": 0, "pred_relevant_windows": []}'
    files.write_lines(path := run / "predictions_test.jsonl", lines)
    expected = evaluate(path, run / "truth_test.jsonl")
    found = {name: x.mean() for name, x in read_queries(run, "test").ranking_scores().items()}
    assert len(found) == 7 and found == pytest.approx({name: expected[name] for name in found})
