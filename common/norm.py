"""Layer normalisation with its gradient written out.

The derived gradient of `nn.LayerNorm` makes more passes over the activations, and keeps more of
them. The parameters and the values are the same.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

EPSILON = 1e-5  # PyTorch's.

Vectors = Float[Array, "*n dim"]
Weight = Float[Array, "dim"]


@jax.custom_vjp
def normalise(x: Vectors, scale: Weight, bias: Weight) -> Vectors:
    """In float32, whatever `x` is in."""
    return _forward(x, scale, bias)[0]


def _mean(x: Vectors) -> Float[Array, "*n 1"]:
    return x.mean(axis=-1, keepdims=True)


def _forward(x: Vectors, scale: Weight, bias: Weight) -> tuple[Vectors, tuple[Array, ...]]:
    wide = x.astype(jnp.float32)
    mean = _mean(wide)
    inverse = jax.lax.rsqrt(jnp.maximum(_mean(wide * wide) - mean * mean, 0) + EPSILON)
    standard = (wide - mean) * inverse
    return standard * scale + bias, (standard.astype(x.dtype), inverse, scale)


def _backward(saved: tuple[Array, ...], change: Vectors) -> tuple[Vectors, Weight, Weight]:
    standard, inverse, scale = saved
    rows, scaled = tuple(range(change.ndim - 1)), change * scale
    of_x = inverse * (scaled - _mean(scaled) - standard * _mean(scaled * standard))
    return of_x.astype(standard.dtype), (change * standard).sum(rows), change.sum(rows)


normalise.defvjp(_forward, _backward)


class LayerNorm(nn.Module):
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Vectors) -> Vectors:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        return normalise(x, scale, bias).astype(self.dtype)
