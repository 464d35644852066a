"""Time and peak memory of loading synthetic sets and a synthetic GloVe file, at several sizes.

    python -m benchmarks.data_scale [--scale=0.01] [--scratch=/tmp]

Prints a Markdown table. Each load runs in a new process, first with an empty cache and then with a
full one. At --scale=1 it needs about 12 GB of scratch space, which it removes.
"""

import argparse
import concurrent.futures
import dataclasses
import json
import logging
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from ml_collections import ConfigDict

from common.data.load import load_dataset
from common.messages import log

VOCABULARY = 12_000
GLOVE_LINES, GLOVE_DIM = 2_196_017, 300


@dataclasses.dataclass(frozen=True)
class Shape:
    """A set's size. A video has from half to one and a half times `rows` rows of features."""

    name: str
    videos: int
    sentences: int
    rows: int
    dim: int
    dtype: str
    num_clips: int
    hdf5: bool
    shares: tuple[float, ...]


SHAPES = (
    Shape("ActivityNet-shaped", 15_000, 5, 128, 500, "float32", 256, True, (0.1, 0.25, 1.0)),
    Shape("cooking-shaped", 1_140, 13, 180, 768, "float16", 128, False, (0.1, 0.25, 1.0)),
)
SMALL = Shape("GloVe", 500, 10, 8, 8, "float32", 8, False, (0.1, 1.0))


def write_set(root: Path, shape: Shape, videos: int) -> None:
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(4 * shape.rows, shape.dim)).astype(shape.dtype)

    def features() -> Iterator[tuple[str, np.ndarray]]:
        for video in range(videos):
            start, rows = rng.integers(shape.rows // 2, 3 * shape.rows // 2, 2)
            yield f"v{video}", noise[start : start + rows]

    (root / "features").mkdir(parents=True)
    if shape.hdf5:
        with h5py.File(root / "features.hdf5", "w") as file:
            for vid, rows in features():
                file[f"{vid}/c3d_features"] = rows
    else:
        for vid, rows in features():
            np.save(root / "features" / vid, rows)
    with (root / "train.jsonl").open("w") as file:
        for qid in range(videos * shape.sentences):
            row = {
                "qid": qid,
                "vid": f"v{qid // shape.sentences}",
                "query": " ".join(f"w{word}" for word in rng.integers(VOCABULARY, size=14)),
                "duration": 120,
                "relevant_windows": [sorted(rng.uniform(0, 120, 2).tolist())],
            }
            print(json.dumps(row), file=file)


def write_glove(path: Path, lines: int) -> None:
    """Lines as long as those of glove.840B.300d.txt, with the set's words spread through them."""
    numbers = " ".join(f"{x:.5f}" for x in np.random.default_rng(0).normal(0, 0.4, GLOVE_DIM))
    every = max(lines // VOCABULARY, 1)
    with path.open("w") as file:
        for line in range(lines):
            file.write(
                f"other{line} {numbers}\n" if line % every else f"w{line // every} {numbers}\n"
            )


def timed_load(root: Path, num_clips: int, word_vectors: str) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds, and this process's peak resident megabytes."""
    log.setLevel(logging.ERROR)
    data = ConfigDict(dict.fromkeys(("features", "text_features", "tfds_dir"), ""))
    data.update(name="custom", root=str(root), cache_dir=str(root / "cache"), val_share=0.1)
    data.update(num_clips=num_clips, max_words=32, word_vectors=word_vectors)
    wall, cpu = time.perf_counter(), time.process_time()
    load_dataset(data)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / 1e6 * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - wall, time.process_time() - cpu, megabytes


def measure(case: str, root: Path, num_clips: int, word_vectors: str = "") -> None:
    """Prints one row of the table."""
    cells = [case, _gigabytes(root)]
    for _ in ("cold", "warm"):
        wall, cpu, megabytes = _apart(timed_load, root, num_clips, word_vectors)
        cells += [f"{wall:.1f}", f"{cpu:.1f}", f"{megabytes:.0f}"]
    cells.insert(2, _gigabytes(root / "cache"))
    print(f"| {' | '.join(cells)} |", flush=True)


def _apart(function: Callable[..., Any], *args: Any) -> Any:
    """Calls it in a new process. A child's peak memory starts at this one's, which stays small."""
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def _gigabytes(folder: Path) -> str:
    return f"{sum(path.stat().st_size for path in folder.rglob('*')) / 1e9:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.data_scale", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    parser.add_argument("--scratch", help="a folder on the disk to measure")
    flags = parser.parse_args()
    figures = [f"{run} {n}" for run in ("cold", "warm") for n in ("wall s", "CPU s", "peak MB")]
    print(f"| synthetic case | files GB | cache GB | {' | '.join(figures)} |\n|{' --- |' * 9}")
    for shape in (*SHAPES, SMALL):
        for share in shape.shares:
            with tempfile.TemporaryDirectory(dir=flags.scratch) as scratch:
                root = Path(scratch)
                if shape is SMALL:
                    lines = max(round(GLOVE_LINES * share * flags.scale), 1)
                    _apart(write_set, root, shape, shape.videos)
                    write_glove(root / "glove.txt", lines)
                    measure(f"GloVe, {lines:,} lines", root, shape.num_clips, "glove.txt")
                else:
                    videos = max(round(shape.videos * share * flags.scale), 2)
                    _apart(write_set, root, shape, videos)
                    measure(f"{shape.name}, {videos:,} videos", root, shape.num_clips)


if __name__ == "__main__":
    main()
