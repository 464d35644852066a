"""Attention among clips, in few passes over the clips-by-clips matrices that dominate its cost.

The softmax is normalised after the product with the values, where it is far smaller. The gradient
uses the same fact as FlashAttention's: a row's sum of weight times weight gradient equals the dot
product of the output and its gradient.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from common.products import over_rows

# With logits within this of 0, exp(logit - bound) cannot underflow, so no maximum is needed.
SAFE_BOUND = 30.0


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def weighted_values(
    q: Float[Array, "*n q width"],
    k: Float[Array, "*n k width"],
    v: Float[Array, "*n k width"],
    keep: Bool[Array, "*n q k"] | None,
    bound: float | None,
) -> Float[Array, "*n q width"]:
    """`(softmax(q @ k.mT) * keep) @ v`. `bound` is the largest size of a logit, where known."""
    return _forward(q, k, v, keep, bound)[0]


def _product(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, preferred_element_type=jnp.float32)


def _forward(
    q: Array, k: Array, v: Array, keep: Array | None, bound: float | None
) -> tuple[Array, tuple[Array, ...]]:
    logits = _product(q, k.mT)
    shift = bound if bound is not None and bound <= SAFE_BOUND else logits.max(-1, keepdims=True)
    weights = jnp.exp(logits - shift).astype(v.dtype)
    total = weights.sum(-1, keepdims=True, dtype=jnp.float32)
    kept = weights if keep is None else jnp.where(keep, weights, 0)
    mixed = _product(kept, v) / total
    return mixed.astype(v.dtype), (q, k, v, weights, kept, total, mixed)


def _backward(bound: float | None, saved: tuple[Array, ...], change: Array) -> tuple:
    q, k, v, weights, kept, total, mixed = saved
    scaled = change / total
    expected = (scaled * mixed).sum(-1, keepdims=True)
    scaled = scaled.astype(v.dtype)
    logits = (kept * _product(scaled, v.mT) - weights * expected).astype(v.dtype)
    return logits @ k, over_rows(logits, q), over_rows(kept, scaled), None


weighted_values.defvjp(_forward, _backward)
