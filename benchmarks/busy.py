"""How long the device was at work, from a JAX profile."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import jax

Result = TypeVar("Result")


def traced_busy_seconds(work: Callable[[], Result]) -> tuple[Result, float]:
    """The result of `work()`, and for how long a GPU stream or, on a CPU, an XLA op was running."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            result = work()
        profile = jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb"))))
    return result, covered(
        (event.start_ns, event.end_ns) for event in _device_events(profile)
    ) / 1e9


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
