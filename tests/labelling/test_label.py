"""cotel label. Its tasks have the form of an export, so the reader checks them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from common import label
from common.data.annotations.examples import read_splits
from common.data.features import extraction
from common.data.types import Extractor
from common.inference.predictor import open_model
from common.video import decoding, listing
from tests.data.folders import write
from tests.video import films


@pytest.fixture
def folder(tmp_path):
    films.write_colours(tmp_path / "my videos/a.mp4", ["red", "green"])
    films.write_colours(tmp_path / "my videos/day 2/b & c.webm", ["blue", "red"])
    return tmp_path / "my videos"


def run(folder, *flags, sentences=None):
    if sentences:
        (path := folder.parent / "sentences.csv").write_text(sentences, "utf-8")
        flags = (*flags, f"--sentences={path}")
    with_model = any("video_model" in flag for flag in flags)
    label.main([str(folder), *flags, *([] if with_model else ["--suggest=none"])])


def refused(capsys, folder, *flags, **more):
    with pytest.raises(SystemExit) as stop:
        run(folder, *flags, **more)
    assert stop.value.code == 2
    return capsys.readouterr().err


def tasks(folder, number=1):
    return json.loads((folder / f"label_studio/tasks_{number}.json").read_text())


def asked(folder, number=1):
    return [(task["data"]["vid"], task["data"]["query"]) for task in tasks(folder, number)]


def served(folder, task):
    return folder / "label_studio" / task["data"]["video"].removeprefix("/data/local-files/?d=")


def test_sentences_and_their_labels_come_back_from_the_tasks(folder, capsys):
    rows = "7,a.mp4,<b>red</b> & $video,p,0.5,2,1.2\n8,day 2/b & c,blue,,,,\n"
    run(folder, sentences=f"qid,vid,query,paragraph_id,start,end,point\n{rows}")
    examples = read_splits({"train": folder / "label_studio/tasks_1.json"})["train"]
    assert [(e.qid, e.vid, e.query, e.paragraph_id, e.windows, e.point) for e in examples] == [
        (7, "a", "<b>red</b> & $video", "p", ((0.5, 2.0),), 1.2),
        (8, "day 2/b & c", "blue", None, (), None),
    ]
    assert served(folder, tasks(folder)[1]).samefile(folder / "day 2/b & c.webm")
    printed = capsys.readouterr().out
    assert f"DOCUMENT_ROOT='{folder}/label_studio'" in printed
    assert str(folder / "train.json") in printed and "cotel extract" in printed
    assert "--config.data.text_encoder=google/siglip-base-patch16-224" in printed


def pasted(output):
    """The arguments that a shell gives to each command of the last line."""
    line = output.splitlines()[-1]
    script = f'cotel() {{ printf "%s\\t" "$@"; echo; return 2; }}; {line}'
    shown = subprocess.run(["sh", "-c", script], capture_output=True, text=True).stdout
    return [words.split("\t")[:-1] for words in shown.splitlines()]


def test_the_output_ends_with_a_whole_command(folder, capsys, monkeypatch):
    monkeypatch.chdir(folder.parent)
    monkeypatch.setattr(shutil, "which", lambda *_, **__: "/bin/cotel")
    folder = folder.rename(folder.with_name("Jo's $HOME; videos"))
    extract = ["extract", str(folder), f"--out={folder}/features"]
    train = ["train", "--config=configs/custom.py", f"--config.data.root={folder}"]
    run(Path(folder.name), "--query=red")
    default = "--config.data.text_encoder=google/siglip-base-patch16-224"
    assert pasted(capsys.readouterr().out) == [extract, [*train, default]]

    write(folder / "features/a.npy", "")
    record = extraction.Extraction(Extractor("/my model", "1", 2.5), {})
    extraction.write(folder / "features", record)
    train.append("--config.data.text_encoder=/my model")
    run(folder, "--query=red")
    assert pasted(capsys.readouterr().out) == [[*extract, "--model=/my model", "--fps=2.5"], train]

    for path in ("features/day 2/b & c.npy", "broken.mp4", "../runs/custom/config.json"):
        write(folder / path, "")
    monkeypatch.setattr(sys, "stderr", sys.stdout)  # As in a terminal.
    with pytest.raises(SystemExit, match="2"):
        run(folder, "--query=red")
    assert "broken.mp4 cannot be read" in (output := capsys.readouterr().out)
    assert pasted(output) == [[*train, "--workdir=runs/custom_2"]]


def test_what_the_commands_write_is_not_listed_as_other_files(folder, capsys):
    run(folder, "--query=red")
    own = "a.npy", "b.npy.partial", ".extraction.lock"
    for name in (*(f"features/{name}" for name in own), "hits.html", "answer.png"):
        write(folder / name, "")
    extraction.write(folder / "features", extraction.Extraction(Extractor("model", "1", 1), {}))
    write(folder / "features" / extraction.JOURNAL, "")
    listing.note_saved_clip(write(folder / "found/red.mp4", ""))
    write(folder / "camera.mxf", "")
    run(folder, "--query=green")
    assert asked(folder, 2) == [("a", "green"), ("day 2/b & c", "green")]
    assert "Files that are not taken for videos: 1 .mxf\n" in capsys.readouterr().err


def test_the_config_names_what_the_tasks_hold(folder):
    run(folder, "--frame_rate=4", sentences="vid,query,point\na,red,1\n")
    config, [task] = ElementTree.parse(folder / "label_studio/config.xml"), tasks(folder)
    video, control = config.find("Video").attrib, config.find("TimelineLabels").attrib
    [result] = task["annotations"][0]["result"]
    assert task["data"][video["frameRate"].removeprefix("$")] == 4
    assert (result["from_name"], result["to_name"]) == (control["name"], video["name"])
    assert result["value"] == {
        "ranges": [{"start": 5, "end": 5}],
        "timelinelabels": [config.find(".//Label").get("value")],
    }


def test_a_further_run_adds_only_what_is_new_and_overwrites_nothing(folder):
    run(folder, sentences="vid,query\na,red\n")
    (config := folder / "label_studio/config.xml").write_text("<View/>")
    for _ in range(2):
        run(folder, "--query=Red", sentences="vid,query\na,red\na,green\na,green\n")
    assert asked(folder) == [("a", "red")]
    assert asked(folder, 2) == [("a", "green"), ("a", "green"), ("day 2/b & c", "Red")]
    assert not (folder / "label_studio/tasks_3.json").exists()
    assert config.read_text() == "<View/>"


def test_a_further_run_mends_the_links_of_a_folder_that_moved(folder):
    run(folder, "--query=red")
    moved = folder.rename(folder.with_name("moved"))
    run(moved, "--query=red")
    assert served(moved, tasks(moved)[0]).samefile(moved / "a.mp4")


def test_videos_are_copied_where_links_cannot_be_made(folder, monkeypatch):
    def forbidden(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "symlink_to", forbidden)
    run(folder, "--query=red")
    assert served(folder, tasks(folder)[0]).read_bytes() == (folder / "a.mp4").read_bytes()


@pytest.mark.parametrize("name, start", [("old.avi", 0), ("tape.ts", 0), ("late.mp4", 3)])
def test_what_a_browser_cannot_play_from_zero_is_copied(folder, name, start):
    films.write_colours(folder / name, ["red", "green"], start=start)
    run(folder, sentences=f"vid,query\n{name},red\n")
    copy = served(folder, tasks(folder)[0])
    extent = decoding.measure(copy)
    assert not copy.is_symlink() and extent == pytest.approx((0, 4), abs=0.05)
    frames = decoding.frames_at(copy, extent, [1.9, 2.1])
    assert list(map(films.colour_of, frames)) == ["red", "green"]


def test_a_broken_or_replaced_video_is_named_and_the_rest_are_written(folder, capsys):
    run(folder, "--query=red")
    (folder / "broken.mp4").write_text("no video")
    films.write_colours(folder / "a.mp4", ["blue"])
    message = refused(capsys, folder, "--query=green")
    assert "broken.mp4 cannot be read" in message and "a.mp4 is not the file" in message
    assert asked(folder, 2) == [("day 2/b & c", "green")]


@pytest.mark.parametrize(
    "flags, sentences, cause",
    [
        ([], None, "give --sentences"),
        (["--query= "], None, "the query is empty"),
        (["--query=red", "--frame_rate=0"], None, "--frame_rate is 0"),
        (["--query=red", "--workdir=run"], None, "uses no model"),
        ([], "vid,query\nA,red\n", "has no video 'A'; it has 'a'"),
        ([], "vid,query\na,\n", "line 2: the query is empty"),
        ([], "vid,query\n", "has no rows"),
    ],
)
def test_bad_input_writes_nothing(folder, capsys, flags, sentences, cause):
    assert cause in refused(capsys, folder, *flags, sentences=sentences)
    assert not (folder / "label_studio").exists()


@pytest.mark.slow
def test_the_suggestion_is_the_models_answer_from_the_features_at_hand(folder, siglip):
    run(folder, "--query=red", f"--video_model={siglip}")
    video = open_model(None, str(siglip)).open_features(features := folder / "features/a.npy")
    start, end, _ = video.locate("red").windows[0]
    [point] = tasks(folder)[0]["predictions"][0]["result"][0]["value"]["ranges"]
    assert point["start"] == point["end"] == round(10 * (start + end) / 2) + 1
    assert read_splits({"train": folder / "label_studio/tasks_1.json"})["train"][0].point is None

    shutil.rmtree(folder / "label_studio")
    written = features.stat().st_mtime_ns
    run(folder, "--query=red", f"--video_model={siglip}", "--suggest=span")
    [span] = tasks(folder)[0]["predictions"][0]["result"][0]["value"]["ranges"]
    assert ((span["start"] - 1) / 10, span["end"] / 10) == pytest.approx((start, end), abs=0.051)
    assert features.stat().st_mtime_ns == written
