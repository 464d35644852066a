"""Compiling a run's programs side by side, before they are first called.

XLA keeps about one and a half cores busy with one program, and Python is free meanwhile. JAX
remembers what it has compiled, so the later call finds its program, or waits for it.
"""

import concurrent.futures
import os
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from common.runtime.devices import Sharded

AT_ONCE = 3  # Each takes about 0.5 GB.

_compilers = concurrent.futures.ThreadPoolExecutor(AT_ONCE, "compiling")
_unfinished: set[concurrent.futures.Future] = set()


def can_go_ahead() -> bool:
    """One core would gain nothing. Several hosts tune their kernels together, in one order."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    is_debugging = jax.config.values["jax_debug_nans"] or jax.config.values["jax_disable_jit"]
    return cores != 1 and jax.process_count() == 1 and not is_debugging


def start(function: Any, *arguments: PyTree) -> PyTree:
    """Traces `function` here, and compiles it in the background. Returns its results' shapes."""
    lowered = function.lower(*arguments)
    future = _compilers.submit(lowered.compile)
    _unfinished.add(future)
    future.add_done_callback(_unfinished.discard)
    return lowered.out_info


def wait() -> None:
    """For all that was started. Steps beside it would upset the timings that a GPU is tuned by."""
    concurrent.futures.wait(list(_unfinished))


def abandon() -> bool:
    """Drops what has not begun. Returns whether anything goes on, which an exit would wait for."""
    for future in list(_unfinished):
        future.cancel()
    return bool(_unfinished)


def replicated(shapes: PyTree, layout: Sharded) -> PyTree:
    """What `layout.replicate` would give for arrays of these shapes, with no values."""
    sharding = layout.replicate(np.float32(0)).sharding
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), shapes)


def are_shapes(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in jax.tree.leaves(tree))
