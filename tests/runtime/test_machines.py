"""What a run reads of its cluster and its machine."""

import os
import queue
import subprocess
import sys
import types

import jax
import pytest

from common.nn import kernels
from common.runtime import devices, hosts

FOUR = {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}


@pytest.mark.parametrize(
    ("tasks", "given", "wanted"),
    [
        ("4(x2)", FOUR, [1]),
        ("2(x2)", FOUR, [2, 3]),
        ("1(x2)", {**FOUR, "SLURM_LOCALID": "0"}, [0, 1, 2, 3]),
        ("1(x2)", {"SLURM_LOCALID": "0"}, []),
        ("4,1", {**FOUR, "SLURM_LOCALID": "0"}, [0, 1, 2, 3]),
        ("4(x2)", {"CUDA_VISIBLE_DEVICES": "0", "SLURM_GPUS_PER_TASK": "1"}, [0]),
        ("4(x2)", {"CUDA_VISIBLE_DEVICES": "3"}, [0]),
        ("2(x2)", {"CUDA_VISIBLE_DEVICES": "2,3", "SLURM_GPUS_PER_TASK": "h100:2"}, [0, 1]),
        (
            "2(x2)",
            {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_TRES_PER_TASK": "cpu=8,gres/gpu=2"},
            [0, 1],
        ),
        ("4(x2)", {**FOUR, "SLURM_GPUS_PER_TASK": "1"}, [1]),  # With --gpu-bind=none.
        ("4(x2)", {**FOUR, "JAX_LOCAL_DEVICE_IDS": "3"}, None),
        ("4(x2)", {}, None),
    ],
)
def test_a_slurm_task_gets_its_share_of_the_gpus_that_it_sees(tasks, given, wanted, monkeypatch):
    """It is the second task of the second node, where that has two."""
    asked = {}
    environment = {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_NODEID": "1", "SLURM_LOCALID": "1"}
    monkeypatch.setattr(hosts.os, "environ", environment | given)
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: asked.update(options))
    hosts.join_hosts(None, None, None)
    assert asked["local_device_ids"] == wanted


def test_the_coordinator_is_bound_only_to_an_address_and_never_against_jaxs_setting(monkeypatch):
    monkeypatch.delenv("JAX_COORDINATOR_BIND_ADDRESS", raising=False)
    assert hosts.bind_address("node001:29500") is None
    for address in ("127.0.0.1:29500", "localhost:29500", "[::1]:29500"):
        assert hosts.bind_address(address) == address
    monkeypatch.setenv("JAX_COORDINATOR_BIND_ADDRESS", "127.0.0.1:1")
    assert hosts.bind_address("127.0.0.1:29500") is None


@pytest.mark.parametrize(
    ("line", "path"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_a_cpu_has_only_the_memory_of_its_job(line, path, tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "CGROUPS", tmp_path)
    monkeypatch.setattr(devices, "OWN_CGROUPS", tmp_path / "own")
    assert devices.device_bytes(devices.make_layout("jit")) > 1e9
    (tmp_path / path).parent.mkdir(parents=True)
    for name, text in (("own", line), (path, "5000\n"), ("memory.max", "max\n")):
        (tmp_path / name).write_text(text)
    assert devices.device_bytes(devices.make_layout("jit")) == 5000


def card(capability, platform="gpu"):
    """Its name misleads, as nothing may be chosen by that."""
    known = {"compute_capability": capability} if capability else {}
    return types.SimpleNamespace(platform=platform, device_kind="Tesla", **known)


@pytest.mark.parametrize(
    ("cards", "dtype", "chosen"),
    [
        ([card("7.0")], "float32", "plain"),  # V100
        ([card("7.5")], "float32", "plain"),  # T4
        ([card("8.0")], "bfloat16", "gpu"),  # A100
        ([card("12.0")], "bfloat16", "gpu"),
        ([card("10.0"), card("7.5")], "float32", "plain"),
        ([card("gfx942")], "bfloat16", "plain"),
        ([card(None, "tpu")], "bfloat16", "plain"),
        ([card(None, "cpu")], "float32", "cpu"),
    ],
)
def test_precision_and_kernels_follow_the_oldest_cards_capability(cards, dtype, chosen):
    assert (devices.compute_dtype("auto", cards), kernels.choose("auto", cards)) == (dtype, chosen)
    assert devices.describe(cards, "auto").endswith(f"Precision: {dtype}.")


def test_bfloat16_can_be_asked_of_a_card_that_emulates_it():
    assert "bfloat16 (a card before Ampere" in devices.describe([card("7.5")], "bfloat16")
    assert devices.describe([card("8.6")], "bfloat16").endswith("bfloat16.")


def test_a_run_warns_of_two_cuda_versions(tmp_path, monkeypatch):
    def install(name):
        (tmp_path / name / f"{name}-9.0.dist-info").mkdir(parents=True)
        sys.path.append(str(tmp_path / name))
        return devices.describe([card("9.0")], "auto")

    monkeypatch.setattr(sys, "path", [])
    assert "warning" not in install("nvidia_cudnn_cu12")
    assert "both installed" in install("nvidia_cudnn_cu13")


@pytest.fixture
def step(monkeypatch):
    """The first of four Slurm tasks, under a shell of `srun --pty`. Gives the calls to join."""
    joined = []
    environment = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_PTY_PORT": "40000"}
    monkeypatch.setattr(hosts.os, "environ", environment)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **options: joined.append(options))
    return joined


@pytest.mark.skipif(sys.platform != "linux", reason="Slurm runs on Linux")
@pytest.mark.parametrize(
    ("has_terminal", "same_group", "changes", "joins"),
    [
        pytest.param(True, False, {}, False, id="srun --pty bash"),
        pytest.param(True, True, {}, True, id="srun --pty COMMAND"),
        pytest.param(False, False, {}, True, id="srun SCRIPT from such a shell"),
        pytest.param(True, False, {"SLURM_PROCID": "1"}, True, id="another task"),
        pytest.param(True, False, {"SLURM_PTY_PORT": None}, True, id="no --pty"),
    ],
)
def test_only_a_command_in_the_shell_of_srun_runs_alone(
    step, has_terminal, same_group, changes, joins, monkeypatch, messages
):
    """The task is a real process that leads a session, as Slurm's do."""
    ends = os.openpty()
    code = f"open({os.ttyname(ends[1])!r}, 'r+b', 0)" if has_terminal else "pass"
    command = [sys.executable, "-S", "-c", f"{code}; print(flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, start_new_session=True, env={}, **pipes) as task:
        task.stdout.readline()
        given = os.environ | {"SLURM_TASK_PID": str(task.pid)} | changes
        monkeypatch.setattr(os, "environ", {name: x for name, x in given.items() if x})
        if same_group:
            monkeypatch.setattr(os, "getpgrp", lambda: task.pid)
        hosts.join_slurm_step()
        task.communicate(b"\n")
    for end in ends:
        os.close(end)
    assert len(step) == joins
    assert ("of 4 is waiting" if joins else "Running alone") in messages.text


def test_a_process_says_what_it_waits_for_before_it_waits(monkeypatch, messages):
    said = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **__: said.append(messages.text))
    hosts.join_hosts("127.0.0.1:29500", 2, 1)
    assert "Process 1 of 2 is waiting" in said[0]
    assert "127.0.0.1:29500" in said[0]


def test_only_a_long_wait_for_the_other_hosts_is_mentioned(monkeypatch):
    said = queue.Queue()
    monkeypatch.setattr(hosts.log, "info", said.put)
    monkeypatch.setattr(jax, "process_count", lambda: 2)
    monkeypatch.setattr(hosts.multihost_utils, "process_allgather", lambda x: x.repeat(2))
    assert hosts.on_any(True)
    assert said.empty()
    monkeypatch.setattr(hosts, "SILENT_WAIT", 0)
    heard = []
    monkeypatch.setattr(
        hosts.multihost_utils, "sync_global_devices", lambda _: heard.append(said.get(timeout=60))
    )
    hosts.wait_for_hosts("trained")
    assert heard == ["Process 0 is waiting for the other processes."]
