"""Plots accuracy against labelling cost, from a sweep of configs/sweeps/ccl_label_cost.py.

python -m benchmarks.label_cost SWEEP_DIR --out=label-cost.png
"""

import argparse
import collections
import csv
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from common.errors import InputError, reported

POINTS_FOR_A_SPAN = 6
COLUMNS = ("data.labelled_share", "data.point_share", "test_mIoU")

Scores = dict[tuple[float, float], list[float]]  # By the shares of videos with spans and points.


def read_scores(folder: Path) -> Scores:
    scores = collections.defaultdict(list)
    try:
        with (folder / "trials.csv").open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                if row["state"] == "complete":
                    spans, points, score = (float(row[name]) for name in COLUMNS)
                    scores[spans, points].append(score)
    except (OSError, KeyError, ValueError) as error:
        raise InputError(
            f"{folder} needs a trials.csv with {', '.join(COLUMNS)}: {error}"
        ) from None
    return scores


def cost(spans: float, points: float) -> float:
    """In points for each training sentence."""
    return POINTS_FOR_A_SPAN * spans + min(points, 1 - spans)


def draw(scores: Scores) -> Figure:
    lines = collections.defaultdict(list)
    for (spans, points), found in sorted(scores.items()):
        name = f"spans for {spans:.0%} of the videos, and points" if points else "spans only"
        spread = np.std(found, ddof=1) if len(found) > 1 else 0
        lines[name].append((cost(spans, points), np.mean(found), spread))
    figure = Figure((6, 3.6), dpi=130, layout="constrained")
    axes = figure.subplots()
    for name, marks in lines.items():
        axes.errorbar(*np.array(marks, float).T, marker="o", capsize=3, label=name)
    axes.set(xscale="log", ylabel="test mIoU")
    axes.set_xlabel(f"cost in points for each sentence, where a span is {POINTS_FOR_A_SPAN} points")
    axes.set_xticks([0.3, 0.5, 1, 2, 3, 6], ["0.3", "0.5", "1", "2", "3", "6"])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    flags = parser.parse_args()
    draw(read_scores(flags.sweep)).savefig(flags.out)


if __name__ == "__main__":
    with reported():
        main()
