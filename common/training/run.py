"""What a method and the loop hand to each other."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PyTree
from ml_collections import ConfigDict

from common.batching.feed import Batch, Feed, Rows, Steps
from common.data.types import Dataset
from common.nn.weights import Params
from common.scoring.metrics import Metrics
from common.training.objective import Objective
from common.training.optimiser import MakeSchedule, make_schedule
from common.training.step import compiled_step

Labels = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Hooks:
    """How a program or a sweep takes part in a run."""

    # Called with the stage, the epoch and the val score. What it raises ends the run.
    on_validation: Callable[[int | None, int, float], None] = lambda stage, epoch, score: None
    # Another train step, such as a wrapper of this one. `compat/adapters.py` calls it step by step.
    make_step: Callable[..., Callable] = compiled_step
    quiet: bool = False
    # Asked after each call of the train step. If so, the run saves and ends, as on SIGTERM.
    should_stop: Callable[[], bool] = lambda: False
    # Stands in for `loop.fit`.
    fit_stage: "Callable[[Task, Run, Fitted | None], Fitted] | None" = None
    # Called with the run and every row that it logs, on the host that writes the files.
    on_log: "Callable[[Run, dict[str, float]], None] | None" = None


class EndedStage(NamedTuple):
    """A stage that has ended: its model, its last step in the run, and whether it took any now."""

    model: Any
    step: int
    took_steps: bool


@dataclasses.dataclass(frozen=True)
class Run:
    config: ConfigDict
    workdir: Path
    feed: Feed
    hooks: Hooks = Hooks()
    model: Any = None  # The recipe's Flax module, built once for the run.
    # Gives each task the recipe's losses, optimiser and schedule, and any `train.init_from`.
    prepare: "Callable[[Task], Task]" = lambda task: task
    stages: dict[int | None, EndedStage] = dataclasses.field(default_factory=dict)  # By the loop.

    @property
    def dataset(self) -> Dataset:
        return self.feed.dataset


@dataclasses.dataclass(frozen=True)
class WholeEpochs:
    """A `Task.batches` that draws each epoch in one piece, which the loop never has to split."""

    draw: Callable[[int, Labels], Steps]

    def __call__(self, epoch: int, labels: Labels) -> list[Batch]:
        return list(self.draw(epoch, labels))


@dataclasses.dataclass(frozen=True)
class Task:
    """One stage of training.

    `labels` makes what the stage trains on, such as pseudo labels. It is called once; after that
    the checkpoints carry its result. `batches(epoch, labels)` depends on nothing else.
    A `validate(weights, model)` is given the objective's model.
    """

    objective: Objective
    hyper: dict[str, float]
    steps_per_epoch: int
    batches: Callable[[int, Labels], list[Batch]]
    validate: Callable[..., Metrics]
    max_videos_per_batch: int | None = None
    stage: int | None = None
    labels: Callable[[], Labels] = dict
    final: bool = True  # No stage follows.
    fixed: dict[str, Params] = dataclasses.field(default_factory=dict)  # Saved with the weights.
    schedule: MakeSchedule = make_schedule
    starting_weights: Callable[[Params], Params] = lambda drawn: drawn
    # The starting weights already answer, so val scores them too, and may choose them.
    validates_start: bool = False
    memory: PyTree | None = None  # The recipe's table, as the stage begins.
    # Given the weights' shapes and the model, starts to compile what will run after the steps.
    compile_ahead: Callable[[Params, Any], None] = lambda shapes, model: None

    def with_rows(self, change: Callable[[Rows], Rows]) -> "Task":
        """With `change` applied to each part of its batches, which may have an axis of steps."""
        own = self.batches

        def changed(batch: Batch) -> Batch:
            return {part: change(rows) for part, rows in batch.items()}

        def as_list(epoch: int, labels: Labels) -> list[Batch]:
            return [changed(batch) for batch in own(epoch, labels)]

        if not isinstance(own, WholeEpochs):
            return dataclasses.replace(self, batches=as_list)
        whole = WholeEpochs(lambda epoch, labels: Steps(changed(own.draw(epoch, labels).parts)))
        return dataclasses.replace(self, batches=whole)


@dataclasses.dataclass
class Progress:
    """The part of a stage's state that lives on the host: its place, best score and plateau."""

    step: int = 0  # Within the stage.
    first_step: int = 0  # The steps of earlier stages.
    epoch_steps: int = 1
    final_stage: bool = True
    log_bytes: int = 0  # The length of metrics.jsonl at this step.
    unlogged: list[dict[str, float]] = dataclasses.field(default_factory=list)
    best_score: float | None = None
    best_epoch: int | None = None
    stale_epochs: int = 0
    rate_scale: float = 1.0
    swapped_model: str = ""  # The task's model, in words, where the recipe did not build it.
    start_score: float | None = None  # Of the starting weights, where the task validates them.

    def total(self, epochs: int, max_steps: int = 0) -> int:
        """The stage's steps, where a `max_steps` of 0 sets no limit."""
        return min(epochs * self.epoch_steps, max_steps or epochs * self.epoch_steps)

    def finishes(self, epochs: int, max_steps: int = 0) -> bool:
        """Whether a run of that length has nothing left to train."""
        return self.final_stage and self.step >= self.total(epochs, max_steps)

    def record_score(self, score: float, epoch: int, patience: int, factor: float) -> bool:
        """Whether `score` is the best so far.

        As in PyTorch's `ReduceLROnPlateau`, the learning rate falls by `factor` at the first epoch
        after `patience` without a new best, and the count then starts again.
        """
        if self.best_score is None or score > self.best_score:
            self.best_score, self.best_epoch, self.stale_epochs = score, epoch, 0
            return True
        self.stale_epochs += 1
        if self.stale_epochs > patience:
            self.rate_scale *= factor
            self.stale_epochs = 0
        return False


class Fitted(NamedTuple):
    """A stage that has ended: the weights chosen on val, and the last ones."""

    best: Params
    last: Params
    progress: Progress
    labels: Labels
