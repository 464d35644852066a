"""A method's view of a config or a work directory: its checks, its recipe and its model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from common.config import flag_names, flatten, overridden, packaged, with_flags
from common.data.types import Dataset, durations
from common.errors import InputError
from common.fields import make_config, unread_fields
from common.messages import log
from common.nn.weights import hashable
from common.paths import refuse_url_fields
from common.runs import migrations, workdir
from common.runtime import devices
from common.training.method import Method

MANY = 0.25  # Of the moments.
LONG_CLIP_SECONDS = 20.0  # Where no span says how long a moment is.


def checked(method: Method, config: ConfigDict) -> ConfigDict:
    """A private copy of `config`, once every value in it can work."""
    if config.get("method") != method.name:
        advice = f"; {workdir.how_to_open(config.to_dict())}" if "method" in config else ""
        raise InputError(f"this config is not one for {method.name}{advice}")
    _check_recipe(method, config.to_dict())
    config = overridden(method.default_config(), flatten(config))
    refuse_url_fields(flatten(config))
    if faults := method.config_faults(config):
        raise InputError("the config cannot work:\n  " + "\n  ".join(faults))
    # A config that was made for one recipe can be given another.
    if config.data.own_rate and not method.recipe(config.recipe).takes_own_rate:
        log.warning("warning: recipe=%s has fixed clips, so data.own_rate is off", config.recipe)
        return overridden(config, {"data.own_rate": False})
    return config


def _check_recipe(method: Method, record: dict[str, Any]) -> None:
    if method.recipes and "recipe" in record and record["recipe"] not in method.recipes:
        raise InputError(
            f"recipe is {record['recipe']!r}, and must be one of {', '.join(method.recipes)}. For "
            f"a recipe of your own, {workdir.how_to_open(record, is_added=True)}"
        )


def saved_config(method: Method, folder: Path) -> tuple[dict[str, Any], ConfigDict]:
    """A work directory's config.json, and the config in it."""
    record = workdir.read_record(folder)
    if record["method"] == method.name:
        _check_recipe(method, record)
    return record, workdir.stored_config(record, method.default_config())


def command_config(method: Method, file: Path, flags: Mapping[str, Any]) -> ConfigDict:
    """Only a command names its file, as a program or a sweep may change a config unrecorded."""
    config = method.load_config(file, flags)
    return overridden(config, {"origin.file": file.name}) if "origin" in config else config


def resumed_config(
    method: Method, folder: Path, flags: Mapping[str, Any], file: Path | None = None
) -> ConfigDict:
    """The config of a command that names only a run's folder. `file` is its program's own config.

    If that file began the run, its edits count, so that the run's check shows them.
    """
    config = with_flags(saved_config(method, folder)[1], flags)
    if file is None:
        return config
    saved = flatten(config)
    began_with = saved.get("origin.file")
    is_there = file.is_file() or packaged(file).is_file()
    if not is_there or (began_with and began_with != file.name):
        log.info("Using the config saved in %s, and not %s.", folder, file)
        return config
    today = method.load_config(file, {name: saved[name] for name in flag_names(saved)})
    today = flatten(with_chosen_fields(method, today, config))
    edits = {name: x for name, x in today.items() if workdir.is_edited(name, saved[name], x)}
    if began_with:
        return overridden(config, edits)
    if edits:  # They may as well be changes that the run has not recorded.
        listed = "".join(
            f"\n  {n}: {saved[n]!r} there, {x!r} in the file" for n, x in edits.items()
        )
        log.warning("warning: using the config saved in %s, and not %s:%s", folder, file, listed)
    return config


def for_the_data(method: Method, config: ConfigDict, dataset: Dataset) -> ConfigDict:
    """`config` with the fields that it leaves to the data, once the data is known to suit it."""
    config = overridden(config, method.recipe(config.recipe).from_data(config, dataset))
    method.check_data(_without_unread_history(method, config), dataset)
    if not config.data.own_rate:
        _warn_of_long_clips(method, config, dataset)
    return config


def _without_unread_history(method: Method, config: ConfigDict) -> ConfigDict:
    """A stored run keeps old values of another recipe's new fields, which no one need hear of."""
    if not method.recipes:
        return config
    all_fields = {name: recipe.fields for name, recipe in method.recipes.items()}
    now, usual = flatten(config), flatten(method.defaults_of(config.recipe))
    unread = set(unread_fields(all_fields, config.recipe)) - flag_names(now)
    old = {name for name, x in migrations.ADDED_FIELDS.items() if now.get(name) == x}
    changed = {name: usual[name] for name in unread & old if usual[name] != now[name]}
    return overridden(config, changed) if changed else config


def _warn_of_long_clips(method: Method, config: ConfigDict, dataset: Dataset) -> None:
    """Where every video is brought to `data.num_clips`. No training span is read."""
    val, count = dataset.splits["val"].examples, config.data.num_clips
    shares = np.array([(b - a) / e.duration for e in val for a, b in e.windows[:1] if a < b])
    seconds = np.median(durations(dataset.splits["train"].examples)) / count
    if len(shares) and (short := np.mean(shares < 1 / count)) > MANY:
        cause = f"{short:.0%} of val's moments are shorter than one of its {count} clips"
    elif not len(shares) and seconds > LONG_CLIP_SECONDS:
        cause = f"a usual video's {count} clips are {seconds:.0f} s each, and it sees no less"
    else:
        return
    able = [name for name, recipe in method.recipes.items() if recipe.takes_own_rate]
    log.warning(
        "warning: recipe=%s cannot find short moments here: %s. Raise data.num_clips%s",
        config.recipe,
        cause,
        f", or use recipe={able[0]} with data.own_rate" if able else "",
    )


def with_chosen_fields(method: Method, config: ConfigDict, stored: ConfigDict) -> ConfigDict:
    """The fields that `config` leaves to the data take the values that a stored run has."""
    given, then = flatten(config), flatten(stored)
    names = method.recipe(config.recipe).fields.from_data
    return overridden(config, {name: then[name] for name in names if not given[name]})


def recipe_info(method: Method, config: ConfigDict) -> migrations.RecipeInfo:
    if not (recipe := method.recipe(config.recipe)).title:
        return migrations.recipe_info({"method": method.name, "recipe": config.recipe})
    unread = _added_by_others(method, config)
    return migrations.RecipeInfo(recipe.title, recipe.published, recipe.reads_paragraphs, unread)


def _added_by_others(method: Method, config: ConfigDict) -> list[str]:
    """The fields that came with another recipe, and that `config` leaves at their defaults."""
    all_fields = {name: recipe.fields for name, recipe in method.recipes.items()}
    first = next(iter(all_fields))
    first_alone = make_config(method.name, {first: all_fields[first]}, first)
    always_there = flatten(first_alone).keys() - migrations.ADDED_FIELDS.keys()
    now, usual = flatten(config), flatten(method.defaults_of(config.recipe))
    unread = unread_fields(all_fields, config.recipe)
    return [name for name in unread if name not in always_there and now.get(name) == usual[name]]


def build_model(
    method: Method, config: ConfigDict, vocabulary_size: int, layout: devices.Sharded
) -> Any:
    """None for a method that leaves it to its own functions."""
    make = method.recipe(config.recipe).model
    return hashable(make(config, vocabulary_size, layout.devices)) if make else None
