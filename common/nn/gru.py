"""The bidirectional GRU that reads a sentence."""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from common.nn.kernels import Kernels, narrowed, product

UNROLLED_WORDS = 32  # On a GPU, where a loop's own counter and slices would double the launches.
BLOCK = 32  # Sentences of like length that a CPU reads together.

State = Float[Array, "*words 2 sentences width"]
Gates = Float[Array, "*words 2 sentences 3*width"]  # Reset, update and candidate, before squashing.
Real = Bool[Array, "*words 2 sentences"]
Kernel = Float[Array, "2 width 3*width"]
Bias = Float[Array, "2 3*width"]


class BidirectionalGru(nn.Module):
    """Both directions' last states, side by side. Gates and biases are as in PyTorch's `nn.GRU`.

    The products with the words are done at once before the scan, and one scan runs both directions.
    A state passes over padding unchanged.
    """

    width: int
    kernels: Kernels = Kernels.CPU

    @nn.compact
    def __call__(
        self,
        words: Float[Array, "sentences words vector"],
        mask: Bool[Array, "sentences words"],
        every_word: bool = False,
    ) -> Float[Array, "sentences *words 2*width"]:
        """With `every_word`, the states after each word in place of the last."""
        # Over several devices, sorting the sentences would have each device read them all.
        skips_padding = self.kernels is Kernels.CPU and not every_word and jax.device_count() == 1
        given = jnp.result_type(words)
        dtype = jnp.promote_types(given, jnp.float32) if skips_padding else given

        def weights(name: str, *shape: int) -> Array:
            def uniform(key: Array) -> Array:
                bound = self.width**-0.5
                full = (2, *shape, 3 * self.width)  # Direction first; reset, update, candidate.
                return jax.random.uniform(key, full, minval=-bound, maxval=bound)

            return narrowed(self.kernels, self.param(name, uniform), dtype)

        input_kernel, input_bias = weights("input_kernel", words.shape[-1]), weights("input_bias")
        state_kernel, state_bias = weights("state_kernel", self.width), weights("state_bias")
        if skips_padding:
            own = _Weights(input_kernel, input_bias, state_kernel, state_bias)
            return _last_state_without_padding(words.astype(dtype), mask, own).astype(given)

        # Time moves to the front after the products, whose gradients flatten the sharded axis.
        linear = product(self.kernels)
        forward, backward = (linear(words, input_kernel[d]) + input_bias[d] for d in (0, 1))
        from_words = jnp.stack([forward, backward[:, ::-1]]).transpose(2, 0, 1, 3)
        real = jnp.stack([mask, mask[:, ::-1]]).transpose(2, 0, 1)
        if every_word:
            last, before = _scan(self.kernels, from_words, real, state_kernel, state_bias)
            after = jnp.concatenate([before[1:], last[None]])
            return jnp.concatenate([after[:, 0], after[::-1, 1]], axis=-1).swapaxes(0, 1)
        read = _last_state_saving_little if self.kernels is Kernels.GPU else _last_state
        last = read(self.kernels, from_words, real, state_kernel, state_bias)
        return jnp.concatenate([last[0], last[1]], axis=-1)


def _cell(state: State, from_word: Gates, from_state: Gates, real: Real) -> State:
    (xr, xz, xn), (hr, hz, hn) = (jnp.split(x, 3, -1) for x in (from_word, from_state))
    candidate = jnp.tanh(xn + nn.sigmoid(xr + hr) * hn)
    updated = candidate + nn.sigmoid(xz + hz) * (state - candidate)
    return jnp.where(real[..., None], updated, state)


def _unroll(kernels: Kernels) -> int:
    return UNROLLED_WORDS if kernels is Kernels.GPU else 1


def _scan(
    kernels: Kernels, from_words: Gates, real: Real, kernel: Kernel, bias: Bias
) -> tuple[State, State]:
    """The last state, and the state before each word."""

    def advance(state: State, word: tuple[Gates, Real]) -> tuple[State, State]:
        from_state = jnp.einsum("dsw,dwg->dsg", state, kernel) + bias[:, None]
        return _cell(state, word[0], from_state, word[1]), state

    first = jnp.zeros((*real.shape[1:], kernel.shape[1]), from_words.dtype)
    return jax.lax.scan(advance, first, (from_words, real), unroll=_unroll(kernels))


def _last_state(
    kernels: Kernels, from_words: Gates, real: Real, kernel: Kernel, bias: Bias
) -> State:
    return _scan(kernels, from_words, real, kernel, bias)[0]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _last_state_saving_little(
    kernels: Kernels, from_words: Gates, real: Real, kernel: Kernel, bias: Bias
) -> State:
    """`_last_state` for a GPU, which keeps only the states for its gradient."""
    return _last_state(kernels, from_words, real, kernel, bias)


def _forward(kernels: Kernels, *arguments: Array) -> tuple[State, PyTree]:
    last, states = _scan(kernels, *arguments)
    return last, (states, *arguments)


def _backward(kernels: Kernels, saved: PyTree, of_last: State) -> tuple[Gates, None, Kernel, Bias]:
    """Given the states, all words' gates take one product, and so does the kernel's gradient.

    A cell treats each channel on its own, so its derivatives are known before the scan, which is
    left with one multiplication and one product for each word.
    """
    states, from_words, real, kernel, bias = saved
    from_states = jnp.einsum("tdsw,dwg->tdsg", states, kernel) + bias[:, None]
    _, derivatives = jax.vjp(functools.partial(_cell, real=real), states, from_words, from_states)
    by_state, by_word, by_gates = derivatives(jnp.ones_like(states))

    # The product does the addition too, which saves a launch a word.
    identity = jnp.broadcast_to(jnp.eye(kernel.shape[1]), (*kernel.shape[:2], kernel.shape[1]))
    kernel = jnp.concatenate([kernel, identity], -1, kernel.dtype)
    by_each = jax.lax.optimization_barrier(jnp.concatenate([by_gates, by_state], -1))

    def retreat(cotangent: State, by_word: Array) -> tuple[State, State]:
        return jnp.einsum("dsg,dwg->dsw", jnp.tile(cotangent, 4) * by_word, kernel), cotangent

    _, of_states = jax.lax.scan(retreat, of_last, by_each, reverse=True, unroll=_unroll(kernels))
    of_words, of_gates = (jnp.tile(of_states, 3) * x for x in (by_word, by_gates))
    # With sentences before time, the sum flattens them without gathering them from other devices.
    of_kernel = jnp.einsum("dstw,dstg->dwg", *(jnp.moveaxis(x, 0, 2) for x in (states, of_gates)))
    return of_words, None, of_kernel, of_gates.sum(axis=(0, 2))


_last_state_saving_little.defvjp(_forward, _backward)


class _Weights(NamedTuple):
    input_kernel: Float[Array, "2 vector 3*width"]
    input_bias: Bias
    state_kernel: Kernel
    state_bias: Bias


Words = Float[Array, "sentences words vector"]
Mask = Bool[Array, "sentences words"]


def _last_state_without_padding(
    words: Words, mask: Mask, weights: _Weights
) -> Float[Array, "sentences 2*width"]:
    """For a CPU, where four fifths of a batch of paragraphs may be padding.

    Sentences go in blocks, by length. A block's loop ends with its longest sentence, which is known
    only as it runs, so one program serves every batch.
    """
    size, order = min(BLOCK, len(words)), jnp.argsort(-_lengths(mask))
    blocks = jnp.pad(order, (0, -len(order) % size), mode="edge").reshape(-1, size)
    in_blocks = [jnp.asarray(x)[blocks] for x in (words, mask)]
    last = jax.lax.map(lambda block: _read_block(block[0], block[1], weights), in_blocks)
    in_order = last.swapaxes(1, 2).reshape(blocks.size, -1)
    return in_order.at[jnp.argsort(order)].get(unique_indices=True)


def _lengths(mask: Mask) -> Int[Array, "sentences"]:
    return jnp.where(mask, jnp.arange(mask.shape[1]) + 1, 0).max(axis=1)


def _advance(state: State, word: Array, weights: _Weights, real: Real) -> State:
    from_word = word @ weights.input_kernel + weights.input_bias[:, None]
    return _cell(state, from_word, state @ weights.state_kernel + weights.state_bias[:, None], real)


def _both_ends(x: Array, number: Array, longest: Array) -> Array:
    """The word that each direction reads, on a new first axis."""
    places = number, longest - 1 - number
    return jnp.stack([jax.lax.dynamic_index_in_dim(x, place, 1, False) for place in places])


@jax.custom_vjp
def _read_block(words: Words, mask: Mask, weights: _Weights) -> State:
    return _block_forward(words, mask, weights)[0]


def _block_forward(words: Words, mask: Mask, weights: _Weights) -> tuple[State, PyTree]:
    longest = _lengths(mask).max()

    def advance(number: Array, both: tuple[State, State]) -> tuple[State, State]:
        state, states = both
        word, real = (_both_ends(x, number, longest) for x in (words, mask))
        return _advance(state, word, weights, real), states.at[number].set(state)

    states = jnp.zeros((words.shape[1], 2, len(words), weights.state_kernel.shape[1]), words.dtype)
    last, states = jax.lax.fori_loop(0, longest, advance, (states[0], states))
    return last, (states, words, mask, weights)


def _block_backward(saved: PyTree, of_last: State) -> tuple[Words, None, _Weights]:
    states, words, mask, weights = saved
    longest = _lengths(mask).max()

    def retreat(done: Array, found: PyTree) -> PyTree:
        (of_state, of_words, total), number = found, longest - 1 - done
        word, real = (_both_ends(x, number, longest) for x in (words, mask))
        _, derivatives = jax.vjp(
            functools.partial(_advance, real=real), states[number], word, weights
        )
        of_state, of_word, of_weights = derivatives(of_state)
        of_words = of_words.at[:, number].add(of_word[0]).at[:, done].add(of_word[1])
        return of_state, of_words, jax.tree.map(jnp.add, total, of_weights)

    zeros = jax.tree.map(jnp.zeros_like, (words, weights))
    _, of_words, total = jax.lax.fori_loop(0, longest, retreat, (of_last, *zeros))
    return of_words, None, total


_read_block.defvjp(_block_forward, _block_backward)
