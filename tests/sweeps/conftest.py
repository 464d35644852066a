import pytest

from common.messages import log
from tests.sweeps.bench import Bench


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.delenv("SWEEP_DATABASE_URL", raising=False)
    for name in ("handlers", "level", "propagate"):  # The command replaces these.
        monkeypatch.setattr(log, name, getattr(log, name))
    bench = Bench(tmp_path)
    yield bench
    for process in bench.started:
        process.kill()
