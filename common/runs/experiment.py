"""A whole run of any method: it is checked and recorded, trained, and then scored."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator
from pathlib import Path

from ml_collections import ConfigDict

from common.batching.feed import Feed
from common.config import flatten, overridden
from common.data.load import as_begun, load_dataset
from common.data.types import Dataset
from common.errors import InputError, TrainingError
from common.fields import RESULT_NEUTRAL_FIELDS
from common.messages import log
from common.nn.weights import Params
from common.runs import check, fine_tuning, migrations, origins, provenance, workdir
from common.runs.finishing import finish
from common.runs.recipes import (
    build_model,
    checked,
    for_the_data,
    recipe_info,
    saved_config,
    with_chosen_fields,
)
from common.runs.results import Results
from common.runtime import devices, hosts
from common.training.method import Method
from common.training.run import Hooks, Run, Task


def train_and_evaluate(
    method: Method,
    config: ConfigDict,
    folder: str | os.PathLike,
    hooks: Hooks | None = None,
    feed: Feed | None = None,
    dataset: Dataset | None = None,
) -> Results:
    """Trains or resumes, then scores the weights chosen on val.

    `dataset` stands in for the config's files, and so does a `feed`, which several runs can share.
    """
    with started(method, config, folder, hooks, feed, dataset) as run:
        return finish(method, run, method.fit(run))


@contextlib.contextmanager
def started(
    method: Method,
    config: ConfigDict,
    folder: str | os.PathLike,
    hooks: Hooks | None = None,
    feed: Feed | None = None,
    dataset: Dataset | None = None,
) -> Iterator[Run]:
    """A run that has been checked and recorded, and that holds its folder's lock."""
    config, folder, hooks = checked(method, config), Path(folder), hooks or Hooks()
    devices.enable_compilation_cache()
    devices.free_memory_after_compiling()
    layout = _make_layout(config)
    source_as_typed = config.train.init_from
    with hosts.failing_together():
        config, is_resumed = _as_resumed(method, config, folder)
        if not hooks.quiet:
            log.info("%s", devices.describe(layout.devices, config.train.dtype))
        source = functools.cache(functools.partial(fine_tuning.read_source, config.train.init_from))
        # A resumed run needs it only for a stage that is yet to start.
        if config.train.init_from and not is_resumed:
            place = source().place
            if origins.is_on_hub(place):  # Now with its commit.
                config = overridden(config, {"train.init_from": place})
        begun_with = workdir.read_record(folder)["data_fingerprint"] if is_resumed else ""
        dataset = _load(config, feed.dataset if feed else dataset, "" if feed else begun_with)
        config = for_the_data(method, config, dataset)
        model = build_model(method, config, len(dataset.lexicon.words), layout)

    fields = {n: x for n, x in flatten(config).items() if n not in RESULT_NEUTRAL_FIELDS}
    hosts.check_same("config", fields)
    hosts.check_same("data", dataset.fingerprint)

    def carried_over(drawn: Params) -> Params:
        return fine_tuning.carry_over(source(), dataset, drawn)

    def prepare(task: Task) -> Task:
        if config.train.init_from:
            task = dataclasses.replace(task, starting_weights=carried_over)
        return method.recipe(config.recipe).prepare(config, run_feed, task)

    with contextlib.ExitStack() as stack:
        try:
            with hosts.failing_together():
                if hosts.is_lead():
                    stack.enter_context(workdir.locked(folder))
                    _record(method, config, folder, dataset, len(layout.devices), source_as_typed)
            run_feed = (feed or Feed(dataset, layout, config.train.features)).for_model(model)
            if not hooks.quiet:
                log.info("%s", run_feed.describe())
            yield Run(config, folder, run_feed, hooks, model, prepare)
        except OSError as error:
            raise TrainingError(
                f"could not write to {folder}: {error}. Earlier checkpoints are whole, and the "
                "same command resumes from the latest"
            ) from error


def _make_layout(config: ConfigDict) -> devices.Sharded:
    layout = devices.make_layout(config.train.parallel)
    batch_size, count = config.train.batch_size, len(layout.devices)
    if batch_size % count:
        raise InputError(
            f"train.batch_size is {batch_size}, which does not divide among {count} devices; "
            f"use a multiple of {count}, such as {batch_size + -batch_size % count}"
        )
    return layout


def _as_resumed(method: Method, config: ConfigDict, folder: Path) -> tuple[ConfigDict, bool]:
    """`config` with what the run in `folder` began with, and whether there is one to resume."""
    resumed, defaults = config, method.default_config()
    if (folder / "config.json").is_file():
        _, stored = saved_config(method, folder)  # Names the program of another's run.
        resumed = with_chosen_fields(method, config, stored)
    record = workdir.check_config(folder, resumed, defaults)
    if not record:
        return config, False
    begun = workdir.as_begun(resumed, record, defaults)
    migrations.report_kept(folder, workdir.kept_from(record, resumed, defaults))
    return begun, True


def _load(config: ConfigDict, given: Dataset | None, begun_with: str) -> Dataset:
    """`begun_with` is the fingerprint of the run to resume."""
    if given and "train" not in given.splits:
        raise InputError("the data set has no train split, so it can only be given to evaluate")
    if given:
        dataset = as_begun(given, begun_with)
    else:
        dataset = load_dataset(config.data, fingerprint=begun_with)
    if dataset.clips.shape[1] != config.data.num_clips:
        raise InputError(
            f"the data set has {dataset.clips.shape[1]} clips for each video, and "
            f"data.num_clips is {config.data.num_clips}"
        )
    return dataset


def _record(
    method: Method,
    config: ConfigDict,
    folder: Path,
    dataset: Dataset,
    device_count: int,
    source_as_typed: str,
) -> None:
    info, made_by = recipe_info(method, config), provenance.describe(method, config.recipe)
    if source_as_typed != config.train.init_from and origins.is_on_hub(config.train.init_from):
        made_by["init_from"] = source_as_typed
    defaults = method.default_config()
    workdir.record_run(folder, config, defaults, dataset, device_count, info, made_by)


def describe(method: Method, config: ConfigDict) -> str:
    """What `cotel check` prints, having read all the data."""
    config = checked(method, config)
    dataset = load_dataset(config.data)
    config = for_the_data(method, config, dataset)
    return check.describe(dataset, method.windows(config))
