"""Draws answers along their video's timeline."""

import math
import os
import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from common import spans
from common.errors import InputError
from common.inference import display
from common.inference.answers import Answer
from common.reports import drawing
from common.reports.drawing import COLOURS, WIDTH, styled
from common.reports.escaping import printable
from common.runtime import files
from common.video.stills import Stills

FORMATS = (".png", ".jpg", ".jpeg", ".svg", ".pdf")
MOST_QUERIES = 64
STRIP_FRAMES, MOMENT_FRAMES = 10, 3
LANE_INCHES = 1.35
GREY = "#5b6673"  # Of an answer that is probably not there.
TICK_SECONDS, MOST_TICKS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800), 10


def check(path: Path, queries: int) -> None:
    """What can be known before the video is read."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"the plot {path} must end in one of {', '.join(FORMATS)}")
    if not os.access(path.parent, os.W_OK) or path.is_dir():
        raise InputError(f"cannot write the plot {path}; it must be a file in a writable folder")
    if not 1 <= queries <= MOST_QUERIES:
        raise InputError(f"a plot shows from 1 to {MOST_QUERIES} queries, not {queries:,}")


def save_timeline(path: Path, answers: Sequence[Answer], stills: Stills | None) -> None:
    check(path, len(answers))
    kind = path.suffix[1:].lower()
    try:
        with styled(str(path), kind == "svg"), files.replacing(path) as file:
            timeline(answers, stills).savefig(file, format=kind, dpi=130)
    except OSError as error:
        raise InputError(f"cannot write the plot {path}: {error.strerror}") from None


def timeline(answers: Sequence[Answer], stills: Stills | None) -> Figure:
    """A lane for each query. Frames run above the lanes, and each moment's are beside its lane."""
    video, first_lane = answers[0].example, 1 if stills else 0
    rows, widths = first_lane + len(answers), [3, 1] if stills else [3]
    figure = Figure((WIDTH, 1.1 + LANE_INCHES * rows), layout="constrained")
    figure.suptitle(printable(video.vid), x=0.01, ha="left", fontweight="bold")
    grid = figure.add_gridspec(rows, len(widths), width_ratios=widths)
    if stills:
        _frames(figure.add_subplot(grid[0, 0]), stills, _within(0, video.duration, STRIP_FRAMES))
    scale = display.Scale.of(answers)
    for row, answer in enumerate(answers, first_lane):
        lane = figure.add_subplot(grid[row, 0])
        _lane(lane, answer, scale)
        if stills:
            _moment_frames(figure.add_subplot(grid[row, 1]), stills, answer)
    key = f"Filled: {scale.name}, on one scale for all queries. Boxes: moments."
    if any(scale.threshold(answer) is not None for answer in answers):
        key += " Dashed: the threshold."
    lines = [key, *textwrap.wrap(" ".join(display.notes(answers)), 120)]
    lane.set_xlabel("\n".join(lines), loc="left", fontsize=8, color=GREY)
    drawing.add_fallbacks(figure)
    return figure


def _lane(axes: Axes, answer: Answer, scale: display.Scale) -> None:
    duration, values = answer.example.duration, scale.values(answer)
    steps = spans.clips_to_fraction(np.arange(len(values) + 1), len(values))
    edges = spans.fraction_to_seconds(steps, duration)
    is_absent, moments = answer.present is False, display.moments_of(answer)
    fill, box = (GREY, GREY) if is_absent else COLOURS[:2]
    alpha = 0.3 if is_absent else 0.6
    axes.stairs(values, edges, baseline=scale.low, fill=True, color=fill, alpha=alpha)
    if (threshold := scale.threshold(answer)) is not None:
        axes.axhline(threshold, color="black", linestyle="--", linewidth=0.8)
    face, line = ("none", ":") if is_absent else ((box, 0.2), "-")
    for number, (start, end, _) in enumerate(moments, 1):
        axes.axvspan(start, end, facecolor=face, edgecolor=box, linestyle=line, linewidth=1.5)
        if moments[1:]:
            axes.text((start + end) / 2, scale.high, str(number), ha="center", va="top")
    step = next((x for x in TICK_SECONDS if duration <= MOST_TICKS * x), None)
    ticks = np.arange(0, duration, step or 3600 * math.ceil(duration / 3600 / MOST_TICKS))
    axes.set_xticks(ticks, [display.clock(tick, duration) for tick in ticks])
    axes.set(xlim=(0, duration), ylim=(scale.low, scale.high + 0.05 * (scale.high - scale.low)))

    query = textwrap.wrap(" ".join(answer.example.query.split()), 90, max_lines=1, placeholder="…")
    times = ", ".join(display.times(moment, duration) for moment in moments[:2])
    more = f" and {len(moments) - 2:,} more" if moments[2:] else ""
    parts = display.VERDICTS[answer.present], times + more, display.how_sure(answer)
    title = f"{printable(query[0])}\n{'  ·  '.join(filter(None, parts))}"
    axes.set_title(title, loc="left", color=GREY if is_absent else "black")


def _moment_frames(axes: Axes, stills: Stills, answer: Answer) -> None:
    """Several of a lone moment, or else one of each, under its number."""
    moments = display.moments_of(answer)
    count = 1 if moments[1:] else MOMENT_FRAMES
    seconds = [second for start, end, _ in moments for second in _within(start, end, count)]
    for number, cell in enumerate(_frames(axes, stills, seconds), 1):
        if answer.present is False:
            cell.images[0].set_alpha(0.5)
        if moments[1:]:
            cell.set_title(str(number), fontsize=8, pad=2)


def _within(start: float, end: float, count: int) -> list[float]:
    """The middle of each of `count` equal parts."""
    return [start + float(share) * (end - start) for share in spans.clip_centres(count)]


def _frames(axes: Axes, stills: Stills, seconds: Sequence[float]) -> list[Axes]:
    """Side by side, and not stretched."""
    axes.set_axis_off()
    cells, count = [], len(seconds)
    for place, second in enumerate(seconds):
        cells.append(cell := axes.inset_axes(((place + 0.02) / count, 0, 0.96 / count, 1)))
        cell.imshow(stills.at(second))
        cell.set_axis_off()
    return cells
