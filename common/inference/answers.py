"""What a model says of one query, in seconds."""

import dataclasses
import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from common.data.types import Example
from common.inference import moments
from common.inference.moments import Moment
from common.runs import results
from common.scoring.predictions import Located, prediction_lines


class Window(NamedTuple):
    start: float
    end: float
    score: float


@dataclasses.dataclass(frozen=True, eq=False)
class Answer:
    """Windows, best first, and how strongly each of the video's equal clips matches.

    `presence` is higher the likelier it is that the thing is in the video at all, and one model's
    compare between videos and queries. `present` is False below `threshold`, where the thing is
    probably not there. True says only that it may be, and None that the model has no threshold.
    `presence_from` is as `Predictor`'s, and `presences` are those of equal steps along the video.

    `moments` has each separate occurrence, from the highest presence down.
    """

    example: Example
    windows: tuple[Window, ...]
    saliency: Float[np.ndarray, "clips"] = dataclasses.field(repr=False)
    presence: float | None = None
    present: bool | None = None
    presence_from: str | None = None
    threshold: float | None = None
    presences: Float[np.ndarray, "steps"] | None = dataclasses.field(default=None, repr=False)
    moments: tuple[Moment, ...] = ()

    def with_presence(self, presence: float, threshold: float | None, source: str) -> Self:
        presence = round(presence, 5) if math.isfinite(presence) else 0.0
        present = None if threshold is None else presence >= threshold
        judged = dataclasses.replace(
            self, presence=presence, present=present, presence_from=source, threshold=threshold
        )
        return dataclasses.replace(judged, moments=judged._find_moments(presence))

    def _find_moments(self, presence: float) -> tuple[Moment, ...]:
        """Only the first may be below the threshold. Without `presences`, all have the video's."""
        if self.present is False or not self.windows:
            return tuple(Moment(start, end, presence) for start, end, _ in self.windows[:1])
        scores = np.nan_to_num(self.saliency if self.presences is None else self.presences)
        threshold = None if self.presences is None else self.threshold
        found = (
            x._replace(presence=presence if self.presences is None else round(x.presence, 5))
            for x in moments.find(np.array(self.windows), scores, self.example.duration, threshold)
        )
        first, *others = sorted(found, key=lambda moment: -moment.presence)
        return first, *(x for x in others if self.threshold is None or x.presence >= self.threshold)

    @property
    def line(self) -> str:
        """In the prediction format."""
        return self.line_with()

    def line_with(self, **more: Any) -> str:
        """The added fields come before the long lists, where a reader of the line sees them."""
        [line] = prediction_lines([self.example], np.array([self.windows]), self.saliency[None])
        fields = json.loads(line)
        first = {name: fields[name] for name in ("qid", "vid", "query")}
        if self.presence is not None:
            first |= {x: getattr(self, x) for x in ("presence", "present", "presence_from")}
            first["moments"] = self.moments
        return json.dumps(first | more | fields)


def answers_of(located: Located, examples: Sequence[Example]) -> list[Answer]:
    scored = results.with_scores(located, examples).tolist()
    return [
        Answer(example, tuple(Window(*w) for w in ranked if np.isfinite(w[2])), saliency)
        for example, ranked, saliency in zip(examples, scored, located.saliency, strict=True)
    ]
