"""Reads a video file's frames by their timestamps, as a player would show them."""

import collections
import contextlib
import dataclasses
import math
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tqdm
from jaxtyping import Int, UInt8

from common.data.features.extraction import VERSION, row_count
from common.data.types import MAX_SECONDS
from common.errors import InputError
from common.messages import log, printable
from common.runtime.extras import needing

with needing("video", "Reading a video"):
    import av
    from av.container import InputContainer
    from av.video.stream import VideoStream

    from common.video.clock import Clock, held_for, shown_at
    from common.video.colours import as_rgb

Frame = UInt8[np.ndarray, "height width 3"]

# A file may end this many seconds, or this share of its length, before its header says.
SHORT_SECONDS, SHORT_SHARE = 0.5, 0.01
# Tags need not be UTF-8. PyAV 19, which Python 3.11 cannot have, allows that and drops the option.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}

REFUSED_SHARE = 0.5  # Of a video's frames, when they are damaged.
# These formats are read from front to back, and FFmpeg silently passes over what it cannot parse.
SEQUENTIAL = ("asf", "flv", "matroska,webm", "mpeg", "mpegts", "ogg")
ENDING_IN_PACKETS = ("flv", "mpeg", "mpegts")  # The others may end in an index or attachments.
# More than this between two packets is not padding.
SKIPPED_BYTES, SKIPPED_FRAMES = 2**17, 10


class Extent(NamedTuple):
    """The timestamp that a player calls 0:00, and the length from there, in seconds."""

    origin: float
    duration: float


@dataclasses.dataclass(frozen=True)
class Sampled:
    """A video cut into `count` equal parts, each shown by the frame in its middle."""

    path: Path
    extent: Extent
    count: int
    version: int = VERSION  # Of the features that are made from it.

    @classmethod
    def of(cls, path: Path, fps: float, version: int = VERSION) -> "Sampled":
        extent = measure(path)
        return cls(path, extent, row_count(extent.duration, fps), version)

    def second(self, number: int) -> float:
        return (number + 0.5) * self.extent.duration / self.count

    def decoded(self) -> Iterator[Frame]:
        seconds = map(self.second, range(self.count))
        return frames_at(self.path, self.extent, seconds, self.version)

    def frames(self) -> Iterator[Frame]:
        """With a progress bar, which goes to a log file only now and then."""
        name, pause = printable(self.path.name), 0.2 if sys.stderr.isatty() else 30
        yield from tqdm.tqdm(
            self.decoded(), name, self.count, leave=False, unit="frame", delay=2, mininterval=pause
        )


def rough_duration(path: Path) -> float:
    """From the header if that has a length, which is quick."""
    with opened(path) as (container, _):
        stated = (container.duration or 0) / av.time_base
    return stated if 0 < stated <= MAX_SECONDS else _scan(path)[0].duration


def outlasts(path: Path, seconds: float) -> bool:
    """Whether the video is clearly longer than that. Its packets are read only if it seems so."""
    most = seconds + max(SHORT_SECONDS, SHORT_SHARE * seconds)
    with contextlib.suppress(InputError):
        return rough_duration(path) > most and _scan(path)[0].duration > most
    return False


def measure(path: Path) -> Extent:
    """From the packets, which are not decoded. A header may lack the length, or outlast them."""
    extent, jumps = _scan(path)
    if jumps:
        log.warning(
            f"warning: the timestamps of {path} jump at {jumps[0]:.1f} s"
            + (f" and {len(jumps) - 1:,} more times" if jumps[1:] else "")
            + f". Its parts are read one after another, {extent.duration:.1f} s in all"
        )
    return extent


def _scan(path: Path) -> tuple[Extent, list[float]]:
    """Also the seconds at which the picture's timestamps jump."""
    with opened(path) as (container, video):
        clock = Clock(container)
        latest: dict[int, float] = {}
        held: dict[int, float] = {}
        for packet in clock.packets():
            if (shown := shown_at(packet)) is not None and not packet.is_discard:
                stream = packet.stream_index
                latest[stream] = max(latest.get(stream, -math.inf), shown)
                # In MP4 only the last packet's duration is a time on screen. The others are gaps
                # in decoding order, which can be far longer where the frame rate varies.
                held[stream] = held_for(packet)
        if video.index not in latest:
            raise InputError("has no frames with timestamps")
        jumps = clock.jumps.get(video.index, [])
        # Where the clock may jump no length is stored, and FFmpeg guesses one from the two ends.
        stated = 0 if clock.may_jump else (container.duration or 0) / av.time_base
        is_mp4 = "mp4" in container.format.name
    end = max(latest[stream] + held[stream] for stream in latest)
    # From PyAV 19, not even an MP4's last packet says how long its last picture stays.
    if is_mp4 and not jumps and max(latest.values()) < clock.origin + stated < end - SHORT_SECONDS:
        end = clock.origin + stated
    duration = round(end - clock.origin, 6)
    # Some formats state where the video ends, and others how long it is.
    if max(end, duration) < stated - max(SHORT_SECONDS, SHORT_SHARE * stated):
        raise InputError(f"is cut off: it holds {duration:.1f} s of {stated:.1f} s")
    if not 0 < duration <= MAX_SECONDS:
        raise InputError(f"lasts {duration:g} s, by its timestamps")
    return Extent(clock.origin, duration), jumps


def frames_at(
    path: Path, extent: Extent, seconds: Iterable[float], version: int = VERSION
) -> Iterator[Frame]:
    """The upright RGB frame that is on screen at each of these rising times."""
    with opened(path) as (container, video):
        decoder = Decoder(container, video)
        decoded = decoder.frames(Clock(container).packets())
        if (shown := next(decoded, None)) is None:
            raise InputError("has no frame that can be decoded")
        matrix, coming = display_matrix(shown), next(decoded, None)
        for second in seconds:
            while coming is not None and timestamp(coming) <= extent.origin + second + 1e-6:
                shown, coming = coming, next(decoded, None)
            yield upright(as_rgb(shown, guesses_hd=version > 1), matrix)
        collections.deque(decoded, maxlen=0)  # Damage is judged by the whole video, at any --fps.
        decoder.report(path)


def upright(frame: Frame, matrix: Int[np.ndarray, "2 2"]) -> Frame:
    """Turns and mirrors a stored frame, whose pixel (x, y) is shown at (x, y) @ matrix."""
    if abs(matrix[0, 1]) > abs(matrix[0, 0]):
        frame, matrix = frame.swapaxes(0, 1), matrix[::-1]
    across, down = np.where(np.diagonal(matrix) < 0, -1, 1)
    return np.ascontiguousarray(frame[::down, ::across])


def display_matrix(frame: av.VideoFrame) -> Int[np.ndarray, "2 2"]:
    stored = frame.side_data.get("DISPLAYMATRIX")
    if stored is None:
        return np.eye(2, dtype=int)
    return np.frombuffer(bytes(stored), np.int32).reshape(3, 3)[:2, :2].astype(int)


def timestamp(frame: av.VideoFrame) -> float:
    stamp = frame.dts if frame.pts is None else frame.pts
    if stamp is None or frame.time_base is None:
        return math.inf  # A decoder's last frames, in a format that stamps only its input.
    return float(stamp * frame.time_base)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[InputContainer, VideoStream]]:
    try:
        # A playlist with a video's name could otherwise have FFmpeg fetch addresses.
        options = {"protocol_whitelist": "file"}
        with av.open(path.absolute(), options=options, **_ANY_TAGS) as container:
            video = container.streams.best("video")
            if not isinstance(video, VideoStream) or _is_cover(video):
                raise InputError("has no video stream")
            yield container, video
    except av.FFmpegError as error:
        raise InputError(f"cannot be read as a video ({error.strerror})") from None


def _is_cover(video: VideoStream) -> bool:
    return bool(video.disposition & av.stream.Disposition.attached_pic)


class Decoder:
    """Decodes past damaged packets, as a player does, and counts the frames that they cost."""

    def __init__(self, container: InputContainer, video: VideoStream) -> None:
        video.codec_context.thread_type = "AUTO"
        self._container, self._video = container, video
        self._packets = self._failed = self._patched = self._decoded = 0
        self._read_bytes = 0
        self._holes: list[int] = []

    def frames(self, packets: Iterable[av.Packet]) -> Iterator[av.VideoFrame]:
        kind = self._container.format.name
        for packet in packets:
            if kind in SEQUENTIAL and packet.pos is not None:
                self._move_to(packet.pos, packet.size)
            if packet.stream_index == self._video.index and packet.size:
                self._packets += not packet.is_discard
                yield from self._decode(packet)
        if kind in ENDING_IN_PACKETS:
            self._move_to(self._container.size or 0, 0)
        yield from self._decode(None)

    def _move_to(self, place: int, size: int) -> None:
        if self._read_bytes and place - self._read_bytes > SKIPPED_BYTES:
            self._holes.append(place - self._read_bytes)
        self._read_bytes = max(self._read_bytes, place + size)

    def _skipped_frames(self) -> int:
        """About how many were in the bytes that FFmpeg passed over."""
        usual = (self._read_bytes - sum(self._holes)) / max(self._packets, 1)
        # Where many packets are followed by a hole, the file is padded to a constant bit rate.
        if len(self._holes) * SKIPPED_FRAMES > self._packets:
            return 0
        return round(sum(hole / usual for hole in self._holes if hole > SKIPPED_FRAMES * usual))

    def _decode(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        try:
            frames = self._video.decode(packet)
        except av.FFmpegError as error:
            if isinstance(error, MemoryError | av.error.DecoderNotFoundError):
                raise
            self._failed += 1
            return []
        for frame in frames:
            frame.time_base = self._video.time_base  # The last frames come without one.
            self._patched += frame.is_corrupt
            self._decoded += 1 + frame.interlaced_frame  # Each field may have its own packet.
        return frames

    def report(self, path: Path) -> None:
        """Warns of some damage, and refuses more. It is for after the last frame."""
        # A decoder silently drops the frames that depend on a damaged keyframe.
        lost = max(self._failed, self._packets - self._decoded) if self._failed else 0
        skipped = self._skipped_frames()
        damaged = min(lost + self._patched, self._packets) + skipped
        total = self._packets + skipped
        if not damaged:
            return
        count = f"{'about ' if skipped else ''}{damaged:,} of {total:,} frames"
        if damaged >= REFUSED_SHARE * total:
            raise InputError(f"is too damaged to use: {count} cannot be decoded")
        log.warning(
            f"warning: {path} is damaged in {count}. What cannot be decoded is skipped, as "
            "in a player"
        )
