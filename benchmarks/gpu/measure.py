"""Measures speed on a GPU, within a time limit: each case against PyTorch, and a 25-trial sweep.

All data is synthetic. Each part has the card to itself, even while it compiles, as XLA and PyTorch
choose kernels by timing them. The most important parts go first, and each figure is saved as it
comes. While any is missing the exit status is 1, and the same command goes on with the rest.
"""

import argparse
import contextlib
import dataclasses
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import workers
from benchmarks.cases import CASES, Case
from benchmarks.sweep_grid import read_trials, sweep_command
from common.errors import InputError, ReportedError, reported
from common.flags import Parser
from common.runtime import files
from common.runtime.extras import cuda_fault

Figures = dict[str, Any]

CHECKOUT = Path(__file__).resolve().parents[2]
RECORD, TABLE, LOCK = "figures.json", "figures.md", "lock"
# What JAX is compared with, by its column's heading.
OTHERS = {
    "torch_tuned": "tuned PyTorch",
    "torch_eager": "eager (target 3)",
    "torch_compile": "torch.compile (1.5)",
    "before": "before",
}
CACHES = ("JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
WEIGHTS = [0.2, 0.4, 0.6, 0.8, 1.0]
# The demo's data, with the papers' network.
SWEEP = {"model.dim": 512, "model.heads": 8, "data.num_clips": 128, "train.batch_size": 64}
SWEEP_EPOCHS = 2
EXAMPLES = """\
--config.FIELD=VALUE overrides a field in every part.

examples:
  python -m benchmarks.gpu.measure
  git worktree add ../before 25be9de && python -m benchmarks.gpu.measure --before=../before
"""


@dataclasses.dataclass(frozen=True)
class Timing:
    """One side of one case, in a command of its own, so that no other side can fail it."""

    case: str
    side: str
    before: Path | None = None

    @property
    def name(self) -> str:
        return f"{self.case}_{'before' if self.before else self.side}"

    def run(self, out: Path, overrides: dict[str, str], seconds: float) -> Figures:
        """Compiled code is kept, so a part that was cut off does not start again from nothing."""
        cache = out / "compiled" / (self.name if self.before else self.case)
        log, result = out / f"{self.name}.log", out / f"{self.name}.json"
        is_cold = not any(cache.glob("*"))
        command = [sys.executable, "-m", "benchmarks.speed", f"--case={self.case}"]
        command += [f"--sides={self.side}", "--rounds=3", "--seconds=1", "--reuse_caches"]
        command += [f"--json={result}", *(f"--config.{n}={x}" for n, x in overrides.items())]
        run_command(command, log, cache, seconds, self.before)
        found = json.loads(result.read_text())
        return {"dtype": found["dtype"], "cold": is_cold, **found["sides"][self.side]}

    def describe(self, found: Figures) -> str:
        return f"{self.name}: {found['train']['median']:.1f} examples a second."


@dataclasses.dataclass(frozen=True)
class TimedSweep:
    together: str

    @property
    def name(self) -> str:
        return f"together_{self.together}"

    def run(self, out: Path, overrides: dict[str, str], seconds: float) -> Figures:
        folder, cache = out / self.name, out / "compiled" / self.name
        for earlier in filter(Path.exists, (folder, cache)):  # It would be timed too short.
            shutil.rmtree(earlier)
        fixed = {**SWEEP, "train.epochs": SWEEP_EPOCHS, **overrides}
        command = sweep_command(folder, fixed, {"loss.intra": WEIGHTS, "loss.inter": WEIGHTS})
        command.append(f"--together={self.together}")
        took = run_command(command, out / f"{self.name}.log", cache, seconds)
        complete = sum(trial["state"] == "complete" for trial in read_trials(folder))
        return {"trials": complete, "seconds": took}

    def describe(self, found: Figures) -> str:
        trials, seconds = found["trials"], found["seconds"]
        return (
            f"--together={self.together}: {trials} trials in {seconds:.0f} s, or "
            f"{3600 * trials / seconds:.0f} an hour, starting and compiling included."
        )


SWEEPS = (TimedSweep("auto"), TimedSweep("1"))


def run_command(
    command: Sequence[str], log: Path, cache: Path, seconds: float, checkout: Path | None = None
) -> float:
    """Returns its time, or raises as `subprocess.run` would. None of its workers outlives it."""
    environment = os.environ | dict.fromkeys(CACHES, str(cache))
    began = time.monotonic()
    with (
        log.open("w") as file,
        subprocess.Popen(
            command, cwd=checkout, env=environment, stdout=file, stderr=file, start_new_session=True
        ) as process,
    ):
        try:
            if status := process.wait(seconds):
                raise subprocess.CalledProcessError(status, command)
            return time.monotonic() - began
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _parts(flags: argparse.Namespace) -> list[Timing | TimedSweep]:
    """The most important first. Those that compile for longest, and can fail in it, come late."""
    cases = dict.fromkeys(flags.case or sorted(CASES, key=lambda name: "tacos" not in name))
    torch = not flags.without_torch
    quick = ("jax", "torch_tuned", "torch_eager") if torch else ("jax",)
    return [
        *(Timing(case, side) for case in cases for side in quick),
        *(Timing(case, "jax", flags.before) for case in cases if flags.before),
        *(Timing(case, "torch_compile") for case in cases if torch),
        *SWEEPS,
    ]


def _case_row(case: str, figures: Figures, peak_tflops: float | None) -> str:
    ours = figures[f"{case}_jax"]
    rate, others = ours["train"]["median"], [figures.get(f"{case}_{side}") for side in OTHERS]
    cells = [
        case,
        ours["dtype"],
        f"{rate:.1f}",
        *(f"{rate / side['train']['median']:.2f}" if side else "-" for side in others),
        f"{ours['busy_share']:.1%}" if ours["busy_share"] else "-",  # 0 if profiling is barred.
        f"{ours['tflops']:.3g}",
        f"{ours['tflops'] * 1e12 / ours['product_rate']:.1%}",
        f"{ours['tflops'] / peak_tflops:.1%}" if peak_tflops else "-",
        f"{ours['train']['first_seconds']:.0f}" if ours["cold"] else "-",
        f"{ours['run_minutes']:.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def _table(record: dict[str, Any], peak_tflops: float | None) -> list[str]:
    figures = record["figures"]
    columns = ["case", "precision", "examples a second", *(f"times {x}" for x in OTHERS.values())]
    columns += ["device busy (90%)", "TFLOP/s", "of one large product's", "of --peak_tflops"]
    columns += ["first step, s", "whole run, min"]
    return [
        f"On {record['setup']['device']}, with synthetic data.\n",
        f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}",
        *(_case_row(case, figures, peak_tflops) for case in CASES if f"{case}_jax" in figures),
        *(f"\n{sweep.describe(figures[sweep.name])}" for sweep in SWEEPS if sweep.name in figures),
    ]


def _device() -> str:
    with workers.new_process() as process:  # This process must not hold the card.
        return process.submit(workers.find_machine).result().name


def _code(checkout: Path) -> str:
    digest = hashlib.sha256()
    for package in ("benchmarks", "ccl_jax", "common", "configs", "cotel_jax"):
        for path in sorted((checkout / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def _record(flags: argparse.Namespace, overrides: dict[str, str]) -> dict[str, Any]:
    """That of any earlier call, if its figures can stand in one table with this one's."""
    setup = {"device": _device(), "overrides": overrides, "code": _code(CHECKOUT)}
    setup |= {"jax": importlib.metadata.version("jax"), "XLA_FLAGS": os.getenv("XLA_FLAGS", "")}
    if flags.before:
        setup["code of --before"] = _code(flags.before)
    if not (path := flags.out / RECORD).exists():
        return {"setup": setup, "figures": {}, "failures": {}}
    try:
        record = json.loads(path.read_bytes())
        then, figures, failures = (dict(record[x]) for x in ("setup", "figures", "failures"))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} cannot be read ({error!r}); give another --out") from None
    if changes := [
        f"{n}: {then[n]} there, {x} now" for n, x in setup.items() if then.get(n, x) != x
    ]:
        raise InputError(
            "\n  ".join([f"{flags.out} was measured otherwise; give another --out", *changes])
        )
    return {"setup": then | setup, "figures": figures, "failures": failures}


def measure(flags: argparse.Namespace, overrides: dict[str, str]) -> dict[str, str]:
    """Prints and saves the figures, and returns why any are missing."""
    deadline, out = time.monotonic() + 60 * flags.minutes, flags.out.absolute()
    record = _record(flags, overrides)
    figures, failures = record["figures"], record["failures"]

    def save() -> None:
        files.write_json(out / RECORD, record)
        files.write_lines(out / TABLE, _table(record, flags.peak_tflops))

    save()
    # A part that has failed goes last, or one that hangs would use up every call.
    left = [part for part in _parts(flags) if part.name not in figures]
    left.sort(key=lambda part: failures.get(part.name, 0))
    missing = {}
    for part in left:
        if (seconds := deadline - time.monotonic()) <= 0:
            missing[part.name] = "no time was left"
            continue
        print(f"Measuring {part.name}, with {seconds:.0f} s left.", file=sys.stderr, flush=True)
        try:
            figures[part.name] = part.run(out, overrides, seconds)
            print(part.describe(figures[part.name]), flush=True)
        except subprocess.CalledProcessError:
            missing[part.name] = f"it failed; see {out / part.name}.log"
            failures[part.name] = failures.get(part.name, 0) + 1
        except subprocess.TimeoutExpired:
            missing[part.name] = "it ran out of time"
            failures[part.name] = failures.get(part.name, 0) + (part is left[0])
        save()
    print("", *_table(record, flags.peak_tflops), sep="\n")
    return missing


def _has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def _check(flags: argparse.Namespace, overrides: dict[str, str]) -> None:
    for name in ("minutes", "peak_tflops"):
        if (value := getattr(flags, name)) is not None and not 0 < value < float("inf"):
            raise InputError(f"--{name} is {value}, and must be greater than 0")
    for case in flags.case or CASES:
        Case.named(case, overrides)  # Refuses a bad override at once.
    if flags.before and not (flags.before / "benchmarks/speed.py").is_file():
        raise InputError(f"--before is {flags.before}, which is not a checkout of this project")
    if not flags.without_torch and not _has_torch():
        raise InputError("PyTorch is not installed: see docs/speed.md, or pass --without_torch")
    if fault := cuda_fault():
        raise InputError(fault)
    if (names := {path.name for path in flags.out.glob("*")} - {LOCK}) and RECORD not in names:
        raise InputError(f"{flags.out} has other files than figures, so it was left alone")


def main(argv: Sequence[str] | None = None) -> None:
    parser = Parser("python -m benchmarks.gpu.measure", __doc__, EXAMPLES)
    add = parser.add_argument
    add("--case", choices=CASES, action="append", help="may be repeated (default: all)")
    add("--minutes", type=float, default=9.5, help="this call's time limit (default: %(default)s)")
    add("--before", type=Path, help="another checkout, whose JAX side is timed too")
    add("--without_torch", action="store_true", help="leave out the PyTorch sides")
    add("--peak_tflops", type=float, help="the card's peak in the precision that it trains in")
    add("--out", type=Path, default=Path("runs/gpu"), help="for figures and logs (%(default)s)")
    with reported():
        flags, overrides = parser.parse_with_overrides(sys.argv[1:] if argv is None else argv)
        _check(flags, overrides)
        with files.holding(flags.out, LOCK):
            missing = measure(flags, overrides)
        if missing:
            lines = [f"{name}: {why}" for name, why in missing.items()]
            raise ReportedError("\n  ".join(["not measured; the same command goes on:", *lines]))


if __name__ == "__main__":
    for stop in (signal.SIGTERM, signal.SIGHUP):  # As for Ctrl-C, the part is then ended too.
        signal.signal(stop, signal.default_int_handler)
    main()
