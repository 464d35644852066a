"""Decodes the pictures and the sound between two times, on the clock that the features have."""

import contextlib
import itertools
from collections.abc import Generator, Iterator
from pathlib import Path

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer
from av.video.stream import VideoStream
from jaxtyping import Float

from common.errors import InputError
from common.video import decoding
from common.video.clock import Clock, shown_at

LEAD_SECONDS = 1.0  # Decoded before the start, as a sound's decoder needs what came earlier.
DRIFT_SECONDS = 0.03  # Sound whose timestamps are within this of going straight on does so.
KEYFRAME_SECONDS = 30.0  # How far back a keyframe is looked for, where seeking does not find one.
INSTANT = 1e-4  # Times closer than this are one.
RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)  # Those of AAC.

Samples = Float[np.ndarray, "channels samples"]


def pictures(
    path: Path, start: float, end: float
) -> Generator[tuple[float, av.VideoFrame], None, None]:
    """The frame that is on screen at `start` and those after it, with their seconds from there."""
    with decoding.opened(path) as (container, video):
        clock = Clock(container)
        begin = clock.origin + start
        packets = _packets_for(container, clock, video, start)
        frames = decoding.Decoder(container, video).frames(packets)
        if (shown := next(frames, None)) is None:
            raise InputError(f"has no frame that can be decoded at {start:.1f} s")
        since = 0.0
        for frame in frames:
            second = decoding.timestamp(frame) - begin
            if second >= end - start - INSTANT:
                break
            if second > since + INSTANT:
                yield since, shown
                since = second
            shown = frame
        yield since, shown


def picture_at(path: Path, second: float, duration: float) -> av.VideoFrame:
    """The frame that is on screen at `second`, in a video that was measured to last `duration`."""
    with decoding.opened(path) as (container, video):
        clock = Clock(container)
        packets = _packets_by_seeking(container, clock, video, second, duration)
        shown = None
        for frame in decoding.Decoder(container, video).frames(packets) if packets else ():
            if shown is not None and decoding.timestamp(frame) > clock.origin + second + INSTANT:
                break
            shown = frame
    if shown is not None:
        return shown
    with contextlib.closing(pictures(path, second, second + 2 * INSTANT)) as frames:
        return next(frames)[1]


def sound_format(path: Path) -> tuple[int, str] | None:
    """The rate and layout that `sounds` gives; None where there is no sound."""
    with decoding.opened(path) as (container, _):
        if (audio := _audio(container)) is None:
            return None
        rate, is_mono = audio.codec_context.sample_rate, audio.codec_context.channels == 1
        return rate if rate in RATES else RATES[-1], "mono" if is_mono else "stereo"


def sounds(
    path: Path, start: float, end: float, rate: int, layout: str
) -> Generator[tuple[float, Samples], None, None]:
    """Pieces that follow one another, with their seconds from `start`. Any gap is silence."""
    total, done = round((end - start) * rate), 0
    silence = np.zeros((av.AudioLayout(layout).nb_channels, rate), np.float32)
    with decoding.opened(path) as (container, _):
        placed = _placed(container, start, rate, layout)
        for place, samples in itertools.chain(placed, [(total, silence)]):
            while done < min(place, total):
                gap = silence[:, : min(place, total) - done]
                yield done / rate, gap
                done += gap.shape[1]
            if done == total:
                return
            if (new := samples[:, done - place : total - place]).size:
                yield done / rate, new
                done += new.shape[1]


def _placed(
    container: InputContainer, start: float, rate: int, layout: str
) -> Iterator[tuple[int, Samples]]:
    """Decoded sound, with the number of its first sample counted from `start`."""
    audio, clock = _audio(container), Clock(container)
    assert audio is not None
    _seek(container, clock.origin, start)
    begin, place, last_kind = clock.origin + start, None, None
    for packet in clock.packets():
        shown = shown_at(packet)
        is_early = shown is not None and shown < begin - LEAD_SECONDS
        if packet.stream_index != audio.index or is_early:
            continue
        frames = []
        with contextlib.suppress(av.FFmpegError):  # A damaged packet leaves a gap.
            frames = audio.decode(packet)
        for frame in frames:
            if frame.pts is not None and audio.time_base:
                stamped = round((float(frame.pts * audio.time_base) - begin) * rate)
                if place is None or abs(stamped - place) > DRIFT_SECONDS * rate:
                    place = stamped
            if place is None:
                continue
            kind = frame.format.name, frame.layout.name, frame.sample_rate
            if kind != last_kind:  # Joined files may differ in it.
                resampler, last_kind = av.AudioResampler("fltp", layout, rate), kind
            frame.pts = None
            for part in resampler.resample(frame):
                yield place, part.to_ndarray()
                place += part.samples


def _audio(container: InputContainer) -> AudioStream | None:
    audio = container.streams.best("audio")
    return audio if isinstance(audio, AudioStream) and audio.codec_context else None


def _seek(container: InputContainer, origin: float, second: float) -> bool:
    """Only in MP4 and MOV. In the others, where the clock has jumped must be read."""
    if "mp4" in container.format.name.split(",") and second > LEAD_SECONDS:
        with contextlib.suppress(av.FFmpegError):
            container.seek(int((origin + second - LEAD_SECONDS) * av.time_base))
            return True
    return False


def _packets_for(
    container: InputContainer, clock: Clock, video: VideoStream, second: float
) -> Iterator[av.Packet]:
    """From the last keyframe but one before `second`, as frames may refer to both.

    The file's first packet goes ahead of them. It names the encoder, without which FFmpeg decodes
    the files of some old ones as noise.
    """
    packets = _own(clock, video)
    first = list(itertools.islice(packets, 1))
    if _seek(container, clock.origin, second):
        packets = _own(Clock(container), video)
    return itertools.chain(first, _from_keyframes(packets, clock.origin + second), packets)


def _packets_by_seeking(
    container: InputContainer, clock: Clock, video: VideoStream, second: float, duration: float
) -> Iterator[av.Packet] | None:
    """`_packets_for` in any format, or None where the file must be read from its start.

    A clock that has jumped gives another `duration` than the file states.
    """
    stated = (container.duration or 0) / av.time_base
    lead = KEYFRAME_SECONDS if clock.may_jump else LEAD_SECONDS
    if second <= lead or abs(stated - duration) > decoding.SHORT_SECONDS:
        return None
    first, until = list(itertools.islice(_own(clock, video), 1)), clock.origin + second
    with contextlib.suppress(av.FFmpegError):
        container.seek(int((until - lead) * av.time_base))
        packets = container.demux(video)  # A `Clock` would take the seek for a jump.
        read = _from_keyframes(packets, until)
        near = list(itertools.dropwhile(lambda packet: not packet.is_keyframe, read))
        if near and (shown_at(near[0]) or 0) <= until:
            return itertools.chain(first, near, packets)
    return None


def _own(clock: Clock, video: VideoStream) -> Iterator[av.Packet]:
    return (packet for packet in clock.packets() if packet.stream_index == video.index)


def _from_keyframes(packets: Iterator[av.Packet], until: float) -> list[av.Packet]:
    """Reads to the first that is shown after `until`, and keeps them from two keyframes back."""
    earlier: list[av.Packet] = []
    latest: list[av.Packet] = []
    for packet in packets:
        if (shown := shown_at(packet)) is not None and shown > until:
            latest.append(packet)
            break
        if packet.is_keyframe:
            earlier, latest = latest, []
        latest.append(packet)
    return earlier + latest
