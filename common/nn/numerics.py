"""Masked reductions and norms that stay finite, in value and gradient, on empty or zero input."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from common.nn.kernels import Kernels

Scalar = Float[Array, ""] | float

# Stands in for minus infinity, whose differences are NaN.
EXCLUDED = -1e9


def inverse_length(x: Float[Array, "*n dim"]) -> Float[Array, "*n 1"]:
    x = x.astype(jnp.float32)
    return jax.lax.rsqrt(jnp.sum(x * x, axis=-1, keepdims=True) + 1e-12)


def unit(x: Float[Array, "*n dim"]) -> Float[Array, "*n dim"]:
    """`x` at length 1, in float32. A zero vector stays zero."""
    return x * inverse_length(x)


def maximum(x: Float[Array, "*n"], axis: int) -> Float[Array, "..."]:
    """`x.max(axis)`, whose gradient is lost if XLA computes `x` twice with different rounding."""
    place = jax.lax.broadcasted_iota(jnp.int32, x.shape, axis % x.ndim)
    return jnp.where(place == x.argmax(axis, keepdims=True), x, 0).sum(axis)


def pick(x: Float[Array, "batch n"], index: Int[Array, "batch k"]) -> Float[Array, "batch k"]:
    """`take_along_axis` for small arrays, with no scatter in its gradient."""
    return jnp.where(index[..., None] == jnp.arange(x.shape[1]), x[:, None], 0).sum(axis=-1)


def diagonal(x: Float[Array, "*batch n n"]) -> Float[Array, "*batch n"]:
    """With no scatter in its gradient."""
    return jnp.where(jnp.eye(x.shape[-1], dtype=bool), x, 0).sum(axis=-1)


def masked_mean(
    x: Float[Array, "*n"], mask: Bool[Array, "*#n"], axis: int | tuple[int, ...] | None = None
) -> Float[Array, "..."]:
    """The mean where `mask` holds; 0 where it never does."""
    mask = jnp.broadcast_to(mask, x.shape)
    return jnp.where(mask, x, 0).sum(axis) / jnp.maximum(mask.sum(axis), 1)


def masked_logsumexp(x: Float[Array, "*n k"], mask: Bool[Array, "*#n #k"]) -> Float[Array, "*n"]:
    """Over the last axis; about `EXCLUDED` where the sum is empty."""
    return jax.nn.logsumexp(jnp.where(mask, x, EXCLUDED), axis=-1)


def logsumexp_of_chosen(
    kernels: Kernels,
    x: Float[Array, "batch n k"],
    index: Int[Array, "batch chosen"],
    chosen: Float[Array, "batch chosen k"],
    mask: Bool[Array, "batch 1 k"],
) -> Float[Array, "batch chosen"]:
    """`masked_logsumexp(chosen, mask)`, where `chosen` is `x` at `index`."""
    if kernels is Kernels.GPU:  # Choosing last spares the gradient a scatter into all of `x`.
        return pick(masked_logsumexp(x, mask), index)
    return masked_logsumexp(chosen, mask)


def safe_log(probability: Float[Array, "*n"]) -> Float[Array, "*n"]:
    return jnp.log(probability + 1e-12)
