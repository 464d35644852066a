"""Compiling for the devices, and the two ways to spread a batch over them."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import platformdirs
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from common.allocator import return_freed_memory

AXIS = "batch"
LONG_COMPILE = 1.0  # Seconds. A shorter one leaves too little memory behind to look for.


def enable_compilation_cache() -> None:
    """Keeps compiled programs between runs, in JAX_COMPILATION_CACHE_DIR where that is set."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("cotel-jax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@functools.cache
def free_memory_after_compiling() -> None:
    """From now on. The heap would keep about 0.5 GB of the compiler's, on top of a step's own."""

    def heard(event: str, duration_secs: float, **_: str | int) -> None:
        if event == "/jax/core/compile/backend_compile_duration" and duration_secs > LONG_COMPILE:
            return_freed_memory()

    jax.monitoring.register_event_duration_secs_listener(heard)


def compute_dtype(name: str) -> str:
    """Resolves `train.dtype`. XLA gains nothing from bfloat16 on a CPU."""
    if name != "auto":
        return name
    return "float32" if jax.default_backend() == "cpu" else "bfloat16"


def to_host(tree: PyTree) -> PyTree:
    """A NumPy copy of replicated arrays, which outlives their donation to the next step."""
    return jax.tree.map(np.array, jax.device_get(tree))


@dataclasses.dataclass(frozen=True)
class Sharded:
    """`jax.jit` over a mesh. Functions see the global batch, so nothing is gathered by hand."""

    devices: tuple[Any, ...]

    @property
    def local_devices(self) -> list[Any]:
        return [device for device in self.devices if device.process_index == jax.process_index()]

    @functools.cached_property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (AXIS,))

    def _place(self, tree: PyTree, *axes: str) -> PyTree:
        sharding = NamedSharding(self._mesh, PartitionSpec(*axes))
        if sharding.is_fully_addressable:
            return jax.device_put(tree, sharding)
        return jax.tree.map(
            lambda x: jax.make_array_from_process_local_data(sharding, np.asarray(x)), tree
        )

    def replicate(self, tree: PyTree) -> PyTree:
        return self._place(tree)

    def shard(self, local_rows: PyTree) -> PyTree:
        """Spreads this host's share of a batch over its devices."""
        return self._place(local_rows, AXIS)

    def compile(self, function: Callable, donate: bool = False, remat: bool = False) -> Callable:
        """Compiles `function(state, hyper, tables, batch)`. Its results are replicated."""
        # On a CPU, XLA drops remat's barriers and then merges the recomputation away.
        keep_barriers = remat and jax.default_backend() == "cpu"
        options = {"xla_disable_hlo_passes": "cse_barrier_expander"} if keep_barriers else None
        return jax.jit(
            function,
            out_shardings=NamedSharding(self._mesh, PartitionSpec()),
            donate_argnums=(0,) if donate else (),
            compiler_options=options,
        )

    def gather(self, rows: PyTree) -> PyTree:
        """Inside a compiled function: the rows of the global batch."""
        return rows

    def average(self, tree: PyTree) -> PyTree:
        """Inside a compiled function: the mean over devices."""
        return tree


@dataclasses.dataclass(frozen=True)
class Pmapped(Sharded):
    """`jax.pmap`. Each device sees its own rows, and arrays are local to their host."""

    @functools.cached_property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.local_devices), (AXIS,))

    def shard(self, local_rows: PyTree) -> PyTree:
        count = len(self.local_devices)
        return super().shard(jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), local_rows))

    def compile(self, function: Callable, donate: bool = False, remat: bool = False) -> Callable:
        return jax.pmap(
            function,
            AXIS,
            in_axes=(None, None, None, 0),
            out_axes=None,
            devices=self.devices,
            donate_argnums=(0,) if donate else (),
        )

    def gather(self, rows: PyTree) -> PyTree:
        return jax.lax.all_gather(rows, AXIS, tiled=True)

    def average(self, tree: PyTree) -> PyTree:
        return jax.lax.pmean(tree, AXIS)


def make_layout(parallel: str) -> Sharded:
    """`train.parallel` over all visible devices."""
    return {"jit": Sharded, "pmap": Pmapped}[parallel](tuple(jax.devices()))
