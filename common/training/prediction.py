"""Applying a model to batches outside training, and scoring it on val."""

import functools
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, PyTree
from ml_collections import ConfigDict

from common import spans
from common.batching.feed import Batch, Feed, Rows, Tables, shape_of
from common.config import accepted
from common.data.types import durations
from common.nn.weights import Params
from common.runtime import compiling
from common.runtime.devices import Sharded, repeat
from common.scoring import metrics
from common.scoring.predictions import Located
from common.training.objective import Hyper
from common.training.step import put_hyper

BATCHES_A_CALL = 16

RowFunction = Callable[[Any, Params, Hyper, Tables, Rows], PyTree]


@functools.lru_cache(maxsize=16)
def compiled_rows(function: RowFunction, model: Any, layout: Sharded) -> Callable:
    """`function` on the first `count` batches: `(weights, (hyper, count), tables, batches)`."""

    @functools.wraps(function)
    def gathered(*args: Any) -> PyTree:
        weights, (hyper, count), tables, batches = args

        def apply(number: Array, _: None, batch: Batch) -> tuple[None, PyTree]:
            return None, layout.gather(function(model, weights, hyper, tables, batch["rows"]))

        return repeat(apply, None, batches, count)[1]

    return layout.compile(gathered)


def map_rows(
    function: RowFunction,
    model: Any,
    weights: Params,
    hyper: dict[str, float],
    feed: Feed,
    batches: Iterable[Rows],
    max_videos_per_batch: int | None = None,
    first_only: bool = False,
) -> PyTree:
    """`function(model, weights, hyper, tables, rows)` for each real row, as NumPy arrays.

    With `first_only`, its other results stay on the device, and are None. Given only the shapes of
    the `weights`, it starts to compile, and gives zeros.
    """
    compiled = compiled_rows(function, model, feed.layout)
    arrays, length = put_hyper(hyper, feed.layout), BATCHES_A_CALL if feed.is_resident else 1
    calls: list[list[Batch]] = []
    for _, alike in itertools.groupby(({"rows": rows} for rows in batches), shape_of):
        while some := list(itertools.islice(alike, length)):
            calls.append(some)

    def put(some: list[Batch]) -> tuple[tuple[Hyper, np.int32], Batch]:
        return (arrays, np.int32(len(some))), feed.put_steps(some, length, max_videos_per_batch)

    if compiling.are_shapes(weights):
        weights, zeros = compiling.replicated(weights, feed.layout), {}
        for shape, some in {shape_of(some[0]): some for some in calls}.items():
            numbers, sent = put(some)
            shapes = compiling.start(compiled, weights, numbers, feed.table_shapes, sent)
            zeros[shape] = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        outputs = (zeros[shape_of(some[0])] for some in calls)
    else:
        weights, puts = feed.layout.replicate(weights), (functools.partial(put, x) for x in calls)
        outputs = (compiled(weights, n, feed.tables, sent) for n, sent in feed.ahead(puts))
    results: list[PyTree] = []
    for found in outputs:
        results.append((found[0], *[None] * (len(found) - 1)) if first_only else found)
        if len(results) > 2:  # Bounds the batches that wait on the device.
            results[-3] = jax.device_get(results[-3])
    real = [np.nonzero([batch["rows"]["real"] for batch in some]) for some in calls]
    return jax.tree.map(
        lambda *parts: np.concatenate([x[keep] for x, keep in zip(parts, real, strict=True)]),
        *jax.device_get(results),
    )


def validation(
    locate: Callable[..., Located], config: ConfigDict, feed: Feed
) -> Callable[..., metrics.Metrics]:
    """A `Task.validate`, from a recipe's `locate`."""
    val = feed.dataset.splits["val"]

    def validate(weights: Params, model: nn.Module | None = None) -> metrics.Metrics:
        located = locate(config, weights, val, feed, **accepted(locate, model=model))
        duration = val.derived(durations)[:, None, None]
        seconds = spans.fraction_to_seconds(located.windows_fraction[:, :1], duration)
        return metrics.score(seconds, val.derived(metrics.truth_of))

    return validate


def compiling_ahead(
    locate: Callable[..., Located], config: ConfigDict, feed: Feed
) -> Callable[[Params, nn.Module], None]:
    """A `Task.compile_ahead`, from a `locate` that gives the weights to `map_rows` alone."""

    def compile_ahead(shapes: Params, model: nn.Module) -> None:
        for name in ("val", "test"):
            if name in feed.dataset.splits:
                locate(config, shapes, feed.dataset.splits[name], feed, model=model)

    return compile_ahead
