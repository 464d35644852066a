"""Spares a step the page faults of its scratch memory, where the C library is glibc.

On a CPU, XLA asks for one block at every step and frees it afterwards. glibc maps such a block anew
each time, and the kernel then faults in every page of it again. A small model keeps its block, and
a large one gets it in huge pages.
"""

import ctypes
import os
import platform
import sys
from pathlib import Path

from ml_collections import ConfigDict

from common.messages import COMMAND

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -3, -4, -8  # From malloc.h.
# Values in a batch's activations. A heap that is never given back comes to hold several blocks,
# which a large model cannot afford.
SMALL = 2**19
HUGE_PAGES = "glibc.malloc.hugetlb"


def is_small(config: ConfigDict) -> bool:
    clips = config.data.num_clips
    return config.train.batch_size * clips * max(config.model.dim, clips) <= SMALL


def reuse_freed_memory(config: ConfigDict) -> None:
    """For the whole process, so commands call it and the library does not.

    A later call with a large config has such blocks mapped again. A thread's own heap holds 64 MB,
    but one heap for all would have XLA's threads wait for each other, in compiling and in steps.
    """
    if platform.libc_ver()[0] == "glibc":
        keep = {M_MMAP_MAX: 0, M_TRIM_THRESHOLD: -1}
        # Any setting stops glibc from raising its thresholds, so these are the highest it would.
        usual = {M_MMAP_MAX: 65536, M_MMAP_THRESHOLD: 2**25, M_TRIM_THRESHOLD: 2**26}
        for setting, value in (keep if is_small(config) else usual).items():
            ctypes.CDLL(None).mallopt(setting, value)


def return_freed_memory() -> None:
    """Gives the system the free pages in the middle of the heap, which `free` never does."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def ask_for_huge_pages(config: ConfigDict) -> bool:
    """For the processes that this one starts. Returns whether anything changed."""
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] != "glibc" or is_small(config) or HUGE_PAGES in tunables:
        return False
    os.environ["GLIBC_TUNABLES"] = f"{tunables}:{HUGE_PAGES}=1".lstrip(":")
    return True


def is_command(module: str) -> bool:
    """Whether this process is `python -m module` or the installed command, and not a user's."""
    return sys.orig_argv[1:3] == ["-m", module] or Path(sys.argv[0]).name == COMMAND


def restart_with_huge_pages(config: ConfigDict, module: str) -> None:
    """glibc reads the setting only as a process starts, so the command starts again.

    It keeps its process id. Any other program is left alone.
    """
    if is_command(module) and ask_for_huge_pages(config):
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
