"""Extracts a folder of videos into a folder of features, one finished file at a time."""

import collections
import contextlib
import dataclasses
import datetime
import itertools
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tqdm
from jaxtyping import Float

from common.data.features import arrays, extraction
from common.data.features.extraction import VERSION, Extraction, Source, file_stamp, row_count
from common.data.features.stores import array_files
from common.data.types import Extractor
from common.errors import InputError, ReportedError
from common.messages import log
from common.pretrained import model_files
from common.pretrained.encoders import Frame, FrameEncoder, Pixels
from common.runtime import files
from common.video import reuse
from common.video.decoding import Sampled, outlasts, rough_duration
from common.video.listing import content_digest, digest, find_videos, source_of

Batches = Iterable[Float[np.ndarray, "_ dim"]]
Videos = Mapping[str, list[Path]]  # By the name of their feature file.

LOCK = ".extraction.lock"
MAX_FPS = 120
SURVEY_THREADS = 8
OPEN_VIDEOS = 4
FIRST_SECONDS, QUIET_SECONDS = 2, 15  # Before a long video's first progress line, and the others.


def extract(videos: Path, out: Path, model: str, fps: float) -> dict[Path, str]:
    """Writes what `out` lacks. Returns the videos that were left out, each with its cause."""
    _check_rate(fps)
    return _extract(find_videos(videos), out, model, fps, VERSION)


def update(
    found: Videos, out: Path, model: Callable[[], str], fps: float, version: int = VERSION
) -> dict[Path, str]:
    """`extract`, which with nothing new to read loads no model.

    Where `out` has features and cannot take more, the new videos are left out. `version` is
    for a folder that has none yet.
    """
    _check_rate(fps)
    new, failed = _look(found, out, fps)
    if not new:
        return failed
    log.info(f"The videos' features go to {out}.")
    try:
        return _extract(found, out, model(), fps, version)
    except ReportedError as error:
        if not (extraction.read(out) and array_files(out)):
            raise
        log.warning(f"warning: the new videos are left out: {error}")
        new, failed = _look(found, out, fps)
        return failed | {found[key][0]: f"could not be extracted ({error})" for key in new}


def _check_rate(fps: float) -> None:
    if not 0 < fps <= MAX_FPS:
        raise InputError(f"--fps is {fps:g}; it must be above 0 and at most {MAX_FPS}")


def _look(found: Videos, out: Path, fps: float) -> tuple[list[str], dict[Path, str]]:
    """What is to be extracted, and what cannot be. Neither needs a lock or a writable folder."""
    record = extraction.read(out)
    sources = dict(record.videos) if record else None
    expected, failed = _survey(found, out, sources, fps)
    if record and sources and sources != record.videos:  # New stamps spare hashing them again.
        with contextlib.suppress(InputError, OSError), files.holding(out, LOCK):
            if extraction.read(out) == record:
                extraction.write(out, Extraction(record.extractor, sources))
    return [key for key, frames in expected.items() if frames], failed


def _extract(found: Videos, out: Path, model: str, fps: float, version: int) -> dict[Path, str]:
    encoder = FrameEncoder(_model_for(out, model))
    failed, new = {}, 0
    with files.holding(out, LOCK), contextlib.ExitStack() as stack:
        record = _record_to_extend(out, Extractor(encoder.name, encoder.digest, fps, version))
        add = stack.enter_context(extraction.extending(out, record))
        expected, _ = _survey(found, out, record.videos, fps)
        # What `cotel predict` has embedded already.
        kept = {
            key: stored
            for key, frames in expected.items()
            if frames and (stored := reuse.in_cache(found[key][0], record.extractor))
        }
        expected = {key: frames for key, frames in expected.items() if key not in kept}
        if frames := sum(expected.values()):
            log.info(f"Videos to extract: {len(expected):,}, with about {frames:,} frames.")
            encoder.compile()  # Before the estimate's clock starts.
        estimate = Estimate(expected)
        readings = _read_ahead((found[key][0] for key in expected), record.extractor, encoder)
        stack.callback(readings.close)
        for number, (key, paths) in enumerate(found.items(), 1):
            place = f"[{number}/{len(found)}] {paths[0]}"
            try:
                if key in kept:
                    rows, source = kept.pop(key)
                    with _writing(out / key, [rows], (len(rows), encoder.dim)):
                        add(key, source)
                    new += 1
                    log.info(f"{place}: {source.duration:.1f} s, from the cache")
                if key not in expected:
                    continue
                reading = next(readings)
                if _is_finished(paths, out, key, record.videos, fps):
                    continue
                video = reading.video.result()
                batches = _reporting(encoder.embed(reading.pixels), video, key, place, estimate)
                with _writing(out / key, batches, (video.count, encoder.dim)):
                    add(key, source_of(video.path, video.extent.duration, reading.stamp))
                new += 1
                size = f"{video.extent.duration:.1f} s, {video.count:,} frames"
                log.info(f"{place}: {size}{estimate.tell()}")
            except InputError as error:
                failed[paths[0]] = str(error)
                estimate.expect(key, 0)
                log.warning(f"{place}: left out; it {error}{estimate.tell()}")
            except OSError as error:
                raise ReportedError(
                    f"could not write to {out}: {error.strerror}. Finished videos are whole, and "
                    "the same command goes on from them"
                ) from None
    skipped = len(found) - new - len(failed)
    log.info(f"{out}: {new:,} extracted, {skipped:,} already there, {len(failed):,} left out.")
    return failed


def _model_for(out: Path, name: str) -> model_files.ModelFiles:
    """A hub name without a revision means the one that `out` was begun with."""
    record = extraction.read(out)
    if record and array_files(out):
        pinned = model_files.as_recorded(name, record.extractor.model)
        if pinned != name:
            # The hub may have lost that commit and kept its weights, which are compared later.
            with contextlib.suppress(model_files.UnknownRevisionError):
                return model_files.find(pinned)
    return model_files.find(name)


def _record_to_extend(out: Path, extractor: Extractor) -> Extraction:
    record, present = extraction.read(out), array_files(out)
    if not present:
        return Extraction(extractor, {})
    if record is None:
        raise InputError(
            f"{out} holds arrays of unknown origin, such as {present[0]}, so it was left alone. "
            "Give another --out"
        )
    if (record.extractor.digest, record.extractor.fps) != (extractor.digest, extractor.fps):
        raise InputError(
            f"{out} holds features of {record.extractor}, which cannot be mixed with those of "
            f"{extractor}. Give that --model and --fps, or another --out"
        )
    extractor = dataclasses.replace(extractor, version=record.extractor.version)
    return Extraction(extractor, record.videos)


def _survey(
    found: Videos, out: Path, sources: dict[str, Source] | None, fps: float
) -> tuple[dict[str, int], dict[Path, str]]:
    """About how many frames each unfinished video has, in order, and the cause where that is 0."""
    failed = {}

    def frames(key: str) -> int | None:
        try:
            if sources is not None and _is_finished(found[key], out, key, sources, fps):
                return None
            return row_count(rough_duration(found[key][0]), fps)
        except (InputError, OSError) as error:
            failed[found[key][0]] = str(error)
            return 0

    with ThreadPoolExecutor(SURVEY_THREADS) as pool:
        try:
            counts = pool.map(frames, found)
            shown = tqdm.tqdm(counts, "checking", len(found), False, delay=3, disable=None)
            expected = {key: x for key, x in zip(found, shown, strict=True) if x is not None}
        finally:
            pool.shutdown(cancel_futures=True)
    return expected, dict(sorted(failed.items()))


def _is_finished(
    paths: list[Path], out: Path, key: str, sources: dict[str, Source], fps: float
) -> bool:
    """Raises where the features that are there are not the video's.

    A video that was only copied or touched gets its new stamp in `sources`.
    """
    if len(paths) > 1:
        raise InputError(f"would share {key} with {paths[1].name}; rename one of them")
    if not (out / key).exists():
        return False
    source, stamp = sources.get(key), file_stamp(paths[0])
    if not source or not _is_source(paths[0], stamp, source):
        raise InputError(
            f"is not the file that {out / key} was made from; rename the video, or delete those "
            "features to extract it"
        )
    if source.content:
        sources[key] = dataclasses.replace(source, stamp=stamp)
    try:
        with arrays.reading():
            rows = len(np.lib.format.open_memmap(out / key, "r"))
        extraction.check_rows(rows, source.duration, fps)
    except InputError as error:
        raise InputError(f"has {out / key}, which {error}; delete that to extract it") from None
    return True


def _is_source(path: Path, stamp: str, source: Source) -> bool:
    if source.content and stamp == source.stamp:
        return True
    if digest(path) != source.digest:
        return False
    if source.content:
        return content_digest(path, stamp) == source.content
    # An earlier release could record the digest of a whole copy with the length of a part.
    return not outlasts(path, source.duration)


@contextlib.contextmanager
def _writing(path: Path, batches: Batches, shape: tuple[int, int]) -> Iterator[None]:
    """The features get their name only after the block, so that none lack a record."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.replacing(path) as file:
        header = {"descr": "<f2", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(rows.tobytes() for rows in batches)
        yield


class Estimate:
    """The time that is left of extracting a folder, at the pace so far.

    `expected` has the frames of each video that is still to be extracted. The first batch waits for
    a file to be measured and for the decoders to start, so it sets the pace only until the second.
    """

    def __init__(
        self, expected: Mapping[str, int], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._remaining, self._left = dict(expected), sum(expected.values())
        self._clock, self._began, self._due = clock, clock(), math.inf
        self._frames = 0  # Since `_began`.
        self._frame_seconds: float | None = None

    def expect(self, key: str, frames: int) -> None:
        """Corrects what is left of one video: to its true length, or to 0 if it is left out."""
        self._left += frames - self._remaining.get(key, 0)
        self._remaining[key] = frames

    def advance(self, key: str, frames: int) -> None:
        """Counts a batch that has just been embedded."""
        self.expect(key, self._remaining[key] - frames)
        now, first = self._clock(), self._frame_seconds is None
        self._frames += frames
        self._frame_seconds = (now - self._began) / self._frames
        if first:
            self._began, self._frames, self._due = now, 0, now + FIRST_SECONDS

    def is_due(self) -> bool:
        """Whether it is time for the first estimate, or the last was a while ago."""
        return self._clock() >= self._due

    def tell(self) -> str:
        """The end of a progress line. It is empty until a frame has been embedded."""
        if self._frame_seconds is None:
            return ""
        if self._frames:
            self._due = self._clock() + QUIET_SECONDS
        left = datetime.timedelta(seconds=math.ceil(self._frame_seconds * self._left))
        return f"; about {left} left in all"


def _reporting(
    batches: Batches, video: Sampled, key: str, place: str, estimate: Estimate
) -> Iterator[Float[np.ndarray, "_ dim"]]:
    """Passes the batches on and counts them, with a progress line now and then."""
    estimate.expect(key, video.count)
    done = 0
    for rows in batches:
        done += len(rows)
        estimate.advance(key, len(rows))
        if done < video.count and estimate.is_due():
            log.info(f"{place}: {done:,} of {video.count:,} frames{estimate.tell()}")
        yield rows


class Reading(NamedTuple):
    """A video that is being read. `video` and `pixels` raise `InputError` for a faulty file."""

    stamp: str
    video: Future[Sampled]
    pixels: Iterator[Pixels]


def _read_ahead(
    paths: Iterable[Path], extractor: Extractor, encoder: FrameEncoder
) -> Generator[Reading, None, None]:
    """Measures, decodes and resizes the next few videos while the model embeds the present one.

    A `Reading` lasts until the next is asked for. Closing the generator ends them all.
    """
    readings = (_started(path, extractor, encoder) for path in paths)
    window: collections.deque[tuple[Reading, contextlib.ExitStack]] = collections.deque()
    try:
        while True:
            window.extend(itertools.islice(readings, OPEN_VIDEOS - len(window)))
            if not window:
                return
            reading, threads = window[0]
            yield reading
            window.popleft()
            threads.close()
    finally:
        for _, threads in window:
            threads.close()


def _started(
    path: Path, extractor: Extractor, encoder: FrameEncoder
) -> tuple[Reading, contextlib.ExitStack]:
    with contextlib.ExitStack() as threads:
        measuring = threads.enter_context(ThreadPoolExecutor(1, "ahead"))
        stamp = file_stamp(path)
        video = measuring.submit(Sampled.of, path, extractor.fps, extractor.version)
        frames = threads.enter_context(contextlib.closing(_frames(video)))
        pixels = threads.enter_context(encoder.preparing(frames))
        return Reading(stamp, video, pixels), threads.pop_all()


def _frames(video: Future[Sampled]) -> Generator[Frame, None, None]:
    yield from video.result().decoded()
