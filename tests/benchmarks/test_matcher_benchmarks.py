import json

import numpy as np
import pytest

from benchmarks import beyond_position, moments, training_free
from common import api
from tests import tiny
from tests.matcher import shared


def test_every_sentence_keeps_its_video_and_words_in_the_one_test_split(tmp_path):
    dataset = api.load_dataset(shared.config("cotel", shared.write_folder(tmp_path)).data)

    def rows(*splits):
        return [
            row
            for split in splits
            for row in zip(split.examples, split.video, split.tokens.tolist(), strict=True)
        ]

    whole = training_free.with_all_as_test(dataset).splits["test"]
    assert rows(whole) == rows(*dataset.splits.values()) and len(whole.examples) == 40


@pytest.mark.slow
def test_the_first_and_last_rows_beyond_position_are_the_runs_own_figures(tmp_path, capsys):
    config = shared.config("cotel", shared.write_folder(tmp_path / "data"))
    beyond_position.compare(config, tmp_path, seeds=1)
    rows = [line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:]]
    for row, run in ((rows[0], "the_plain_cosine"), (rows[-1], "seed0")):
        test = json.loads((tmp_path / run / "results.json").read_text())["test"]
        assert [row[2], row[4]] == [f"{test[name]:.1f}" for name in ("mIoU", "swapped_mIoU")]


def test_joined_videos_have_their_spans_where_the_thing_shows(tmp_path):
    root = shared.write_folder(tmp_path)
    rows = [x for x in tiny.read_lines(root / "train.jsonl") if x["qid"] not in (1, 5)]
    counts = {}
    for kind, row, parts in moments.joins(rows):
        features, duration, true = moments.joined(parts, root / "features")
        assert row["query"] == "door" and duration == len(features)
        assert all((features[int(a) : int(b)] @ shared.THINGS[0] > 0.5).all() for a, b in true)
        counts[kind] = len(true)
    assert counts == {"once": 1, "twice": 2, "copied": 2}
    found = [(np.array([[0, 4], [8, 12]]), np.array([[0, 2]]))]
    assert moments.figures(found) == pytest.approx([0, 50, 100, 50])
