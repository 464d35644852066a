"""Whether a sentence's moment is in a video at all.

A video is reduced to some vectors that no sentence changes. A sentence's presence is its greatest
product with any of them, so one product of a matrix and a vector scores a whole folder.
"""

import numpy as np
from jaxtyping import Float

from common.matcher.adaptation import unit as unit
from common.matcher.presence import SECONDS as SECONDS
from common.matcher.presence import products as products
from common.matcher.presence import stretches as stretches
from common.pretrained.encoders import SentenceEncoder

# SigLIP learned to find one match among thousands of images, so a true one is often far below 0.
# This is `threshold_of` real sentences of home videos; docs/search.md says which.
LOGIT = -12.1
BLOCK_ROWS = 16_384  # Of an index. Joining more at once would need their memory twice.


def of_sentences(
    vectors: Float[np.ndarray, "n dim"], sentences: Float[np.ndarray, "sentences *two dim"]
) -> Float[np.ndarray, "sentences"]:
    return np.array([products(vectors, sentence).max() for sentence in sentences])


def threshold(encoder: SentenceEncoder) -> float | None:
    """The cosine at which the model's own logit is `LOGIT`; None where it has no logit."""
    if encoder.logit is None:
        return None
    scale, bias = encoder.logit
    return (LOGIT - bias) / scale


class Index:
    """Many videos' vectors in a few matrices. Videos go by the order in which they were added."""

    def __init__(self) -> None:
        self._videos: list[Float[np.ndarray, "_ dim"]] = []
        self._edges = [0]
        self._blocks: list[Float[np.ndarray, "_ dim"]] = []
        self._joined = 0  # How many of the videos are parts of a block.

    def __getitem__(self, video: int) -> Float[np.ndarray, "n dim"]:
        return self._videos[video]

    def add(self, vectors: Float[np.ndarray, "n dim"]) -> None:
        self._videos.append(vectors)
        self._edges.append(self._edges[-1] + len(vectors))
        if self._edges[-1] - self._edges[self._joined] >= BLOCK_ROWS:
            self._join()

    def scores(self, sentence: Float[np.ndarray, "*two dim"]) -> Float[np.ndarray, "videos"]:
        """Each video's greatest product with `sentence`."""
        self._join()
        found = np.concatenate([products(block, sentence) for block in self._blocks])
        return np.maximum.reduceat(found, self._edges[:-1])

    def _join(self) -> None:
        if waiting := self._videos[self._joined :]:
            block = np.concatenate(waiting)
            self._blocks.append(block)
            edges = np.cumsum([len(vectors) for vectors in waiting])
            self._videos[self._joined :] = np.split(block, edges[:-1])
            self._joined = len(self._videos)
