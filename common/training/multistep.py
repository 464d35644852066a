"""Several optimiser steps in one compiled call, for one run or a stack of them.

The host pays for each array that it passes to a call, and a state has hundreds. A call takes the
batches of many steps at once, and returns all their losses at once.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int
from ml_collections import ConfigDict

from common.batching.feed import Batch, Feed, Tables
from common.nn.weights import Params
from common.runtime.devices import Sharded, repeat
from common.training import step
from common.training.flat import FlatObjective, flat_weights
from common.training.objective import (
    Hyper,
    Objective,
    Terms,
)
from common.training.step import State

RATE_FACTORS = "rate_factors"  # In `hyper`, under a schedule: one for each step of the call.


class CallResult(NamedTuple):
    """Each step's loss terms, and whether the weights were still finite after the last."""

    terms: dict[str, Float[Array, "steps *runs"]]
    finite: Bool[Array, "*runs"]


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
    flat = flat_weights(objective, layout, state.params, count.ndim)
    stepped: Any = FlatObjective(objective, flat) if flat else objective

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
