"""Reductions over the entries that a mask marks, finite where it marks none, and clip indices."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor


def mean_where(
    x: Float[Tensor, "*n"], mask: Bool[Tensor, "*#n"], dim: int | None = None
) -> Float[Tensor, "..."]:
    return torch.where(mask, x, 0).sum(dim) / mask.expand_as(x).sum(dim).clamp(min=1)


def logsumexp_where(
    x: Float[Tensor, "*n"], mask: Bool[Tensor, "*#n"], dim: int = -1
) -> Float[Tensor, "..."]:
    return x.masked_fill(~mask, -1e9).logsumexp(dim)


def clip_at(fraction: Float[Tensor, "*n"], num_clips: int) -> Int[Tensor, "*n"]:
    return (fraction * num_clips).long().clamp(0, num_clips - 1)
