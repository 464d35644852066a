"""The bidirectional GRU that reads a sentence."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from common.products import linear


class BidirectionalGru(nn.Module):
    """Both directions' last states, side by side. Gates and biases are as in PyTorch's `nn.GRU`.

    The products with the words are done at once before the scan, and one scan runs both directions.
    A state passes over padding unchanged.
    """

    width: int

    @nn.compact
    def __call__(
        self, words: Float[Array, "sentences words vector"], mask: Bool[Array, "sentences words"]
    ) -> Float[Array, "sentences 2*width"]:
        def weights(name: str, *shape: int) -> Array:
            def uniform(key: Array) -> Array:
                bound = self.width**-0.5
                full = (2, *shape, 3 * self.width)  # Direction first; reset, update, candidate.
                return jax.random.uniform(key, full, minval=-bound, maxval=bound)

            return self.param(name, uniform).astype(words.dtype)

        input_kernel, input_bias = weights("input_kernel", words.shape[-1]), weights("input_bias")
        state_kernel, state_bias = weights("state_kernel", self.width), weights("state_bias")

        def advance(state: Array, word: tuple[Array, Array]) -> tuple[Array, None]:
            from_word, real = word
            from_state = jnp.einsum("dsw,dwg->dsg", state, state_kernel) + state_bias[:, None]
            (xr, xz, xn), (hr, hz, hn) = (jnp.split(x, 3, -1) for x in (from_word, from_state))
            candidate = jnp.tanh(xn + nn.sigmoid(xr + hr) * hn)
            updated = candidate + nn.sigmoid(xz + hz) * (state - candidate)
            return jnp.where(real[..., None], updated, state), None

        in_time, real = words.swapaxes(0, 1), mask.T
        forward, backward = (linear(in_time, input_kernel[d]) + input_bias[d] for d in (0, 1))
        steps = jnp.stack([forward, backward[::-1]], 1), jnp.stack([real, real[::-1]], 1)
        last, _ = jax.lax.scan(advance, jnp.zeros((2, len(words), self.width), words.dtype), steps)
        return jnp.concatenate([last[0], last[1]], axis=-1)
