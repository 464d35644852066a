"""Ranks a folder's videos by a sentence's presence, and finds its moment in the best of them."""

import collections
import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import tqdm
from jaxtyping import Float

from common.data.faults import SHOWN
from common.data.features import arrays, extraction
from common.data.features.stores import FEATURE_NAMES, array_files
from common.data.ids import composed
from common.data.types import MAX_SECONDS, Extractor
from common.errors import InputError
from common.inference.answers import Answer
from common.inference.display import moments_of
from common.inference.predictor import (
    EncodedQueries,
    PathLike,
    Predictor,
    check_comparable,
    is_about,
)
from common.inference.presence import Index
from common.messages import log, printable
from common.paths import refuse_urls
from common.pretrained.encoders import DEFAULT_FPS
from common.runtime.files import walk
from common.video import listing

TOP = 5
FEATURES = listing.FEATURES

T = TypeVar("T")


class Entry(NamedTuple):
    """`duration` is None for features from elsewhere, and `video` where there is no such file."""

    vid: str
    features: Path
    duration: float | None
    video: Path | None


class Catalogue(NamedTuple):
    """`left_out` has the cause for each file that cannot be searched."""

    entries: list[Entry]
    extractor: Extractor | None
    left_out: dict[Path, str]


class Found(NamedTuple):
    """One video's answer, and its file where the folder has that."""

    answer: Answer
    video: Path | None

    def line(self, qid: int, clips: Sequence[Path] = ()) -> str:
        """In the prediction format. `clips` are its moments', and `clip` is the best window's."""
        paths: dict[str, object] = {"video": str(self.video)} if self.video else {}
        if clips:
            of_span = {x[:2]: clip for x, clip in zip(moments_of(self.answer), clips, strict=False)}
            paths["clip"] = str(of_span.get(self.answer.windows[0][:2], clips[0]))
        if clips[1:]:
            paths["clips"] = list(map(str, clips))
        example = dataclasses.replace(self.answer.example, qid=qid)
        return dataclasses.replace(self.answer, example=example).line_with(**paths)


class VideoFolder:
    """A folder of videos or features, read once for any number of queries.

    Videos that lack features are extracted to `features`, by default a folder of that name in
    `folder`. Files that cannot be used are in `left_out`, each with its cause.
    """

    def __init__(
        self,
        folder: PathLike,
        model: Predictor | None = None,
        features: PathLike | None = None,
        fps: float | None = None,
    ) -> None:
        refuse_urls({"folder": folder, "features": features})
        self.folder, self._model, self._fps = Path(folder).expanduser(), model or Predictor(), fps
        check_folder(self.folder)
        if fps is not None and not 0 < fps < np.inf:
            raise InputError(f"--fps is {fps:g}, and must be above 0")
        self.features = Path(features).expanduser() if features else features_folder(self.folder)
        listed = survey(self.folder, self.features, self._model, fps)
        self.extractor, self.left_out = listed.extractor, listed.left_out
        self._at_another_rate: list[str] = []
        self._width, self._entries, self._index = self._load(listed.entries)
        if other := self._at_another_rate:
            log.warning(
                f"warning: videos whose own length is used, which --fps={fps:g} does not give: "
                f"{len(other):,}, such as {other[0]}"
            )
        if not self._entries:
            raise InputError(describe_left_out(self.left_out, "nothing can be searched"))

    def __len__(self) -> int:
        return len(self._entries)

    def search(
        self, query: str, top: int = TOP, query_features: PathLike | None = None
    ) -> list[Found]:
        """The `top` videos in which `query` is most present, best first."""
        check_top(top)
        files = [] if query_features is None else [query_features]
        encoded = self._model.read([query], files, self.extractor)
        numbers, wanted = list(range(len(self))), len(self)
        if encoded.vectors is not None:  # Otherwise each video must be answered, to rank it.
            if self._model.place is None:
                check_comparable(self.features, self._width, encoded)
            scores = self._index.scores(encoded.vectors[0])
            numbers, wanted = np.argsort(-scores, kind="stable").tolist(), top
        answers = (self._answer(number, encoded) for number in numbers)
        found = list(_shown(itertools.islice(filter(None, answers), wanted), wanted))
        if not found:
            raise InputError(describe_left_out(self.left_out, "nothing can be searched"))
        return sorted(found, key=lambda each: -(each.answer.presence or 0))[:top]

    def save_clip(self, found: Found, folder: PathLike) -> Path:
        """Saves the best window with its sound, and returns the file's path."""
        refuse_urls({"folder": folder})
        best = found._replace(answer=dataclasses.replace(found.answer, moments=()))
        return self.save_clips(best, folder)[0]

    def save_clips(self, found: Found, folder: PathLike, rank: int | None = None) -> list[Path]:
        """Saves every moment, best first. A `rank` goes into the files' names."""
        refuse_urls({"folder": folder})
        return list(self._cut(found, Path(folder).expanduser(), rank))

    def try_clips(self, found: Found, folder: Path, rank: int | None = None) -> list[Path]:
        """As many of `save_clips` as can be cut. A video that fails is noted in `left_out`."""
        saved = []
        if found.video:
            try:
                for clip in self._cut(found, folder, rank):
                    saved.append(clip)
            except InputError as error:
                self.left_out[found.video] = f"gave no clip ({error})"
        return saved

    def line(self, found: Found, qid: int, clips: Path | None) -> str:
        """`found` in the prediction format. With `clips`, its moments are also saved there."""
        refuse_urls({"folder": clips})
        return found.line(qid, self.try_clips(found, Path(clips).expanduser()) if clips else ())

    def _cut(self, found: Found, folder: Path, rank: int | None) -> Iterator[Path]:
        check_clips(self.folder, folder, found.video is not None)
        from common.video import cutting  # It needs the video extra.

        assert found.video
        query = found.answer.example.query
        is_searched = not self._subfolders.isdisjoint([folder.resolve(), *folder.resolve().parents])
        for start, end, _ in moments_of(found.answer):
            yield cutting.save(found.video, start, end, folder, query, is_searched, rank)

    @functools.cached_property
    def _subfolders(self) -> set[Path]:
        """Where they really are, as links may lead out of the folder."""
        return {folder.resolve() for folder, _ in walk(self.folder, {})}

    def _load(self, entries: list[Entry]) -> tuple[int, list[Entry], Index]:
        """Those of the model's width, or else of the commonest, so that strays are left out."""
        kept: dict[int, list[Entry]] = collections.defaultdict(list)
        indexes: dict[int, Index] = collections.defaultdict(Index)
        trained, first = self._model.feature_dim, None
        for entry in _shown(entries, len(entries)):
            try:
                rows = self._rows(entry)
                duration = entry.duration or self._duration(entry, len(rows))
            except InputError as error:
                self._leave_out(entry, str(error))
                continue
            width, first = rows.shape[1], first or (entry.features, [rows])
            kept[width].append(entry._replace(duration=duration))
            if trained in (None, width):
                vectors = self._model.summarise(rows, duration)
                if vectors is not None:
                    indexes[width].add(vectors)
        if first and trained not in kept:
            self._model.check_width(*first)
        usual = trained or max(kept, key=lambda width: len(kept[width]), default=0)
        for width in sorted(kept.keys() - {usual}):
            for entry in kept[width]:
                self._leave_out(entry, f"is {width} wide, and the others are {usual}")
        return usual, kept[usual], indexes[usual]

    def _rows(self, entry: Entry) -> Float[np.ndarray, "rows dim"]:
        rows = arrays.checked_matrix(arrays.load_array(entry.features, FEATURE_NAMES))
        if self.extractor and entry.duration:
            extraction.check_rows(len(rows), entry.duration, self.extractor.fps)
        return rows

    def _leave_out(self, entry: Entry, cause: str) -> None:
        if entry.features not in self.left_out:
            log.warning(f"{entry.features}: left out; it {cause}")
        self.left_out[entry.features] = cause

    def _duration(self, entry: Entry, rows: int) -> float:
        """Of features from elsewhere: their video's own or, failing that, by --fps."""
        if entry.video:
            try:
                from common.video.decoding import measure  # It needs the video extra.

                duration = measure(entry.video).duration
            except InputError as error:
                if not self._fps:
                    raise InputError(f"is of {entry.video}, which {error}") from None
                log.warning(f"warning: --fps gives the length of {entry.video}: {error}")
            else:
                if self._fps and not is_about(duration, rows / self._fps, 2 / self._fps):
                    self._at_another_rate.append(f"{entry.video} ({duration:g} s, {rows:,} rows)")
                return duration
        assert self._fps
        if rows / self._fps > MAX_SECONDS:
            raise InputError(f"would last {rows / self._fps:g} s at --fps={self._fps:g}")
        return rows / self._fps

    def _answer(self, number: int, query: EncodedQueries) -> Found | None:
        """None where the features have gone or changed since the folder was read."""
        entry = self._entries[number]
        assert entry.duration
        try:
            if (rows := self._rows(entry)).shape[1] != self._width:
                raise InputError("has changed since the folder was read")
        except InputError as error:
            self._leave_out(entry, str(error))
            return None
        video = self._model.video_of(entry.vid, entry.duration, [rows], self.extractor)
        summary = None if query.vectors is None else self._index[number]
        return Found(self._model.answer_read(video, query, summary)[0], entry.video)


def features_folder(folder: Path) -> Path:
    """Where training also looks for them: in the folder itself, or in its `features`."""
    if (folder / extraction.FILE).exists():
        return folder
    inner = folder / FEATURES
    return inner if inner.is_dir() or listing.sort_files(folder).videos else folder


def survey(folder: Path, features: Path, model: Predictor, fps: float | None) -> Catalogue:
    """Extracts what is new. Where `folder` has videos, others' features are not searched."""
    listed, record = listing.sort_files(folder), extraction.read(features)
    listed.warn_of_unread()
    videos = listed.videos
    if record:
        model.check_extractor(record.extractor, str(features))
        if fps and fps != record.extractor.fps:
            raise InputError(f"--fps is {fps:g}, and {features} holds those of {record.extractor}")
    left_out: dict[Path, str] = {}
    if videos and model.reads_videos:
        from common.video import folders  # It needs the video extra.

        own = record.extractor if record else model.extractor
        rate = fps or (own.fps if own else DEFAULT_FPS)
        version = own.version if own else extraction.VERSION
        left_out = folders.update(
            videos, features, lambda: model.image_model(own).name, rate, version
        )
        record = extraction.read(features)
    keys = [key for key in array_files(features) if not _is_hidden(key)]
    if not keys and not left_out:
        raise InputError(
            f"{model.place} was trained on features that `cotel extract` did not make, so it "
            "cannot read videos. Give --features, a folder from the extractor that made them"
            if videos
            else f"{folder} holds neither videos nor features"
        )
    files = {composed(key.rpartition(".")[0]): paths[0] for key, paths in videos.items()}
    sources = {composed(key): x for key, x in record.videos.items()} if record else {}
    entries, unlisted = [], []
    for key in keys:
        vid, source = key.rpartition(".")[0], sources.get(composed(key))
        video = files.pop(composed(vid), None)
        if record and not source:
            unlisted.append(key)
        elif not videos or (video and video not in left_out):
            entries.append(Entry(vid, features / key, source.duration if source else None, video))
    if unlisted:
        log.warning(
            f"warning: {features} has files that its {extraction.FILE} does not list, such as "
            f"{unlisted[0]}: {len(unlisted):,}. They are not searched"
        )
    left_out = dict.fromkeys(files.values(), f"has no features in {features}") | left_out
    if not record and not fps and any(not entry.video for entry in entries):
        raise InputError(
            f"{features} has no {extraction.FILE}, so its videos' lengths are unknown. --fps says "
            "how many rows of features there are for each second"
        )
    return Catalogue(entries, record.extractor if record else None, left_out)


def check_folder(folder: Path) -> None:
    if not folder.is_dir() or not os.access(folder, os.R_OK | os.X_OK):
        advice = "; for one video, use `cotel predict`" if folder.is_file() else ""
        raise InputError(f"{folder} is not a folder that can be read{advice}")


def _is_hidden(key: str) -> bool:
    return any(part.startswith(".") for part in key.split("/"))


def check_top(top: int) -> None:
    if top < 1:
        raise InputError(f"--top is {top}, and must be 1 or more")


def check_clips(searched: Path, folder: Path, has_videos: bool) -> None:
    if not has_videos:
        raise InputError(
            f"--clips needs the video files, and {searched} has none. Search the folder of "
            "videos, and give that of their features as --features"
        )
    if folder.resolve() == searched.resolve():
        raise InputError(
            f"clips in {folder} would be searched with its videos. Give another folder as --clips, "
            "which may be within it"
        )
    from common.video import cutting  # It needs the video extra.

    cutting.check_folder(folder)


def describe_left_out(left_out: Mapping[Path, str], start: str = "") -> str:
    first = f"; the first {SHOWN}" if len(left_out) > SHOWN else ""
    causes = [printable(f"{path} {cause}") for path, cause in left_out.items()][:SHOWN]
    count = f"files left out: {len(left_out):,}{first}"
    return "\n  ".join([f"{start}; {count}" if start else count, *causes])


def _shown(videos: Iterable[T], count: int) -> Iterable[T]:
    return tqdm.tqdm(videos, "videos", count, unit="video", delay=3, disable=None, leave=False)
