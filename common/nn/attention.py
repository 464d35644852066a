"""Multi-head attention that returns its weights, and its fast forms."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, PyTree

from common.nn.dropout import Dropout, Keys, Site, keep_mask
from common.nn.kernels import (
    Kernels,
    matmul,
    narrowed,
    narrowed_bias,
    over_rows,
    product,
    wide_einsum,
)
from common.nn.norm import Normed, Standardised, folded, values_of
from common.nn.numerics import EXCLUDED, unit

# With logits within this of 0, exp(logit - bound) cannot underflow, so no maximum is needed.
SAFE_BOUND = 30.0
BY_HEAD_FROM = 256  # Clips.
# Logits at a time. With fewer the threads wait for each other; the backward pass has more matrices.
FORWARD_LOGITS, BACKWARD_LOGITS = 2**20, 2**18

Heads = Float[Array, "batch heads clips width"]


class HeadProjection(nn.Module):
    """The weights of a linear map, handed out so that the caller can order its products."""

    shape: tuple[int, ...]
    bias_shape: tuple[int, ...]
    fan_in: int

    @nn.compact
    def __call__(
        self, dtype: DTypeLike, kernels: Kernels = Kernels.CPU, after: Normed | None = None
    ) -> tuple[Array, Array]:
        kernel = self.param("kernel", nn.initializers.normal(self.fan_in**-0.5), self.shape)
        bias = self.param("bias", nn.initializers.zeros, self.bias_shape)
        if after is not None:
            kernel, bias = folded(after, kernel, bias)
        return narrowed(kernels, kernel, dtype), narrowed_bias(kernels, bias, dtype)


class Attention(nn.Module):
    """Attention of `queries` over `memory`, with dropout on the weights.

    Logits are scaled dot products or, with `cosine_scale`, cosines times that scale.

    Between a few words and many clips, most of the cost is in projecting the clips. Matrix products
    are associative, so the clips' projections can be folded onto the words instead. That costs
    `heads * words` for each clip channel in place of `dim`, and is done when it is cheaper.
    """

    heads: int
    dropout: float
    cosine_scale: float | None = None
    fold: bool = True
    kernels: Kernels = Kernels.CPU

    @nn.compact
    def __call__(
        self,
        queries: Float[Array, "batch q dim"] | Standardised,
        memory: Float[Array, "batch k dim"] | Standardised,
        mask: Bool[Array, "batch k"] | None,
        keys: Keys,
        bias: Float[Array, "batch q k"] | None = None,
    ) -> tuple[Float[Array, "batch q dim"], Float[Array, "batch heads q k"]]:
        """The attended values, and the float32 weights before dropout. `bias` adds to logits."""
        reads = {"query": queries, "key": memory, "value": memory}
        queries, memory = values_of(queries), values_of(memory)
        _, num_queries, dim = queries.shape
        num_keys, dtype, width = memory.shape[1], queries.dtype, dim // self.heads
        split = (self.heads, width)
        (wq, bq), (wk, bk), (wv, bv) = (
            HeadProjection((dim, *split), split, dim, name=name)(dtype, self.kernels, after)
            for name, after in reads.items()
        )
        wo, bo = HeadProjection((*split, dim), (dim,), dim, name="out")(dtype, self.kernels)

        kernels, dropout = self.kernels, Dropout(self.dropout)
        linear = product(kernels)
        folding: Callable = _heads_inside if kernels is Kernels.GPU else jnp.einsum
        fold = self.fold and kernels is not Kernels.PLAIN
        dot = self.cosine_scale is None  # A cosine needs each projected key's and query's length.
        few_queries = fold and num_queries < num_keys and self.heads * num_queries < dim
        few_keys = fold and dot and num_keys < num_queries and self.heads * num_keys < dim
        among_clips = fold and mask is None and bias is None and num_queries == num_keys
        drops = keys is not None and self.dropout > 0
        scale = width**-0.5
        has_cudnn = kernels is Kernels.GPU and _cudnn_has(dtype, num_keys, width)
        fused = among_clips and has_cudnn and not drops
        if fused and isinstance(reads["key"], Standardised):
            # Like a norm's, each bias's gradient is a pass over the clips, which two do not need:
            # softmax cancels the keys', and as its weights sum to 1, the values' just adds.
            bk = jnp.zeros_like(bk) if dot else bk
            bv, bo = jnp.zeros_like(bv), bo + (bv[..., None] * wo).sum(axis=(0, 1))

        def project(x: Array, kernel: Array, offset: Array) -> Float[Array, "batch heads n width"]:
            projected = linear(x, kernel.reshape(dim, -1)) + offset.ravel()
            return projected.reshape(*x.shape[:2], -1, width).swapaxes(1, 2)

        v = None
        if few_queries and dot:  # The key's bias adds one constant to a row, which softmax ignores.
            onto_words = folding("bhqe,dhe->bhqd", project(queries, wq, bq) * scale, wk)
            logits = folding("bhqd,bkd->bhqk", onto_words, memory)
        elif few_keys:
            if kernels is Kernels.GPU:  # Or XLA joins other readers' products to this, by copying.
                queries = jax.lax.optimization_barrier(queries)
            k = project(memory, wk, bk) * scale
            logits = folding("bhkd,bqd->bhkq", folding("bhke,dhe->bhkd", k, wq), queries)
            logits = (logits + (k * bq[:, None]).sum(-1, keepdims=True)).swapaxes(2, 3)
        else:
            # One product for all three, unless cuDNN would then need a copy of each.
            if kernels is Kernels.GPU and memory is queries and not (dot and fused):
                joint = jnp.concatenate([wq, wk, wv], 1), jnp.concatenate([bq, bk, bv])
                q, k, v = jnp.split(project(queries, *joint), 3, axis=1)
            else:
                q, k = project(queries, wq, bq), project(memory, wk, bk)
            if self.cosine_scale is not None:
                q, k, scale = unit(q).astype(q.dtype), unit(k).astype(k.dtype), self.cosine_scale
            logits = wide_einsum(kernels, "bhqe,bhke->bhqk", q * scale, k)

        logits = logits.astype(jnp.float32)
        if bias is not None:
            logits += bias[:, None]
        if mask is not None:
            logits = jnp.where(mask[:, None, None, :], logits, EXCLUDED)
        weights = jax.nn.softmax(logits)
        dropped = dropout(weights, keys).astype(bv.dtype)

        if few_keys:
            onto_words = folding("bhke,hed->bhkd", project(memory, wv, bv), wo)
            return (folding("bhkq,bhkd->bqd", dropped.mT, onto_words) + bo).astype(dtype), weights
        v = project(memory, wv, bv) if v is None else v
        # Among clips, XLA computes `weights` above only if the caller reads them.
        if few_queries:  # After dropout a row of weights no longer sums to 1, so the bias scales.
            mixed = folding("bhqd,dhe->bhqe", folding("bhqk,bkd->bhqd", dropped, memory), wv)
            mixed += dropped.sum(-1, keepdims=True) * bv[:, None]
        elif among_clips and kernels is Kernels.CPU:
            options = AttentionOptions(dropout.site, self.cosine_scale, goes_by_head(num_keys))
            mixed = weighted_values(options, q * scale, k, v, keys)
            mixed = mixed if keys is None else mixed * (1 / (1 - self.dropout))
        elif fused:
            q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
            mixed = jax.nn.dot_product_attention(q, k, v, scale=scale, implementation="cudnn")
            mixed = mixed.swapaxes(1, 2)
        else:
            mixed = jnp.einsum("bhqk,bhke->bhqe", dropped, v)
        joined = mixed.swapaxes(1, 2).reshape(-1, num_queries, dim)
        return (linear(joined, wo.reshape(dim, dim)) + bo).astype(dtype), weights


def _heads_inside(spec: str, a: Float[Array, "batch heads n a"], b: Array) -> Array:
    """`jnp.einsum`, with the words before the heads in memory.

    Either neighbour then merges with the words' axis in place, and cuBLAS needs no transposed copy.
    """
    (left, right, result), (batch, heads, n, _) = spec.replace("->", ",").split(","), a.shape
    a = a.swapaxes(1, 2)
    if "h" not in result:
        both = (jax.lax.collapse(x, 1, 3) for x in (a, b.swapaxes(1, 2)))
        return jnp.einsum(f"br{left[3]},br{right[3]}->{result}", *both)
    axes, first = ("rh", 0) if "h" in right else ("br", 1)
    merged = jax.lax.collapse(a, first, first + 2)
    found = jnp.einsum(f"{axes}{left[3]},{right}->{axes}{result[3]}", merged, b)
    return found.reshape(batch, n, heads, -1).swapaxes(1, 2)


def _cudnn_has(dtype: DTypeLike, clips: int, width: int) -> bool:
    """Its fused attention has no float32 form, and needs even clips and these head widths."""
    return dtype == jnp.bfloat16 and clips % 2 == 0 and width % 8 == 0 and width <= 128


class AttentionOptions(NamedTuple):
    """`bound` is the largest size of a logit, where known."""

    dropout: Site
    bound: float | None
    by_head: bool


def goes_by_head(clips: int) -> bool:
    """On a CPU, long videos go a few heads at a time, so that their matrices stay in the cache.

    The backward pass then computes those again, which is quicker than fetching them from memory.
    Over several devices they do not, as a loop over the batch would make each do all of it.
    """
    return clips >= BY_HEAD_FROM and jax.default_backend() == "cpu" and jax.device_count() == 1


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def weighted_values(options: AttentionOptions, q: Heads, k: Heads, v: Heads, keys: Keys) -> Heads:
    """`softmax(q @ k.mT) @ v`, where dropout zeroes weights and does not scale the others.

    It is the CPU's attention among clips, in few passes over the clips-by-clips matrices that
    dominate its cost. The softmax is normalised after the product with the values, where it is far
    smaller. The gradient uses the same fact as FlashAttention's: a row's sum of weight times weight
    gradient equals the dot product of the output and its gradient.
    """
    return _forward(options, q, k, v, keys)[0]


def _wide_matmul(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


def _weights(
    options: AttentionOptions,
    q: Array,
    k: Array,
    keys: Keys,
    head: Array | None,
    shift: Array | None = None,
) -> tuple[Array, Array, Array]:
    """`exp(logits - shift)` before and after dropout, and `shift`: for one `head`, or for all."""
    logits = _wide_matmul(q, k.mT)
    if options.bound is not None and options.bound <= SAFE_BOUND:
        shift = jnp.float32(options.bound)
    elif shift is None:
        shift = logits.max(-1, keepdims=True)
    weights = jnp.exp(logits - shift).astype(k.dtype)
    if keys is None or not options.dropout.rate:
        return weights, weights, shift
    site, rate = options.dropout
    if head is None:
        keep = keep_mask(keys, site, logits.shape[1:], rate)
    else:
        keep = keep_mask(keys[None], site, logits.shape, rate, first=head * logits.size)[0]
    return weights, jnp.where(keep, weights, 0), shift


def _over_heads(
    options: AttentionOptions, function: Callable, logits: int, keys: Keys, *arrays: PyTree
) -> PyTree:
    """`function(keys, head, *arrays)` on each example's heads, `logits` at a time, or on all."""
    if not options.by_head:
        return function(keys, None, *arrays)
    batch, heads, clips, _ = arrays[0].shape
    head = jnp.tile(jnp.arange(heads, dtype=jnp.uint32), batch)
    keys = None if keys is None else jnp.repeat(keys, heads, axis=0)
    flat = jax.tree.map(lambda x: x.reshape(batch * heads, *x.shape[2:]), arrays)
    # A group that left some heads over would have its work compiled twice.
    most = max(logits // clips**2, 1)
    group = max(size for size in range(1, most + 1) if (batch * heads) % size == 0)
    found = jax.lax.map(lambda each: function(*each), (keys, head, *flat), batch_size=group)
    return jax.tree.map(lambda x: x.reshape(batch, heads, *x.shape[1:]), found)


def _forward(
    options: AttentionOptions, q: Heads, k: Heads, v: Heads, keys: Keys
) -> tuple[Heads, PyTree]:
    def mix(keys: Keys, head: Array | None, q: Array, k: Array, v: Array) -> PyTree:
        weights, kept, shift = _weights(options, q, k, keys, head)
        total = weights.sum(-1, keepdims=True, dtype=jnp.float32)
        return _wide_matmul(kept, v) / total, total, shift if options.by_head else (weights, kept)

    mixed, total, matrices = _over_heads(options, mix, FORWARD_LOGITS, keys, q, k, v)
    return mixed.astype(v.dtype), (keys, q, k, v, mixed, total, matrices)


def _backward(options: AttentionOptions, saved: PyTree, cotangent: Heads) -> PyTree:
    def gradients(keys: Keys, head: Array | None, *arrays: PyTree) -> PyTree:
        q, k, v, mixed, total, matrices, cotangent = arrays
        weights, kept = (
            _weights(options, q, k, keys, head, matrices)[:2] if options.by_head else matrices
        )
        scaled = cotangent / total
        expected = (scaled * mixed).sum(-1, keepdims=True)
        scaled = scaled.astype(v.dtype)
        logits = (kept * _wide_matmul(scaled, v.mT) - weights * expected).astype(v.dtype)
        return matmul(logits, k), over_rows(logits, q), over_rows(kept, scaled)

    return *_over_heads(options, gradients, BACKWARD_LOGITS, *saved, cotangent), None


weighted_values.defvjp(_forward, _backward)
