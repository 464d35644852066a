"""Times training and evaluation against PyTorch, on synthetic data at a paper's shapes.

An example is a sentence for COTEL and a paragraph for CCL, whose stage 1 is what is timed. The last
line of standard output is one JSON object of training examples a second: each side's, and as
`jax_best` and `torch_best` those of each framework's fastest side.
"""

import argparse
import dataclasses
import importlib.util
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import rounds, workers
from benchmarks.cases import CASES, Case
from benchmarks.sides import SIDES, Plan
from common.config import flatten
from common.errors import InputError, reported
from common.flags import Parser

CPU_BATCH, CPU_VAL_BATCHES = 16, 4
COMPILE_MODES = ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
EXAMPLES = """\
--config.FIELD=VALUE overrides a field of the case's config. A GPU is used where JAX finds one, with
every side in its precision; JAX_PLATFORMS=cpu keeps all sides on the CPU.

examples:
  python -m benchmarks.speed --case=cotel_charades
  python -m benchmarks.speed --case=ccl_tacos --sides=jax,torch_eager --config.data.num_clips=256
"""


def _parser() -> Parser:
    parser = Parser("python -m benchmarks.speed", __doc__, EXAMPLES)
    add = parser.add_argument
    add("--case", choices=CASES, required=True)
    add("--sides", help=f"with commas (default: all that differ, of {','.join(SIDES)})")
    add("--rounds", type=int, default=3)
    add("--seconds", type=float, default=8.0, help="of training, for each side in each round")
    add("--batch_size", type=int, help=f"default: {CPU_BATCH} on a CPU, the paper's on a GPU")
    add("--sentences", type=int, help="in every paragraph (default: as in the benchmark)")
    add("--val_batches", type=int, help=f"default: {CPU_VAL_BATCHES} on a CPU, all on a GPU")
    add(
        "--compile_mode",
        choices=COMPILE_MODES,
        help="of torch.compile (default: reduce-overhead, which is CUDA graphs, on a GPU)",
    )
    add("--reuse_caches", action="store_true", help="keep compiled code between runs")
    add("--peak_tflops", type=float, help="the device's peak, to give the share that is reached")
    add("--json", type=Path, help="a file for all the figures")
    return parser


def _checked_sides(flags: argparse.Namespace) -> list[str]:
    for name in ("rounds", "seconds", "batch_size", "sentences", "val_batches", "peak_tflops"):
        if (value := getattr(flags, name)) is not None and not 0 < value < float("inf"):
            raise InputError(f"--{name} is {value}, and must be greater than 0")
    if flags.json and (flags.json.is_dir() or not flags.json.parent.is_dir()):
        raise InputError(f"--json is {flags.json}, and must be a file in a folder that exists")
    sides = list(SIDES if flags.sides is None else dict.fromkeys(flags.sides.split(",")))
    if not set(sides) <= set(SIDES):
        raise InputError(f"--sides is {flags.sides!r}, and must be some of {','.join(SIDES)}")
    if (
        any(side.startswith("torch") for side in sides)
        and importlib.util.find_spec("torch") is None
    ):
        raise InputError("PyTorch is not installed: pip install '.[torch]', or pass --sides=jax")
    return sides


def _plan(flags: argparse.Namespace, overrides: dict[str, Any]) -> Plan:
    Case.named(flags.case, overrides, flags.sentences)  # Refuses a bad override at once.
    with workers.new_process() as process:
        machine = process.submit(workers.find_machine).result()
        if not machine.gpu:
            overrides = {"train.batch_size": CPU_BATCH, **overrides}
        if flags.batch_size:
            overrides = {**overrides, "train.batch_size": flags.batch_size}
        case = Case.named(flags.case, overrides, flags.sentences)
        val_batches = flags.val_batches or (None if machine.gpu else CPU_VAL_BATCHES)
        return process.submit(workers.make_plan, case, machine, val_batches).result()


def run_minutes(case: Case, training_rate: float, evaluation_rate: float) -> float:
    """All epochs of the real set, each with its validation. CCL's stage 2 is taken as stage 1."""
    train, val = case.examples(case.benchmark.train), case.examples(case.benchmark.val)
    epochs = case.config.train.epochs * (2 if case.config.method == "ccl" else 1)
    return epochs * (train / training_rate + val / evaluation_rate) / 60


def fastest(rates: dict[str, float]) -> dict[str, float]:
    """Each framework's best, among the sides that ran."""
    best: dict[str, float] = {}
    for side, rate in rates.items():
        name = f"{side.partition('_')[0]}_best"
        best[name] = max(best.get(name, 0), rate)
    return best


def _add_derived(sides: dict[str, dict[str, Any]], plan: Plan, peak_tflops: float | None) -> None:
    for side in sides.values():
        rate = side["train"]["median"]
        side["run_minutes"] = run_minutes(plan.case, rate, side["evaluate"]["median"])
        if "product_rate" in side:
            side["tflops"] = side["step_flops"] * rate / plan.step_examples / 1e12
            side["ceiling"] = side["product_rate"] / side["step_flops"] * plan.step_examples
            passes = side["product_rate"] / side["evaluation_flops"]
            side["evaluation_ceiling"] = passes * plan.val_examples
            side["peak_share"] = side["tflops"] / peak_tflops if peak_tflops else None


def _print_table(name: str, plan: Plan, sides: dict[str, dict[str, Any]]) -> None:
    config = plan.case.config
    print(
        f"{name} on {plan.machine.name} in {plan.dtype}: batch {config.train.batch_size}, "
        f"{config.data.num_clips} clips. Examples a second are median (least to most, rounds).\n\n"
        "| side | training | evaluation | first step s | first evaluation s | peak MB "
        f"| whole run min |\n|{' --- |' * 7}"
    )
    for side, found in sides.items():
        both = found["train"], found["evaluate"]
        cells = [
            *(
                f"{x['median']:.1f} ({x['min']:.1f} to {x['max']:.1f}, {len(x['rounds'])})"
                for x in both
            ),
            *(f"{x['first_seconds']:.1f}" for x in both),
            f"{found['peak_bytes'] / 1e6:.0f}",
            f"{found['run_minutes']:.1f}",
        ]
        print(f"| {side} | {' | '.join(cells)} |")
    print()
    if ours := sides.get("jax"):
        for side in (side for side in sides if side != "jax"):
            ratios = [ours[x]["median"] / sides[side][x]["median"] for x in ("train", "evaluate")]
            print(f"jax / {side}: {ratios[0]:.2f} in training, {ratios[1]:.2f} in evaluation.")
        share = f" ({ours['peak_share']:.1%} of the peak)" if ours["peak_share"] else ""
        print(
            f"jax trains at {ours['tflops']:.3g} TFLOP/s{share}, with the device busy "
            f"{ours['busy_share']:.1%} of the time. At the "
            f"{ours['product_rate'] / 1e12:.3g} TFLOP/s of one large product, its products alone "
            f"would allow {ours['ceiling']:.1f} examples a second, and "
            f"{ours['evaluation_ceiling']:.1f} in evaluation."
        )
        if "product_share" in ours:
            print(f"Ops with a matrix product run for {ours['product_share']:.1%} of the time.")


def main(argv: Sequence[str] | None = None) -> None:
    with reported():
        flags, overrides = _parser().parse_with_overrides(sys.argv[1:] if argv is None else argv)
        names, plan = _checked_sides(flags), _plan(flags, overrides)
        if flags.sides is None and plan.dtype == "bfloat16":  # As every side then is.
            names = [name for name in names if not name.endswith("_bfloat16")]
        gpu = plan.machine.gpu
        compile_mode = flags.compile_mode or ("reduce-overhead" if gpu else "default")
        settings = rounds.Settings(flags.rounds, flags.seconds, compile_mode, flags.reuse_caches)
        sides = rounds.alternate(plan, names, settings)
        _add_derived(sides, plan, flags.peak_tflops)
        _print_table(flags.case, plan, sides)
        rates = {name: float(f"{side['train']['median']:.5g}") for name, side in sides.items()}
        print(json.dumps(rates | fastest(rates)))
        if flags.json:
            figures = {
                "case": flags.case,
                "device": plan.machine.name,
                "dtype": plan.dtype,
                "sentences": flags.sentences,
                "val_examples": plan.val_examples,
                **dataclasses.asdict(settings),
                "config": flatten(plan.case.config),
                "sides": sides,
            }
            flags.json.write_text(json.dumps(figures, indent=2) + "\n")


if __name__ == "__main__":
    main()
