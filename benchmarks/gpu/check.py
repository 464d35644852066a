"""Compiles the product's steps for H100s, with no card, and counts what one step would run.

These are counts and not times: they show what is certainly wasted, and only a card shows a speed.
The exit status is 1 where a count is over its budget.
"""

import argparse
import dataclasses
import itertools
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.extend.backend
import numpy as np
from jax._src.compiler import _get_cache_key

from benchmarks.cases import CASES, Case
from benchmarks.gpu import h100
from benchmarks.gpu.counting import count, launches
from benchmarks.jax_side import Product
from common.errors import ReportedError, reported
from common.flags import Parser
from common.runtime.devices import enable_compilation_cache
from common.training import multistep, prediction, step

POOLING = {"pooling_reads": 184e6, "pooling_gradient_reads": 320e6}
# For one optimiser step on one card, at the papers' settings. Unless it says otherwise here, a step
# is one command buffer, and makes no atomic add.
BUDGETS: dict[str, dict[str, float]] = {
    "cotel_charades": {"kernels": 400, "moved_bytes": 10e9, **POOLING},
    "cotel_tacos": {"kernels": 400, "moved_bytes": 12e9, **POOLING},
    "ccl_activitynet": {"kernels": 1000, "moved_bytes": 5e9},
    "ccl_tacos": {"kernels": 1000, "moved_bytes": 5.4e9},  # Its paragraphs have up to 15 sentences.
    "ccl_stage2": {"kernels": 750, "moved_bytes": 4.5e9},
    "matcher": {"kernels": 150, "moved_bytes": 0.4e9},
    # Its GRUs loop over the clips, and a loop ends a command buffer.
    "viga": {"kernels": 1750, "moved_bytes": 100e9, "launches": 9, "atomic_adds": 4.1e6},
}
# The other steps that a run may take: each one's case, its recipe and its stage.
OTHERS = {
    "matcher": ("cotel_tacos", "best", 1),
    "viga": ("cotel_tacos", "viga", 1),
    "ccl_stage2": ("ccl_tacos", "paper", 2),
}
EXCHANGED_MB = 3  # For a step on several cards, beside the gradients.
# Fewer layers and words compile sooner. The batch is the paper's, as the exchanges depend on it.
SMALL: dict[str, dict[str, Any]] = {
    "cotel_charades": {"model.dim": 128, "model.heads": 2},
    "ccl_tacos": {"model.dim": 128, "model.heads": 2, "model.layers": 1, "data.max_words": 3},
}
SMALL_OTHERS: dict[str, dict[str, Any]] = {
    "matcher": {},
    "viga": {"model.dim": 128, "data.max_words": 3, "data.num_clips": 4, "loss.window": 2},
    "ccl_stage2": SMALL["ccl_tacos"],
}
THUNKS = "*.thunk_sequence_after_thunk_passes.txt"
EXAMPLES = """\
--config.FIELD=VALUE overrides a field of the cases' configs. The budgets for one card then do not
apply.

examples:
  make gpu-check
  make gpu-check FLAGS="--case=cotel_tacos --devices=8 --config.train.parallel=pmap"
"""


def lower_training(product: Product, together: int = 1) -> tuple[jax.stages.Lowered, int]:
    """The call that the loop makes for `together` runs, and its number of steps."""
    feed, task, layout = product.feed, product.task, product.feed.layout
    batches, steps = [product.batch], product.call_length(together)
    state = product.state_shapes
    hyper, counts = {name: np.float32(x) for name, x in product.hyper.items()}, np.int32(steps)
    if together > 1:
        state, hyper, counts = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((together, *x.shape), x.dtype), (state, hyper, counts)
        )
        sent = feed.put_runs([batches] * together, steps, task.max_videos_per_batch)
    else:
        sent = feed.put_steps(batches, steps, task.max_videos_per_batch)
    state, numbers = layout.replicate((state, (hyper, counts)))
    train_step: Any = multistep.compiled_steps(task.objective, layout)
    return train_step.lower(state, numbers, feed.tables, sent), steps


def lower_evaluation(product: Product) -> jax.stages.Lowered:
    """The first call that scoring val makes."""
    feed, layout = product.feed, product.feed.layout
    function, model, hyper, batches, max_videos_per_batch = product.evaluation()
    sent = feed.put_steps([{"rows": batches[0]}], prediction.BATCHES_A_CALL, max_videos_per_batch)
    weights = layout.replicate(product.state_shapes.weights)
    numbers = step.put_hyper(hyper, layout), layout.replicate(np.int32(1))
    predict: Any = prediction.compiled_rows(function, model, layout)
    return predict.lower(weights, numbers, feed.tables, sent)


def make_product(name: str, overrides: dict[str, Any], devices: int) -> Product:
    name, recipe, stage = OTHERS.get(name, (name, "paper", 1))
    case = Case.named(name, {"recipe": recipe, **overrides})
    return Product(case, "device", h100.layout(case.config.train.parallel, devices), stage)


def cache_keys(product: Product) -> list[str | None]:
    """Those of two lowerings of the step, with the settings of a run."""
    enable_compilation_cache()
    keys, kept = [], []
    for _ in range(2):
        jax.clear_caches()
        kept.append(lower_training(product)[0])  # So that no address is used again.
        devices = np.array(product.feed.layout.devices)
        module: Any = kept[-1].compiler_ir()
        options = jax.extend.backend.get_compile_options(1, 1)
        keys.append(_get_cache_key(options, devices[0].client, module, devices))
    return keys


def measure(name: str, overrides: dict[str, Any], flags: argparse.Namespace) -> dict[str, Any]:
    product = make_product(name, overrides, flags.devices)
    if flags.evaluation:
        lowered, steps = lower_evaluation(product), 1
    else:
        lowered, steps = lower_training(product, flags.together)
    with tempfile.TemporaryDirectory() as dump:
        compiled = lowered.compile({"xla_dump_to": dump})
        started = launches(next(Path(dump).glob(THUNKS)).read_text())
    text, memory = compiled.as_text() or "", compiled.memory_analysis()
    counts, weights = count(text, steps), jax.tree.leaves(product.state_shapes.params)
    # One sum of each weight's gradient is needed. Any further value is taken to be float32.
    gradients = 0 if flags.evaluation else flags.together * sum(x.size for x in weights)
    further = min(4 * max(counts.summed_values - gradients, 0), counts.summed_bytes)
    figures = {
        "steps": steps,
        "devices": flags.devices,
        "parallel": product.config.train.parallel,
        "together": flags.together,
        "evaluation": flags.evaluation,
        **dataclasses.asdict(counts),
        "launches": len(started),
        "gradient_bytes": counts.summed_bytes - further,
        "other_bytes": counts.gathered_bytes + further,
        "scratch_bytes": memory.temp_size_in_bytes,  # type: ignore[union-attr]
    }
    flags.out.mkdir(parents=True, exist_ok=True)
    (flags.out / f"{name}.hlo").write_text(text)
    (flags.out / f"{name}.json").write_text(json.dumps(figures, indent=2) + "\n")
    return figures


def excesses(name: str, figures: dict[str, Any], as_published: bool) -> list[str]:
    if figures["evaluation"]:  # What it gathers is its predictions.
        return []
    limits: dict[str, float] = {"other_bytes": EXCHANGED_MB * 1e6 * figures["together"]}
    if figures["devices"] == 1:  # An exchange between cards ends a command buffer.
        limits["launches"] = 1
    if as_published:
        limits |= {"atomic_adds": 0} | BUDGETS[name]
    return [
        f"{name}: {what} is {figures[what]:,.0f}, and its budget {limit:,.0f}"
        for what, limit in limits.items()
        # Nothing counted means that XLA now writes it in another way.
        if figures[what] > limit or (what in ("launches", *POOLING) and not figures[what])
    ]


def check_every_layout(flags: argparse.Namespace) -> list[str]:
    """Compiles both methods' training and evaluation, and returns what is wrong with them."""
    faults = []
    for name, devices, parallel, evaluation in itertools.product(
        SMALL, (1, 8), ("jit", "pmap"), (False, True)
    ):
        what = f"{'evaluation' if evaluation else 'training'}_{parallel}_{devices}"
        own = {"devices": devices, "evaluation": evaluation, "out": flags.out / what}
        overrides = {**SMALL[name], "train.parallel": parallel}
        found = measure(name, overrides, argparse.Namespace(**vars(flags) | own))
        print(_row(f"{name}, {what}", found), flush=True)
        faults += [f"{what}, {excess}" for excess in excesses(name, found, as_published=False)]
        if not found["fused_attention"]:
            faults.append(f"{what}, {name}: attention among clips is not fused")
    for name, overrides in SMALL_OTHERS.items():
        found = measure(name, overrides, flags)
        print(_row(name, found), flush=True)
        faults += excesses(name, found, as_published=False)
    first, second = cache_keys(make_product("cotel_charades", SMALL["cotel_charades"], 8))
    if first is None or first != second:
        faults.append("on 8 cards, two lowerings of one step do not have one key in the cache")
    return faults


def _row(label: str, found: dict[str, Any]) -> str:
    return (
        f"| {label} | {found['steps']} | {found['kernels']:.0f} | {found['launches']} "
        f"| {found['moved_bytes'] / 1e9:.2f} | {found['scratch_bytes'] / 1e9:.2f} "
        f"| {found['pooling_reads'] / 1e6:.0f}, {found['pooling_gradient_reads'] / 1e6:.0f} "
        f"| {found['atomic_adds']:.0f} "
        f"| {found['collectives']:.0f} | {found['gradient_bytes'] / 1e6:.1f} "
        f"| {found['other_bytes'] / 1e6:.2f} |"
    )


def _parser() -> Parser:
    parser = Parser("python -m benchmarks.gpu.check", __doc__, EXAMPLES)
    add = parser.add_argument
    add("--case", choices=[*CASES, *OTHERS], action="append", help="may be repeated (default: all)")
    add("--devices", type=int, choices=(1, 2, 4, 8), default=1)
    add("--together", type=int, choices=range(1, 65), default=1, metavar="N", help="stacked runs")
    add("--evaluation", action="store_true", help="count a batch of prediction instead")
    add("--every_layout", action="store_true", help="small models on 1 and 8 cards, jit and pmap")
    add("--out", type=Path, default=Path("runs/compiled"), help="gets CASE.hlo and CASE.json")
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    with reported():
        parser = _parser()
        flags, overrides = parser.parse_with_overrides(sys.argv[1:] if argv is None else argv)
        if flags.every_layout and (
            overrides or flags.case or flags.evaluation or flags.devices > 1
        ):
            parser.error("--every_layout chooses its own cases, devices and configs")
        h100.prepare()
        jax.config.update("jax_compilation_cache_dir", None)  # A program from there has no dump.
        as_published = not (overrides or flags.evaluation) and flags.devices == flags.together == 1
        print(
            "| case | steps a call | kernels | launches | GB moved | scratch GB "
            "| million reads in pooling, and in its gradient | atomic adds | collectives "
            f"| MB of gradients | other MB exchanged |\n|{' --- |' * 11}"
        )
        over = check_every_layout(flags) if flags.every_layout else []
        for name in () if flags.every_layout else flags.case or [*CASES, *OTHERS]:
            found = measure(name, overrides, flags)
            print(_row(name, found), flush=True)
            over += excesses(name, found, as_published)
        if over:
            raise ReportedError("these do not hold:\n  " + "\n  ".join(over))


if __name__ == "__main__":
    main()
