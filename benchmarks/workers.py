"""A process for each side, so that each has its own memory and thread pools.

The parent imports neither JAX nor PyTorch: a child's peak memory starts at its parent's.
"""

import concurrent.futures
import multiprocessing
import os
import resource
import sys
import time
from typing import Any

from benchmarks.cases import Case
from benchmarks.sides import Machine, Plan, Side
from common.runtime.allocator import reuse_freed_memory

# These get the settings of the product's commands.
OUR_ALLOCATOR = ("jax", "jax_bfloat16", "torch_tuned", "torch_tuned_bfloat16")
# Otherwise XLA launches kernels one by one during a profile, and the card seems to wait for them.
PROFILE_AS_RUN = "--xla_enable_command_buffers_during_profiling=true"

_side: Side  # In a worker, its side.


def new_process() -> concurrent.futures.ProcessPoolExecutor:
    context = multiprocessing.get_context("spawn")
    return concurrent.futures.ProcessPoolExecutor(1, context, initializer=_share_the_gpu)


def _share_the_gpu() -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def find_machine() -> Machine:
    from benchmarks import jax_side

    return jax_side.find_machine()


def make_plan(case: Case, machine: Machine, val_batches: int | None) -> Plan:
    from benchmarks import jax_side

    return jax_side.make_plan(case, machine, val_batches)


def start(name: str, plan: Plan, compile_mode: str, fresh_cache: str | None) -> int:
    """Returns `least_steps`. `fresh_cache` is an empty folder, or None for the lasting caches."""
    global _side
    if name in OUR_ALLOCATOR:
        reuse_freed_memory(plan.case.config)
    if name.startswith("jax"):
        os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {PROFILE_AS_RUN}".strip()
        from benchmarks.jax_side import JaxSide

        _side = JaxSide(plan, fresh_cache is None, name.partition("_")[2])
        return _side.least_steps
    if fresh_cache is not None:
        os.environ.update(TORCHINDUCTOR_CACHE_DIR=fresh_cache, TRITON_CACHE_DIR=fresh_cache)
    from benchmarks.torch_side import TorchSide

    _side = TorchSide(name, plan, compile_mode)
    return _side.least_steps


def seconds(activity: str, count: int) -> float:
    """Times `count` steps of `train`, or passes of `evaluate`."""
    began = time.perf_counter()
    getattr(_side, activity)(count)
    return time.perf_counter() - began


def product_rate(dtype: str, seconds: float) -> float:
    from benchmarks import flops

    return flops.product_rate(dtype, seconds)


def peak_bytes(gpu: bool) -> int:
    """Of the GPU's allocator, or the whole process's resident memory, its compiler included."""
    if gpu:
        return _side.device_peak_bytes()
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def details(steps: int) -> dict[str, Any]:
    return _side.details(steps)
