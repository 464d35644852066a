"""Answers from the cosine of sentences and frames alone, where the two share a space."""

import jax
import numpy as np
from jaxtyping import Float

from common.data import sections
from common.matcher import decoding, features, long_videos
from common.matcher.adaptation import unit
from common.matcher.config import UNTRAINED
from common.matcher.model import LEAST_VARIANCE
from common.matcher.prior import USUAL, long_window_clips
from common.scoring.predictions import Located

NUM_CLIPS = 128


def locate(
    rows: Float[np.ndarray, "rows dim"],
    duration: float,
    sentences: Float[np.ndarray, "sentences dim"],
) -> Located:
    """What the matcher answers with no training set. A long video is read at its own rate."""
    seconds = sections.choose_clip_seconds(np.array([duration]), np.array([len(rows)]), NUM_CLIPS)
    count = sections.clip_count(duration, len(rows), seconds, NUM_CLIPS)
    clips = unit(sections.at_rate([rows], count))
    starts = sections.starts(count, NUM_CLIPS)
    each = [changes(clips[start : start + NUM_CLIPS]) for start in starts]
    change = long_videos.joined_changes(np.array(each), count)
    windows = long_window_clips(count)
    log_prior = USUAL.log_weights(windows, NUM_CLIPS, duration * NUM_CLIPS / count, 0.0, np)
    found = []
    for whole in unit(sentences) @ clips.T:
        cosine = sections.cut(whole, NUM_CLIPS)
        spread = np.sqrt(cosine.var(axis=-1).mean() + LEAST_VARIANCE)
        logits = UNTRAINED["cosine"] * long_videos.joined(cosine, count) / spread
        probs, _, saliency = long_videos.score_sentence(logits, change, log_prior, UNTRAINED)
        found.append(decoding.choose_among_likeliest(probs, saliency, UNTRAINED))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *found)


def changes(section: Float[np.ndarray, "clips dim"]) -> Float[np.ndarray, "clips+1"]:
    """A fast form of `features.change_points` of the centred clips: sums in place of products."""
    reach = max(1, round(features.CHANGE_REACH * len(section)))
    centred = unit(section - section.mean(axis=0), features.STILL)
    sums = np.zeros((len(section) + reach - 1, section.shape[1]), np.float32)
    for shift in range(reach):
        sums[shift : shift + len(section)] += centred
    lengths = np.sqrt(np.vecdot(sums, sums) + 1e-12)
    distance = 1 - np.vecdot(sums[:-reach], sums[reach:]) / (lengths[:-reach] * lengths[reach:])
    return np.pad((distance - distance.mean()) / (distance.std() + 1e-3), 1)
