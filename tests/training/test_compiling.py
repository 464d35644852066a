"""What a run compiles, and when."""

import collections
import re
import threading

import pytest

from common.runtime import compiling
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


@pytest.mark.parametrize(("is_slow", "wanted"), [(True, 1), (False, 0)])
def test_only_a_slow_compilation_is_announced(monkeypatch, is_slow, wanted):
    said, goes_on = [], threading.Event()

    class Program:
        def lower(self):
            return self

        def compile(self):
            return goes_on.wait(60) if is_slow else True

    monkeypatch.setattr(compiling, "SAY_AFTER", 0 if is_slow else 60)
    assert compiling.compiled(Program(), if_slow=lambda: said.append(goes_on.set()))
    assert len(said) == wanted


@cotel_only
def test_a_run_says_that_it_compiles_and_then_starts_its_bar(train, messages, monkeypatch):
    bars, bar, compiled = [], logs.tqdm, compiling.compiled

    def slowly(*arguments, if_slow):
        if_slow()
        return compiled(*arguments, if_slow=lambda: None)

    monkeypatch.setattr(compiling, "compiled", slowly)
    monkeypatch.setattr(
        logs, "tqdm", lambda **x: bars.append((x["initial"], messages.text)) or bar(**x)
    )
    train(hooks=Hooks())
    ((steps_done, said),) = bars
    assert steps_done == 1 and "Compiling the training step" in said
    assert "stay on the device" in said
