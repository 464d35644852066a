"""From the clips' scores to a probability for each window, and from those to ranked answers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from common import spans
from common.feed import Rows, Tables, look_up
from common.matching import features
from common.matching.model import Matched, Matcher
from common.matching.prior import Prior, window_clips, window_fractions
from common.numerics import safe_log
from common.ranking import rank_windows
from common.run import Located
from common.step import FIXED, Hyper, Params

# The network is surer of its training videos than it should be of new ones.
SOFTENING = 0.5
# A window's chance grows with nearly its width, as a wider one is likelier to hold the peak.
WIDTH_POWER = 0.8


class Beliefs(NamedTuple):
    """Each sentence on its own. Both kinds of chance are logs; `windows` need not sum to 1."""

    windows: Float[Array, "batch sentences windows"]
    prior: Float[Array, "batch sentences windows"]
    saliency: Float[Array, "batch sentences clips"]


def decoding_hyper(config: ConfigDict) -> dict[str, float]:
    names = ("tau", "prior", "evidence", "change_points", "expected_iou")
    return {name: config.matching[name] for name in names}


def window_evidence(
    saliency: Float[Array, "batch sentences clips"],
    change: Float[Array, "batch clips+1"],
    hyper: Hyper,
) -> Float[Array, "batch sentences windows"]:
    """High where a window's mean saliency is, and where the picture changes at its ends."""
    windows = window_clips(saliency.shape[-1])
    start, end = windows.T
    share = (spans.membership(windows, saliency.shape[-1]).T / (end - start)).astype(np.float32)
    inside = hyper["evidence"] * safe_log(jnp.matmul(saliency, share, precision="highest"))
    ends = hyper["change_points"] * (change[:, start] + change[:, end])
    return inside + WIDTH_POWER * np.log(end - start) + ends[:, None]


def believe(model: Matcher, params: Params, hyper: Hyper, tables: Tables, rows: Rows) -> Beliefs:
    inputs = look_up(tables, rows)
    matched: Matched = model.apply({"params": params}, inputs)  # type: ignore[assignment]
    saliency = jax.nn.softmax(SOFTENING * matched.logits(hyper["tau"]))
    change = features.change_points(features.centred(inputs.clips))
    prior = Prior(**params[FIXED]["prior"])
    chances = prior.log_chances(rows["duration"][:, None], saliency.shape[-1], matched.stretch)
    chances = jax.nn.log_softmax(hyper["prior"] * chances)
    return Beliefs(window_evidence(saliency, change, hyper) + chances, chances, saliency)


def choose(
    chances: Float[Array, "batch sentences windows"],
    saliency: Float[Array, "batch sentences clips"],
    hyper: Hyper,
) -> Located:
    """Ranks the windows by the IoU that each can expect, which is then its score."""
    fractions = window_fractions(saliency.shape[-1])
    windows = jax.lax.optimization_barrier(jnp.asarray(fractions))  # Or XLA stores all pairs.
    expected = jnp.matmul(chances, spans.iou(windows[:, None], windows), precision="highest")
    scores = jnp.where(hyper["expected_iou"], expected, chances)
    ranked = rank_windows(jax.lax.collapse(scores, 0, 2), fractions)
    best, best_scores = (x.reshape(*scores.shape[:2], *x.shape[1:]) for x in ranked)
    return Located(best, best_scores, saliency)
