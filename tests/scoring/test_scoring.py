import dataclasses
import itertools
import json
import re

import numpy as np
import pytest

from common import evaluate
from common.data.types import Example
from common.runs.check import describe
from common.scoring import baselines
from common.scoring.predictions import prediction_lines, read_predictions
from tests.data.folders import jsonl, load, noise, predicted, refusal, row, write, write_set


def test_predictions_keep_their_precision_and_lose_their_padding(tmp_path):
    windows = np.array([[[0.1 + 0.2, 1 / 3, 0.5], [0, 1, -np.inf], [0, 1, np.nan]]])
    (line,) = prediction_lines([Example(7, "a", "é\u2028", 9.0)], windows)
    assert json.loads(line) == predicted(7, [0.1 + 0.2, 1 / 3, 0.5], vid="a", query="é\u2028")
    assert read_predictions(write(tmp_path / "p", line))[7].windows == ((0.1 + 0.2, 1 / 3),)


def test_the_command_prints_one_object_of_metrics(files, capsys, messages):
    miss = [20, 30, 0.9]
    truth = [[[0, 10]], [[0, 4], [10, 20]], [[0, 10]], [[0, 10]], [[9, 3]], [[0, 10]], None]
    predictions, annotations = files(
        [
            predicted("1", [10, 18, 0.1]),  # 0.8 with its second window
            predicted(0, [0, 5]),  # exactly 0.5, which is a hit
            predicted(2, *[miss] * 4, [0, 10, 0.1]),  # found at rank 5
            predicted(3, *[miss] * 5, [0, 10, 0.1]),  # found too late
            predicted(4, [3, 9, 1]),  # a reversed annotation counts, as a miss
            predicted(5),
            predicted(6, miss),
        ],
        [row(qid, relevant_windows=windows) for qid, windows in enumerate(truth)],
    )
    evaluate.main([f"--predictions={predictions}", f"--annotations={annotations}"])
    metrics = json.loads(capsys.readouterr().out)
    hits = {"R1@0.5": 2, "R1@0.7": 1, "R5@0.5": 3, "R5@0.7": 2, "mIoU": 1.3}
    assert {name: metrics[name] * 6 / 100 for name in hits} == pytest.approx(hits)
    assert (metrics["count"], metrics["unscored"]) == (6, 1)


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        (predicted(0), "line 2: qid 0 is repeated; it is first at line 1"),
        (predicted("other"), "predictions are missing for qid 'x7'"),
        (predicted("other"), "does not have qid 'other'"),
        (predicted("x7", vid="b"), "line 2: qid 'x7' is of video 'b' here"),
        (predicted("x7", [0, float("nan")]), "line 2: end is nan"),
        (predicted("x7", 5), "line 2: pred_relevant_windows is [[5]]"),
    ],
)
def test_bad_predictions_are_refused_by_name(files, second, expected):
    paths = files([predicted(0), second], [row(0), row("x7")])
    assert expected in refusal(evaluate.evaluate, *paths)


def test_the_command_exits_2_on_a_missing_file(tmp_path, capsys, messages):
    with pytest.raises(SystemExit) as exit:
        evaluate.main([f"--predictions={tmp_path}/p.jsonl", f"--annotations={tmp_path}/a.jsonl"])
    assert exit.value.code == 2 and "a.jsonl" in capsys.readouterr().err


def test_windows_rank_as_written_with_a_warning_if_scores_disagree(files, messages):
    metrics = evaluate.evaluate(*files([predicted(0, [20, 30, 0.1], [2, 8.5, 0.9])], [row()]))
    assert (metrics["R1@0.1"], metrics["R5@0.7"]) == (0, 100) and "do not fall" in messages.text


def plain_iou(example, fractions):
    start, end = (fraction * example.duration for fraction in fractions)
    return max(
        max(min(end, b) - max(start, a), 0) / (max(end, b) - min(start, a))
        for a, b in example.windows
    )


def test_baselines_equal_plain_loops(monkeypatch):
    monkeypatch.setattr(baselines, "PAIRS_AT_ONCE", 1000)
    rng = np.random.default_rng(0)
    examples = [
        Example(i, "v", "q", 9.0 + i, tuple(map(tuple, np.sort(rng.uniform(1, 7, (i % 3, 2))))))
        for i in range(18)
    ]
    scored = [example for example in examples if example.windows]
    grid = list(itertools.combinations(np.linspace(0, 1, 26), 2))
    ious = np.array([[plain_iou(example, window) for window in grid] for example in scored])
    best = baselines.best_fixed_window(examples)
    assert sum(plain_iou(example, best) for example in scored) >= ious.sum(axis=0).max()
    ceiling = baselines.ceiling(examples, np.array(grid))
    assert ceiling["mIoU"] == pytest.approx(100 * ious.max(axis=1).mean())
    assert ceiling["count"] == len(scored)


@pytest.mark.parametrize(
    ("train", "val", "expected"),
    [([[3, 9.3]], [[3, 6]], 50), (None, [[3, 15.6]], 100), (None, None, None)],
)
def test_the_fixed_window_is_fitted_on_train_or_else_val(tmp_path, train, val, expected):
    windows = {"train": train, "val": val, "test": [[3, 15.6]]}
    splits = {name: [row(vid=name, relevant_windows=w)] for name, w in windows.items()}
    dataset = load(write_set(tmp_path, **splits))
    metrics = baselines.fixed_window_metrics(dataset, "test")
    assert (metrics and round(metrics["mIoU"], 6)) == expected
    assert ("needs spans" in describe(dataset, np.array([[0, 1.0]]))) == (expected is None)


def test_check_describes_a_set(tmp_path):
    train = [row(0, relevant_windows=[[0, 15]]), row(1, "b", relevant_windows=None)]
    test = [row(2, "b", query="opens the red door", relevant_windows=[[0, 6]])]
    dataset = load(write_set(tmp_path, train=train, val=train[:1], test=test))
    text = re.sub(" +", " ", describe(dataset, np.array([[0, 0.25], [0.5, 1]])))
    for line in (
        "sentences 2 1 1",
        "with a span 1 1 1",
        "moment length, s 15.0 / 15.0 / 15.0 15.0 / 15.0 / 15.0 6.0 / 6.0 / 6.0",
        "word coverage 100.0% 100.0% 50.0%",
        "train and test: 1, such as b",
        "mIoU 100.0 40.0\n\nCeiling: the best of 2 proposals",
        "mIoU 50.0 80.0",
        "No-video baseline: a window from the sentence's words, fitted on train\n val test",
    ):
        assert line in text
    assert "Ceiling" not in describe(dataset, None)


def test_labels_are_clipped_and_counted_unless_asked_otherwise(files, messages, capsys):
    paths = files(
        [predicted(0, [17, 22])], [row(duration=20, relevant_windows=[[17, 22]], point=18)]
    )
    evaluate.main([f"--predictions={paths[0]}", f"--annotations={paths[1]}", "--unclipped"])
    printed = capsys.readouterr()
    assert json.loads(printed.out)["mIoU"] == 100 and not printed.err
    assert evaluate.evaluate(*paths)["mIoU"] == pytest.approx(60)
    assert "labels clipped to their video: 1. --unclipped" in capsys.readouterr().err


def test_the_rule_by_place_finds_how_paragraphs_share_their_videos():
    def paragraph(vid, count):
        """Even parts of the seconds from 10 to 90, of which the middle half is the moment."""
        middles, half = 10 + (np.arange(count) + 0.5) * 80 / count, 20 / count
        return [Example(0, vid, "", 100.0, ((x - half, x + half),)) for x in middles]

    unlabelled = dataclasses.replace(paragraph("b", 4)[0], windows=())
    rules = baselines.NoVideo.fit([*paragraph("a", 2), unlabelled, *paragraph("b", 4)[1:]])
    assert (rules.first, rules.last, rules.stretch) == (0.1, 0.9, 0.5)
    assert rules.scores(paragraph("c", 5))[baselines.BY_PLACE]["mIoU"] == pytest.approx(100)


@pytest.mark.parametrize(("videos", "is_learned"), [(30, True), (29, False)])
def test_a_common_place_in_a_paragraph_has_its_own_window(videos, is_learned):
    uneven = ((0.0, 10.0),), ((4.0, 90.0),)
    examples = [Example(0, str(n), "", 100.0, x) for n in range(videos) for x in uneven]
    rules = baselines.NoVideo.fit(examples)
    assert (rules.scores(examples)[baselines.BY_PLACE]["mIoU"] > 99) == is_learned
    longer = [Example(0, "new", "", 100.0, uneven[0])] * 3
    even = rules._replace(by_place=())
    assert rules.scores(longer) == even.scores(longer)


def test_check_counts_a_long_video_once(root):
    write(root / "test.jsonl", jsonl([row(3, "d", duration=600)]))
    np.save(root / "features/d.npy", noise(rows=240))
    dataset = load(root, own_rate=True, clip_seconds=7.5)
    assert len(dataset.clips) > 4 and describe(dataset, None).startswith("Features: 4 videos")
