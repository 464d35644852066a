"""What a run reports while it trains: metrics.jsonl, TensorBoard, the progress bar and `on_log`."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from tensorboard.compat.proto import event_pb2
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter
from tqdm import tqdm

from common.config import flatten
from common.messages import log
from common.runtime import hosts
from common.scoring.metrics import Metrics
from common.training.run import Progress, Run, Task

PLACE = ("step", "epoch", "stage")


class EventFile:
    """TensorBoard's, without the usual writer's thread, whose death on a full disk hangs a run."""

    def __init__(self, workdir: Path) -> None:
        (workdir / "tensorboard").mkdir(exist_ok=True)
        name = f"events.out.tfevents.{time.time_ns()}"  # TensorBoard reads them in name order.
        self._board = RecordWriter((workdir / "tensorboard" / name).open("wb"))
        self._event(0, file_version="brain.Event:2")

    def describe(self, fields: dict[str, Any]) -> None:
        """For the HParams tab, which takes no lists."""
        plain = {name: str(x) if isinstance(x, tuple) else x for name, x in fields.items()}
        self._event(0, summary=hparams_pb({name: x for name, x in plain.items() if x is not None}))

    def plot(self, line: dict[str, Any]) -> None:
        values = [{"tag": _tag(n), "simple_value": x} for n, x in line.items() if n not in PLACE]
        self._event(line["step"], summary={"value": values})

    def close(self) -> None:
        self._board.close()

    def _event(self, step: int, **content: Any) -> None:
        event = event_pb2.Event(wall_time=time.time(), step=step, **content)
        self._board.write(event.SerializeToString())
        self._board.flush()


class MetricLog(EventFile):
    """Appends after the first `keep_bytes`, which is what the restored checkpoint had seen.

    Lines hold no times, so a resumed run writes the same file as an unbroken one.
    """

    def __init__(self, workdir: Path, keep_bytes: int, step: int) -> None:
        self._file = (workdir / "metrics.jsonl").open("ab")
        self._file.truncate(min(keep_bytes, self._file.seek(0, os.SEEK_END)))
        super().__init__(workdir)
        # Tells TensorBoard to forget what a killed run logged after its last checkpoint.
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._event(step + 1, session_log=restart)

    def write(self, line: dict[str, Any]) -> None:
        self._file.write((json.dumps(line) + "\n").encode())
        self._file.flush()
        self.plot(line)

    def length(self) -> int:
        return self._file.seek(0, os.SEEK_END)

    def sync(self) -> int:
        """Puts the lines on disk, and returns their length."""
        os.fsync(self._file.fileno())
        return self.length()

    def close(self) -> None:
        self._file.close()
        super().close()


def _tag(name: str) -> str:
    return name.replace("_", "/", 1) if name.startswith(("val_", "final_")) else f"train/{name}"


class Monitor:
    """The lines of metrics.jsonl do not depend on how many steps arrive at a time."""

    def __init__(self, task: Task, run: Run, progress: Progress, total: int) -> None:
        self._task, self._settings, self._progress = task, run.config.train, progress
        self._names = sorted(progress.unlogged[0]) if progress.unlogged else []
        self._unlogged = np.array([[t[name] for t in progress.unlogged] for name in self._names])
        self._log: MetricLog | None = None
        if hosts.is_lead():
            step = progress.first_step + progress.step
            self._log = MetricLog(run.workdir, progress.log_bytes, step)
            self._log.describe(flatten(run.config))
        self._tell = LogHook(run)
        self._shown: dict[str, str] = {}
        self._epoch, self._whole = np.zeros(2), np.zeros(2)  # Examples and seconds.
        self._total, self._is_shown = total, hosts.is_lead() and not run.hooks.quiet
        self._bar: tqdm | None = None

    def add_losses(
        self,
        names: Sequence[str],
        values: Float[np.ndarray, "names steps"],
        rate_factors: Float[np.ndarray, "steps"],
        ends_an_epoch: bool,
    ) -> None:
        """Of the steps up to the progress's, which are all in one epoch. `names` is sorted."""
        progress, steps, every = self._progress, values.shape[1], self._settings.log_steps
        earlier = [self._unlogged] if self._unlogged.size else []
        waiting = np.concatenate([*earlier, values], axis=1, dtype=float)
        self._names = list(names)
        first = progress.step - steps + 1
        first_line = first + -first % every  # Rounded up to a multiple of `every`.
        lines = set(range(first_line, progress.step + 1, every))
        if steps and ends_an_epoch:
            lines.add(progress.step)
        for step in sorted(lines):
            count = waiting.shape[1] - (progress.step - step)
            means = dict(zip(names, waiting[:, :count].mean(axis=1).tolist(), strict=True))
            rate = self._settings.learning_rate * progress.rate_scale
            rate *= float(rate_factors[step - first])
            self._write(step, {"loss": means["loss"], **means, "learning_rate": rate})
            self._show("loss", f"{means['loss']:.3f}")
            waiting = waiting[:, count:]
        self._unlogged = waiting
        if self._bar is not None:
            self._bar.update(steps)
        elif self._is_shown:
            self._bar = self._start_bar()

    def _start_bar(self) -> tqdm:
        """After the first steps, so that its estimate does not take compiling for training."""
        task = self._task
        return tqdm(
            desc="train" if task.final and (task.stage or 1) == 1 else f"stage {task.stage}",
            total=self._total,
            initial=self._progress.step,
            unit="step",
            mininterval=0.2 if sys.stderr.isatty() else 15,
            maxinterval=60,
            postfix=self._shown,
        )

    def add_time(self, examples: int, seconds: float) -> None:
        """Of training steps alone, without compiling, validation or saving."""
        self._epoch += examples, seconds
        self._whole += examples, seconds
        self._show("examples/s", _rate(self._epoch))

    def add_validation(self, metrics: Metrics) -> None:
        step, (examples, seconds) = self._progress.step, self._epoch
        self._write(step, {f"val_{name}": value for name, value in metrics.items()})
        if self._log is not None and seconds:
            row = self._row(step, {"examples_per_second": float(examples / seconds)})
            self._log.plot(row)
            self._tell(row)
        self._epoch = np.zeros(2)

    def show_score(self, score: float) -> None:
        self._show("val", f"{score:.1f} (best {self._progress.best_score:.1f})")

    def note_place(self) -> None:
        """Puts into the progress what a resumed run needs to write the same lines."""
        steps = self._unlogged.T.tolist()
        self._progress.unlogged = [dict(zip(self._names, each, strict=True)) for each in steps]
        if self._log is not None:
            self._progress.log_bytes = self._log.length()

    def sync(self) -> None:
        if self._log is not None:
            self._log.sync()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        if self._is_shown and self._whole[1]:
            log.info("Training steps ran at %s examples a second.", _rate(self._whole))
        if self._log is not None:
            self._log.close()

    def _show(self, name: str, text: str) -> None:
        self._shown[name] = text
        if self._bar is not None:
            self._bar.set_postfix(self._shown, refresh=False)

    def _write(self, step: int, values: dict[str, float]) -> None:
        if self._log is not None:
            row = self._row(step, values)
            self._log.write(row)
            self._tell(row)

    def _row(self, step: int, values: dict[str, float]) -> dict[str, float]:
        epoch = -(-step // self._task.steps_per_epoch)
        stage = {"stage": self._task.stage} if self._task.stage else {}
        return {"step": self._progress.first_step + step, **values, "epoch": epoch, **stage}


class LogHook:
    """Calls `Hooks.on_log`. Its failure, such as a lost connection, does not cost the run."""

    def __init__(self, run: Run) -> None:
        self._run, self._has_failed = run, False

    def __call__(self, row: dict[str, float]) -> None:
        try:
            if self._run.hooks.on_log:
                self._run.hooks.on_log(self._run, row)
        except Exception as error:  # It is the user's own function.
            if not self._has_failed:
                log.warning("warning: on_log failed, and the run goes on: %r", error)
            self._has_failed = True


def log_results(run: Run, results: dict[str, Metrics]) -> None:
    """The scores of the weights that were chosen on val, for TensorBoard and the hook."""
    row: dict[str, float] = {"step": max(stage.step for stage in run.stages.values())}
    row |= {f"final_{s}_{name}": x for s, scores in results.items() for name, x in scores.items()}
    with contextlib.closing(EventFile(run.workdir)) as board:
        board.plot(row)
    LogHook(run)(row)


def _rate(examples_and_seconds: Float[np.ndarray, "2"]) -> str:
    return f"{examples_and_seconds[0] / examples_and_seconds[1]:.1f}"
