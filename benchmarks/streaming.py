"""Trains on more features than the device keeps, and times the step's wait for them.

It writes synthetic features of a case's shape to a temporary file, drops them from the system's
cache, and runs the real loop for an epoch that reads each video once. It needs Linux.

The last line is JSON: the share of the time spent waiting, and the process's own memory in GB after
each quarter of the steps. That leaves out the file's pages, which the system takes back as needed.
"""

import dataclasses
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.cases import CASES, Case
from benchmarks.jax_side import Product
from common.data.types import Dataset
from common.errors import InputError, reported
from common.flags import Parser
from common.training import loop
from common.training.run import Hooks, Run
from common.training.stack import Call, Stack

LEAST_CALLS = 8
EXAMPLE = "example:\n  python -m benchmarks.streaming --config.train.batch_size=16"


@dataclasses.dataclass(frozen=True)
class OnDisk(Case):
    """One training sentence for each video, whose features are in `path`."""

    path: Path

    def dataset(self) -> Dataset:
        whole = super().dataset()
        with self.path.open("wb") as file:
            for video in whole.clips:
                file.write(video.tobytes())
            file.flush()
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        clips = np.memmap(self.path, np.float32, "r", shape=whole.clips.shape)
        return dataclasses.replace(whole, clips=clips)


def on_disk(case: Case, gigabytes: float, path: Path) -> OnDisk:
    videos = max(
        round(gigabytes * 1e9 / (4 * case.config.data.num_clips * case.benchmark.feature)), 2
    )
    one = case.benchmark.train.sentences._replace(deviation=0, least=1)
    train = case.benchmark.train._replace(videos=videos, paragraphs=videos, sentences=one)
    benchmark = dataclasses.replace(case.benchmark, train=train, table_videos=videos)
    return OnDisk(case.config, benchmark, path)


def own_memory() -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(r"RssAnon:\s+(\d+)", status)[0]) * 1024 / 1e9


def measure(product: Product, folder: Path) -> dict[str, Any]:
    waits: list[tuple[float, float, float]] = []  # When a call was asked for and given, and memory.
    calls = Stack.calls

    def timed(*arguments: Any) -> Iterator[Call]:
        asked = time.perf_counter()
        for call in calls(*arguments):
            waits.append((asked, time.perf_counter(), own_memory()))
            yield call
            asked = time.perf_counter()

    task = dataclasses.replace(product.task, validate=lambda weights: {"mIoU": 0.0})
    with mock.patch.object(Stack, "calls", timed):
        loop.fit(task, Run(product.config, folder, product.feed, Hooks(quiet=True)))
    if len(waits) < LEAST_CALLS:
        raise InputError(f"the epoch has only {len(waits)} calls; give more --gigabytes")
    asked, given, memory = np.array(waits[1:]).T  # The first waits for the compiler.
    return {
        "calls": len(waits),
        "waiting_share": round((given - asked).sum() / (given[-1] - asked[0]), 4),
        "memory_gb": [round(part[-1], 2) for part in np.array_split(memory, 4)],
    }


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("python -m benchmarks.streaming", __doc__, EXAMPLE)
    parser.add_argument("--case", choices=CASES, default="cotel_tacos")
    parser.add_argument("--gigabytes", type=float, default=8.0, help="of features (default: 8)")
    with reported(), tempfile.TemporaryDirectory() as folder:
        flags, overrides = parser.parse_with_overrides(sys.argv[1:] if argv is None else argv)
        if not 0 < flags.gigabytes < np.inf:
            raise InputError(f"--gigabytes is {flags.gigabytes}, and must be greater than 0")
        case = Case.named(flags.case, {"train.epochs": 1, **overrides})
        product = Product(on_disk(case, flags.gigabytes, Path(folder, "clips")), "host")
        print(json.dumps(measure(product, Path(folder))))


if __name__ == "__main__":
    main()
