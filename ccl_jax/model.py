"""The CCL network: a video encoder, and a decoder that gives each sentence a span."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict

from common import spans
from common.nn import layers
from common.nn.dropout import Dropout, Keys
from common.nn.layers import Inputs, Sizes
from common.nn.numerics import masked_mean, unit
from common.nn.weights import added_field

NARROW = -2.0  # Widths then start near an eighth of the video.


class Encoded(NamedTuple):
    """V_enc and F'_q. No sentence has seen another yet, so any of them can still be removed."""

    video: Float[Array, "batch clips dim"]
    sentences: Float[Array, "batch sentences dim"]


class EncodedWithCosines(NamedTuple):
    """`Encoded`, and what `model.word_cosine` adds to the logits of the decoder's attention."""

    video: Float[Array, "batch clips dim"]
    sentences: Float[Array, "batch sentences dim"]
    cosines: Float[Array, "batch sentences clips"]


class Decoded(NamedTuple):
    spans_fraction: Float[Array, "batch sentences 2"]
    attention: Float[Array, "batch layers sentences clips"]


def sentence_mask(inputs: Inputs) -> Bool[Array, "batch sentences"]:
    return inputs.word_mask[..., 0]


def sentence_positions(
    present: Bool[Array, "batch sentences"], num_clips: int
) -> Float[Array, "batch sentences"]:
    """The clip where each sentence would be if those present shared the video evenly.

    Only those present are counted, so a position cannot give away a removed one. Spreading them
    over the clips gives paragraphs of any length the positions that training has seen.
    """
    count = jnp.maximum(present.sum(axis=1, keepdims=True), 1)
    return (jnp.cumsum(present, axis=1) - 0.5) / count * num_clips - 0.5


def word_cosines(inputs: Inputs) -> Float[Array, "batch sentences clips"] | None:
    """Of each clip's features with each sentence's mean word vector, where their widths agree."""
    if inputs.vectors is None or inputs.vectors.shape[-1] != inputs.clips.shape[-1]:
        return None
    clips = inputs.clips if inputs.slot is None else inputs.clips[inputs.slot]
    sentences = masked_mean(inputs.vectors, inputs.word_mask[..., None], axis=2)
    return jnp.matmul(unit(sentences), unit(clips).mT, precision="highest")


def attended_centre(attention: Float[Array, "*n clips"]) -> Float[Array, "*n"]:
    """The mean time under the squared attention, which leans less to the video's middle."""
    weights = attention**2
    return (weights * spans.clip_centres(weights.shape[-1])).sum(axis=-1) / weights.sum(axis=-1)


class Encoder(nn.Module):
    sizes: Sizes
    vocabulary_size: int
    layers: int
    clip_encoder: nn.Module | None = None

    @nn.compact
    def __call__(self, inputs: Inputs, keys: Keys) -> Encoded:
        sizes, block = self.sizes, self.sizes.block(layers.TransformerBlock)
        video = layers.encode_clips(sizes, self.clip_encoder, inputs, keys)
        video = Dropout(sizes.dropout)(layers.add_positions(video), keys)
        for layer in range(self.layers):
            video, _ = block(sizes, name=f"among_clips_{layer}")(video, None, None, keys)

        words = layers.WordVectors(sizes, self.vocabulary_size, name="words")(inputs)
        batch, count, length, width = words.shape
        read = sizes.gru("gru")(
            words.reshape(-1, length, width), inputs.word_mask.reshape(-1, length)
        )
        sentences = sizes.dense("sentence_linear")(read.reshape(batch, count, -1))
        return Encoded(sizes.norm("video_norm")(video), sentences)


class Decoder(nn.Module):
    sizes: Sizes
    layers: int
    centre_from_attention: bool = added_field(False)

    @nn.compact
    def __call__(
        self,
        encoded: Encoded | EncodedWithCosines,
        present: Bool[Array, "batch sentences"],
        keys: Keys,
    ) -> Decoded:
        sizes, memory = self.sizes, layers.add_positions(encoded.video)
        among, across = sizes.block(layers.AttentionBlock), sizes.block(layers.TransformerBlock)
        positions = layers.sinusoids(sentence_positions(present, memory.shape[1]), sizes.dim)
        queries = sizes.norm("sentence_norm")(encoded.sentences) + positions.astype(memory.dtype)
        queries = Dropout(sizes.dropout)(queries, keys)
        attention, bias = [], getattr(encoded, "cosines", None)
        for layer in range(self.layers):
            queries, _ = among(sizes, name=f"among_sentences_{layer}")(queries, None, present, keys)
            to_clips = across(sizes, name=f"to_clips_{layer}")
            queries, weights = to_clips(queries, memory, None, keys, bias)
            attention.append(weights)

        # The head stays in float32: bfloat16 has only 256 steps between 0.5 and 1.
        hidden = nn.relu(sizes.dense("head_hidden")(sizes.norm("head_norm")(queries)))
        head = nn.Dense(2, precision="highest", name="head")(hidden.astype(jnp.float32))
        centre, width = nn.sigmoid(head[..., 0]), nn.sigmoid(head[..., 1])
        if self.centre_from_attention:
            centre, width = attended_centre(attention[-1]), nn.sigmoid(head[..., 1] + NARROW)
        edges = jnp.stack([centre - width / 2, centre + width / 2], axis=-1)
        return Decoded(edges, jnp.stack(attention, axis=1))


class Ccl(nn.Module):
    sizes: Sizes
    vocabulary_size: int
    layers: int
    clip_encoder: nn.Module | None = None  # From features to `dim`, in place of a linear layer.
    # Both are beyond the paper.
    centre_from_attention: bool = added_field(False)
    word_cosine: float = added_field(0.0)

    @classmethod
    def from_config(
        cls,
        config: ConfigDict,
        vocabulary_size: int,
        devices: Sequence[Any] | None = None,
        **more: Any,
    ) -> Self:
        more = {n: config.model[n] for n in ("centre_from_attention", "word_cosine")} | more
        return cls(Sizes.from_config(config, devices), vocabulary_size, config.model.layers, **more)

    @property
    def feature_dtype(self) -> str | None:
        """What it rounds the clips' features to. Cosines and a user's layers need them whole."""
        is_only_reader = type(self) is Ccl and self.clip_encoder is None and not self.word_cosine
        return self.sizes.dtype if is_only_reader else None

    def setup(self) -> None:
        self.encoder = Encoder(self.sizes, self.vocabulary_size, self.layers, self.clip_encoder)
        self.decoder = Decoder(
            self.sizes, self.layers, centre_from_attention=self.centre_from_attention
        )

    def encode(self, inputs: Inputs, keys: Keys = None) -> Encoded:
        """A subclass may override this, and make layers in it under `nn.compact`."""
        return self.encoder(inputs, keys)

    def read(self, inputs: Inputs, keys: Keys = None) -> Encoded | EncodedWithCosines:
        """All that `decode` needs."""
        encoded = self.encode(inputs, keys)
        if not self.word_cosine or (cosines := word_cosines(inputs)) is None:
            return encoded
        return EncodedWithCosines(encoded.video, encoded.sentences, self.word_cosine * cosines)

    def decode(
        self,
        encoded: Encoded | EncodedWithCosines,
        present: Bool[Array, "batch sentences"],
        keys: Keys = None,
    ) -> Decoded:
        return self.decoder(encoded, present, keys)

    def __call__(
        self, inputs: Inputs, kept: Bool[Array, "batch sentences"] | None = None, keys: Keys = None
    ) -> Decoded:
        """A sentence that is not `kept` is as if deleted (Eq. 1); its own span means nothing."""
        present = sentence_mask(inputs) if kept is None else kept
        return self.decode(self.read(inputs, keys), present, keys)


make_model = Ccl.from_config
