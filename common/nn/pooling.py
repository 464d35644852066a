"""The maximum of features over windows of clips. `Sizes.max_pool` chooses between its forms."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, BFloat16, Float, Int, Shaped

Clips = BFloat16[Array, "batch clips dim"]
Pooled = BFloat16[Array, "batch proposals dim"]
Windows = Int[np.ndarray, "proposals 2"]

LOW_BITS = 0xFFFF  # More than any number of clips.
JOINS = (4, 2, 2)  # Of clips into blocks, and then of blocks into larger ones.
NONE = -1
FORWARD, BACKWARD = "max_pool_forward", "max_pool_backward"  # In profiles and compiled programs.


def max_pool(
    x: Float[Array, "batch clips dim"], windows: Windows
) -> Float[Array, "batch proposals dim"]:
    """The plain form, for windows ordered by width.

    `x` is turned into the maxima over runs of 1, 2, 4... clips. A window is the union of the
    longest such runs that start and end it, so its cost does not grow with its width.
    """
    start, end = windows.T
    pooled, run = [], 1
    while True:
        fits = (run <= end - start) & (end - start < 2 * run)
        if fits.any():
            pooled.append(_larger(x[:, start[fits]], x[:, end[fits] - run]))
        if 2 * run > (end - start).max():
            return jnp.concatenate(pooled, axis=1)
        x, run = _larger(x[:, :-run], x[:, run:]), 2 * run


def _larger(a: Float[Array, "*n"], b: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """`jnp.maximum`, but a tie's gradient goes to `a` alone, which is cheaper than sharing it."""
    return jnp.where(a >= b, a, b)


def max_pool_by_blocks(x: Clips, windows: Windows) -> Pooled:
    """`max_pool` for bfloat16 on a GPU, in few reads and with no atomic adds.

    All windows share the maxima of blocks of 4, 8 and 16 clips, and each reads the largest blocks
    that fill it. A bfloat16 value and its clip's number fit in one integer, so one maximum finds
    both. The gradient goes back through the blocks to that clip: the first, where several tie.
    """
    levels = _levels(x.shape[1], windows)
    edges = [0, *np.flatnonzero(np.diff(windows[:, 1] - windows[:, 0])) + 1, len(windows)]

    def maxima(x: Clips, of_clips: Callable[[Clips, Any], Array]) -> tuple[Array, list[Array]]:
        # The barriers keep XLA from computing an array again for each of its readers.
        x, clip = jax.lax.optimization_barrier(x), jnp.arange(x.shape[1])
        blocks: list[Array] = []
        for level in levels[1:]:
            parts = [slice(n, level.count * level.joins, level.joins) for n in range(level.joins)]
            joined = [blocks[-1][:, p] if blocks else of_clips(x[:, p], clip[p]) for p in parts]
            blocks.append(jax.lax.optimization_barrier(functools.reduce(jnp.maximum, joined)))
        tables, of_each_width = jax.lax.optimization_barrier([each.reads for each in levels]), []
        for alike in itertools.starmap(slice, itertools.pairwise(edges)):
            found = []
            for level, table, values in zip(levels, tables, [x, *blocks], strict=True):
                for n in np.flatnonzero((level.reads[alike] != NONE).any(axis=0)):
                    index = table[alike, n]
                    read = of_clips(_rows(x, index), index) if values is x else _rows(values, index)
                    found.append(jnp.where(index[:, None] == NONE, _least(read.dtype), read))
            of_each_width.append(functools.reduce(jnp.maximum, found))
        return jax.lax.optimization_barrier(jnp.concatenate(of_each_width, axis=1)), blocks

    @jax.custom_vjp
    @jax.named_scope(FORWARD)
    def pool(x: Clips) -> Pooled:
        return maxima(x, lambda values, _: values)[0]

    @jax.named_scope(FORWARD)
    def forward(x: Clips) -> tuple[Pooled, tuple[Array, list[Array]]]:
        best, blocks = maxima(x, _packed)
        return _value(best), (best, blocks)

    @jax.named_scope(BACKWARD)
    def backward(saved: tuple[Array, list[Array]], cotangent: Pooled) -> tuple[Clips]:
        (best, blocks), cotangent = saved, jax.lax.optimization_barrier(cotangent)
        above: tuple[Array, Array, _Level] | None = None
        for level, own in reversed([*zip(levels, [None, *blocks], strict=True)]):
            place = np.arange(level.count)
            readers = [(best, cotangent, x) for x in jax.lax.optimization_barrier(level.readers).T]
            if above:
                parent = place // above[2].joins
                readers.append((*above[:2], np.where(parent < above[2].count, parent, NONE)))
            winner = place[:, None] if own is None else _clip(own)
            total = jnp.zeros((len(best), level.count, best.shape[2]))
            for theirs, gradient, index in readers:
                has_won = (_clip(_rows(theirs, index)) == winner) & (index[:, None] != NONE)
                total += jnp.where(has_won, _rows(gradient, index), 0)
            if own is not None:
                above = own, jax.lax.optimization_barrier(total), level
        return (jax.lax.optimization_barrier(total.astype(cotangent.dtype)),)

    pool.defvjp(forward, backward)
    return pool(x)


def max_of_all(x: Clips) -> BFloat16[Array, "batch dim"]:
    """Over one window. On a GPU an argmax would have all of `x` transposed."""
    place = np.arange(x.shape[1], dtype=np.int32)

    @jax.custom_vjp
    def pool(x: Clips) -> Array:
        return x.max(axis=1)

    def forward(x: Clips) -> tuple[Array, Array]:
        best = _packed(x, place).max(axis=1)
        return _value(best), best

    def backward(best: Array, cotangent: Array) -> tuple[Clips]:
        return (jnp.where(_clip(best)[:, None] == place[:, None], cotangent[:, None], 0),)

    pool.defvjp(forward, backward)
    return pool(x)


class _Level(NamedTuple):
    """The clips, or blocks that each join some of the level below. Tables are padded with NONE."""

    count: int  # type: ignore[assignment]  # Hides tuple.count.
    joins: int
    reads: Int[np.ndarray, "proposals most"]  # The blocks that each window reads here.
    readers: Int[np.ndarray, "count most"]  # The windows that read each block.


def _levels(clips: int, windows: Windows) -> list[_Level]:
    levels, count, joined = [], clips, 1
    left = [range(start, end) for start, end in windows.tolist()]
    for joins in (*JOINS, clips + 1):  # Nothing joins the last level's.
        whole = [range(-(-each.start // joins), each.stop // joins) for each in left]
        reads = [
            [n for n in each if n // joins not in larger]
            for each, larger in zip(left, whole, strict=True)
        ]
        readers: list[list[int]] = [[] for _ in range(count)]
        for window, blocks in enumerate(reads):
            for block in blocks:
                readers[block].append(window)
        levels.append(_Level(count, joined, _table(reads), _table(readers)))
        if not any(whole):
            break
        left, count, joined = [each or range(0) for each in whole], count // joins, joins
    return levels


def _table(rows: list[list[int]]) -> Int[np.ndarray, "rows most"]:
    most = max(map(len, rows))
    return np.array([row + [NONE] * (most - len(row)) for row in rows], np.int32)


def _rows(x: Shaped[Array, "batch n dim"], index: Any) -> Shaped[Array, "batch index dim"]:
    """NONE reads the first."""
    return x.at[:, index].get(mode="clip", wrap_negative_indices=False)


def _least(dtype: np.dtype) -> Array:
    return jnp.array(np.iinfo(dtype).min if dtype == jnp.int32 else -np.inf, dtype)


def _packed(x: Clips, clip: Any) -> Int[Array, "batch clips dim"]:
    bits = _in_order(jax.lax.bitcast_convert_type(x, jnp.int16)).astype(jnp.int32)
    return (bits << 16) | (LOW_BITS - clip[:, None])


def _value(packed: Int[Array, "*n"]) -> BFloat16[Array, "*n"]:
    return jax.lax.bitcast_convert_type(_in_order((packed >> 16).astype(jnp.int16)), jnp.bfloat16)


def _clip(packed: Int[Array, "*n"]) -> Int[Array, "*n"]:
    return LOW_BITS - (packed & LOW_BITS)


def _in_order(bits: Int[Array, "*n"]) -> Int[Array, "*n"]:
    """A float's bits as an integer that sorts as the float does, and the reverse."""
    return jnp.where(bits < 0, bits ^ 0x7FFF, bits)
