import pytest

from benchmarks import tiny_models


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return tiny_models.write_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    return tiny_models.write_siglip(tmp_path_factory.mktemp("siglip"))
