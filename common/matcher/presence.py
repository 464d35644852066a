"""Whether a sentence is in a video by the cosine, and how a training set calibrates that."""

import functools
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
FOREIGN = 0.05  # The share of the training sentences that are below a calibration's floor.
SHORTFALL = 2.0  # How much a plain cosine loses for being below that.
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


def threshold_of(true: Float[np.ndarray, "n"], rejected: float = MOST_REJECTED) -> float:
    """The highest of some true pairs' presences that rejects under that share; or minus infinity.

    It is an order statistic, so it assumes nothing of their distribution but independence.
    """
    too_high = scipy.special.bdtr(np.arange(len(true)), len(true), rejected) > 1 - CONFIDENCE
    return float(np.sort(true)[~too_high].max(initial=-np.inf))


def products(
    vectors: Float[np.ndarray, "n dim"], sentence: Float[np.ndarray, "*two dim"]
) -> Float[np.ndarray, "n"]:
    """A video's presences. A sentence that has two vectors gets the lesser of their products."""
    return functools.reduce(np.minimum, (vectors @ each for each in np.atleast_2d(sentence)))


class Calibration(NamedTuple):
    """Presence as the cosine after centring and whitening, which tells alike videos apart better.

    Centring also hides that a sentence is foreign to a video. So where the plain cosine is below
    `floor`, presence loses by the shortfall. That is why a sentence has two vectors for `products`.
    """

    adaptation: Adaptation
    floor: float
    threshold: float

    @classmethod
    def fit(cls, adaptation: Adaptation, dataset: Dataset) -> Self | None:
        """From each training sentence and its own video. None where they are too few."""
        examples = dataset.splits["train"].examples
        videos, sentences = {e.vid for e in examples}, {e.query for e in examples}
        if len(videos) < LEAST_VIDEOS or len(sentences) < LEAST_SENTENCES:
            return None
        pairs = [
            (stretches(video.clips, examples[video.rows[0]].duration), video.sentences)
            for video in closed_form.training_videos(dataset)
        ]
        plain = np.concatenate([(own @ said.T).max(axis=0) for own, said in pairs])
        fitted, true = cls(adaptation, float(np.quantile(plain, FOREIGN)), 0), []
        for own, said in pairs:
            vectors = fitted.video(own)
            true += [products(vectors, each).max() for each in fitted.sentences(said)]
        # New videos match less well than those that the whitening has seen.
        return fitted._replace(threshold=threshold_of(np.array(true), MOST_REJECTED / 2))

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
        return {"floor": np.float32(self.floor), "threshold": np.float32(self.threshold)}

    def video(self, stretches: Float[np.ndarray, "n dim"]) -> Float[np.ndarray, "n dim+1"]:
        """Each is centred, followed by a 1, and divided by the length that whitening leaves it."""
        centred = stretches - self.adaptation.mean_clip
        lengths = np.linalg.norm(self.adaptation.whitened(centred), axis=1, keepdims=True)
        return np.pad(centred, ((0, 0), (0, 1)), constant_values=1) / np.maximum(lengths, 1e-3)

    def sentences(self, vectors: Float[np.ndarray, "n dim"]) -> Float[np.ndarray, "n 2 dim+1"]:
        """All of the mean sentence goes, as a video that matches every sentence shows none."""
        own, vectors = self.adaptation, unit(vectors)
        centred = unit(own.whitened(vectors - own.mean_sentence / closed_form.MEAN_SENTENCE))
        cosine = np.pad(own.whitened(centred), ((0, 0), (0, 1)))  # Twice: once for the stretch.
        above_floor = np.column_stack([vectors, vectors @ own.mean_clip - self.floor])
        return np.stack([cosine, cosine + SHORTFALL * above_floor], axis=1)
