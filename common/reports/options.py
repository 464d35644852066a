"""What a user can ask of a report, beyond its folders."""

import argparse
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from common.scoring.metrics import Protocol


@dataclasses.dataclass(frozen=True)
class Options:
    """Each field is the flag of that name; docs/report.md describes them."""

    files: Sequence[Path] = ()  # The prediction files among the paths.
    rows: Mapping[str, Sequence[Path]] = dataclasses.field(default_factory=dict)
    annotations: Sequence[Path] = ()
    baselines: Sequence[str] = ()
    metric: str | None = None
    protocol: Protocol | None = None  # By default, that of a table's paper if it has one, or ours.
    rules: bool = False
    columns: Sequence[str] = ()
    caption: str | None = None
    label: str = "tab:comparison"
    charts: Sequence[str] = ()
    out: Path | None = None
    competitors: bool = False
    parameters: bool = False
    latex_caption: str | None = None
    queries: Sequence[int | str] = ()
    figure_width: float = 3.25  # Inches. It is a column's in most two-column papers.
    allow_missing: bool = False
    fields: str = ""
    in_seconds: bool = False


DEFAULT_OPTIONS = Options()
CHART_FORMATS = ("pdf", "svg")
FIGURE = "queries"  # The name of the files that show `Options.queries`.
FIGURE_INCHES = (2.5, 20)  # The least and the most of `Options.figure_width`.
_TABLE_FLAGS = {
    "competitors": "add the other methods of the paper's main table, on its benchmark",
    "rules": "add the no-video rules, which a report's page always has",
    "parameters": "add each model's count of trained parameters",
}


def add_table_flags(add: Callable[..., object]) -> None:
    """Those that a report and a sweep share."""
    for name, meaning in _TABLE_FLAGS.items():
        add(f"--{name}", action="store_true", help=meaning)


def table_flags(flags: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(flags, name) for name in _TABLE_FLAGS}
