"""The command that times a card, with stand-ins for the card and the commands that it starts."""

import json
import os
import subprocess
import sys
import types
from pathlib import Path
from unittest import mock

import filelock
import pytest

from benchmarks import jax_side, workers
from benchmarks.gpu import measure

RATES = {"jax": 600, "torch_tuned": 400, "torch_eager": 200, "torch_compile": 300}
TWO_CASES = ("--case=cotel_tacos", "--case=ccl_tacos")


@pytest.fixture
def card(tmp_path, monkeypatch):
    """Each part takes a minute of a made-up clock, unless it `fails` or `hangs`."""
    card = types.SimpleNamespace(name="A card", now=0, started=[], saved=[], fails=(), hangs=())
    card.out = tmp_path / "out"

    def run_command(command, log, cache, seconds, checkout=None):
        card.started.append(log.stem)
        card.saved.append(len(json.loads((card.out / measure.RECORD).read_text())["figures"]))
        flags = dict(word.split("=", 1) for word in command if "=" in word)
        (cache / "jax").mkdir(parents=True, exist_ok=True)
        if "--workdir" in flags:
            Path(flags["--workdir"]).mkdir()
        card.now += seconds if log.stem in card.hangs else min(seconds, 60)
        if log.stem in card.hangs or seconds < 60:
            raise subprocess.TimeoutExpired(command, seconds)
        if log.stem in card.fails:
            raise subprocess.CalledProcessError(1, command)
        if "--workdir" in flags:
            Path(flags["--workdir"], "trials.csv").write_text("state\ncomplete\nfailed\ncomplete\n")
        else:
            side = {"train": {"median": RATES[flags["--sides"]], "first_seconds": 41}}
            side |= {"busy_share": 0.9, "tflops": 20, "product_rate": 50e12, "run_minutes": 3}
            found = {"dtype": "float32", "sides": {flags["--sides"]: side}}
            Path(flags["--json"]).write_text(json.dumps(found))
        return 60

    def call(*flags):
        card.started.clear()
        try:
            measure.main([f"--out={card.out}", *flags])
        except SystemExit as stop:
            return stop.code
        return 0

    def row(case):
        lines = (card.out / measure.TABLE).read_text().splitlines()
        return next(x for x in lines if x.startswith(f"| {case} ")).strip("| ").split(" | ")[1:]

    card.call, card.row = call, row
    monkeypatch.setattr(measure, "run_command", run_command)
    monkeypatch.setattr(measure, "_device", lambda: card.name)
    monkeypatch.setattr(measure, "time", types.SimpleNamespace(monotonic=lambda: card.now))
    monkeypatch.setattr(measure, "_has_torch", lambda: True)
    return card


def test_each_figure_is_saved_before_the_next_part_and_the_most_important_come_first(card, capsys):
    assert card.call(*TWO_CASES, "--minutes=20") == 0
    assert card.started == [
        *("cotel_tacos_jax", "cotel_tacos_torch_tuned", "cotel_tacos_torch_eager"),
        *("ccl_tacos_jax", "ccl_tacos_torch_tuned", "ccl_tacos_torch_eager"),
        *("cotel_tacos_torch_compile", "ccl_tacos_torch_compile", "together_auto", "together_1"),
    ]
    assert card.saved == list(range(10))
    assert card.row("ccl_tacos") == [
        *("float32", "600.0", "1.50", "3.00", "2.00", "-"),
        *("90.0%", "20", "40.0%", "-", "41", "3.0"),  # No peak is assumed.
    ]
    assert "--together=1: 2 trials in 60 s, or 120 an hour" in capsys.readouterr().out
    assert card.call(*TWO_CASES, "--peak_tflops=80") == 0
    assert (card.started, card.row("ccl_tacos")[-3]) == ([], "25.0%")


def test_a_failure_of_torch_compile_costs_only_its_own_figure(card, capsys):
    card.fails = ["cotel_tacos_torch_compile"]
    assert card.call("--case=cotel_tacos") == 1
    assert card.row("cotel_tacos")[1:5] == ["600.0", "1.50", "3.00", "-"]
    assert "cotel_tacos_torch_compile: it failed; see " in capsys.readouterr().err
    card.fails = []
    assert card.call("--case=cotel_tacos") == 0
    assert card.started == ["cotel_tacos_torch_compile"]


def test_a_second_call_goes_on_and_reports_no_time_that_a_cache_shortened(card):
    flags = (*TWO_CASES, "--without_torch", "--minutes=1.5")
    calls = [(card.call(*flags), list(card.started)) for _ in range(4)]
    assert calls == [
        (1, ["cotel_tacos_jax", "ccl_tacos_jax"]),
        (1, ["ccl_tacos_jax", "together_auto"]),
        (1, ["together_auto", "together_1"]),  # The stand-in sweep refuses a folder that exists.
        (0, ["together_1"]),
    ]
    assert [card.row(case)[-2] for case in ("cotel_tacos", "ccl_tacos")] == ["41", "-"]


def test_a_part_that_hangs_does_not_use_up_every_call(card):
    card.hangs = ["cotel_tacos_jax"]
    card.call(*TWO_CASES, "--without_torch")
    card.call(*TWO_CASES, "--without_torch")
    assert card.started == ["ccl_tacos_jax", "together_auto", "together_1", "cotel_tacos_jax"]


def test_figures_of_another_card_config_or_code_are_not_mixed(card, capsys, monkeypatch):
    card.call("--minutes=1")
    before = (card.out / measure.RECORD).read_text()
    card.name = "Another card"
    monkeypatch.setattr(measure, "_code", lambda checkout: "edited")
    assert card.call("--config.model.dim=64") == 2
    message = capsys.readouterr().err
    assert all(x in message for x in ("A card there, Another card now", "model.dim", "edited"))
    assert (card.started, (card.out / measure.RECORD).read_text()) == ([], before)


@pytest.mark.parametrize(
    ("file", "flag", "cause"),
    [
        ("notes.txt", "--minutes=1", "left alone"),
        (measure.RECORD, "--minutes=1", "cannot be read"),
        (measure.LOCK, "--minutes=0", "greater than 0"),
        (measure.LOCK, "--config.model.dims=8", "did you mean"),
    ],
)
def test_bad_input_starts_nothing(card, capsys, file, flag, cause):
    card.out.mkdir()
    (card.out / file).write_text("[]")
    assert (card.call(flag), card.started) == (2, [])
    assert cause in capsys.readouterr().err
    assert (card.out / file).read_text() == "[]"


def test_two_calls_cannot_share_a_folder(card):
    with filelock.FileLock(card.out / measure.LOCK):
        assert (card.call(), card.started) == (2, [])


def test_a_part_has_its_cache_and_can_fail_or_overrun(tmp_path):
    def run(code, seconds=600):
        measure.run_command([sys.executable, "-c", code], tmp_path / "log", tmp_path, seconds)

    run("import os; print(os.environ['JAX_COMPILATION_CACHE_DIR'])")
    assert (tmp_path / "log").read_text() == f"{tmp_path}\n"
    with pytest.raises(subprocess.CalledProcessError):
        run("raise SystemExit(3)")
    with pytest.raises(subprocess.TimeoutExpired):
        run("import signal; signal.pause()", 0.1)


def test_jax_is_profiled_with_its_command_buffers_on(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--own")
    monkeypatch.setattr(workers, "reuse_freed_memory", mock.Mock())
    monkeypatch.setattr(workers, "_side", None, raising=False)
    monkeypatch.setattr(jax_side, "JaxSide", lambda *_: mock.Mock(flags=os.environ["XLA_FLAGS"]))
    workers.start("jax", mock.Mock(), "default", None)
    assert workers._side.flags == "--own --xla_enable_command_buffers_during_profiling=true"
