"""Frames and clips have the colours that a player shows."""

import av
import numpy as np
import pytest

from common.video import colours, cutting, decoding
from tests.data.folders import refusal

ORANGE = 200, 100, 40
# By the formulas of ITU-T H.273.
AS_601, AS_709, AS_2020 = (122, 87, 176), (116, 92, 175), (121, 88, 175)
AS_YCGCO, AS_FULL_YCGCO = (110, 119, 197), (110, 118, 208)


def write(path, planes, size=(64, 32), pix_fmt="yuv420p", **tags):
    """One frame, in which each plane has one value."""
    with av.open(path, "w") as out:
        options = {"qp": "1", "preset": "ultrafast"}
        stream = out.add_stream("libx264", 1, options, width=size[0], height=size[1])
        stream.codec_context.pix_fmt = pix_fmt
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        array = np.broadcast_to(np.array(planes, np.uint8).T[:, None], (3, *size[::-1])).copy()
        frame = av.VideoFrame.from_ndarray(array, "yuv444p").reformat(format=pix_fmt)
        out.mux([*stream.encode(frame), *stream.encode()])
    return path


def shown(path):
    [frame] = decoding.Sampled.of(path, 1).decoded()
    return frame[0].astype(int)


def tags_of(path):
    with av.open(path) as file:
        frame = next(file.decode(video=0))
    return frame.colorspace, frame.color_trc, frame.color_primaries


@pytest.mark.parametrize(
    ("planes", "size", "tags"),
    [
        (AS_601, (720, 576), {}),
        (AS_709, (960, 720), {}),
        (AS_709, (1280, 536), {}),
        (AS_601, (1280, 720), {"colorspace": colours.BT601}),
        (AS_709, (64, 32), {"colorspace": colours.BT709}),
        (AS_YCGCO, (64, 32), {"colorspace": colours.YCGCO}),
        (AS_YCGCO, (64, 32), {"colorspace": colours.YCGCO, "pix_fmt": "yuv444p10le"}),
        (AS_FULL_YCGCO, (64, 32), {"colorspace": colours.YCGCO, "color_range": 2}),
    ],
)
def test_a_video_and_its_clip_show_what_was_filmed(tmp_path, planes, size, tags):
    source = write(tmp_path / "a.mp4", [planes], size, **tags)
    clip = cutting.save(source, 0, 1, tmp_path, "q")
    np.testing.assert_allclose([shown(source)[0], shown(clip)[0]], [ORANGE] * 2, atol=3)
    assert tags_of(clip)[0] in (colours.BT601, colours.BT709)  # No player has to guess.


def test_a_clip_of_rgb_says_which_matrix_it_got():
    frame = av.VideoFrame.from_ndarray(np.full((720, 1280, 3), ORANGE, np.uint8), "rgb24")
    converted = colours.ClipColours(1280, 720).convert(frame)
    assert converted.colorspace == colours.BT709
    np.testing.assert_allclose([bytes(x)[0] for x in converted.planes], AS_709, atol=1)


def test_a_matrix_that_cannot_be_converted_is_named(tmp_path):
    assert "colour matrix 14" in refusal(shown, write(tmp_path / "a.mp4", [AS_709], colorspace=14))


@pytest.mark.slow
def test_a_clip_of_hlg_is_sdr_and_keeps_its_highlights(tmp_path):
    greys = [(level, 128, 128) for level in (16, 99, 180, 210, 235)]  # White paper is 180.
    tags = {"colorspace": colours.BT2020, "color_trc": colours.HLG, "color_primaries": 9}
    bars = np.repeat([*greys, AS_2020], 16, axis=0)
    source = write(tmp_path / "a.mp4", bars, (96, 32), "yuv420p10le", **tags)
    clip = cutting.save(source, 0, 1, tmp_path, "q")
    assert tags_of(clip) == (colours.BT709,) * 3
    *greys, (red, _, blue) = shown(clip)[8::16]
    assert np.diff(greys, axis=0).min() > 15 and np.min(greys) < 5 and np.max(greys) > 245
    assert red / max(blue, 1) > 1.2 * ORANGE[0] / ORANGE[2]  # BT.2020's primaries are purer.
