"""The parts of a pretrained Transformer, as functions of weights under their published names."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Weights = dict[str, Array]
ACTIVATIONS = {
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_pytorch_tanh": functools.partial(jax.nn.gelu, approximate=True),
}


@dataclasses.dataclass(frozen=True)
class Architecture:
    """What the shapes of the weights do not tell."""

    layers: int
    heads: int
    activation: str
    epsilon: float

    @classmethod
    def read(cls, config: Mapping[str, Any], activation: str, epsilon: float) -> "Architecture":
        """A published config leaves out the values that are its family's defaults."""
        if (activation := config.get("hidden_act", activation)) not in ACTIVATIONS:
            raise ValueError(f"hidden_act is {activation!r}, not {' or '.join(ACTIVATIONS)}")
        return cls(
            int(config.get("num_hidden_layers", 12)),
            int(config.get("num_attention_heads", 12)),
            activation,
            float(config.get("layer_norm_eps", epsilon)),
        )


def dense(weights: Weights, name: str, x: Float[Array, "*n wide"]) -> Float[Array, "*n out"]:
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def norm(
    weights: Weights, name: str, x: Float[Array, "*n dim"], epsilon: float
) -> Float[Array, "*n dim"]:
    standard = jax.nn.standardize(x, epsilon=epsilon, variance=x.var(axis=-1, keepdims=True))
    return standard * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def attend(
    queries: Float[Array, "batch q dim"],
    keys: Float[Array, "batch k dim"],
    values: Float[Array, "batch k dim"],
    heads: int,
    real: Bool[Array, "batch k"] | None = None,
) -> Float[Array, "batch q dim"]:
    """Multi-head attention between its projections. `real` marks the keys that count."""
    q, k, v = (x.reshape(*x.shape[:2], heads, -1) for x in (queries, keys, values))
    logits = jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5
    shares = jax.nn.softmax(logits, where=None if real is None else real[:, None, None])
    return jnp.einsum("bhqk,bkhd->bqhd", shares, v).reshape(queries.shape)
