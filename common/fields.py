"""The config fields that all methods share, and how a recipe declares its own."""

import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from common.config import flatten
from common.data.types import MAX_CLIPS
from common.errors import InputError
from common.messages import log

FORMAT_VERSION = 1  # Of work directories and sweep folders.
DEFAULT_RECIPE = "paper"
# Where the files are, how they are spelled and how the work is scheduled, which changes no result.
# The data may move because it is known by its fingerprint.
RESULT_NEUTRAL_FIELDS = {
    *(f"data.{name}" for name in ("root", "features", "text_features", "word_vectors")),
    *(f"data.{name}" for name in ("text_encoder", "tfds_dir", "cache_dir", "cache_gb")),
    *(f"data.{name}" for name in ("files", "fields")),
    *(f"train.{name}" for name in ("parallel", "features", "remat", "log_steps", "profile_steps")),
    *(f"train.{name}" for name in ("checkpoint_epochs", "checkpoint_minutes")),
    *(f"train.{name}" for name in ("kernels", "steps_per_call")),
    *(f"origin.{name}" for name in ("file", "flags", "shipped", "replaced")),
}

Rule = tuple[Callable[[Any], bool], str]
POSITIVE: Rule = (lambda value: value > 0, "greater than 0")
NOT_NEGATIVE: Rule = (lambda value: value >= 0, "0 or more")
SHARE: Rule = (lambda value: 0 < value <= 1, "greater than 0 and at most 1")
BELOW_ONE: Rule = (lambda value: 0 <= value < 1, "0 or more and less than 1")
UP_TO_ONE: Rule = (lambda value: 0 <= value <= 1, "from 0 to 1")


def check_version(record: Mapping[str, Any], place: object) -> None:
    if record["format_version"] != FORMAT_VERSION:
        raise InputError(
            f"{place} has format version {record['format_version']}, and this release reads "
            f"version {FORMAT_VERSION}; upgrade the package"
        )


def replaced_values(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Of a flattened config, its file's values that gave way to an added recipe's."""
    return flatten(json.loads(fields.get("origin.replaced") or "{}"))


def one_of(*choices: str) -> Rule:
    return (lambda value: value in choices, "one of " + ", ".join(choices))


def shared_defaults(method: str) -> ConfigDict:
    """Each recipe's `Fields` add to these; docs/configs.md says what each means."""
    return ConfigDict(
        {
            "method": method,
            "seed": 0,
            "recipe": DEFAULT_RECIPE,
            # With these, a resumed run can tell the user's changes from a new release's.
            "origin": {"file": "", "flags": "", "shipped": "", "replaced": ""},
            "data": {
                "name": "custom",
                "root": "",
                "files": "",
                "fields": "",
                "features": "",
                "text_features": "",
                "text_encoder": "",
                "word_vectors": "",
                "num_clips": 128,
                "resampling": "mean",
                "own_rate": False,
                "clip_seconds": 0.0,
                "shared_space": False,
                "max_words": 32,
                "val_share": 0.1,
                "columns": "",
                "point_noise": 0.0,
                "tfds_dir": "",
                "cache_dir": "",
                "cache_gb": 50.0,
            },
            "model": {
                "dim": 512,
                "heads": 8,
                "hidden_ratio": 2,
                "dropout": 0.1,
                "clip_attention_dropout": 0.0,
            },
            "train": {
                "epochs": 30,
                "max_steps": 0,
                "init_from": "",
                "batch_size": 64,
                "learning_rate": 1e-4,
                "schedule": "constant",
                "warmup_steps": 0,
                "weight_decay": 0.01,
                "clip_norm": 1.0,
                "plateau_patience": 3,
                "plateau_factor": 0.5,
                "min_val": 0,
                "reported_stage": "last",
                "parallel": "jit",
                "dtype": "auto",
                "features": "auto",
                "kernels": "auto",
                "remat": False,
                "steps_per_call": 64,
                "log_steps": 50,
                "checkpoint_epochs": 0,
                "checkpoint_minutes": 5.0,
                "profile_steps": 0,
            },
        }
    )


SHARED_RULES: dict[str, Rule] = {
    "seed": NOT_NEGATIVE,
    "data.name": one_of(
        "custom", "demo", "tacos", "charades_sta", "charades_cd", "activitynet", "qvhighlights"
    ),
    "data.num_clips": (lambda value: 2 <= value <= MAX_CLIPS, f"from 2 to {MAX_CLIPS}"),
    "data.resampling": (lambda value: value == "mean", "mean for this recipe"),
    "data.clip_seconds": NOT_NEGATIVE,
    "data.max_words": POSITIVE,
    "data.point_noise": NOT_NEGATIVE,
    "data.cache_gb": NOT_NEGATIVE,
    "data.val_share": (lambda value: 0 < value < 1, "between 0 and 1"),
    "model.dim": (lambda value: value > 0 and value % 2 == 0, "positive and even"),
    "model.heads": POSITIVE,
    "model.hidden_ratio": POSITIVE,
    "model.dropout": BELOW_ONE,
    "model.clip_attention_dropout": BELOW_ONE,
    "train.epochs": POSITIVE,
    "train.max_steps": NOT_NEGATIVE,
    "train.batch_size": POSITIVE,
    "train.schedule": one_of("constant", "cosine"),
    "train.warmup_steps": NOT_NEGATIVE,
    "train.learning_rate": POSITIVE,
    "train.weight_decay": NOT_NEGATIVE,
    "train.clip_norm": NOT_NEGATIVE,
    "train.plateau_patience": NOT_NEGATIVE,
    "train.plateau_factor": SHARE,
    "train.min_val": NOT_NEGATIVE,
    "train.reported_stage": one_of("last", "best"),
    "train.parallel": one_of("jit", "pmap"),
    "train.dtype": one_of("auto", "float32", "bfloat16"),
    "train.features": one_of("auto", "device", "host"),
    "train.log_steps": POSITIVE,
    "train.kernels": one_of("auto", "plain"),
    "train.steps_per_call": (lambda value: 1 <= value <= 1024, "from 1 to 1024"),
    "train.checkpoint_epochs": NOT_NEGATIVE,
    "train.checkpoint_minutes": POSITIVE,
    "train.profile_steps": NOT_NEGATIVE,
}


@dataclasses.dataclass(frozen=True)
class Fields:
    """A recipe's part of the config. Fields go by their dotted names."""

    # Its own fields, and the shared ones for which it has another default.
    defaults: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    rules: Mapping[str, Rule] = dataclasses.field(default_factory=dict)
    conflicts: Callable[[ConfigDict], list[str]] = lambda config: []  # Between several fields.
    decoding: Sequence[str] = ()  # Those that may change after training.
    ignored: Sequence[str] = ()  # The shared ones that it does not read.
    from_data: Sequence[str] = ()  # Those that the recipe's `from_data` sets, where 0 or empty.
    sets: Sequence[str] = ()  # Those whose defaults win over another recipe's config file.

    def setting(self, names: Iterable[str]) -> "Fields":
        return dataclasses.replace(self, sets=tuple(dict.fromkeys([*self.sets, *names])))

    def plus(
        self,
        defaults: Mapping[str, Any],
        rules: Mapping[str, Rule] | None = None,
        decoding: Sequence[str] = (),
    ) -> "Fields":
        return dataclasses.replace(
            self,
            defaults={**self.defaults, **defaults},
            rules={**self.rules, **(rules or {})},
            decoding=(*self.decoding, *decoding),
        )

    def floats(self, config: ConfigDict) -> dict[str, float]:
        """The values that a compiled function finds in `hyper`."""
        values = flatten(config)
        return {name: values[name] for name in self.defaults if type(values[name]) is float}

    def constants(self, config: ConfigDict) -> tuple[tuple[str, Any], ...]:
        """Its whole numbers, and the switches, text and tuples that it `sets`, but for the loop's.

        They are in `hyper` as plain values, so each value of one has a compiled program of its own.
        """
        values, of_the_loop = flatten(config), flatten({"train": shared_defaults("").train})
        return tuple(
            (name, values[name])
            for name, default in self.defaults.items()
            if type(default) is int or (name in self.sets and type(default) is not float)
            if name not in of_the_loop
        )

    def faults(self, config: ConfigDict) -> list[str]:
        fields, rules = flatten(config), {**SHARED_RULES, **self.rules}
        found = [
            f"{name} is {fields[name]!r}, and must be {wanted}"
            for name, (holds, wanted) in rules.items()
            if not holds(fields[name]) or fields[name] in (math.inf, -math.inf)
        ]
        return found + self.conflicts(config)


def section(name: str, **values: Any) -> dict[str, Any]:
    return {f"{name}.{field}": value for field, value in values.items()}


def make_config(method: str, recipes: Mapping[str, Fields], recipe: str) -> ConfigDict:
    """A recipe's defaults. It has the other recipes' fields too, so that a flag can switch."""
    values = flatten(shared_defaults(method))
    for each in recipes.values():
        values |= {name: x for name, x in each.defaults.items() if name not in values}
    values |= {**recipes.get(recipe, Fields()).defaults, "recipe": recipe}
    nested: dict[str, Any] = {}
    for name, value in values.items():
        *sections, last = name.split(".")
        node = nested
        for part in sections:
            node = node.setdefault(part, {})
        node[last] = value
    return ConfigDict(nested).lock()


def recipe_faults(config: ConfigDict, recipes: Mapping[str, Fields]) -> list[str]:
    if config.recipe not in recipes:
        return [f"recipe is {config.recipe!r}, and must be one of {', '.join(recipes)}"]
    return recipes[config.recipe].faults(config)


def heads_faults(config: ConfigDict) -> list[str]:
    dim, heads = config.model.dim, config.model.heads
    if heads > 0 and dim % heads:
        return [f"model.dim ({dim}) must be a multiple of model.heads ({heads})"]
    return []


def unread_fields(recipes: Mapping[str, Fields], recipe: str) -> list[str]:
    """Those that only other recipes read."""
    own, shared = recipes[recipe], flatten(shared_defaults(""))
    others = {name for each in recipes.values() for name in each.defaults}
    only_others = others - shared.keys() - own.defaults.keys()
    return sorted(only_others.union(own.ignored))


def warn_of_unread(config: ConfigDict, default: ConfigDict, unread: Sequence[str]) -> None:
    usual, now = flatten(default), flatten(config)
    if changed := [name for name in unread if now.get(name, usual[name]) != usual[name]]:
        log.warning("warning: recipe=%s does not read %s", config.recipe, ", ".join(changed))
