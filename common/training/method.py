"""A method and its recipes, which are all that `common` knows of a model."""

import dataclasses
import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from common import fields
from common.batching import labels
from common.batching.feed import Feed
from common.batching.labels import LabelTable, Visible
from common.compat import adapters
from common.config import flatten, overridden, read_config, with_flags
from common.data.types import Dataset, Split
from common.errors import InputError
from common.fields import Fields, Rule
from common.nn.weights import Params
from common.scoring.predictions import Located
from common.training.memory import Memory
from common.training.objective import ExtendedObjective, LossTerm, MakeOptimiser
from common.training.optimiser import MakeSchedule, left_open
from common.training.prediction import validation
from common.training.run import Run, Task

# From the config, the vocabulary's size and the devices.
MakeModel = Callable[[ConfigDict, int, Sequence[Any]], nn.Module]
# The windows that predictions are chosen from, as fractions; None where any is possible.
Windows = Callable[[ConfigDict], Float[np.ndarray, "windows 2"] | None]

# What a logged row already uses.
TAKEN_NAMES = "step|epoch|stage|loss|learning_rate|gradient_norm|val_.*|final_.*"


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A model, and how it is trained and applied. docs/extending.md explains each field."""

    title: str
    model: MakeModel | None
    # Trains every stage of `run.model`, and returns each one's best weights.
    fit: Callable[[Run], list[Params]]
    # `locate(config, weights, split, feed, model)`
    locate: Callable[..., Located]
    fields: Fields = Fields()
    windows: Windows = lambda config: None
    # Raises InputError where the data lacks the labels that the recipe needs.
    check_data: Callable[[ConfigDict, Dataset], None] = lambda config, dataset: None
    losses: Mapping[str, LossTerm] = dataclasses.field(default_factory=dict)
    optimiser: MakeOptimiser | None = None
    schedule: MakeSchedule | None = None
    reads_paragraphs: bool = False
    published: bool = False  # Whether it is a paper's own method, unchanged.
    validates_with_locate: bool = False  # In place of each task's own `validate`.
    base: str = ""  # The recipe whose settings it takes from a config file.
    # Values for those of `fields.from_data` that are 0 or empty. The run records them.
    from_data: Callable[[ConfigDict, Dataset], Mapping[str, Any]] = lambda config, dataset: {}
    # The kinds that it trains on: of `labels.KINDS`, or of `labels.FIRST_OF` where it takes one.
    labels: Sequence[str] = ()
    visible: Callable[[ConfigDict, Dataset], Visible] = lambda config, dataset: {}
    memory: Memory | None = None
    terms: Sequence[str] = ()  # Those of its objective, which one of `losses` can replace.
    # Fields of its objective that `extend` can give another function, and the ones that it has.
    swappable: Sequence[str] = ()
    swapped: Mapping[str, Callable] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if unknown := [x for x in self.labels if x not in (*labels.KINDS, *labels.FIRST_OF)]:
            raise InputError(f"labels has {unknown[0]!r}, and may have {', '.join(labels.KINDS)}")
        if not isinstance(self.memory, Memory | None):
            raise InputError("memory must be an api.Memory(start, update)")
        for name in self.losses.keys() - self.terms:
            if not name.isidentifier() or re.fullmatch(TAKEN_NAMES, name):
                raise InputError(f"a loss term cannot be called {name!r}")
            if type(self.fields.defaults.get(f"loss.{name}")) is not float:
                raise InputError(
                    f"the loss term {name} needs a weight with a decimal point, such as "
                    f'defaults={{"loss.{name}": 1.0}}'
                )
        known = {**flatten(fields.shared_defaults("")), **self.fields.defaults}
        for name in (*self.fields.rules, *self.fields.decoding):
            if name not in known:
                raise InputError(f"the recipe has no field {name}; give it a default")
        for name, value in self.fields.defaults.items():
            if type(value) not in (bool, int, float, str, tuple):
                raise InputError(f"the default of {name} must be a number, bool, text or tuple")
        if self.optimiser and not (
            callable(self.optimiser) and left_open(self.optimiser, learning_rate=0)
        ):
            raise InputError(
                "optimiser must be a function that takes learning_rate, such as optax.lion, so "
                "that the config's rate, its schedule and the log apply to it"
            )

    @property
    def takes_own_rate(self) -> bool:
        """Whether it can read videos at their own rate. Others bring each to `data.num_clips`."""
        return bool(self.fields.defaults.get("data.own_rate"))

    def prepare(self, config: ConfigDict, feed: Feed, task: Task) -> Task:
        """`task`, with all that the recipe adds. Its functions find its fields in `hyper`."""
        task = dataclasses.replace(task, schedule=self.schedule or task.schedule)
        if self.validates_with_locate:

            def locate(*arguments: Any, model: nn.Module) -> Located:
                return self.locate(*arguments, model=model)

            validate = validation(locate, config, feed)
            task = dataclasses.replace(task, validate=validate, compile_ahead=Task.compile_ahead)
        reads_rows = bool(self.losses or self.memory or self.swapped)
        # A function of the user's gets all the labels of a kind, where the task takes the first.
        asked = {labels.FIRST_OF.get(kind, kind) if reads_rows else kind for kind in self.labels}
        if (kinds := [kind for kind in labels.KINDS if kind in asked]) or config.data.columns:
            examples, visible = feed.dataset.splits["train"].examples, self.visible
            table = LabelTable.of(config, examples, kinds, visible(config, feed.dataset))
            task = task.with_rows(table.joined)
        if self.memory:
            sentences = len(feed.dataset.splits["train"].examples)
            task = dataclasses.replace(task, memory=self.memory.table(config, sentences))
        if not (reads_rows or self.optimiser):
            return task
        hyper = task.hyper | self.fields.floats(config)
        return dataclasses.replace(task, objective=self._extended(config, task), hyper=hyper)

    def _extended(self, config: ConfigDict, task: Task) -> ExtendedObjective:
        base: Any = task.objective
        # Of several stages, only some may use a function.
        if swapped := {name: x for name, x in self.swapped.items() if hasattr(base, name)}:
            base = dataclasses.replace(base, **swapped)
        return ExtendedObjective(
            base,
            tuple((name, x) for name, x in self.losses.items() if name not in self.terms),
            self.optimiser,
            tuple((name, x) for name, x in self.losses.items() if name in self.terms),
            self.memory.update if self.memory else None,
            tuple(x for x in self.fields.constants(config) if x[0] not in self.fields.decoding),
        )


@dataclasses.dataclass(frozen=True)
class Method:
    """What a command runs. Make one with `from_recipes`, `extend` or `with_recipe`."""

    name: str
    default_config: Callable[[], ConfigDict]
    config_faults: Callable[[ConfigDict], list[str]]
    # These four call those of the config's recipe.
    check_data: Callable[[ConfigDict, Dataset], None]
    fit: Callable[[Run], list[Params]]
    locate: Callable[..., Located]
    windows: Windows
    # Whether results name stage 1, also in a run that needs no other.
    staged: bool = False
    recipes: Mapping[str, Recipe] = dataclasses.field(default_factory=dict, hash=False)
    added: tuple[str, ...] = ()  # By `with_recipe`. The last is the default.

    def __post_init__(self) -> None:
        adapters.adapt_method(self)

    @classmethod
    def from_recipes(
        cls, name: str, recipes: Mapping[str, Any], staged: bool = False, default: str = ""
    ) -> "Method":
        """The config's `recipe` picks one: by default `default`, or else the first.

        Each is a `Recipe`, or a module that has one as its `RECIPE`.
        """
        recipes = adapters.Recipes(recipes, Recipe)
        all_fields = {key: recipe.fields for key, recipe in recipes.items()}
        default = default or next(iter(recipes))

        def default_config() -> ConfigDict:
            return fields.make_config(name, all_fields, default)

        def config_faults(config: ConfigDict) -> list[str]:
            return fields.recipe_faults(config, all_fields)

        def check_data(config: ConfigDict, dataset: Dataset) -> None:
            recipe = recipes[config.recipe]
            unread = fields.unread_fields(all_fields, config.recipe)
            if recipe.optimiser and not left_open(recipe.optimiser, weight_decay=0, hyper=0):
                unread.append("train.weight_decay")
            usual = fields.make_config(name, all_fields, config.recipe)
            fields.warn_of_unread(config, usual, unread)
            recipe.check_data(config, dataset)
            examples, visible = dataset.splits["train"].examples, recipe.visible(config, dataset)
            labels.check(config, examples, recipe.labels, visible)

        def fit(run: Run) -> list[Params]:
            return recipes[run.config.recipe].fit(run)

        def locate(
            config: ConfigDict, weights: Params, split: Split, feed: Feed, model: Any = None
        ) -> Located:
            return recipes[config.recipe].locate(config, weights, split, feed, model=model)

        def windows(config: ConfigDict) -> Float[np.ndarray, "windows 2"] | None:
            return recipes[config.recipe].windows(config)

        return cls(
            name, default_config, config_faults, check_data, fit, locate, windows, staged, recipes
        )

    def recipe(self, name: str) -> Recipe:
        return adapters.as_recipe(self.recipes.get(name, self), Recipe)

    def defaults_of(self, recipe: str) -> ConfigDict:
        """`default_config`, for any of its recipes."""
        all_fields = {key: each.fields for key, each in self.recipes.items()}
        return fields.make_config(self.name, all_fields, recipe)

    def with_recipe(self, name: str, recipe: Recipe) -> "Method":
        """This method with one more recipe, which becomes its default."""
        if name in self.recipes:
            raise InputError(
                f"{self.name} has a recipe {name} already. Give yours another name, so that its "
                "runs are never taken for that one's"
            )
        usual = [each.fields.defaults.items() for each in self.recipes.values()]
        own = [x[0] for x in recipe.fields.defaults.items() if not any(x in old for old in usual)]
        recipe = dataclasses.replace(recipe, fields=recipe.fields.setting(own))
        method = Method.from_recipes(self.name, {**self.recipes, name: recipe}, self.staged, name)
        return dataclasses.replace(method, added=(*self.added, name))

    def extend(
        self,
        name: str,
        title: str,
        base: str = "",
        defaults: Mapping[str, Any] | None = None,
        rules: Mapping[str, Rule] | None = None,
        losses: Mapping[str, LossTerm] | None = None,
        decoding: Sequence[str] = (),
        **changes: Any,
    ) -> "Method":
        """`with_recipe`, for `base` with more fields and losses, and any `changes` to it.

        A loss with the name of one that `base` has replaces it, and keeps its weight.
        """
        base = base or self.default_config().recipe
        if base not in self.recipes:
            raise InputError(f"base is {base!r}, and must be one of {', '.join(self.recipes)}")
        old, defaults, losses = self.recipe(base), defaults or {}, losses or {}
        new_fields = defaults.keys() - old.fields.defaults.keys()
        # A term that is given a weight of its own is a new one.
        terms = [term for term in old.terms if f"loss.{term}" not in new_fields]
        new_terms = [term for term in losses if term not in (*terms, *old.losses)]
        if taken := [term for term in new_terms if f"loss.{term}" in old.fields.defaults]:
            raise InputError(
                f"recipe={base} has loss.{taken[0]} already; use another name. It has these terms "
                f"to replace: {', '.join([*old.terms, *old.losses])}"
            )
        swapped = {name: changes.pop(name) for name in old.swappable if name in changes}
        if unknown := [name for name in changes if not hasattr(old, name)]:
            can_swap = f". It can swap {', '.join(old.swappable)}" if old.swappable else ""
            raise InputError(f"recipe={base} has no {unknown[0]} to change{can_swap}")
        weights = {f"loss.{term}": fields.NOT_NEGATIVE for term in new_terms}
        own = old.fields.plus(defaults, {**weights, **(rules or {})}, decoding)
        changes = {
            "fields": own.setting(defaults),
            "published": False,
            "base": old.base or base,
            "terms": terms,
            "swapped": {**old.swapped, **swapped},
            **changes,
            "labels": (*old.labels, *as_names(changes.get("labels", ()))),
        }
        if "locate" in changes:
            changes["validates_with_locate"] = True
        recipe = dataclasses.replace(old, title=title, losses={**old.losses, **losses}, **changes)
        return self.with_recipe(name, recipe)

    def load_config(
        self, path: str | Path, overrides: Mapping[str, Any] | None = None
    ) -> ConfigDict:
        """A config file, switched to the added recipe unless `overrides` name another.

        What that recipe sets wins over the file, and `overrides` win over both.
        """
        overrides = overrides or {}
        wanted = overrides.get("recipe", self.added[-1] if self.added else "")
        config = read_config(path, self.recipe(wanted).base if wanted in self.added else wanted)
        if self.added and config.get("method") == self.name:
            config = self._switched(config, wanted)
        return with_flags(config, overrides)

    def _switched(self, config: ConfigDict, recipe: str) -> ConfigDict:
        """What an added recipe sets comes with it, and goes with it.

        `origin.replaced` has the file's values that gave way, which come back when it goes.
        """
        given = flatten(config)
        if config.recipe != recipe:
            usual = flatten(self.defaults_of(config.recipe))
            changed = {name: x for name, x in given.items() if x != usual.get(name)}
            changed = fields.replaced_values(given) | changed
            for name in self._differing(config.recipe) | self._differing(recipe):
                given.pop(name, None)
            own = self.recipe(recipe).fields.sets if recipe in self.added else ()
            replaced = {name: changed.pop(name) for name in own if name in changed}
            given |= changed | {"origin.replaced": json.dumps(replaced) if replaced else ""}
        return overridden(self.defaults_of(recipe), given | {"recipe": recipe})

    def _differing(self, recipe: str) -> set[str]:
        """Of an added recipe, the fields that it sets, or whose defaults are not its base's."""
        if recipe not in self.added:
            return set()
        base = self.recipe(recipe).base
        inherited = flatten(self.defaults_of(base)) if base else {}
        own = flatten(self.defaults_of(recipe))
        return {
            *self.recipe(recipe).fields.sets,
            *(n for n, x in own.items() if inherited.get(n) != x),
        }


def as_names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
