"""Small copies of a video's frames, for drawing."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from common.data.faults import Faults
from common.data.features.extraction import VERSION

MOST = 512
SIDE = 160

Frame = UInt8[np.ndarray, "height width 3"]
Reader = Callable[[float], Frame]


class Stills:
    """At most `MOST` of `count` frames that are evenly spread over `duration` seconds.

    They are kept as they pass through `keeping`, or else come from `read` when they are asked for.
    """

    def __init__(self, count: int, duration: float, read: Reader | None = None) -> None:
        self._every, self._frame_seconds = math.ceil(count / MOST), duration / count
        self._last, self._read = (count - 1) // self._every, read
        self._kept: list[Frame] = []

    def keeping(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Passes the frames on."""
        for number, frame in enumerate(frames):
            if number % self._every == 0:
                self._kept.append(_small(frame, SIDE))
            yield frame

    def at(self, second: float) -> Frame:
        """The one nearest to `second`."""
        place = max(round((second / self._frame_seconds - 0.5) / self._every), 0)
        if self._read:
            return self._read((min(place, self._last) * self._every + 0.5) * self._frame_seconds)
        return self._kept[min(place, len(self._kept) - 1)]


def reader(path: Path, duration: float, side: int = SIDE, version: int = VERSION) -> Reader:
    """Gives the frame on screen at a second, in the colours that features of `version` see.

    That raises `InputError` if the file cannot be read.
    """
    path = path.absolute()

    @functools.lru_cache(MOST)
    def read(second: float) -> Frame:
        # These need the video extra, as `decoding` says if it is missing.
        from common.video import decoding, excerpts
        from common.video.colours import as_rgb

        with Faults() as faults, faults.at(path):
            frame = excerpts.picture_at(path, min(max(float(second), 0.0), duration), duration)
            picture = as_rgb(frame, guesses_hd=version > 1)
        return _small(decoding.upright(picture, decoding.display_matrix(frame)), side)

    return read


def _small(frame: Frame, side: int) -> Frame:
    image = Image.fromarray(frame)
    image.thumbnail((side, side))
    return np.asarray(image)
