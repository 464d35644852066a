"""The forms that JSON comes in, and other names for the fields."""

import json

import pytest

from common.data.annotations.examples import read_splits
from common.data.annotations.names import parse_fields
from common.data.load import dataset_from_arrays
from common.data.types import Reading
from tests.data.folders import jsonl, load, noise, refusal, row, settings, write

LABELS = [
    ("a", 30, [2, 8.5], "opens a door"),
    ("a", 30, [9, 12], "sits"),
    ("b", 20, [1, 4], "eats"),
]
EXPECTED = [(vid, duration, (tuple(span),), query) for vid, duration, span, query in LABELS]


def rows(*names):
    return [dict(zip(names, label, strict=True)) for label in LABELS]


def keyed(items):
    return {str(number): item for number, item in enumerate(items, 5)}


def lists(spans, sentences, /, **more):
    return {
        "a": {"duration": 30, spans: [[2, 8.5], [9, 12]], sentences: ["opens a door", "sits"]}
        | more,
        "b": {"duration": 20, spans: [[1, 4]], sentences: ["eats"]},
    }


def steps(vid, **more):
    return [{"sentence": q, "start": x[0], "end": x[1]} | more for v, _, x, q in LABELS if v == vid]


OURS = rows("vid", "duration", "relevant_windows", "query")
FORMS = {
    "an array": OURS,
    "wrapped": {"annotations": OURS},
    "TVR": rows("vid_name", "duration", "ts", "desc"),
    "MAD": keyed(rows("movie", "movie_duration", "ext_timestamps", "sentence")),
    "CPL": LABELS,
    "TimeLens": lists("spans", "queries"),
    "wrapped and keyed": {"data": lists("timestamps", "sentences")},
    "listed videos": {
        "videos": [{"video_id": k, **x} for k, x in lists("spans", "queries").items()]
    },
    "rows by video": {"a": steps("a", duration=30), "b": steps("b", duration=20)},
    "rows in videos": {k: {"duration": x, "steps": steps(k)} for k, x in (("a", 30), ("b", 20))},
}


@pytest.fixture
def read(tmp_path):
    def read(content, fields="", name="a.json"):
        path = write(tmp_path / name, content if isinstance(content, str) else json.dumps(content))
        return read_splits({"train": path}, reading=Reading(fields=parse_fields(fields)))["train"]

    return read


def labels(examples):
    return [(e.vid, e.duration, e.windows, e.query) for e in examples]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_sentences(read, messages, form):
    assert labels(read(FORMS[form])) == EXPECTED
    assert labels(read(json.dumps(FORMS[form], indent=1), name="a.jsonl")) == EXPECTED
    assert "not read" not in messages.text


def test_lines_may_be_saved_as_json(read):
    assert labels(read(jsonl(OURS))) == EXPECTED


def test_a_key_is_the_qid_of_a_row_that_has_none(read, messages):
    assert [e.qid for e in read(FORMS["MAD"])] == [5, 6, 7]
    assert "read as vid=movie,query=sentence,duration=movie_duration," in messages.text
    assert [e.qid for e in read(keyed([row(9)]))] == [9]


def test_mads_extended_times_are_read_and_the_others_named(read, messages):
    assert (
        labels(read({k: {"timestamps": [0, 1]} | x for k, x in FORMS["MAD"].items()})) == EXPECTED
    )
    assert "not read: ['timestamps']" in messages.text


@pytest.mark.parametrize("name", ["glance", "glances", "points"])
def test_a_videos_points_are_read(read, name):
    examples = read(lists("timestamps", "sentences", **{name: [3, 10]}))
    assert [example.point for example in examples] == [3, 10, None]
    assert read([OURS[0] | {name: 3}])[0].point == 3


@pytest.mark.parametrize(
    ("content", "name", "fields"),
    [
        (rows("film", "secs", "at", "Said Aloud"), "a.json", "query=said aloud"),
        ([x | {"query": "other"} for x in rows("film", "secs", "at", "q")], "a.json", "query=q"),
        (
            "film,secs,at,q\n" + "".join(f'{v},{d},"{x}",{q}\n' for v, d, x, q in LABELS),
            "a.csv",
            "query=q",
        ),
    ],
)
def test_the_user_names_the_fields_that_we_do_not_know(read, content, name, fields):
    assert "data.fields" in refusal(read, content, "", name)
    fields += ", vid=film, duration=secs, relevant_windows=at"
    assert labels(read(content, fields, name)) == EXPECTED


def test_so_too_a_videos_lists_and_the_places_in_a_list(read):
    assert labels(read(lists("at", "said"), "query=said,relevant_windows=at")) == EXPECTED
    backwards = [label[::-1] for label in LABELS]
    assert "a list's places count from 1" in refusal(read, backwards)
    assert labels(read(backwards, "query=1,relevant_windows=2,duration=3,vid=4")) == EXPECTED


def test_a_mistyped_name_is_not_replaced_by_a_guess(read, messages):
    assert not any(e.windows for e in read(FORMS["TVR"], "relevant_windows=tz"))
    assert "has 'tz', which no row has" in messages.text


def test_the_config_names_fields_of_files_and_of_arrays(root):
    before = load(root).fingerprint
    write(root / "train.jsonl", (root / "train.jsonl").read_text().replace('"query"', '"said"'))
    assert load(root, fields="query=said").fingerprint == before
    assert load(root, fields="query=said,point=").splits["train"].examples[0].point is None
    given = {"train": [row(click=3)]}
    dataset = dataset_from_arrays(settings("", fields="point=click"), {"a": noise()}, given)
    assert dataset.splits["train"].examples[0].point == 3


@pytest.mark.parametrize(
    ("fields", "cause"),
    [("desc=query", "'desc' before a ="), ("query", "pairs such as"), ("vid=a,vid=b", "twice")],
)
def test_a_wrong_setting_is_refused(root, fields, cause):
    assert cause in refusal(load, root, fields=fields)


def test_a_file_in_our_names_has_no_others(read, messages):
    [example] = read("Timestamp,vid,query,duration,point\n1/5/2024,a,sits,30,4\n", name="a.csv")
    assert (example.windows, example.point) == ((), 4) and "['timestamp']" in messages.text


def test_a_videos_own_fields_are_not_its_sentences(read, messages):
    video = lists("timestamps", "sentences", qid=1, query="a search", start=5, end=6, spans=[])
    assert labels(read(video)) == EXPECTED
    assert "not read: ['end', 'qid', 'query', 'spans', 'start']" in messages.text


def test_every_field_that_is_not_read_is_named_once(read, messages):
    notes = {f"note{number}": 0 for number in range(9)}
    read({"version": 2, "data": [each | notes for each in OURS]})
    assert all(messages.text.count(repr(name)) == 1 for name in [*notes, "version"])


@pytest.mark.parametrize(
    ("content", "parts"),
    [
        ({"sits": {"a.mp4": {"v_duration": 9, "bounds": [1, 2]}}}, ["'sits'; and", "'bounds'"]),
        ({"project": {"pname": "x"}, "metadata": {"1": {"vid": "1", "z": [1, 2]}}}, ["'z'"]),
        (keyed(rows("film", "duration", "ts", "desc")), ["vid is missing", "'film'"]),
        (rows("vid", "secs", "ts", "query"), ["duration is missing", "'secs'"]),
        ({"train": OURS, "test": OURS}, ["not their videos", "'train', 'test'"]),
    ],
)
def test_an_unknown_form_gets_one_message_with_its_keys(read, content, parts):
    message = refusal(read, content)
    assert "\n" not in message and all(part in message for part in [*parts, "convert it"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([*OURS, 3], "row 4: expected an object"),
        ([*LABELS, ["c", 9]], "row 4: has 2 values"),
        ([*OURS, {"vid": "c", "duration": 9}], "row 4: the query is empty"),
        (FORMS["TimeLens"] | {"c": {}}, "video 'c': expected an object with a list"),
        (lists("spans", "queries", glances=[1]), "video 'a': glances must be a list of 2"),
    ],
)
def test_an_entry_unlike_the_others_is_a_fault(read, content, cause):
    assert cause in refusal(read, content)


def test_the_videos_length_goes_before_a_moments(read):
    content = [x | {"duration": 3} for x in rows("video_id", "video_duration", "ts", "caption")]
    assert [example.duration for example in read(content)] == [30, 30, 20]


def test_null_in_place_of_a_videos_points_is_none(read):
    examples = read(lists("timestamps", "sentences", glances=None))
    assert [example.points for example in examples] == [()] * 3


def test_a_field_that_is_spelled_twice_is_named(read, messages):
    assert read([OURS[0] | {"point": 3, "Point": 4}])[0].point == 4
    assert "not read: ['point_(repeated)']" in messages.text
