"""Runs many tiny trials while killing workers, checks the table, and reports memory over time.

    python -m benchmarks.sweep_survival [--trials=200] [--kills=5] [--seed=0]

Of the two workers, one is spared so that its memory can be followed from start to end. The other,
and each of its replacements, gets SIGKILL at a seeded moment. It reads /proc, so it needs Linux.
"""

import argparse
import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.sweep_grid import read_trials, sweep_command

TINY = {
    "data.num_clips": 12,
    "model.dim": 8,
    "model.heads": 2,
    "train.epochs": 2,
    "train.batch_size": 256,
    "train.checkpoint_epochs": 1,
}


def resident_megabytes(pid: int) -> str:
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    except OSError:  # It has run out of trials.
        return "-"
    return f"{pages * os.sysconf('SC_PAGE_SIZE') / 1e6:.0f}" if pages else "-"


def run_with_kills(command: list[str], trials: int, kills: int, seed: int) -> int:
    """Prints the table of memory, and returns how many deaths the sweep reported."""
    rng = random.Random(seed)
    due = sorted(rng.sample(range(1, trials * 9 // 10), kills))
    workers: list[int] = []
    victim, deaths = None, 0
    print("| trials ended | parent MB | spared worker MB |\n| --- | --- | --- |")
    with subprocess.Popen(
        [*command, "--workers=2"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as sweep:
        for line in sweep.stderr or ():
            if started := re.match(r"Worker (\d+) has started", line):
                workers.append(int(started[1]))
                victim = workers[-1] if len(workers) > 1 else None
            elif progress := re.match(r"\[(\d+)/", line):
                ended = int(progress[1])
                if ended % max(trials // 10, 1) == 0:
                    sizes = map(resident_megabytes, (sweep.pid, workers[0]))
                    print(f"| {ended} | {' | '.join(sizes)} |", flush=True)
                if victim and due and ended >= due[0]:
                    time.sleep(rng.random())  # So that the kill lands anywhere in a trial.
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(victim, signal.SIGKILL)
                    victim, due = None, due[1:]
            else:
                deaths += " died " in line
                print(line, end="", file=sys.stderr)
    if sweep.returncode:
        sys.exit(f"the sweep ended with status {sweep.returncode}")
    return deaths


def check(folder: Path, weights: list[float]) -> None:
    """Each weight is in one complete row, whose own work directory trained it once."""
    rows = read_trials(folder)
    if [float(row["loss.intra"]) for row in rows if row["state"] == "complete"] != weights:
        sys.exit("a grid point is missing, repeated or not complete")
    if not len(rows) == len(list((folder / "trials").iterdir())) == len(weights):
        sys.exit("there are more rows or work directories than grid points")
    for row in rows:
        workdir = folder / row["workdir"]
        config = json.loads((workdir / "config.json").read_text())
        lines = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
        epochs = [line["epoch"] for line in lines if "val_mIoU" in line]
        if config["loss"]["intra"] != float(row["loss.intra"]) or epochs != [1, 2]:
            sys.exit(f"{row['workdir']} is not one run of its row")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sweep_survival", description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--kills", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    if not 0 <= flags.kills < flags.trials * 9 // 10:
        parser.error("--kills must be under nine tenths of --trials")
    weights = [(n + 1) / flags.trials for n in range(flags.trials)]
    with tempfile.TemporaryDirectory() as scratch:
        folder, start = Path(scratch) / "survival", time.perf_counter()
        command = sweep_command(folder, TINY, {"loss.intra": weights})
        deaths = run_with_kills(command, flags.trials, flags.kills, flags.seed)
        seconds = round(time.perf_counter() - start)
        check(folder, weights)
    print(json.dumps({"complete_once": flags.trials, "workers_killed": deaths, "seconds": seconds}))


if __name__ == "__main__":
    main()
