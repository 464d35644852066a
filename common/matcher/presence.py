"""Whether a sentence is in a video by the cosine, and how a training set calibrates that."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
import scipy.special
from jaxtyping import Float

from common.data.types import Dataset
from common.matcher import closed_form
from common.matcher.adaptation import Adaptation, unit
from common.nn.weights import FIXED

SECONDS = 4.0
# A threshold rejects under this share of true sentences, with this confidence.
MOST_REJECTED, CONFIDENCE = 0.05, 0.9
FOREIGN = 0.05  # The share of the training sentences that count as foreign to their own set.
LEAST_VIDEOS, LEAST_SENTENCES = 50, 150  # Of a set that calibrates presence.


def stretches(
    rows: Float[np.ndarray, "rows dim"], duration: float, seconds: float = SECONDS
) -> Float[np.ndarray, "stretches dim"]:
    """The rows' mean direction over each stretch of about `seconds`. Neighbours overlap by half."""
    count = min(len(rows), max(1, round(2 * duration / seconds)))
    edges = np.arange(count + 1) * len(rows) // count
    # np.add.reduceat gives the same, far more slowly.
    sums = scipy.sparse.csr_array((np.ones(len(rows), np.float32), np.arange(len(rows)), edges))
    halves = sums @ unit(rows)
    # A row of sparse features is a whole stretch by itself.
    is_paired = count > 1 and duration / count < 0.75 * seconds
    return unit(halves[:-1] + halves[1:] if is_paired else halves)


def threshold_of(true: Float[np.ndarray, "n"]) -> float:
    """The highest of some true pairs' presences that keeps to `MOST_REJECTED`; or minus infinity.

    It is an order statistic, so it assumes nothing of their distribution but independence.
    """
    too_high = scipy.special.bdtr(np.arange(len(true)), len(true), MOST_REJECTED) > 1 - CONFIDENCE
    return float(np.sort(true)[~too_high].max(initial=-np.inf))


class Calibration(NamedTuple):
    """Presence as the cosine after centring and whitening, which tells alike videos apart better.

    Centring also hides that a sentence matches none of the set. So a sentence loses `slope` for
    each unit by which its product with the mean clip is below `floor`. That loss is the last entry
    of its vector, where a video's vectors have a 1.
    """

    adaptation: Adaptation
    floor: float
    slope: float
    threshold: float

    @classmethod
    def fit(cls, adaptation: Adaptation, dataset: Dataset) -> Self | None:
        """From each training sentence and its own video. None where they are too few."""
        examples = dataset.splits["train"].examples
        if (
            len({e.vid for e in examples}) < LEAST_VIDEOS
            or len({e.query for e in examples}) < LEAST_SENTENCES
        ):
            return None
        plain, found = cls(adaptation, 0, 0, 0), []
        for video in closed_form.training_videos(dataset):
            own = plain.video(stretches(video.clips, examples[video.rows[0]].duration))
            cosines = plain.sentences(video.sentences) @ own.T
            found.append((cosines.max(axis=1), video.sentences @ adaptation.mean_clip))
        true, usual = map(np.concatenate, zip(*found, strict=True))
        floor, slope = np.quantile(usual, FOREIGN), true.std() / max(usual.std(), 1e-6)
        threshold = threshold_of(true + slope * np.minimum(usual - floor, 0))
        return cls(adaptation, floor, slope, threshold) if np.isfinite(threshold) else None

    @classmethod
    def of(cls, weights: Mapping[str, Any]) -> Self | None:
        """A trained matcher's, where it has one."""
        fixed = weights.get(FIXED, {}).get("cosine", {})
        if "presence" not in fixed:
            return None
        adaptation = Adaptation(**{name: np.asarray(x) for name, x in fixed["adaptation"].items()})
        return cls(adaptation, **{name: float(x) for name, x in fixed["presence"].items()})

    def stored(self) -> dict[str, np.float32]:
        """What `of` reads, beside the adaptation."""
        return {name: np.float32(getattr(self, name)) for name in self._fields[1:]}

    def video(self, stretches: Float[np.ndarray, "n dim"]) -> Float[np.ndarray, "n dim+1"]:
        return np.pad(self.adaptation.clips(stretches), ((0, 0), (0, 1)), constant_values=1)

    def sentences(self, vectors: Float[np.ndarray, "n dim"]) -> Float[np.ndarray, "n dim+1"]:
        """All of the mean sentence goes, as a video that matches every sentence shows none."""
        own = self.adaptation
        centring = own._replace(mean_sentence=own.mean_sentence / closed_form.MEAN_SENTENCE)
        loss = self.slope * np.minimum(unit(vectors) @ own.mean_clip - self.floor, 0)
        return np.column_stack([centring.sentences(vectors), loss]).astype(np.float32)
