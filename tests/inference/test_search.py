"""Searching a folder."""

import errno
import json
import shutil

import numpy as np
import pytest

from benchmarks import search_speed, tiny_models
from common import api, search
from common.inference import presence
from common.pretrained.encoders import FrameEncoder
from common.runs import experiment
from common.runtime import files
from common.video import decoding, folders
from tests import tiny
from tests.data.folders import refusal, write
from tests.video import films


@pytest.fixture
def run(capsys, messages):
    """The command's lines or, where it is to fail, those and its standard error."""

    def run(*flags, fails=False):
        if fails:
            with pytest.raises(SystemExit, match="2"):
                search.main(list(map(str, flags)))
        else:
            search.main(list(map(str, flags)))
        out, run.err = capsys.readouterr()
        return [json.loads(line) for line in out.splitlines()]

    return run


@pytest.fixture
def videos(tmp_path):
    for name, colour in (("a.mp4", "red"), ("day 2/b.mkv", "green"), ("c.mp4", "blue")):
        films.write_colours(tmp_path / "videos" / name, [colour], 3)
    return tmp_path / "videos"


def vids(lines):
    return sorted(line["vid"] for line in lines)


def test_the_videos_with_the_moment_come_first(tmp_path, run, monkeypatch):
    monkeypatch.setattr(presence, "BLOCK_ROWS", 40)
    rng, axes = np.random.default_rng(0), np.eye(16, dtype=np.float32)
    moments = {3: (0, 9), 7: (0, 1), 8: (1, 9)}  # A video's sentence, and how clearly it shows.
    (folder := tmp_path / "features").mkdir()
    for number in range(9):
        rows = axes[15] + rng.normal(0, 0.05, (60 + 9 * number, 16))
        if number in moments:
            rows[20:40] += axes[moments[number][0]] * moments[number][1]
        np.save(folder / f"{number}.npy", rows)
    flags = ["--top=2", "--fps=2"]
    for number in range(2):
        np.save(tmp_path / f"q{number}.npy", axes[number])
        flags += [f"--query=q{number}", f"--query_features={tmp_path}/q{number}.npy"]
    lines = run(folder, *flags)
    assert [(x["qid"], x["vid"]) for x in lines[:3]] == [(0, "3"), (0, "7"), (1, "8")]
    assert len(lines) == 4 and lines[3]["presence"] < 0.2 < lines[1]["presence"]
    np.testing.assert_allclose(lines[0]["pred_relevant_windows"][0][:2], [10, 20], atol=2)

    np.save(folder / "0.npy", np.ones((9, 5)))
    write(folder / "1.npy", "text")
    assert run(folder, *flags, fails=True)[:3] == lines[:3]
    assert "0.npy is 5 wide" in run.err and "files left out: 2" in run.err
    assert not run(folder, "--query=a", fails=True) and "--fps says" in run.err


def test_only_what_is_new_is_extracted(videos, siglip, run, monkeypatch):
    lines = run(videos, "--query=red", f"--video_model={siglip}")
    assert vids(lines) == ["a", "c", "day 2/b"] and f"go to {videos}/features" in run.err
    assert [x["presence"] for x in lines] == sorted((x["presence"] for x in lines), reverse=True)
    alone = api.open_model().open_features(videos / f"features/{lines[0]['vid']}.npy").locate("red")
    assert json.loads(alone.line) | {"video": lines[0]["video"]} == lines[0]

    films.write_colours(videos / "d.mp4", films.COLOURS)
    (videos / "c.mp4").unlink()
    lines = run(videos, "--query=red")  # The features' record names the model.
    assert vids(lines) == ["a", "d", "day 2/b"] and "1 extracted, 2 already there" in run.err
    assert vids(run(videos / "features", "--query=red")) == ["a", "c", "d", "day 2/b"]

    monkeypatch.delattr(FrameEncoder, "__init__")
    assert run(videos, "--query=red") == lines
    write(videos / "broken.mp4", "text")
    films.write_colours(videos / "a.mp4", ["blue"])
    assert vids(run(videos, "--query=red", fails=True)) == ["d", "day 2/b"]
    assert "broken.mp4 cannot be read" in run.err and "a.mp4 is not the file" in run.err


def test_a_new_video_that_cannot_be_extracted_stops_no_other(videos, siglip, run, monkeypatch):
    def read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    lines = run(videos, "--query=red", f"--video_model={siglip}")
    shutil.copy(videos / "a.mp4", videos / "new.mp4")
    with files.holding(videos / "features", folders.LOCK):
        assert run(videos, "--query=red", fails=True) == lines
    assert "new.mp4 could not be extracted" in run.err and "in use" in run.err
    for owner, name in ((files, "replacing"), (files.filelock.FileLock, "acquire")):
        monkeypatch.setattr(owner, name, read_only)
        assert run(videos, "--query=red", fails=True) == lines
        assert "new.mp4 could not be extracted" in run.err and "Read-only" in run.err


@pytest.fixture
def ask(tmp_path, run):
    """Searches features that are 4 wide, with no model."""
    np.save(tmp_path / "query.npy", np.ones(4))
    flags = "--query=a", f"--query_features={tmp_path}/query.npy", "--top=99"
    return lambda *more, **options: run(*more, *flags, **options)


@pytest.mark.parametrize("stray", [None, np.ones((6, 5))], ids=["unreadable", "wider"])
def test_the_first_files_do_not_speak_for_the_rest(tmp_path, ask, run, stray):
    (folder := tmp_path / "features").mkdir()
    for number in range(21):
        np.save(folder / f"{number:02}.npy", stray if number < 10 else np.ones((6, 4)))
    assert vids(ask(folder, "--fps=1", fails=True)) == [str(n) for n in range(10, 21)]
    assert "files left out: 10" in run.err


def test_a_file_that_goes_between_queries_gives_way_to_the_next(tmp_path):
    np.save(query := tmp_path / "query.npy", np.eye(4)[0])
    (tmp_path / "features").mkdir()
    for number in range(3):
        np.save(tmp_path / f"features/{number}.npy", np.full((6, 4), [1, number, 0, 0]))
    folder = api.VideoFolder(tmp_path / "features", fps=1)
    (tmp_path / "features/0.npy").unlink()
    assert [x.answer.example.vid for x in folder.search("a", 1, query)] == ["1"]
    assert list(folder.left_out) == [tmp_path / "features/0.npy"]


def test_a_videos_own_length_wins_over_fps(videos, messages, tmp_path):
    model = api.open_model()
    model.reads_videos = False  # As for a run on features from elsewhere.
    write(videos / "c.mp4", "not a video")
    (videos / "features").mkdir()
    for name in "ac":
        np.save(videos / f"features/{name}.npy", np.ones((12, 4)))
    np.save(query := tmp_path / "query.npy", np.ones(4))
    found = api.VideoFolder(videos, model, fps=1).search("a", query_features=query)
    assert {x.answer.example.vid: x.answer.example.duration for x in found} == {"a": 3, "c": 12}
    assert "a.mp4 (3 s, 12 rows)" in messages.text and "--fps gives the length" in messages.text


def test_replaced_features_and_impossible_lengths_are_named(videos, siglip, run, messages):
    folders.extract(videos, videos / "features", str(siglip), 1)
    np.save(replaced := videos / "features/a.npy", np.ones((30, tiny_models.DIM)))
    model, kept = api.open_model(), videos / "features/c.npy"
    assert "has 30 rows, where 3 were" in refusal(model.open_features, replaced)
    assert model.open_features(replaced, 30).duration == 30 and "has 30 rows" in messages.text
    assert model.open_features(kept, 3.2).duration == 3.2 and "covers" not in messages.text
    assert model.open_features(kept, 60).duration == 60 and "covers 3 s" in messages.text
    assert "up to 10,000,000" in refusal(model.open_features, kept, 1e12)
    assert "up to 10,000,000" in refusal(model.open_array, np.ones((3, 4)), 1e12)
    for folder in (videos, videos / "features"):
        assert vids(run(folder, "--query=red", fails=True)) == ["c", "day 2/b"]
        assert "has 30 rows, where 3 were extracted" in run.err


def test_a_linked_subfolder_is_searched_without_its_clips(videos, siglip, tmp_path, run):
    (videos / "day 2").rename(tmp_path / "disk")
    (videos / "day 2").symlink_to(tmp_path / "disk")
    flags = videos, "--query=red", f"--video_model={siglip}"
    assert vids(run(*flags, f"--clips={tmp_path}/disk/found")) == ["a", "c", "day 2/b"]
    assert len(folders.find_videos(videos)) == 3
    (videos / "features/day 2").rename(tmp_path / "other disk")
    (videos / "features/day 2").symlink_to(tmp_path / "other disk")
    assert vids(run(*flags)) == vids(run(videos / "features", *flags[1:])) == ["a", "c", "day 2/b"]


def test_clips_within_the_folder_are_not_searched(videos, siglip, tmp_path, run):
    flags = "--query=red", f"--video_model={siglip}", f"--features={tmp_path}/kept"
    lines = run(videos, *flags, f"--clips={videos}/day 2")
    for line in lines:
        start, end, _ = line["pred_relevant_windows"][0]
        extent = decoding.measure(clip := videos / line["clip"])
        assert extent.duration == pytest.approx(end - start, abs=0.002)
        [frame] = decoding.frames_at(clip, extent, [0])
        assert films.colour_of(frame) == {"a": "red", "c": "blue"}.get(line["vid"], "green")
    assert run(videos, *flags, f"--clips={videos}/day 2") == lines
    assert len(folders.find_videos(videos)) == len(lines) == 3
    assert not (videos / "features").exists()


def test_bad_flags_are_refused_before_extracting(videos, siglip, tmp_path, run):
    (tmp_path / "empty").mkdir()
    for folder, flag, cause in (
        (videos, "--top=0", "--top is 0"),
        (videos, "--query= ", "query 2: the query is empty"),
        (videos, "--fps=nan", "--fps is nan"),
        (videos, f"--clips={videos}", "Give another folder"),
        (videos, f"--clips={videos}/a.mp4", "not a writable folder"),
        (videos, f"--workdir={tmp_path}/none", "not a work directory"),
        (videos, f"--query_features={tmp_path}/none.npy", "none.npy"),
        (videos, "--config.seed=1", "there is none"),
        (videos / "a.mp4", "--top=1", "use `cotel predict`"),
        (tmp_path / "none", "--top=1", "not a folder"),
        (tmp_path / "empty", "--top=1", "neither videos nor features"),
        (tmp_path / "empty", f"--clips={tmp_path}/clips", "needs the video files"),
    ):
        assert not run(folder, "--query=red", f"--video_model={siglip}", flag, fails=True)
        assert cause in run.err
    assert not (videos / "features").exists()


@pytest.mark.slow
def test_a_trained_run_ranks_by_the_cosine_and_cuts_its_own_windows(top, tmp_path, run):
    features, query = top / "set/features", "--query=red screen"
    lines = run(top / "set", query, f"--workdir={top}/run", "--top=9")
    untrained = {line["vid"]: line["presence"] for line in run(features, query, "--top=9")}
    assert {x["vid"]: x["presence"] for x in lines} == pytest.approx(untrained, abs=1e-4)
    [alone] = tiny.predict("cotel", top / "run", features / "5.npy", None, ["red screen"])
    assert json.loads(alone) in lines

    other = tiny_models.write_siglip(tmp_path / "other", seed=1)
    folders.extract(top / "videos/0.mp4", tmp_path / "features", str(other), 2)
    run(tmp_path / "features", query, f"--workdir={top}/run", fails=True)
    assert "other weights" in run.err


@pytest.mark.slow
def test_a_run_on_words_ranks_by_its_extractor_or_else_by_its_own_vectors(top, tmp_path, run):
    config = tiny.config("cotel", top / "set", recipe="best", train__epochs=1)
    experiment.train_and_evaluate(
        tiny.METHODS["cotel"], config, tmp_path / "run", api.Hooks(quiet=True)
    )
    flags = top / "set", "--query=red screen", "--top=9"
    lines = run(*flags, f"--workdir={tmp_path}/run")
    assert [x["presence"] for x in lines] == [x["presence"] for x in run(*flags)]

    exported = api.export(None, tmp_path / "run")  # It does not say where the image model is.
    own = run(*flags, f"--workdir={exported}")
    assert "ranked by the matcher's own" in run.err and own[0]["presence_from"] == "matcher"
    assert run(*flags, f"--workdir={exported}", "--top=1") == own[:1]
    video = api.open_model(exported).open_features(top / "set/features/0.npy")
    assert video.locate("an elephant swims").presence == 0 != video.locate("red screen").presence
    windows = [{x["vid"]: x["pred_relevant_windows"] for x in each} for each in (lines, own)]
    assert windows[0] == windows[1]


@pytest.mark.slow
def test_a_papers_model_on_features_from_elsewhere(stored, videos, run):
    flags = "--query=sits", "--query=reads a book", f"--workdir={stored}/ccl", "--top=2"
    lines = run(stored / "data", *flags, "--fps=0.5")
    assert len(lines) == 4 and "ranked by their best windows' scores" in run.err
    features = stored / f"data/features/{lines[2]['vid']}.npy"
    [alone] = tiny.predict("ccl", stored / "ccl", features, 40, ["reads a book"])
    assert json.loads(alone) | {"qid": 1} == lines[2]

    assert not run(videos, *flags, fails=True) and "cannot read videos" in run.err
    (videos / "features").mkdir()
    shutil.copy(features, videos / "features/a.npy")
    lines = run(videos, *flags, fails=True)
    assert vids(lines) == ["a", "a"] and "c.mp4 has no features" in run.err
    assert lines[0]["pred_relevant_windows"][0][1] <= 3


def test_the_benchmark_finds_what_it_planted(tmp_path):
    assert search_speed.measure(tmp_path, hours=0.5, minutes=5, width=64, queries=3)["found"] == 4
