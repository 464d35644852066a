"""BERT (Devlin et al., 2019), pooled as in Sentence-BERT (Reimers and Gurevych, 2019)."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from common.pretrained.transformer import ACTIVATIONS, Architecture, Weights, attend, dense, norm

DENSE_ACTIVATIONS = {"Tanh": jnp.tanh, "Identity": jnp.asarray}  # By their names in PyTorch.


def architecture(config: Mapping[str, Any]) -> Architecture:
    return Architecture.read(config, "gelu", 1e-12)


def encode_text(
    sizes: Architecture,
    weights: Weights,
    ids: Int[Array, "batch tokens"],
    real: Bool[Array, "batch tokens"],
    pooling: str = "mean",
    activation: str = "",
) -> tuple[Float[Array, "batch dim"], Float[Array, "batch tokens dim"]]:
    """Each sentence's pooled states, and the states.

    With an `activation`, the pooled states go through sentence-transformers' `Dense` module.
    """
    x = (
        weights["embeddings.word_embeddings.weight"][ids]
        + weights["embeddings.position_embeddings.weight"][: ids.shape[1]]
        + weights["embeddings.token_type_embeddings.weight"][0]
    )
    x = norm(weights, "embeddings.LayerNorm", x, sizes.epsilon)

    def added(name: str, x: Array, change: Array) -> Array:
        total = x + dense(weights, f"{name}.dense", change)
        return norm(weights, f"{name}.LayerNorm", total, sizes.epsilon)

    for layer in (f"encoder.layer.{number}" for number in range(sizes.layers)):
        q, k, v = (
            dense(weights, f"{layer}.attention.self.{part}", x)
            for part in ("query", "key", "value")
        )
        x = added(f"{layer}.attention.output", x, attend(q, k, v, sizes.heads, real))
        hidden = ACTIVATIONS[sizes.activation](dense(weights, f"{layer}.intermediate.dense", x))
        x = added(f"{layer}.output", x, hidden)
    pooled = _pooled(x, real[..., None], pooling)
    if activation:
        pooled = pooled @ weights["linear.weight"].T + weights.get("linear.bias", 0)
        pooled = DENSE_ACTIVATIONS[activation](pooled)
    return pooled, x


def _pooled(
    states: Float[Array, "batch tokens dim"], real: Bool[Array, "batch tokens 1"], mode: str
) -> Float[Array, "batch dim"]:
    """`mode` is sentence-transformers' `pooling_mode`."""
    match mode:
        case "cls":
            return states[:, 0]
        case "lasttoken":
            return states[jnp.arange(len(states)), real.sum(axis=(1, 2)) - 1]
        case "max":
            return states.max(axis=1, where=real, initial=-jnp.inf)
        case "weightedmean":
            places = real.cumsum(axis=1) * real
            return (states * places).sum(axis=1) / places.sum(axis=1)
        case "mean_sqrt_len_tokens":
            return states.sum(axis=1, where=real) / jnp.sqrt(real.sum(axis=1))
        case _:
            return states.mean(axis=1, where=real)
