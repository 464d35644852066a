"""The rules of docs/architecture.md."""

import ast
import graphlib
import importlib.metadata
import re
import sys

import pytest

from common import api
from common.compat.table import MODULES
from cotel_launcher import VERBS
from tests.tiny import REPOSITORY

# A place imports only from the lines above its own.
LAYERS = [
    "messages spans",
    "errors",
    "paths",
    "config flags runtime",
    "pretrained",
    "data",
    "fields video scoring nn",
    "batching",
    "training",
    "runs",
    "matcher",
    "reports",
    "comparison inference sweeps",
    "downloads labelling",
    "cli download evaluate extract label report search sweep",
    "api compat",
    "__init__",
]
# Where older programs and configs enter, they are handed to this. It works on `training`'s types.
ADAPTERS = "common.compat.adapters"
LEVEL = {place: level for level, line in enumerate(LAYERS) for place in line.split()}
SOURCE = ("common", "cotel_jax", "ccl_jax", "configs")


def files(*folders):
    return sorted(path for folder in folders for path in (REPOSITORY / folder).rglob("*.py"))


def name_of(path):
    return ".".join(path.relative_to(REPOSITORY).with_suffix("").parts)


def imports(path):
    """Wherever in the file they are. A module that is imported from its package counts itself."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            is_package = (REPOSITORY / node.module.replace(".", "/")).is_dir()
            yield from (
                f"{node.module}.{x.name}" if is_package else node.module for x in node.names
            )


def test_imports_run_one_way():
    upwards = []
    for path in files("common"):
        own = name_of(path).split(".")[1]
        own_level = LEVEL["runs" if name_of(path) == ADAPTERS else own]
        names = set(imports(path)) - ({ADAPTERS} if own in ("training", "runs") else set())
        places = {name.split(".")[1] for name in names if name.startswith("common.")}
        upwards += [(name_of(path), x) for x in places - {own} if LEVEL[x] >= own_level]
    assert not upwards
    graphlib.TopologicalSorter({name_of(x): set(imports(x)) for x in files(*SOURCE)}).prepare()


@pytest.mark.parametrize("folder", SOURCE[:3])
def test_common_imports_no_method_and_neither_method_the_other(folder):
    packages = {name.split(".")[0] for path in files(folder) for name in imports(path)}
    assert packages & set(SOURCE) == {"common", folder}


def is_example(line):
    return line.startswith("  cotel ") or "python -m " in line


def test_common_names_no_method_or_recipe():
    """But for `cotel` and its examples, the compatibility table and the default recipe."""
    named = []
    for path in set(files("common")) - {REPOSITORY / "common/compat/table.py"}:
        lines = (x for x in path.read_text().splitlines() if not is_example(x))
        lines = (re.sub(rf"cotel( ({'|'.join(VERBS)})\b|-jax)", "", x) for x in lines)
        pattern = r"(?i)\b(cotel|ccl)(\b|_)|recipe\W+(paper|best)\b"
        named += [(name_of(path), x) for x in lines if re.search(pattern, x)]
    assert sorted(named) == [
        ("common.fields", 'DEFAULT_RECIPE = "paper"'),
        ("common.messages", 'COMMAND = "cotel"  # As it is installed.'),
    ]


def test_only_the_compatibility_tests_use_old_paths():
    checked = set(files(*SOURCE, "benchmarks", "examples", "tests")) - set(files("tests/compat"))
    assert not {(name_of(path), x) for path in checked for x in imports(path) if x in MODULES}


def test_every_import_is_a_declared_dependency():
    def plain(name):
        return re.sub(r"[-_.]", "-", name).lower()

    setup = (REPOSITORY / "setup.py").read_text()
    declared = set(map(plain, re.findall(r'"([\w-]+)[">=\[;]', setup)))
    providers = importlib.metadata.packages_distributions()
    used = {x.split(".")[0] for path in files(*SOURCE, "examples") for x in imports(path)}
    others = used - {*SOURCE, "cotel_launcher"} - sys.stdlib_module_names
    assert not {x for x in others if not declared & set(map(plain, providers.get(x, [x])))}


def test_the_docs_describe_every_public_name():
    text = (REPOSITORY / "docs/api.md").read_text()
    assert not [name for name in api.__all__ if not re.search(rf"`{name}\b", text)]


@pytest.mark.parametrize("path", files("examples"), ids=name_of)
def test_an_example_is_short_and_uses_only_public_names(path):
    text = path.read_text()
    is_a_papers_idea = "arXiv" in text
    assert len(text.splitlines()) <= (99 if is_a_papers_idea else 60)
    assert {x for x in imports(path) if x.startswith("common")} == {"common.api"}
    assert f"examples/{path.name}" in (REPOSITORY / "docs/extending.md").read_text()
