"""A group is what one row of a table shows: some seeds' scores, and their answers to each query."""

import abc
import collections
import dataclasses
import itertools
import os
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from common.data.further_tests import is_further_test
from common.reports import uncertainty
from common.reports.queries import AnsweredQueries, cached_method, read_queries, read_truth
from common.reports.runs import COMPLETE, SavedRun, SavedSweep, Trial
from common.runs import migrations
from common.scoring.metrics import Metrics, selection_score

Intervals = dict[str, tuple[float, float]]


class Score(NamedTuple):
    mean: float
    spread: float | None  # The sample standard deviation over seeds, where there are several.


def mean_score(results: list[Metrics], metric: str) -> Score | None:
    """None unless every seed has it."""
    if not results or not all(metric in seed for seed in results):
        return None
    values = [seed[metric] for seed in results]
    return Score(statistics.fmean(values), statistics.stdev(values) if values[1:] else None)


class SeedGroup(abc.ABC):
    """Our own runs of one experiment, some prediction files, or a rule that sees no video."""

    label: str
    lacks_seeds = False
    is_rule = False
    is_named = False  # By the user.

    @property
    @abc.abstractmethod
    def splits(self) -> list[str]:
        """Those that it was scored on: val, test, then the other test splits."""

    @property
    @abc.abstractmethod
    def paths(self) -> set[Path]:
        """The folders or files that it was read from, resolved."""

    @abc.abstractmethod
    def results(self, split: str) -> list[Metrics]:
        """Each seed's; none on a split that is not one of `splits`."""

    @abc.abstractmethod
    def answers(self, split: str) -> list[AnsweredQueries]:
        """Each seed's; none where any is lacking."""

    @property
    def parameters(self) -> int | None:
        """How many its model trains, where that is known."""
        return None

    @property
    def sweep_row(self) -> str:
        """The name of its row in a sweep, if it has one."""
        return ""

    def featured(self, split: str) -> AnsweredQueries | None:
        """The answers of the one seed that timelines show."""
        return next(iter(self.answers(split)), None)

    @property
    def split(self) -> str:
        """The split to report."""
        return next((split for split in self.splits if split != "val"), "val")

    @property
    def val_score(self) -> float:
        return statistics.fmean(map(selection_score, self.results("val")))

    def score(self, split: str, metric: str) -> Score | None:
        return mean_score(self.results(split), metric)

    @property
    def queries(self) -> list[AnsweredQueries]:
        return self.answers(self.split)

    @property
    def intervals(self) -> Intervals:
        return self.intervals_on(self.split)

    @cached_method
    def intervals_on(self, split: str) -> Intervals:
        """For each metric of the first window, of its mean over the seeds."""
        if not (answers := self.answers(split)):
            return {}
        seeds = [queries.scores() for queries in answers]
        means = np.mean([list(seed.values()) for seed in seeds], axis=0)
        bounds = uncertainty.intervals(means, answers[0].annotations.video)
        return dict(zip(seeds[0], bounds, strict=False))

    @cached_method
    def by_query(self, split: str, metric: str) -> Float[np.ndarray, "seeds examples"] | None:
        """Each query's part in the metric, in the order of the qids."""
        answers = self.answers(split) if self.score(split, metric) else []
        seeds = [q.scores() if metric in q.scores() else q.ranking_scores() for q in answers]
        if not seeds or metric not in seeds[0]:
            return None
        scores = np.array([seed[metric] for seed in seeds])
        return scores[:, answers[0].annotations.by_qid]


@dataclasses.dataclass(eq=False)
class PredictionGroup(SeedGroup):
    """Predictions that no run of ours gave. `note` says where they are from."""

    label: str
    note: str = ""
    is_rule: bool = False
    is_named: bool = False
    files: set[Path] = dataclasses.field(default_factory=set)
    seeds: dict[str, list[tuple[AnsweredQueries, Metrics]]] = dataclasses.field(
        default_factory=dict
    )

    def add(self, split: str, queries: AnsweredQueries, results: Metrics) -> None:
        self.seeds.setdefault(split, []).append((queries, results))

    @property
    def splits(self) -> list[str]:
        return sorted(self.seeds, key=lambda split: (split != "val", split))

    @property
    def paths(self) -> set[Path]:
        return self.files

    def results(self, split: str) -> list[Metrics]:
        return [results for _, results in self.seeds.get(split, [])]

    def answers(self, split: str) -> list[AnsweredQueries]:
        return [queries for queries, _ in self.seeds.get(split, [])]


@dataclasses.dataclass(eq=False)
class RunGroup(SeedGroup):
    """One experiment. `runs` has one finished run for each seed among its `trials`."""

    trials: list[Trial]
    runs: list[SavedRun]
    label: str = ""
    lacks_seeds: bool = False
    choice: str = ""  # Of a sweep's tuned row: which setting this is, and of how many.
    # In a sweep: the fields that tell it from the others of its row, as the sweep wrote them.
    setting: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def trial(self) -> Trial:
        return self.trials[0]

    @property
    def run(self) -> SavedRun:
        """The seed that is best on val."""
        return max(self.runs, key=lambda run: run.val_score)

    @property
    def val_score(self) -> float:
        return statistics.fmean(run.val_score for run in self.runs)

    @property
    def sweep_row(self) -> str:
        return self.trial.row

    @property
    def sweeps(self) -> list[SavedSweep]:
        """Those that have any of its trials."""
        return list(dict.fromkeys(trial.sweep for trial in self.trials if trial.sweep))

    @property
    def code(self) -> set[str | None]:
        """The versions of the model's code that trained its seeds."""
        return migrations.code_versions(each for run in self.runs for each in run.code)

    @property
    def parameters(self) -> int | None:
        return next((run.parameters for run in self.runs if run.parameters is not None), None)

    @property
    def splits(self) -> list[str]:
        return [name for name in self.runs[0].results if all(name in r.results for r in self.runs)]

    @property
    def paths(self) -> set[Path]:
        return {trial.run.folder.resolve() for trial in self.trials if trial.run}

    def results(self, split: str) -> list[Metrics]:
        return [run.results[split] for run in self.runs] if split in self.splits else []

    @property
    def stages(self) -> list[int]:
        """Empty where training had only one."""
        return sorted({stage for run in self.runs if run.other_stages for stage in run.stages})

    def stage_results(self, stage: int, split: str) -> list[Metrics]:
        return [run.stages.get(stage, run.results).get(split, {}) for run in self.runs]

    @cached_method
    def answers(self, split: str) -> list[AnsweredQueries]:
        """None unless every seed has the same queries."""
        runs = self.runs if split in self.splits else []
        found = [q for r in runs if (q := read_queries(r.folder, split, protocol=r.protocol))]
        is_whole = len(found) == len(runs) and all(q.examples == found[0].examples for q in found)
        return found if is_whole else []

    def featured(self, split: str) -> AnsweredQueries | None:
        answers = self.answers(split)
        return answers[self.runs.index(self.run)] if answers else None


def run_groups(groups: Sequence[SeedGroup]) -> list[RunGroup]:
    """Those that are our own runs."""
    return [group for group in groups if isinstance(group, RunGroup)]


def group_trials(trials: Sequence[Trial]) -> list[list[RunGroup]]:
    """The complete trials, in one list for each set of queries, with the best on val first.

    A sweep's point that lacks some of its seeds comes last: those that failed or were pruned were
    likely its worst. Of a tuned row, only the first point is kept.
    """
    groups = _by_experiment(trials)
    stopped = {trial.point for trial in trials if trial.sweep and trial.state != COMPLETE}
    for group in groups:
        if sweep := group.trial.sweep:
            group.setting = _setting(group.trial, trials)
            is_alone = all(trial.sweep == sweep for trial in trials)
            group.label = _label_in_sweep(group, "" if is_alone else sweep.name) or sweep.name
        else:
            group.label = _own_label(group, trials)
        group.lacks_seeds = group.trial.point in stopped
    tables = [_best_of_tuned_rows(sorted(alike, key=rank_order)) for alike in _by_queries(groups)]
    for table in tables:
        _tell_sweeps_apart(table)
    return tables


def rank_order(group: SeedGroup) -> tuple[bool, float]:
    return group.lacks_seeds, -group.val_score


def _by_experiment(trials: Sequence[Trial]) -> list[RunGroup]:
    """Runs with one config and data are one group, unless their sweeps are rivals."""
    groups: list[RunGroup] = []
    by_config: dict[tuple, list[RunGroup]] = collections.defaultdict(list)
    rivals = _rival_sweeps(trials)
    for trial in trials:
        if trial.state == COMPLETE and (run := trial.run):
            published = trial.sweep.published if trial.sweep else ""
            key = published, trial.row, run.fingerprint, tuple(sorted(run.settings.items()))
            joinable = (g for g in by_config[key] if rivals[trial.sweep].isdisjoint(g.sweeps))
            if not (group := next((g for g in joinable if _has_same_tests(run, g)), None)):
                by_config[key].append(group := RunGroup([], []))
                groups.append(group)
            group.trials.append(trial)
            # Counting a seed twice would shrink the spread.
            if all(other.config["seed"] != run.config["seed"] for other in group.runs):
                group.runs.append(run)
    return groups


def _has_same_tests(run: SavedRun, group: RunGroup) -> bool:
    """A fingerprint leaves out the further test splits, whose files may have been others."""
    for split in filter(is_further_test, run.results):
        other = next((each for each in group.runs if split in each.results), run)
        ours, theirs = (read_truth(each.folder, split) for each in (run, other))
        if ours and theirs and ours.digest != theirs.digest:
            return False
    return True


def _rival_sweeps(trials: Sequence[Trial]) -> dict[SavedSweep | None, set[SavedSweep]]:
    """For each sweep, those that do not merely add seeds to it or cross it at some points.

    A rival varies the same fields with some of the same seeds, or has other code for a recipe.
    """
    runs: dict[SavedSweep, list[SavedRun]] = collections.defaultdict(list)
    for trial in trials:
        if trial.sweep and trial.run:
            runs[trial.sweep].append(trial.run)
    rivals: dict[SavedSweep | None, set[SavedSweep]] = collections.defaultdict(set)
    for one, other in itertools.permutations(runs, 2):
        seeds, other_seeds = ({run.config["seed"] for run in runs[x]} for x in (one, other))
        is_repeated = set(one.fields) == set(other.fields) and bool(seeds & other_seeds)
        if is_repeated or _have_other_code(runs[one], runs[other]):
            rivals[one].add(other)
    return rivals


def _have_other_code(ours: Sequence[SavedRun], theirs: Sequence[SavedRun]) -> bool:
    """As far as it was recorded."""

    def code(runs: Sequence[SavedRun], recipe: str) -> set[str | None]:
        return {x for run in runs if run.config["recipe"] == recipe for x in run.code if x}

    recipes = {run.config["recipe"] for run in ours}
    pairs = [(code(ours, recipe), code(theirs, recipe)) for recipe in recipes]
    return any(a and b and a != b and len(migrations.code_versions(a | b)) > 1 for a, b in pairs)


def _by_queries(groups: Sequence[RunGroup]) -> list[list[RunGroup]]:
    """Scores can be ranked only against scores on the same queries.

    A row may lack one of a table's further test splits.
    """
    alike: list[tuple[dict[str, object], list[RunGroup]]] = []
    for group in groups:
        own = _split_keys(group)
        for keys, members in alike:
            if all(keys[split] == own[split] for split in keys.keys() & own.keys()):
                keys |= own
                members.append(group)
                break
        else:
            alike.append((own, [group]))
    return [members for _, members in alike]


def _split_keys(group: RunGroup) -> dict[str, object]:
    """For each split, what is equal where its queries are. The empty name is for the whole set."""
    run = group.runs[0]
    keys: dict[str, object] = {"": (group.split, run.synthetic)}
    for split in group.splits:
        truth = read_truth(run.folder, split)
        keys[split] = truth.digest if truth else run.fingerprint, run.results[split]["count"]
    return keys


def _best_of_tuned_rows(ranked: Sequence[RunGroup]) -> list[RunGroup]:
    rivals: dict[object, list[RunGroup]] = {}
    for group in ranked:
        sweep = group.trial.sweep
        key = (sweep, group.trial.row) if sweep and sweep.tuned else group
        rivals.setdefault(key, []).append(group)
    for best, *others in rivals.values():
        if (sweep := best.trial.sweep) and sweep.tuned:
            fields = [_field(best, name) for name in sweep.tuned_in(best.trial.row)]
            count = f"the best on val of {len(others) + 1} settings" if others else "one setting"
            best.choice = ": ".join(filter(None, [count, ", ".join(fields)]))
    return [own[0] for own in rivals.values()]


def _field(group: RunGroup, name: str) -> str:
    """As its runs have it, so a multiple of the base's value is worked out."""
    value = group.runs[0].config.get(name, group.trial.values[name])
    return f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"


def _own_label(group: RunGroup, trials: Sequence[Trial]) -> str:
    """The folders' names, as a pattern where one fits them and no others."""
    evaluation = group.run.evaluation
    ending = f"/{evaluation}" if evaluation else ""
    names = [trial.name for trial in group.trials]
    shared = os.path.commonprefix([name.removesuffix(ending) for name in names])
    peers = [t.name for t in trials if (t.run.evaluation if t.run else "") == evaluation]
    fits = shared and sum(name.startswith(shared) for name in peers) == len(names)
    return f"{shared}*{ending}" if fits and names[1:] else ", ".join(names)


def _setting(trial: Trial, trials: Sequence[Trial]) -> dict[str, str]:
    """Its values of the fields that neither its row nor tuning settles."""
    if trial.sweep and trial.sweep.tuned:
        return {}
    peers = [peer for peer in trials if (peer.sweep, peer.row) == (trial.sweep, trial.row)]
    return {
        field: text
        for field, text in trial.values.items()
        if not trial.row or any(peer.values.get(field) != text for peer in peers)
    }


def _label_in_sweep(group: RunGroup, sweep_name: str) -> str:
    parts = [group.sweep_row, *(_field(group, field) for field in group.setting)]
    return ": ".join(filter(None, [sweep_name, ", ".join(filter(None, parts))]))


def _tell_sweeps_apart(groups: Sequence[RunGroup]) -> None:
    """Where two sweeps have a label in common, all their rows go by their folders."""
    owners: dict[str, set[SavedSweep | None]] = collections.defaultdict(set)
    for group in groups:
        owners[group.label].add(group.trial.sweep)
    clashing = {sweep for sweeps in owners.values() if len(sweeps) > 1 for sweep in sweeps}
    for group in groups:
        if (sweep := group.trial.sweep) and sweep in clashing:
            group.label = _label_in_sweep(group, sweep.title)
