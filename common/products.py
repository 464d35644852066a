"""Matrix products whose gradients are as fast as the products themselves.

A weight's gradient sums over the rows of both operands. XLA's fast CPU kernels cannot do that, so
it either takes a kernel of half the speed, or fuses a transpose with whatever made the operand,
which reads memory out of order. Transposing the narrower operand on its own avoids both.
"""

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jaxtyping import Array, Float


@jax.jit
def _transpose(x: Float[Array, "*n a b"]) -> Float[Array, "*n b a"]:
    return x.mT


def transposed(x: Float[Array, "*n a b"]) -> Float[Array, "*n b a"]:
    """`x.mT`, which on a CPU is a call that XLA does not fuse."""
    if jax.default_backend() != "cpu":
        return x.mT
    return set_xla_metadata(_transpose(x), inlineable="false")


def over_rows(a: Float[Array, "*n rows a"], b: Float[Array, "*n rows b"]) -> Float[Array, "*n a b"]:
    """`a.mT @ b`."""
    return transposed(a) @ b if a.shape[-1] <= b.shape[-1] else transposed(transposed(b) @ a)


@jax.custom_vjp
def linear(x: Float[Array, "*n a"], kernel: Float[Array, "a b"]) -> Float[Array, "*n b"]:
    return jnp.matmul(x, kernel)


def _backward(saved: tuple[Array, Array], change: Array) -> tuple[Array, Array]:
    x, kernel = saved
    rows = x.reshape(-1, x.shape[-1]), change.reshape(-1, change.shape[-1])
    return change @ kernel.T, over_rows(*rows)


linear.defvjp(lambda x, kernel: (linear(x, kernel), (x, kernel)), _backward)
