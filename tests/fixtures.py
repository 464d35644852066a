"""Fixtures for whole runs and sweeps on the tiny set. conftest.py loads them."""

import dataclasses
import functools
import shutil
import threading
import types

import numpy as np
import pytest

from common.messages import log
from common.runs import experiment
from common.runtime import devices
from common.training import checkpoints, flat
from common.training.stack import Stack
from tests import tiny
from tests.sweeps.bench import Bench


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return tiny.write_folder(tmp_path_factory.mktemp("data"))


@pytest.fixture(params=list(tiny.METHODS))
def method(request):
    return request.param


@pytest.fixture(scope="session")
def finished_runs(data, tmp_path_factory):
    @functools.cache
    def run(method, recipe):
        workdir = tmp_path_factory.mktemp("finished") / method
        config = tiny.config(method, data, recipe=recipe)
        experiment.train_and_evaluate(tiny.METHODS[method], config, workdir)
        return workdir

    return run


@pytest.fixture
def finished(finished_runs, method, recipe):
    """A whole run, to be read and never changed."""
    return finished_runs(method, recipe)


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


@pytest.fixture(autouse=True)
def no_waiting_to_read_again(monkeypatch):
    monkeypatch.setattr(checkpoints, "RETRY_SECONDS", (0,))


@pytest.fixture
def recipe():
    return "paper"


@pytest.fixture
def train(method, recipe, data, tmp_path):
    """Trains in this process, and returns the work directory."""

    def run(workdir=tmp_path / "run", root=data, hooks=None, **changes):
        config = tiny.config(method, root, **{"recipe": recipe, **changes})
        experiment.train_and_evaluate(tiny.METHODS[method], config, workdir, hooks)
        return workdir

    return run


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.delenv("SWEEP_DATABASE_URL", raising=False)
    for name in ("handlers", "level", "propagate"):  # The command replaces these.
        monkeypatch.setattr(log, name, getattr(log, name))
    bench = Bench(tmp_path)
    yield bench
    for process in bench.started:
        process.kill()


@pytest.fixture
def like_an_accelerator(monkeypatch):
    """Flat vectors of weights, a fixed number of trips, late reads, and no donation."""

    @dataclasses.dataclass(frozen=True)
    class Accelerator(devices.Sharded):
        on_cpu = False

    usual = devices.make_layout
    monkeypatch.setattr(flat, "SMALL", 8)  # So that a tiny model has several vectors too.
    monkeypatch.setattr(flat, "LONGEST", 1000)
    monkeypatch.setattr(devices, "make_layout", lambda name: Accelerator(usual(name).devices))


@pytest.fixture
def calls(monkeypatch):
    """For each call, the shape of its state's step counter, and the steps that each trial took."""
    seen, start = [], Stack.start

    def noting(self, call):
        assert threading.current_thread() is threading.main_thread()
        before = np.array(self._state.step)
        report = start(self, call)
        steps = np.array(self._state.step) - before
        seen.append(types.SimpleNamespace(shape=before.shape, steps=steps))
        return report

    monkeypatch.setattr(Stack, "start", noting)
    return seen
