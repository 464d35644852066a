"""An exported model's file: finding it here or on the Hugging Face hub, reading and writing it.

The file is safetensors, with one JSON text as its metadata. It may be a stranger's, so it holds no
code, and no place on this machine is taken from it.
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors
import safetensors.numpy

from common.data.faults import brief
from common.data.types import Extractor, Lexicon
from common.errors import InputError, ReportedError
from common.messages import log
from common.nn.weights import Params
from common.paths import refuse_urls
from common.pretrained import model_files
from common.runs import origins, workdir
from common.runtime import files

KEY = "cotel-jax"  # Of the metadata.
VERSION = 1  # Raise it when an earlier release would misread a new file.
LEXICONS = ("lexicon", "wider_lexicon")

# The fields that say where files are.
PLACES = (
    *(f"data.{name}" for name in (*workdir.PATHS, "pseudo_labels")),
    "train.init_from",
    "origin.file",
    "origin.shipped",
    "origin.replaced",
)
GIVEN = "given"  # As data.text_features, which then only says that there were some.

Tensors = dict[str, np.ndarray]


class Training(NamedTuple):
    """What a file knows of its run. The defaults are for one that an earlier release wrote."""

    stage: int = 0  # Of the weights, counted from 1.
    finished: bool = True
    val: str = ""  # The `sentences_digest` of its val, where the run had ended.


class Exported(NamedTuple):
    """`record` is as in config.json, `without_places`."""

    record: dict[str, Any]
    weights: Params
    extractor: Extractor | None
    lexicon: Lexicon | None
    # The lexicon with more of its file's word vectors.
    wider_lexicon: Lexicon | None
    training: Training
    # These two come with reading it. `place` is its path, or OWNER/NAME@COMMIT.
    place: Path | str = ""
    checksum: str = ""


def find(name: str | os.PathLike) -> Exported | None:
    """The model in that file, or in that repository of the hub. None for a work directory."""
    refuse_urls({"the trained model": name})
    if origins.is_on_hub(name):
        model = model_files.find_weights(str(name), f"{name} is not a work directory or a file")
        log.info(f"Using {model.name} from the Hugging Face hub.")
        return _read(model.folder / model_files.WEIGHTS)._replace(place=model.name)
    path = Path(name).expanduser()
    if not os.access(path, os.F_OK):
        raise InputError(_describe_missing(name, path))
    if not path.is_dir():
        return _read(path)
    workdir.check_not_only_figures(path)
    # A repository that was downloaded whole.
    has_file, has_run = (os.access(path / x, os.F_OK) for x in (model_files.WEIGHTS, "config.json"))
    return _read(path / model_files.WEIGHTS) if has_file and not has_run else None


def _describe_missing(name: str | os.PathLike, path: Path) -> str:
    if path.suffix == origins.SUFFIX:
        return f"there is no file {path}"
    missing = f"{path} is not a work directory or an exported model: there is nothing of that name"
    if not (isinstance(name, str) and model_files.parse_hub_name(name)):
        return missing
    return f"{missing}. For a model of the Hugging Face hub, write {name}@main"


def _read(path: Path) -> Exported:
    content, tensors = read_file(path)
    try:
        record, extractor = without_places(content["record"]), content["extractor"]
        if lacking := [name for name in ("method", "recipe", "text_dim") if name not in record]:
            raise KeyError(lacking[0])
        return Exported(
            {"data_fingerprint": ""} | record,
            jax.tree.map(tensors.__getitem__, content["weights"]),
            Extractor(**extractor, version=content.get("extraction_version", 1))
            if extractor
            else None,
            _lexicon_of(LEXICONS[0], tensors),
            _lexicon_of(LEXICONS[1], tensors),
            Training(**content.get("training", {})),
            path,
            _header(path)["checksum"],
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise not_ours(path, error) from None


def not_ours(place: object, error: Exception) -> InputError:
    return InputError(f"{place} is not a model that `cotel export` wrote ({error!r})")


def write(path: Path, model: Exported) -> None:
    tensors: Tensors = {}

    def stored(keys: tuple, array: np.ndarray) -> str:
        name = "weights/" + jax.tree_util.keystr(keys, simple=True, separator="/")
        tensors[name] = np.asarray(array)
        return name

    extractor = dataclasses.asdict(model.extractor) if model.extractor else {}
    content = {
        "record": model.record,
        "weights": jax.tree.map_with_path(stored, model.weights),
        "extraction_version": extractor.pop("version", None),  # Apart, for earlier releases.
        "extractor": extractor or None,
        "training": model.training._asdict(),
    }
    for name in LEXICONS:
        tensors |= _tensors_of(name, getattr(model, name))
    write_file(path, content, tensors)


def without_places(record: Mapping[str, Any]) -> dict[str, Any]:
    """Folders of features keep the names that they have within a set's own folder."""
    record = {name: dict(x) if isinstance(x, dict) else x for name, x in record.items()}
    for section, name in (place.split(".") for place in PLACES):
        if name in record.get(section, ()):
            record[section][name] = ""
    data = record["data"]
    if not all(map(_leads_inwards, data["features"].split(","))):
        data["features"] = ""
    if not _leads_inwards(data["text_features"]):
        data["text_features"] = GIVEN
    return record


def _leads_inwards(setting: str) -> bool:
    path = PurePath(setting.strip())
    return not (path.is_absolute() or str(path).startswith("~") or ".." in path.parts)


def sentences_digest(sentences: Iterable[tuple[str, str]]) -> str:
    """Of each one's video and text, in any order. It is empty where there are none."""
    listed = sorted(set(sentences))
    return hashlib.sha256(json.dumps(listed).encode()).hexdigest()[:16] if listed else ""


def _tensors_of(name: str, lexicon: Lexicon | None) -> Tensors:
    """The words are a JSON text in bytes, as the metadata has a limit on its size."""
    if lexicon is None:
        return {}
    tensors = {f"{name}/words": np.frombuffer(json.dumps(lexicon.words).encode(), np.uint8)}
    if lexicon.vectors is not None:
        tensors[f"{name}/vectors"] = lexicon.vectors
    return tensors


def _lexicon_of(name: str, tensors: Tensors) -> Lexicon | None:
    if (words := tensors.get(f"{name}/words")) is None:
        return None
    return Lexicon(tuple(json.loads(words.tobytes())), tensors.get(f"{name}/vectors"))


def check_target(path: Path) -> None:
    """An export replaces an earlier export, and no other file."""
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    try:
        if path.exists() or path.is_symlink():
            _header(path)
    except InputError:
        raise InputError(
            f"{path} exists and is not an exported model, so it was left alone. Give another --out"
        ) from None


def write_file(path: Path, content: Mapping[str, Any], tensors: Tensors) -> None:
    check_target(path)
    tensors = {name: np.asarray(x, order="C") for name, x in tensors.items()}
    header = {"version": VERSION, "checksum": _checksum(content, tensors), "content": content}
    try:
        with files.replacing(path) as file:
            file.write(safetensors.numpy.save(tensors, {KEY: json.dumps(header)}))
    except OSError as error:
        raise ReportedError(f"could not write {path}: {error.strerror}") from None


def read_file(path: Path) -> tuple[dict[str, Any], Tensors]:
    header = _header(path)
    if header["version"] != VERSION:
        raise InputError(
            f"{path} has format version {brief(header['version'])}, and this release reads version "
            f"{VERSION}; upgrade the package"
        )
    try:
        tensors = safetensors.numpy.load_file(path)
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is damaged ({error})") from None
    if header.get("checksum") != _checksum(header.get("content"), tensors):
        raise InputError(f"{path} is damaged: its checksum does not match. Copy it again")
    return header["content"], tensors


def _header(path: Path) -> dict[str, Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get(KEY)
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror or error})") from None
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{path} is neither a work directory nor an exported model, or it is cut off ({error})"
        ) from None
    if text is None:
        raise InputError(f"{path} is a safetensors file, but not one that `cotel export` wrote")
    try:
        header = json.loads(text)
        return {**header, "version": header["version"]}
    except (ValueError, TypeError, KeyError, RecursionError):
        raise InputError(f"{path} is damaged: its metadata cannot be read. Copy it again") from None


def _checksum(content: object, tensors: Tensors) -> str:
    layout = {name: (x.dtype.name, x.shape) for name, x in tensors.items()}
    total = hashlib.sha256(json.dumps([content, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        total.update(np.ascontiguousarray(tensors[name]).data)
    return total.hexdigest()
