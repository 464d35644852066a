"""What each part of recipe=best's decoding adds on val, with no further training.

python -m benchmarks.decoding WORKDIR...

The work directories are seeds of one config. Their checkpoints were chosen with every part on,
which slightly favours the first row.
"""

import argparse
import collections
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ccl_jax.training import METHOD as CCL
from common import devices, experiment, results, workdir
from common.config import flatten, overridden
from common.data.load import load_dataset
from common.errors import InputError, reported
from common.feed import Feed
from common.metrics import selection_score
from cotel_jax.training import METHOD as COTEL

PARTS = ("expected_iou", "prior", "change_points", "order", "repeats")


def val_scores(folder: Path) -> Iterator[tuple[str, float]]:
    method = COTEL if workdir.read_record(folder)["method"] == COTEL.name else CCL
    _, config, weights, _ = experiment.open_run(method, folder, {})
    if config.recipe != "best":
        raise InputError(f"{folder} was not trained with recipe=best")
    feed = Feed(load_dataset(config.data), devices.make_layout("jit"))
    val, fields = feed.dataset.splits["val"], flatten(config)
    rows = {
        f"no {part}": {f"matching.{part}": 0} for part in PARTS if fields.get(f"matching.{part}")
    }
    for name, changes in {"everything": {}, **rows}.items():
        located = method.locate(overridden(config, changes), weights[-1], val, feed)
        yield name, selection_score(results.score(located, val.examples))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdirs", nargs="+", type=Path)
    scores = collections.defaultdict(list)
    for folder in parser.parse_args().workdirs:
        for name, score in val_scores(folder):
            scores[name].append(score)
    print("| decoding | val mIoU |\n| --- | --- |")
    for name, found in scores.items():
        spread = f" ± {np.std(found, ddof=1):.1f}" if len(found) > 1 else ""
        print(f"| {name} | {np.mean(found):.1f}{spread} |")


if __name__ == "__main__":
    with reported():
        main()
