"""One video's features are embedded once, and never taken for another's."""

import contextlib
import dataclasses
import json
import os
import shutil

import numpy as np
import pytest

from common.data import cache
from common.data.features import extraction
from common.data.types import Extractor
from common.inference.predictor import Predictor
from common.runtime import files
from common.video import folders, listing, reuse, stills
from tests.data.folders import write
from tests.video import films

EXTRACTOR = Extractor("model", "weights", 1.0, extraction.VERSION)


class MeanColour:
    """In place of the image model. It counts the videos that it is given."""

    name, digest, dim, videos = EXTRACTOR.model, EXTRACTOR.digest, 3, 0

    def compile(self):
        pass

    def preparing(self, frames):
        return contextlib.nullcontext(frames)

    def encode(self, frames):
        self.videos += 1
        return (frame.mean((0, 1))[None].astype(np.float16) for frame in frames)

    embed = encode


@pytest.fixture
def encoder(monkeypatch):
    encoder = MeanColour()
    monkeypatch.setattr(folders, "FrameEncoder", lambda _: encoder)
    monkeypatch.setattr(folders, "_model_for", lambda *_: None)
    return encoder


@pytest.fixture
def video(tmp_path):
    return films.write_colours(tmp_path / "videos/day 2/a.mp4", ["red", "green"])


@pytest.fixture
def features(tmp_path, video, encoder):
    assert not folders.extract(tmp_path / "videos", tmp_path / "videos/features", "model", 1)
    encoder.videos = 0
    return tmp_path / "videos/features"


def ask(path, encoder, **changes):
    """The colour that each row shows."""
    rows, _, _ = reuse.features_of(path, dataclasses.replace(EXTRACTOR, **changes), lambda: encoder)
    assert rows.dtype == np.float16
    return "".join("rgb"[place] for place in rows.argmax(1))


def state(folder):
    return {x: (x.stat().st_mtime_ns, x.is_file() and x.read_bytes()) for x in folder.rglob("*")}


def test_new_features_are_kept_away_from_the_video(video, encoder, cache_dir, messages):
    before = state(video.parents[2])
    assert [ask(video, encoder), ask(video, encoder)] == ["rrgg"] * 2
    assert state(video.parents[2]) == before
    assert ask(shutil.copy(video, video.with_name("b.mp4")), encoder) == "rrgg"
    (told,) = messages.messages
    assert encoder.videos == 1 and f"are kept in {cache_dir}/frames-" in told
    cache.trim(cache_dir, 0)
    assert ask(video, encoder) == "rrgg" and encoder.videos == 2


def test_extracted_features_are_found_from_any_depth(video, features, encoder, monkeypatch):
    before = state(features)
    monkeypatch.chdir(video.parent)
    (link := video.parents[2] / "link.mp4").symlink_to(video)
    for path in (video, video.relative_to(video.parent), link):
        assert ask(path, encoder) == "rrgg"
    os.utime(video, (1, 1))
    assert ask(video, encoder) == "rrgg" and encoder.videos == 0 and state(features) == before


@pytest.mark.parametrize("change", [{"digest": "other"}, {"fps": 1.1}, {"version": 1}])
def test_those_of_another_model_rate_or_version_are_not_used(video, features, encoder, change):
    before = state(features)
    assert [ask(video, encoder, **change) for _ in range(2)] == ["rrgg"] * 2
    assert encoder.videos == 1 and state(features) == before


def without_whole_hash(features):
    record = json.loads((features / extraction.FILE).read_text())
    del record["videos"]["day 2/a.npy"]["content"]
    files.write_json(features / extraction.FILE, record)


@pytest.mark.parametrize(
    "spoil",
    [
        without_whole_hash,
        lambda features: (features / extraction.FILE).unlink(),
        lambda features: write(features / extraction.FILE, "{}"),
        lambda features: (features / "day 2/a.npy").unlink(),
        lambda features: write(features / "day 2/a.npy", "cut off"),
        lambda features: np.save(features / "day 2/a.npy", np.ones((3, 3), np.float16)),
        lambda features: np.save(features / "day 2/a.npy", np.ones((4, 3), np.float32)),
    ],
)
def test_doubtful_features_are_left_alone(video, features, encoder, spoil):
    spoil(features)
    before = state(features)
    assert ask(video, encoder) == "rrgg" and encoder.videos == 1 and state(features) == before


@pytest.mark.parametrize("is_extracted", [False, True])
def test_a_video_that_changed_only_in_its_middle_is_embedded_again(
    video, encoder, monkeypatch, is_extracted
):
    monkeypatch.setattr(listing, "HASHED_BYTES", 4)
    contents = [
        films.write_colours(video, colours).read_bytes().ljust(20_000, b"\0")
        for colours in (["red", "green"], ["blue", "red"])
    ]
    video.write_bytes(contents[0])
    if is_extracted:
        folders.extract(video.parent, video.parent / "features", "model", 1)
    assert ask(video, encoder) == "rrgg"
    digest, facts = listing.digest(video), video.stat()
    video.write_bytes(contents[1])
    os.utime(video, ns=(facts.st_atime_ns, facts.st_mtime_ns))
    assert listing.digest(video) == digest
    assert [ask(video, encoder), ask(video, encoder)] == ["bbrr"] * 2 and encoder.videos == 2


def test_features_that_cannot_be_kept_still_answer(video, encoder, cache_dir, messages):
    with files.holding(cache_dir, f"{reuse._entry(video, EXTRACTOR).name}.lock"):
        assert ask(video, encoder) == "rrgg"
    shutil.rmtree(cache_dir)
    cache_dir.touch()
    assert ask(video, encoder) == "rrgg"
    assert ["are not kept" in message for message in messages.messages] == [True, True]


def test_a_later_extraction_takes_what_was_kept(tmp_path, video, encoder):
    for name in ("a.mp4", "z.mp4"):
        films.write_colours(tmp_path / "videos" / name, ["blue"])

    def extracted(out):
        assert not folders.extract(tmp_path / "videos", out, "model", 1)
        return extraction.read(out), [x.read_bytes() for x in sorted(out.rglob("*.npy"))]

    alone = extracted(tmp_path / "first")
    ask(video, encoder)
    encoder.videos = 0
    assert extracted(tmp_path / "second") == alone and encoder.videos == 2


def test_the_second_answer_is_the_first_with_no_image_tower(video, siglip, monkeypatch):
    monkeypatch.setattr(stills, "MOST", 3)
    models = [Predictor(video_model=str(siglip)) for _ in range(2)]
    first, second = (model.open_video(video) for model in models)
    assert ["frames" in vars(model.image_model(None)) for model in models] == [True, False]
    assert first.locate("red").line == second.locate("red").line
    assert first.rows.tobytes() == second.rows.tobytes() and second.path == video
    for time in np.arange(0, 4.1, 0.25):
        np.testing.assert_array_equal(first.stills.at(time), second.stills.at(time))
