"""The description of a set that `cotel check` prints."""

import collections
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from common.data.ids import video_key
from common.data.types import UNKNOWN, Dataset, Example, Split
from common.scoring import baselines
from common.scoring.metrics import Metrics

PERCENTILES = (10, 50, 90)
RATE, COLUMN = "rows a second", "column "


def describe(dataset: Dataset, windows_fraction: Float[np.ndarray, "proposals 2"] | None) -> str:
    """Counts, moment lengths, word coverage, shared videos, and the scores that bound a model's."""
    _, clips, dim = dataset.clips.shape  # A long video's sections are rows there too.
    videos = len({row for split in dataset.splits.values() for row in split.video.tolist()})
    splits = dataset.all_splits
    columns = {name: _facts(split, dataset.holding(name)) for name, split in splits.items()}
    sections = [
        f"Features: {videos:,} videos of {clips} clips, width {dim}, {dataset.clips.dtype} "
        f"({dataset.clips.nbytes / 1e6:,.1f} MB)\nText: {_text(dataset)}\n"
        f"Fingerprint: {dataset.fingerprint}",
        _table(columns),
        _shared(dataset),
    ]
    scored = {name: split for name, split in splits.items() if name != "train"}
    rules = baselines.NoVideo.of(dataset)
    scores = {name: rules.scores(split.examples) for name, split in scored.items() if rules}
    fitted = "train" if any(e.windows for e in dataset.splits["train"].examples) else "val"
    for rule, title in (
        (baselines.BY_WORDS, "a window from the sentence's words, fitted on train"),
        (baselines.FIXED, f"one fixed window, fitted on {fitted}"),
    ):
        own = {name: each[rule] for name, each in scores.items() if rule in each}
        needs = "training labels" if scores and not own else "spans"
        sections.append(_scores(f"No-video baseline: {title}", own, needs))
    if windows_fraction is not None:
        best = {n: baselines.ceiling(s.examples, windows_fraction) for n, s in scored.items()}
        sections.append(_scores(f"Ceiling: the best of {len(windows_fraction):,} proposals", best))
    return "\n\n".join(sections)


def _text(dataset: Dataset) -> str:
    words, vectors = dataset.lexicon.words, dataset.lexicon.vectors
    if vectors is None:
        return f"{len(words) - 2:,} words, with embeddings learned from scratch"
    kind = f"{len(words) - 2:,} word vectors" if words else "precomputed features"
    kind = "a pretrained encoder's states" if dataset.lexicon.encoder else kind
    return f"{kind} of width {vectors.shape[1]}"


def _facts(split: Split, dataset: Dataset) -> dict[str, str]:
    examples = split.examples
    paragraphs = collections.Counter((e.vid, e.paragraph_id) for e in examples)
    moments = [(end - start, e.duration) for e in examples for start, end in e.windows]
    lengths, durations = np.array([m for m in moments if m[0] > 0]).reshape(-1, 2).T
    shares, words = lengths / durations, np.count_nonzero(split.tokens, axis=1)
    more = {
        "  with several spans": sum(len(e.windows) > 1 for e in examples),
        "  with several points": sum(bool(e.later_points) for e in examples),
        "  with saliency labels": sum(bool(e.ratings) for e in examples),
    }
    counts = {
        "videos": len({e.vid for e in examples}),
        "sentences": len(examples),
        "  with a span": sum(bool(e.windows) for e in examples),
        "  with a point": sum(e.point is not None for e in examples),
        **{name: count for name, count in more.items() if count},
        "paragraphs": len(paragraphs),
        "  most sentences in one": max(paragraphs.values()),
        "moments shorter than a clip": np.sum(shares < 1 / dataset.clips.shape[1]),
    }
    videos = dict(zip(split.video.tolist(), (e.duration for e in examples), strict=True))
    seconds = np.array(list(videos.values()))
    spreads = {
        "video length, s": seconds,
        **_stored(dataset, list(videos), seconds),
        "moment length, s": lengths,
        "moment length, % of video": 100 * shares,
        "words in a query": words,
        **_columns(examples),
    }
    facts = {name: f"{count:,}" for name, count in counts.items()}
    facts[f"percentiles {' / '.join(map(str, PERCENTILES))} of"] = ""
    for name, values in spreads.items():
        spread = np.percentile(values, PERCENTILES) if len(values) else ()
        form = ".3g" if name.startswith((RATE, COLUMN)) else ".1f"
        facts[f"  {name}"] = " / ".join(f"{value:{form}}" for value in spread) or "-"
    facts["word coverage"] = f"{1 - np.sum(split.tokens == UNKNOWN) / words.sum():.1%}"
    return facts


def _columns(examples: Sequence[Example]) -> dict[str, Float[np.ndarray, "examples"]]:
    values = collections.defaultdict(list)
    for name, value in (column for example in examples for column in example.columns):
        values[COLUMN + name].append(value)
    return {name: np.array(each) for name, each in values.items()}


def _stored(
    dataset: Dataset, videos: list[int], seconds: Float[np.ndarray, "videos"]
) -> dict[str, Float[np.ndarray, "videos"]]:
    """Each kind of features' rows before resampling, and their rate."""
    if dataset.stored_rows is None:
        return {}
    kinds = dataset.stored_rows[videos].T
    spreads: dict[str, np.ndarray] = {}
    for number, rows in enumerate(kinds, 1):
        kind = f", kind {number}" if len(kinds) > 1 else ""
        spreads |= {f"stored rows{kind}": rows, f"{RATE}{kind}": rows / seconds}
    return spreads


def _shared(dataset: Dataset) -> str:
    vids = {
        name: {dataset.holding(name).id_prefix + video_key(e.vid) for e in split.examples}
        for name, split in dataset.all_splits.items()
    }
    # With several folders, test is made of each folder's.
    parts = [name for name, own in dataset.further_tests.items() if own.id_prefix]
    vids = {
        n: own for n, own in vids.items() if n not in parts or not own <= vids.get("test", set())
    }
    lines = [
        f"  {a} and {b}: {len(shared):,}, such as {', '.join(sorted(shared)[:3])}"
        for a, b in itertools.combinations(vids, 2)
        if (shared := vids[a] & vids[b])
    ]
    return "\n".join(["Videos shared between splits:" + ("" if lines else " none"), *lines])


def _scores(title: str, scores: Mapping[str, Metrics], needs: str = "spans") -> str:
    columns = {
        split: {f"  {k}": f"{v:.1f}" for k, v in metrics.items() if k not in ("count", "unscored")}
        for split, metrics in scores.items()
        if metrics["count"]
    }
    return f"{title}\n{_table(columns) if columns else f'  needs {needs}, and there are none'}"


def _table(columns: dict[str, dict[str, str]]) -> str:
    names: list[str] = []
    for column in columns.values():  # A line that only some columns have keeps its place.
        for above, name in itertools.pairwise(["", *column]):
            if name not in names:
                names.insert(names.index(above) + 1 if above else 0, name)
    rows = [["", *columns], *([n, *(c.get(n, "-") for c in columns.values())] for n in names)]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "   ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in rows
    )
