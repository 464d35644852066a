"""COTEL's losses, Eq. 7 to 17."""

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from benchmarks.pytorch.batches import Fields
from benchmarks.pytorch.cotel import Cotel, Outputs
from benchmarks.pytorch.masks import clip_at, logsumexp_where, mean_where


def log_gaussian(
    place: Float[Tensor, "n"], point: Int[Tensor, "batch"], num_clips: int, sigma: float
) -> Float[Tensor, "batch n"]:
    """The log of Eq. 7, with the peak at 1."""
    return ((place - point[:, None]) * (2 / (num_clips - 1))).square() / (-2 * sigma**2)


def loss_terms(
    model: Cotel, out: Outputs, fields: Fields, hyper: dict[str, float], positives_only: bool
) -> dict[str, Float[Tensor, ""]]:
    """Each term of Eq. 18, unweighted and averaged over the real rows."""
    windows, tau, sigma = model.proposals, hyper["tau"], hyper["sigma"]
    count = windows.num_clips
    point = clip_at(fields["point"], count)
    clip = torch.arange(count, device=point.device)
    target = log_gaussian(clip, point, count, sigma).softmax(dim=-1)
    each = {"kl": F.kl_div((out.attention + 1e-12).log(), target, reduction="none").sum(dim=-1)}
    if model.frame_path:
        each["frame"] = F.cross_entropy(out.frame_scores / tau, target, reduction="none")

    if out.proposals is not None and out.proposal_scores is not None:
        # Eq. 13 and 14. Where fewer than k proposals hold the point, the rest are not valid.
        first, last, holds = windows.start, windows.end - 1, windows.containing(point)
        places = torch.cat([first, last, (first + last) / 2])
        weights = log_gaussian(places, point, count, sigma).exp().unflatten(1, (3, -1)).mean(dim=1)
        prior = weights * (1 + out.proposal_scores.detach()) / 2
        top = prior.masked_fill(~holds, -1).topk(model.top_k).indices
        logits = out.proposal_scores / tau
        positive, weight, valid = (x.gather(1, top) for x in (logits, weights, holds))
        log_positives = logsumexp_where(positive, valid)[:, None]

        def info_nce(log_negatives: Float[Tensor, "batch #k"]) -> Float[Tensor, "batch"]:
            log_total = torch.logaddexp(log_positives, log_negatives)
            return mean_where(weight * (log_total - positive), valid, dim=1)

        each["intra"] = info_nce(logsumexp_where(logits, ~holds)[:, None])  # Eq. 15.

        # Eq. 16. The axes of `across` are the video, its proposal, and the sentence.
        negative = (fields["video"][:, None] != fields["video"]) & fields["real"]
        across = F.linear(out.proposals, out.sentence / tau).float()
        chosen = across.take_along_dim(top[..., None], dim=1)
        if positives_only:
            per_video = logsumexp_where(chosen, valid[..., None], dim=1)
        else:
            per_video = across.logsumexp(dim=1)
        sentences = logsumexp_where(chosen, negative[:, None])
        videos = logsumexp_where(per_video.T, negative)
        each["inter"] = info_nce(torch.logaddexp(sentences, videos[:, None]))
    return {name: mean_where(term, fields["real"]) for name, term in each.items()}
