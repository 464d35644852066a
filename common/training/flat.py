"""A state's weights as a few vectors, which exist only inside a compiled call."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from common.nn.weights import Params, trained, untrained
from common.runtime.devices import Sharded
from common.training.objective import (
    Applied,
    ModelObjective,
    Objective,
    Terms,
    apply_objective,
    global_loss,
)
from common.training.optimiser import own_optimiser

FLAT = "flat"
SMALL = 4096  # Values in a parameter.
# Weights of a model that is flat on a CPU too. It then compiles a sixth sooner, and a larger one
# would lose more time in copies.
FLAT_ON_CPU = 2**20
LONGEST = 2**22  # Values in a vector, about. A kernel that reads one weight is given all of it.


@dataclasses.dataclass(frozen=True)
class FlatWeights:
    """The trained weights as a few vectors, which Adam updates in a few kernels and not hundreds.

    Biases and scales have a vector of their own, which is small enough for any kernel to read.
    """

    shapes: Params

    def pack(self, state: PyTree) -> PyTree:
        def flat(params: Params) -> Params:
            leaves = jax.tree.leaves(trained(params))
            groups = [[leaves[n].ravel() for n in group] for group in self._groups()]
            return {FLAT: [jnp.concatenate(group) for group in groups], **untrained(params)}

        structure: Any = jax.tree.structure(self.shapes)
        return _map_where(lambda node: structure == jax.tree.structure(node), flat, state)

    def unpack(self, tree: PyTree) -> PyTree:
        shapes, structure = jax.tree.flatten(trained(self.shapes))

        def nested(flat: Params) -> Params:
            leaves: dict[int, Array] = {}
            for group, vector in zip(self._groups(), flat[FLAT], strict=True):
                parts = jax.lax.split(vector, [shapes[n].size for n in group])
                leaves |= {n: x.reshape(shapes[n].shape) for n, x in zip(group, parts, strict=True)}
            params = jax.tree.unflatten(structure, [leaves[n] for n in range(len(shapes))])
            return {**params, **untrained(flat)}

        return _map_where(lambda node: isinstance(node, dict) and FLAT in node, nested, tree)

    def _groups(self) -> list[list[int]]:
        groups: dict[tuple, list[int]] = {}
        leaves = jax.tree.leaves(trained(self.shapes))
        for number, end in enumerate(itertools.accumulate(leaf.size for leaf in leaves)):
            place = None if leaves[number].size <= SMALL else end // LONGEST
            groups.setdefault((place, leaves[number].dtype), []).append(number)
        return list(groups.values())


@dataclasses.dataclass(frozen=True)
class FlatObjective(ModelObjective):
    """`base`, for a state whose weights are flat."""

    base: Objective
    flat: FlatWeights

    def apply_model(self, params: Params, teacher: Params | None, *rest: Any) -> Applied:  # type: ignore[override]
        return apply_objective(self.base, *self.flat.unpack((params, teacher)), *rest)

    def loss_of_shard(self, *arguments: Any) -> tuple[Float[Array, ""], Terms]:
        return global_loss(self.base, *arguments)

    def remember(self, *arguments: Any) -> PyTree:
        return self.base.remember(*arguments)  # type: ignore[attr-defined]


def _map_where(holds: Callable[[Any], bool], function: Callable, tree: PyTree) -> PyTree:
    return jax.tree.map(lambda node: function(node) if holds(node) else node, tree, is_leaf=holds)


def flat_weights(
    objective: Objective, layout: Sharded, params: Params, axes: int = 0
) -> FlatWeights | None:
    """None where they are better left as they are. `params` has `axes` of stacked runs first."""
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[axes:], x.dtype), params)
    is_large = sum(x.size for x in jax.tree.leaves(shapes)) > FLAT_ON_CPU
    # Another optimiser may treat each weight as a whole, as LAMB and Muon do.
    if (is_large and layout.on_cpu) or own_optimiser(objective):
        return None
    return FlatWeights(shapes)
