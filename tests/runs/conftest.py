import shutil

import pytest

from common import experiment
from tests import tiny


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return tiny.write_folder(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session", params=list(tiny.METHODS))
def method(request):
    return request.param


@pytest.fixture(scope="session")
def finished(method, data, tmp_path_factory):
    """A whole run, to be read and never changed."""
    workdir = tmp_path_factory.mktemp("finished") / method
    experiment.train_and_evaluate(tiny.METHODS[method], tiny.config(method, data), workdir)
    return workdir


@pytest.fixture
def copied(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


@pytest.fixture
def train(method, data, tmp_path):
    """Trains in this process, and returns the work directory."""

    def run(workdir=tmp_path / "run", root=data, hooks=None, **changes):
        config = tiny.config(method, root, **changes)
        experiment.train_and_evaluate(tiny.METHODS[method], config, workdir, hooks)
        return workdir

    return run
