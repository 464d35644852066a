"""What the table, the plot and the page share: their words, their times and their scale."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from common.inference.answers import Answer, Moment

# By `Answer.present`, which can rule a thing out but never shows that it is there.
VERDICTS = {False: "probably not there", True: "may be there", None: "cannot tell"}
NO_SOUND = "Sound is not used: the answers come from the frames alone."


def moments_of(answer: Answer) -> tuple[Moment, ...]:
    """An answer that was built without any has its best window."""
    return answer.moments or tuple(Moment(*window) for window in answer.windows[:1])


def clock(second: float, duration: float) -> str:
    """As m:ss, or as h:mm:ss in a video whose `duration` reaches an hour."""
    minutes, seconds = divmod(int(second), 60)
    if math.ceil(duration) < 3600:
        return f"{minutes}:{seconds:02}"
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def times(moment: Moment, duration: float) -> str:
    """The nearest whole seconds, at least one apart. Wider ones would make neighbours overlap."""
    start = min(round(moment.start), max(round(duration) - 1, 0))
    end = max(start + 1, min(round(moment.end), round(duration)))
    return f"{clock(start, duration)} to {clock(end, duration)}"


def presence(answer: Answer, moment: Moment | None = None) -> str:
    """The answer's, or one of its moments'. Empty where it would only repeat a window's score."""
    if answer.presence is None or answer.presence_from == "window":
        return ""
    return f"{moment.presence if moment and answer.moments else answer.presence:z.3f}"


def score(answer: Answer, moment: Moment | None = None) -> str:
    """That of the window which is `moment`, or the first moment; empty where it is no window.

    It is empty too where the thing is probably not there, as a score takes it to be.
    """
    spans = [each[:2] for each in ([moment] if moment else moments_of(answer)[:1])]
    scores = [window[2] for window in answer.windows if window[:2] in spans]
    return f"{scores[0]:z.2f}" if scores and answer.present is not False else ""


def how_sure(answer: Answer) -> str:
    figures = {"presence": presence(answer), "score": score(answer)}
    return ", ".join(f"{name} {figure}" for name, figure in figures.items() if figure)


def notes(answers: Sequence[Answer]) -> list[str]:
    """How to read the words and figures that these answers are shown with."""
    said, thresholds = [], {x.threshold for x in answers if x.threshold is not None}
    if any(answer.present is not None for answer in answers):
        level = f"{min(thresholds):z.3f}" if len(thresholds) == 1 else "the model's threshold"
        said.append(
            f"An answer's presence is its highest in the video. Below {level}, a thing is probably "
            "not there. That rules out only what is foreign to a video, so "
            f'"{VERDICTS[True]}" means just: not ruled out.'
        )
    if any(answer.present is None for answer in answers):
        said.append("This model cannot tell whether a thing is in a video at all.")
    if any(score(answer, moment) for answer in answers for moment in moments_of(answer)):
        said.append("The score is how sure the model is of the place, if the thing is there.")
    return said


class Scale(NamedTuple):
    """One for all the lanes that are drawn together, so that a weak answer looks weak."""

    low: float
    high: float
    is_presence: bool

    @classmethod
    def of(cls, answers: Sequence[Answer]) -> Self:
        """It includes 0. What is below a threshold stays in the lower half, even when alone."""
        unset = cls(0, 0, all(answer.presences is not None for answer in answers))
        thresholds = [x for answer in answers if (x := unset.threshold(answer)) is not None]
        values = np.concatenate([[0], thresholds, *map(unset.values, answers)])
        low = float(values.min())
        high = max([float(values.max()), *(2 * x - low for x in thresholds)])
        return unset._replace(low=low, high=high if high > low else low + 1)

    @property
    def name(self) -> str:
        return "presence" if self.is_presence else "each clip's match, if the thing is there"

    def values(self, answer: Answer) -> Float[np.ndarray, "steps"]:
        values = answer.presences if self.is_presence else answer.saliency
        return np.nan_to_num(np.asarray(values, float), posinf=0, neginf=0)

    def threshold(self, answer: Answer) -> float | None:
        return answer.threshold if self.is_presence else None
