"""Gives decoded frames the colours that a player shows, as RGB or for a clip."""

import av
import numpy as np
from jaxtyping import UInt8

from common.errors import InputError

# The numbers of ITU-T H.273, which FFmpeg's tags share.
BT709, BT601, YCGCO, BT2020 = 1, 6, 8, 9
UNTAGGED = (0, 2, 3)  # 0 says RGB, which frames of another format are not.
CONVERTED = (BT709, 4, 5, BT601, 7, BT2020)  # The matrices that FFmpeg's scaler has.
BT2020_CONSTANT_LUMINANCE = 10
PQ, HLG = 16, 18
FULL_RANGE = av.video.reformatter.ColorRange.JPEG

_FROM_YCGCO = np.array([[1, 1, 1], [-1, 1, -1], [1, 0, -1]], np.float32)
_TO_SDR = "out_transfer=bt709:out_primaries=bt709:out_color_matrix=bt709:out_range=tv"


def as_rgb(frame: av.VideoFrame, guesses_hd: bool = True) -> UInt8[np.ndarray, "height width 3"]:
    if not _is_yuv(frame):
        return frame.to_ndarray(format="rgb24")
    matrix = _matrix(frame, guesses_hd)
    if matrix != YCGCO:
        frame.colorspace = matrix
        return frame.to_ndarray(format="rgb24")
    frame.colorspace = BT709  # So that FFmpeg agrees to resample the planes.
    planes = np.moveaxis(frame.to_ndarray(format="yuv444p"), 0, -1)
    frame.colorspace = YCGCO
    black, white = (0, 255) if frame.color_range == FULL_RANGE else (16, 235)
    levels = (planes - np.array([black, 128, 128], np.float32)) @ _FROM_YCGCO
    return np.rint(levels * (255 / (white - black))).clip(0, 255).astype(np.uint8)


def _is_yuv(frame: av.VideoFrame) -> bool:
    kind = frame.format
    return not (kind.is_rgb or kind.has_palette) and len(kind.components) >= 3


def _matrix(frame: av.VideoFrame, guesses_hd: bool = True) -> int:
    """Without a tag, HD is BT.709 by mpv's rule. FFmpeg would take any size for BT.601."""
    if frame.colorspace in UNTAGGED:
        return BT709 if guesses_hd and (frame.width >= 1280 or frame.height > 576) else BT601
    if frame.colorspace == BT2020_CONSTANT_LUMINANCE:
        return BT2020  # The nearest that FFmpeg has.
    if frame.colorspace not in (*CONVERTED, YCGCO):
        raise InputError(
            f"has colour matrix {frame.colorspace} of H.273, which cannot be converted; encode it "
            "as BT.709"
        )
    return frame.colorspace


class ClipColours:
    """Converts frames to 8-bit 4:2:0 of one size, whose tags say what they hold.

    HDR is tone-mapped, as 8 bits are too few for it.
    """

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self._tone_mappers: dict[str, av.filter.Graph] = {}  # Each takes seconds to set up.

    def convert(self, frame: av.VideoFrame) -> av.VideoFrame:
        if not _is_yuv(frame) or _matrix(frame) == YCGCO:
            tags = frame.color_trc, frame.color_primaries
            frame = av.VideoFrame.from_ndarray(as_rgb(frame), "rgb24")
            frame = frame.reformat(format="yuv444p", dst_colorspace="ITU709")
            frame.color_trc, frame.color_primaries = tags
        frame.colorspace = _matrix(frame)
        if frame.color_trc in (PQ, HLG):
            frame = self._tone_mapped(frame)
        return frame.reformat(self.width, self.height, "yuv420p")

    def _tone_mapped(self, frame: av.VideoFrame) -> av.VideoFrame:
        given = (
            f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1:"
            f"colorspace={frame.colorspace}:range={frame.color_range}"
        )
        if (graph := self._tone_mappers.get(given)) is None:
            graph = self._tone_mappers[given] = av.filter.Graph()
            # The default intent would cut off all that is brighter than white paper.
            scale = graph.add("scale", f"{_TO_SDR}:intent=perceptual")
            ends = graph.add("format", "yuv420p"), graph.add("buffersink")
            graph.link_nodes(graph.add("buffer", given), scale, *ends).configure()
        graph.vpush(frame)
        return graph.vpull()
