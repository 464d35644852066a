"""How long the device was at work, and on matrix products, from a JAX profile."""

import math
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import jax

Result = TypeVar("Result")


class Op(NamedTuple):
    """One run of a GPU kernel or, on a CPU, of an XLA op."""

    name: str
    seconds: tuple[float, float]


def traced(work: Callable[[], Result]) -> tuple[Result, list[Op]]:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            result = work()
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    events = _device_events(profile)
    return result, [Op(each.name, (each.start_ns / 1e9, each.end_ns / 1e9)) for each in events]


def product_ops(program: str) -> set[str]:
    """The ops of a compiled CPU program's text that are a matrix product, or a fusion with one."""
    computations = re.findall(r"^%(\S+) (.*?)^}", program, re.MULTILINE | re.DOTALL)
    with_product = {name for name, body in computations if " dot(" in body}
    fusions = re.findall(r"%(\S+) = .* fusion\(.*calls=%([^\s,]+)", program)
    alone = re.findall(r"%(\S+) = \S+ dot\(", program)
    return {*alone, *(name for name, called in fusions if called in with_product)}


def covered(intervals: Iterable[tuple[float, float]]) -> float:
    """The length of their union."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(intervals):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def _device_events(profile: Any) -> Iterator[Any]:
    gpu = jax.default_backend() == "gpu"
    for plane in profile.planes:
        for line in plane.lines:
            if not gpu:
                yield from (event for event in line.events if "hlo_op" in dict(event.stats))
            elif plane.name.startswith("/device:GPU") and line.name.startswith("Stream"):
                yield from line.events
