"""The layers that the models are built from. Blocks are pre-norm and residual."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from ml_collections import ConfigDict

from common.data.types import PADDING, UNKNOWN
from common.errors import InputError
from common.nn import kernels, pooling
from common.nn.attention import Attention
from common.nn.dropout import Dropout, Keys
from common.nn.gru import BidirectionalGru
from common.nn.kernels import Kernels, narrowed, narrowed_bias, product
from common.nn.norm import EPSILON, LayerNorm, Normed, Standardised, folded, values_of
from common.nn.numerics import inverse_length, maximum
from common.nn.weights import mode
from common.runtime.devices import compute_dtype

BlockType = TypeVar("BlockType", bound=type[nn.Module])

DEFER_NORM_FROM = 2**23  # Values. With fewer, the extra kernels cost more than the pass saved.


class Dense(nn.Dense):
    """Its result is in `dtype`, even where its bias is added in float32."""

    @nn.compact
    def __call__(self, inputs: Float[Array, "*n a"]) -> Float[Array, "*n b"]:
        return super().__call__(inputs).astype(self.dtype)


@dataclasses.dataclass(frozen=True)
class Sizes:
    """What every layer of a model shares. Parameters are float32; products are in `dtype`.

    Its methods give each layer in the form that suits `kernels`, so that a model need not choose.
    """

    dim: int
    heads: int
    hidden: int
    dropout: float
    dtype: str = "float32"
    remat: bool = False
    cosine_scale: float | None = None
    clip_attention_dropout: float | None = None  # By default, `dropout`.
    kernels: Kernels = Kernels.CPU

    @classmethod
    def from_config(cls, config: ConfigDict, devices: Sequence[Any] | None = None) -> "Sizes":
        """For a program that is compiled for `devices`, by default all that are visible."""
        model, devices = config.model, devices or jax.devices()
        return cls(
            model.dim,
            model.heads,
            model.dim * model.hidden_ratio,
            model.dropout,
            compute_dtype(config.train.dtype, devices),
            config.train.remat,
            model.get("cosine_scale"),
            model.get("clip_attention_dropout"),
            kernels.choose(config.train.get("kernels", "auto"), devices),
        )

    def dense(self, name: str, width: int | None = None, after: Normed | None = None) -> nn.Dense:
        """With `after`, it is to be applied to `values_of(after)`."""

        def dot(x: Array, kernel: Array, *_: object, **__: object) -> Array:
            return product(self.kernels)(x, kernel)

        def cast(x: Array, kernel: Array, bias: Array, **_: object) -> list[Array]:
            return self.cast_dense(x, *folded(x if after is None else after, kernel, bias))

        promote: Any = cast
        return Dense(
            width or self.dim, dtype=self.dtype, dot_general=dot, promote_dtype=promote, name=name
        )

    def product(self, x: Array, weights: Array) -> Array:
        """`x @ weights`, for a model that holds the weights itself."""
        return product(self.kernels)(x, weights)

    def cast(self, x: Array, *weights: Array, **_: object) -> list[Array]:
        """A layer's input and weights, in `dtype`."""
        return [x.astype(self.dtype), *(narrowed(self.kernels, w, self.dtype) for w in weights)]

    def cast_dense(self, x: Array, kernel: Array, bias: Array, **_: object) -> list[Array]:
        return [*self.cast(x, kernel), narrowed_bias(self.kernels, bias, self.dtype)]

    def norm(self, name: str) -> nn.Module:
        if self.kernels is Kernels.PLAIN:
            return nn.LayerNorm(EPSILON, self.dtype, name=name)
        return LayerNorm(self.dtype, name=name)

    def normed(self, name: str, x: Float[Array, "batch n dim"]) -> Normed:
        """`norm(name)(x)`, where only linear maps read the result."""
        if self.kernels is Kernels.GPU and x.size >= DEFER_NORM_FROM:
            return LayerNorm(self.dtype, defers=True, name=name)(x)
        return self.norm(name)(x)

    def attention(self, name: str, dropout: float, cosine_scale: float | None = None) -> Attention:
        return Attention(self.heads, dropout, cosine_scale, kernels=self.kernels, name=name)

    def gru(self, name: str) -> BidirectionalGru:
        """Its two directions together are `dim` wide."""
        return BidirectionalGru(self.dim // 2, self.kernels, name=name)

    def max_pool(
        self, x: Float[Array, "batch clips dim"], windows: pooling.Windows
    ) -> Float[Array, "batch proposals dim"]:
        """The maximum over each window, for windows ordered by width."""
        if self._pools_bits(x):
            return pooling.max_pool_by_blocks(x, windows)
        wide = x.astype(jnp.float32) if self.kernels is Kernels.CPU else x  # Its gradient has sums.
        return pooling.max_pool(wide, windows).astype(x.dtype)

    def max_pool_all(self, x: Float[Array, "batch n dim"]) -> Float[Array, "batch dim"]:
        return pooling.max_of_all(x) if self._pools_bits(x) else maximum(x, axis=1)

    def _pools_bits(self, x: Array) -> bool:
        return self.kernels is Kernels.GPU and x.dtype == jnp.bfloat16

    @property
    def joins_batches(self) -> bool:
        """Whether two batches of one shape are to go through the layers in one pass."""
        return self.kernels is not Kernels.PLAIN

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
        sizes, linear = self.sizes, product(self.sizes.kernels)
        # Rounded first, so that it does not matter whether they were kept in `dtype`.
        features = inputs.clips.astype(sizes.dtype)
        scale = inverse_length(features) * features.shape[-1] ** 0.5

        def scaled_dot(x: Array, kernel: Array, *_: object, **__: object) -> Array:
            return linear(x, kernel) * scale.astype(x.dtype)  # After the product, it is narrower.

        cast: Any = sizes.cast_dense
        dense = Dense(
            sizes.dim, dtype=sizes.dtype, dot_general=scaled_dot, promote_dtype=cast, name="linear"
        )
        clips = dense(features)
        return clips if inputs.slot is None else kernels.take(sizes.kernels, clips, inputs.slot)


def encode_clips(
    sizes: Sizes, encoder: nn.Module | None, inputs: Inputs, keys: Keys
) -> Float[Array, "batch clips dim"]:
    """Inside a model: a user's `encoder` on each example's features, or else a `ClipProjection`."""
    if encoder is None:
        return ClipProjection(sizes, name="clips")(inputs)
    features = inputs.clips if inputs.slot is None else inputs.clips[inputs.slot]
    clips = encoder(features, **mode(encoder, keys))
    if clips.shape != (wanted := (*features.shape[:2], sizes.dim)):
        raise InputError(
            f"the clip encoder gives the shape {clips.shape}, and must give "
            f"(batch, clips, model.dim), which is {wanted}"
        )
    return clips.astype(sizes.dtype)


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
    """`x` attends to `memory`, or to itself where that is None. `mask` marks the real keys.

    With neither, it is attention among clips, which have no padding.
    """

    sizes: Sizes

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch q dim"],
        memory: Float[Array, "batch k dim"] | Standardised | None,
        mask: Bool[Array, "batch k"] | None,
        keys: Keys,
        bias: Float[Array, "batch q k"] | None = None,
    ) -> tuple[Float[Array, "batch q dim"], Float[Array, "batch q k"]]:
        """The new `x`, and the attention weights averaged over heads."""
        sizes = self.sizes
        queries = sizes.normed("norm", x)
        rate, among_clips = sizes.dropout, memory is None and mask is None
        if among_clips and sizes.clip_attention_dropout is not None:
            rate = sizes.clip_attention_dropout
        attention = sizes.attention("attention", rate, sizes.cosine_scale)
        memory = queries if memory is None else memory
        attended, weights = attention(queries, memory, mask, keys, bias)
        return x + Dropout(sizes.dropout)(attended, keys), weights.mean(axis=1)


class TransformerBlock(nn.Module):
    """An `AttentionBlock`, then a feed-forward layer."""

    sizes: Sizes

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch q dim"],
        memory: Float[Array, "batch k dim"] | Standardised | None,
        mask: Bool[Array, "batch k"] | None,
        keys: Keys,
        bias: Float[Array, "batch q k"] | None = None,
    ) -> tuple[Float[Array, "batch q dim"], Float[Array, "batch q k"]]:
        sizes = self.sizes
        x, weights = AttentionBlock(sizes, name="attend")(x, memory, mask, keys, bias)
        normed = sizes.normed("norm", x)
        hidden = nn.relu(sizes.dense("expand", sizes.hidden, normed)(values_of(normed)))
        hidden = Dropout(sizes.dropout)(hidden, keys)
        return x + Dropout(sizes.dropout)(sizes.dense("contract")(hidden), keys), weights
