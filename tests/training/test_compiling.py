"""What a run compiles, and when."""

import collections
import re
import threading
from unittest import mock

import pytest

from common.runtime import compiling, hosts
from common.training import logs
from common.training.run import Hooks
from tests import tiny

pytestmark = pytest.mark.slow

cotel_only = pytest.mark.parametrize("method", ["cotel"], indirect=True)


@pytest.mark.skipif(not compiling.can_go_ahead(), reason="one core compiles in turn")
def test_every_program_starts_before_the_first_step_and_a_warm_run_compiles_none(data, tmp_path):
    def log_of(name):
        words = tiny.command("ccl", data, tmp_path / name, train__warmup_steps=2)
        return tiny.finish(tiny.start(words, JAX_LOG_COMPILES="1"))[1]

    programs = r"MLIR module conversion jit\((initial_params|train_step|\w+_rows)\)"
    before, _, after = log_of("first").partition("stage 1: ")
    assert collections.Counter(re.findall(programs, before)) == {
        "initial_params": 1,
        "train_step": 2,
        "predict_rows": 1,
        "label_rows": 1,
    }
    assert "stage 2: " in after and not re.findall(programs, after)
    warm = log_of("second")
    assert warm.count("Persistent compilation cache hit") == warm.count("XLA compilation of") >= 5


@cotel_only
def test_a_run_says_that_it_compiles_and_then_starts_its_bar(train, messages, monkeypatch):
    bars, bar = [], logs.tqdm

    def noted(**options):
        bars.append((options["initial"], messages.text))
        return bar(**options)

    monkeypatch.setattr(logs, "tqdm", noted)
    train(hooks=Hooks())
    ((steps_done, said),) = bars
    assert steps_done == 1 and "Compiling" in said and "stay on the device" in said


@pytest.mark.parametrize("is_command", [True, False])
def test_a_stopped_command_does_not_wait_for_the_compiler(monkeypatch, is_command):
    begun, may_end, exits = threading.Semaphore(0), threading.Event(), []
    program = mock.Mock()
    program.lower().compile.side_effect = lambda: begun.release() or may_end.wait(60)
    monkeypatch.setattr(hosts.os, "_exit", exits.append)
    for _ in range(compiling.AT_ONCE + 2):
        compiling.start(program)
    for _ in range(compiling.AT_ONCE):
        begun.acquire()
    with pytest.raises(SystemExit), hosts.leaving_promptly(is_command):
        raise SystemExit(130)
    may_end.set()
    compiling.wait()
    assert exits == [130] * is_command
    assert program.lower().compile.call_count == compiling.AT_ONCE
