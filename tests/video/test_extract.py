"""cotel extract, and its output as a data folder."""

import errno
import json
import os
import shutil
import sys

import numpy as np
import pytest

from benchmarks import tiny_models
from common import evaluate, extract
from common.data.features import extraction
from common.runtime import files
from common.video import decoding, folders, listing
from tests.data.folders import jsonl, load, noise, refusal, write
from tests.video import films

ROWS = [
    {"qid": 0, "vid": "a.mp4", "query": "red screen", "relevant_windows": [[0, 2]]},
    {"qid": 1, "vid": "day 2/b", "query": "blue screen", "relevant_windows": [[0, 2]]},
]


@pytest.fixture(scope="module")
def extracted(tmp_path_factory, siglip):
    top = tmp_path_factory.mktemp("extracted")
    films.write_colours(top / "videos/a.mp4", ["red", "green", "blue"])
    films.write_colours(top / "videos/day 2/b.MOV", ["blue", "red"])
    write(top / "videos/._a.mp4", "left by macOS")
    write(top / "videos/notes.txt", "not a video")
    assert not folders.extract(top / "videos", top / "set/features", str(siglip), 1)
    return top


@pytest.fixture
def top(extracted, tmp_path):
    return shutil.copytree(extracted, tmp_path / "copy")


@pytest.fixture
def run(top, siglip, capsys, messages):
    def main(*flags, status=0):
        words = [str(top / "videos"), f"--out={top / 'set/features'}", f"--model={siglip}", *flags]
        try:
            extract.main(words)
        except SystemExit as stop:
            assert stop.code == status
        else:
            assert not status
        return capsys.readouterr().err

    return main


def state(top):
    found = (top / "set/features").rglob("*.npy*")
    return {path.name: (path.stat().st_ino, path.read_bytes()) for path in found}


def test_rows_follow_the_picture(extracted):
    a, b = (np.load(extracted / "set/features" / name) for name in ("a.npy", "day 2/b.npy"))
    assert (a.shape, b.shape, a.dtype) == ((6, tiny_models.DIM), (4, tiny_models.DIM), np.float16)
    assert list(np.linalg.norm(b[:, None] - a[::2], axis=-1).argmin(axis=1)) == [2, 2, 0, 0]


def test_finished_videos_are_skipped_and_broken_ones_named(top, run):
    before = state(top)
    write(top / "videos/0 broken.mp4", "not a video")
    for name in ("c.webm", "twin.mp4", "twin.avi"):
        films.write_colours(top / "videos" / name, ["green"])
    message = run(status=2)
    assert "1 extracted, 2 already there, 2 left out" in message
    assert "0 broken.mp4 cannot be read" in message and "twin.npy with twin.mp4" in message
    after = state(top)
    assert after.pop("c.npy") and after == before


def test_a_changed_video_replaces_nothing_until_its_features_are_deleted(top, run):
    before = state(top)
    films.write_colours(top / "videos/a.mp4", ["green"])
    assert "is not the file that" in run(status=2)
    assert state(top) == before
    (top / "set/features/a.npy").unlink()
    run()
    assert extraction.durations([top / "set/features"]) == {"a": 2, "day 2/b": 4}


def test_a_full_disk_leaves_no_half_file(top, run, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = state(top)
    films.write_colours(top / "videos/c.mp4", ["green"])
    monkeypatch.setattr(extraction, "write", fail)
    assert "No space left" in run(status=1)
    assert state(top) == before


def test_features_are_never_mixed(top, run, bert):
    before, out = state(top), top / "set/features"
    other = tiny_models.write_siglip(top / "other", seed=1)
    for flag, cause in (
        ("--fps=2", "cannot be mixed"),
        (f"--model={other}", "cannot be mixed"),
        (f"--model={bert}", "of type 'bert'"),
        ("--fps=nan", "--fps is nan"),
    ):
        assert cause in run(flag, status=2)
    with files.holding(out, folders.LOCK):
        assert "in use" in run(status=2)
    write(out / extraction.FILE, '{"version": 1}')
    assert "damaged" in run(status=2)
    (out / extraction.FILE).unlink()
    assert "unknown origin" in run(status=2)
    assert state(top) == before


def test_a_folder_without_videos_is_refused(tmp_path):
    assert "holds no videos" in refusal(folders.find_videos, tmp_path)
    assert "does not exist" in refusal(folders.find_videos, tmp_path / "none")


def test_a_missing_extra_names_its_install_command(run, monkeypatch):
    for name in ("folders", "decoding"):
        monkeypatch.delitem(sys.modules, f"common.video.{name}")
        monkeypatch.delattr(f"common.video.{name}")
    monkeypatch.setitem(sys.modules, "av", None)
    assert "pip install 'cotel-jax[video]'" in run(status=2)


@pytest.mark.parametrize("root", ["set", "set/features"])
def test_annotations_may_leave_durations_out(top, root, siglip):
    write(top / root / "train.jsonl", jsonl(ROWS))
    test = write(top / root / "test.csv", "qid,vid,query,start,end\n5,a,blue screen,4,6.5\n")
    dataset = load(top / root)
    examples = [e for split in dataset.splits.values() for e in split.examples]
    assert {(e.vid, e.duration) for e in examples} == {("a.mp4", 6), ("a", 6), ("day 2/b", 4)}
    assert (dataset.extractor.model, dataset.extractor.fps) == (str(siglip), 1)
    answers = write(top / "p.jsonl", json.dumps({"qid": 5, "pred_relevant_windows": [[4, 6]]}))
    assert evaluate.evaluate(answers, test)["mIoU"] == 100


def test_rows_that_do_not_fit_the_extraction_are_named(top, messages):
    def loaded(**fields):
        write(top / "set/train.jsonl", jsonl([ROWS[0] | fields, ROWS[1]]))
        return load(top / "set")

    assert "its features cover 6 s" in refusal(loaded, duration=60)
    assert "no video 'c' has been extracted" in refusal(loaded, vid="c")
    assert loaded() and "another length" not in messages.text
    np.save(top / "set/features/a.npy", noise(rows=9, dim=tiny_models.DIM))
    assert loaded() and "another length than was extracted, such as a.npy: 1" in messages.text
    np.save(top / "set/features/c.npy", noise(dim=tiny_models.DIM))
    assert loaded(vid="c", duration=6).extractor is None
    assert "does not list, such as c.npy" in messages.text


def test_a_copy_that_ends_during_extraction_leaves_no_half(top, run, monkeypatch):
    def finishing(path):
        extent = measure(path)
        path.write_bytes(whole)
        return extent

    whole = films.write_colours(top / "videos/c.ts", films.COLOURS).read_bytes()
    write(top / "videos/c.ts", whole[: len(whole) // 2])
    with monkeypatch.context() as patch:
        measure = decoding.measure
        patch.setattr(decoding, "measure", finishing)
        assert "c.ts changed while it was read" in run(status=2)
    assert "c.npy" not in state(top)
    run()
    assert extraction.durations([top / "set/features"])["c"] == 6


def test_a_middle_that_is_filled_in_later_is_noticed(top, run, monkeypatch):
    monkeypatch.setattr(listing, "HASHED_BYTES", 376)
    video = films.write_colours(top / "alone/c.ts", films.COLOURS)
    whole = video.read_bytes()
    write(video, whole[:9400] + bytes(940) + whole[10340:])
    out, model = top / "out", extraction.read(top / "set/features").extractor.model
    assert not folders.extract(video.parent, out, model, 1)
    before = video.stat()
    write(video, whole)
    os.utime(video, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "is not the file that" in folders.extract(video.parent, out, model, 1)[video]


@pytest.mark.parametrize("is_search", [False, True])
def test_copied_videos_are_read_once_more_and_not_extracted(top, run, monkeypatch, is_search):
    def look():
        found = folders.find_videos(top / "videos")
        return folders.update(found, top / "set/features", None, 1) if is_search else run()

    before, hashed = state(top), []
    monkeypatch.setattr(
        folders, "content_digest", lambda *x: hashed.append(x[0].name) or listing.content_digest(*x)
    )
    look()
    look()
    assert sorted(hashed) == ["a.mp4", "b.MOV"] and state(top) == before


def test_features_that_are_cut_off_or_of_another_length_are_named(top, run):
    out = top / "set/features"
    write(out / "day 2/b.npy", (out / "day 2/b.npy").read_bytes()[:-9])
    np.save(out / "a.npy", np.load(out / "a.npy")[:4])
    message = run(status=2)
    assert "a.npy, which has 4 rows, where 6 were" in message and "b.npy, which is empty" in message


def test_the_record_is_written_twice_for_any_number_of_videos(top, run, monkeypatch):
    def killed_here(path):
        if path.name == "g.npy":
            shutil.copytree(path.parent, top / "killed")
        return replacing(path)

    for name in "cdefg":
        shutil.copy(top / "videos/a.mp4", top / f"videos/{name}.mp4")
    replacing, written = files.replacing, []
    monkeypatch.setattr(files, "replacing", lambda x: written.append(x.name) or killed_here(x))
    run()
    assert written.count(extraction.FILE) == 2
    record = json.loads((top / "set/features" / extraction.FILE).read_text())
    assert len(record["videos"]) == 7 and not (top / "set/features" / extraction.JOURNAL).exists()

    monkeypatch.setattr(files, "replacing", replacing)
    with (top / "killed" / extraction.JOURNAL).open("a") as file:
        file.write('{"g.npy": {"dura')
    assert set(extraction.durations([top / "killed"])) == {"day 2/b", *"acdef"}
    assert "1 extracted, 6 already there" in run(f"--out={top}/killed")
    assert extraction.read(top / "killed") == extraction.read(top / "set/features")


def test_a_releases_record_is_kept_and_only_half_a_video_is_named(top, run):
    before, path = state(top), top / "set/features" / extraction.FILE
    record = json.loads(path.read_text())
    for video in record["videos"].values():
        del video["content"], video["stamp"]
    path.write_text(json.dumps(record))
    assert "0 extracted, 2 already there" in run()
    assert state(top) == before and json.loads(path.read_text()) == record
    record["videos"]["a.npy"]["duration"] = 3
    path.write_text(json.dumps(record))
    np.save(path.with_name("a.npy"), np.load(path.with_name("a.npy"))[:3])
    assert "a.mp4 is not the file that" in run(status=2)


def test_links_to_folders_are_followed_once_and_the_others_named(tmp_path, messages):
    top = tmp_path / "videos"
    for name in ("videos/real/a.mp4", "disk/b.mp4", "beside.mp4"):
        write(tmp_path / name, "")
    links = {"linked": "../disk", "alias": "real", "real/up": "..", "out": "..", "gone": "/no/such"}
    for name, target in links.items():
        (top / name).symlink_to(target)
    found = folders.find_videos(top)
    assert found == {"linked/b.npy": [top / "linked/b.mp4"], "real/a.npy": [top / "real/a.mp4"]}
    assert {x for x in links if f"{top / x} is passed over" in messages.text} == {*links} - {
        "linked"
    }
