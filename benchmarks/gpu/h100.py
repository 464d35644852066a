"""Layouts over H100s that are only described to XLA. They can be compiled for, and hold nothing."""

import os
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import NamedSharding, PartitionSpec
from jaxtyping import PyTree

from common.errors import InputError
from common.runtime.devices import Pmapped, Sharded

# The SXM card with 80 GB, as XLA's GpuTargetConfigProto. Without CUDA's version, XLA keeps its
# libraries' calls out of command buffers.
DESCRIPTION = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 20 }
runtime_version { major: 12 minor: 9 }
gpu_device_info {
  driver_version: "12.9.0"
  runtime_version: "12.9.0"
  cuda_compute_capability { major: 9 }
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  device_memory_size: 84978434048
  memory_bandwidth: 3352320000000
  l2_cache_size: 52428800
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  registers_per_block_limit: 65536
  registers_per_core_limit: 65536
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
}
"""


class _Described(Sharded):
    """Placing an array gives its shape and sharding, which is all that a compiler needs."""

    def _place(self, tree: PyTree, *axes: str | None) -> PyTree:
        sharding = NamedSharding(self._mesh, PartitionSpec(*axes))

        def abstract(x: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(np.shape(x), x.dtype, sharding=sharding)

        return jax.tree.map(abstract, tree)


class _DescribedPmap(Pmapped, _Described):
    pass


def prepare() -> None:
    """Before JAX starts. With no card to tune Triton's products on, some fail to compile."""
    jax.config.update("jax_platforms", "cpu")
    flags = os.environ.get("XLA_FLAGS", "")
    os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_enable_triton_gemm=false"


def layout(parallel: str, count: int) -> Sharded:
    jax.devices()  # Registers the CUDA plugin.
    try:
        topology = topologies.get_topology_desc(
            "h100", "cuda", target_config=DESCRIPTION, topology=f"1x1x{count}"
        )
    except (RuntimeError, NotImplementedError) as error:
        raise InputError(
            f"this needs JAX's CUDA plugin, but no card: use make gpu-check ({error})"
        ) from error
    return {"jit": _Described, "pmap": _DescribedPmap}[parallel](tuple(topology.devices))
