"""Answering queries about a video, with a trained model or without one.

video = Predictor(folder="runs/custom").open_video("kitchen.mp4")
start, end, score = video.locate("opens a door").windows[0]
"""

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from common.data.faults import Faults
from common.data.features import arrays, extraction, resampling
from common.data.types import MAX_SECONDS, Example, Extractor, Lexicon
from common.errors import InputError
from common.inference import presence, querying
from common.inference.answers import Answer, answers_of
from common.inference.trained import TrainedModel
from common.matcher import zero_shot
from common.messages import log
from common.nn.layers import Inputs
from common.paths import refuse_urls
from common.pretrained import model_files
from common.pretrained.encoders import DEFAULT_FPS, Towers
from common.pretrained.model_files import DEFAULT_MODEL
from common.runs import origins
from common.runs.opening import open_saved
from common.runtime import devices
from common.training.method import Method
from common.video.stills import Stills

PathLike = str | os.PathLike


class EncodedQueries(NamedTuple):
    """Sentences that have been read, for any number of videos."""

    texts: Sequence[str]
    # What a trained model reads.
    words: tuple[Int[np.ndarray, "queries words"], Lexicon] | None
    # To compare with `Video.summary`. None where the model has no such vectors.
    vectors: Float[np.ndarray, "queries *two dim"] | None
    # The presence below which the thing is probably not there, where that is known.
    threshold: float | None = None


class Predictor:
    """A work directory or an exported model, loaded once. With neither, the untrained cosine.

    `folder` may be OWNER/NAME on the Hugging Face hub. `method` is needed only for a recipe of
    one's own. `video_model` is the run's image model, if that has moved; without a run, it replaces
    the default one.

    `model` is the Flax module and `weights` are those that answer, for `api.apply`. The untrained
    cosine has neither, so there both are None.
    """

    def __init__(
        self,
        method: Method | None = None,
        folder: PathLike | None = None,
        overrides: Mapping[str, Any] | None = None,
        video_model: str | None = None,
    ) -> None:
        if isinstance(method, str | os.PathLike):
            raise InputError(f"the first argument is a method; give folder={str(method)!r}")
        refuse_urls({"video_model": video_model})
        self._trained = trained = _open_trained(method, folder, overrides or {}, video_model)
        self.place = trained.place if trained else None
        self.model = trained.model if trained else None
        # A tree of its own, so that editing it changes no answer.
        self.weights = jax.tree.map(lambda x: x, trained.weights) if trained else None
        # What made the features that the model was trained on, where `cotel extract` did.
        self.extractor = trained.extractor if trained else None
        self.feature_dim = trained.feature_dim if trained else None
        self.reads_videos = not trained or bool(self.extractor)
        if not video_model and trained and trained.text_is_the_extractors:
            video_model = trained.reader.encoder_name
        self._image_models = _ImageModels(video_model)
        self._has_warned = False

    @functools.cached_property
    def presence_from(self) -> str:
        """What presence is: a `cosine` of pretrained vectors, the `matcher`'s, or a `window`'s."""
        trained = self._trained
        if not trained or trained.shares_space:
            return "cosine"
        if trained.extractor and self._image_models.is_at_hand(trained.extractor):
            return "cosine"
        return "matcher" if trained.own_vectors else "window"

    def open_features(self, path: PathLike, duration: float | None = None) -> "Video":
        """A .npy or .npz file. One that `cotel extract` wrote needs no `duration` in its folder."""
        refuse_urls({"the features' file": path})
        path, extractor = Path(path), None
        if duration is not None:
            _check_duration("--duration", duration)
        parts = arrays.read_parts(path)
        self.check_width(path, parts)
        if origin := extraction.origin_of(path):
            extractor = origin[0]
            self.check_extractor(extractor, str(path))
            duration = _recorded_duration(path, len(parts[0]), *origin, duration)
        if duration is None:
            raise InputError(f"{path} needs --duration, the video's length in seconds")
        return self.video_of(path.stem, duration, parts, extractor)

    def open_array(self, array: Float[np.ndarray, "rows dim"], duration: float) -> "Video":
        """A video's features in memory, evenly spaced over its `duration` in seconds."""
        _check_duration("duration", duration)
        with Faults() as faults, faults.at("the features"):
            rows = arrays.checked_matrix(np.asarray(array))
        self.check_width("the features", [rows])
        return self.video_of("video", duration, [rows.astype(np.float32)])

    def open_video(self, path: PathLike) -> "Video":
        """Embeds a video file as the run's training videos were, or else at one frame a second.

        Features that the file has already are used, and new ones are kept in the user's cache.
        """
        refuse_urls({"the video": path})
        path = Path(path)
        if not self.reads_videos:
            raise InputError(
                f"{self.place} was trained on features that `cotel extract` did not make, so it "
                "cannot read --video. Give --features from the extractor that made them, and "
                "--duration"
            )
        from common.video import decoding, reuse  # They need the video extra.

        fps = self.extractor.fps if self.extractor else DEFAULT_FPS
        version = self.extractor.version if self.extractor else extraction.VERSION
        with Faults() as faults, faults.at(path), decoding.opened(path):
            pass  # What is no video is refused before a model is downloaded.
        towers = self.image_model(None)
        extractor = Extractor(towers.name, towers.digest, fps, version)
        rows, duration, stills = reuse.features_of(path, extractor, lambda: towers.frames)
        opened = self.video_of(path.stem, duration, [rows], extractor)
        return dataclasses.replace(opened, stills=stills, path=path)

    def answer(
        self, video: "Video", queries: Sequence[str], query_features: Sequence[PathLike] = ()
    ) -> list[Answer]:
        """A recipe that reads paragraphs takes the queries as one, in order."""
        return self.answer_read(video, self.read(queries, query_features, video.extractor))

    # What follows is shared with searching a folder, and is not public.

    def image_model(self, extractor: Extractor | None) -> Towers:
        """The run's, or else that of features which `extractor` made, or else the default one."""
        return self._image_models.find(self.extractor or extractor, self.place)

    def check_extractor(self, extractor: Extractor, what: str) -> None:
        origins.check_same_extractor(self.place, self.extractor, extractor.digest, what)

    def check_query_features(self, queries: int, files: Sequence[Path]) -> None:
        if self._trained:
            self._trained.reader.check_files(queries, files)
        elif files:
            querying.read_vectors(files, queries)

    def check_width(self, where: object, parts: Sequence[Float[np.ndarray, "_ _"]]) -> None:
        width = sum(x.shape[1] for x in parts)
        arrays.check_trained_width(where, width, self.feature_dim, len(parts[0]))

    def video_of(
        self,
        vid: str,
        duration: float,
        parts: Sequence[Float[np.ndarray, "_ _"]],
        extractor: Extractor | None = None,
    ) -> "Video":
        """From checked features, of one kind or of several that go side by side."""
        rows = parts[0] if len(parts) == 1 else resampling.to_clips(parts, max(map(len, parts)))
        clips = rows
        if self._trained:
            clips = self._trained.to_clips(parts).astype(np.result_type(*parts))
        return Video(self, vid, duration, clips, None, rows, extractor)

    def summarise(
        self, rows: Float[np.ndarray, "rows dim"], duration: float
    ) -> Float[np.ndarray, "n dim"] | None:
        """The vectors that presence compares a sentence with; None where it is a window's score."""
        if self.presence_from == "cosine":
            stretches = presence.stretches(rows, duration)
            calibration = self._trained.calibration if self._trained else None
            return calibration.video(stretches) if calibration else stretches
        assert self._trained
        own = self._trained.own_vectors
        return own.video(self._trained.to_clips([rows]).astype(rows.dtype)) if own else None

    def read(
        self, texts: Sequence[str], query_features: Sequence[PathLike], extractor: Extractor | None
    ) -> EncodedQueries:
        """For videos whose features `extractor` made, where that is known."""
        querying.check_queries(texts)
        refuse_urls({"query_features": query_features})
        files, trained = list(map(Path, query_features)), self._trained
        if not trained and files:
            return EncodedQueries(
                texts, None, presence.unit(querying.read_vectors(files, len(texts)))
            )
        words = None
        if trained:
            words = trained.reader.read(texts, files)
            if trained.shares_space:
                encoder, calibration = trained.reader.encoder, trained.calibration
                threshold = presence.threshold(encoder) if encoder else None
                vectors = presence.unit(querying.sentence_vectors(*words))
                if calibration:
                    vectors, threshold = calibration.sentences(vectors), calibration.threshold
                return EncodedQueries(texts, words, vectors, threshold)
            if self.presence_from != "cosine":
                own = trained.own_vectors
                return EncodedQueries(texts, words, own.sentences(*words) if own else None)
        towers = self.image_model(extractor)
        if not (self.extractor or extractor or self._has_warned):
            self._has_warned = True
            log.warning(
                f"warning: no {extraction.FILE} says what made these features. The answers mean "
                f"something only if it was {towers.name}"
            )
        vectors = presence.unit(querying.encode_vectors(towers.sentences, texts))
        return EncodedQueries(texts, words, vectors, presence.threshold(towers.sentences))

    def inputs_for(
        self, video: "Video", queries: Sequence[str], query_features: Sequence[PathLike]
    ) -> Inputs:
        if not (trained := self._trained):
            raise InputError(
                "an untrained Predictor only compares vectors by cosine, so it has no model, "
                "weights or inputs. Open a work directory or an exported model"
            )
        refuse_urls({"query_features": query_features})
        words = trained.reader.read(queries, list(map(Path, query_features)))
        examples = _examples(video, queries)
        return trained.inputs(trained.as_dataset(video.clips, video.rows, examples, *words))

    def answer_read(
        self,
        video: "Video",
        queries: EncodedQueries,
        summary: Float[np.ndarray, "n dim"] | None = None,
    ) -> list[Answer]:
        """`summary` is the video's, where the caller has it already."""
        examples = _examples(video, queries.texts)
        if self._trained:
            assert queries.words
            question = self._trained.as_dataset(video.clips, video.rows, examples, *queries.words)
            located = self._trained.locate(question)
        else:
            assert queries.vectors is not None
            check_comparable(video.vid, video.rows.shape[1], queries)
            located = zero_shot.locate(
                np.asarray(video.rows, np.float32), video.duration, queries.vectors
            )
        scores, answers = np.asarray(located.scores)[:, 0], answers_of(located, examples)
        summary = video.summary if summary is None else summary
        if summary is not None and queries.vectors is not None:
            along = np.array([presence.products(summary, each) for each in queries.vectors])
            scores = along.max(axis=1)
            answers = [
                dataclasses.replace(answer, presences=own)
                for answer, own in zip(answers, along, strict=True)
            ]
        return [
            answer.with_presence(score, queries.threshold, self.presence_from)
            for answer, score in zip(answers, scores.tolist(), strict=True)
        ]


@dataclasses.dataclass(frozen=True, eq=False)
class Video:
    """One video, ready for any number of queries.

    `rows` are its features at their own rate, and `clips` are those as the model resamples them.
    """

    predictor: Predictor
    vid: str
    duration: float
    clips: Float[np.ndarray, "clips dim"] = dataclasses.field(repr=False)
    stills: Stills | None = None
    rows: Float[np.ndarray, "rows dim"] = dataclasses.field(default=None, repr=False)  # type: ignore[arg-type]
    extractor: Extractor | None = None  # What made the rows, where that is known.
    path: Path | None = None  # The video file, where one was opened.

    def __post_init__(self) -> None:
        if self.rows is None:
            object.__setattr__(self, "rows", self.clips)

    @functools.cached_property
    def summary(self) -> Float[np.ndarray, "n dim"] | None:
        return self.predictor.summarise(self.rows, self.duration)

    def locate(self, query: str) -> Answer:
        return self.locate_all([query])[0]

    def locate_all(
        self, queries: Sequence[str], query_features: Sequence[PathLike] = ()
    ) -> list[Answer]:
        """An answer for each query. A recipe that reads paragraphs takes them as one, in order."""
        return self.predictor.answer(self, queries, query_features)

    def inputs(self, queries: Sequence[str], query_features: Sequence[PathLike] = ()) -> Inputs:
        """What the model is given to answer `locate_all`, as one batch."""
        return self.predictor.inputs_for(self, queries, query_features)

    def plot(self, answers: Sequence[Answer], path: PathLike) -> None:
        """Draws the answers along the video, as .png, .jpg, .svg or .pdf."""
        from common.inference import plot  # matplotlib is slow to import.

        refuse_urls({"the plot": path})
        plot.save_timeline(Path(path), answers, self.stills)


def open_model(
    path: PathLike | None = None,
    video_model: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Predictor:
    """The model at `path`, of whichever method it names. With None, the untrained cosine."""
    return Predictor(None, path, overrides, video_model)


def check_comparable(where: object, width: int, queries: EncodedQueries) -> None:
    if queries.vectors is not None and queries.vectors.shape[1] != width:
        raise InputError(
            f"{where}: the feature width is {width}, but the sentences' is "
            f"{queries.vectors.shape[1]}. Without a trained run, both must come from one "
            "image-text model. Give --workdir, or that model as --video_model, or each sentence's "
            "vector as --query_features"
        )


def _check_duration(name: str, duration: float) -> None:
    if not 0 < duration <= MAX_SECONDS:
        raise InputError(
            f"{name} is {duration:g}, and must be the video's length in seconds, above 0 and up "
            f"to {MAX_SECONDS:,}"
        )


def _recorded_duration(
    path: Path, rows: int, extractor: Extractor, source: extraction.Source, given: float | None
) -> float:
    """The length of an extracted file's video. One that is `given` wins, but not in silence."""
    try:
        extraction.check_rows(rows, source.duration, extractor.fps)
    except InputError as error:
        if given is None:
            raise InputError(f"{path} {error}. Extract it again, or give --duration") from None
        log.warning(f"warning: {path} {error}")
    else:
        if given and not is_about(given, source.duration):
            log.warning(
                f"warning: {path} covers {source.duration:g} s, and is taken to last {given:g} s"
            )
    return given or source.duration


def is_about(seconds: float, other: float, slack: float = 1.0) -> bool:
    """Whether two lengths may be of one video, as other tools measure or round it."""
    return math.isclose(seconds, other, rel_tol=0.05, abs_tol=slack)


def _examples(video: Video, texts: Sequence[str]) -> tuple[Example, ...]:
    return tuple(Example(n, video.vid, text, video.duration) for n, text in enumerate(texts))


def _open_trained(
    method: Method | None,
    folder: PathLike | None,
    overrides: Mapping[str, Any],
    video_model: str | None,
) -> TrainedModel | None:
    if folder is None:
        if overrides:
            raise InputError(f"{min(overrides)} is a field of a trained run, and there is none")
        devices.enable_compilation_cache()
        return None
    return TrainedModel(open_saved(method, folder, overrides, video_model))


class _ImageModels:
    """Finds the image-text model behind some features, which is known by its weights.

    `given` is the user's own choice, or a text encoder that is the run's image model too.
    """

    def __init__(self, given: str | None) -> None:
        self._given = given
        self._found: dict[str | None, Towers] = {}

    def find(self, extractor: Extractor | None, run: Path | str | None) -> Towers:
        """The model of `extractor`, which is a `run`'s or some features'; or else the default."""
        digest = extractor.digest if extractor else None
        if digest not in self._found:
            if extractor:
                towers = self._open(extractor, run)
            else:
                towers = Towers(model_files.find(self._given or DEFAULT_MODEL))
            self._found[digest] = self._found.setdefault(towers.digest, towers)
        return self._found[digest]

    def is_at_hand(self, extractor: Extractor) -> bool:
        """Whether `find` needs no download. A model that the user names is always taken."""
        if self._given or extractor.digest in self._found:
            return True
        with contextlib.suppress(InputError):
            model = model_files.at_hand(extractor.model or DEFAULT_MODEL)
            if model and (towers := Towers(model)).digest == extractor.digest:
                self._found[towers.digest] = towers
        return extractor.digest in self._found

    def _open(self, extractor: Extractor, run: Path | str | None) -> Towers:
        name = self._given or extractor.model
        # An export names no folder. The default model may have the same weights.
        if not name and self.is_at_hand(extractor):
            return self._found[extractor.digest]
        try:
            if not name:
                raise InputError(f"{run} needs the image model with weights {extractor.digest[:8]}")
            towers = Towers(model_files.find(name))
        except InputError as error:
            whose = "the run's" if run else "the features'"
            raise InputError(f"{error}. --video_model says where {whose} model is") from None
        if not run and towers.digest != extractor.digest:
            raise InputError(
                f"the features are those of {extractor}, and {towers.name} has other weights "
                f"({towers.digest[:8]})"
            )
        origins.check_same_extractor(run, extractor, towers.digest, towers.name)
        return towers
