"""Answers on standard output: a table for a person, or lines for a program."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from common.inference import display
from common.inference.answers import Answer
from common.messages import log
from common.reports.escaping import printable

HEADER = ("rank", "video", "moment", "presence", "is it there?", "score")
NUMBERS = ("rank", "presence", "score")


def is_wanted(chosen: str | None) -> bool:
    """By --format, or else by whether the output is a terminal."""
    return chosen == "table" if chosen else sys.stdout.isatty()


def render(rankings: Sequence[Sequence[Answer]]) -> str:
    """Each ranking is one query's answers, best first. A row is a moment."""
    blocks = [
        [row for rank, answer in enumerate(ranking, 1) for row in _rows(rank, answer)]
        for ranking in rankings
    ]
    columns = zip(*(row for block in blocks for row in block), strict=True)
    widths = [max(map(cell_len, column)) for column in columns]

    def aligned(row: Sequence[str]) -> str:
        cells = []
        for name, width, cell in zip(HEADER, widths, row, strict=True):
            if width:  # A column with nothing in it is left out.
                gap = " " * (max(width, len(name)) - cell_len(cell))
                cells.append(gap + cell if name in NUMBERS else cell + gap)
        return "  ".join(["", *cells]).rstrip()

    lines: list[str] = []
    for ranking, block in zip(rankings, blocks, strict=True):
        header = [] if lines else [HEADER]
        lines += [_as_text(ranking[0].example.query), *map(aligned, [*header, *block]), ""]
    return "\n".join(lines)


def _rows(rank: int, answer: Answer) -> Iterator[Sequence[str]]:
    video = answer.example
    first, *others = display.moments_of(answer)
    yield (
        str(rank),
        _as_text(video.vid),
        display.times(first, video.duration),
        display.presence(answer),
        display.VERDICTS[answer.present],
        display.score(answer),
    )
    for moment in others:
        times = display.times(moment, video.duration)
        yield "", "", times, display.presence(answer, moment), "", display.score(answer, moment)


def _as_text(text: str) -> str:
    """A letter that the terminal's encoding lacks is given by its code."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).strip().encode(encoding, "backslashreplace").decode(encoding)


def show(text: str) -> bool:
    """Prints it. False where the reader has just gone, as after `| head`."""
    try:
        print(text, flush=True)
    except BrokenPipeError:  # Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    return True


def show_notes(answers: Sequence[Answer], has_table: bool, is_from_frames: bool) -> None:
    """Once, after all of a command's answers."""
    if has_table:
        width = min(shutil.get_terminal_size().columns, 100)
        show(textwrap.fill(" ".join(display.notes(answers)), width))
    if is_from_frames:
        log.info(display.NO_SOUND)
