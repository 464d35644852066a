"""What a stored run means by the fields and facts that it lacks. format1.json has the facts."""

import filecmp
import fnmatch
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from common.config import flag_names, flatten, packaged
from common.fields import DEFAULT_RECIPE, replaced_values, shared_defaults
from common.messages import log

# What config.json holds beside the config.
FACTS = (
    "format_version",
    "versions",
    "device_count",
    "compute_dtype",
    "data_fingerprint",
    "data_parts",
    "feature_dim",
    "text_dim",
    "text_encoder_digest",
    "recipe_info",
    "history",
)
CLIP_DROPOUT = "model.clip_attention_dropout"
HASH_PREFIX = "v2-"  # Of the code's hash in `history`.

_FORMAT_1 = json.loads(Path(__file__).with_name("format1.json").read_text(encoding="utf-8"))
# With these values, a run is as one from before the field existed.
ADDED_FIELDS: dict[str, Any] = _FORMAT_1["added_fields"]
SHIPPED_RECIPES: list[str] = _FORMAT_1["shipped_recipes"]


class RecipeInfo(NamedTuple):
    """What a report needs to know of a recipe, without its code.

    `unread` has names or patterns of the fields that are there only because another recipe was
    added, so the run equals one from before that.
    """

    title: str
    published: bool = False
    reads_paragraphs: bool = False
    unread: Sequence[str] = ()

    def reads(self, field: str) -> bool:
        return not any(fnmatch.fnmatchcase(field, pattern) for pattern in self.unread)


def recipe_info(record: Mapping[str, Any]) -> RecipeInfo:
    """Of a config.json."""
    known = _FORMAT_1["recipes"].get(f"{record['method']}/{record['recipe']}")
    return RecipeInfo(**record.get("recipe_info") or known or {"title": record["method"].upper()})


def _changed(stored: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The recipe's new fields whose defaults would change a run, if `stored` is from before them.

    Each table has those that came together. A user's recipe is taken to extend the default one.
    """
    method = stored.get("method")
    key = f"{method}/{stored.get('recipe')}"
    key = key if key in _FORMAT_1["recipes"] else f"{method}/{DEFAULT_RECIPE}"
    tables = (by_recipe.get(key, {}) for by_recipe in _FORMAT_1["changed_fields"])
    newer = [table for table in tables if not table.keys() <= stored.keys()]
    return {name: flatten(x) for table in newer for name, x in table.items()}


def implied(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The values of the fields that it lacks, by their dotted names, where no default gives them.

    Without its own, attention among clips had `model.dropout`.
    """
    values = {name: change["was"] for name, change in _changed(stored).items()}
    if stored.get("recipe") == DEFAULT_RECIPE and "model.dropout" in stored:
        values[CLIP_DROPOUT] = stored["model.dropout"]
    return {name: value for name, value in values.items() if name not in stored}


def to_keep(
    stored: Mapping[str, Any], given: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """What a resuming command, whose config is `given`, takes from the stored run.

    That is each field whose default or shipped value has changed since, and that the command
    leaves at today's. What a flag sets, or the user's own file, is never taken back.
    """
    begun, flags = ADDED_FIELDS | flatten(stored) | implied(stored), flag_names(given)
    changes = [(name, x["was"], x["now"]) for name, x in _changed(stored).items()]
    if CLIP_DROPOUT in implied(stored):
        changes.append((CLIP_DROPOUT, begun[CLIP_DROPOUT], shared_defaults("")[CLIP_DROPOUT]))
    kept = {
        name: begun[name]
        for name, was, now in changes
        if begun[name] == was and given.get(name) in (was, now)
    }
    is_users_recipe = stored.get("recipe") not in SHIPPED_RECIPES
    for name, was, now in _shipped_changes(stored, given.get("origin.shipped", "")):
        # Where the file leaves a field alone, then or now, a user's recipe has its own default.
        own = [defaults.get(name)] if is_users_recipe else []
        if name in begun and begun[name] in (was, *own) and given.get(name) in (now, *own):
            kept[name] = begun[name]
    if "origin.replaced" not in begun:  # Then a config file won over an added recipe's values.
        kept |= {name: x for name, x in replaced_values(given).items() if begun.get(name) == x}
    return {name: x for name, x in kept.items() if name not in flags or given[name] == x}


def _shipped_changes(stored: Mapping[str, Any], file: str) -> Iterator[tuple[str, Any, Any]]:
    """Each field that a shipped config has changed since `stored` began, with both values.

    A release's runs are known by a field that they lack. A user's altered copy is not shipped.
    """
    path = Path(file)
    ours = packaged(Path("configs", path.name))
    if not (path.is_file() and ours.is_file() and filecmp.cmp(path, ours, shallow=False)):
        return
    # A user's recipe has the file's values for the recipe that it extends, which is not recorded.
    recipes = [stored["recipe"]] if stored.get("recipe") in SHIPPED_RECIPES else SHIPPED_RECIPES
    for lacking, changes in _FORMAT_1["changed_configs"].items():
        for recipe in () if lacking in stored else recipes:
            for name, values in changes.get(f"{path.name} {recipe}", {}).items():
                was, now = (tuple(x) if isinstance(x, list) else x for x in values)
                yield name, was, now


def report_kept(place: object, kept: Mapping[str, Any]) -> None:
    values = ", ".join(f"{name}={value}" for name, value in kept.items())
    if kept:
        log.info("%s is from an earlier release, and goes on as it began: %s.", place, values)


def is_older_hash(code: str | None) -> bool:
    """One with no `HASH_PREFIX` was made in another way, and cannot be compared with today's."""
    return bool(re.fullmatch("[0-9a-f]{16}", code or ""))


def code_versions(codes: Iterable[str | None]) -> set[str | None]:
    """The hashes that stand for different code. A lone older one may be of a newer one's code."""
    versions = set(codes)
    older = set(filter(is_older_hash, versions))
    has_newer = bool(versions - older - {None})
    return versions - older if has_newer and len(older) == 1 else versions
