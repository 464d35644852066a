"""Other people's prediction files: their forms, and whether they answer the annotations."""

import json

import pytest

from common import evaluate
from tests.data.folders import jsonl, predicted, refusal, row, write

SPANS = {"opens a door": [5, 15], "sits down": [30, 50], "eats": [10, 22], "drinks": [41, 55]}
TRUTH = [
    row(qid, "ab"[qid // 2], query=query, duration=60, relevant_windows=[span], point=None)
    for qid, (query, span) in enumerate(SPANS.items())
]


def answers(window=lambda start, end: [start, end, 0.9], **fields):
    return [
        predicted(x["qid"], window(*x["relevant_windows"][0]), vid=x["vid"], query=x["query"])
        | fields
        for x in TRUTH
    ]


def without(lines, *names):
    return [{name: x for name, x in line.items() if name not in names} for line in lines]


@pytest.fixture
def score(tmp_path):
    def score(content, truth=TRUTH, **options):
        path = write(tmp_path / "p.json", json.dumps(content, indent=1))
        return evaluate.evaluate(path, write(tmp_path / "a.jsonl", jsonl(truth)), **options)

    return score


@pytest.mark.parametrize(
    "content",
    [
        answers(),
        {"results": answers()},
        {qid: {"timestamp": [span]} for qid, span in enumerate(SPANS.values())},
        dict(enumerate(SPANS.values())),
        [{"qid": qid, "start": a, "end": b} for qid, (a, b) in enumerate(SPANS.values())],
        [line | {"vid": f"videos/v_{line['vid']}.mp4"} for line in answers()],
        [line | {"query": line["query"].upper() + "."} for line in answers()],
        without(answers(), "qid")[::-1],
    ],
)
def test_each_form_scores_the_same(score, messages, content):
    assert score(content)["mIoU"] == 100 and "not read" not in messages.text


def test_another_folders_video_is_another_video(score):
    truth = [each | {"vid": "day1/a"} for each in TRUTH]
    assert "of video 'day2/a' here" in refusal(score, answers(vid="day2/a"), truth)


def test_fields_are_named_by_the_user_or_to_the_user(score, messages):
    lines = [{"n": qid, "out": span, "text": ""} for qid, span in enumerate(SPANS.values())]
    assert "Its keys are 'n', 'out', 'text'" in refusal(score, lines)
    assert "needs its qid" in refusal(score, lines, fields="pred_relevant_windows=out")
    assert score(lines, fields="qid=n,pred_relevant_windows=out")["mIoU"] == 100
    assert messages.text.count("not read: ['text']") == 1


def test_the_truth_in_a_file_is_not_taken_for_its_answer(score):
    lines = [{"qid": n, "timestamps": x, "my_pred": [0, 3]} for n, x in enumerate(SPANS.values())]
    assert "'timestamps' and 'my_pred'" in refusal(score, lines)
    assert score(lines, fields="pred_relevant_windows=my_pred")["mIoU"] == 0
    assert "form is not known" in refusal(score, TRUTH)
    lines = [
        {"qid": n, "start": a, "end": b, "output": ""} for n, (a, b) in enumerate(SPANS.values())
    ]
    assert "'start' and 'output'" in refusal(score, lines)
    assert score(lines, fields="pred_start=start,pred_end=end")["mIoU"] == 100


def test_rows_that_were_sorted_after_predicting_do_not_meet_other_answers(score):
    lines = [x | {"qid": f"{x['vid']}_{x['qid'] % 2}"} for x in answers()]
    truth = without([TRUTH[place] for place in (0, 1, 3, 2)], "qid")
    assert "qid 'b_0' is 'eats' here, and 'drinks' in" in refusal(score, lines, truth)
    assert score(lines, truth, fields="qid=")["mIoU"] == 100


def test_a_similar_sentence_gets_a_warning_unless_it_is_another_rows(score, messages):
    assert score([x | {"query": f"When: {x['query']}"} for x in answers()])["mIoU"] == 100
    assert "worded otherwise than in the annotations: 4" in messages.text
    truth = [TRUTH[0], TRUTH[1] | {"query": "opens a window"}]
    assert "another sentence: 1" in refusal(score, answers(query="opens a window")[:2], truth)


def test_a_line_with_no_qid_needs_its_sentence_in_the_annotations(score):
    lines = without([*answers(), answers()[0]], "qid")
    assert "does not have the video and sentence of 'row 5'" in refusal(score, lines)


@pytest.mark.parametrize(
    ("window", "unit"),
    [
        (lambda start, end: [start / 60, end / 60, 0.9], "fractions of the video"),
        (lambda start, end: [start * 1000, end * 1000], "milliseconds"),
        (lambda start, end: [start * 25, end * 25], "look like frames"),
        (lambda start, end: [0.9, start, end], "[score, start, end]"),
    ],
)
def test_another_unit_is_refused_by_name(score, window, unit):
    assert unit in refusal(score, answers(window))


@pytest.mark.parametrize("window", [[0, 10, 50], [0, 60, 1], [20, 21], [0, 0]])
def test_a_poor_model_is_scored(score, window):
    assert score(answers(lambda start, end: window))["mIoU"] < 30


def test_windows_that_only_look_like_fractions_are_scored_with_the_flag(files, capsys):
    lines, truth = files(answers(lambda start, end: [0, 1]), TRUTH)
    assert "--in_seconds" in refusal(evaluate.evaluate, lines, truth)
    evaluate.main([f"--predictions={lines}", f"--annotations={truth}", "--in_seconds"])
    assert json.loads(capsys.readouterr().out)["mIoU"] == 0


def test_moments_that_are_in_the_first_second_need_no_flag(score, messages):
    truth = [*(each | {"relevant_windows": [[0, 1]]} for each in TRUTH[:3]), TRUTH[3]]
    assert score(answers(lambda start, end: [0, 1]), truth)["mIoU"] == 75 and not messages.text


@pytest.mark.parametrize(
    ("duration", "span", "window", "warning"),
    [
        (8, [2, 6], [0.25, 0.75], "fractions of the video"),
        (150, [120, 144], [80, 96], "hundredths of the video"),
        (60, [5, 15], [-15, -5], "reversed or empty: 20"),
    ],
)
def test_a_doubt_is_a_warning(score, messages, duration, span, window, warning):
    truth = [row(n, duration=duration, relevant_windows=[span], point=None) for n in range(20)]
    assert score([predicted(n, window) for n in range(20)], truth)["mIoU"] == 0
    assert warning in messages.text


def test_a_few_windows_beyond_their_video_are_counted(score, messages):
    assert score([*answers()[:3], predicted(3, [100, 120])])["mIoU"] == 75
    assert "far beyond their video: 1, first at row 4" in messages.text


def test_a_missing_query_is_a_miss_only_with_the_flag(score, files, capsys, messages):
    assert "qid 3. --allow_missing" in refusal(score, answers()[:3])
    assert "missing for qid 0" in refusal(score, [], allow_missing=True)
    lines, truth = files(answers()[:3], TRUTH)
    evaluate.main([f"--predictions={lines}", f"--annotations={truth}", "--allow_missing"])
    printed = json.loads(capsys.readouterr().out)
    assert [printed[name] for name in ("mIoU", "mAP", "count", "missing")] == [75, 75, 4, 1]


def test_saliency_alone_gets_the_highlight_metrics_alone(score, messages):
    truth = [each | {"relevant_clip_ids": [3], "saliency_scores": [[4]]} for each in TRUTH]
    lines = [{"qid": n, "pred_saliency_scores": [0, 0, 0, 1] + [0] * 26} for n in range(4)]
    assert score(lines, truth) == {"count": 4, "HIT@1": 100, "highlight_mAP": 100}
    assert not messages.text
    assert score(lines[:3], truth, allow_missing=True)["HIT@1"] == 75
    assert "no row has saliency labels" in refusal(score, lines)
    score([line | {"pred_saliency_scores": [0] * 60} for line in lines], truth)
    assert "one saliency score for each two seconds of their video: 4" in messages.text
