import logging

import pytest
from hypothesis import settings

from common.data import cache
from common.messages import log
from tests.data.folders import write_set

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def cache_dir(tmp_path_factory, monkeypatch):
    """Stands in for the user's cache folder."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr(cache.platformdirs, "user_cache_path", lambda name: folder)
    return folder


@pytest.fixture
def messages(caplog, monkeypatch):
    """What is logged, whether or not an earlier command has set up its own handler."""
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    monkeypatch.setattr(log, "propagate", False)
    caplog.set_level(logging.INFO, log.name)
    return caplog


@pytest.fixture
def root(tmp_path):
    return write_set(tmp_path / "set")
