"""A split as padded paragraphs, and the rows that a step reads from them."""

import dataclasses
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Int, Shaped

from ccl_jax.removal import keep_some
from common.data.paragraphs import group
from common.data.types import Split
from common.feed import Rows

ABSENT = -1


@dataclasses.dataclass(frozen=True)
class Paragraphs:
    """Each sentence's row of the split, in order and then `ABSENT`."""

    split: Split
    row: Int[np.ndarray, "paragraphs sentences"]

    @classmethod
    def of(cls, split: Split) -> "Paragraphs":
        groups = group(split.examples)
        row = np.full((len(groups), max(map(len, groups))), ABSENT, np.int32)
        for paragraph, members in zip(row, groups, strict=True):
            paragraph[: len(members)] = members
        return cls(split, row)

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, which: np.ndarray | np.bool) -> "Paragraphs":
        return Paragraphs(self.split, self.row[which])

    @property
    def present(self) -> Bool[np.ndarray, "paragraphs sentences"]:
        return self.row != ABSENT

    def spread(
        self, values: Shaped[np.ndarray, "examples *rest"]
    ) -> Shaped[np.ndarray, "paragraphs sentences *rest"]:
        """Each sentence's value, and zero in the padding."""
        spread = values[self.row]
        spread[~self.present] = 0
        return spread

    def rows(self) -> Rows:
        return {"video": self.split.video[self.row[:, 0]], "tokens": self.spread(self.split.tokens)}

    def at_most(self, count: int, rng: np.random.Generator) -> "Paragraphs":
        """A random `count` of each longer paragraph's sentences, still in order."""
        kept = keep_some(rng, self.present, np.array(count))
        first = np.argsort(~kept, axis=1, kind="stable")[:, :count]
        return Paragraphs(
            self.split, np.take_along_axis(np.where(kept, self.row, ABSENT), first, 1)
        )

    def by_length(self, shortest: int, longest: int) -> Iterator["Paragraphs"]:
        """Groups padded to `shortest` sentences, to 4 times that and so on, up to `longest`.

        One long paragraph then costs a compilation, and does not slow all the others.
        """
        length, below, width = self.present.sum(axis=1), 0, shortest
        row = np.pad(self.row, ((0, 0), (0, longest - self.row.shape[1])), constant_values=ABSENT)
        while below < longest:
            if (fits := (below < length) & (length <= width)).any():
                yield Paragraphs(self.split, row[fits, :width])
            below, width = width, 4 * width
