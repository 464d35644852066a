"""The report: what goes on the page, and in the files beside it."""

from collections.abc import Sequence
from typing import Any

import jinja2

from common.reports import charts, formats, timelines
from common.reports.folders import COMPLETE, Trial
from common.reports.grids import sweep_charts
from common.reports.groups import Group
from common.reports.tables import METRICS, Table, left_out, make_tables

PAGE = "report.html"
MOST_GALLERIES = 3  # For each table.
MOST_FAILURES = 20


def render(trials: Sequence[Trial]) -> dict[str, str]:
    """The text of each file of the report, by its name."""
    tables, remarks = make_tables(trials), left_out(trials)
    exports = {
        "comparison.csv": formats.as_csv(tables),
        "comparison.md": formats.as_markdown(tables, remarks),
        "comparison.tex": formats.as_latex(tables, remarks),
    }
    stopped = [trial for trial in trials if trial.state != COMPLETE]
    with charts.styled():
        sections = [_section(table, trials) for table in tables]
        # Those named on the command line come before a sweep's.
        logged = sorted(stopped, key=lambda trial: trial.sweep is not None)
        named = [(_named(t), [t.run]) for t in logged if t.run and t.run.log]
        stopped_curves = charts.curves(named[: len(charts.COLOURS)])
    failures: dict[str, list[Trial]] = {}
    for trial in stopped:
        if trial.error:
            failures.setdefault(trial.error, []).append(trial)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("common.reports", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["line"] = formats.printable
    page = environment.get_template("page.html.jinja").render(
        names=list(dict.fromkeys(t.sweep.name if t.sweep else t.name for t in trials)),
        synthetic=any(trial.run and trial.run.synthetic for trial in trials),
        sections=sections,
        remarks=remarks,
        stopped_curves=stopped_curves,
        failures=list(failures.items()),
        most_failures=MOST_FAILURES,
        exports=exports if tables else {},
    )
    return {PAGE: page, **exports}


def _named(trial: Trial) -> str:
    return f"{trial.name} ({trial.state})"


def _section(table: Table, trials: Sequence[Trial]) -> dict[str, Any]:
    drawn = table.ranked[: len(charts.COLOURS)]
    accuracy = charts.accuracy(drawn)
    pictures = [
        *sweep_charts(table, trials),
        charts.curves([(g.label, [g.run, *(r for r in g.runs if r is not g.run)]) for g in drawn]),
        accuracy,
    ]
    # A sweep is shown by its best row, and separate runs each by their own.
    featured: dict[object, Group] = {}
    for group in table.ranked:
        featured.setdefault(group.trial.sweep or group, group)
    return {
        "table": table,
        "grid": formats.grid(table),
        "drawn": len(drawn),
        "charts": [chart for chart in pictures if chart],
        "has_accuracy": accuracy is not None,
        "galleries": [
            {"group": group, "gallery": gallery, "stages": _stages(group)}
            for group in list(featured.values())[:MOST_GALLERIES]
            if (gallery := timelines.gallery(group.run, table.split))
        ],
    }


def _stages(group: Group) -> list[tuple[str, dict[str, float]]]:
    """The featured run's scores after each stage, where it had two."""
    run, split = group.run, group.split
    if split not in run.first_stage or run.first_stage == run.results:
        return []
    return [
        (f"stage {stage}", {name: scores[split][name] for name in METRICS if name in scores[split]})
        for stage, scores in enumerate((run.first_stage, run.results), 1)
    ]
