"""Saves a part of a video as an MP4 file, encoded anew so that it may start at any frame."""

import contextlib
import hashlib
import heapq
import itertools
import os
import re
import secrets
import unicodedata
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import IO

import numpy as np

from common.data.faults import Faults
from common.errors import InputError, ReportedError
from common.runtime.extras import needing
from common.video import listing

with needing("video", "Saving clips"):
    import av
    from av.audio.stream import AudioStream
    from av.container import OutputContainer
    from av.video.stream import VideoStream

    from common.video import decoding, excerpts
    from common.video.colours import ClipColours

TICK = Fraction(1, 60_000)
# Without B-frames, packets come in the order of their pictures.
H264 = {"crf": "18", "preset": "veryfast", "bf": "0"}
BITS_A_CHANNEL = 96_000
PART_BYTES = 80  # Of the query and of the video's name; a file name may have 255.


def check_folder(folder: Path) -> None:
    """What can be known before the search, without making the folder."""
    nearest = next(x for x in (folder, *folder.absolute().parents) if os.path.lexists(x))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"cannot save clips in {folder}: {nearest} is not a writable folder")


def save(
    source: Path,
    start: float,
    end: float,
    folder: Path,
    query: str,
    is_searched: bool = False,
    rank: int | None = None,
) -> Path:
    """Returns the clip's path. It replaces no file, and a moment saved before is not cut again.

    A `folder` that `is_searched` gets a note of the clip, so that it is not taken for a new video.
    """
    check_folder(folder)
    place = "" if rank is None else f"_rank{rank}"
    stem = f"{_safe_name(query)}{place}_{_safe_name(source.stem)}_{start:.1f}s-{end:.1f}s"
    partial = folder / f".{secrets.token_hex(8)}.partial"
    try:
        with Faults() as faults, faults.at(source):
            moment = f"{listing.digest(source)} {start:.3f} {end:.3f}"
            mark = f"cotel-jax clip {hashlib.sha256(moment.encode()).hexdigest()[:16]}"
            folder.mkdir(parents=True, exist_ok=True)
            for number in itertools.count(1):
                path = folder / (f"{stem}_{number}.mp4" if number > 1 else f"{stem}.mp4")
                if os.path.lexists(path):
                    if path.is_file() and _comment_of(path) == mark:
                        break
                    continue
                if not partial.exists():
                    with partial.open("xb") as file:
                        cut(source, start, end, file, mark)
                if _moved_if_free(partial, path):
                    break
        if is_searched:
            listing.note_saved_clip(path)
        return path
    except OSError as error:
        raise ReportedError(f"could not write to {folder}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)


def _safe_name(text: str) -> str:
    """Letters and digits of any script, with a hyphen for each run of anything else."""
    text = unicodedata.normalize("NFKC", text)
    kept = "".join(x if unicodedata.category(x)[0] in "LMN" else "-" for x in text)
    short = re.sub("-+", "-", kept).strip("-").encode()[:PART_BYTES]
    return short.decode(errors="ignore").strip("-") or "clip"


def _moved_if_free(partial: Path, path: Path) -> bool:
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    partial.replace(path)
    return True


def cut(source: Path, start: float, end: float, file: IO[bytes], comment: str = "") -> None:
    """H.264 and AAC, from `start` to `end` in seconds. Frames keep their own times."""
    sound = excerpts.sound_format(source)
    with contextlib.ExitStack() as stack:
        frames = stack.enter_context(contextlib.closing(excerpts.pictures(source, start, end)))
        since, given = next(frames)
        # H.264 needs even sides.
        colours = ClipColours(*(side + side % 2 for side in (given.width, given.height)))
        first = since, colours.convert(given)
        pictures = ((second, colours.convert(frame)) for second, frame in frames)
        out = stack.enter_context(av.open(file, "w", format="mp4"))
        out.metadata["comment"] = comment
        video = _add_video(out, source, given, first[1])
        tracks = [_picture_packets(video, itertools.chain([first], pictures), end - start)]
        if sound:
            rate, layout = sound
            audio = out.add_stream("aac", rate)
            context = audio.codec_context
            context.layout = av.AudioLayout(layout)
            context.bit_rate = min(BITS_A_CHANNEL, 4 * rate) * context.layout.nb_channels
            pieces = excerpts.sounds(source, start, end, rate, layout)
            tracks.append(_sound_packets(audio, stack.enter_context(contextlib.closing(pieces))))
        for _, packets in heapq.merge(*tracks, key=lambda each: each[0]):
            out.mux(packets)


def _comment_of(path: Path) -> str | None:
    """As `cut` was given it; None for what is not a video."""
    with contextlib.suppress(InputError), decoding.opened(path) as (container, _):
        return container.metadata.get("comment")
    return None


def _add_video(
    out: OutputContainer, source: Path, first: av.VideoFrame, converted: av.VideoFrame
) -> VideoStream:
    """It is turned and stretched as the source is, and tagged as its `first` frame is converted."""
    if "libx264" not in av.codecs_available:
        raise InputError("cannot be cut: this build of PyAV lacks libx264, which PyPI's has")
    with decoding.opened(source) as (_, given):
        rate = given.average_rate or given.guessed_rate or 25
        aspect = given.sample_aspect_ratio
    video = out.add_stream("libx264", Fraction(rate).limit_denominator(1001), dict(H264))
    context = video.codec_context
    context.width, context.height = converted.width, converted.height
    context.pix_fmt = "yuv420p"
    video.time_base = context.time_base = TICK
    for name in ("colorspace", "color_range", "color_primaries", "color_trc"):
        setattr(context, name, getattr(converted, name))
    if aspect:
        context.sample_aspect_ratio = aspect
    if (matrix := first.side_data.get("DISPLAYMATRIX")) is not None:
        video.set_display_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())
    return video


def _picture_packets(
    video: VideoStream, frames: Iterable[tuple[float, av.VideoFrame]], length: float
) -> Iterator[tuple[float, list[av.Packet]]]:
    """The last picture stays on screen until `length`."""
    end = round(length / TICK)
    until: dict[int, int] = {}  # The tick at which each picture gives way, by its own.

    def held(packets: list[av.Packet]) -> list[av.Packet]:
        for packet in packets:
            tick = packet.pts or 0
            packet.duration = max(1, until.pop(tick, end) - tick)
        return packets

    with_end = itertools.chain(frames, [(length, None)])
    for (second, picture), (following, _) in itertools.pairwise(with_end):
        assert picture is not None
        tick = round(second / TICK)
        picture.pts, picture.time_base = tick, TICK
        picture.pict_type = av.video.frame.PictureType.NONE
        until[tick] = round(following / TICK)
        yield second, held(video.encode(picture))
    yield length, held(video.encode())


def _sound_packets(
    audio: AudioStream, pieces: Iterable[tuple[float, np.ndarray]]
) -> Iterator[tuple[float, list[av.Packet]]]:
    rate, layout = audio.codec_context.sample_rate, audio.codec_context.layout.name
    second = 0.0
    for second, samples in pieces:
        finite = np.ascontiguousarray(np.nan_to_num(samples, posinf=0, neginf=0))
        frame = av.AudioFrame.from_ndarray(finite, "fltp", layout)
        frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
        frame.pts = round(second * rate)
        yield second, audio.encode(frame)
    yield second, audio.encode()
