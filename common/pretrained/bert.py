"""BERT (Devlin et al., 2019), pooled as in Sentence-BERT (Reimers and Gurevych, 2019)."""

from collections.abc import Mapping
from typing import Any

from jaxtyping import Array, Bool, Float, Int

from common.pretrained.transformer import ACTIVATIONS, Architecture, Weights, attend, dense, norm


def architecture(config: Mapping[str, Any]) -> Architecture:
    return Architecture.read(config, "gelu", 1e-12)


def encode_text(
    sizes: Architecture,
    weights: Weights,
    ids: Int[Array, "batch tokens"],
    real: Bool[Array, "batch tokens"],
) -> tuple[Float[Array, "batch dim"], Float[Array, "batch tokens dim"]]:
    """The mean of each sentence's states, and the states."""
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
    return x.mean(axis=1, where=real[..., None]), x
