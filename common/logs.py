"""metrics.jsonl and the TensorBoard files."""

import json
import os
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter

PLACE = ("step", "epoch", "stage")


class MetricLog:
    """Appends after the first `keep_bytes`, which is what the restored checkpoint had seen.

    Lines hold no times, so a resumed run writes the same file as an unbroken one.
    """

    def __init__(self, workdir: Path, keep_bytes: int, step: int) -> None:
        self._file = (workdir / "metrics.jsonl").open("ab", buffering=0)
        self._file.truncate(min(keep_bytes, self._file.seek(0, os.SEEK_END)))
        self._board = SummaryWriter(
            str(workdir / "tensorboard"), purge_step=step + 1, filename_suffix=f".{step}"
        )

    def write(self, line: dict[str, Any]) -> None:
        self._file.write((json.dumps(line) + "\n").encode())
        for name, value in line.items():
            if name not in PLACE:
                tag = name.replace("val_", "val/") if name.startswith("val_") else f"train/{name}"
                self._board.add_scalar(tag.replace("@", "_"), value, line["step"])

    def sync(self) -> int:
        """Puts the lines on disk, and returns their length."""
        os.fsync(self._file.fileno())
        return self._file.seek(0, os.SEEK_END)

    def close(self) -> None:
        self._file.close()
        self._board.close()
