"""One stage of one run, on the host: its place in the data, best weights and checkpoints."""

import contextlib
import dataclasses
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import serialization
from jaxtyping import Float, PyTree

from common.batching.feed import Batch, Steps, shape_of
from common.config import accepted
from common.data.annotations.examples import has_label
from common.errors import InputError, Interrupted, TrainingError
from common.messages import log
from common.nn.weights import Params
from common.runtime import devices, hosts
from common.scoring.metrics import selection_score
from common.training import start, step
from common.training.checkpoints import (
    Checkpoint,
    Checkpoints,
    checkpoint_folder,
    set_aside_outdated,
    without_checkpoints,
)
from common.training.logs import Monitor
from common.training.objective import ExtendedObjective
from common.training.optimiser import RateFactors, optimiser_shapes
from common.training.run import EndedStage, Fitted, Progress, Run, Task, WholeEpochs
from common.training.step import State

LOWER_THE_RATE = "A lower train.learning_rate usually avoids this"
FIND_THE_LINE = "JAX_DEBUG_NANS=1 shows the line (see docs/notebook.md)"


class _Snapshot(NamedTuple):
    """What a checkpoint would hold. On an accelerator its arrays stay there until it is saved."""

    progress: Progress
    state: State


class Stage:
    """Starts from the latest checkpoint. `after` is the stage before it.

    A stage keeps its own failure until `fitted` is asked, so that the others in a stack go on.
    """

    def __init__(self, task: Task, run: Run, after: Fitted | None = None) -> None:
        task = run.prepare(task)
        self.task, self.run, self.settings = task, run, run.config.train
        self._checkpoints = Checkpoints(checkpoint_folder(run.workdir, task.stage))
        restored = self._restore()
        first = restored or start.first_checkpoint(task, run, after)
        self.progress, self._best, self._labels = first.progress, first.best, first.labels or {}

        self.total = self.progress.total(self.settings.epochs, self.settings.max_steps)
        if restored and self.progress.step < self.total:
            start.begin_compiling(task, run, self._labels)
        schedule = task.schedule(run.config, self.progress.total(self.settings.epochs))
        self._factors = RateFactors(schedule) if schedule else None
        self.hyper = start.hyper(task, run, self.progress.rate_scale)
        shapes = optimiser_shapes(task.objective, self.hyper, first.latest["params"])
        optimiser = serialization.from_state_dict(shapes, first.latest["optimiser"])
        latest = {**first.latest, "optimiser": optimiser}
        table = self._restored_memory(latest.pop("memory", None))
        # None while a stack holds it.
        self.state: State | None = step.with_memory(State(**latest), table)

        self._began_at = self.progress.step
        self.sent = self.progress.step  # The device's step, which runs ahead of the progress.
        self.error: Exception | None = None
        self.stopped = self.profiled = False
        self._drawn_epoch = -1
        self._drawn_batches: Sequence[Batch] = []
        self._weights_are_finite = True
        self._saved_step, self._saved_at = self.sent, time.monotonic()
        self._unsaved_best: _Snapshot | None = None
        self._outputs = contextlib.ExitStack()
        self._is_start_due = task.validates_start and restored is None
        self._labelled_val = sum(map(has_label, run.dataset.splits["val"].examples))
        self._val_can_choose = self._labelled_val >= self.settings.min_val

    def _restore(self) -> Checkpoint | None:
        saved = self._checkpoints.restore_on_every_host()
        with hosts.failing_together():
            if saved is None and hosts.is_lead() and (self.run.workdir / "results.json").exists():
                raise without_checkpoints(self.run.workdir)
        if saved and saved.progress.step == 0 and self.settings.epochs > 0:
            return None  # A run of no epochs read no labels, so a longer one takes nothing from it.
        return saved

    def _restored_memory(self, saved: Any) -> PyTree | None:
        own = self.task.memory
        then, now = (jax.tree.map(np.shape, x) for x in (saved, serialization.to_state_dict(own)))
        if then != now:
            raise InputError(
                f"{self.run.workdir} was saved with a memory of the shapes {then}, and the "
                f"recipe's now has {now}. Put that back to resume it, or give another --workdir"
            )
        return serialization.from_state_dict(own, saved)

    @property
    def has_ended(self) -> bool:
        return (
            self.error is not None
            or self.stopped
            or (self.progress.step >= self.total and not self._is_start_due)
        )

    @property
    def is_scheduled(self) -> bool:
        return self._factors is not None

    def rate_factors(self, first: int, count: int = 1) -> Float[np.ndarray, "count"]:
        return self._factors.of(first, count) if self._factors else np.ones(count, np.float32)

    def epochs_left(self) -> range:
        """Counted from 1. `train.max_steps` may cut the last one short."""
        steps = self.task.steps_per_epoch
        return range(self.sent // steps + 1, math.ceil(self.total / steps) + 1)

    def has_steps_in(self, epoch: int) -> bool:
        return self.sent < min(epoch * self.task.steps_per_epoch, self.total)

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """The logs and checkpoints, for as long as the stage trains."""
        if self.progress.step:
            log.info("Resuming at step %d of %d.", self.progress.step, self.total)
        with self._outputs:
            if hosts.is_lead():
                set_aside_outdated(self.run.workdir, self.task.stage)
                self._checkpoints.prepare_to_save()
                self._outputs.callback(self._checkpoints.close)
            self.monitor = Monitor(self.task, self.run, self.progress, self.total)
            self._outputs.callback(self.monitor.close)
            if self._is_start_due:
                with self.failing_alone():
                    self._validate_start()
            yield

    @contextlib.contextmanager
    def failing_alone(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The user's hooks and batches can raise anything.
            self.error = self.error or error

    def next_batches(self, most: int, done: int | None = None) -> Steps:
        """Those after `done` steps, or after `sent`, as far as they have one epoch and shape."""
        done = self.sent if done is None else done
        epoch, within = divmod(done, self.task.steps_per_epoch)
        if self._drawn_epoch != epoch:
            batches = self.task.batches
            draw = batches.draw if isinstance(batches, WholeEpochs) else batches
            self._drawn_epoch, self._drawn_batches = epoch, draw(epoch, self._labels)
        ahead = self._drawn_batches[within : within + min(most, self.total - done)]
        if isinstance(ahead, Steps):
            return ahead
        _, of_first_shape = next(itertools.groupby(ahead, shape_of))
        return Steps.of(list(of_first_shape))

    def record_losses(
        self, names: Sequence[str], values: Float[np.ndarray, "names steps"], finite: bool
    ) -> None:
        """Checks and logs the next steps' losses. `finite` is whether the weights then were."""
        broken = ~np.isfinite(values)
        good = int(broken.any(axis=0).argmax()) if broken.any() else values.shape[1]
        factors = self.rate_factors(self.progress.step, good)
        self.progress.step += good
        self._weights_are_finite = finite
        done = self.progress.step
        ends_an_epoch = done % self.task.steps_per_epoch == 0 or done == self.total
        self.monitor.add_losses(names, values[:, :good], factors, ends_an_epoch)
        if good < values.shape[1]:
            raise self._not_finite(dict(zip(names, broken[:, good].tolist(), strict=True)))

    def score_on_val(self, weights: Params) -> float:
        """Logs val's metrics, and returns the score that weights are chosen by."""
        validate = self.task.validate
        metrics = validate(weights, **accepted(validate, model=self.task.objective.model))
        score = selection_score(metrics)
        if not math.isfinite(score):
            raise self._diverged("the val score", self.progress.step)
        self.monitor.add_validation(metrics)
        return score

    def record_score(self, score: float, epoch: int) -> bool:
        """Whether it is the best so far. Where val is too small to choose, the latest always is."""
        if not self._val_can_choose:
            self.progress.best_score = None
        patience, factor = self.settings.plateau_patience, self.settings.plateau_factor
        is_best = self.progress.record_score(score, epoch, patience, factor)
        self.hyper = start.hyper(self.task, self.run, self.progress.rate_scale)
        self.monitor.show_score(score)
        return is_best

    def keep_as_best(self, state: State) -> None:
        """`state` must outlive the next step."""
        self._unsaved_best = self._snapshot(state)
        self._best = state.weights

    def _validate_start(self) -> None:
        assert self.state is not None
        self._is_start_due = False
        score = self.progress.start_score = self.score_on_val(self.state.weights)
        self.record_score(score, epoch=0)
        self.keep_as_best(devices.to_host(self.state))
        if not self.total:
            self._write(self._snapshot(self.state))

    def minutes_since_save(self) -> float:
        return (time.monotonic() - self._saved_at) / 60

    def save(self, state: State) -> None:
        """Starts to save, in the background, if a step has been taken since the last time."""
        if self.progress.step > self._saved_step:
            self._write(self._snapshot(state))

    def close(self) -> None:
        """Waits for the last save."""
        self._outputs.close()

    def fitted(self) -> Fitted:
        """Of a stage that has ended. Raises what ended it early, or stopped the run after it."""
        if self.error is not None:
            raise self.error
        is_finished = self.progress.finishes(self.settings.epochs, self.settings.max_steps)
        if self.stopped and not is_finished:
            raise Interrupted(
                f"stopped by a signal and saved at step {self.progress.step} of {self.total}; "
                "the same command resumes"
            )
        assert self.state is not None
        at = self.progress.first_step + self.progress.step
        if took_steps := self.progress.step > self._began_at:
            self._say_what_was_kept()
        self.run.stages[self.task.stage] = EndedStage(self.task.objective.model, at, took_steps)
        return Fitted(self._best, devices.to_host(self.state.weights), self.progress, self._labels)

    def _say_what_was_kept(self) -> None:
        untrained, best = self.progress.start_score, self.progress.best_score or 0
        if not self._val_can_choose:
            log.warning(
                "warning: val has %d labelled %s, too few to choose a checkpoint "
                "(train.min_val is %d), so the last weights are kept",
                self._labelled_val,
                "sentence" if self._labelled_val == 1 else "sentences",
                self.settings.min_val,
            )
        if untrained is not None and best <= untrained:
            log.warning(
                "warning: training did not beat the untrained model's %.1f on val%s",
                untrained,
                ", so that model is kept" if self._val_can_choose else f", and ended at {best:.1f}",
            )

    def _snapshot(self, state: State) -> _Snapshot:
        # A last update can overflow the weights while its loss is finite.
        if not self._weights_are_finite:
            raise self._diverged("a weight", self.progress.step)
        self.monitor.note_place()
        return _Snapshot(dataclasses.replace(self.progress), state)

    def _write(self, snapshot: _Snapshot) -> None:
        self._best = devices.to_host(self._best)
        if hosts.is_lead():
            self.monitor.sync()
            latest = serialization.to_state_dict(devices.to_host(snapshot.state))
            self._checkpoints.save(Checkpoint(snapshot.progress, latest, self._best, self._labels))
        self._saved_step, self._saved_at = snapshot.progress.step, time.monotonic()
        self._unsaved_best = None

    def _not_finite(self, is_broken: dict[str, bool]) -> TrainingError:
        """Of the step after the progress's. Which of its values are broken hints at the cause."""
        terms = is_broken.keys() - {"loss", "gradient_norm"}
        causes = sorted(name for name in terms if is_broken[name])
        objective, at = self.task.objective, self.progress.step + 1
        added = {}
        if isinstance(objective, ExtendedObjective):
            added = dict(objective.losses + objective.replaced)
        if not causes and not is_broken.get("loss"):
            advice = (
                "Every loss term is finite, so look for a norm or a root of 0, also in padding or "
                f"in what jnp.where drops. {FIND_THE_LINE}"
            )
            if at > 1:
                advice += ". If the loss was rising, lower train.learning_rate"
            return self._diverged("the gradient", at, advice)
        what = ", ".join(causes) or "loss"
        look = f"look for a log of 0 or a division by 0, also in padding. {FIND_THE_LINE}"
        if causes and set(causes) <= added.keys() and set(causes) != terms:
            return self._diverged(what, at, f"The other terms are finite, so {look}")
        if at == 1:
            return self._diverged(what, at, f"No weight had been updated yet, so {look}")
        return self._diverged(what, at, f"{LOWER_THE_RATE}. If not, {look}")

    def _diverged(self, what: str, at: int, advice: str = LOWER_THE_RATE) -> TrainingError:
        """First saves the best epoch, if no checkpoint holds it yet."""
        if self._unsaved_best is not None and self._unsaved_best.progress.step:
            self._write(self._unsaved_best)
        kept = f" The best weights before it are kept in {self._checkpoints.folder}."
        return TrainingError(
            f"{what} is not finite at step {self.progress.first_step + at}."
            f"{kept if self._saved_step and self._best else ''} {advice}"
        )
