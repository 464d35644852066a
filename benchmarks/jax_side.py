"""The JAX side of the speed benchmark, which is the product itself, and the plan drawn from it."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import platform
import time
from collections.abc import Iterator
from pathlib import Path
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
from common.batching import sampling
from common.batching.feed import Batch, Feed, Tables, in_batches, look_up
from common.batching.paragraphs import Paragraphs
from common.config import overridden
from common.data.types import Split
from common.errors import InputError, TrainingError
from common.runs import recipes
from common.runtime import devices
from common.training import multistep, prediction, start, step
from common.training.run import Hooks, Run
from cotel_jax import training as cotel

METHODS = {"cotel": cotel.METHOD, "ccl": ccl.METHOD}
PLANNED_STEPS = 64


def find_machine() -> Machine:
    device = jax.devices()[0]
    gpu = device.platform == "gpu"
    return Machine(gpu, device.device_kind if gpu else f"{platform.machine()} CPU")


class Product:
    """A case's task and feed, by default on one device, as a run has them."""

    def __init__(
        self, case: Case, placement: str, layout: devices.Sharded | None = None, stage: int = 1
    ) -> None:
        self.case, self.config, config = case, case.config, case.config
        self.method = METHODS[config.method]
        if faults := self.method.config_faults(config):
            raise InputError("; ".join(faults))
        if layout is None:
            layout = devices.make_layout(config.train.parallel)
            layout = dataclasses.replace(layout, devices=layout.devices[:1])
        dataset = case.dataset()
        config = self.config = recipes.for_the_data(self.method, config, dataset)
        model = recipes.build_model(self.method, config, len(dataset.lexicon.words), layout)
        self.feed = Feed(dataset, layout, placement).for_model(model)
        fit_stage = mock.Mock(side_effect=InterruptedError)
        run = Run(config, Path(), self.feed, Hooks(fit_stage=fit_stage), model)
        if stage == 2:
            stages = Stages(config, dataset, model=model)
            self.task, self.labels = stages.retraining(run, None), stages.stand_in_labels()
        else:
            with contextlib.suppress(InterruptedError):
                self.method.fit(run)
            task = fit_stage.call_args.args[0]
            self.task = self.method.recipe(config.recipe).prepare(config, self.feed, task)
            self.labels = self.task.labels()
        self.batch = self.task.batches(0, self.labels)[0]
        optimiser = ("learning_rate", "weight_decay", "clip_norm")
        self.hyper = {**self.task.hyper, **{name: config.train[name] for name in optimiser}}

    def initial_state(self) -> step.State:
        key = sampling.draw_keys(sampling.stream(self.config.seed, "weights"), 1)[0]
        batch = {name: self.feed.sample(rows) for name, rows in self.batch.items()}
        return step.initial_state(self.task.objective, key, self.hyper, Tables(), batch)

    @functools.cached_property
    def state_shapes(self) -> step.State:
        """Without running the model, which another device's kernels could not."""
        inputs = look_up(Tables(), self.feed.sample([*self.batch.values()][0]))
        key, model = np.zeros(2, np.uint32), self.task.objective.model
        params = step.initial_params.eval_shape(model, key, inputs)
        return start.state_shapes(self.task, self.hyper, params)

    def call_length(self, together: int = 1) -> int:
        """The steps of a call, on the real set."""
        steps = self.case.steps_per_epoch
        return multistep.call_length(self.config, steps, self.feed, self.batch, together)

    def evaluation(
        self,
    ) -> tuple[prediction.RowFunction, Any, dict[str, float], list[Rows], int | None]:
        """What scoring val first gives `map_rows`, without the weights and the feed."""
        val = self.feed.dataset.splits["val"]
        with (
            mock.patch.object(prediction, "map_rows", side_effect=InterruptedError) as mapped,
            contextlib.suppress(InterruptedError),
        ):
            self.method.locate(self.config, None, val, self.feed)
        function, model, _, hyper, _, batches, *max_videos_per_batch = mapped.call_args.args
        return (
            function,
            model,
            hyper,
            batches,
            max_videos_per_batch[0] if max_videos_per_batch else None,
        )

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
    """Draws each epoch's batches, sends them and reads the losses late, as the loop does."""

    def __init__(self, plan: Plan, reuse_caches: bool, dtype: str | None = None) -> None:
        if reuse_caches:
            devices.enable_compilation_cache()
        else:
            jax.config.update("jax_enable_compilation_cache", False)
        devices.free_memory_after_compiling()
        config = overridden(plan.case.config, {"train.dtype": dtype or plan.dtype})
        product = self.product = Product(Case(config, plan.case.benchmark), config.train.features)
        self.feed, layout = product.feed, product.feed.layout
        self.state = layout.replicate(product.initial_state())
        self.hyper = step.put_hyper(product.hyper, layout)
        self.step: Any = multistep.compiled_steps(product.task.objective, layout)
        self.length = product.call_length()
        self.least_steps = 1 if layout.on_cpu else self.length
        self.batches = self._batches(plan.epochs)
        self.val = product.val_part(plan.val_rows)

    def _batches(self, epochs: int) -> Iterator[Batch]:
        for epoch in itertools.cycle(range(epochs)):
            yield from self.product.task.batches(epoch, {})

    def _arguments(self, count: int) -> tuple:
        batches = list(itertools.islice(self.batches, count))
        sent = self.feed.put_steps(batches, self.length, self.product.task.max_videos_per_batch)
        return self.state, (self.hyper, np.int32(count)), self.feed.tables, sent

    def train(self, steps: int) -> None:
        in_flight: collections.deque[multistep.CallResult] = collections.deque()

        def read(leave: int) -> None:
            while len(in_flight) > leave:
                if not np.isfinite([*jax.device_get(in_flight.popleft()).terms.values()]).all():
                    raise TrainingError("JAX's loss is not finite, so its times would mean nothing")

        for done in range(0, steps, self.length):
            self.state, result = self.step(*self._arguments(min(self.length, steps - done)))
            in_flight.append(result)
            read(leave=1)
        read(leave=0)
        jax.block_until_ready(self.state)

    def evaluate(self, passes: int) -> None:
        for _ in range(passes):
            self.product.method.locate(self.product.config, self.state.weights, self.val, self.feed)

    def device_peak_bytes(self) -> int:
        return self.feed.layout.devices[0].memory_stats()["peak_bytes_in_use"]

    def _evaluation_flops(self) -> int:
        """Of the products in one pass, with the very batches that the method makes."""
        with mock.patch.object(prediction, "map_rows", wraps=prediction.map_rows) as mapped:
            self.evaluate(1)
        total = 0
        for function, model, weights, hyper, feed, batches, *max_videos_per_batch in (
            call.args for call in mapped.call_args_list
        ):
            predict = functools.partial(function, model, weights, hyper, feed.tables)
            # A call's batches have one shape.
            rows = feed.put({"rows": batches[0]}, *max_videos_per_batch)["rows"]
            total += len(batches) * product_flops(predict, rows)
        return total

    def details(self, steps: int) -> dict[str, Any]:
        """The products' FLOPs, and shares of the time."""

        def timed() -> float:
            began = time.perf_counter()
            self.train(steps)
            return time.perf_counter() - began

        wall, ops = traced(timed)
        arguments = (
            self.state,
            self.hyper,
            self.feed.tables,
            self.feed.put(next(self.batches), self.product.task.max_videos_per_batch),
        )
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
            names = product_ops(self.step.lower(*self._arguments(1)).compile().as_text())
            found["product_share"] = covered(op.seconds for op in ops if op.name in names) / wall
        return found
