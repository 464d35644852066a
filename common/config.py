"""The config fields that both methods share, and loading, overriding and checking a config."""

import ast
import difflib
import importlib.resources
import inspect
import math
import numbers
import runpy
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from common.data.limits import MAX_CLIPS
from common.errors import InputError

FORMAT_VERSION = 1  # Of work directories and sweep folders.
# Where the files are and how the work is scheduled, which changes no result. The data may move
# because it is known by its fingerprint.
INCIDENTAL = {
    *(f"data.{name}" for name in ("root", "features", "text_features", "word_vectors")),
    *(f"data.{name}" for name in ("text_encoder", "tfds_dir", "cache_dir")),
    *(f"train.{name}" for name in ("parallel", "features", "remat", "log_steps", "profile_steps")),
    *(f"train.{name}" for name in ("checkpoint_epochs", "checkpoint_minutes")),
}

Rule = tuple[Callable[[Any], bool], str]
POSITIVE: Rule = (lambda value: value > 0, "greater than 0")
NOT_NEGATIVE: Rule = (lambda value: value >= 0, "0 or more")
SHARE: Rule = (lambda value: 0 < value <= 1, "greater than 0 and at most 1")
BELOW_ONE: Rule = (lambda value: 0 <= value < 1, "0 or more and less than 1")
UP_TO_ONE: Rule = (lambda value: 0 <= value <= 1, "from 0 to 1")


def one_of(*choices: str) -> Rule:
    return (lambda value: value in choices, "one of " + ", ".join(choices))


def shared_defaults(method: str) -> ConfigDict:
    """Each method's `config.py` adds to these; docs/configs.md says what each means."""
    return ConfigDict(
        {
            "method": method,
            "seed": 0,
            "recipe": "paper",
            "data": {
                "name": "custom",
                "root": "",
                "features": "",
                "text_features": "",
                "text_encoder": "",
                "word_vectors": "",
                "num_clips": 128,
                "max_words": 32,
                "val_share": 0.1,
                "tfds_dir": "",
                "cache_dir": "",
            },
            "model": {"dim": 512, "heads": 8, "hidden_ratio": 2, "dropout": 0.1},
            "train": {
                "epochs": 30,
                "batch_size": 64,
                "learning_rate": 1e-4,
                "weight_decay": 0.01,
                "clip_norm": 1.0,
                "plateau_patience": 3,
                "plateau_factor": 0.5,
                "parallel": "jit",
                "dtype": "auto",
                "features": "auto",
                "remat": False,
                "log_steps": 50,
                "checkpoint_epochs": 1,
                "checkpoint_minutes": 10.0,
                "profile_steps": 0,
            },
        }
    )


SHARED_RULES: dict[str, Rule] = {
    "seed": NOT_NEGATIVE,
    "recipe": one_of("paper", "best"),
    "data.name": one_of("custom", "demo", "tacos", "charades_sta", "charades_cd", "activitynet"),
    "data.num_clips": (lambda value: 2 <= value <= MAX_CLIPS, f"from 2 to {MAX_CLIPS}"),
    "data.max_words": POSITIVE,
    "data.val_share": (lambda value: 0 < value < 1, "between 0 and 1"),
    "model.dim": (lambda value: value > 0 and value % 2 == 0, "positive and even"),
    "model.heads": POSITIVE,
    "model.hidden_ratio": POSITIVE,
    "model.dropout": BELOW_ONE,
    "train.epochs": POSITIVE,
    "train.batch_size": POSITIVE,
    "train.learning_rate": POSITIVE,
    "train.weight_decay": NOT_NEGATIVE,
    "train.clip_norm": NOT_NEGATIVE,
    "train.plateau_patience": NOT_NEGATIVE,
    "train.plateau_factor": SHARE,
    "train.parallel": one_of("jit", "pmap"),
    "train.dtype": one_of("auto", "float32", "bfloat16"),
    "train.features": one_of("auto", "device", "host"),
    "train.log_steps": POSITIVE,
    "train.checkpoint_epochs": POSITIVE,
    "train.checkpoint_minutes": POSITIVE,
    "train.profile_steps": NOT_NEGATIVE,
}


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Each field by its dotted name, with lists as tuples."""

    def fields(node: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in node.items():
            if isinstance(value, ConfigDict | Mapping):
                yield from fields(value, f"{prefix}{name}.")
            else:
                yield prefix + name, tuple(value) if isinstance(value, list) else value

    return dict(fields(config, ""))


def faults(config: ConfigDict, rules: Mapping[str, Rule]) -> list[str]:
    """What is wrong with the shared fields and with those in `rules`."""
    fields = flatten(config)
    found = [
        f"{name} is {fields[name]!r}, and must be {wanted}"
        for name, (holds, wanted) in {**SHARED_RULES, **rules}.items()
        if not holds(fields[name]) or (isinstance(fields[name], float) and math.isinf(fields[name]))
    ]
    if config.model.heads > 0 and config.model.dim % config.model.heads:
        found.append(
            f"model.dim ({config.model.dim}) must be a multiple of model.heads "
            f"({config.model.heads})"
        )
    return found


def overridden(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """A locked copy with fields set by their dotted names. Text is parsed to the field's type."""
    config, fields = config.copy_and_resolve_references(), flatten(config)
    for name, value in overrides.items():
        if name not in fields:
            last = name.rpartition(".")[2]
            near = [field for field in fields if field.rpartition(".")[2] == last]
            near = near or difflib.get_close_matches(name, fields, n=1)
            hint = f"; did you mean {near[0]}?" if near else ""
            raise InputError(f"the config has no field {name}{hint}")
        config.update_from_flattened_dict({name: _typed(name, value, type(fields[name]))})
    return config.lock()


def _typed(name: str, given: Any, kind: type) -> Any:
    value: Any = given.tolist() if isinstance(given, np.generic | np.ndarray) else given
    if isinstance(given, str) and kind is not str:
        try:
            value = ast.literal_eval(given.strip().capitalize() if kind is bool else given.strip())
        except (ValueError, SyntaxError):
            value = None
    if kind is tuple:
        items: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
        if all(isinstance(item, numbers.Real) for item in items):
            return tuple(map(float, items))
    elif type(value) is kind:
        return value
    elif kind is float and type(value) is int:
        return float(value)
    elif kind is bool and value in (0, 1):
        return bool(value)
    elif kind is str and isinstance(value, Path):
        return str(value)
    wanted = {bool: "True or False", int: "a whole number", float: "a number", str: "text"}
    raise InputError(f"{name} is {given!r}, and must be {wanted.get(kind, 'a list of numbers')}")


def find_file(path: str | Path) -> Path:
    """`path` itself or, for `configs/NAME.py` where there is none here, the packaged one."""
    path = Path(path)
    packaged = Path(str(importlib.resources.files("common"))).parent / path
    if not path.is_file() and path.parts[:1] == ("configs",) and packaged.is_file():
        return packaged
    if not path.is_file():
        raise InputError(f"there is no config file {path}")
    return path


def run_file(path: str | Path, function: str, **offered: Any) -> Any:
    """The result of `function()` in a Python file, given those of `offered` that it takes."""
    path = find_file(path)
    try:
        names = runpy.run_path(str(path))
        if function not in names:
            raise InputError(f"it defines no {function}()")
        taken = inspect.signature(names[function]).parameters
        return names[function](**{name: offered[name] for name in offered if name in taken})
    except Exception as error:  # It is the user's own program, so it can fail in any way.
        raise InputError(f"cannot load {path}: {error}") from error


def load_config(path: str | Path, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """A `get_config(recipe)` is told of an overridden recipe, so it can size each on its own."""
    overrides = overrides or {}
    config = run_file(path, "get_config", **{n: v for n, v in overrides.items() if n == "recipe"})
    if not isinstance(config, ConfigDict):
        raise InputError(f"get_config() in {path} must return a ConfigDict")
    return overridden(config, overrides)
