"""The untrained matcher on all of Charades-STA's test set, beside the training-free methods.

python -m benchmarks.training_free [data/charades_clip] --workdir=runs/training_free

charades_clip's three splits together are that test set. They are scored as one split of a run with
`train.epochs=0`, which reads no labels. It is still fitted to the videos and sentences of train,
unless `matching.whitening` and `matching.regression` are off. The matcher's defaults were chosen on
charades_clip's val, so the figures are also given without it.
"""

import dataclasses
import json
import sys
from pathlib import Path

import numpy as np

from common import api
from common.data.types import Split
from common.errors import reported
from common.flags import Parser
from common.reports.papers.tables import all_rows
from common.scoring import metrics
from cotel_jax.training import METHOD

UNTRAINED = {"data.text_features": "text", "data.shared_space": True, "train.epochs": 0}
COLUMNS = ("R1@0.3", "R1@0.5", "R1@0.7", "mIoU")


def with_all_as_test(dataset: api.Dataset) -> api.Dataset:
    splits = dataset.splits.values()
    whole = Split(
        tuple(example for split in splits for example in split.examples),
        np.concatenate([split.video for split in splits]),
        np.concatenate([split.tokens for split in splits]),
    )
    return dataclasses.replace(dataset, splits=dataset.splits | {"test": whole})


def print_row(name: str, sentences: str, labels: str, scores: metrics.Metrics) -> None:
    figures = " | ".join(f"{scores[column]:.2f}" for column in COLUMNS)
    print(f"| {name} | {sentences} | {labels} | {figures} |")


def main() -> None:
    parser = Parser("python -m benchmarks.training_free", __doc__, "")
    parser.add_argument("root", nargs="?", default="data/charades_clip")
    parser.add_argument("--workdir", type=Path, default=Path("runs/training_free"))
    with reported():
        flags, overrides = parser.parse_with_overrides(sys.argv[1:])
        given = {"data.root": flags.root, **UNTRAINED, **overrides}
        config = api.load_config("configs/custom.py", given)
        dataset = with_all_as_test(api.load_dataset(config.data))
        hooks = api.Hooks(quiet=True)
        api.train_and_evaluate(METHOD, config, flags.workdir, hooks, dataset=dataset)
    lines = (flags.workdir / "predictions_test.jsonl").read_text().splitlines()
    answers = {row["qid"]: row["pred_relevant_windows"][0][:2] for row in map(json.loads, lines)}
    whole = dataset.splits["test"].examples
    tuned_on = {example.vid for example in dataset.splits["val"].examples}
    rest = [example for example in whole if example.vid not in tuned_on]

    print(f"| method | sentences | labels | {' | '.join(COLUMNS)} |\n|{' --- |' * 7}")
    for row in all_rows():
        if (row.data, row.supervision) == ("charades_sta", "none"):
            print_row(row.name, "Charades-STA's", "unclipped", row.scores)
    for labels, clipped in (("unclipped", False), ("clipped", True)):
        for which, examples in (("all", whole), ("outside val", rest)):
            seconds = np.array([[answers[example.qid]] for example in examples])
            scores = metrics.score(seconds, examples, protocol=api.Protocol(clipped))
            print_row("the matcher", f"{len(examples):,}, {which}", labels, scores)


if __name__ == "__main__":
    main()
