"""Takes the loop's steps on the devices: many in one call, and for several stages at once.

A `Stack` holds the state of one stage, or of several with the same program. A `StepQueue` keeps the
devices busy with its calls.
"""

import collections
import contextlib
import functools
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from common.batching.feed import PREFETCH, Batch, Steps, shape_of
from common.errors import InputError, TrainingError
from common.runtime import compiling, devices, hosts, machine_errors
from common.training import multistep, step
from common.training.multistep import RATE_FACTORS, CallResult, call_length, compiled_length
from common.training.objective import Hyper
from common.training.stage import Stage
from common.training.step import State

PROFILE_AFTER = 3  # Steps, which leaves compilation out of a profile.
# A step can take seconds on a CPU. Calls there are kept this short, so that a signal is heard.
CPU_CALL_SECONDS = 1.0
LESS_MEMORY = (
    "Lower data.num_clips, train.batch_size or model.dim, set train.remat=True, "
    "train.dtype=bfloat16 or train.features=host, or use more devices"
)


class TooLarge(InputError):
    """A step of so many stacked `trials` that the device has no room for it."""

    def __init__(self, message: str, trials: int = 1) -> None:
        super().__init__(message)
        self.trials = trials


class Call(NamedTuple):
    """The batches of some steps, and each stage's number of steps and of examples."""

    batches: Batch
    counts: list[int]
    examples: list[int]


def program_of(stage: Stage) -> Hashable:
    """Stages with the same program can be stacked."""
    task, feed, batch = stage.task, stage.run.feed, stage.next_batches(1)[0]
    leaves, structure = jax.tree.flatten((stage.hyper, task.fixed, task.memory, batch))
    length = call_length(stage.run.config, task.steps_per_epoch, feed, batch)
    shapes = tuple(map(np.shape, leaves))
    return task.objective, id(feed), task.max_videos_per_batch, length, structure, shapes


def fail_together(stages: Sequence[Stage], error: Exception) -> None:
    """A call is shared, and so is its failure."""
    if "RESOURCE_EXHAUSTED" in str(error):
        # The step fits the device, but another program or the allocator has left too little.
        cause = machine_errors.first_line(error)
        error = TrainingError(f"{cause}. If nothing else uses the device: {LESS_MEMORY}")
    for stage in stages:
        stage.error = stage.error or error


@jax.jit
def stack_states(states: list[State]) -> State:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *states)


@jax.jit
def pick_state(stacked: State, number: Int[Array, ""]) -> State:
    return jax.tree.map(lambda x: x[number], stacked)


class Stack:
    """Takes the stages' states. Places beyond them, up to `width`, stay idle."""

    def __init__(self, stages: Sequence[Stage], width: int) -> None:
        self.stages, self.width = stages, width
        task, run = stages[0].task, stages[0].run
        self.feed, self.layout = run.feed, run.feed.layout
        self._max_videos = task.max_videos_per_batch
        batch = stages[0].next_batches(1)[0]
        self.most = call_length(run.config, task.steps_per_epoch, run.feed, batch, width)
        is_one_program = width == 1 and not isinstance(self.layout, devices.Pmapped)
        self._finds_nans = is_one_program and jax.config.values["jax_debug_nans"]
        if self._finds_nans:
            self.most = 1
        self._length = compiled_length(self.most, run.feed)
        self._train_step = multistep.compiled_steps(task.objective, self.layout)
        states = self._widened([self.layout.replicate(stage.state) for stage in stages])
        self._state = states[0] if width == 1 else self.layout.replicate(stack_states(states))
        self._hyper_values: list[dict[str, float]] = []
        self._hyper_arrays: Hyper = {}
        for stage in stages:
            stage.state = None

    def state_of(self, number: int) -> State:
        """It may not outlive the next call; see `keep`."""
        return self._state if self.width == 1 else pick_state(self._state, np.int32(number))

    def keep(self, state: State) -> State:
        """A state from `state_of` that outlives the next call."""
        is_donated = self.width == 1 and self.layout.on_cpu
        return devices.to_host(state) if is_donated else state

    def prepare(self, most: int) -> Call | None:
        """The next call, of `most` steps at the most; None where a stage has none to take."""
        batches = next(self._batches_of_calls(lambda: most), None)
        return self._call(batches) if batches else None

    def calls(self, most: Callable[[], int]) -> Iterator[Call]:
        """`prepare`, again and again. Features that are on the host are read and sent ahead."""
        puts = (functools.partial(self._call, each) for each in self._batches_of_calls(most))
        return self.feed.ahead(puts, threads=PREFETCH)

    def _batches_of_calls(self, most: Callable[[], int]) -> Iterator[list[Steps]]:
        places = [stage.sent for stage in self.stages]
        while True:
            batches = []
            for stage, place in zip(self.stages, places, strict=True):
                with stage.failing_alone():
                    if place < stage.total and not stage.error:
                        batches.append(stage.next_batches(min(most(), self.most), place))
            if len(batches) < len(self.stages):
                return
            # A stage whose batches have another shape just now waits.
            shape = shape_of(batches[0][0])
            batches = [own if shape_of(own[0]) == shape else own[:0] for own in batches]
            places = [place + len(own) for place, own in zip(places, batches, strict=True)]
            yield batches

    def _call(self, batches: list[Steps]) -> Call:
        counts, examples = [len(own) for own in batches], [own.examples() for own in batches]
        return Call(self._send(batches), counts, examples)

    def start(self, call: Call) -> CallResult:
        """Returns at once. The result's arrays are ready when the device is done."""
        self._state, result = self._take_steps(call)
        for stage, count in zip(self.stages, call.counts, strict=True):
            stage.sent += count
        return result

    def check_memory(self, call: Call) -> None:
        """Compiles the step, which the first call then reuses, and refuses one that cannot fit."""
        if not (sizes := self._compiled(call).memory_analysis()):
            return
        needed = sizes.temp_size_in_bytes + sizes.argument_size_in_bytes
        needed += sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        if needed > (room := devices.device_bytes(self.layout)):
            whose = f" of {self.width} trials" if self.width > 1 else ""
            one_fits = needed / self.width <= room
            advice = "Give --together=auto or a lower number" if one_fits else LESS_MEMORY
            raise TooLarge(
                f"a training step{whose} needs {needed / 1e9:.3g} GB, and the device has "
                f"{room / 1e9:.3g} GB. {advice}",
                self.width if one_fits else 1,
            )

    def _send(self, batches: list[Steps]) -> Batch:
        if self.width == 1:
            return self.feed.put_steps(batches[0], self._length, self._max_videos)
        filled = self._widened([own or batches[0] for own in batches])
        return self.feed.put_runs(filled, self._length, self._max_videos)

    def _take_steps(self, call: Call) -> tuple[State, CallResult]:
        if self._finds_nans:
            return self._take_step_or_find_nan(call)
        return self._train_step(*self._arguments(call))

    def _take_step_or_find_nan(self, call: Call) -> tuple[State, CallResult]:
        """For jax_debug_nans. A step that fails is taken again uncompiled, so JAX names the line.

        JAX's own second try would stop at the loop over steps, and lose the line of a gradient.
        """
        state, (hyper, _), tables, batches = arguments = self._arguments(call)
        before = devices.to_host(state)
        with jax.debug_nans(False):
            after, result = self._train_step(*arguments)
        if not np.isfinite(values := jax.device_get(list(result.terms.values()))).all():
            state, batch = self.layout.replicate(before), jax.tree.map(lambda x: x[0], batches)
            # An infinity is a fault only where one came out, as a mask may use them.
            with jax.debug_nans(True), jax.debug_infs(bool(np.isinf(values).any())):
                step.update(self.stages[0].task.objective, self.layout, state, hyper, tables, batch)
        return after, result

    def _compiled(self, call: Call) -> Any:
        with jax.debug_nans(False) if self._finds_nans else contextlib.nullcontext():
            return self._train_step.lower(*self._arguments(call)).compile()  # type: ignore[attr-defined]

    def bytes_needed(self, call: Call) -> int:
        """By the compiler's figures, beside the feature tables, with a snapshot of the state."""
        state, batches = (
            sum(x.nbytes for x in jax.tree.leaves(tree)) for tree in (self._state, call.batches)
        )
        scratch = self._compiled(call).memory_analysis().temp_size_in_bytes
        # The state before a call, after it and at the best epoch, and the batches of later calls.
        return scratch + 3 * state + (2 + PREFETCH) * batches

    def _arguments(self, call: Call) -> tuple:
        wanted = [stage.hyper for stage in self.stages]
        shape = (self.width,) if self.width > 1 else ()
        if wanted != self._hyper_values:  # They change only on a plateau.
            each = self._widened(wanted)
            arrays = {n: np.array([h[n] for h in each], np.float32).reshape(shape) for n in each[0]}
            self._hyper_values, self._hyper_arrays = wanted, self.layout.replicate(arrays)
        counts = np.array(call.counts + [0] * (self.width - len(self.stages)), np.int32)
        hyper = dict(self._hyper_arrays)
        if any(stage.is_scheduled for stage in self.stages):
            factors = [stage.rate_factors(stage.sent, self._length) for stage in self.stages]
            hyper[RATE_FACTORS] = np.reshape(self._widened(factors), (*shape, -1))
        return self._state, (hyper, counts.reshape(shape)), self.feed.tables, call.batches

    def _widened(self, each: list) -> list:
        return each + each[-1:] * (self.width - len(each))


class StepQueue:
    """The host prepares the next call while the device works, and reads losses one call late."""

    def __init__(self, stack: Stack) -> None:
        self.stack, self._stages = stack, stack.stages
        # Hosts must agree on each call's steps, so only a lone one can follow its clock.
        self._is_paced = stack.layout.on_cpu and jax.process_count() == 1
        self._most_steps = 1 if self._is_paced else stack.most
        self._unread: collections.deque[tuple[Call, CallResult]] = collections.deque()
        self._timed_from: float | None = None  # The first call compiles, and is not timed.
        self._has_waited = False
        unprofiled = (s for s in self._stages if s.settings.profile_steps and not s.profiled)
        self._profiling = next(unprofiled, None)
        self._profile_edge = self._profiling.sent + PROFILE_AFTER if self._profiling else 0

    def run(self, loops: Sequence[Iterator[None]], should_stop: Callable[[], bool]) -> bool:
        """Makes a call whenever the stages' `loops` have yielded, then gives their states back.

        Returns whether it was asked to stop.
        """
        stack, stopping = self.stack, False
        calls: Any = stack.calls(lambda: self._most_steps)
        with contextlib.ExitStack() as profile, contextlib.closing(calls):
            call = next(calls, None)
            with hosts.failing_together():
                if call:
                    stack.check_memory(call)
            compiling.wait()
            self._advance(loops)
            while call and not stopping and not any(stage.error for stage in self._stages):
                self._unread.append((call, stack.start(call)))
                self._profile(profile)
                call = next(calls, None)
                self._read(leave=0 if self._is_paced else 1)
                self._advance(loops)
                stopping = should_stop()
            self._read()
        for number, stage in enumerate(self._stages):
            stage.state = None if stage.error else stack.state_of(number)
        return stopping

    def state_of(self, stage: Stage) -> State:
        """Waits for every step so far, and checks its losses."""
        self._read()
        self._has_waited = True
        if stage.error:
            raise stage.error
        return self.stack.state_of(self._stages.index(stage))

    def _advance(self, loops: Sequence[Iterator[None]]) -> None:
        self._has_waited = False
        for stage, loop in zip(self._stages, loops, strict=True):
            try:
                next(loop, None)
            except Exception as error:  # As `failing_alone`, at less cost for each call.
                stage.error = stage.error or error
        if self._has_waited and self._timed_from is not None:
            self._timed_from = time.perf_counter()  # Validation and saving are not timed.

    def _read(self, leave: int = 0) -> None:
        # After a failure, other hosts may never have joined the calls that are left.
        while len(self._unread) > leave and not all(stage.error for stage in self._stages):
            call, result = self._unread.popleft()
            try:
                result = jax.device_get(result)
            except Exception as error:
                fail_together(self._stages, error)
                raise
            now = time.perf_counter()
            seconds = None if self._timed_from is None else now - self._timed_from
            self._record(call, result, seconds)
            if self._is_paced and seconds is not None:
                affordable = CPU_CALL_SECONDS / (seconds / max(call.counts))
                self._most_steps = int(np.clip(affordable, 1, self.stack.most))
            self._timed_from = now

    def _record(self, call: Call, result: CallResult, seconds: float | None) -> None:
        names, finite = sorted(result.terms), np.ravel(result.finite)
        values = np.array([result.terms[name] for name in names])
        values = values.reshape(len(names), -1, self.stack.width)
        for number, stage in enumerate(self._stages):
            if (count := call.counts[number]) and not stage.error:
                with stage.failing_alone():
                    if seconds is not None:
                        stage.monitor.add_time(call.examples[number], seconds)
                    stage.record_losses(names, values[:, :count, number], bool(finite[number]))

    def _profile(self, profile: contextlib.ExitStack) -> None:
        """Starts and ends a trace between calls."""
        stage = self._profiling
        if stage is None or stage.sent < self._profile_edge:
            return
        self._read()
        if stage.profiled:
            profile.close()
            self._profiling = None
        else:
            profile.enter_context(jax.profiler.trace(stage.run.workdir / "tensorboard"))
            stage.profiled, self._profile_edge = True, stage.sent + stage.settings.profile_steps
        self._timed_from = time.perf_counter()
