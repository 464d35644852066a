"""Orbax checkpoints of one stage.

`STEP/` holds the `latest` state, the `best` weights so far, the stage's `labels` and its
`progress`. Each is complete in itself and appears by one rename, so whatever interrupts a save,
what remains agrees with itself. The last two are kept, in case the newer is damaged.
"""

import contextlib
import dataclasses
import itertools
import logging
import os
import shutil
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from common.errors import InputError, TrainingError
from common.messages import log
from common.paths import refuse_urls
from common.runtime import files, hosts, machine_errors
from common.training.run import Progress

KEEP = 2
RETRY_SECONDS = (0.1, 1.0)  # The waits before reading a checkpoint again.
ITEMS = ("latest", "best", "labels")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Nested dicts of NumPy arrays, which know nothing of the devices that wrote them."""

    progress: Progress
    latest: dict[str, Any]
    best: dict[str, Any] | None = None
    labels: dict[str, Any] | None = None

    @property
    def items(self) -> dict[str, dict[str, Any]]:
        return {name: getattr(self, name) for name in ITEMS if getattr(self, name)}


class Checkpoints:
    """Every host may restore; only the lead saves."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._damaged: list[int] = []
        self._saver: _Manager | None = None

    def steps(self) -> list[int]:
        """Not by `glob`, which takes a folder that cannot be read for an empty one."""
        try:
            return sorted(int(x.name) for x in self.folder.iterdir() if x.name.isdecimal())
        except FileNotFoundError:
            return []
        except OSError as error:
            raise _unreadable(self.folder, error) from error

    def restore(self) -> Checkpoint | None:
        """The newest checkpoint that is whole, or None where none was ever saved."""
        steps = self.steps()
        for step in reversed(steps):
            if saved := self._read_if_whole(step):
                return saved
            self._damaged.append(step)
        if steps:
            raise InputError(
                f"every checkpoint in {self.folder} is damaged. Nothing was changed; restore them "
                "from a copy, or train again with another --workdir"
            )
        return None

    def restore_on_every_host(self) -> Checkpoint | None:
        with hosts.failing_together():
            saved = self.restore()
        hosts.check_same(f"checkpoint in {self.folder}", saved and saved.progress)
        return saved

    def _read_if_whole(self, step: int) -> Checkpoint | None:
        """Only what fails every time, and not for the file system's sake, is damaged."""
        path, errors = self.folder / str(step), []
        for seconds in (0, *RETRY_SECONDS):
            time.sleep(seconds)
            try:
                return self._read(step)
            except Exception as error:  # Orbax has no one exception for a damaged file.
                errors.append(error)
        for failure in errors:
            if machine_errors.of_the_disk(failure) or isinstance(failure, MemoryError):
                raise _unreadable(path, failure) from failure
        cause = machine_errors.first_line(errors[-1])
        log.warning("warning: checkpoint %s is damaged (%s); trying an earlier one", path, cause)
        return None

    def prepare_to_save(self) -> None:
        """Clears away half-written saves, and sets aside those that `restore` found damaged."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for unfinished in self.folder.glob("*.orbax-checkpoint-tmp*"):
            shutil.rmtree(unfinished)
        for step in self._damaged:
            set_aside(self.folder / str(step), "damaged")
        self._saver = _Manager(self.folder)

    def save(self, checkpoint: Checkpoint) -> None:
        """Starts a save in the background, once the one before it has ended."""
        assert self._saver is not None
        progress = dataclasses.asdict(checkpoint.progress)
        record = {"progress": progress, "checksum": checksum(progress, checkpoint.items)}
        arrays = {name: ocp.args.PyTreeSave(tree) for name, tree in checkpoint.items.items()}
        with self._saving():
            self._saver.save(
                checkpoint.progress.step,
                args=ocp.args.Composite(progress=ocp.args.JsonSave(record), **arrays),
                force=True,
            )

    def wait(self) -> None:
        """Ends the save under way. Only then are older checkpoints removed."""
        if self._saver is not None:
            with self._saving():
                self._saver.wait_until_finished()

    def close(self) -> None:
        try:
            self.wait()
        finally:
            self._saver = None

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A full disk arrives as OSError, ValueError or RuntimeError.
            self._saver, cause = (
                None,
                machine_errors.of_the_disk(error) or machine_errors.first_line(error),
            )
            raise TrainingError(
                f"could not save a checkpoint in {self.folder}: {cause}. Earlier "
                "checkpoints are whole; make room, and the same command resumes from the latest"
            ) from error

    def _read(self, step: int) -> Checkpoint:
        path = self.folder / str(step)
        arrays = {name: ocp.args.PyTreeRestore() for name in ITEMS if (path / name).is_dir()}
        restored = _Manager(self.folder).restore(
            step, args=ocp.args.Composite(progress=ocp.args.JsonRestore(), **arrays)
        )
        items, record = {name: restored[name] for name in arrays}, restored["progress"]
        if checksum(record["progress"], items) != record["checksum"]:
            raise ValueError("its checksum does not match")
        return Checkpoint(Progress(**record["progress"]), **items)


def checkpoint_folder(workdir: Path, stage: int | None) -> Path:
    return workdir / "checkpoints" / (f"stage{stage}" if stage else "")


def stage_folders(workdir: Path) -> list[Path]:
    return sorted((workdir / "checkpoints").glob("stage[0-9]")) or [workdir / "checkpoints"]


def scored_checkpoints(workdir: Path) -> list[Checkpoint]:
    """The latest of each stage that has best weights."""
    restored = (Checkpoints(folder).restore() for folder in stage_folders(workdir))
    if not (scored := [saved for saved in restored if saved and saved.best]):
        raise InputError(f"{workdir} has no checkpoint that has been scored on val yet")
    return scored


def read_memory(workdir: str | os.PathLike) -> Any:
    """A run's memory as it was last saved, with a row for each sentence of the training split."""
    refuse_urls({"the work directory": workdir})
    restored = (Checkpoints(folder).restore() for folder in reversed(stage_folders(Path(workdir))))
    saved = next(filter(None, restored), None)
    if saved is None or "memory" not in saved.latest:
        raise InputError(f"{workdir} has no checkpoint with a memory")
    return saved.latest["memory"]


def set_aside_outdated(workdir: Path, stage: int | None) -> None:
    """Training further outdates the results, and the next stage, which learned from this one."""
    if (workdir / "results.json").exists():
        keep_results(workdir)
        (workdir / "results.json").unlink()
    if stage and (later := checkpoint_folder(workdir, stage + 1)).exists():
        log.warning(
            "warning: stage %d trains further, so stage %d will start again. Its checkpoints are "
            "kept in %s",
            stage,
            stage + 1,
            set_aside(later, "superseded"),
        )


def keep_results(folder: Path) -> Path:
    """Copies results.json and the predictions to names with one number, and returns the former."""
    ends = (f".superseded-{number}" for number in itertools.count(1))
    end = next(end for end in ends if not (folder / f"results.json{end}").exists())
    for path in (*folder.glob("predictions_*.jsonl"), folder / "results.json"):
        with files.replacing(path.with_name(path.name + end)) as file:
            file.write(path.read_bytes())
    return folder / f"results.json{end}"


def without_checkpoints(workdir: Path) -> InputError:
    return InputError(
        f"{workdir} holds a run but not all of its checkpoints, so training would start again and "
        "overwrite its log. Copy its checkpoints/ folder here, or give another --workdir"
    )


def set_aside(path: Path, reason: str) -> Path:
    """Renames a file or folder that a run can no longer use, without deleting it."""
    names = (path.with_name(f"{path.name}.{reason}-{n}") for n in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))


class _Manager(ocp.CheckpointManager):
    """One that waits for no other host: the state is replicated, so each has all of it."""

    def __init__(self, folder: Path) -> None:
        logging.getLogger("absl").setLevel(logging.CRITICAL)  # We report failures ourselves.
        host = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(
            primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
        )
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(KEEP),
            create=False,
            lightweight_initialize=True,
            save_root_metadata=False,
            multiprocessing_options=alone,
        )
        trees = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        record = ocp.JsonCheckpointHandler(multiprocessing_options=alone)
        handlers = ocp.handlers.create_default_handler_registry(
            progress=record, **dict.fromkeys(ITEMS, trees)
        )
        super().__init__(folder, options=options, handler_registry=handlers)

    def reached_preemption(self, step: int) -> bool:
        """The loop asks JAX that, on every host alike. One more question would put them apart."""
        return False


def checksum(progress: dict[str, Any], items: dict[str, Any]) -> int:
    total = 0
    for leaf in jax.tree.leaves((progress, items)):
        total = zlib.crc32(np.ascontiguousarray(leaf).data, total)
    return total


def _unreadable(path: Path, error: Exception) -> InputError:
    cause = machine_errors.of_the_disk(error) or machine_errors.first_line(error)
    return InputError(
        f"cannot read {path}: {cause}. Nothing was changed; once it can be read, the same command "
        "goes on"
    )
