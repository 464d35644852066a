"""Training steps of configs/tacos.py at full size, with generated features. It gives no accuracy.

python -m benchmarks.tacos_scale ANNOTATIONS [--config.FIELD=VALUE ...]

ANNOTATIONS holds TACoS's train.json, val.json and test.json. Random features, a row for every 16
frames, and random word vectors are written in the published layouts. The real command then runs
until its first losses are logged, and is stopped with SIGTERM.
"""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

from common.data.words import split_words


def write_data(annotations: Path, root: Path) -> None:
    rng = np.random.default_rng(0)
    videos: dict[str, dict] = {}
    for split in ("train", "val", "test"):
        videos |= json.loads(Path(shutil.copy(annotations / f"{split}.json", root)).read_text())
    with h5py.File(root / "tall_c3d_features.hdf5", "w") as features:
        for vid, video in videos.items():
            features[vid] = rng.random((video["num_frames"] // 16, 4096), np.float32)
    words = {w for video in videos.values() for s in video["sentences"] for w in split_words(s)}
    lines = (" ".join([word, *map(str, rng.normal(size=300).round(4))]) for word in sorted(words))
    (root / "glove.txt").write_text("\n".join(lines))


def step_times(command: list[str], log: Path) -> list[float]:
    """When each step's loss was logged."""
    times: list[float] = []
    with subprocess.Popen(command) as run:
        while run.poll() is None:
            if log.exists() and log.read_bytes().count(b"\n") > len(times):
                times.append(time.perf_counter())
                if len(times) == 2:
                    run.terminate()  # The steps that are already queued still run.
            time.sleep(0.01)
    if run.returncode != 143:
        sys.exit(f"the run ended with status {run.returncode}")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path)
    flags, overrides = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_data(flags.annotations, root)
        command = [sys.executable, "-m", "cotel_jax.main", "--config=configs/tacos.py"]
        command += [f"--workdir={root}/run", f"--config.data.root={root}"]
        command += [f"--config.data.cache_dir={root}/cache", "--config.train.log_steps=1"]
        command += [f"--config.data.word_vectors={root}/glove.txt", *overrides]
        times = step_times(command, root / "run/metrics.jsonl")
        batch = json.loads((root / "run/config.json").read_text())["train"]["batch_size"]
    rate = batch * (len(times) - 1) / (times[-1] - times[0])
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    print(json.dumps({"steps": len(times), "sentences_a_second": rate, "peak_gb": peak}))


if __name__ == "__main__":
    main()
