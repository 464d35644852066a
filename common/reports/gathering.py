"""Gathers runs, prediction files and rules into the sets of groups that answer the same queries."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from common import spans
from common.data.faults import brief
from common.data.ids import video_key
from common.data.types import durations
from common.errors import InputError
from common.reports.groups import PredictionGroup, RunGroup, SeedGroup, group_trials, run_groups
from common.reports.options import Options
from common.reports.papers import benchmarks
from common.reports.queries import Annotations, AnsweredQueries, read_truth, rescored
from common.reports.runs import SavedRun, Trial, reading
from common.scoring import baselines, matching, metrics, predictions
from common.scoring.matching import Match
from common.scoring.metrics import DEFAULT_PROTOCOL, Protocol

NAMED = 5  # The qids that a refusal gives of each fault.
RULE_PREFIX = "no video: "
ORDER = f"The {baselines.BY_PLACE} uses the sentences' order, which only models of paragraphs get."
WORDS = (
    f"The rule by the {baselines.BY_WORDS} was fitted on each training sentence's span, or else "
    "its point, with two settings chosen on val."
)


@dataclasses.dataclass(eq=False)
class Comparison:
    """What becomes one table: the data's name, each split's annotations if known, and groups."""

    data: str
    truth: dict[str, Annotations]
    groups: list[SeedGroup]
    protocol: Protocol


def gather(trials: Sequence[Trial], options: Options, with_rules: bool) -> list[Comparison]:
    grouped = group_trials(trials)
    for groups in grouped:
        _rename(groups, options.rows)
    of_runs = [_of_runs(groups, options.protocol) for groups in grouped]
    comparisons = list(of_runs)
    for path in options.annotations:
        truth = Annotations(predictions.read_annotations(path, fields=options.fields))
        known = {split.digest for each in comparisons for split in each.truth.values()}
        if truth.digest not in known:
            name = "/".join(path.resolve().parts[-2:])
            protocol = options.protocol or DEFAULT_PROTOCOL
            comparisons.append(Comparison(name, {"test": truth}, [], protocol))
    taken = {group.label for groups in grouped for group in groups}
    for name, paths in _file_rows(options, taken).items():
        _add_files(comparisons, name, paths, options)
    if with_rules:
        for comparison in of_runs:
            _add_rules(comparison)
    return [comparison for comparison in comparisons if comparison.groups]


def _rename(groups: Sequence[RunGroup], rows: Mapping[str, Sequence[Path]]) -> None:
    for name, paths in rows.items():
        resolved = {path.resolve() for path in paths}
        named = [group for group in groups if group.paths & resolved]
        if named[1:]:
            raise InputError(
                f"--row {name!r} has {named[0].label} and {named[1].label}, which differ in more "
                "than the seed"
            )
        for group in named:
            group.label, group.is_named = name, True


def _of_runs(groups: Sequence[RunGroup], protocol: Protocol | None) -> Comparison:
    """Scores them all by one protocol."""
    protocol = protocol or _usual_protocol([run for group in groups for run in group.runs])
    for group in groups:
        group.runs = [rescored(run, protocol) for run in group.runs]
    truth: dict[str, Annotations] = {}
    # A model of paragraphs has the sentences in the order that one no-video rule needs.
    for group in sorted(groups, key=lambda group: not group.run.recipe.reads_paragraphs):
        for split in group.splits:
            if split not in truth and (examples := read_truth(group.run.folder, split)):
                truth[split] = examples
    named = min((group.run for group in groups), key=lambda run: bool(run.evaluation))
    return Comparison(benchmarks.data_title(named), truth, list(groups), protocol)


def _usual_protocol(runs: Sequence[SavedRun]) -> Protocol:
    """Evaluations that share another protocol keep it. Otherwise it is their paper's."""
    saved = {run.protocol for run in runs}
    if len(saved) == 1 and DEFAULT_PROTOCOL not in saved:
        return saved.pop()
    return benchmarks.protocol_for_comparing(runs)


def _file_rows(options: Options, taken: set[str]) -> dict[str, list[Path]]:
    """A file on its own is named by its stem, or by its path where another row has that name."""
    named = {}
    for name, paths in options.rows.items():
        unique = {path.resolve(): path for path in paths if not path.is_dir()}
        named[name] = list(unique.values())
    in_rows = {path.resolve() for paths in named.values() for path in paths}
    lone = {path.resolve(): path for path in options.files if path.resolve() not in in_rows}
    names = [*taken, *named, *(path.stem for path in lone.values())]
    unnamed = {p.stem if names.count(p.stem) == 1 else str(p): [p] for p in lone.values()}
    return unnamed | named


def _add_files(
    comparisons: Sequence[Comparison], name: str, paths: Sequence[Path], options: Options
) -> None:
    """The files on one split are the row's seeds there. Other data sets get a row of that name."""
    groups: dict[Comparison, PredictionGroup] = {}
    is_named = name in options.rows
    for path in paths:
        for comparison, split, match in _places(path, comparisons, options):
            group = groups.setdefault(comparison, PredictionGroup(name, is_named=is_named))
            group.files.add(path.resolve())
            truth, protocol = comparison.truth[split], comparison.protocol
            group.add(split, *_scored(path, match, truth, protocol, options.in_seconds))
            if match.missing:
                group.note = (
                    f"{group.note} {name} has no prediction in {path.name} for "
                    f"{len(match.missing):,} of {len(match.examples):,} {split} queries, which "
                    "count as misses."
                ).lstrip()
    for comparison, group in groups.items():
        comparison.groups.append(group)


def _scored(
    path: Path, match: Match, examples: Annotations, protocol: Protocol, in_seconds: bool
) -> tuple[AnsweredQueries, metrics.Metrics]:
    seconds, results = matching.score_match(path, match, protocol, in_seconds)
    return AnsweredQueries(examples, seconds[:, 0], None, protocol, lambda: seconds), results


class _Place(NamedTuple):
    """A split that a prediction file may answer."""

    comparison: Comparison
    split: str
    match: Match

    def __str__(self) -> str:
        count = len(self.comparison.truth[self.split])
        return f"{count:,} {self.split} queries of {self.comparison.data}"

    @property
    def videos(self) -> dict[int | str, str]:
        return {e.qid: video_key(e.vid) for e in self.comparison.truth[self.split]}

    @property
    def agreeing(self) -> int:
        match = self.match
        return len(match.pairs) - len(match.other_video) - len(match.other_sentence)

    @property
    def faults(self) -> int:
        return len(self.match.examples) - self.agreeing + len(self.match.extra)

    @property
    def only_lacks_some(self) -> bool:
        return bool(self.match.pairs) and self.faults == len(self.match.missing)


def _places(path: Path, comparisons: Sequence[Comparison], options: Options) -> list[_Place]:
    """In each comparison, at most one split. Raises InputError where there is none."""
    lines = predictions.read_predictions(path, options.fields)
    places = [
        _Place(comparison, split, matching.match_predictions(lines, comparison.truth[split]))
        for comparison in comparisons
        for split in sorted(comparison.truth, key=lambda split: (split == "val", split))
    ]
    if not places:
        raise InputError(
            f"{path} has nothing to be scored against: give a finished run with its truth files, "
            "or --annotations=FILE"
        )
    exact = [place for place in places if not place.faults]
    if not exact and options.allow_missing:
        exact = [place for place in places if place.only_lacks_some]
    if not exact:
        nearest = max(places, key=lambda place: (place.agreeing, -place.faults))
        advice = ". --allow_missing counts each as a miss" if nearest.only_lacks_some else ""
        advice += f". {matching.OTHER_SENTENCE}" if nearest.match.other_sentence else ""
        raise InputError(
            f"{path} must answer exactly the queries of one split. Of the {nearest}, "
            f"{_faults(nearest.match)}{advice}"
        )
    first: dict[Comparison, _Place] = {}
    for place in exact:
        if place is not exact[0] and place.videos != exact[0].videos:
            raise InputError(
                f"{path} has the qids of both the {exact[0]} and the {place}; "
                "give each line its vid"
            )
        first.setdefault(place.comparison, place)
    return list(first.values())


def _faults(match: Match) -> str:
    def counted(qids: Sequence[int | str]) -> str:
        named = ", ".join(map(brief, qids[:NAMED]))
        return f"{len(qids):,} (qid {named}{', ...' if qids[NAMED:] else ''})"

    kinds: dict[str, Sequence[int | str]] = {
        "it misses": match.missing,
        "it adds": list(map(str, match.extra)),
        "it names another video for": [example.qid for example, _ in match.other_video],
        "it has another sentence for": [example.qid for example, _ in match.other_sentence],
    }
    return "; ".join(f"{kind} {counted(qids)}" for kind, qids in kinds.items() if qids)


def _add_rules(comparison: Comparison) -> None:
    """The rules that see no video, unless there is nothing but a test split to fit them on."""
    runs = [run for group in run_groups(comparison.groups) for run in group.runs]
    val, protocol = comparison.truth.get("val"), comparison.protocol
    if rules := _saved_rules(runs):
        source = "train's spans, or val's where train has none"
    elif val is not None and val.has_span.any():
        rules = baselines.NoVideo.fit(val)
        source = f"val's spans, as no run here has {baselines.FILE}"
    else:
        return
    fitted = f"The no-video rules were fitted on {source}. {ORDER}"
    groups: dict[str, PredictionGroup] = {}
    for split, examples in comparison.truth.items():
        for name, fractions in rules.windows(examples).items():
            note = WORDS if name == baselines.BY_WORDS else fitted
            group = groups.setdefault(name, PredictionGroup(RULE_PREFIX + name, note, is_rule=True))
            seconds = spans.fraction_to_seconds(fractions, durations(examples)[:, None])
            results = metrics.score(seconds[:, None], examples.truth(protocol), protocol=protocol)
            if results["count"]:
                group.add(split, AnsweredQueries(examples, seconds, None, protocol), results)
    comparison.groups.extend(groups.values())


def _saved_rules(runs: Sequence[SavedRun]) -> baselines.NoVideo | None:
    """The first run's. If it is too old to have the rule by words, a later run gives that."""
    rules: baselines.NoVideo | None = None
    for run in sorted(runs, key=lambda run: not run.recipe.reads_paragraphs):
        with reading(path := run.folder / baselines.FILE):
            if path.exists():
                saved = baselines.NoVideo.from_saved(
                    json.loads(path.read_text(encoding="utf-8-sig"))
                )
                rules = (rules or saved)._replace(by_words=saved.by_words)
                if rules.by_words:
                    break
    return rules
