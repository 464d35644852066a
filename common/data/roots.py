"""The folders that `data.root` names, with commas between them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ml_collections import ConfigDict

from common.data.features.stores import folder_of
from common.data.further_tests import is_further_test
from common.data.types import MAX_FOLDERS
from common.errors import InputError


def split(root: str) -> list[str]:
    """A comma is part of a folder's name where that folder exists."""
    if "," not in root or exists(root):
        return [root]
    parts, folders = root.split(","), []
    if len(parts) > 10 * MAX_FOLDERS:
        raise InputError(f"data.root has {len(parts):,} parts; the limit is {MAX_FOLDERS} folders")
    while parts:
        names = (",".join(parts[:count]) for count in range(len(parts), 0, -1))
        spellings = (spelling for name in names for spelling in (name, name.strip()))
        folders.append(next(filter(exists, spellings), parts[0].strip()))
        parts = parts[folders[-1].count(",") + 1 :]
    folders = list(filter(None, folders))
    if not any(map(exists, folders)):  # The data is gone. A run has recorded whole paths.
        return re.split(",(?=/)", root)
    if len(folders) > MAX_FOLDERS:
        raise InputError(f"data.root has {len(folders):,} folders; the limit is {MAX_FOLDERS}")
    return folders


def absolute(path: str) -> str:
    return os.path.abspath(Path(path).expanduser())  # noqa: PTH100  It also removes "..".


def as_recorded(root: str) -> str:
    """With each folder's whole path."""
    return ",".join(map(absolute, split(root)))


def title(root: str) -> str:
    """The folders' own names."""
    return " + ".join(Path(absolute(folder)).name for folder in split(root))


def check_distinct(folders: Sequence[str]) -> None:
    first: dict[str, str] = {}
    for folder in folders:
        if (real := os.path.realpath(absolute(folder))) in first:
            raise InputError(f"data.root has one folder twice, as {first[real]} and {folder}")
        first[real] = folder


def test_names(folders: Sequence[str]) -> list[str]:
    """Each folder's test split goes by its name or, where names could be confused, its number."""
    names = [re.sub(r"[^\w-]+", "_", Path(absolute(folder)).name.lower()) for folder in folders]
    names = [f"test_{name}" for name in names]
    # A folder's own further splits add _NAME, so no name may begin with another.
    are_apart = sum(f"{a}_".startswith(f"{b}_") for a in names for b in names) == len(names)
    if are_apart and all(map(is_further_test, names)):
        return names
    return [f"test_{number}" for number in range(1, len(folders) + 1)]


def own_features(data: ConfigDict, roots: Sequence[str], folders: Sequence[str]) -> dict[str, str]:
    """data.features and data.text_features, made relative where they lead into one of `roots`.

    That is where all of `folders` have their own such place. Two sets may use the same ids, and
    the features of one would then pass for the other's.
    """
    return {
        "features": ",".join(_relative(kind, roots, folders) for kind in data.features.split(",")),
        "text_features": _relative(data.text_features, roots, folders),
    }


def _relative(setting: str, roots: Sequence[str], folders: Sequence[str]) -> str:
    path = Path(absolute(setting.strip()))
    for root in map(absolute, roots):
        if setting.strip() and path.is_relative_to(root):
            inner = path.relative_to(root)
            if all(exists(str(folder / inner)) for folder in map(Path, folders)):
                return str(inner)
    return setting


def exists(path: str) -> bool:
    """A kind of features, such as features/VID_rgb.npy, exists where its folder does."""
    return bool(path) and os.access(folder_of(Path(os.path.expanduser(path))), os.F_OK)  # noqa: PTH111
