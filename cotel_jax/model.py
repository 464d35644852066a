"""The COTEL network (the paper's Figure 2)."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict

from common.nn import layers
from common.nn.dropout import Dropout, Keys
from common.nn.layers import Inputs, Sizes
from common.nn.numerics import EXCLUDED, inverse_length, masked_mean, safe_log, unit
from common.nn.weights import added_field
from cotel_jax import guidance
from cotel_jax.config import proposal_widths
from cotel_jax.proposals import Proposals


class Encoded(NamedTuple):
    """The clips X, the sentence Q^s, and the sentence's attention A over the clips."""

    clips: Float[Array, "batch clips dim"]
    sentence: Float[Array, "batch dim"]
    attention: Float[Array, "batch clips"]


class _Scores(NamedTuple):
    sentence: Float[Array, "batch dim"]
    attention: Float[Array, "batch clips"]
    unguided_frame_scores: Float[Array, "batch clips"]
    frame_scores: Float[Array, "batch clips"]
    proposals: Float[Array, "batch proposals dim"] | None = None
    proposal_scores: Float[Array, "batch proposals"] | None = None


@jax.tree_util.register_pytree_node_class
class Outputs(_Scores):
    """`sentence` and `proposals` have length 1. Without the segment path its fields are None.

    `clips` are the encoded clips, before guidance, and `windows` the proposals' as fractions of the
    video. These two go by name only, as programs unpack the others by their places.
    """

    clips: Float[Array, "batch clips dim"] | None = None
    windows: Float[Array, "batch proposals 2"] | None = None

    def __new__(
        cls,
        sentence: Array,
        attention: Array,
        unguided_frame_scores: Array,
        frame_scores: Array,
        proposals: Array | None = None,
        proposal_scores: Array | None = None,
        *,
        clips: Array | None = None,
        windows: Array | None = None,
    ) -> Self:
        frame_path = sentence, attention, unguided_frame_scores, frame_scores
        outputs = super().__new__(cls, *frame_path, proposals, proposal_scores)
        outputs.clips, outputs.windows = clips, windows
        return outputs

    def _replace(self, **changes: Any) -> Self:  # type: ignore[misc]
        return type(self)(**self._asdict() | vars(self) | changes)

    def tree_flatten(self) -> tuple[tuple, None]:
        return (*self, self.clips, self.windows), None

    @classmethod
    def tree_unflatten(cls, _: None, fields: Sequence) -> Self:
        return cls(*fields[:-2], clips=fields[-2], windows=fields[-1])


def cosine(x: Float[Array, "batch n dim"], sentence: Float[Array, "batch dim"]) -> Array:
    """Eq. 6 and 9, for a sentence of length 1."""
    return jnp.sum(x * sentence[:, None], axis=-1) * inverse_length(x)[..., 0]


def sentence_attention(
    attention: Float[Array, "batch words clips"], mask: Bool[Array, "batch words"], reading: str
) -> Float[Array, "batch clips"]:
    """Eq. 17's A, from Eq. 1's weights. In a product, a clip has to suit every word.

    The root of the number of words keeps a long sentence's A from being the sharper for it.
    """
    if reading == "mean":
        return masked_mean(attention, mask[..., None], 1)
    root = jnp.sqrt(mask.sum(axis=1, keepdims=True))
    return jax.nn.softmax(masked_mean(safe_log(attention), mask[..., None], 1) * root)


class Interaction(nn.Module):
    """Eq. 1 to 5."""

    sizes: Sizes
    vocabulary_size: int
    clip_encoder: nn.Module | None = None
    sentence_attention: str = added_field("mean")

    @nn.compact
    def __call__(self, inputs: Inputs, keys: Keys) -> Encoded:
        sizes, mask = self.sizes, inputs.word_mask
        block = sizes.block(layers.TransformerBlock)
        clips = layers.encode_clips(sizes, self.clip_encoder, inputs, keys)
        words = layers.WordVectors(sizes, self.vocabulary_size, name="words")(inputs)
        clips = Dropout(sizes.dropout)(layers.add_positions(clips), keys)
        words = sizes.dense("word_linear")(words)
        words = Dropout(sizes.dropout)(layers.add_positions(words), keys)

        clip_memory = sizes.normed("clip_memory", clips)
        word_memory = sizes.norm("word_memory")(words)
        words, attention = block(sizes, name="words_to_clips")(words, clip_memory, None, keys)
        clips, _ = block(sizes, name="clips_to_words")(clips, word_memory, mask, keys)
        words, _ = block(sizes, name="among_words")(words, None, mask, keys)
        clips, _ = block(sizes, name="among_clips")(clips, None, None, keys)

        words = jnp.where(mask[..., None], sizes.norm("word_norm")(words), EXCLUDED)
        sentence = sizes.max_pool_all(words)
        attention = sentence_attention(attention, mask, self.sentence_attention)
        return Encoded(sizes.norm("clip_norm")(clips), sentence, attention)


class Cotel(nn.Module):
    """Guidance passes between the two paths, so it is off where either of them is."""

    sizes: Sizes
    vocabulary_size: int
    proposals: Proposals
    top_k: int
    frame_path: bool = True
    segment_path: bool = True
    frame_guidance: bool = True
    segment_guidance: bool = True
    clip_encoder: nn.Module | None = None  # From features to `dim`, in place of a linear layer.
    sentence_attention: str = added_field("mean")

    @classmethod
    def from_config(
        cls,
        config: ConfigDict,
        vocabulary_size: int,
        devices: Sequence[Any] | None = None,
        **more: Any,
    ) -> Self:
        switches = (
            "frame_path",
            "segment_path",
            "frame_guidance",
            "segment_guidance",
            "sentence_attention",
        )
        return cls(
            Sizes.from_config(config, devices),
            vocabulary_size,
            make_proposals(config),
            config.proposals.top_k,
            **{name: config.model[name] for name in switches} | more,
        )

    @property
    def feature_dtype(self) -> str | None:
        """What it rounds the clips' features to. A user's own layers may need them whole."""
        return self.sizes.dtype if type(self) is Cotel and self.clip_encoder is None else None

    @nn.nowrap
    def encode(self, inputs: Inputs, keys: Keys) -> Encoded:
        """A subclass may override this, also with `nn.nowrap`, and make layers in it."""
        interaction = Interaction(
            self.sizes,
            self.vocabulary_size,
            self.clip_encoder,
            sentence_attention=self.sentence_attention,
            name="interaction",
        )
        return interaction(inputs, keys)

    @nn.nowrap
    def proposal_features(
        self, clips: Float[Array, "batch clips dim"]
    ) -> Float[Array, "batch proposals dim"]:
        """Eq. 9: the maximum of the clips in each window."""
        return self.sizes.max_pool(clips, self.proposals.clips)

    @nn.compact
    def __call__(self, inputs: Inputs, keys: Keys = None) -> Outputs:
        clips, sentence, attention = self.encode(inputs, keys)
        sentence, fractions = unit(sentence), self.proposals.fractions
        windows = jnp.broadcast_to(fractions, (len(sentence), *fractions.shape))
        outputs = functools.partial(Outputs, sentence, attention, clips=clips, windows=windows)

        # The frame path.
        frame_scores = unguided = cosine(clips, sentence)
        if not self.segment_path:
            return outputs(unguided, frame_scores)

        # Each path guides the other.
        if self.frame_path and self.segment_guidance:
            votes = cosine(self.proposal_features(jax.lax.stop_gradient(clips)), sentence)
            frame_scores = guidance.guide_frame_scores(
                unguided, votes, self.proposals.membership, self.top_k
            )
        if self.frame_path and self.frame_guidance:
            clips = guidance.guide_clips(clips, unguided)

        # The segment path.
        pooled = self.proposal_features(clips)
        proposals = unit(pooled).astype(clips.dtype)
        proposal_scores = cosine(pooled, sentence)
        return outputs(unguided, frame_scores, proposals, proposal_scores)


def make_proposals(config: ConfigDict) -> Proposals:
    return Proposals(config.data.num_clips, proposal_widths(config), config.proposals.stride)


make_model = Cotel.from_config
