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


@jax.jit
def _by_columns(x: Float[Array, "*n a b"]) -> Float[Array, "*n b*a"]:
    return x.mT.reshape(*x.shape[:-2], -1)


def transposed(x: Float[Array, "*n a b"], flat: bool = False) -> Float[Array, "*n b a"]:
    """`x.mT`, which on a CPU is a call that XLA does not fuse.

    Unless a product reads the result, XLA leaves the values where they are, and each reader gathers
    them out of order. Passing them on `flat` prevents that, but `x`'s rows must not be sharded.
    """
    if jax.default_backend() != "cpu":
        return x.mT
    moved = set_xla_metadata((_by_columns if flat else _transpose)(x), inlineable="false")
    return moved.reshape(*x.shape[:-2], x.shape[-1], x.shape[-2])


def over_rows(a: Float[Array, "*n rows a"], b: Float[Array, "*n rows b"]) -> Float[Array, "*n a b"]:
    """`a.mT @ b`."""
    if a.shape[-1] <= b.shape[-1]:
        return transposed(a) @ b
    return transposed(transposed(b) @ a, flat=True)


@jax.custom_vjp
def linear(x: Float[Array, "*n a"], kernel: Float[Array, "a b"]) -> Float[Array, "*n b"]:
    return jnp.matmul(x, kernel)


def _backward(saved: tuple[Array, Array], change: Array) -> tuple[Array, Array]:
    x, kernel = saved
    rows = x.reshape(-1, x.shape[-1]), change.reshape(-1, change.shape[-1])
    return change @ kernel.T, over_rows(*rows)


linear.defvjp(lambda x, kernel: (linear(x, kernel), (x, kernel)), _backward)
