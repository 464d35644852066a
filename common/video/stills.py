"""Small copies of a video's frames, for drawing."""

import functools
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from common.data.faults import Faults
from common.data.features.extraction import VERSION

MOST = 512
SIDE = 160


class Stills:
    """At most `MOST` of `count` frames that are evenly spread over `duration` seconds."""

    def __init__(self, count: int, duration: float) -> None:
        self._every, self._frame_seconds = math.ceil(count / MOST), duration / count
        self._count, self._duration = count, duration
        self._kept: list[UInt8[np.ndarray, "height width 3"]] = []
        self._file: Stills | None = None

    @staticmethod
    def of_file(
        path: str | os.PathLike, duration: float, side: int = SIDE, version: int = VERSION
    ) -> "Stills":
        """Each is read when it is asked for, in the colours that features of `version` see."""
        return _OfFile(Path(path).absolute(), duration, side, version)

    def keeping(self, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Passes the frames on."""
        for number, frame in enumerate(frames):
            if number % self._every == 0:
                self._kept.append(_small(frame, SIDE))
            yield frame

    def reading(self, path: Path, version: int) -> "Stills":
        """In place of `keeping`: the same frames, each read from the file when it is asked for."""
        self._file = Stills.of_file(path, self._duration, version=version)
        return self

    def at(self, second: float) -> UInt8[np.ndarray, "height width 3"]:
        """The one nearest to `second`."""
        place = round((second / self._frame_seconds - 0.5) / self._every)
        if self._file:
            number = min(max(place, 0), (self._count - 1) // self._every) * self._every
            return self._file.at((number + 0.5) * self._frame_seconds)
        return self._kept[min(max(place, 0), len(self._kept) - 1)]


class _OfFile(Stills):
    def __init__(self, path: Path, duration: float, side: int, version: int) -> None:
        super().__init__(1, duration)
        self._path, self._side, self._version = path, side, version
        self._cached = functools.lru_cache(MOST)(self._read)

    def at(self, second: float) -> UInt8[np.ndarray, "height width 3"]:
        """The one on screen at `second`. Raises `InputError` if the file cannot be read."""
        return self._cached(min(max(float(second), 0.0), self._duration))

    def _read(self, second: float) -> UInt8[np.ndarray, "height width 3"]:
        # These need the video extra, as `decoding` says if it is missing.
        from common.video import decoding, excerpts
        from common.video.colours import as_rgb

        with Faults() as faults, faults.at(self._path):
            frame = excerpts.picture_at(self._path, second, self._duration)
            picture = as_rgb(frame, guesses_hd=self._version > 1)
        return _small(decoding.upright(picture, decoding.display_matrix(frame)), self._side)


def _small(frame: UInt8[np.ndarray, "_ _ 3"], side: int) -> UInt8[np.ndarray, "height width 3"]:
    image = Image.fromarray(frame)
    image.thumbnail((side, side))
    return np.asarray(image)
