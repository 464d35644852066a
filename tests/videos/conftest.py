import pytest

from tests.videos import models


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return models.write_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    return models.write_siglip(tmp_path_factory.mktemp("siglip"))
