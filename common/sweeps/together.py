"""Several trials as one stacked state in the one loop.

A trial is a generator, which yields each stage that it needs trained and goes on once that has
ended. Stages with the same program train together.
"""

import dataclasses
import math
from collections.abc import Callable, Generator, Hashable
from pathlib import Path

import jax
from ml_collections import ConfigDict

from common.batching.feed import Feed
from common.errors import TrainingError
from common.runs import experiment
from common.runs.results import Results
from common.training import loop
from common.training.method import Method
from common.training.run import Fitted, Hooks, Run, Task
from common.training.stack import Stack, program_of
from common.training.stage import Stage

AUTO = "auto"
MOST = 32  # That `AUTO` picks. Each trial's validation and logs still take the host's time in turn.
USABLE = 0.75  # Of the free memory. The rest is for validation, and for gaps between blocks.
CPU_BYTES = 2 * 2**30  # For each worker.

Stages = Generator[Stage, None, None]


class _Untrained(BaseException):
    """Leaves a method's `fit` at a stage that needs training, past any `except Exception`."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage


def stages_of_run(
    method: Method, config: ConfigDict, folder: Path, hooks: Hooks, feed: Feed
) -> Generator[Stage, None, Results]:
    """`experiment.train_and_evaluate`, for a caller that does the training.

    After each stage the method's `fit` starts again and finds it trained, as in a resumed run.
    """
    ended: dict[int | None, Fitted] = {}

    def fit_stage(task: Task, run: Run, after: Fitted | None) -> Fitted:
        if task.stage not in ended:
            if not (stage := Stage(task, run, after)).has_ended:
                raise _Untrained(stage)
            ended[task.stage] = stage.fitted()
        return ended[task.stage]

    hooks = dataclasses.replace(hooks, fit_stage=fit_stage)
    with experiment.started(method, config, folder, hooks, feed) as run:
        while True:
            try:
                return experiment.finish(method, run, method.fit(run))
            except _Untrained as untrained:
                stage = untrained.stage
            with stage.opened():
                if not stage.has_ended:
                    yield stage
            ended[stage.task.stage] = stage.fitted()


def train_together(
    take_trials: Callable[[], Stages],
    together: int | str,
    own_trials: int,
    should_stop: Callable[[], bool],
) -> None:
    """Keeps `together` generators going, until they run out of trials.

    `AUTO` keeps as many as fit in memory, in even rounds of the `own_trials` that are expected.
    """
    waiting: dict[Stage, Stages] = {}
    programs: dict[Stage, Hashable] = {}
    most: dict[Hashable, int] = {}
    compiled: dict[Hashable, list[int]] = {}

    def advance(trials: Stages) -> None:
        for stage in trials:
            with stage.failing_alone():
                program = programs[stage] = program_of(stage)
                if program not in most:
                    auto = isinstance(together, str)
                    most[program] = in_rounds(own_trials, fitting(stage)) if auto else int(together)
            if not stage.error:
                waiting[stage] = trials
                return
            programs.pop(stage, None)

    def is_crowded() -> bool:
        """Further data takes room that `AUTO` has not counted."""
        return together == AUTO and len({id(stage.run.feed) for stage in waiting}) > 1

    started = 0
    try:
        while waiting or not started:
            while started < max(most.values(), default=1) and not is_crowded():
                started += 1
                advance(take_trials())
            if should_stop():
                loop.stop(list(waiting))
            elif waiting:
                wanted = [programs[stage] for stage in waiting]
                program = max(wanted, key=wanted.count)
                group = [s for s in waiting if programs[s] == program][: most[program]]
                loop.train(group, _width(len(group), compiled.setdefault(program, [])))
            for stage in [stage for stage in waiting if stage.has_ended]:
                del programs[stage]
                advance(waiting.pop(stage))
    except TrainingError:  # The worker is about to stop, and its other trials keep what they can.
        loop.stop(list(waiting))
        raise
    finally:
        for trials in waiting.values():
            trials.close()


def _width(count: int, compiled: list[int]) -> int:
    """One that is compiled already, unless half of it would be idle."""
    if not (usable := [width for width in compiled if count <= width < 2 * count]):
        compiled.append(count)
    return min(usable, default=count)


def fitting(stage: Stage) -> int:
    """How many stages like this the device has room for, by its compiled step's own figures."""
    jax.block_until_ready(stage.run.feed.tables)  # They take their room first.
    stats = stage.run.feed.layout.local_devices[0].memory_stats()
    free = stats["bytes_limit"] - stats["bytes_in_use"] if stats else CPU_BYTES
    stack = Stack([stage], 1)
    stage.state = stack.state_of(0)
    call = stack.prepare(stack.most)
    each = stack.bytes_needed(call) if call else free
    return max(1, min(int(USABLE * free / each), MOST))


def in_rounds(trials: int, most: int) -> int:
    """The fewest at a time that take no more rounds than `most` would."""
    return math.ceil(trials / math.ceil(trials / most)) if trials else 1
