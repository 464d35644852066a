"""Frames come out as a player shows them."""

import av
import numpy as np
import pytest

from common.video import excerpts, stills
from common.video.decoding import Sampled
from tests.data.folders import refusal, write
from tests.video import films


def colours(path, fps=1):
    return [films.colour_of(frame) for frame in Sampled.of(path, fps).frames()]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"a.{kind}", {}) for kind in ("mp4", "mov", "mkv", "webm", "avi", "mpg", "flv", "wmv")),
        ("late.ts", {"start": 100}),
        ("camera.mts", {}),
        ("late.mkv", {"start": 100}),
        ("no length in its header.webm", {"live": "1"}),
        ("http: 100%d é.mp4", {"silence": 6}),
    ],
)
def test_every_container_gives_the_same_frames(tmp_path, name, options):
    path = films.write_colours(tmp_path / name, ["red", "green", "blue"], **options)
    assert Sampled.of(path, 1).extent.duration == pytest.approx(6, abs=0.15)
    assert colours(path) == ["red", "red", "green", "green", "blue", "blue"]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_variable_frame_rate_is_sampled_by_time(tmp_path, suffix):
    red, green, blue = map(films.plain, films.COLOURS)
    shots = [*[(red, 0.04)] * 25, (green, 4), *[(blue, 0.2)] * 5]
    path = films.write(tmp_path / f"a{suffix}", shots)
    assert colours(path) == ["red", *["green"] * 4, "blue"]
    assert colours(path, fps=0.01) == ["green"]
    assert colours(path, fps=2) == [*["red"] * 2, *["green"] * 8, *["blue"] * 2]


def test_a_title_that_is_not_utf8_does_no_harm(tmp_path):
    content = films.write_colours(tmp_path / "a.avi", ["red"]).read_bytes()
    assert b"cafe" in content
    assert colours(write(tmp_path / "a.avi", content.replace(b"cafe", b"caf\xe9"))) == ["red"] * 2


def test_the_last_frame_stays_while_the_sound_goes_on(tmp_path):
    path = films.write_colours(tmp_path / "a.mp4", ["red", "green"], seconds=1, silence=4)
    assert colours(path) == ["red", "green", "green", "green"]


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ([[0, 1], [-1, 0]], lambda picture: np.rot90(picture, -1)),  # A phone held upright.
        ([[0, -1], [1, 0]], np.rot90),
        ([[-1, 0], [0, -1]], lambda picture: np.rot90(picture, 2)),
        ([[-1, 0], [0, 1]], np.fliplr),
    ],
)
def test_frames_are_turned_upright(tmp_path, matrix, shown):
    picture = films.plain("blue")
    picture[:16, :16] = films.COLOURS["red"]
    (frame,) = Sampled.of(
        films.write(tmp_path / "a.mp4", [(picture, 1)], matrix=matrix), 1
    ).frames()
    assert frame.shape == shown(picture).shape
    assert np.abs(frame.astype(int) - shown(picture)).mean() < 8


def test_a_broken_file_is_refused_with_its_cause(tmp_path):
    for name, options in (("cut.mp4", {"movflags": "faststart"}), ("cut.mkv", {})):
        whole = films.write_colours(tmp_path / name, ["red", "green"] * 4, **options).read_bytes()
        assert "cut off" in refusal(colours, write(tmp_path / name, whole[: -len(whole) // 6]))
    for content in (b"", b"not a video" * 99):
        assert "cannot be read as a video" in refusal(colours, write(tmp_path / "a.mp4", content))
    assert "No such file" in refusal(colours, tmp_path / "none.mp4")
    with av.open(tmp_path / "sound.mkv", "w") as container:
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
        frame.sample_rate = 8000
        container.mux(container.add_stream("pcm_s16le", 8000, layout="mono").encode(frame))
    assert "no video stream" in refusal(colours, tmp_path / "sound.mkv")


def test_stills_are_few_and_small_and_found_by_time(monkeypatch):
    monkeypatch.setattr(stills, "MOST", 10)
    kept = stills.Stills(100, duration=200)
    frames = (np.full((400, 200, 3), number, np.uint8) for number in range(100))
    assert len(list(kept.keeping(frames))) == 100
    assert [kept.at(second)[0, 0, 0] for second in (0, 59, 67, 200)] == [0, 30, 30, 90]
    assert kept.at(0).shape == (stills.SIDE, stills.SIDE // 2, 3)


def counting(path, seconds, **options):
    """Five frames a second, each of another grey than those near it."""
    greys = [films.plain((20 + 13 * (n % 17),) * 3) for n in range(5 * seconds)]
    return films.write(path, [(grey, 0.2) for grey in greys], **options)


def assert_stills_are_the_extracted_frames(path, first=0):
    video = Sampled.of(path, 0.13)
    read = stills.reader(path, video.extent.duration)
    for number, frame in list(enumerate(video.decoded()))[first:]:
        np.testing.assert_array_equal(read(video.second(number)), frame)
    return read


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((f"a.{kind}", {}) for kind in ("mp4", "mkv", "webm", "avi", "mpg", "flv", "wmv")),
        ("late.ts", {"start": 100}),
        ("late.mkv", {"start": 100}),
        ("no length in its header.webm", {"live": "1"}),
        ("upright.mp4", {"matrix": [[0, 1], [-1, 0]]}),
    ],
)
def test_a_files_stills_are_the_frames_that_extraction_sees(tmp_path, name, options):
    read = assert_stills_are_the_extracted_frames(counting(tmp_path / name, 70, **options))
    assert read(-1).mean() == pytest.approx(20, abs=4)
    assert read(1000).mean() == pytest.approx(20 + 13 * (349 % 17), abs=4)


def test_a_joined_files_stills_are_on_its_one_clock(tmp_path):
    parts = [counting(tmp_path / f"{seconds}.ts", seconds).read_bytes() for seconds in (41, 50)]
    assert_stills_are_the_extracted_frames(write(tmp_path / "joined.ts", b"".join(parts)))


@pytest.mark.parametrize("kind", ["mp4", "mkv", "webm", "avi", "ts"])
def test_a_late_still_is_found_by_seeking(tmp_path, monkeypatch, kind):
    monkeypatch.delattr(excerpts, "pictures")  # It reads all but MP4 from the start.
    path = counting(tmp_path / f"a.{kind}", 70)
    assert_stills_are_the_extracted_frames(path, first=7)
    small = stills.reader(path, 70, side=24)
    assert small(60).shape == (16, 24, 3)
    path.unlink()
    assert f"a.{kind}" in refusal(small, 61)
