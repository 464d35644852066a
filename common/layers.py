"""The layers that both models are built from. Blocks are pre-norm and residual."""

import dataclasses
from typing import Any, NamedTuple, TypeVar

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from ml_collections import ConfigDict

from common.attention import Attention
from common.data.types import PADDING, UNKNOWN
from common.devices import compute_dtype
from common.dropout import Dropout, Keys
from common.norm import LayerNorm
from common.numerics import inverse_length
from common.products import linear

BlockType = TypeVar("BlockType", bound=type[nn.Module])


def _dot(x: Array, kernel: Array, *_: object, **__: object) -> Array:
    return linear(x, kernel)


@dataclasses.dataclass(frozen=True)
class Sizes:
    """What every layer of a model shares. Parameters are float32; products are in `dtype`."""

    dim: int
    heads: int
    hidden: int
    dropout: float
    dtype: str = "float32"
    remat: bool = False
    cosine_scale: float | None = None

    @classmethod
    def from_config(cls, config: ConfigDict) -> "Sizes":
        model = config.model
        return cls(
            model.dim,
            model.heads,
            model.dim * model.hidden_ratio,
            model.dropout,
            compute_dtype(config.train.dtype),
            config.train.remat,
            model.get("cosine_scale"),
        )

    def dense(self, name: str, width: int | None = None) -> nn.Dense:
        return nn.Dense(width or self.dim, dtype=self.dtype, dot_general=_dot, name=name)

    def norm(self, name: str) -> LayerNorm:
        return LayerNorm(self.dtype, name=name)

    def block(self, block: BlockType) -> BlockType:
        """With `remat`, a block that recomputes its activations in the backward pass."""
        return nn.remat(block) if self.remat else block


class Inputs(NamedTuple):
    """What a model reads.

    `clips` holds each example's video or, with `slot`, each distinct video once. `vectors` is None
    where word embeddings are learned.
    """

    clips: Float[Array, "videos clips feature"]
    slot: Int[Array, "batch"] | None
    tokens: Int[Array, "batch *sentences words"]
    vectors: Float[Array, "batch *sentences words vector"] | None

    @property
    def word_mask(self) -> Bool[Array, "batch *sentences words"]:
        return self.tokens != PADDING


def sinusoids(position: Float[Array, "*n"], dim: int) -> Float[Array, "*n dim"]:
    """The Transformer's fixed encoding: sines, then cosines, at geometrically falling rates."""
    rates = (10000.0 ** -(np.arange(dim // 2) / (dim // 2))).astype(np.float32)
    angle = position[..., None] * rates
    xp = angle.__array_namespace__()  # NumPy or JAX, as `position` is.
    return xp.concatenate([xp.sin(angle), xp.cos(angle)], axis=-1)


def add_positions(x: Float[Array, "batch n dim"]) -> Float[Array, "batch n dim"]:
    # In NumPy they are a constant. XLA would take the sines again at every step.
    position: Any = np.arange(x.shape[1], dtype=np.float32)
    return x + sinusoids(position, x.shape[2]).astype(x.dtype)


class ClipProjection(nn.Module):
    """Projects each distinct video once.

    Clips are first scaled to a root mean square of 1, because extractors differ in scale by orders
    of magnitude, and the positions added next have a fixed one.
    """

    sizes: Sizes

    @nn.compact
    def __call__(self, inputs: Inputs) -> Float[Array, "batch clips dim"]:
        scale = inverse_length(inputs.clips) * inputs.clips.shape[-1] ** 0.5

        def scaled_dot(x: Array, kernel: Array, *_: object, **__: object) -> Array:
            return linear(x, kernel) * scale.astype(x.dtype)  # After the product, it is narrower.

        sizes = self.sizes
        dense = nn.Dense(sizes.dim, dtype=sizes.dtype, dot_general=scaled_dot, name="linear")
        clips = dense(inputs.clips)
        return clips if inputs.slot is None else clips[inputs.slot]


class WordVectors(nn.Module):
    """The given vectors, which stay frozen, or learned ones. An unknown word is zero in both."""

    sizes: Sizes
    vocabulary_size: int
    deviation: float = 1.0  # Of learned vectors, at the start.

    @nn.compact
    def __call__(self, inputs: Inputs) -> Float[Array, "batch *sentences words vector"]:
        if inputs.vectors is not None:
            return inputs.vectors.astype(self.sizes.dtype)
        shape = (self.vocabulary_size, self.sizes.dim)
        table = self.param("embedding", nn.initializers.normal(self.deviation), shape)
        known = (inputs.tokens > UNKNOWN)[..., None]
        return (table[inputs.tokens] * known).astype(self.sizes.dtype)


class AttentionBlock(nn.Module):
    """`x` attends to `memory`, or to itself where that is None. `mask` marks the real keys."""

    sizes: Sizes

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch q dim"],
        memory: Float[Array, "batch k dim"] | None,
        mask: Bool[Array, "batch k"] | None,
        keys: Keys,
    ) -> tuple[Float[Array, "batch q dim"], Float[Array, "batch q k"]]:
        """The new `x`, and the attention weights averaged over heads."""
        sizes = self.sizes
        queries = sizes.norm("norm")(x)
        attention = Attention(sizes.heads, sizes.dropout, sizes.cosine_scale, name="attention")
        attended, weights = attention(queries, queries if memory is None else memory, mask, keys)
        return x + Dropout(sizes.dropout)(attended, keys), weights.mean(axis=1)


class TransformerBlock(nn.Module):
    """An `AttentionBlock`, then a feed-forward layer."""

    sizes: Sizes

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch q dim"],
        memory: Float[Array, "batch k dim"] | None,
        mask: Bool[Array, "batch k"] | None,
        keys: Keys,
    ) -> tuple[Float[Array, "batch q dim"], Float[Array, "batch q k"]]:
        sizes = self.sizes
        x, weights = AttentionBlock(sizes, name="attend")(x, memory, mask, keys)
        hidden = nn.relu(sizes.dense("expand", sizes.hidden)(sizes.norm("norm")(x)))
        hidden = Dropout(sizes.dropout)(hidden, keys)
        return x + Dropout(sizes.dropout)(sizes.dense("contract")(hidden), keys), weights
