"""The matcher's test mIoU from the cosine alone, and from more and more points.

python -m benchmarks.label_curve DATA_ROOT --workdir=runs/curve --config.data.text_features=text

A run has only its draw of the training sentences or, with --unlabelled, the others too without
their labels. Val chooses neither its prior nor its checkpoint: someone with ten labels has no val.
With one seed, a larger draw holds a smaller one.
"""

import dataclasses
import sys
from pathlib import Path

import numpy as np

from common import api
from common.data.types import Split
from common.errors import reported
from common.flags import Parser
from cotel_jax.training import METHOD

WITHOUT_VAL = {"matching.val_spans": False, "train.min_val": 10**6}
WITHOUT_TRAIN = {"matching.whitening": False, "matching.regression": 0.0}


def with_some(dataset: api.Dataset, count: int, seed: int, unlabelled: bool) -> api.Dataset:
    train = dataset.splits["train"]
    rows = np.sort(np.random.default_rng(seed).permutation(len(train.examples))[:count])
    some = Split(tuple(train.examples[row] for row in rows), train.video[rows], train.tokens[rows])
    if unlabelled:
        drawn = set(rows)
        examples = tuple(
            e if row in drawn else dataclasses.replace(e, windows=(), point=None, later_points=())
            for row, e in enumerate(train.examples)
        )
        some = dataclasses.replace(train, examples=examples)
    return dataclasses.replace(dataset, splits=dataset.splits | {"train": some})


def main() -> None:
    parser = Parser("python -m benchmarks.label_curve", __doc__, "")
    parser.add_argument("root")
    parser.add_argument("--workdir", type=Path, required=True)
    parser.add_argument("--labels", nargs="+", default=["0", "10", "30", "100", "all"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", default="test")
    parser.add_argument("--unlabelled", action="store_true")
    with reported():
        flags, overrides = parser.parse_with_overrides(sys.argv[1:])
        given = {"data.root": flags.root, "data.shared_space": True, **WITHOUT_VAL, **overrides}
        config = api.load_config("configs/custom.py", given)
        untrained = {"train.epochs": 0, **({} if flags.unlabelled else WITHOUT_TRAIN)}
        whole = api.load_dataset(config.data)
        print("| labelled sentences | mIoU | deviation |\n| --- | --- | --- |")
        for labels in flags.labels:
            count = sys.maxsize if labels == "all" else int(labels)
            scores = []
            for seed in range(flags.seeds if count else 1):
                own = api.overridden(config, {"seed": seed, **({} if count else untrained)})
                folder, hooks = flags.workdir / f"{labels}-{seed}", api.Hooks(quiet=True)
                some = with_some(whole, count, seed, flags.unlabelled) if count else whole
                found = api.train_and_evaluate(METHOD, own, folder, hooks, dataset=some)
                scores.append(found[flags.split]["mIoU"])
            deviation = f"{np.std(scores, ddof=1):.1f}" if len(scores) > 1 else ""
            print(f"| {labels} | {np.mean(scores):.1f} | {deviation} |", flush=True)


if __name__ == "__main__":
    main()
