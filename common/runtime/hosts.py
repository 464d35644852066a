"""The processes of a run, on one host or several: joining, waiting, stopping and failing."""

import contextlib
import itertools
import math
import os
import re
import signal
import sys
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils

from common.errors import InputError, TrainingError
from common.messages import log
from common.runtime import compiling

SILENT_WAIT = 30.0  # Seconds for which a process waits for the others before it says so.

# JAX stops at the call after the last one made, so calls count from 1 even in a resumed run.
_calls = itertools.count(1)


def join_hosts(coordinator: str | None, num_processes: int | None, process_id: int | None) -> None:
    """Joins the other processes of a run: those given, or the tasks of this Slurm step."""
    if coordinator:
        log.info(
            "Process %s of %s is waiting up to five minutes for the others to join at %s.",
            *(process_id, num_processes, coordinator),
        )
        jax.distributed.initialize(
            coordinator,
            num_processes,
            process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=bind_address(coordinator),
        )
    else:
        log.info(
            "Task %s of %s is waiting up to five minutes for the others of this Slurm step. To run "
            "alone, unset SLURM_STEP_NUM_TASKS.",
            *(os.environ.get("SLURM_PROCID"), os.environ.get("SLURM_STEP_NUM_TASKS")),
        )
        own = slurm_device_ids(os.environ)
        jax.distributed.initialize(local_device_ids=own, cluster_detection_method="slurm")


def join_slurm_step() -> None:
    """If this process is in one whose other tasks run the same command."""
    if (tasks := int(os.environ.get("SLURM_STEP_NUM_TASKS", "1"))) == 1:
        return
    if _is_in_a_shell_of_srun():
        log.info(
            "Running alone, as this was started from the shell of srun --pty. To use all %d tasks, "
            "start the command itself with srun.",
            tasks,
        )
    else:
        join_hosts(None, None, None)


def _is_in_a_shell_of_srun() -> bool:
    """Under `srun --pty bash` only task 0 has a terminal, and the other tasks' shells end at once.

    SLURM_PTY_PORT alone does not tell: a step that is started from such a shell inherits it, and
    `srun --pty COMMAND` has it too. But the first's task has no terminal, and the second's command
    stays in its task's process group, while an interactive shell gives each command a new one.
    """
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_PROCID", "0") != "0":
        return False
    if not (task := os.environ.get("SLURM_TASK_PID")):
        return True
    try:
        status = Path(f"/proc/{task}/stat").read_bytes()
    except OSError:  # A container hides the task.
        return os.isatty(0)
    _, _, group, _, terminal, *_ = status.rpartition(b")")[2].split()
    return int(terminal) != 0 and int(group) != os.getpgrp()


def bind_address(coordinator: str) -> str | None:
    """None leaves it to JAX: JAX_COORDINATOR_BIND_ADDRESS, or else every interface.

    A host's own name often resolves to 127.0.1.1 there, where no other host could connect.
    """
    is_address = re.fullmatch(r"(localhost|[\d.]+|\[.*\]):\d+", coordinator)
    return coordinator if is_address and "JAX_COORDINATOR_BIND_ADDRESS" not in os.environ else None


def is_lead() -> bool:
    """Whether this is the one process that writes files."""
    return jax.process_index() == 0


@contextlib.contextmanager
def _waiting() -> Iterator[None]:
    """Around a call that returns only when every host has made it."""
    message = f"Process {jax.process_index()} is waiting for the other processes."
    timer = threading.Timer(SILENT_WAIT, log.info, [message])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _from_each_host(value: np.generic) -> np.ndarray:
    with _waiting():
        return multihost_utils.process_allgather(value)


def wait_for_hosts(name: str) -> None:
    if jax.process_count() > 1:
        with _waiting():
            multihost_utils.sync_global_devices(name)


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """Every host leaves the block at once, and all fail if one refuses its input."""
    refusal = None
    try:
        yield
    except InputError as error:
        refusal = error
    if jax.process_count() > 1:
        refused = np.flatnonzero(_from_each_host(np.int32(refusal is not None)))
        if len(refused) and refusal is None:
            refusal = InputError(f"process {refused[0]} refused to start; see its message")
    if refusal is not None:
        raise refusal


def on_any(holds: bool) -> bool:
    """Whether something holds on any host. Every host must ask."""
    if jax.process_count() == 1:
        return holds
    return bool(_from_each_host(np.int32(bool(holds))).any())


def check_same(what: str, value: object) -> None:
    """Every host fails unless `value` has the same `repr` on all. Only a hash of it is sent."""
    if jax.process_count() > 1:
        hashes = _from_each_host(np.uint32(zlib.crc32(repr(value).encode())))
        if len(others := np.flatnonzero(hashes != hashes[0])):
            raise InputError(
                f"processes 0 and {others[0]} do not have the same {what}. Nothing was changed; "
                "check that every host reads the same files, and start again"
            )


@contextlib.contextmanager
def leaving_promptly(is_command: bool = False) -> Iterator[None]:
    """Where only the lead has failed, as on a full disk, it exits without the others.

    Nor does a command that has failed or was stopped wait for the compiler.
    """
    try:
        yield
    except SystemExit as stop:
        is_alone = stop.code == TrainingError.status and jax.process_count() > 1 and is_lead()
        if is_alone or (compiling.abandon() and is_command and isinstance(stop.code, int)):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(int(stop.code or 0))
        raise


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Turns SIGTERM or Ctrl-C into a request to stop, at a step that every host agrees on.

    Gives `should_stop()`, which every host calls equally often. A second Ctrl-C is obeyed.
    """
    if jax.process_count() > 1:  # jax.distributed catches SIGTERM and tells the other hosts.
        yield lambda: multihost_utils.reached_preemption_sync_point(next(_calls))
        return
    received = threading.Event()

    def receive(number: int, frame: object) -> None:
        if number == signal.SIGINT and received.is_set():
            raise KeyboardInterrupt
        received.set()

    with contextlib.ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                if signal.getsignal(number) is not signal.SIG_IGN:
                    previous = signal.signal(number, receive)
                    handlers.callback(signal.signal, number, previous)
        yield received.is_set


def slurm_device_ids(environment: Mapping[str, str]) -> list[int] | None:
    """The GPUs of this task of a Slurm step. JAX's own choice is always the one SLURM_LOCALID.

    The numbers count the GPUs that the task can see. None leaves the choice to JAX, and an empty
    list means all.
    """
    if environment.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    names = environment.get("CUDA_VISIBLE_DEVICES") or environment.get("ROCR_VISIBLE_DEVICES")
    visible = len(names.split(",")) if names else 0
    tasks = _tasks_on_this_node(environment)
    if tasks == 1 or 0 < visible < tasks or 0 < visible == _gpus_per_task(environment):
        return list(range(visible))  # No other task sees these.
    if not visible:
        return None
    each, task = visible // tasks, int(environment["SLURM_LOCALID"])
    return list(range(task * each, (task + 1) * each))


def _tasks_on_this_node(environment: Mapping[str, str]) -> int:
    """Slurm writes the nodes' counts as in "4(x2),1"."""
    text = environment.get("SLURM_STEP_TASKS_PER_NODE") or environment.get("SLURM_TASKS_PER_NODE")
    if not text:
        nodes = int(environment.get("SLURM_STEP_NUM_NODES", 1))
        return math.ceil(int(environment["SLURM_STEP_NUM_TASKS"]) / nodes)
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
    counts = [int(count) for count, times in runs for _ in range(int(times or 1))]
    return counts[int(environment.get("SLURM_NODEID", 0))]


def _gpus_per_task(environment: Mapping[str, str]) -> int:
    """Given as "2" or "h100:2", or among other resources as "gres/gpu=2"."""
    given = environment.get("SLURM_GPUS_PER_TASK", "")
    among = re.search(r"gpu[^,]*", environment.get("SLURM_TRES_PER_TASK", ""))
    count = re.search(r"(?:^|[:=])(\d+)$", given or (among[0] if among else ""))
    return int(count[1]) if count else 0
