"""CCL's losses, each for every sentence of a batch, in float32. Spans are fractions of a video."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from common import spans
from common.nn.numerics import diagonal, masked_logsumexp, masked_mean, maximum, safe_log, unit


def clips_inside(span: Float[Array, "*n 2"], num_clips: int) -> Bool[Array, "*n clips"]:
    """Eq. 4's beta: the clips whose middle is in the span, or the nearest where none is."""
    centres = spans.clip_centres(num_clips)
    inside = (span[..., :1] <= centres) & (centres <= span[..., 1:])
    nearest = spans.fraction_to_clip(span.mean(axis=-1, keepdims=True), num_clips)
    return inside | (jnp.arange(num_clips) == nearest)  # If any clip is inside, the nearest is.


def moment_features(
    video: Float[Array, "batch clips dim"], span: Float[Array, "batch sentences 2"]
) -> Float[Array, "batch sentences dim"]:
    """Eq. 4: the mean of the encoded clips in each span."""
    inside = clips_inside(span, video.shape[1])
    total = jnp.matmul(inside.astype(video.dtype), video, preferred_element_type=jnp.float32)
    return total / inside.sum(axis=-1, keepdims=True)


def contrastive_loss(
    moments: Float[Array, "batch sentences dim"],
    sentences: Float[Array, "batch sentences dim"],
    kept: Bool[Array, "batch sentences"],
    tau: Float[Array, ""] | float,
) -> Float[Array, "batch sentences"]:
    """Eq. 5: InfoNCE from moments to the paragraph's sentences, plus the reverse."""
    logits = jnp.einsum("bid,bjd->bij", unit(moments), unit(sentences), precision="highest") / tau
    matched = diagonal(logits)
    over_sentences = masked_logsumexp(logits, kept[:, None, :])
    over_moments = masked_logsumexp(logits.swapaxes(1, 2), kept[:, None, :])
    return (over_sentences - matched) + (over_moments - matched)


def l1_loss(predicted: Float[Array, "*n 2"], target: Float[Array, "*n 2"]) -> Float[Array, "*n"]:
    """Half of Eq. 7's L_loc: the start's error plus the end's."""
    return jnp.abs(predicted - target).sum(axis=-1)


def giou_loss(predicted: Float[Array, "*n 2"], target: Float[Array, "*n 2"]) -> Float[Array, "*n"]:
    """The other half: 1 - IoU, plus the share of the two spans' hull that neither covers."""
    shared, union = spans.intersection_and_union(predicted, target)
    both = jnp.concatenate([predicted, target], axis=-1)
    hull = maximum(both, axis=-1) + maximum(-both, axis=-1)
    return 1 - shared / union.clip(1e-9) + (hull - union) / hull.clip(1e-9)


def attention_loss(
    attention: Float[Array, "batch layers sentences clips"],
    target: Float[Array, "batch sentences 2"],
) -> Float[Array, "batch sentences"]:
    """Eq. 7's L_att: the mean of -log attention over the span's clips, averaged over layers."""
    inside = clips_inside(jax.lax.stop_gradient(target), attention.shape[-1])
    return masked_mean(-safe_log(attention), inside[:, None], axis=-1).mean(axis=1)
