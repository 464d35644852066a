"""Compares runs, sweeps and prediction files, in one self-contained report.html.

cotel report runs/tacos runs/second
cotel report runs/seed* prvg.jsonl --baseline=prvg
cotel report runs/baseline runs/ours --queries=1042,val:7
cotel report --annotations=test.jsonl --row Ours ours*.jsonl --row PRVG prvg*.jsonl
"""

import argparse
import dataclasses
import os
import sys
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from common.errors import InputError, reported
from common.flags import Parser
from common.messages import log, show_messages
from common.paths import refuse_urls
from common.reports.options import (
    CHART_FORMATS,
    DEFAULT_OPTIONS,
    FIGURE,
    FIGURE_INCHES,
    Options,
    add_table_flags,
)
from common.reports.render_latex import COLUMNS
from common.reports.runs import read_folders
from common.reports.tables import METRICS, RANKING_METRICS
from common.runtime import files
from common.scoring.matching import add_file_flags
from common.scoring.metrics import add_protocol_flags, protocol_of


def write_report(folders: Sequence[Path], options: Options = DEFAULT_OPTIONS) -> Path:
    """Writes the page, with comparison.csv, .md and .tex beside it, and returns its path.

    `folders` may also hold prediction files.
    """
    from common.reports import page  # It imports matplotlib, which --help need not wait for.

    least, most = FIGURE_INCHES
    if not least <= options.figure_width <= most:
        raise InputError(f"--figure_width is in inches, and must be from {least} to {most}")
    named = [path for paths in options.rows.values() for path in paths]
    refuse_urls({"PATH": [*folders, *options.files], "--row": named, "--out": options.out})
    refuse_urls({"--annotations": options.annotations, "--baseline": options.baselines})
    if sweeps := [path for path in named if _is_a_sweep(path)]:
        raise InputError(f"{sweeps[0]} is a sweep, which has its own rows; give it without --row")
    baselines = [str(_path(x)) if _has_rows(_path(x)) else x for x in options.baselines]
    paths = [*map(Path, folders), *named, *filter(_has_rows, map(Path, baselines))]
    if not paths:
        raise InputError("a work directory, a sweep or a prediction file is required")
    lone = [path for path in paths if _is_file(path)]
    folders = [path for path in paths if not _is_file(path)]
    options = dataclasses.replace(options, files=[*options.files, *lone], baselines=baselines)
    contents = page.render(read_folders(folders) if folders else [], options)
    home = options.out or (folders[0] if folders else lone[0].parent)
    for name, content in contents.items():
        try:
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            with files.replacing(home / name) as file:
                file.write(content.encode() if isinstance(content, str) else content)
        except OSError as error:
            raise InputError(f"cannot write {home / name}: {error.strerror}") from error
    if options.queries:
        log.info("The figure is in %s", home / f"{FIGURE}.pdf")
    return home / page.PAGE


def _is_file(path: Path) -> bool:
    return os.access(path, os.F_OK) and not path.is_dir()


def _is_a_sweep(path: Path) -> bool:
    return os.access(path / "sweep.json", os.F_OK)


def _has_rows(path: Path) -> bool:
    """A baseline that is given by its path need not be named twice."""
    return _is_a_row(path) or _is_a_sweep(path)


def _is_a_row(path: Path) -> bool:
    return os.access(path / "results.json", os.F_OK) or (".json" in path.suffix and _is_file(path))


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111, as Path's raises for a name like "~x".


def main(argv: Sequence[str] | None = None) -> None:
    show_messages()
    with reported():
        flags = _parser().parse_intermixed_args(sys.argv[1:] if argv is None else argv)
        rows: dict[str, list[Path]] = {}
        for name, *paths in flags.row:
            # Without a name, the first seed would be taken for it and be lost.
            is_a_seed = _is_a_row(_path(name)) and name not in paths
            if not paths or not name.strip() or is_a_seed:
                raise InputError(f"--row needs a name and then its files or folders, not {name!r}")
            rows.setdefault(name, []).extend(map(_path, paths))
        fields = {field.name for field in dataclasses.fields(Options)}
        chosen = {name: value for name, value in vars(flags).items() if name in fields}
        is_other = flags.unclipped or flags.strict
        if is_other and flags.our_protocol:
            raise InputError(
                "--our_protocol is neither --unclipped nor --strict; give one or the other"
            )
        protocol = protocol_of(flags) if is_other or flags.our_protocol else None
        print(write_report(flags.paths, Options(rows=rows, protocol=protocol, **chosen)))


def _parser() -> Parser:
    description, examples = (__doc__ or "\n\n").split("\n\n")
    examples = "".join(f"\n  {line}" for line in examples.splitlines())
    parser = Parser("cotel report", description, f"examples:{examples}")
    add = parser.add_argument
    what = "a work directory, an eval-* folder, a sweep or a prediction file"
    add("paths", metavar="PATH", nargs="*", type=_path, help=what)
    add(
        "--row",
        metavar=("NAME", "PATH"),
        nargs="+",
        action="append",
        default=[],
        help="names one row, whose seeds are these files or work directories",
    )
    add(
        "--annotations",
        metavar="FILE",
        type=_path,
        action="append",
        default=[],
        help="the truth, for prediction files that no run here shares a split with",
    )
    add(
        "--baseline",
        dest="baselines",
        metavar="ROW",
        action="append",
        default=[],
        help="the name or path of the row or sweep that the others are compared with",
    )
    add(
        "--metric",
        metavar="NAME",
        choices=(*METRICS, *RANKING_METRICS),
        help="of the differences, such as R1@0.5 or mAP (default: mIoU)",
    )
    add_file_flags(add)
    add_protocol_flags(add)
    add("--our_protocol", action="store_true", help="score by our default even beside a paper")
    add = parser.add_argument_group("output").add_argument
    add("--out", metavar="DIR", type=_path, help="default: the first folder, or the first file's")
    add("--charts", type=_some_of(CHART_FORMATS), default=(), help="pdf, svg or pdf,svg")
    add_table_flags(add)
    add(
        "--columns",
        type=_some_of(COLUMNS),
        default=(),
        help="of the LaTeX table, such as R1@0.5,R1@0.7,mIoU,difference,p",
    )
    add("--caption", help="of the LaTeX table, as plain text")
    add("--latex_caption", metavar="LATEX", help="in place of --caption, written as it is")
    add("--label", default=DEFAULT_OPTIONS.label, help="of the LaTeX table")
    add(
        "--queries",
        metavar="QIDS",
        action="append",
        default=[],
        help=f"draws their truth and answers in {FIGURE}.pdf, such as 12,40 or val:7",
    )
    add(
        "--figure_width",
        metavar="INCHES",
        type=float,
        default=DEFAULT_OPTIONS.figure_width,
        help=f"of {FIGURE}.pdf (default: %(default)s, a paper's column)",
    )
    return parser


def _some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = list(dict.fromkeys(name.strip() for name in text.split(",")))
        if unknown := [name for name in names if name not in choices]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(choices)}")
        return names

    return parse


if __name__ == "__main__":
    main()
