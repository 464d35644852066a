"""How the cosine is changed to suit a training set. `closed_form.py` fits that, with no step.

The formulas take arrays of NumPy or of JAX, and return the same kind.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from common import spans
from common.spans import Array

WAVES = 8  # The cosines over the video's length that a sentence's usual place is made of.


class Adaptation(NamedTuple):
    """Centring and whitening, and two affine maps of the sentence, with biases in their last rows.

    Whitening takes `shrink` of a vector's part along each of `directions`. `appearance` gives what
    a sentence's moment looks like, which counts `appearance_weight` beside the sentence itself.
    `place` gives the heights of `spans.waves`.
    """

    mean_sentence: Float[Array, "dim"]
    mean_clip: Float[Array, "dim"]
    directions: Float[Array, "dim directions"]
    shrink: Float[Array, "directions"]
    appearance: Float[Array, "dim+1 dim"]
    appearance_weight: Float[Array, ""]
    place: Float[Array, "dim+1 waves"]

    def clips(self, clips: Float[Array, "*n dim"]) -> Float[Array, "*n dim"]:
        return unit(self.whitened(unit(clips) - self.mean_clip))

    def sentences(self, sentences: Float[Array, "*n dim"]) -> Float[Array, "*n dim"]:
        return unit(self.whitened(unit(sentences) - self.mean_sentence))

    def with_appearance(self, whitened: Float[Array, "*n dim"]) -> Float[Array, "*n dim"]:
        return unit(whitened + self.appearance_weight * unit(affine(whitened, self.appearance)))

    def places(self, whitened: Float[Array, "*n dim"], count: int) -> Float[Array, "*n count"]:
        """What each clip gains by its place, in deviations of the sentence's cosines."""
        return affine(whitened, self.place) @ spans.waves(WAVES, count).astype(np.float32)

    def whitened(self, centred: Float[Array, "*n dim"]) -> Float[Array, "*n dim"]:
        return centred - (self.shrink * (centred @ self.directions)) @ self.directions.T


def affine(x: Float[Array, "*n dim"], matrix: Float[Array, "dim+1 out"]) -> Float[Array, "*n out"]:
    return x @ matrix[:-1] + matrix[-1]


def unit(x: Float[Array, "*n dim"], margin: float = 1e-24) -> Float[Array, "*n dim"]:
    """In float32. A vector of zeros stays so."""
    xp = x.__array_namespace__()
    x = xp.asarray(x, np.float32)
    return x / xp.sqrt(xp.vecdot(x, x) + margin)[..., None]
