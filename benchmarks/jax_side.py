"""The JAX side of the speed benchmark, which is the product itself, and the plan drawn from it."""

import collections
import dataclasses
import functools
import itertools
import math
import platform
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np

from benchmarks.busy import covered, product_ops, traced
from benchmarks.cases import Case
from benchmarks.flops import product_flops
from benchmarks.sides import Machine, Plan, Rows
from ccl_jax import training as ccl
from ccl_jax.decoding import length_groups
from ccl_jax.paper import Stages
from common import devices, loop, sampling, step
from common.data.types import Split
from common.errors import InputError, TrainingError
from common.feed import Batch, Feed, Tables, in_batches
from common.paragraphs import Paragraphs
from common.run import Hooks
from cotel_jax import training as cotel
from cotel_jax.paper import make_task

METHODS = {"cotel": cotel.METHOD, "ccl": ccl.METHOD}
PLANNED_STEPS = 64


def find_machine() -> Machine:
    device = jax.devices()[0]
    gpu = device.platform == "gpu"
    return Machine(gpu, device.device_kind if gpu else f"{platform.machine()} CPU")


class Product:
    """A case's task and feed on one device, as a run sets them up. CCL's task is stage 1."""

    def __init__(self, case: Case, placement: str) -> None:
        config = self.config = case.config
        self.method = METHODS[config.method]
        if faults := self.method.config_faults(config):
            raise InputError("; ".join(faults))
        layout = devices.make_layout(config.train.parallel)
        layout = dataclasses.replace(layout, devices=layout.devices[:1])
        self.feed = Feed(case.dataset(), layout, placement)
        if config.method == "cotel":
            self.task = make_task(config, self.feed)
        else:
            self.task = Stages(config, self.feed.dataset).mean_teacher(self.feed)
        optimiser = ("learning_rate", "weight_decay", "clip_norm")
        self.hyper = {**self.task.hyper, **{name: config.train[name] for name in optimiser}}

    def initial_state(self) -> step.State:
        key = sampling.draw_keys(sampling.stream(self.config.seed, "weights"), 1)[0]
        batch = {name: self.feed.sample(rows) for name, rows in self.task.batches(0, {})[0].items()}
        return step.initial_state(self.task.objective, key, self.hyper, Tables(), batch)

    def val_part(self, rows: np.ndarray) -> Split:
        val = self.feed.dataset.splits["val"]
        return Split(tuple(val.examples[row] for row in rows), val.video[rows], val.tokens[rows])

    def val_rows(self, batches: int | None) -> np.ndarray:
        """About that many whole batches of val, with long paragraphs in their share; or all."""
        val = self.feed.dataset.splits["val"]
        if batches is None:
            return np.arange(len(val.examples))
        if self.config.method == "cotel":
            return np.arange(min(batches * self.config.train.batch_size, len(val.examples)))
        paragraphs, rows = Paragraphs.of(val), []
        groups = list(length_groups(self.config, paragraphs, self.feed))
        largest = max(len(alike) for alike, _ in groups)
        for alike, size in groups:
            count = max(round(batches * len(alike) / len(paragraphs)), len(alike) == largest)
            rows.append(alike.row[: count * size][alike.present[: count * size]])
        return np.sort(np.concatenate(rows))

    def val_batches(self, split: Split) -> list[Rows]:
        if self.config.method == "cotel":
            rows = {"video": split.video, "tokens": split.tokens}
            return in_batches(rows, self.config.train.batch_size)
        groups = length_groups(self.config, Paragraphs.of(split), self.feed)
        return [rows for alike, size in groups for rows in in_batches(alike.rows(), size)]


def make_plan(case: Case, machine: Machine, val_batches: int | None) -> Plan:
    product = Product(case, "host")
    epochs, rows = -(-PLANNED_STEPS // product.task.steps_per_epoch), product.val_rows(val_batches)
    return Plan(
        case,
        machine,
        devices.compute_dtype(case.config.train.dtype),
        product.initial_state().params,
        [batch for epoch in range(epochs) for batch in product.task.batches(epoch, {})],
        epochs,
        rows,
        product.val_batches(product.val_part(rows)),
    )


class JaxSide:
    """Draws each epoch's batches, streams them and reads the losses late, as the loop does."""

    def __init__(self, plan: Plan, reuse_caches: bool) -> None:
        if reuse_caches:
            devices.enable_compilation_cache()
        else:
            jax.config.update("jax_enable_compilation_cache", False)
        devices.free_memory_after_compiling()
        product = self.product = Product(plan.case, plan.case.config.train.features)
        self.feed, layout = product.feed, product.feed.layout
        self.state = layout.replicate(product.initial_state())
        self.hyper = step.put_hyper(product.hyper, layout)
        self.step: Any = Hooks().make_step(product.task.objective, layout)
        self.stream = self.feed.stream(self._batches(plan.epochs), product.task.distinct)
        self.val = product.val_part(plan.val_rows)

    def _batches(self, epochs: int) -> Iterator[Batch]:
        for epoch in itertools.cycle(range(epochs)):
            yield from self.product.task.batches(epoch, {})

    def train(self, steps: int) -> None:
        in_flight: collections.deque[step.Terms] = collections.deque()

        def read(leave: int) -> None:
            while len(in_flight) > leave:
                if not all(math.isfinite(float(term)) for term in in_flight.popleft().values()):
                    raise TrainingError("JAX's loss is not finite, so its times would mean nothing")

        for batch in itertools.islice(self.stream, steps):
            self.state, terms = self.step(self.state, self.hyper, self.feed.tables, batch)
            in_flight.append(terms)
            read(leave=loop.LAG)
        read(leave=0)
        jax.block_until_ready(self.state)

    def evaluate(self, passes: int) -> None:
        for _ in range(passes):
            self.product.method.locate(self.product.config, self.state.weights, self.val, self.feed)

    def device_peak_bytes(self) -> int:
        return self.feed.layout.devices[0].memory_stats()["peak_bytes_in_use"]

    def _evaluation_flops(self) -> int:
        """Of the products in one pass, with the very batches that the method makes."""
        with mock.patch.object(step, "map_rows", wraps=step.map_rows) as mapped:
            self.evaluate(1)
        total = 0
        for function, model, weights, hyper, feed, batches, *distinct in (
            call.args for call in mapped.call_args_list
        ):
            predict = functools.partial(function, model, weights, hyper, feed.tables)
            # A call's batches have one shape.
            rows = feed.put({"rows": batches[0]}, *distinct)["rows"]
            total += len(batches) * product_flops(predict, rows)
        return total

    def details(self, steps: int) -> dict[str, Any]:
        """The products' FLOPs, and shares of the time."""

        def timed() -> float:
            start = time.perf_counter()
            self.train(steps)
            return time.perf_counter() - start

        wall, ops = traced(timed)
        arguments = self.state, self.hyper, self.feed.tables, next(self.stream)
        # A step with compiler options, as under remat, cannot be traced inside another function.
        nestable = self.feed.layout.compile(
            functools.partial(step.update, self.product.task.objective, self.feed.layout)
        )
        found = {
            "version": jax.__version__,
            "step_flops": product_flops(nestable, *arguments),
            "evaluation_flops": self._evaluation_flops(),
            "busy_share": covered(op.seconds for op in ops) / wall,
        }
        if jax.default_backend() == "cpu":
            names = product_ops(self.step.lower(*arguments).compile().as_text())
            found["product_share"] = covered(op.seconds for op in ops if op.name in names) / wall
        return found
