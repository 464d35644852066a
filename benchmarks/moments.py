"""How well `moments` finds each occurrence of a sentence, in videos that are joined end to end.

    python -m benchmarks.moments my_data/test.jsonl my_data/features [--workdir=runs/custom]

Each sentence that two videos have is asked of three joins. `once` has one of them and a video that
lacks the sentence, `twice` has both, and `copied` has one on each side of a video that lacks it.
Sentences that are given as vectors lie in --text_features as QID.npz.
"""

import argparse
import collections
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from common import api, spans
from common.errors import reported

LEAST_IOU = 0.3
Row = dict[str, Any]
Spans = Float[np.ndarray, "_ 2"]


def joins(rows: Sequence[Row]) -> Iterator[tuple[str, Row, list[Row]]]:
    """Each one's kind, its sentence, and its videos with all of their spans for that sentence."""
    videos: dict[str, Row] = {row["vid"]: row | {"relevant_windows": []} for row in rows}
    having: dict[str, dict[str, Row]] = collections.defaultdict(dict)
    for row in rows:
        own = having[row["query"]].setdefault(row["vid"], row | {"relevant_windows": []})
        own["relevant_windows"] += row["relevant_windows"]
    rng = np.random.default_rng(0)
    for own in having.values():
        if 1 < len(own) < len(videos):
            first, second, *_ = own.values()
            other = videos[rng.choice(sorted(videos.keys() - own.keys()))]
            yield "once", first, [first, other]
            yield "twice", first, [first, second]
            yield "copied", first, [first, other, first]


def joined(
    parts: Sequence[Row], folder: Path
) -> tuple[Float[np.ndarray, "rows dim"], float, Spans]:
    """The features, their duration and the true spans."""
    features = [np.load(folder / f"{part['vid']}.npy") for part in parts]
    duration, edges = sum(part["duration"] for part in parts), np.cumsum([0, *map(len, features)])
    fractions = (np.reshape(x["relevant_windows"], (-1, 2)) / x["duration"] for x in parts)
    in_rows = [edges[n] + len(features[n]) * own.clip(0, 1) for n, own in enumerate(fractions)]
    return np.concatenate(features), duration, np.concatenate(in_rows) * duration / edges[-1]


def figures(pairs: Sequence[tuple[Spans, Spans]]) -> list[float]:
    """Of true and found spans, in percent: the right number, recall, precision, the first's IoU."""
    ious = [spans.iou(true[:, None], found) for true, found in pairs]
    each = (
        [len(true) == len(found) for true, found in pairs],
        np.concatenate([x.max(axis=1) for x in ious]) >= LEAST_IOU,
        np.concatenate([x.max(axis=0) for x in ious]) >= LEAST_IOU,
        [x[:, 0].max() for x in ious],
    )
    return [100 * float(np.mean(x)) for x in each]


def measure(flags: argparse.Namespace) -> None:
    rows = [json.loads(line) for line in flags.annotations.read_text().splitlines()]
    model, found = api.open_model(flags.workdir), collections.defaultdict(list)
    for kind, row, parts in joins(rows):
        features, duration, true = joined(parts, flags.features)
        files = [flags.text_features / f"{row['qid']}.npz"] if flags.text_features else []
        [answer] = model.open_array(features, duration).locate_all([row["query"]], files)
        found[kind, "best window"].append((true, np.array(answer.windows)[:1, :2]))
        found[kind, "moments"].append((true, np.array(answer.moments)[:, :2]))
    print("| join | answer | sentences | right number | recall | precision | mIoU of the first |")
    print(f"|{' --- |' * 7}")
    for (kind, name), pairs in found.items():
        cells = " | ".join(f"{x:.1f}" for x in figures(pairs))
        print(f"| {kind} | {name} | {len(pairs):,} | {cells} |")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.moments", description=__doc__)
    parser.add_argument("annotations", type=Path, help="JSON Lines with spans and durations")
    parser.add_argument("features", type=Path, help="a folder of VID.npy")
    parser.add_argument("--workdir", type=Path)
    parser.add_argument("--text_features", type=Path)
    with reported():
        measure(parser.parse_args())


if __name__ == "__main__":
    main()
