"""Our figures, with their spread, beside the papers' where the data is theirs."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from common.paths import refuse_urls
from common.reports.options import DEFAULT_OPTIONS, Options
from common.reports.papers.benchmarks import BENCHMARKS, paper_of, protocol_for_comparing
from common.reports.render_latex import as_latex
from common.reports.render_text import as_text
from common.reports.runs import COMPLETE, Trial, read_folders, read_run
from common.reports.tables import Table, left_out, make_tables


def summary(folders: Sequence[Path], options: Options = DEFAULT_OPTIONS) -> str:
    """The comparison of work directories and sweep folders, as text without a final newline."""
    trials = read_folders(folders)
    return as_text(_tables(trials, options), left_out(trials))


def in_latex(folders: Sequence[Path], options: Options = DEFAULT_OPTIONS) -> str:
    """What a report of them has as comparison.tex."""
    trials = read_folders(folders)
    return as_latex(make_tables(trials, options, options.rules), left_out(trials), options)


def after_run(folder: Path) -> str:
    """The comparison for a run that has just ended on a paper's benchmark, and "" for any other.

    That includes a folder of results alone, as an evaluation writes for other data.
    """
    refuse_urls({"folder": folder})
    if not (folder / "config.json").exists():
        return ""
    run = read_run(folder)
    if (paper_of(run), run.data_name) not in BENCHMARKS:
        return ""
    tables = _tables(read_folders([folder]))
    return as_text([table for table in tables if table.rows[0].paper], [])


def _tables(trials: Sequence[Trial], options: Options = DEFAULT_OPTIONS) -> list[Table]:
    runs = [trial.run for trial in trials if trial.run and trial.state == COMPLETE]
    scoring = options.protocol or protocol_for_comparing(runs)
    return make_tables(trials, dataclasses.replace(options, protocol=scoring), options.rules)


def print_after_run(folder: Path) -> None:
    if beside_the_paper := after_run(folder):
        print(f"\n{beside_the_paper}", flush=True)
