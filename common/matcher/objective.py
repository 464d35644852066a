"""The losses of the matcher, in the form that the shared step takes.

A batch has one part, `videos`: video, tokens, index, label, extent, stretch, key and real. A row
is a video with some of its sentences. `extent` is a span or, for a point, the point and its
Gaussian's deviation. `stretch`, as checkpoints name it, is the target of
`Matched.log_length_ratio`.
"""

import dataclasses
import enum

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from common import spans
from common.batching.feed import Batch, Rows, Tables, look_up
from common.matcher.model import Matcher
from common.nn.numerics import Scalar, diagonal, masked_logsumexp, masked_mean
from common.nn.weights import Params, apply_in_training
from common.training.objective import Applied, Hyper, ModelObjective, Terms, mean_of_term


class Label(enum.IntEnum):
    NONE = 0
    POINT = 1
    SPAN = 2


def clip_targets(
    label: Int[Array, "*n"], extent: Float[Array, "*n 2"], num_clips: int
) -> Float[Array, "*n clips"]:
    """A distribution over the clips: even over a span, or a Gaussian around a point."""
    centres, half = spans.clip_centres(num_clips), 0.5 / num_clips
    first, second = extent[..., :1], extent[..., 1:]
    deviations = (centres - first) / jnp.maximum(second, half / 2)
    around = jax.nn.softmax(-0.5 * deviations**2)
    overlap = (jnp.minimum(second, centres + half) - jnp.maximum(first, centres - half)).clip(1e-12)
    inside = overlap / overlap.sum(axis=-1, keepdims=True)
    return jnp.where((label == Label.POINT)[..., None], around, inside)


def inter_loss(
    moments: Float[Array, "n dim"],
    sentences: Float[Array, "n dim"],
    present: Bool[Array, "n"],
    tau: Scalar,
) -> Float[Array, "n"]:
    """Each moment picks its sentence from all those of the batch, labelled or not."""
    logits = jnp.matmul(moments, sentences.T, precision="highest") / tau
    return masked_logsumexp(logits, present[None]) - diagonal(logits)


def video_loss(
    videos: Float[Array, "batch dim"],
    sentences: Float[Array, "batch sentences dim"],
    is_choice: Bool[Array, "batch batch"],
    tau: Scalar,
) -> Float[Array, "batch sentences"]:
    """Each sentence picks its video from those of the batch, which needs no label."""
    logits = jnp.matmul(sentences, videos.T, precision="highest") / tau
    own = diagonal(logits.swapaxes(0, 1)).T
    return masked_logsumexp(logits, is_choice[:, None]) - own


@dataclasses.dataclass(frozen=True)
class Matching(ModelObjective):
    """The teacher is only the moving average of the weights, which is what is evaluated."""

    model: Matcher
    has_teacher: bool = True

    def apply_model(
        self, params: Params, teacher: Params | None, hyper: Hyper, tables: Tables, batch: Batch
    ) -> Applied:
        rows = batch["videos"]
        inputs, keys = look_up(tables, rows), rows["key"]
        out, params = apply_in_training(self.model, params, keys, inputs, keys)
        target = clip_targets(rows["label"], rows["extent"], out.clips.shape[1])
        present = inputs.word_mask[..., 0] & rows["real"][:, None]
        for_loss = {
            "frame": -jnp.sum(target * jax.nn.log_softmax(out.logits(hyper["tau"])), axis=-1),
            "length": (out.log_length_ratio - rows["stretch"]) ** 2,
            "moments": jnp.matmul(target, out.clips, precision="highest"),
            "sentences": out.sentences,
            "videos": out.video,
            "present": present,
            "labelled": present & (rows["label"] != Label.NONE),
            "video": rows["video"],
            "real": rows["real"],
        }
        return Applied(for_loss, out, rows, params)

    def loss(self, outputs: Rows, hyper: Hyper) -> tuple[Float[Array, ""], Terms]:
        out, tau = outputs, hyper["tau"]
        moments, sentences = (jax.lax.collapse(out[x], 0, 2) for x in ("moments", "sentences"))
        inter = inter_loss(moments, sentences, out["present"].ravel(), tau)
        others = (out["video"][:, None] != out["video"]) & out["real"]
        is_choice = others | jnp.eye(len(others), dtype=bool)
        video = video_loss(out["videos"], out["sentences"], is_choice, tau)
        terms = {
            "frame": masked_mean(out["frame"], out["labelled"]),
            "length": masked_mean(out["length"], out["labelled"]),
            "inter": masked_mean(inter, out["labelled"].ravel()),
            "video": masked_mean(video, out["present"]),
        }
        return self.total(terms, hyper), terms

    def means(self, name: str, values: Float[Array, "..."], rows: Rows) -> Terms:
        counts = name == "video" or rows["label"] != Label.NONE
        return {name: mean_of_term(name, values, rows, counts)}

    def total(self, terms: Terms, hyper: Hyper) -> Float[Array, ""]:
        weighted = sum(hyper[name] * terms[name] for name in ("inter", "video", "length"))
        return terms["frame"] + weighted
