"""Finds the annotations and features in a user's, ViGA's, 2D-TAN's or Lighthouse's folder."""

import dataclasses
import os
import re
from collections.abc import Iterable
from pathlib import Path

from common.data import extraction, published
from common.data.arrays import ARRAY_SUFFIXES, HDF5_SUFFIXES
from common.data.stores import array_files
from common.errors import InputError
from common.messages import log

# Each way of naming annotation files, and the names that each split goes by.
_NAMINGS = {
    "custom": r"({})\.(jsonl|csv|tsv|json)",
    "charades_sta": r"charades_sta_({})\.txt",
    "charades_cd": r"(charades|anet)_({})\.json",
    "lighthouse": r".+_({})_release\.jsonl",
}
_SPLITS = {"train": "train", "val": "val|val_1|valid|validation|dev", "test": "test|val_2|test_ood"}
_FOLDER_NAMES = {
    "tacos": ("tacos",),
    "charades_sta": ("charadessta", "charades"),
    "charades_cd": ("charadescd",),
    "activitynet": ("activitynet", "activitynetcaptions"),
}


@dataclasses.dataclass(frozen=True)
class Files:
    annotations: dict[str, Path]
    features: list[Path]
    text_features: Path | None
    word_vectors: Path | None


def find_files(
    name: str,
    root: str,
    features: str = "",
    text_features: str = "",
    word_vectors: str = "",
    text_only: bool = False,
) -> Files:
    """Every file that a set needs, or one message with all that is missing and where to get it.

    With `text_only`, the annotations and video features come from elsewhere and are not sought.
    """
    top = Path(root).expanduser()
    folder, annotations = (top, {}) if text_only else _find_set(top, name)
    bases = [top, folder, *_lighthouse_features(folder), Path()]
    missing = []

    def locate(field: str, setting: str) -> Path | None:
        paths = (base / Path(setting.strip()).expanduser() for base in bases)
        found = next((path for path in paths if _exists(path)), None) if setting else None
        if setting and not found:
            missing.append(f"data.{field} is {setting}, which does not exist")
        return found

    if not annotations and not text_only:
        cause = "holds no training annotations" if _exists(top) else "does not exist"
        missing.append(f"data.root is {top}, which {cause}")
    text, vectors = locate("text_features", text_features), locate("word_vectors", word_vectors)
    stores = [path for part in features.split(",") if (path := locate("features", part))]
    if annotations and not stores and not features.strip(", "):
        stores = _find_features([folder, *bases[2:-1], top], text)
        missing += [] if stores else [f"{folder} holds no video features"]
    if missing:
        raise InputError("; ".join(missing) + ".\n" + published.guide(name, top, word_vectors))
    if annotations:
        sources = [f"{split} from {path}" for split, path in annotations.items()]
        log.info(f"Reading {', '.join(sources)}, and features from {_listed(stores)}")
    return Files(annotations, stores, text, vectors)


def _find_set(root: Path, name: str) -> tuple[Path, dict[str, Path]]:
    """The set in `root`; or, in a checkout or a folder of several sets, the one that is meant."""
    if annotations := _annotations(root, name):
        return root, annotations
    folders = [
        folder
        for folder in _children(root) + _children(root / "data")
        if name == "custom" or _plain(folder.name) in _FOLDER_NAMES[name]
    ]
    sets = {folder: found for folder in folders if (found := _annotations(folder, name))}
    if len(sets) > 1:
        raise InputError(f"{root} holds several sets; set data.root to one of {_listed(sets)}")
    return sets.popitem() if sets else (root, {})


def _annotations(folder: Path, name: str) -> dict[str, Path]:
    """The file of each split. ViGA's files with points come before its plain ones."""
    inner = ("annotations/glance", "glance", "annotations", "")
    places = [_children(folder / place) for place in inner]

    def matching(naming: str, split: str) -> list[Path]:
        pattern = re.compile(_NAMINGS[naming].format(split), re.IGNORECASE)
        found = ([path for path in paths if pattern.fullmatch(path.name)] for paths in places)
        return next(filter(None, found), [])

    namings = [naming for naming in _NAMINGS if matching(naming, "train")]
    files = {}
    for split, spellings in _SPLITS.items():
        paths = [
            p for n in ([name] if name in namings else namings) for p in matching(n, spellings)
        ]
        if len(paths) > 1:
            raise InputError(f"{_listed(paths)} could each be the {split} split; keep one there")
        if paths:
            files[split] = paths[0]
    return files


def _lighthouse_features(folder: Path) -> list[Path]:
    """Lighthouse keeps the features of data/<set> in features/<Set>."""
    if not any(path.name.endswith("_release.jsonl") for path in _children(folder)):
        return []
    folder = folder.absolute() if folder.name not in ("", "..") else folder.resolve()
    sets = _children(folder.parent.parent / "features")
    return [path for path in sets if _plain(path.name) == _plain(folder.name)]


def _find_features(folders: Iterable[Path], text_features: Path | None) -> list[Path]:
    """The one store of video features in the first folder that has any."""
    for folder in folders:
        if _holds_arrays(folder / "features"):
            return [folder / "features"]
        if _exists(folder / extraction.FILE) and _holds_arrays(folder):
            return [folder]
        nearby = _children(folder) + _children(folder / "features")
        nearby += [p for child in nearby for p in _children(child) if p.suffix in HDF5_SUFFIXES]
        stores = [
            path
            for path in dict.fromkeys(nearby)
            if (path.suffix.lower() in HDF5_SUFFIXES or _holds_arrays(path))
            and not re.search(r"(^|_)(text|glove)($|_)", path.name)
            and path != text_features
        ]
        if len(stores) > 1:
            raise InputError(
                f"{folder} holds several kinds of features: "
                f"{_listed(path.relative_to(folder) for path in stores)}. Choose with "
                "--config.data.features; several joined by commas are used side by side"
            )
        if stores or _holds_arrays(folder):
            return stores or [folder]
    return []


def _holds_arrays(folder: Path) -> bool:
    """Extracted features count at any depth, as their videos' folders are kept."""
    if _exists(folder / extraction.FILE):
        return bool(array_files(folder))
    return any(path.suffix.lower() in ARRAY_SUFFIXES for path in _children(folder))


def extracted_near(annotations: Path) -> list[Path]:
    """The extracted features in an annotation file's folder, or one level below it."""
    folders = [annotations.parent, *_children(annotations.parent)]
    return [folder for folder in folders if _exists(folder / extraction.FILE)]


def _children(folder: Path) -> list[Path]:
    """What a folder shows, without hidden files; nothing if it cannot be listed."""
    try:
        return sorted((p for p in folder.iterdir() if not p.name.startswith(".")), key=str)
    except OSError:
        return []


def _exists(path: Path) -> bool:
    return os.access(path, os.F_OK)  # Path.exists raises on a long name or a closed folder.


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _listed(paths: Iterable[Path]) -> str:
    return ", ".join(map(str, paths))
