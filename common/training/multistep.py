"""Several optimiser steps in one compiled call, for one run or a stack of them.

The host pays for each array that it passes to a call, and a state has hundreds. A call takes the
batches of many steps at once, and returns all their losses at once.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree
from ml_collections import ConfigDict

from common.batching.feed import Batch, Feed, Tables
from common.nn.weights import Params, trained, untrained
from common.runtime.devices import Sharded, repeat
from common.training import step
from common.training.objective import (
    Applied,
    Hyper,
    ModelObjective,
    Objective,
    Terms,
    apply_objective,
    global_loss,
)
from common.training.optimiser import own_optimiser
from common.training.step import State

FLAT = "flat"
RATE_FACTORS = "rate_factors"  # In `hyper`, under a schedule: one for each step of the call.
SMALL = 4096  # Values in a parameter.
# Weights of a model that is flat on a CPU too. It gains a quarter fewer kernels to compile, and a
# larger one would lose more time in copies.
FLAT_ON_CPU = 2**20
LONGEST = 2**22  # Values in a vector, about. A kernel that reads one weight is given all of it.


class CallResult(NamedTuple):
    """Each step's loss terms, and whether the weights were still finite after the last."""

    terms: dict[str, Float[Array, "steps *runs"]]
    finite: Bool[Array, "*runs"]


@dataclasses.dataclass(frozen=True)
class _FlatWeights:
    """The trained weights as a few vectors, which Adam updates in a few kernels and not hundreds.

    Biases and scales have a vector of their own, which is small enough for any kernel to read.
    """

    shapes: Params

    def pack(self, state: State) -> State:
        def flat(params: Params) -> Params:
            leaves = jax.tree.leaves(trained(params))
            groups = [[leaves[n].ravel() for n in group] for group in self._groups()]
            return {FLAT: [jnp.concatenate(group) for group in groups], **untrained(params)}

        structure: Any = jax.tree.structure(self.shapes)
        return _map_where(lambda node: structure == jax.tree.structure(node), flat, state)

    def unpack(self, tree: PyTree) -> PyTree:
        shapes, structure = jax.tree.flatten(trained(self.shapes))

        def nested(flat: Params) -> Params:
            leaves: dict[int, Array] = {}
            for group, vector in zip(self._groups(), flat[FLAT], strict=True):
                parts = jax.lax.split(vector, [shapes[n].size for n in group])
                leaves |= {n: x.reshape(shapes[n].shape) for n, x in zip(group, parts, strict=True)}
            params = jax.tree.unflatten(structure, [leaves[n] for n in range(len(shapes))])
            return {**params, **untrained(flat)}

        return _map_where(lambda node: isinstance(node, dict) and FLAT in node, nested, tree)

    def _groups(self) -> list[list[int]]:
        groups: dict[tuple, list[int]] = {}
        leaves = jax.tree.leaves(trained(self.shapes))
        for number, end in enumerate(itertools.accumulate(leaf.size for leaf in leaves)):
            place = None if leaves[number].size <= SMALL else end // LONGEST
            groups.setdefault((place, leaves[number].dtype), []).append(number)
        return list(groups.values())


@dataclasses.dataclass(frozen=True)
class _FlatObjective(ModelObjective):
    """`base`, for a state whose weights are flat."""

    base: Objective
    flat: _FlatWeights

    def apply_model(self, params: Params, teacher: Params | None, *rest: Any) -> Applied:  # type: ignore[override]
        return apply_objective(self.base, *self.flat.unpack((params, teacher)), *rest)

    def loss_of_shard(self, *arguments: Any) -> tuple[Float[Array, ""], Terms]:
        return global_loss(self.base, *arguments)

    def remember(self, *arguments: Any) -> PyTree:
        return self.base.remember(*arguments)  # type: ignore[attr-defined]


def _map_where(holds: Callable[[Any], bool], function: Callable, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda node: function(node) if holds(node) else node, tree, is_leaf=holds)


def call_length(
    config: ConfigDict, steps_per_epoch: int, feed: Feed, batch: Batch, width: int = 1
) -> int:
    """The steps that a call is compiled for: an epoch divides evenly, so few of them are idle."""
    if feed.layout.on_cpu and not feed.is_resident:
        return 1  # Copying the features costs far more than a call.
    most = min(config.train.steps_per_call, max(feed.most_steps(batch) // width, 1))
    most = min(most, config.train.profile_steps or most)
    calls = math.ceil(steps_per_epoch / most)
    return math.ceil(steps_per_epoch / calls)


def compiled_length(most: int, feed: Feed) -> int:
    """XLA arranges a loop over one batch differently, which would change a CPU's last bits."""
    return max(most, 2) if feed.layout.on_cpu and feed.is_resident else most


def are_finite(params: Params) -> Bool[Array, ""]:
    return jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(params)]).all()


def take_steps(
    objective: Objective,
    layout: Sharded,
    state: State,
    hyper: Hyper,
    tables: Tables,
    batches: Batch,
    count: Int[Array, "*runs"],
) -> tuple[State, CallResult]:
    """The first `count` of `batches`, whose arrays have the steps on their first axis.

    For a stack of runs, all arguments but `tables` have an axis of runs: second in `batches`, and
    first in the others. A step past a run's `count` leaves its state as it is.

    A CPU stops at the largest count. An accelerator runs every step, because it would have to
    report to the host between the steps to know when to stop.
    """
    is_stacked = count.ndim > 0
    each_run: Callable = jax.vmap if is_stacked else lambda function: function
    flat = None
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape[count.ndim :], x.dtype), state.params
    )
    is_small = sum(x.size for x in jax.tree.leaves(shapes)) <= FLAT_ON_CPU
    # Another optimiser may treat each weight as a whole, as LAMB and Muon do.
    if (is_small or not layout.on_cpu) and not own_optimiser(objective):
        flat = _FlatWeights(shapes)
    stepped: Any = _FlatObjective(objective, flat) if flat else objective

    def advance(
        number: Array, state: State, hyper: Hyper, batch: Batch, is_due: Array
    ) -> tuple[State, Terms]:
        if RATE_FACTORS in hyper:
            hyper = {**hyper, "learning_rate": hyper["learning_rate"] * hyper[RATE_FACTORS][number]}
        new, terms = step.update(stepped, layout, state, hyper, tables, batch)
        if is_stacked or not layout.on_cpu:
            new = jax.tree.map(functools.partial(jnp.where, is_due), new, state)
        return new, terms

    def advance_all(number: Array, state: State, batch: Batch) -> tuple[State, Terms]:
        return each_run(functools.partial(advance, number))(state, hyper, batch, number < count)

    if flat:
        state = each_run(flat.pack)(state)
    if layout.on_cpu:
        state, terms = repeat(advance_all, state, batches, count.max())
    else:  # If XLA could foresee a batch's place, the host would copy it, between command buffers.
        steps = len(jax.tree.leaves(batches)[0])
        state, terms = repeat(advance_all, state, batches, steps, last=count.max() - 1)
    result = CallResult(terms, each_run(are_finite)(state.params))
    if flat:
        state = each_run(flat.unpack)(state)
    return state, result


@functools.lru_cache(maxsize=8)
def compiled_steps(objective: Objective, layout: Sharded) -> Callable:
    """`take_steps`, as `train_step(state, (hyper, count), tables, batches)`.

    Only a CPU donates the state. An accelerator copies it into vectors anyway, and the state
    before a call then serves as a snapshot that costs nothing.
    """

    def train_step(
        state: State, numbers: tuple[Hyper, Array], tables: Tables, batches: Batch
    ) -> tuple[State, CallResult]:
        hyper, count = numbers
        return take_steps(objective, layout, state, hyper, tables, batches, count)

    return layout.compile(train_step, donate=layout.on_cpu, remat=step.uses_remat(objective))
