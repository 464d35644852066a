"""CCL's losses, Eq. 4, 5 and 7. Spans are fractions of the video."""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from benchmarks.pytorch.ccl import Decoded, Present, Sentences, Video
from benchmarks.pytorch.masks import clip_at, logsumexp_where, mean_where

Spans = Float[Tensor, "batch sentences 2"]


def clips_in(spans: Spans, num_clips: int) -> Bool[Tensor, "batch sentences clips"]:
    """The clips whose middle is in the span, and always the one nearest to its own middle."""
    clip = torch.arange(num_clips, device=spans.device)
    middle, (start, end) = (clip + 0.5) / num_clips, spans.chunk(2, dim=-1)
    return ((start <= middle) & (middle <= end)) | (clip == clip_at((start + end) / 2, num_clips))


def supervised(decoded: Decoded, target: Spans) -> dict[str, Float[Tensor, "batch sentences"]]:
    """Eq. 7's L_loc, in its two halves, and L_att."""
    (start, end), (true_start, true_end) = decoded.spans_fraction.unbind(-1), target.unbind(-1)
    shared = (end.minimum(true_end) - start.maximum(true_start)).clamp(min=0)
    union = (end - start) + (true_end - true_start) - shared
    hull = end.maximum(true_end) - start.minimum(true_start)
    inside = clips_in(target, decoded.attention.shape[-1])
    surprise = -(decoded.attention + 1e-12).log().mean(dim=1)
    return {
        "l1": F.l1_loss(decoded.spans_fraction, target, reduction="none").sum(dim=-1),
        "giou": 1 - shared / union.clamp(min=1e-9) + (hull - union) / hull.clamp(min=1e-9),
        "attention": mean_where(surprise, inside, dim=-1),
    }


def consistency(
    video: Video, sentences: Sentences, spans: Spans, kept: Present, tau: float
) -> Float[Tensor, "batch"]:
    """Eq. 4 and 5: InfoNCE both ways between the kept sentences and the teacher's moments."""
    inside = clips_in(spans, video.shape[1])
    moments = (inside.to(video.dtype) @ video).float() / inside.sum(dim=-1, keepdim=True)
    with torch.autocast(video.device.type, enabled=False):
        logits = F.normalize(moments, dim=-1) @ F.normalize(sentences.float(), dim=-1).mT / tau
    totals = logsumexp_where(logits, kept[:, None]) + logsumexp_where(logits, kept[..., None], 1)
    return mean_where(totals - 2 * logits.diagonal(dim1=1, dim2=2), kept, dim=1)
