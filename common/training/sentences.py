"""Training and applying a model that reads one sentence at a time, with its video."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree
from ml_collections import ConfigDict

from common.batching import labels, sampling
from common.batching.feed import Batch, Feed, Rows, Steps, Tables, in_batches, look_up, split_rows
from common.data.types import Dataset, Split
from common.errors import InputError
from common.fields import NOT_NEGATIVE, Fields, Rule
from common.nn.weights import Params, apply, apply_in_training, mode
from common.scoring.predictions import Located
from common.training import loop, prediction
from common.training.method import MakeModel, Recipe, as_names
from common.training.objective import Applied, Hyper, LossTerm, ModelObjective, Terms
from common.training.run import Labels, Run, Task, WholeEpochs

PART = "sentences"
LABELS = ("span", "point", "spans", "points", None)
Predict = Callable[[Any, Hyper], Located]


def sentence_recipe(
    title: str,
    model: MakeModel,
    losses: Mapping[str, LossTerm],
    predict: Predict,
    label: str | None = "span",
    defaults: Mapping[str, Any] | None = None,
    rules: Mapping[str, Rule] | None = None,
    decoding: tuple[str, ...] = (),
    **more: Any,
) -> Recipe:
    """A recipe that trains on the sentences that have a `label`, or with None on all of them.

    A loss term finds it in `rows[label]`, and has the weight 1 unless `defaults` says otherwise.
    `predict(outputs, hyper)` ranks windows. `more` is for `Recipe`.
    """
    if label not in LABELS or not losses:
        raise InputError(f"a recipe needs at least one loss, and one of the labels {LABELS}")
    weights = {f"loss.{name}": 1.0 for name in losses}
    rules = {**dict.fromkeys(weights, NOT_NEGATIVE), **(rules or {})}
    fields = Fields({**weights, **(defaults or {})}, rules, decoding=decoding)
    fields = fields.setting(fields.defaults)
    locate = functools.partial(_locate, predict, fields)

    def fit(run: Run) -> list[Params]:
        config, table = run.config, labelled_rows(run.config, run.dataset, label)
        steps, batches = shuffled_epochs(config, PART, table)
        validate = prediction.validation(locate, config, run.feed)
        ahead = prediction.compiling_ahead(locate, config, run.feed)
        task = Task(_NoTerms(run.model), {}, steps, batches, validate, compile_ahead=ahead)
        return [loop.fit(task, run).best]

    def check_data(config: ConfigDict, dataset: Dataset) -> None:
        if label and not len(labelled_rows(config, dataset, label)["index"]):
            raise InputError(f"no training row has a {label.removesuffix('s')}; {title} needs some")

    more["labels"] = (*as_names(label or ()), *as_names(more.get("labels", ())))
    return Recipe(title, model, fit, locate, fields, check_data=check_data, losses=losses, **more)


def labelled_rows(config: ConfigDict, dataset: Dataset, label: str | None) -> Rows:
    """The training sentences that have that label. A "span" or "point" is a sentence's first."""
    train = dataset.splits["train"]
    index = np.arange(len(train.examples), dtype=np.int32)
    table = {"video": train.video, "tokens": train.tokens, "index": index}
    if label is None:
        return table
    first = labels.read(labels.FIRST_OF.get(label, label), config, train.examples)[:, 0]
    if label in labels.FIRST_OF:
        table[label] = first.astype(np.float32)
    known = ~np.isnan(first).reshape(len(first), -1).any(axis=1)
    return {name: column[known] for name, column in table.items()}


def shuffled_epochs(
    config: ConfigDict, part: str, table: Rows, max_videos_per_batch: int | None = None
) -> tuple[int, WholeEpochs]:
    """An epoch's steps and its batches, which have each row once, with a `key` for its dropout."""
    size, count = config.train.batch_size, len(table["video"])

    def batches(epoch: int, _: Labels) -> Steps:
        rng = sampling.stream(config.seed, "batches", epoch)
        order = sampling.shuffle_within(rng, table["video"], size, max_videos_per_batch or size)
        rows = {name: values.take(order, axis=0) for name, values in table.items()}
        return Steps({part: split_rows({**rows, "key": sampling.draw_keys(rng, count)}, size)})

    return -(-count // size), WholeEpochs(batches)


def sentence_batches(split: Split, size: int) -> list[Rows]:
    return in_batches({"video": split.video, "tokens": split.tokens}, size)


@dataclasses.dataclass(frozen=True)
class _NoTerms(ModelObjective):
    """The recipe's losses are all added to it."""

    model: nn.Module
    has_teacher: bool = False

    def apply_model(
        self, params: Params, teacher: Params | None, hyper: Hyper, tables: Tables, batch: Batch
    ) -> Applied:
        rows, model = batch[PART], self.model
        inputs, training = look_up(tables, rows), mode(model, rows["key"])
        outputs, params = apply_in_training(model, params, rows["key"], inputs, **training)
        return Applied((), outputs, rows, params)

    def loss(self, outputs: PyTree, hyper: Hyper) -> tuple[Float[Array, ""], Terms]:
        return jnp.zeros(()), {}


def _locate(
    predict: Predict,
    fields: Fields,
    config: ConfigDict,
    weights: Params,
    split: Split,
    feed: Feed,
    model: nn.Module,
) -> Located:
    predict_rows = _PredictRows(predict, fields.constants(config))
    hyper, batches = fields.floats(config), sentence_batches(split, config.train.batch_size)
    return Located(*prediction.map_rows(predict_rows, model, weights, hyper, feed, batches))


@dataclasses.dataclass(frozen=True)
class _PredictRows:
    """Equal ones share a compiled program."""

    predict: Predict
    constants: tuple[tuple[str, Any], ...]

    def __call__(
        self, model: nn.Module, params: Params, hyper: Hyper, tables: Tables, rows: Rows
    ) -> Located:
        outputs = apply(model, params, look_up(tables, rows), **mode(model, None))
        found = self.predict(outputs, dict(self.constants) | hyper)
        windows, scores, saliency = shapes = [x.shape for x in found]
        if len(scores) != 2 or windows != (*scores, 2) or len(saliency) != 2:
            raise InputError(
                f"predict gives the shapes {shapes}, and must give windows (batch, ranks, 2), "
                "scores (batch, ranks) and saliency (batch, clips)"
            )
        return found
