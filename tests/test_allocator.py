import platform
import sys

import pytest

from common.allocator import is_small
from common.config import load_config
from tests import tiny
from tests.tiny import REPOSITORY


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("configs/[a-z]*.py")), ids=lambda p: p.stem)
def test_no_benchmark_config_keeps_freed_memory(path):
    assert is_small(load_config(path)) == path.stem.endswith(("demo", "custom"))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
@pytest.mark.parametrize(
    ("start", "name", "given", "seen"),
    [
        (["-m", "trainer"], "tacos", "", ["", "glibc.malloc.hugetlb=1"]),
        (["-m", "trainer"], "tacos", "a=1", ["a=1", "a=1:glibc.malloc.hugetlb=1"]),
        (["-m", "trainer"], "tacos", "glibc.malloc.hugetlb=0", ["glibc.malloc.hugetlb=0"]),
        (["-m", "trainer"], "demo", "", [""]),
        (["-c", "import trainer"], "tacos", "", [""]),
    ],
)
def test_only_a_large_models_command_starts_again(start, name, given, seen, tmp_path):
    (tmp_path / "trainer.py").write_text(
        "import os, sys\n"
        "from common import allocator, config\n"
        "print(os.environ['GLIBC_TUNABLES'], flush=True)\n"
        "allocator.restart_with_huge_pages(config.load_config(sys.argv[1]), 'trainer')\n"
    )
    command = [sys.executable, *start, f"configs/{name}.py"]
    out, _ = tiny.finish(tiny.start(command, PYTHONPATH=str(tmp_path), GLIBC_TUNABLES=given))
    assert out.splitlines() == seen
