"""Keeps a step's scratch memory for the next step, where the C library is glibc.

On a CPU, XLA asks for one large block at every step and frees it afterwards. glibc maps such a
block anew each time, and the kernel then zeroes every page of it again.
"""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8  # From malloc.h.


def reuse_freed_memory() -> None:
    """For the whole process, so commands call it and the library does not.

    It must come before JAX starts its threads, whose own heaps cannot hold such a block.
    """
    if platform.libc_ver()[0] == "glibc":
        for setting, value in ((M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(setting, value)
