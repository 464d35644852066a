"""Compiling for the devices, the two ways to spread a batch over them, and their memory."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import platformdirs
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int, PyTree

from common.runtime.allocator import return_freed_memory
from common.runtime.extras import cuda_fault

AXIS = "batch"
AMPERE = 8  # The first compute capability with bfloat16 products and cuDNN's fused attention.
LONG_COMPILE = 1.0  # Seconds. A shorter one leaves too little memory behind to look for.

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def enable_compilation_cache() -> None:
    """Keeps compiled programs between runs, in JAX_COMPILATION_CACHE_DIR where that is set."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = platformdirs.user_cache_path("cotel-jax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # On several cards, cuDNN's attention puts a Python object's address into the program.
    jax.config.update("jax_remove_custom_partitioning_ptr_from_cache_key", True)


@functools.cache
def free_memory_after_compiling() -> None:
    """From now on. The heap would keep about 0.5 GB of the compiler's, on top of a step's own."""

    def heard(event: str, duration_secs: float, **_: str | int) -> None:
        if event == "/jax/core/compile/backend_compile_duration" and duration_secs > LONG_COMPILE:
            return_freed_memory()

    jax.monitoring.register_event_duration_secs_listener(heard)


def cuda_generation(devices: Sequence[Any]) -> int | None:
    """The oldest card's major compute capability. None unless all are NVIDIA's.

    A device gives it as "8.6", or as "gfx942" if it is AMD's.
    """
    majors = [str(getattr(x, "compute_capability", "")).partition(".")[0] for x in devices]
    return min(map(int, majors)) if all(map(str.isdecimal, majors)) else None


def compute_dtype(name: str, devices: Sequence[Any] | None = None) -> str:
    """Resolves `train.dtype`. Many CPUs, and cards before Ampere, only emulate bfloat16."""
    if name != "auto":
        return name
    devices = devices or jax.devices()
    emulates = devices[0].platform == "cpu" or (cuda_generation(devices) or AMPERE) < AMPERE
    return "float32" if emulates else "bfloat16"


def to_host(tree: PyTree) -> PyTree:
    """A NumPy copy of replicated arrays, which outlives their donation to the next step."""
    return jax.tree.map(np.array, jax.device_get(tree))


def repeat(
    function: Callable[[Int[Array, ""], PyTree, PyTree], tuple[PyTree, PyTree]],
    carry: PyTree,
    inputs: PyTree,
    count: Int[Array, ""] | int,
    last: Int[Array, ""] | None = None,
) -> tuple[PyTree, PyTree]:
    """A scan of `function(number, carry, input)` that stops after `count`, which may be traced.

    The outputs after those are zero. Input number `last` stands in for any that follow it.
    """
    length = len(jax.tree.leaves(inputs)[0])
    function = jax.jit(function)  # So that it is traced only once.

    def apply(number: Int[Array, ""], carry: PyTree) -> tuple[PyTree, PyTree]:
        place = number if last is None else jnp.minimum(number, last)

        def entry(x: Array) -> Array:
            return jax.lax.dynamic_index_in_dim(x, place, 0, False, allow_negative_indices=False)

        return function(jnp.int32(number), carry, jax.tree.map(entry, inputs))

    def advance(number: Int[Array, ""], both: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
        def store(outputs: Array, output: Array) -> Array:
            return jax.lax.dynamic_update_index_in_dim(
                outputs, output, number, 0, allow_negative_indices=False
            )

        carry, output = apply(number, both[0])
        return carry, jax.tree.map(store, both[1], output)

    shapes = jax.eval_shape(apply, np.int32(0), carry)[1]
    outputs = jax.tree.map(lambda x: jnp.zeros((length, *x.shape), x.dtype), shapes)
    return jax.lax.fori_loop(0, count, advance, (carry, outputs))


@dataclasses.dataclass(frozen=True)
class Sharded:
    """`jax.jit` over a mesh. Functions see the global batch, so nothing is gathered by hand."""

    devices: tuple[Any, ...]

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @functools.cached_property
    def local_devices(self) -> list[Any]:
        return [device for device in self.devices if device.process_index == jax.process_index()]

    @functools.cached_property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (AXIS,))

    def _place(self, tree: PyTree, *axes: str | None) -> PyTree:
        sharding = NamedSharding(self._mesh, PartitionSpec(*axes))
        if sharding.is_fully_addressable:
            return jax.device_put(tree, sharding)
        return jax.tree.map(
            lambda x: jax.make_array_from_process_local_data(sharding, np.asarray(x)), tree
        )

    def replicate(self, tree: PyTree) -> PyTree:
        wanted = NamedSharding(self._mesh, PartitionSpec())
        if {getattr(x, "sharding", None) for x in jax.tree.leaves(tree)} <= {wanted}:
            return tree  # Placing it again would cost the host some microseconds for each array.
        return self._place(tree)

    def shard(self, local_rows: PyTree, axis: int = 0) -> PyTree:
        """Spreads this host's share of a batch, whose rows are on `axis`, over its devices."""
        return self._place(local_rows, *[None] * axis, AXIS)

    @property
    def takes_numpy(self) -> bool:
        """Whether a compiled function can place a batch by itself, as `shard` would."""
        return len(self.devices) == 1

    def compile(self, function: Callable, donate: bool = False, remat: bool = False) -> Callable:
        """Compiles `function(state, hyper, tables, batch)`. Its results are replicated."""
        # On a CPU, XLA drops remat's barriers and then merges the recomputation away.
        keep_barriers = remat and self.on_cpu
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

    def shard(self, local_rows: PyTree, axis: int = 0) -> PyTree:
        count = len(self.local_devices)
        return super().shard(jax.tree.map(lambda x: np.stack(np.split(x, count, axis)), local_rows))

    @property
    def takes_numpy(self) -> bool:
        return False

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


def describe(devices: Sequence[Any], *dtypes: str) -> str:
    """The platform, the devices and each `train.dtype`'s precision, for a command's first lines."""
    kinds = ", ".join(sorted({device.device_kind for device in devices}))
    hosts = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    precision = " and ".join(dict.fromkeys(compute_dtype(name, devices) for name in dtypes))
    if "bfloat16" in dtypes and (cuda_generation(devices) or AMPERE) < AMPERE:
        precision += " (a card before Ampere only emulates bfloat16)"
    fault = cuda_fault()
    return (
        f"Platform: {devices[0].platform}. Devices: {len(devices)} ({kinds}){hosts}. "
        f"Precision: {precision}." + (f"\nwarning: {fault}" if fault else "")
    )


def make_layout(parallel: str) -> Sharded:
    """`train.parallel` over all visible devices."""
    return {"jit": Sharded, "pmap": Pmapped}[parallel](tuple(jax.devices()))


def device_bytes(layout: Sharded) -> float:
    """For each device. CPU devices share the machine's, up to a job's or container's limit."""
    if stats := layout.local_devices[0].memory_stats():
        return stats["bytes_limit"]
    whole = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([whole, *_cgroup_limits()]) / len(layout.local_devices)


def _cgroup_limits() -> list[int]:
    """Those of this process's group and the groups around it, in either version of cgroups."""
    limits = []
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    for line in lines:
        _, controller, path = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            for group in (Path(path), *Path(path).parents):
                with contextlib.suppress(OSError, ValueError):  # There is none, or it is "max".
                    limits.append(int(Path(f"{CGROUPS / controller}{group}/{name}").read_text()))
    return limits
