"""The one training loop: steps, validation, logs and checkpoints, resumable at any step."""

import collections
import contextlib
import copy
import dataclasses
import math
import sys
import time
from collections.abc import Callable, Iterator

import jax
import numpy as np
from flax import serialization
from tqdm import tqdm

from common import devices, hosts, sampling, step, workdir
from common.checkpoints import Checkpoint, Checkpoints
from common.errors import Interrupted, TrainingError
from common.feed import Batch, Tables
from common.interruption import stop_requests
from common.logs import MetricLog
from common.messages import log
from common.metrics import selection_score
from common.progress import Progress
from common.run import Fitted, Labels, Run, Task

# Losses are read this many steps late, so the device always has work queued.
LAG = 8
PROFILE_AFTER = 3  # Steps, which leaves compilation out of a profile.


def fit(task: Task, run: Run, after: Fitted | None = None) -> Fitted:
    """Trains a stage to its end, from its latest checkpoint. `after` is the stage before it."""
    checkpoints = Checkpoints(workdir.checkpoint_folder(run.workdir, task.stage))
    saved = checkpoints.restore()
    hosts.wait_for_hosts("restored")
    if saved is None:
        saved = _start(task, run, after)
    if saved.progress.step < run.config.train.epochs * task.steps_per_epoch:
        saved = _Loop(task, run, checkpoints, saved).train()
        hosts.wait_for_hosts("trained")
    last = step.State(**saved.latest).weights
    return Fitted(saved.best, last, saved.progress, saved.labels or {})


def initial_state(task: Task, run: Run, labels: Labels) -> step.State:
    key = sampling.draw_keys(sampling.stream(run.config.seed, "weights", task.stage or 0), 1)[0]
    batch = {name: run.feed.sample(rows) for name, rows in task.batches(0, labels)[0].items()}
    return step.initial_state(
        task.objective, key, _hyper(task, run, 1.0), Tables(), batch, task.fixed
    )


def _start(task: Task, run: Run, after: Fitted | None) -> Checkpoint:
    labels = task.labels()
    state = initial_state(task, run, labels)
    progress = Progress(epoch_steps=task.steps_per_epoch, final_stage=task.final)
    if after is not None:
        progress.first_step = after.progress.first_step + after.progress.step
        progress.log_bytes = after.progress.log_bytes
    return Checkpoint(progress, serialization.to_state_dict(state), None, labels)


def _hyper(task: Task, run: Run, rate_scale: float) -> dict[str, float]:
    train = run.config.train
    return {
        **task.hyper,
        "learning_rate": train.learning_rate * rate_scale,
        "weight_decay": train.weight_decay,
        "clip_norm": train.clip_norm,
    }


class _Loop:
    """The changing state of a stage while it trains."""

    def __init__(self, task: Task, run: Run, checkpoints: Checkpoints, saved: Checkpoint) -> None:
        self.task, self.run, self.checkpoints = task, run, checkpoints
        self.settings, self.layout = run.config.train, run.feed.layout
        self.progress, self.best, self.labels = saved.progress, saved.best, saved.labels or {}
        optimiser = jax.eval_shape(
            lambda params: step.make_optimiser(_hyper(task, run, 1.0)).init(params),
            saved.latest["params"],
        )
        optimiser = serialization.from_state_dict(optimiser, saved.latest["optimiser"])
        self.state = self.layout.replicate(step.State(**{**saved.latest, "optimiser": optimiser}))
        self.total = self.settings.epochs * task.steps_per_epoch
        self.in_flight: collections.deque[step.Terms] = collections.deque()
        self.log: MetricLog | None = None
        self.saved_at = time.monotonic()
        self.unsaved_best: Checkpoint | None = None
        self.shown: dict[str, str] = {}

    def train(self) -> Checkpoint:
        if self.progress.step:
            log.info("Resuming at step %d of %d.", self.progress.step, self.total)
        with stop_requests() as should_stop:
            with contextlib.ExitStack() as outputs:
                self._open_outputs(outputs)
                stopping = self._take_steps(should_stop)
                saved = self._save()
            stopping = stopping or should_stop()  # One may have come during that save.
        if stopping and not self.progress.finishes(self.settings.epochs):
            raise Interrupted(
                f"stopped by a signal and saved at step {self.progress.step} of {self.total}; "
                "the same command resumes"
            )
        return saved

    def _take_steps(self, should_stop: Callable[[], bool]) -> bool:
        """To the stage's end, or until asked to stop; returns whether it was."""
        progress, task = self.progress, self.task
        train_step = self.run.hooks.make_step(task.objective, self.layout)
        hyper, profile_from = self._put_hyper(), progress.step + PROFILE_AFTER
        with contextlib.ExitStack() as profile:
            for batch in self.run.feed.stream(self._remaining_batches(), task.distinct):
                self._profile(profile, progress.step - profile_from)
                self.state, terms = train_step(self.state, hyper, self.run.feed.tables, batch)
                progress.step += 1
                self.in_flight.append(terms)
                self._collect(leave=LAG)
                epoch, within = divmod(progress.step, task.steps_per_epoch)
                if within == 0:
                    self._validate(epoch)
                    hyper = self._put_hyper()
                if should_stop():
                    return True
                if progress.step < self.total and self._save_is_due(epoch, within):
                    self._save()
        return False

    def _open_outputs(self, stack: contextlib.ExitStack) -> None:
        progress, stage = self.progress, self.task.stage
        if hosts.is_lead():
            workdir.set_aside_outdated(self.run.workdir, stage)
            self.checkpoints.prepare_to_save()
            stack.callback(self.checkpoints.close)
            self.log = MetricLog(
                self.run.workdir, progress.log_bytes, progress.first_step + progress.step
            )
            stack.callback(self.log.close)
        self.bar = tqdm(
            desc=f"stage {stage}" if stage else "train",
            total=self.total,
            initial=progress.step,
            unit="step",
            mininterval=0.2 if sys.stderr.isatty() else 15,
            maxinterval=60,
            disable=self.run.hooks.quiet or not hosts.is_lead(),
        )
        stack.callback(self.bar.close)

    def _remaining_batches(self) -> Iterator[Batch]:
        first_epoch, skip = divmod(self.progress.step, self.task.steps_per_epoch)
        for epoch in range(first_epoch, self.settings.epochs):
            yield from self.task.batches(epoch, self.labels)[skip if epoch == first_epoch else 0 :]

    def _put_hyper(self) -> step.Hyper:
        return step.put_hyper(_hyper(self.task, self.run, self.progress.rate_scale), self.layout)

    def _profile(self, profile: contextlib.ExitStack, steps_in: int) -> None:
        if self.settings.profile_steps and steps_in in (0, self.settings.profile_steps):
            jax.block_until_ready(self.state)
            if steps_in == 0:
                profile.enter_context(jax.profiler.trace(self.run.workdir / "tensorboard"))
            else:
                profile.close()

    def _collect(self, leave: int = 0) -> None:
        """Reads, checks and logs the losses of all but the last `leave` steps."""
        progress = self.progress
        while len(self.in_flight) > leave:
            terms = {name: float(value) for name, value in self.in_flight.popleft().items()}
            at = progress.step - len(self.in_flight)
            broken = [name for name, value in terms.items() if not math.isfinite(value)]
            if broken:
                causes = [name for name in broken if name not in ("loss", "gradient_norm")]
                raise self._diverged(", ".join(causes or broken), at)
            progress.unlogged.append(terms)
            if at % self.settings.log_steps == 0 or at % self.task.steps_per_epoch == 0:
                names = ["loss", *sorted(set(terms) - {"loss"})]
                means = {n: float(np.mean([t[n] for t in progress.unlogged])) for n in names}
                rate = self.settings.learning_rate * progress.rate_scale
                self._write(at, {**means, "learning_rate": rate})
                progress.unlogged = []
                self.shown["loss"] = f"{means['loss']:.3f}"
                self.bar.set_postfix(self.shown, refresh=False)
            self.bar.update()

    def _diverged(self, what: str, at: int) -> TrainingError:
        """First saves the best epoch, if no checkpoint holds it yet."""
        if self.unsaved_best is not None and hosts.is_lead():
            self.checkpoints.save(self.unsaved_best)
        kept = f" The best weights before it are kept in {self.checkpoints.folder}."
        return TrainingError(
            f"{what} is not finite at step {self.progress.first_step + at}."
            f"{kept if self.best else ''} A lower train.learning_rate usually avoids this"
        )

    def _write(self, at: int, values: dict[str, float]) -> None:
        if self.log is not None:
            epoch = -(-at // self.task.steps_per_epoch)
            stage = {"stage": self.task.stage} if self.task.stage else {}
            self.log.write(
                {"step": self.progress.first_step + at, **values, "epoch": epoch, **stage}
            )

    def _checked_copy(self, tree: step.Params) -> step.Params:
        """A last update can overflow the weights while its loss is still finite."""
        tree = devices.to_host(tree)
        if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
            raise self._diverged("a weight", self.progress.step)
        return tree

    def _validate(self, epoch: int) -> None:
        self._collect()
        metrics = self.task.validate(self.state.weights)
        score = selection_score(metrics)
        if not math.isfinite(score):
            raise self._diverged("the val score", self.progress.step)
        self._write(self.progress.step, {f"val_{name}": value for name, value in metrics.items()})
        patience, factor = self.settings.plateau_patience, self.settings.plateau_factor
        if self.progress.record_score(score, epoch, patience, factor):
            snapshot = self._snapshot()
            self.best = step.State(**snapshot.latest).weights
            self.unsaved_best = dataclasses.replace(snapshot, best=self.best)
        self.shown["val"] = f"{score:.1f} (best {self.progress.best_score:.1f})"
        self.bar.set_postfix(self.shown, refresh=False)
        self.run.hooks.on_validation(self.task.stage, epoch, score)

    def _save_is_due(self, epoch: int, within: int) -> bool:
        minutes = (time.monotonic() - self.saved_at) / 60
        by_epoch = within == 0 and epoch % self.settings.checkpoint_epochs == 0
        return by_epoch or minutes > self.settings.checkpoint_minutes

    def _snapshot(self) -> Checkpoint:
        self._collect()
        if self.log is not None:
            self.progress.log_bytes = self.log.sync()
        latest = serialization.to_state_dict(self._checked_copy(self.state))
        return Checkpoint(copy.deepcopy(self.progress), latest, self.best, self.labels)

    def _save(self) -> Checkpoint:
        saved = self.unsaved_best
        if saved is None or saved.progress.step < self.progress.step:
            saved = self._snapshot()
        if hosts.is_lead():
            self.checkpoints.save(saved)
        self.saved_at, self.unsaved_best = time.monotonic(), None
        return saved
