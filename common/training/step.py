"""The train step: the loss's gradients, the optimiser's update, and the teacher.

The `Objective` is a method's model and losses. Numbers that a sweep varies arrive in `hyper` as
arrays, so its trials share one compilation. `layout` gathers and averages over the devices.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PyTree, UInt32

from common.batching.feed import Batch, Tables, look_up
from common.nn.layers import Inputs
from common.nn.weights import BATCH_STATS, FIXED, Params, from_variables, mode, untrained
from common.runtime.devices import Sharded, repeat, to_host
from common.training import memory
from common.training.flat import FlatObjective, flat_weights
from common.training.objective import Hyper, Objective, Terms, apply_objective, global_loss
from common.training.optimiser import initial_optimiser, make_optimiser, own_optimiser

STAGE_STEPS = "stage_steps"  # In `hyper`. With it, the step works out `hyper["progress"]`.


class State(NamedTuple):
    step: Int[Array, ""]
    params: Params
    optimiser: optax.OptState
    teacher: Params | None

    @property
    def weights(self) -> Params:
        """The parameters that are evaluated: the moving average, where there is one."""
        return self.params if self.teacher is None else self.teacher


class StateWithMemory(NamedTuple):
    """`State`, for a recipe that keeps a row for each training sentence."""

    step: Int[Array, ""]
    params: Params
    optimiser: optax.OptState
    teacher: Params | None
    memory: PyTree

    @property
    def weights(self) -> Params:
        return State(*self[:-1]).weights


def with_memory(state: State, table: PyTree | None) -> Any:
    return state if table is None else StateWithMemory(*state, table)


def update(
    objective: Objective, layout: Sharded, state: State, hyper: Hyper, tables: Tables, batch: Batch
) -> tuple[State, Terms]:
    """One step, as a pure function. It also returns the loss terms to log."""
    if STAGE_STEPS in hyper:
        hyper = {"progress": state.step / hyper[STAGE_STEPS], **hyper}
    terms, gradients, not_trained, table = differentiate(
        objective, layout, state, hyper, tables, batch
    )

    optimiser = make_optimiser(hyper, own_optimiser(objective))
    updates, optimiser_state = optimiser.update(gradients, state.optimiser, state.params)
    params: Params = {**optax.apply_updates(state.params, updates), **not_trained}  # type: ignore[dict-item]

    teacher = state.teacher
    if teacher is not None:
        teacher = update_teacher(teacher, params, hyper["teacher_decay"], state.step)
        if FIXED in not_trained:  # Averaging would round what was counted from the data.
            teacher[FIXED] = not_trained[FIXED]

    terms["gradient_norm"] = optax.tree.norm(gradients)
    return with_memory(State(state.step + 1, params, optimiser_state, teacher), table), terms


def differentiate(
    objective: Any, layout: Sharded, state: State, hyper: Hyper, tables: Tables, batch: Batch
) -> tuple[Terms, Params, Params, PyTree]:
    """The loss terms, the gradients, the weights that no optimiser changes, and any new memory."""
    table = state.memory if isinstance(state, StateWithMemory) else None
    if table is not None:
        batch = memory.read(table, batch)

    def loss_of(params: Params) -> tuple[Float[Array, ""], tuple[Terms, Params, PyTree]]:
        applied = apply_objective(objective, params, state.teacher, hyper, tables, batch)
        loss, terms = global_loss(objective, applied.for_loss, hyper, layout.gather)
        to_remember = None if table is None else applied.for_loss
        return loss, ({"loss": loss, **terms}, untrained(applied.weights), to_remember)

    gradients, (terms, not_trained, outputs) = jax.grad(loss_of, has_aux=True)(state.params)
    if BATCH_STATS in not_trained:
        not_trained[BATCH_STATS] = layout.average(not_trained[BATCH_STATS])
    if table is not None:
        table = objective.remember(table, outputs, hyper, layout.gather)
    return terms, layout.average(gradients), not_trained, table


def update_teacher(
    teacher: Params, student: Params, decay: Float[Array, ""], step: Int[Array, ""]
) -> Params:
    """A moving average. Its decay ramps up as (1 + step) / (10 + step), which suits short runs."""
    decay = jnp.minimum(decay, (1 + step) / (10 + step))
    return optax.incremental_update(student, teacher, 1 - decay)


def initial_state(
    objective: Objective,
    key: UInt32[Array, "2"],
    hyper: Hyper,
    tables: Tables,
    batch: Batch,
    fixed: Params | None = None,
    starting_weights: Callable[[Params], Params] = lambda drawn: drawn,
) -> State:
    """On the host. Any part of `batch` gives the shapes of the parameters."""
    rows = next(iter(batch.values()))
    params = to_host(initial_params(objective.model, key, look_up(tables, rows)))
    if fixed:
        params[FIXED] = params.get(FIXED, {}) | to_host(fixed)
    params = starting_weights(params)
    teacher = to_host(params) if objective.has_teacher else None
    optimiser = initial_optimiser(objective, hyper, params)
    return State(np.zeros((), np.int32), params, optimiser, teacher)  # type: ignore[arg-type]


# It runs once, so optimising it would take far longer than it saves.
@functools.partial(
    jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0}
)
def initial_params(model: nn.Module, key: UInt32[Array, "2"], inputs: Inputs) -> Params:
    return from_variables(model.init(key, inputs, **mode(model, None)))


@functools.lru_cache(maxsize=8)
def compiled_step(objective: Objective, layout: Sharded) -> Callable:
    """`update`, one step a call. Our own loop takes many a call, through `multistep.py`."""

    def train_step(state: State, hyper: Hyper, tables: Tables, batch: Batch) -> tuple[State, Terms]:
        if not (flat := flat_weights(objective, layout, state.params)):
            return update(objective, layout, state, hyper, tables, batch)
        stepped: Any = FlatObjective(objective, flat)

        def advance(_: Array, state: State, batch: Batch) -> tuple[State, Terms]:
            return update(stepped, layout, state, hyper, tables, batch)

        # For the same last bits as ours, it is a loop too, whose one trip XLA cannot foresee.
        batches = jax.tree.map(lambda x: jnp.stack([x, x]), batch)
        state, terms = repeat(advance, flat.pack(state), batches, jnp.int32(state.step >= 0))
        return flat.unpack(state), {name: values[0] for name, values in terms.items()}

    return layout.compile(train_step, donate=True, remat=uses_remat(objective))


def uses_remat(objective: Objective) -> bool:
    sizes = getattr(objective.model, "sizes", None)  # An ordinary Flax module has none.
    return getattr(sizes, "remat", False)


def put_hyper(hyper: dict[str, float], layout: Sharded) -> Hyper:
    return layout.replicate({name: np.float32(value) for name, value in hyper.items()})
