"""COTEL's losses, each for every example of a batch, in float32."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from common.nn.kernels import Kernels, wide_einsum
from common.nn.numerics import (
    Scalar,
    logsumexp_of_chosen,
    masked_logsumexp,
    masked_mean,
    pick,
    safe_log,
)
from cotel_jax.proposals import Proposals

LogGaussian = Callable[..., Float[Array, "batch n"]]  # With the arguments of `log_gaussian`.


class Positives(NamedTuple):
    """The top k proposals. Where fewer than k hold the point, the rest are not `valid`."""

    index: Int[Array, "batch k"]  # type: ignore[assignment]  # Hides tuple.index.
    weight: Float[Array, "batch k"]
    valid: Bool[Array, "batch k"]

    def of(self, values: Float[Array, "batch proposals"]) -> Float[Array, "batch k"]:
        return pick(values, self.index)


class Shard(NamedTuple):
    """One device's rows of Eq. 16's `is_negative`, and what joins every device's rows."""

    is_negative: Bool[Array, "rows batch"]
    gather: Callable[[PyTree], PyTree]


def log_gaussian(
    clip: Float[Array, "n"], point_clip: Int[Array, "batch"], num_clips: int, sigma: Scalar
) -> Float[Array, "batch n"]:
    """The log of Eq. 7, with the peak at 1."""
    return -0.5 * ((clip - point_clip[:, None]) * 2 / (num_clips - 1) / sigma) ** 2


def gaussian_target(
    point_clip: Int[Array, "batch"], num_clips: int, sigma: Scalar, curve: LogGaussian | None = None
) -> Float[Array, "batch clips"]:
    """Eq. 7, or a recipe's own `curve`, as a distribution over the clips."""
    curve = curve or log_gaussian
    return jax.nn.softmax(curve(jnp.arange(num_clips), point_clip, num_clips, sigma))


def frame_loss(
    frame_scores: Float[Array, "batch clips"], target: Float[Array, "batch clips"], tau: Scalar
) -> Float[Array, "batch"]:
    """Eq. 8, the soft cross-entropy."""
    return -jnp.sum(target * jax.nn.log_softmax(frame_scores / tau), axis=-1)


def kl_loss(
    attention: Float[Array, "batch clips"], target: Float[Array, "batch clips"]
) -> Float[Array, "batch"]:
    """Eq. 17, KL(G || A)."""
    return jnp.sum(target * (safe_log(target) - safe_log(attention)), axis=-1)


def proposal_weights(
    proposals: Proposals,
    point_clip: Int[Array, "batch"],
    sigma: Scalar,
    curve: LogGaussian | None = None,
) -> Float[Array, "batch proposals"]:
    """Eq. 13: the mean of the Gaussian at a proposal's first clip, last clip and middle."""
    first, last = proposals.clips[:, 0], proposals.clips[:, 1] - 1
    places = jnp.asarray([first, last, (first + last) / 2]).ravel()
    heights = jnp.exp((curve or log_gaussian)(places, point_clip, proposals.num_clips, sigma))
    return heights.reshape(len(point_clip), 3, -1).mean(axis=1)


def select_positives(
    proposal_scores: Float[Array, "batch proposals"],
    weights: Float[Array, "batch proposals"],
    holds_point: Bool[Array, "batch proposals"],
    top_k: int,
) -> Positives:
    """Eq. 14: among the proposals that hold the point, the top k by weight times score."""
    prior = weights * (1 + jax.lax.stop_gradient(proposal_scores)) / 2
    _, index = jax.lax.top_k(jnp.where(holds_point, prior, -1), min(top_k, weights.shape[1]))
    weight, valid = (jnp.take_along_axis(x, index, axis=1) for x in (weights, holds_point))
    return Positives(index, weight, valid)


def _weighted_info_nce(
    logits: Float[Array, "batch proposals"],
    positives: Positives,
    log_negatives: Float[Array, "batch #k"],
) -> Float[Array, "batch"]:
    positive = positives.of(logits)
    log_total = jnp.logaddexp(masked_logsumexp(positive, positives.valid)[:, None], log_negatives)
    return masked_mean(positives.weight * (log_total - positive), positives.valid, axis=1)


def intra_loss(
    proposal_scores: Float[Array, "batch proposals"],
    positives: Positives,
    holds_point: Bool[Array, "batch proposals"],
    tau: Scalar,
) -> Float[Array, "batch"]:
    """Eq. 15: the negatives are the video's proposals without the point, which may be none."""
    logits = proposal_scores / tau
    return _weighted_info_nce(logits, positives, masked_logsumexp(logits, ~holds_point)[:, None])


def inter_loss(
    proposals: Float[Array, "rows proposals dim"],
    sentences: Float[Array, "batch dim"],
    proposal_scores: Float[Array, "rows proposals"],
    positives: Positives,
    is_negative: Bool[Array, "batch batch"],
    tau: Scalar,
    positives_only: bool = False,
    shard: Shard | None = None,
    kernels: Kernels = Kernels.PLAIN,
) -> Float[Array, "batch"]:
    """Eq. 16: a positive against other sentences, and its sentence against other videos' proposals.

    `proposals` and `sentences` have length 1. `is_negative[b, j]` says whether example `j` is a
    negative for `b`. With `positives_only`, another video offers its positives, not all proposals.
    The rows are the whole batch, or with `shard` one device's part of it.
    """
    shard = shard or Shard(is_negative, gather=lambda rows: rows)
    logits = wide_einsum(kernels, "jpd,bd->jpb", proposals, sentences.astype(proposals.dtype)) / tau
    chosen = jnp.take_along_axis(logits, positives.index[..., None], axis=1)
    if positives_only:
        over_proposals = masked_logsumexp(chosen.swapaxes(1, 2), positives.valid[:, None, :])
    else:
        over_proposals = jax.nn.logsumexp(logits, axis=1)
    other_sentences = logsumexp_of_chosen(
        kernels, logits, positives.index, chosen, shard.is_negative[:, None]
    )
    # The two sums are all that is needed of the proposals, which so stay on their devices.
    other_sentences, over_proposals, proposal_scores, positives = shard.gather(
        (other_sentences, over_proposals, proposal_scores, positives)
    )
    other_videos = masked_logsumexp(over_proposals.T, is_negative)
    log_negatives = jnp.logaddexp(other_sentences, other_videos[:, None])
    return _weighted_info_nce(proposal_scores / tau, positives, log_negatives)


def total_loss(
    terms: Mapping[str, Float[Array, ""]], weights: Mapping[str, Scalar]
) -> Float[Array, ""]:
    """Eq. 18, from each term's mean over the batch."""
    return jnp.stack([weights[name] * term for name, term in terms.items()]).sum()
