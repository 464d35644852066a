"""Times a grid of short runs as one sweep, and as one command for each point.

    python -m benchmarks.sweep_speed [--side=5] [--epochs=1] [--together=5]

Both use one process at a time and the same compilation cache, which an untimed run fills first.
The vmapped step of --together is not in that cache, so its time includes compiling it.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.sweep_grid import BASE, read_trials, sweep_command


def timed(command: list[str]) -> float:
    start = time.perf_counter()
    ended = subprocess.run(command, capture_output=True, text=True, check=False)
    if ended.returncode:
        sys.exit(ended.stderr)
    return time.perf_counter() - start


def run_command(folder: Path, fields: dict[str, Any]) -> list[str]:
    start = [sys.executable, "-m", "cotel_jax.main", f"--config={BASE}", f"--workdir={folder}"]
    return start + [f"--config.{name}={value}" for name, value in fields.items()]


def compare(scratch: Path, side: int, epochs: int, together: int) -> dict[str, float]:
    weights, fixed = [(n + 1) / side for n in range(side)], {"train.epochs": epochs}
    grid = {"loss.intra": weights, "loss.inter": weights}
    timed(run_command(scratch / "warm", fixed))
    seconds, scores = 0.0, []
    for number, cell in enumerate(itertools.product(*grid.values())):
        folder = scratch / f"run{number}"
        seconds += timed(run_command(folder, fixed | dict(zip(grid, cell, strict=True))))
        scores.append(json.loads((folder / "results.json").read_text())["val"]["mIoU"])
    figures = {"trials": len(scores), "separate_s": round(seconds, 1)}
    for name, size in {"sweep": 1, **({"together": together} if together > 1 else {})}.items():
        command = sweep_command(scratch / name, fixed, grid)
        taken = timed([*command, "--workers=1", f"--together={size}"])
        pairs = zip(read_trials(scratch / name), scores, strict=True)
        figures[f"{name}_s"], figures[f"{name}_share"] = round(taken, 1), round(taken / seconds, 3)
        figures[f"{name}_largest_val_gap"] = max(abs(float(t["val_mIoU"]) - s) for t, s in pairs)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep_speed", description=__doc__)
    parser.add_argument("--side", type=int, default=5, help="values on each of the two axes")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--together", type=int, default=1, help="also time this many in one step")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(scratch) / "compiled")
        print(json.dumps(compare(Path(scratch), flags.side, flags.epochs, flags.together)))


if __name__ == "__main__":
    main()
