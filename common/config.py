"""Loading a config from its file, and overriding its fields."""

import ast
import contextlib
import difflib
import importlib.resources
import importlib.util
import inspect
import numbers
import runpy
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from common.errors import InputError
from common.paths import refuse_urls

# Text with commas between its items, for which a list will do.
LISTS_AS_TEXT = ("data.columns", "data.features", "data.root")


def flatten(config: ConfigDict | Mapping[str, Any]) -> dict[str, Any]:
    """Each field by its dotted name, with lists as tuples."""

    def fields(node: Any, prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in node.items():
            if isinstance(value, ConfigDict | Mapping):
                yield from fields(value, f"{prefix}{name}.")
            else:
                yield prefix + name, tuple(value) if isinstance(value, list) else value

    return dict(fields(config, ""))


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
        config.update_from_flattened_dict({name: _typed(name, value, fields[name])})
    return config.lock()


def with_flags(config: ConfigDict, flags: Mapping[str, Any]) -> ConfigDict:
    """`overridden`, for values that a user gave. Their names are added to `origin.flags`."""
    if "origin" not in config:
        return overridden(config, flags)
    names = ",".join(sorted(flag_names(flatten(config)) | flags.keys()))
    return overridden(config, {**flags, "origin.flags": names})


def flag_names(fields: Mapping[str, Any]) -> set[str]:
    """Of a flattened config, the fields that flags have set."""
    return set(filter(None, fields.get("origin.flags", "").split(",")))


def _typed(name: str, given: Any, default: Any) -> Any:
    """`given`, as a value of its default's type."""
    kind = type(default)
    if name in LISTS_AS_TEXT and isinstance(given, list | tuple | np.ndarray):
        return ",".join(_typed(name, item, default) for item in given)
    # A tuple's items take the type of its default's, where those are whole numbers or text.
    if kind is tuple and set(map(type, default)) in ({int}, {str}):
        with contextlib.suppress(InputError):  # Whole numbers may give way to fractions.
            return tuple(_typed(name, item, default[0]) for item in _items(given))
    value = _plain(given, kind)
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


def _items(given: Any) -> list[Any]:
    if not isinstance(given, str):
        return list(np.ravel(given))
    words = given.strip("()[] ").split(",")
    return [word.strip("'\" ") for word in words if word.strip()]


def _plain(given: Any, kind: type) -> Any:
    """Python's own value for one of NumPy's, or for text. None where the text is no value."""
    if isinstance(given, str) and kind is not str:
        try:
            return ast.literal_eval(given.strip().capitalize() if kind is bool else given.strip())
        except (ValueError, SyntaxError):
            return None
    return given.tolist() if isinstance(given, np.generic | np.ndarray) else given


def packaged(path: Path) -> Path:
    """Where the installed package has a file such as `configs/NAME.py`."""
    return Path(str(importlib.resources.files("common"))).parent / path


def find_file(path: str | Path) -> Path:
    """`path` itself or, for `configs/NAME.py` where there is none here, the packaged one."""
    refuse_urls({"the config file": path})
    path = Path(path)
    if not path.is_file() and path.parts[:1] == ("configs",) and packaged(path).is_file():
        return packaged(path)
    if not path.is_file():
        raise InputError(f"there is no config file {path}")
    return path


def accepted(function: Callable, /, **offered: Any) -> dict[str, Any]:
    """Those of `offered` that `function` has a parameter for."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in offered.items() if name in parameters}


def run_file(path: str | Path, function: str, **offered: Any) -> Any:
    """The result of `function()` in a Python file, given those of `offered` that it takes."""
    path = find_file(path)
    _put_own_configs_first()
    try:
        names = runpy.run_path(str(path))
        if function not in names:
            raise InputError(f"it defines no {function}()")
        return names[function](**accepted(names[function], **offered))
    except Exception as error:  # It is the user's own program, so it can fail in any way.
        raise InputError(f"cannot load {path}: {error}{_clash_of(error)}") from error


def _put_own_configs_first() -> None:
    """With no __init__.py, the user's `configs` and ours are one package. Theirs goes first."""
    own, found = str(Path("configs").absolute()), importlib.util.find_spec("configs")
    if found and not found.origin and Path(own).is_dir():
        package = importlib.import_module("configs")
        package.__path__ = [own, *(folder for folder in package.__path__ if folder != own)]


def _clash_of(error: Exception) -> str:
    """A note, where the file may have meant a `common` of the user's own."""
    own = [path for path in (Path("common.py"), Path("common")) if path.exists()]
    own = [path for path in own if not path.samefile(packaged(Path("common")))]
    if own and isinstance(error, ImportError | AttributeError) and "'common" in str(error):
        return f". Here `common` is the package of cotel-jax; to import your {own[0]}, rename it"
    return ""


def read_config(path: str | Path, recipe: str = "") -> ConfigDict:
    """A `get_config(recipe)` is told of any `recipe`, so it can size each on its own."""
    config = run_file(path, "get_config", **({"recipe": recipe} if recipe else {}))
    if not isinstance(config, ConfigDict):
        raise InputError(f"get_config() in {path} must return a ConfigDict")
    if "origin" in config:
        config.origin.flags = ""  # What the file gives `load_config` is the file's own.
    return config


def load_config(path: str | Path, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    overrides = overrides or {}
    return with_flags(read_config(path, overrides.get("recipe", "")), overrides)
