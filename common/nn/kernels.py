"""The choice between the layers' forms, and the matrix products that each form is built from.

All forms have the same parameters and values.

A weight's gradient sums over the rows of both operands. XLA's fast CPU kernels cannot do that, so
it either takes a kernel of half the speed, or fuses a transpose with whatever made the operand,
which reads memory out of order. Transposing the narrower operand on its own avoids both.

XLA uses a CPU's bfloat16 instructions only for a product with a float32 result, whose operands are
in order in memory. On any device, the derived gradient of such a product would widen its operands
to float32. Sums in bfloat16 are emulated, so a CPU makes those in float32.
"""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from common.runtime.devices import AMPERE, cuda_generation


class Kernels(enum.StrEnum):
    # Ordinary Flax and jax.numpy, which work under every JAX transform.
    PLAIN = "plain"
    # Gradients written out by hand, in the order that XLA's CPU kernels need.
    CPU = "cpu"
    # cuDNN's attention among clips, and few launches.
    GPU = "gpu"


def choose(setting: str, devices: Sequence[Any]) -> Kernels:
    """Resolves `train.kernels` for the devices that a program is compiled for."""
    if setting == "auto" and devices[0].platform == "cpu":
        return Kernels.CPU
    if setting == "auto" and (cuda_generation(devices) or 0) >= AMPERE:
        return Kernels.GPU
    return Kernels.PLAIN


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


def matmul(a: Float[Array, "*n i j"], b: Float[Array, "*#n j k"]) -> Float[Array, "*n i k"]:
    """`a @ b`, by way of a float32 result.

    `a` must not be a transpose that XLA can see: its CPU runtime refuses that product in bfloat16.
    """
    return jnp.matmul(a, b, preferred_element_type=jnp.float32).astype(jnp.result_type(a, b))


def over_rows(a: Float[Array, "*n rows a"], b: Float[Array, "*n rows b"]) -> Float[Array, "*n a b"]:
    """`a.mT @ b`."""
    flat = a.dtype == jnp.bfloat16
    if a.shape[-1] <= b.shape[-1]:
        return matmul(transposed(a, flat), b)
    return transposed(matmul(transposed(b, flat), a), flat=True)


@jax.custom_vjp
def linear(x: Float[Array, "*n a"], kernel: Float[Array, "a b"]) -> Float[Array, "*n b"]:
    return matmul(x, kernel)


def _backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, kernel = saved
    rows = x.reshape(-1, x.shape[-1]), cotangent.reshape(-1, cotangent.shape[-1])
    return matmul(cotangent, kernel.T), over_rows(*rows)


linear.defvjp(lambda x, kernel: (linear(x, kernel), (x, kernel)), _backward)


def narrowed(kernels: Kernels, weight: Float[Array, "*n"], dtype: DTypeLike) -> Float[Array, "*n"]:
    """`weight.astype(dtype)`.

    On a GPU the weights are slices of one vector. XLA would convert the vector, and then copy each
    slice in a kernel of its own; rounding first keeps the two in one kernel for many weights.
    """
    if kernels is Kernels.GPU and dtype != weight.dtype:
        weight = jax.lax.reduce_precision(weight, jnp.finfo(dtype).nexp, jnp.finfo(dtype).nmant)
    return weight.astype(dtype)


def narrowed_bias(kernels: Kernels, bias: Float[Array, "*n"], dtype: DTypeLike) -> Array:
    """On a CPU it stays in float32, so that its gradient is summed in that."""
    return jnp.asarray(bias) if kernels is Kernels.CPU else narrowed(kernels, bias, dtype)


def product(kernels: Kernels) -> Callable[[Array, Array], Array]:
    """A layer's product of its input and its weights."""
    return _in_kernels_dtype if kernels is Kernels.CPU else jnp.matmul


def _in_kernels_dtype(x: Float[Array, "*n a"], kernel: Float[Array, "a b"]) -> Array:
    return linear(x.astype(kernel.dtype), kernel).astype(jnp.result_type(x, kernel))


def take(
    kernels: Kernels, x: Float[Array, "n *rest"], index: Int[Array, "rows"]
) -> Float[Array, "rows *rest"]:
    """`x[index]`. On a GPU its gradient is a product, as atomic adds have no fixed order."""
    if kernels is not Kernels.GPU:
        return x[index]
    count = len(x)

    @jax.custom_vjp
    def gathered(x: Array, index: Array) -> Array:
        return x[index]

    def backward(index: Array, cotangent: Array) -> tuple[Array, None]:
        reads = jax.nn.one_hot(index, count, dtype=cotangent.dtype, axis=0)
        return jnp.tensordot(reads, cotangent, 1, precision="highest"), None

    gathered.defvjp(lambda x, index: (x[index], index), backward)
    return gathered(x, index)


def wide_einsum(kernels: Kernels, spec: str, a: Array, b: Array) -> Array:
    """`jnp.einsum` over the last axis of both arrays, with a float32 result such as logits."""
    if kernels is Kernels.PLAIN or a.dtype == jnp.float32:
        return jnp.einsum(spec, a, b, preferred_element_type=jnp.float32)
    return _wide_einsum(spec, a, b)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _wide_einsum(spec: str, a: Array, b: Array) -> Array:
    return jnp.einsum(spec, a, b, preferred_element_type=jnp.float32)


def _wide_backward(spec: str, saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    (a, b), (left, right, result) = saved, spec.replace("->", ",").split(",")
    cotangent = cotangent.astype(a.dtype)
    return (
        jnp.einsum(f"{result},{right}->{left}", cotangent, b),
        jnp.einsum(f"{left},{result}->{right}", a, cotangent),
    )


_wide_einsum.defvjp(lambda spec, a, b: (_wide_einsum(spec, a, b), (a, b)), _wide_backward)
