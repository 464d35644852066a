"""Applying a trained model to one video at a time."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from common.batching.feed import Batch, Feed, Rows, Tables, look_up
from common.config import overridden
from common.data import sections
from common.data.features import resampling
from common.data.types import MAX_SENTENCES, Dataset, Example, Lexicon, Split
from common.errors import InputError
from common.inference.querying import QueryReader
from common.matcher.presence import Calibration
from common.nn.layers import Inputs
from common.runs import recipes
from common.runs.opening import SavedModel
from common.runs.opening import method_of as method_of
from common.runtime import devices
from common.scoring.predictions import Located

SENTENCES = 16  # Paragraphs of up to this many share their shapes; then twice that, and so on.


class PresenceVectors(Protocol):
    """A model's own vectors, whose products say whether a sentence is in a video.

    A model offers them by a method `presence_vectors(weights, clips_shape, text_dim)`.
    """

    def video(self, clips: Float[np.ndarray, "clips feature"]) -> Float[np.ndarray, "n dim"]: ...

    def sentences(
        self, tokens: Int[np.ndarray, "queries words"], lexicon: Lexicon
    ) -> Float[np.ndarray, "queries dim"]: ...


class TrainedModel:
    """On one device."""

    def __init__(self, saved: SavedModel) -> None:
        self.place, self.extractor, self._method = saved.place, saved.extractor, saved.method
        self.feature_dim: int = saved.record["feature_dim"]
        self._config = config = overridden(saved.config, {"train.batch_size": 1})
        self._layout = devices.Sharded(tuple(jax.local_devices()[:1]))
        self.weights = self._layout.replicate(saved.weights)
        lexicons = saved.lexicon, saved.wider_lexicon
        self.reader = QueryReader(saved.place, saved.record, config.data, lexicons)
        words = self.reader.vocabulary_size
        self.model = recipes.build_model(saved.method, config, words, self._layout)

        digest = saved.record.get("text_encoder_digest")
        self.text_is_the_extractors = bool(self.extractor and self.extractor.digest == digest)
        # Then a query's own vector can be compared with the features by cosine.
        self.shares_space = self.text_is_the_extractors or config.data.shared_space
        is_a_tree = isinstance(saved.weights, Mapping)  # A method's own `fit` may keep any.
        self.calibration = Calibration.of(saved.weights) if is_a_tree else None
        self.own_vectors: PresenceVectors | None = None
        if offer := getattr(self.model, "presence_vectors", None):
            clips_shape = config.data.num_clips, self.feature_dim
            self.own_vectors = offer(self.weights, clips_shape, saved.record["text_dim"])

    def to_clips(self, parts: Sequence[Float[np.ndarray, "_ _"]]) -> Float[np.ndarray, "clips dim"]:
        """A video's kinds of features, as training would see them."""
        data = self._config.data
        return resampling.to_clips(parts, data.num_clips, data.resampling)

    def locate(self, question: Dataset) -> Located:
        """`question` is from `as_dataset`."""
        # On the host, the lexicon's size is not among the compiled shapes.
        return self._locate(Feed(question, self._layout, "host"))

    def inputs(self, question: Dataset) -> Inputs:
        """What `locate` gives the model. Each recipe lays that out in its own way, so it is run."""
        feed = _NotingFeed(question, self._layout)
        self._locate(feed)
        if len({rows["tokens"].shape[1:] for rows in feed.sent}) != 1:
            raise InputError(
                f"recipe={self._config.recipe} does not send its model batches of one shape "
                "through api.map_rows, so it has no one Inputs for these queries"
            )
        tables: Any = Tables(question.clips, question.lexicon.vectors)  # type: ignore[arg-type]
        each = [look_up(tables, rows | {"load": rows["video"]}) for rows in feed.sent]
        return jax.tree.map(lambda *parts: jnp.asarray(np.concatenate(parts)), *each)

    def _locate(self, feed: Feed) -> Located:
        split = feed.dataset.splits["test"]
        return self._method.locate(self._config, self.weights, split, feed, model=self.model)

    def as_dataset(
        self,
        clips: Float[np.ndarray, "clips dim"],
        rows: Float[np.ndarray, "rows dim"],
        examples: tuple[Example, ...],
        tokens: Int[np.ndarray, "examples words"],
        lexicon: Lexicon,
    ) -> Dataset:
        """`rows` are the video's features at their own rate, and `clips` are made from them."""
        split = Split(examples, np.zeros(len(examples), np.int32), tokens)
        splits = {"test": split, "longest": _lengthened(split)}
        dataset = Dataset(splits, clips[None], lexicon, "", stored_rows=np.array([[len(rows)]]))
        data = self._config.data
        if data.own_rate and data.clip_seconds:
            cutter = sections.cutter([[rows]], data.num_clips)
            dataset = sections.with_sections(dataset, data.clip_seconds, cutter)
        return dataset


class _NotingFeed(Feed):
    """Keeps the real rows of each batch that it sends."""

    def __init__(self, dataset: Dataset, layout: devices.Sharded) -> None:
        super().__init__(dataset, layout, "host")
        self.sent: list[Rows] = []

    def put_steps(
        self, batches: Sequence[Batch], length: int, max_videos_per_batch: int | None = None
    ) -> Batch:
        for rows in (rows for batch in batches for rows in batch.values()):
            self.sent.append({name: x[rows["real"]] for name, x in rows.items()})
        return super().put_steps(batches, length, max_videos_per_batch)


def _lengthened(split: Split) -> Split:
    """A method pads a paragraph up to its data set's longest, so this gives that a round length."""
    power_of_two = 2 ** (len(split.examples) - 1).bit_length()
    count = min(max(SENTENCES, power_of_two), MAX_SENTENCES)
    first = np.zeros(count, np.int32)
    return Split(split.examples[:1] * count, split.video[first], split.tokens[first])
