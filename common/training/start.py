"""How a stage begins: its first state, and its programs, which compile meanwhile."""

import contextlib
from typing import Any

import jax
import numpy as np
from flax import serialization

from common.batching import sampling
from common.batching.feed import Batch, Tables, look_up
from common.messages import log
from common.nn.weights import FIXED, Params, describe_model
from common.runtime import compiling, devices
from common.training import multistep, step
from common.training.checkpoints import Checkpoint
from common.training.optimiser import optimiser_shapes
from common.training.run import Fitted, Labels, Progress, Run, Task
from common.training.step import State


def first_checkpoint(task: Task, run: Run, after: Fitted | None) -> Checkpoint:
    labels = task.labels()
    begin_compiling(task, run, labels)
    state = initial_state(task, run, labels)
    progress = Progress(epoch_steps=task.steps_per_epoch, final_stage=task.final)
    if task.objective.model != run.model:
        progress.swapped_model = describe_model(task.objective.model)
    if after is not None:
        progress.first_step = after.progress.first_step + after.progress.step
        progress.log_bytes = after.progress.log_bytes
    return Checkpoint(progress, serialization.to_state_dict(state), None, labels)


def initial_state(task: Task, run: Run, labels: Labels) -> State:
    batch = {name: run.feed.sample(rows) for name, rows in task.batches(0, labels)[0].items()}
    state = step.initial_state(
        task.objective,
        _key(task, run),
        hyper(task, run),
        Tables(),
        batch,
        task.fixed,
        task.starting_weights,
    )
    return step.with_memory(state, devices.to_host(task.memory))


def hyper(task: Task, run: Run, rate_scale: float = 1.0) -> dict[str, float]:
    train = run.config.train
    steps = Progress(epoch_steps=task.steps_per_epoch).total(train.epochs, train.max_steps)
    return {
        **task.hyper,
        step.STAGE_STEPS: steps,
        "learning_rate": train.learning_rate * rate_scale,
        "weight_decay": train.weight_decay,
        "clip_norm": train.clip_norm,
    }


def begin_compiling(task: Task, run: Run, labels: Labels) -> None:
    """Says what a stage that is about to train waits for, and starts it."""
    if run.config.train.epochs and not run.hooks.quiet:
        log.info("Compiling for these sizes, unless that has been done before.")
    compile_ahead(task, run, labels)


def compile_ahead(task: Task, run: Run, labels: Labels) -> None:
    """Starts to compile the first weights, the step and what follows, for a stage on its own."""
    has_our_step = run.hooks.make_step is step.compiled_step and run.hooks.fit_stage is None
    if not (has_our_step and run.config.train.epochs and compiling.can_go_ahead()):
        return
    with contextlib.suppress(Exception):  # It comes again in its turn, and is explained there.
        batch, model = task.batches(0, labels)[0], task.objective.model
        inputs = look_up(Tables(), run.feed.sample(next(iter(batch.values()))))
        drawn = compiling.start(step.initial_params, model, _key(task, run), inputs)
        state = compiling.replicated(state_shapes(task, hyper(task, run), drawn), run.feed.layout)
        _compile_step(task, run, state, batch)
        task.compile_ahead(state.weights, model)


def _key(task: Task, run: Run) -> Any:
    return sampling.draw_keys(sampling.stream(run.config.seed, "weights", task.stage or 0), 1)[0]


def state_shapes(task: Task, numbers: dict[str, float], drawn: Params) -> State:
    """Those of `initial_state`, from those of the weights that the model draws."""
    objective = task.objective
    fixed = {FIXED: drawn.get(FIXED, {}) | devices.to_host(task.fixed)} if task.fixed else {}
    params, count = jax.eval_shape(lambda *both: both, drawn | fixed, np.int32(0))
    optimiser = optimiser_shapes(objective, numbers, params)
    state = State(count, params, optimiser, params if objective.has_teacher else None)
    return step.with_memory(state, task.memory)


def _compile_step(task: Task, run: Run, state: State, batch: Batch) -> None:
    """With the arguments that a `Stack` of one will give it."""
    config, feed = run.config, run.feed
    most = multistep.call_length(config, task.steps_per_epoch, feed, batch)
    length = multistep.compiled_length(most, feed)
    numbers = dict(step.put_hyper(hyper(task, run), feed.layout))
    if task.schedule(config, task.steps_per_epoch * config.train.epochs):
        numbers[multistep.RATE_FACTORS] = np.ones(length, np.float32)  # type: ignore[assignment]
    batches = feed.put_steps([batch], length, task.max_videos_per_batch)
    train_step = multistep.compiled_steps(task.objective, feed.layout)
    compiling.start(train_step, state, (numbers, np.int32(1)), feed.table_shapes, batches)
