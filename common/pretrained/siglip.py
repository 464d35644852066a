"""The two towers of SigLIP (Zhai et al., 2023)."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from common.pretrained.transformer import ACTIVATIONS, Architecture, Weights, attend, dense, norm


def architecture(tower_config: Mapping[str, Any]) -> Architecture:
    return Architecture.read(tower_config, "gelu_pytorch_tanh", 1e-6)


def encode_text(
    sizes: Architecture,
    weights: Weights,
    ids: Int[Array, "batch tokens"],
    real: Bool[Array, "batch tokens"],
) -> tuple[Float[Array, "batch dim"], Float[Array, "batch tokens dim"]]:
    """Each sentence's embedding, and its states.

    The tower was trained with padding to its full length and no mask, and pools the last place.
    """
    del real
    x = _encoder(sizes, weights, weights["embeddings.token_embedding.weight"][ids])
    x = norm(weights, "final_layer_norm", x, sizes.epsilon)
    return dense(weights, "head", x[:, -1]), x


def encode_images(
    sizes: Architecture, weights: Weights, pixels: Float[Array, "batch height width 3"]
) -> Float[Array, "batch dim"]:
    """Each image's embedding: a learned probe attends to the states of its patches."""
    kernel = weights["embeddings.patch_embedding.weight"]
    side = kernel.shape[-1]
    batch, rows, columns = len(pixels), pixels.shape[1] // side, pixels.shape[2] // side
    patches = pixels[:, : rows * side, : columns * side].reshape(batch, rows, side, -1, side, 3)
    x = jnp.einsum("brycxk,dkyx->brcd", patches, kernel).reshape(batch, rows * columns, -1)
    x = _encoder(sizes, weights, x + weights["embeddings.patch_embedding.bias"])
    x = norm(weights, "post_layernorm", x, sizes.epsilon)

    probe = jnp.broadcast_to(weights["head.probe"], (batch, 1, x.shape[-1]))
    kernels = jnp.split(weights["head.attention.in_proj_weight"], 3)
    biases = jnp.split(weights["head.attention.in_proj_bias"], 3)
    q, k, v = (y @ w.T + b for y, w, b in zip((probe, x, x), kernels, biases, strict=True))
    pooled = dense(weights, "head.attention.out_proj", attend(q, k, v, sizes.heads))[:, 0]
    normed = norm(weights, "head.layernorm", pooled, sizes.epsilon)
    return pooled + _feed_forward(sizes, weights, "head.mlp", normed)


def _encoder(
    sizes: Architecture, weights: Weights, x: Float[Array, "batch n dim"]
) -> Float[Array, "batch n dim"]:
    x = x + weights["embeddings.position_embedding.weight"]
    for layer in (f"encoder.layers.{number}" for number in range(sizes.layers)):
        normed = norm(weights, f"{layer}.layer_norm1", x, sizes.epsilon)
        q, k, v = (dense(weights, f"{layer}.self_attn.{part}_proj", normed) for part in "qkv")
        x = x + dense(weights, f"{layer}.self_attn.out_proj", attend(q, k, v, sizes.heads))
        normed = norm(weights, f"{layer}.layer_norm2", x, sizes.epsilon)
        x = x + _feed_forward(sizes, weights, f"{layer}.mlp", normed)
    return x


def _feed_forward(
    sizes: Architecture, weights: Weights, name: str, x: Float[Array, "*n dim"]
) -> Float[Array, "*n dim"]:
    hidden = ACTIVATIONS[sizes.activation](dense(weights, f"{name}.fc1", x))
    return dense(weights, f"{name}.fc2", hidden)
