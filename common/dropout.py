"""Dropout whose mask is a hash of each example's own key.

An example's mask does not depend on which device holds it, so a run gives the same result on any
layout. The hash is a few integer operations that XLA fuses into the multiplication, which costs far
less than drawing the bits from `jax.random`.
"""

import math
import zlib
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt32

# One key for each example in training; None turns dropout off.
Keys = UInt32[Array, "batch 2"] | None


class Site(NamedTuple):
    """A place in a model where values are dropped."""

    number: int
    rate: float


def _mix(bits: UInt32[Array, "*n"]) -> UInt32[Array, "*n"]:
    """Two rounds of shift and multiply, with MurmurHash3's finalising constants."""
    bits = (bits ^ (bits >> 16)) * np.uint32(0x85EBCA6B)
    return (bits ^ (bits >> 13)) * np.uint32(0xC2B2AE35)


def keep_mask(
    keys: UInt32[Array, "batch 2"],
    site: int,
    shape: tuple[int, ...],
    rate: float,
    first: UInt32[Array, ""] | int = 0,
) -> Bool[Array, "batch ..."]:
    """True with probability `1 - rate`, independently for each key, site and element of `shape`.

    With `first`, it is the part of a larger mask that starts at that element.
    """
    salted = _mix(keys ^ np.uint32(site)).reshape(len(keys), 2, *[1] * len(shape))
    counter = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    bits = _mix((counter + (salted[:, 0] + first)) * (salted[:, 1] | 1))
    return bits >= np.uint32(rate * 2**32)


class Dropout(nn.Module):
    """Each instance draws its own mask, told apart by its path in the model."""

    rate: float

    @property
    def site(self) -> Site:
        return Site(zlib.crc32("/".join(self.path).encode()), self.rate)

    def __call__(self, x: Float[Array, "batch ..."], keys: Keys) -> Float[Array, "batch ..."]:
        if keys is None or self.rate == 0:
            return x
        keep = keep_mask(keys, self.site.number, x.shape[1:], self.rate)
        return jnp.where(keep, x * (1 / (1 - self.rate)), 0)
