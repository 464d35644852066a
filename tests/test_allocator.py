import pytest

from common.allocator import is_small
from common.config import load_config
from tests.tiny import REPOSITORY


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("configs/[a-z]*.py")), ids=lambda p: p.stem)
def test_no_benchmark_config_keeps_freed_memory(path):
    assert is_small(load_config(path)) == path.stem.endswith(("demo", "custom"))
