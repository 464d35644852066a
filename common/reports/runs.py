"""Reads what runs left, finished or not: work directories, their evaluations, and sweeps."""

import contextlib
import csv
import dataclasses
import functools
import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from common.config import flatten
from common.errors import InputError
from common.fields import RESULT_NEUTRAL_FIELDS, check_version
from common.paths import refuse_urls
from common.runs import migrations
from common.runs.migrations import FACTS
from common.runs.results import DATA_FILE, EXPORTED_FILE, MODEL_FILE, is_scored_split
from common.scoring.metrics import DEFAULT_PROTOCOL, Metrics, Protocol, selection_score

EVALUATION = "eval-"  # How the folders begin that an evaluation makes in a work directory.
COMPLETE = "complete"
_REQUIRED_FIELDS = {
    "method": str,
    "data.name": str,
    "data.root": str,
    "seed": int,
    "train.epochs": int,
    "train.batch_size": int,
}


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Whatever is wrong with a file becomes one message that names it."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except KeyError as error:
        raise InputError(f"{path} is damaged or not one of ours: it lacks {error}") from error
    except (ValueError, TypeError, AttributeError, IndexError, EOFError, RecursionError) as error:
        raise InputError(f"{path} is damaged or not one of ours: {error}") from error


def read_versioned(path: Path) -> dict[str, Any]:
    """config.json or sweep.json."""
    with reading(path):
        record = json.loads(path.read_text(encoding="utf-8-sig"))
        check_version(record, path)
    return record


@dataclasses.dataclass(frozen=True, eq=False)
class SavedRun:
    folder: Path
    config: dict[str, Any]  # By dotted name.
    fingerprint: str
    feature_dim: int
    text_dim: int | None
    results: dict[str, Metrics]  # By split; empty before the run's end.
    first_stage: dict[str, Metrics]
    recipe: migrations.RecipeInfo = migrations.RecipeInfo("")
    # A hash for each version of the model's code that trained it; None where it was not recorded.
    code: frozenset[str | None] = frozenset([None])
    stage: int = 1  # The one that `results` are of.
    other_stages: dict[int, dict[str, Metrics]] = dataclasses.field(default_factory=dict)
    protocol: Protocol = DEFAULT_PROTOCOL
    # Of an evaluation: what other data is called, and the run's score on its own val, if known.
    data_title: str = ""
    own_val_score: float = 0.0

    @property
    def val_score(self) -> float:
        """A set with only test splits chooses nothing, so there the run's own val stands in."""
        return selection_score(self.results["val"]) if "val" in self.results else self.own_val_score

    @property
    def stages(self) -> dict[int, dict[str, Metrics]]:
        """Each stage's results, in order."""
        return dict(sorted((self.other_stages | {self.stage: self.results}).items()))

    def stage_suffix(self, stage: int) -> str:
        """What the names of that stage's files end with."""
        return "" if stage == self.stage else f"stage{stage}"

    @property
    def evaluation(self) -> str:
        """Its folder's name, where it is another evaluation of a run."""
        return self.config.get("evaluation", "")

    @property
    def method(self) -> str:
        return self.config["method"]

    @property
    def data_name(self) -> str:
        return self.config["data.name"]

    @property
    def synthetic(self) -> bool:
        return self.data_name == "demo"

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """What can change a result. A run from before a field existed equals one that leaves it."""
        return {
            name: value
            for name, value in self.config.items()
            if name != "seed" and name not in RESULT_NEUTRAL_FIELDS and self.recipe.reads(name)
            if (name, value) not in migrations.ADDED_FIELDS.items()
        }

    @functools.cached_property
    def parameters(self) -> int | None:
        """How many were trained. Earlier releases did not record it."""
        with reading(path := self.folder / MODEL_FILE):
            if not path.exists():
                return None
            count = json.loads(path.read_text(encoding="utf-8-sig"))["parameters"]
            if type(count) is not int or count < 0:
                raise ValueError(f"parameters is {count!r}, not a count")
        return count

    @functools.cached_property
    def log(self) -> list[dict[str, float]]:
        """The lines of metrics.jsonl, without a last one that a kill cut off."""
        path = self.folder / "metrics.jsonl"
        with reading(path):
            texts = path.read_bytes().splitlines() if path.exists() else []
            lines = [json.loads(text) for text in texts[:-1] if text.strip()]
            with contextlib.suppress(ValueError):
                lines += map(json.loads, texts[-1:])
            return [
                {"step": line["step"], "epoch": line["epoch"]} | _numbers(line) for line in lines
            ]

    @property
    def validations(self) -> list[dict[str, float]]:
        return [line for line in self.log if "val_count" in line]

    @property
    def steps_per_epoch(self) -> int | None:
        return next((int(line["step"]) for line in self.validations if line["epoch"] == 1), None)

    @property
    def finished(self) -> bool:
        """A run that is given more epochs holds the shorter run's results until its next step."""
        if not self.results or not self.log:
            return bool(self.results)
        last, limit = self.log[-1], self.config.get("train.max_steps", 0)
        at_limit = bool(limit) and last["step"] >= limit * last.get("stage", 1)
        return "val_count" in last and (at_limit or last["epoch"] >= self.config["train.epochs"])


@dataclasses.dataclass(frozen=True)
class SavedSweep:
    """What a report needs of sweep.json."""

    folder: Path
    name: str
    fields: tuple[str, ...]
    rows: tuple[str, ...]
    published: str
    full_row: str = ""  # Of an ablation: the row that the others take something from.
    tuned: tuple[tuple[str, str], ...] = ()  # A row, and a field in which it is at its best on val.
    by_folder: str = ""  # The end of its path, where another sweep of the report has its name.

    @property
    def title(self) -> str:
        """No other sweep of the report has it. `name` is that of the sweep's file."""
        return self.by_folder or self.name

    def tuned_in(self, row: str) -> list[str]:
        return [field for name, field in self.tuned if name == row]


@dataclasses.dataclass(frozen=True)
class Trial:
    """A sweep's trial, or a run on its own. One that is complete has a `run` with results."""

    name: str
    state: str
    run: SavedRun | None
    sweep: SavedSweep | None = None
    row: str = ""
    values: dict[str, str] = dataclasses.field(default_factory=dict)  # The sweep's, as written.
    error: str = ""

    @property
    def point(self) -> tuple:
        """What the seeds of one setting in a sweep have in common."""
        return self.sweep, self.row, tuple(self.values.values())


def read_folders(folders: Sequence[Path]) -> list[Trial]:
    """A folder that is named twice, or also belongs to a named sweep, is read once."""
    if not folders:
        raise InputError("name at least one work directory or sweep folder")
    refuse_urls({"a run's folder": folders})
    found = [folder for named in folders for folder in _with_scores(Path(named))]
    unique = {os.path.realpath(folder): folder for folder in found}
    sweeps, lone = [], []
    for folder in unique.values():
        if os.access(folder / "sweep.json", os.F_OK):
            sweeps.append(_read_sweep(folder))
        elif os.access(folder / "config.json", os.F_OK) or _is_evaluation(folder):
            lone.append(folder)
        else:
            exists = os.access(folder, os.F_OK)
            cause = "has no config.json or sweep.json" if exists else "does not exist"
            raise InputError(f"{folder} {cause}; give work directories or sweep folders")
    trials = [trial for sweep in _told_apart(sweeps) for trial in _read_trials(sweep)]
    swept = {trial.run.folder.resolve() for trial in trials if trial.run}
    lone = [folder for folder in lone if folder.resolve() not in swept]
    names = list(map(_short_name, lone))
    for folder, name in zip(lone, names, strict=True):
        run = read_evaluation(folder) if _is_evaluation(folder) else read_run(folder)
        name = name if names.count(name) == 1 else str(folder)
        trials.append(Trial(name, COMPLETE if run.finished else "unfinished", run))
    return trials


def _with_scores(folder: Path) -> list[Path]:
    """`folder` or, for an exported model that was only scored on other data, its eval-* folders."""
    is_exported = os.access(folder / EXPORTED_FILE, os.F_OK)
    if not is_exported or os.access(folder / "results.json", os.F_OK):
        return [folder]
    return sorted(path.parent for path in folder.glob(f"{EVALUATION}*/results.json")) or [folder]


def _short_name(folder: Path) -> str:
    """An evaluation's begins with its run's."""
    parts = folder.resolve().parts
    return "/".join(parts[-2:] if _is_evaluation(folder) else parts[-1:])


def _is_evaluation(folder: Path) -> bool:
    named = folder.resolve().name.startswith(EVALUATION)
    return named and folder.is_dir() and not os.access(folder / "config.json", os.F_OK)


def read_run(folder: Path) -> SavedRun:
    path = folder / "config.json"
    record = read_versioned(path)
    with reading(path):
        fields = flatten({name: value for name, value in record.items() if name not in FACTS})
        config = {name: record[name] for name in ("method", "seed", "recipe")} | fields
        config |= migrations.implied(config)
        hash(tuple(config.values()))  # Runs are grouped by these, so a list among them is damage.
        for name, kind in _REQUIRED_FIELDS.items():
            if not isinstance(config[name], kind):
                raise ValueError(f"{name} is {config[name]!r}")
        recipe = migrations.recipe_info(record)
        history = record.get("history") or [{"code": None}]
        code = frozenset(entry["code"] for entry in history)
        texts = recipe.title, *recipe.unread, *(code - {None})
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("its recipe_info or history has other values than text")
        facts = str(record["data_fingerprint"]), int(record["feature_dim"]), record["text_dim"]
    return _with_results(SavedRun(folder, config, *facts, {}, {}, recipe, code))


def read_evaluation(folder: Path) -> SavedRun:
    """An eval-* folder, which has the config of the work directory that holds it."""
    name, home = folder.resolve().name, folder.resolve().parent
    if not (home / "config.json").exists() or not (folder / "results.json").exists():
        raise InputError(
            f"{folder} needs its results.json, and the config.json of its run in the folder above"
        )
    run = read_run(home)
    config = run.config | {"evaluation": name}
    run = dataclasses.replace(run, folder=folder, config=config, own_val_score=run.val_score)
    if other_data := re.match(EVALUATION + r"([0-9a-f]{12})\b", name):
        run = _on_other_data(run, other_data[1])
    return _with_results(run)


def _on_other_data(run: SavedRun, fingerprint: str) -> SavedRun:
    """Earlier releases did not record which data it was."""
    title, name = f"other data ({fingerprint})", run.data_name if run.synthetic else "custom"
    with reading(path := run.folder / DATA_FILE):
        if path.exists():
            saved = json.loads(path.read_text(encoding="utf-8-sig"))
            title, name = str(saved["title"]), str(saved["name"])
    config = run.config | {"data.root": title, "data.name": name}
    return dataclasses.replace(run, config=config, fingerprint=fingerprint, data_title=title)


def _with_results(run: SavedRun) -> SavedRun:
    path = run.folder / "results.json"
    with reading(path):
        if not path.exists():
            return run
        results = json.loads(path.read_text(encoding="utf-8-sig"))
        final = _scored(results)
        if not final or ("val" not in final and not run.evaluation):
            raise ValueError("it has no score on val")
        numbers = [int(found[1]) for key in results if (found := re.fullmatch(r"stage(\d+)", key))]
        stages = {number: _scored(results[f"stage{number}"]) for number in numbers}
        last = 1 if stages == {1: final} else max(stages, default=0) + 1
        stage = int(results.get("stage", last))
        protocol = Protocol(**results.get("protocol", {}))
    others = {number: scores for number, scores in stages.items() if number != stage}
    return dataclasses.replace(
        run,
        results=final,
        first_stage=stages.get(1, {}),
        stage=stage,
        other_stages=others,
        protocol=protocol,
    )


def _scored(results: dict[str, Any]) -> dict[str, Metrics]:
    """The splits that had labels to score against: val, test, then the other test splits."""
    splits = [split for split in results if is_scored_split(split) and results[split]["count"]]
    splits.sort(key=lambda split: (split != "val", split))
    for split in splits:
        selection_score(results[split])  # Raises where there is none.
    return {split: _numbers(results[split]) for split in splits}


def _numbers(fields: dict[str, Any]) -> dict[str, float]:
    for name, value in fields.items():
        if not isinstance(value, int | float) or not math.isfinite(value):
            raise ValueError(f"{name} is {value!r}, not a number")
    return fields


def _read_sweep(folder: Path) -> SavedSweep:
    record = read_versioned(folder / "sweep.json")
    with reading(folder / "sweep.json"):
        return SavedSweep(
            folder.resolve(),
            str(record["name"]),
            tuple(str(field) for field in record["fields"] if field != "seed"),
            tuple(map(str, record.get("rows") or ())),
            str(record.get("published") or ""),
            _full_row(record),
            tuple((str(row), str(field)) for row, field in record.get("tuned") or ()),
        )


def _told_apart(sweeps: Sequence[SavedSweep]) -> Iterator[SavedSweep]:
    """Those from files of one name get as much of their folder's path as no other sweep has."""
    for sweep in sweeps:
        others = [other for other in sweeps if other is not sweep]
        if all(other.name != sweep.name for other in others):
            yield sweep
            continue
        taken = {end for other in others for end in _ends(other.folder)}
        taken |= {other.name for other in others} - {sweep.name}
        yield dataclasses.replace(
            sweep, by_folder=next(end for end in _ends(sweep.folder) if end not in taken)
        )


def _ends(folder: Path) -> list[str]:
    """From its name to its whole path."""
    return [str(Path(*folder.parts[start:])) for start in reversed(range(len(folder.parts)))]


def _read_trials(sweep: SavedSweep) -> list[Trial]:
    not_started = [Trial(sweep.title, "not started", None, sweep)]
    path = sweep.folder / "trials.csv"
    with reading(path):
        if not path.exists():
            return not_started
        with path.open(encoding="utf-8-sig", newline="") as file:
            try:
                lines = list(csv.DictReader(file, restval=""))
            except csv.Error as error:
                raise ValueError(error) from error
        trials = [_read_trial(sweep, line) for line in lines]
    return trials or not_started


def _full_row(record: dict[str, Any]) -> str:
    """A paper's ablation ends with it. In any other, it is the row that changes nothing."""
    if record.get("tuned"):  # Its rows are rival methods.
        return ""
    if record.get("published"):
        return str((record.get("rows") or [""])[-1])
    base, points = record.get("base", {}), record.get("points", ())
    return next((str(row) for row, values in points if values.items() <= base.items()), "")


def _read_trial(sweep: SavedSweep, line: dict[str, str]) -> Trial:
    """One trial's missing or damaged files do not cost the report of the others."""
    state, error, run = line["state"].lower(), line.get("error", ""), None
    try:
        found = read_run(sweep.folder / line["workdir"])
        if not found.finished and state == COMPLETE:
            state = "unfinished"
        run = found
    except InputError as fault:
        if state == COMPLETE:
            state, error = "unreadable", str(fault)
    row = line.get("row", "")
    # trials.csv puts an apostrophe before a name such as "+ intra", which a spreadsheet would run.
    row = row if row in sweep.rows else row.removeprefix("'")
    values = {field: line.get(field, "") for field in sweep.fields}
    return Trial(f"{sweep.title}, trial {line['trial']}", state, run, sweep, row, values, error)
