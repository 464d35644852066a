import json

import pytest

from common.data import parsing, types
from common.data.annotations import paragraphs
from common.data.annotations.examples import read_splits
from common.data.types import Example
from tests.data.folders import jsonl, refusal, row, write

CLEAN = [
    Example(7, "a", "opens a door", 3700.5, ((2.0, 3661.25),), 4.25),
    Example(8, "a", "sits, then reads", 3700.5),
]
HEADER = "qid,vid,query,duration,start,end,point\n"
CSV = HEADER + '7,a,opens a door,3700.5,2,3661.25,4.25\n8,a,"sits, then reads",3700.5,,,\n'
JSONL = jsonl(
    [
        row(7, duration=3700.5, relevant_windows=[[2, 3661.25]]),
        {"qid": 8, "vid": "a", "query": "sits, then reads", "duration": 3700.5},
    ]
)


@pytest.fixture
def read(tmp_path):
    def read(name, text, split="train", benchmark="custom"):
        return read_splits({split: write(tmp_path / name, text)}, benchmark)[split]

    return read


@pytest.mark.parametrize(("name", "text"), [("a.jsonl", JSONL), ("a.csv", CSV)])
@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n" + text.replace("\n", "\n \n"),
        lambda text: text.rstrip(),
        lambda text: text.replace("3700.5", '"3700.5"').replace("7,", '"7",'),
        lambda text: text.replace("7,", "7.0,"),
        lambda text: text.replace("3700.5", '"3,700.5"'),
        lambda text: text.replace("3661.25", '"1:01:01.25"').replace("4.25", '"0:04.25"'),
        lambda text: text.replace("opens a door", "  opens\u00a0a  door "),
        lambda text: text.replace("duration", " Duration"),
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, name, text, change):
    assert read(name, change(text)) == CLEAN


@pytest.mark.parametrize(
    "text",
    [
        "My labels\n\n" + CSV + ",,,,,,\n",
        HEADER.replace(",", ";")
        + "7;a;opens a door;3700,5;2;3661,25;4,25\n8;a;sits, then reads;3700,5;;;\n",
        CSV.replace(",", "\t").replace("\t ", ", "),
        ",vid,qid,query,duration,relevant_windows,point\n"
        '0,a,7,opens a door,3700.5,"[[2, 3661.25]]",4.25\n1,a,8,"sits, then reads",3700.5,,\n',
    ],
)
def test_tables_from_spreadsheets_and_pandas(read, text):
    assert read("a.csv", text) == CLEAN


def test_rows_are_numbered_within_their_video_when_no_row_has_a_qid(read):
    examples = read("a.csv", "vid,query,duration\na.mp4,x,9\nb,y,9\na.mp4,z,9\n")
    assert [example.qid for example in examples] == ["a_0", "b_0", "a_1"]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"query": "  "}, "query is empty"),
        ({"query": ["a"]}, "not text"),
        ({"query": "\ud83d"}, "half of a Unicode"),
        ({"query": "word " * (types.MAX_QUERY_WORDS + 1)}, "the limit is 1,000"),
        ({"qid": "0"}, "qid 0 is repeated; it is first at line 1"),
        ({"qid": None}, "qid is missing"),
        ({"vid": None}, "vid is missing"),
        ({"vid": "b", "duration": 0}, "duration is 0"),
        ({"duration": True}, "duration is True"),
        ({"duration": 10**400}, "not a time"),
        ({"duration": 90}, "90 s here and 30 s above"),
        ({"point": float("nan")}, "point is nan"),
        ({"point": -1}, "negative"),
        ({"point": 4250}, "another unit"),
        ({"point": "1,250"}, "could be 1.250 or 1250"),
        ({"point": "0:61"}, "not a time"),
        ({"relevant_windows": [[60, 255]]}, "far beyond the duration of video 'a', 30 s"),
        ({"relevant_windows": [[1, 2, 3]]}, "not [[start, end], ...]"),
        ({"relevant_windows": None, "start": 3}, "end is missing"),
        ({"start": 3, "end": 4}, "not both"),
        ({"relevant_windows": [[1, 2]] * (types.MAX_WINDOWS + 1)}, "the limit is 1,000"),
    ],
)
def test_a_bad_row_is_refused_with_its_place_and_cause(read, fields, cause):
    message = refusal(read, "a.jsonl", jsonl([row(0), {**row(1), **fields}]))
    assert "a.jsonl, line 2: " in message and cause in message


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.jsonl", JSONL[:-9], "line 2: cut-off or malformed"),
        ("a.jsonl", "[" * 100_000, "malformed JSON (nested too deeply"),
        ("a.jsonl", JSONL + "[" * 100_000, "line 3: malformed JSON"),
        ("a.jsonl", JSONL + "[1]", "line 3: each line must be one JSON object"),
        ("a.jsonl", "[1]", "It has no keys, and begins [1]"),
        ("a.jsonl", "\n", "has no rows"),
        ("a.jsonl", JSONL.replace("sits", "café").encode("cp1252"), "line 2: not UTF-8"),
        ("a.jsonl", "x" * (types.MAX_LINE_CHARACTERS + 1), "line 1: longer than the limit"),
        ("a.csv", CSV.encode("utf-16"), "line 1: not UTF-8"),
        ("a.csv", "vid;query;duration;point\na;x;1300,5;1.250\n", "line 2: the point in '1.250'"),
        ("a.csv", CSV[:-4], "line 3: cut off"),
        ("a.csv", CSV[:-20], "line 3: malformed CSV"),
        ("a.csv", CSV.replace("opens a", "opens, a"), "line 2: more cells"),
        ("a.csv", CSV.replace("query", "said"), "not found: query. It has 'qid', 'vid', 'said'"),
        ("a.csv", CSV.replace("point", "end"), "two columns named end"),
        ("a.json", JSONL[:-9], "line 2: cut-off or malformed"),
        ("a.json", '{"v": {}, "v": {}}', "'v' is given twice"),
        ("a.json", '{"v": {"sentences": ["a"], "timestamps": []}}', "video 'v': timestamps must"),
        ("a.json", '{"v": {"sentences": ["a"], "num_frames": 9, "fps": 0}}', "fps is 0"),
        ("a.txt", "AB 1 2##sits\n", "Charades_v1_train.csv"),
        ("a.xls", "", "ends in one of"),
        ("a.xlsx", CSV, "not an .xlsx workbook"),
        ("a.txt", "a\nb\n", "the header must name"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused(read, name, text, expected):
    message = refusal(read, name, text)
    assert name in message and expected in message


def test_a_json_file_past_its_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(parsing, "MAX_JSON_BYTES", 50)
    assert "larger than the limit" in refusal(read, "a.json", "{\n" + " \n" * 50 + "}")


def test_faults_of_several_files_come_in_one_message(tmp_path):
    train = write(tmp_path / "train.jsonl", jsonl([row(query="")]) + "{\n")
    val = write(tmp_path / "val.jsonl", jsonl(row(qid, point=999) for qid in range(10)))
    message = refusal(read_splits, {"train": train, "val": val})
    assert message.startswith("12 faults; the first 8:") and len(message.splitlines()) == 9
    for place in ("train.jsonl, line 1", "train.jsonl, line 2", "val.jsonl, line 6"):
        assert place in message


def test_a_wholly_wrong_file_is_not_read_to_its_end(read):
    assert refusal(read, "a.jsonl", "nonsense\n" * 5000).startswith("at least 200 faults")


def test_flaws_are_mended_and_counted_once(read, messages):
    windows = [[25, 31], [9, 3], [4, 4], [30.5, 31]]
    text = jsonl(row(i, relevant_windows=[w], point=w[0], note=1) for i, w in enumerate(windows))
    train = read("a.jsonl", text)
    assert [example.windows for example in train] == [((25, 30),), (), (), ()]
    assert [example.point for example in train] == [25, 9, 4, 30]
    (message,) = messages.messages
    for part in ("after the video, clipped: 2", "dropped: 3", "its edge: 1", "not read: ['note']"):
        assert part in message
    test = read("a.jsonl", text, "test")
    assert [example.windows[0] for example in test] == [(25, 30), (9, 3), (4, 4), (30, 30)]


def test_times_that_look_like_fractions_get_a_warning(read, messages):
    read("a.jsonl", jsonl([row(relevant_windows=[[0.1, 0.6]], point=0.3)]))
    assert "not fractions" in messages.text


def test_a_published_file_may_have_rare_slips_but_not_another_unit(read, messages):
    def release(slips):
        return jsonl(row(i, point=99 if i < slips else 4) for i in range(400))

    assert read("x_train_release.jsonl", release(2))[0].point == 30
    assert "far beyond the video, clipped: 2" in messages.text
    assert "another unit" in refusal(read, "x_train_release.jsonl", release(3))
    assert "another unit" in refusal(read, "train.jsonl", release(1))


@pytest.mark.parametrize("glance", [{}, {"glance": [15, 45, 25]}])
def test_tacos_is_in_frames_and_starts_a_paragraph_where_time_falls(read, glance):
    video = {"timestamps": [[10, 20], [40, 60], [20, 30]], "sentences": ["a", "b", "c"], **glance}
    examples = read("a.json", json.dumps({"s1.avi": {**video, "fps": 10, "num_frames": 80}}))
    assert [e.windows for e in examples] == [((1, 2),), ((4, 6),), ((2, 3),)]
    assert [e.point for e in examples] == ([1.5, 4.5, 2.5] if glance else [None] * 3)
    assert (examples[2].qid, examples[2].vid, examples[2].duration) == ("s1_2", "s1.avi", 8)
    assert paragraphs.group(examples) == [[0, 1], [2]]


def test_charades_sta_takes_lengths_from_its_table_and_is_put_in_time_order(read, tmp_path):
    write(tmp_path / "Charades_v1_train.csv", 'id,script,length\nAB,"x, y",30.5\nCD,z,12\n')
    examples = read("glance/a.txt", "AB 9 14##10.5##sits\nCD 1 2##eats\nAB 0 5##1##stands\n")
    assert examples == [
        Example("AB_1", "AB", "stands", 30.5, ((0, 5),), 1),
        Example("AB_0", "AB", "sits", 30.5, ((9, 14),), 10.5),
        Example("CD_0", "CD", "eats", 12, ((1, 2),)),
    ]
    message = refusal(read, "a.txt", "AB 9##sits\nEF 1 2##eats\n")
    assert "line 1: cut off" in message and "length of video 'EF'" in message


@pytest.mark.parametrize(("field", "order"), [("video_duration", "ba"), ("duration", "ab")])
def test_charades_cd_is_put_in_time_order_and_activitynet_is_not(read, field, order):
    video = {field: 20, "timestamps": [[8, 9], [1, 2]], "sentences": ["a", "b"]}
    assert "".join(e.query for e in read("a.json", json.dumps({"v": video}))) == order


@pytest.mark.parametrize(
    ("name", "benchmark", "qids", "groups"),
    [
        ("train.jsonl", "custom", [0, 1, 2], [[0, 2], [1]]),
        ("train.jsonl", "charades_sta", [2, 0, 1], [[0, 1], [2]]),
        ("charades_train_release.jsonl", "custom", [2, 0, 1], [[0, 1], [2]]),
        ("tacos_train_release.jsonl", "custom", [0, 2, 1], [[0], [1], [2]]),
    ],
)
def test_only_a_benchmark_has_its_rows_prepared(read, name, benchmark, qids, groups):
    text = jsonl([row(0, relevant_windows=[[3, 20]]), row(1, "b"), row(2)])
    examples = read(name, text, benchmark=benchmark)
    assert [example.qid for example in examples] == qids
    assert paragraphs.group(examples) == groups


def test_a_paragraph_id_is_local_to_its_video(read):
    ids = [("a", 1), ("b", 1), ("a", 2), ("a", "1")]
    examples = read("a.jsonl", jsonl(row(i, v, paragraph_id=p) for i, (v, p) in enumerate(ids)))
    assert paragraphs.group(examples) == [[0, 3], [1], [2]]


def test_a_paragraph_has_a_limit():
    longest = CLEAN[:1] * types.MAX_SENTENCES
    assert len(paragraphs.group(longest)) == 1
    assert "video 'a' has a paragraph of 1,001" in refusal(paragraphs.group, longest + CLEAN[:1])


@pytest.mark.parametrize(
    ("field", "benchmark", "order"),
    [("duration", "charades_sta", "ba"), ("video_duration", "activitynet", "ab")],
)
def test_a_stated_benchmark_wins_over_the_format(read, field, benchmark, order):
    video = {field: 20, "timestamps": [[8, 9], [1, 2]], "sentences": ["a", "b"]}
    examples = read("a.json", json.dumps({"v": video}), benchmark=benchmark)
    assert "".join(example.query for example in examples) == order
