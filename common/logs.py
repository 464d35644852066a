"""metrics.jsonl and the TensorBoard files."""

import json
import os
import time
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto import event_pb2
from tensorboardX.summary import scalar

PLACE = ("step", "epoch", "stage")


class MetricLog:
    """Appends after the first `keep_bytes`, which is what the restored checkpoint had seen.

    Lines hold no times, so a resumed run writes the same file as an unbroken one. Events are
    written without `SummaryWriter`'s thread, whose death on a full disk would hang the run.
    """

    def __init__(self, workdir: Path, keep_bytes: int, step: int) -> None:
        self._file = (workdir / "metrics.jsonl").open("ab")
        self._file.truncate(min(keep_bytes, self._file.seek(0, os.SEEK_END)))
        (workdir / "tensorboard").mkdir(exist_ok=True)
        self._board = EventsWriter(str(workdir.resolve() / "tensorboard" / "events"), f".{step}")
        # Tells TensorBoard to forget what a killed run logged after its last checkpoint.
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
        self._event(step + 1, session_log=restart)

    def write(self, line: dict[str, Any]) -> None:
        self._file.write((json.dumps(line) + "\n").encode())
        self._file.flush()
        for name, value in line.items():
            if name not in PLACE:
                tag = name.replace("val_", "val/") if name.startswith("val_") else f"train/{name}"
                self._event(line["step"], summary=scalar(tag.replace("@", "_"), value))

    def sync(self) -> int:
        """Puts the lines on disk, and returns their length."""
        self._board.flush()
        os.fsync(self._file.fileno())
        return self._file.seek(0, os.SEEK_END)

    def close(self) -> None:
        self._file.close()
        self._board.close()

    def _event(self, step: int, **content: Any) -> None:
        self._board.write_event(event_pb2.Event(wall_time=time.time(), step=step, **content))
