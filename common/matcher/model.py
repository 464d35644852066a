"""A network that scores each clip against each sentence. Sentences do not see each other."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from common import spans
from common.data.types import PADDING, UNKNOWN, Lexicon
from common.matcher.adaptation import WAVES, Adaptation
from common.matcher.config import starts_from_cosine
from common.matcher.features import centred
from common.nn import layers
from common.nn.dropout import Dropout, Keys
from common.nn.layers import Inputs, Sizes
from common.nn.numerics import Scalar, masked_mean, maximum, unit
from common.nn.weights import FIXED, Params, added_field, apply

# Adam's steps have one size, so weights that start small, before a cosine, learn sooner.
START = 0.3
REACH = 8  # Clips on each side whose cosine may count for a clip.
TO_LABELS = 20.0  # With this, some fifty steps take the regressions most of the way.
LEAST_VARIANCE = 1e-8  # Of a sentence's cosines with a video's clips, which may all be the same.


class Cosines(NamedTuple):
    """`spread` is the deviation of a sentence's cosines over the clips."""

    values: Float[Array, "batch sentences clips"]
    spread: Float[Array, "batch sentences 1"]


class Cosine(nn.Module):
    """The cosine of a sentence's own vector with each clip's features, and small changes to it.

    It learns which words matter, and how the cosine runs before and after a moment, and `trust`
    scales both. Every weight starts at 0, where this is the cosine of the run's `Adaptation`, or
    the plain one.
    """

    has_sentence_vector: bool  # As the first token. Otherwise the sentence is its words' mean.
    has_regressions: bool = added_field(False)

    @nn.compact
    def __call__(self, inputs: Inputs, trust: Scalar) -> Cosines:
        assert inputs.vectors is not None
        words, mask = inputs.vectors.astype(jnp.float32), inputs.word_mask[..., None]
        given = words[..., 0, :] if self.has_sentence_vector else masked_mean(words, mask, -2)
        words = unit(words)
        weight = nn.Dense(1, kernel_init=nn.initializers.zeros, name="word_weight")(words)
        sentence = unit(unit(given) + trust * masked_mean(4 * weight * words, mask, -2))
        clips, place = unit(inputs.clips), None
        if adapted := self._adaptation():
            with jax.default_matmul_precision("highest"):
                clips, sentence = adapted.clips(clips), adapted.sentences(sentence)
                place = adapted.places(sentence, clips.shape[1])
                sentence = adapted.with_appearance(sentence)
        cosine = jnp.matmul(sentence, clips.mT, precision="highest")

        mean, count = cosine.mean(axis=-1, keepdims=True), cosine.shape[-1]
        taps = trust * self.param("taps", nn.initializers.zeros, (2 * REACH + 1,))
        padded = jnp.pad(cosine - mean, ((0, 0), (0, 0), (REACH, REACH)))
        around = sum(tap * padded[..., n : n + count] for n, tap in enumerate(taps))
        spread = jnp.sqrt(cosine.var(axis=-1, keepdims=True) + LEAST_VARIANCE)
        values = cosine + around
        return Cosines(values if place is None else values + spread * place, spread)

    def _adaptation(self) -> Adaptation | None:
        """Training moves the regressions from their fit without labels to that with them."""
        fitted: Params = self.get_variable(FIXED, "adaptation", {})
        if self.has_regressions:
            share = jnp.tanh(TO_LABELS * self.param("to_labels", nn.initializers.zeros, ()))
            labelled: Params = self.get_variable(FIXED, "labelled", {})
            fitted = fitted | {n: fitted[n] + share * (x - fitted[n]) for n, x in labelled.items()}
        return Adaptation(**fitted) if fitted else None


class Matched(NamedTuple):
    """Vectors have length 1. The last two are what the words alone say of a moment.

    `log_length_ratio` compares its length with that of other moments in such a video.
    """

    clips: Float[Array, "batch clips dim"]
    video: Float[Array, "batch dim"]
    sentences: Float[Array, "batch sentences dim"]
    place: Float[Array, "batch sentences clips"]
    log_length_ratio: Float[Array, "batch sentences"]
    cosine: Cosines | None = None  # Where the model starts from the cosine.
    gate: Float[Array, ""] | None = None  # How much the learned match then counts.

    def learned(self, tau: Float[Array, ""]) -> Float[Array, "batch sentences clips"]:
        match = jnp.matmul(self.sentences, self.clips.mT, precision="highest") / tau
        return match if self.gate is None else self.gate * match

    def logits(
        self, tau: Float[Array, ""], scale: Scalar = 1.0
    ) -> Float[Array, "batch sentences clips"]:
        """`scale` sharpens the whole match of a model that starts from the cosine."""
        if self.cosine is None:
            return self.learned(tau) + self.place
        return scale * (self.learned(tau) + self.cosine.values / self.cosine.spread) + self.place


class Matcher(nn.Module):
    sizes: Sizes
    vocabulary_size: int
    centring: bool = True
    position: bool = True
    clip_encoder: nn.Module | None = None  # From centred features to `dim`, in place of one matrix.
    cosine: Cosine | None = None

    @classmethod
    def from_config(
        cls,
        config: ConfigDict,
        vocabulary_size: int,
        devices: Sequence[Any] | None = None,
        **more: Any,
    ) -> Self:
        sizes, settings = Sizes.from_config(config, devices), config.matching
        if starts_from_cosine(config):
            has_sentence_vector = bool(config.data.text_features or config.data.text_encoder)
            regress = bool(settings.get("regression"))  # A program's own config may lack it.
            more.setdefault("cosine", Cosine(has_sentence_vector, has_regressions=regress))
        return cls(sizes, vocabulary_size, settings.centring, settings.position, **more)

    @nn.compact
    def __call__(
        self,
        inputs: Inputs,
        keys: Keys = None,
        usual: Float[Array, "feature"] | float | None = None,
    ) -> Matched:
        """`usual` is the training set's mean clip, which a whole video is told apart from."""
        sizes, (_, count, width) = self.sizes, inputs.clips.shape
        usual = self.get_variable(FIXED, "usual_clip", 0.0) if usual is None else usual
        features = centred(inputs.clips) if self.centring else unit(inputs.clips)
        video = unit(unit(inputs.clips).mean(axis=1) - usual)
        kernel = self.param(
            "clip_kernel", nn.initializers.normal(START / width**0.5), (width, sizes.dim)
        ).astype(sizes.dtype)
        features, video = (Dropout(sizes.dropout)(x, keys) for x in (features, video))
        if self.clip_encoder is None:
            clips = sizes.product(features.astype(sizes.dtype), kernel)
        else:
            clips = layers.encode_clips(
                sizes, self.clip_encoder, inputs._replace(clips=features), keys
            )
        clips, video = unit(clips), unit(sizes.product(video.astype(sizes.dtype), kernel))

        words = layers.WordVectors(sizes, self.vocabulary_size, START, name="words")(inputs)
        words = nn.Dense(sizes.dim, use_bias=False, dtype=sizes.dtype, name="word_linear")(words)
        kept = Dropout(sizes.dropout / 4)(inputs.word_mask.astype(jnp.float32), keys)
        is_read = kept[..., None] > 0
        pooled = masked_mean(words, is_read, -2), maximum(nn.relu(jnp.where(is_read, words, 0)), -2)
        joined = Dropout(sizes.dropout / 4)(jnp.concatenate(pooled, axis=-1), keys)
        sentences = unit(sizes.dense("sentence_linear")(joined))

        place = jnp.zeros((*sentences.shape[:2], count))
        if self.position:
            heights = nn.Dense(WAVES, kernel_init=nn.initializers.zeros, name="place")(sentences)
            place = heights @ (spans.waves(WAVES, count) / START).astype(np.float32)
        stretch = nn.Dense(1, kernel_init=nn.initializers.zeros, name="stretch")(sentences)
        log_length_ratio = (stretch / START)[..., 0]
        if self.cosine is None:
            return Matched(clips, video, sentences, place, log_length_ratio)

        # Training fits the labels, however few. An answer goes only part of the way to that fit.
        trust = self.get_variable(FIXED, "trust", 1.0) if keys is None else 1.0
        gate = self.param("gate", nn.initializers.zeros, ())
        place, log_length_ratio, gate = (trust * x for x in (place, log_length_ratio, gate))
        cosine = self.cosine(inputs, trust)
        return Matched(clips, video, sentences, place, log_length_ratio, cosine, gate)

    @nn.nowrap
    def presence_vectors(
        self, weights: Params, clips_shape: tuple[int, int], text_dim: int | None
    ) -> "MatcherVectors":
        """What a search ranks videos by, where it has no image-text model."""
        return MatcherVectors(self, weights, clips_shape, text_dim)


make_model = Matcher.from_config


class MatcherVectors:
    """A trained matcher's vectors for a video and for a sentence, each made without the other.

    `clips_shape` is a video's, and `text_dim` is None where word embeddings are learned.
    """

    def __init__(
        self, model: Matcher, weights: Params, clips_shape: tuple[int, int], text_dim: int | None
    ) -> None:
        self._model, self._weights = model, weights
        vectors = None if text_dim is None else np.zeros((1, 1, 1, text_dim), np.float32)
        no_video = np.zeros((1, *clips_shape), np.float32)
        no_sentence = np.full((1, 1, 1), UNKNOWN, np.int32)
        self._blank: Any = Inputs(no_video, None, no_sentence, vectors)  # type: ignore[arg-type]

    def video(self, clips: Float[np.ndarray, "clips feature"]) -> Float[np.ndarray, "clips dim"]:
        """For each clip, the mean of its own vector and the whole video's."""
        inputs = self._blank._replace(clips=np.asarray(clips, np.float32)[None])
        return np.asarray(_of_video(self._model, self._weights, inputs), np.float32)

    def sentences(
        self, tokens: Int[np.ndarray, "queries words"], lexicon: Lexicon
    ) -> Float[np.ndarray, "queries dim"]:
        """Each one's length is the share of its words that the model knows.

        They go one at a time, so that any number of them share a compilation.
        """
        found = []
        for row in tokens[:, None, None]:
            vectors = None if lexicon.vectors is None else lexicon.vectors[row]
            inputs = self._blank._replace(tokens=row, vectors=vectors)
            found.append(_of_sentence(self._model, self._weights, inputs))
        known = 1 - np.sum(tokens == UNKNOWN, axis=1) / np.sum(tokens != PADDING, axis=1)
        return (known[:, None] * np.array(found, np.float32)).astype(np.float32)


@functools.partial(jax.jit, static_argnums=0)
def _of_video(model: Matcher, weights: Params, inputs: Inputs) -> Float[Array, "clips dim"]:
    matched: Matched = apply(model, weights, inputs)
    return (matched.clips[0] + matched.video[0]) / 2


@functools.partial(jax.jit, static_argnums=0)
def _of_sentence(model: Matcher, weights: Params, inputs: Inputs) -> Float[Array, "dim"]:
    return apply(model, weights, inputs).sentences[0, 0]
