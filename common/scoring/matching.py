"""Pairs a prediction file with its annotations, checks that it answers them, and scores it."""

import collections
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from common.data.annotations import highlights
from common.data.annotations.examples import FAR_DURATIONS, FAR_SECONDS
from common.data.faults import brief
from common.data.ids import composed, video_key
from common.data.plausibility import FEWEST, SPARE_ROWS
from common.data.text.words import split_words
from common.data.types import Example, durations
from common.errors import InputError
from common.messages import log
from common.scoring.metrics import MOST_WINDOWS, Metrics, Protocol, score_ranking
from common.scoring.predictions import Prediction, padded
from common.scoring.saliency import highlight_metrics

OTHER_SENTENCE = (
    "If rows were sorted or removed since, --fields=qid= matches them by vid and query. If the "
    "sentences were reworded on purpose, leave query out of the predictions"
)
MOST_FPS = 60
MANY = 20  # So many scores do not all lie between their window's end and the video's by chance.

Pair = tuple[Example, Prediction]


class Match(NamedTuple):
    """A prediction file against some annotations. `pairs` is in the annotations' order."""

    examples: Sequence[Example]
    has_qids: bool  # Otherwise `extra` has the lines' places.
    pairs: list[Pair]
    missing: list[int | str]  # The qids that only the annotations have.
    extra: list[int | str]  # Those that only the file has.
    other_video: list[Pair]  # The pairs that disagree on the video.
    other_sentence: list[Pair]  # Of the rest, those that disagree on the sentence.
    reworded: list[Pair]  # Those that differ less, as by a prompt around the sentence or a typo.


def add_file_flags(add: Callable[..., object]) -> None:
    """They are the same in every command that reads predictions."""
    add("--allow_missing", action="store_true", help="count a query with no prediction as a miss")
    add("--in_seconds", action="store_true", help="score windows that look like another unit")
    add("--fields", default="", help="the files' names for our fields, as vid=vid_name,query=desc")


def match_predictions(
    predictions: Mapping[int | str, Prediction], examples: Sequence[Example]
) -> Match:
    """By qid, whichever form its accents have; or, in a file with none, by video and sentence."""
    qids = {example.qid for example in examples}
    if has_qids := all(line.has_qids for line in predictions.values()):
        unanswered = {composed(str(qid)): qid for qid in qids - predictions.keys()}
        by_qid = {
            qid if qid in qids else unanswered.pop(composed(str(qid)), qid): line
            for qid, line in predictions.items()
        }
    else:
        by_qid = _by_sentence(list(predictions.values()), examples)
    pairs = [(example, by_qid[example.qid]) for example in examples if example.qid in by_qid]
    missing = [example.qid for example in examples if example.qid not in by_qid]
    extra = [qid for qid in by_qid if qid not in qids]
    match = Match(examples, has_qids, pairs, missing, extra, [], [], [])
    sentences: set[tuple[str, ...]] = set()
    for example, line in pairs:
        if not _may_be_of(line, example.vid):
            match.other_video.append((example, line))
        elif line.query not in (None, example.query):
            sentences = sentences or {_sentence(e.vid, e.query) for e in examples}
            ours, theirs = (_sentence(example.vid, x or "") for x in (example.query, line.query))
            if ours != theirs:
                is_other = theirs in sentences or not _share_most(ours[1:], theirs[1:])
                (match.other_sentence if is_other else match.reworded).append((example, line))
    return match


def _by_sentence(
    lines: Sequence[Prediction], examples: Sequence[Example]
) -> dict[int | str, Prediction]:
    """Where a video has a sentence several times, its lines answer them in turn."""
    waiting = collections.defaultdict(list)
    for example in examples:
        waiting[_sentence(example.vid, example.query)].append(example)
    by_qid: dict[int | str, Prediction] = {}
    for line in lines:
        alike = waiting[_sentence(line.vid or "", line.query or "")]
        if found := next((example for example in alike if _may_be_of(line, example.vid)), None):
            alike.remove(found)
        by_qid[found.qid if found else line.where.partition(", ")[2]] = line
    return by_qid


def _sentence(vid: str, query: str) -> tuple[str, ...]:
    return _path_of(vid)[-1], *split_words(query)


def _share_most(words: Sequence[str], others: Sequence[str]) -> bool:
    return 2 * len(set(words) & set(others)) > min(len(set(words)), len(set(others)))


def _path_of(vid: str) -> list[str]:
    """Its folders, and its name without ActivityNet's prefix."""
    *folders, name = video_key(vid).split("/")
    return [*folders, name.removeprefix("v_")]


def _may_be_of(line: Prediction, vid: str) -> bool:
    """Either may have folders that the other leaves out."""
    if not line.vid or line.vid == vid:
        return True
    return all(a == b for a, b in zip(_path_of(line.vid)[::-1], _path_of(vid)[::-1], strict=False))


def score_match(
    path: Path, match: Match, protocol: Protocol, in_seconds: bool = False
) -> tuple[Float[np.ndarray, "examples ranks 2"], Metrics]:
    """The file's windows and its metrics. A query with no line is a miss.

    The highlight metrics need each rated line's saliency, and are all that a file of it has.
    """
    _warn_of_wording(path, "are worded otherwise than", match.reworded)
    advice = ". If these are, --in_seconds scores them"
    _check_times(path, match.pairs, in_seconds or _is_a_runs_own(path), advice)
    lines = {example.qid: line for example, line in match.pairs}
    ranked = [lines[e.qid].windows[:MOST_WINDOWS] if e.qid in lines else () for e in match.examples]
    flat = np.reshape([window for windows in ranked for window in windows], (-1, 2))
    seconds = padded(flat, list(map(len, ranked)), MOST_WINDOWS)
    rated = sum(bool(example.ratings) for example in match.examples)
    if has_windows(match):
        start, end = seconds[:, 0].T
        if empty := int(np.sum(start.clip(0) >= end)) - len(match.missing):
            log.warning(f"{path}: first windows absent, reversed or empty: {empty:,}")
        metrics = score_ranking(seconds, match.examples, protocol)
    else:
        metrics = {"count": rated}
    return seconds, metrics | _highlights(path, [x for x in match.pairs if x[0].ratings], rated)


def has_windows(match: Match) -> bool:
    return all(line.has_windows for _, line in match.pairs)


def _highlights(path: Path, pairs: Sequence[Pair], rated: int) -> Metrics:
    clips = [line.saliency for _, line in pairs if line.saliency is not None]
    if len(clips) < len(pairs):
        return {}
    examples = [example for example, _ in pairs]
    counts = [highlights.clip_count(example.duration) for example in examples]
    if unlike := sum(abs(len(x) - n) > SPARE_ROWS for x, n in zip(clips, counts, strict=True)):
        log.warning(
            f"warning: {path}: lines that do not have one saliency score for each two seconds of "
            f"their video: {unlike:,}"
        )
    return {
        name: x * (len(pairs) / rated) for name, x in highlight_metrics(clips, examples).items()
    }


def warn_of_doubts(path: Path, match: Match) -> None:
    """For a file that is trained on, and that a stored run may already have begun with."""
    _warn_of_wording(path, "are other sentences than", match.other_sentence)
    _warn_of_wording(path, "are worded otherwise than", match.reworded)
    try:
        _check_times(path, match.pairs)
    except InputError as error:
        log.warning(f"warning: {error}")


def _warn_of_wording(path: Path, how: str, pairs: Sequence[Pair]) -> None:
    if pairs:
        example, line = pairs[0]
        log.warning(
            f"warning: {path}: queries that {how} in the annotations: {len(pairs):,}, such as "
            f"{brief(line.query)} for {brief(example.query)}"
        )


def _is_a_runs_own(path: Path) -> bool:
    """A run writes its results and each split's truth beside its predictions."""
    named = re.fullmatch(r"predictions_(.+?)(_stage\d+)?\.jsonl", path.name)
    if not named:
        return False
    return all(path.with_name(x).exists() for x in ("results.json", f"truth_{named[1]}.jsonl"))


def _check_times(
    path: Path, pairs: Sequence[Pair], in_seconds: bool = False, advice: str = ""
) -> None:
    """Refuses a file in another unit, whose scores would pass for a poor model's."""
    if not (pairs := [pair for pair in pairs if pair[1].windows]):
        return
    examples = [example for example, _ in pairs]
    first, lengths = np.array([line.windows[0] for _, line in pairs]), durations(examples)
    far = first.max(axis=1) > FAR_DURATIONS * lengths + FAR_SECONDS
    doubt, is_sure = _other_unit(pairs, first, lengths, 2 * far.sum() > len(far))
    place = pairs[shown := far.argmax()][1].where.rpartition(", ")[2]
    if doubt and not in_seconds:
        text = (
            f"{path}: {doubt}. At {place} the first window is {first[shown, 0]:g} to "
            f"{first[shown, 1]:g}, in a video of {lengths[shown]:g} s. A window is "
            "[start, end, score], in seconds"
        )
        if is_sure and len(pairs) >= FEWEST:
            raise InputError(text + advice)
        log.warning(f"warning: {text}")
    elif far.any():
        log.warning(
            f"{path}: first windows far beyond their video: {far.sum():,}, first at {place}"
        )


def _other_unit(
    pairs: Sequence[Pair],
    first: Float[np.ndarray, "lines 2"],
    lengths: Float[np.ndarray, "lines"],
    most_are_far: bool,
) -> tuple[str, bool]:
    """What the first windows look like, if not like seconds, and whether that is near certain."""
    if most_are_far:
        unit = "hundredths of the video, or frames" if first.max() <= 100 else "frames"
        unit = "milliseconds" if np.median(first.max(axis=1) / lengths) > MOST_FPS else unit
        return f"most windows are far beyond their video, and look like {unit}", True
    # With no label, a moment may end anywhere.
    ends = np.array([np.max([*np.ravel(e.windows), *e.points] or e.duration) for e, _ in pairs])
    if 0 < first.max() < 1.5 and np.median(ends) > 2:
        doubt = "no time is much above 1, so the windows look like fractions of the video"
        return doubt, np.median(lengths) > 10
    third = np.array([line.first_score for _, line in pairs], float)  # NaN with no score.
    may_be_end = (first[:, 1] < third) & (third <= FAR_DURATIONS * lengths + FAR_SECONDS)
    may_be_score = np.abs(first[:, 0]).max() <= 1 or len(pairs) >= MANY
    if may_be_end.all() and may_be_score and np.ptp(third) and np.ptp(first[:, 1]):
        return "the windows look like [score, start, end]", True
    if 90 <= first.max() <= 100 and np.sum(ends > 110) >= MANY:
        return "no time is above 100, so the windows look like hundredths of the video", False
    return "", False
