"""A trained model as one file, which needs nothing else of its run and names no place of it."""

import dataclasses
import itertools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from common.data import roots
from common.data.parsing import read_lines
from common.data.text.words import fold, split_words, with_new_words
from common.data.types import Lexicon
from common.errors import InputError
from common.messages import log
from common.paths import refuse_urls
from common.pretrained import model_files
from common.runs import exported, migrations, results, workdir
from common.runs.opening import SavedModel, from_workdir
from common.training.method import Method

WORDS = 100_000  # Of a file of word vectors, which lists the commonest first.
ABOUT_THE_TRAINING = ("history", "device_count", "data_parts")
_PATH = re.compile(r"[/\\~]|\.\.?[/\\]|[A-Za-z]:[/\\]|\w+://")


def export(
    method: Method | None,
    folder: str | os.PathLike,
    out: str | os.PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    words: int = WORDS,
) -> Path:
    """Writes the model of a work directory to `out`, by default model.safetensors in it.

    A run on word vectors takes along those of the first `words` lines of their file.
    """
    refuse_urls({"folder": folder, "out": out})
    folder = Path(folder).expanduser()
    path = Path(out).expanduser() if out else folder / model_files.WEIGHTS
    if words < 0:
        raise InputError(f"--words is {words}, and must be 0 or more")
    if folder.is_file():
        raise InputError(f"{folder} is a file; a model is exported from its work directory")
    saved = from_workdir(method, folder, overrides or {})
    exported.check_target(path)
    extractor = saved.extractor
    if extractor:
        extractor = dataclasses.replace(extractor, model=_portable_name(extractor.model))
    lexicons = saved.lexicon, _with_common_words(saved, words)
    val = exported.sentences_digest(results.saved_sentences(folder, "val"))
    training = exported.Training(saved.reported + 1, saved.finished, val)
    record = _portable_record(saved)
    exported.write(path, exported.Exported(record, saved.weights, extractor, *lexicons, training))
    return path


def _with_common_words(saved: SavedModel, count: int) -> Lexicon | None:
    """A work directory looks up new words in the file of vectors, which an export leaves behind."""
    lexicon, path = saved.lexicon, Path(saved.config.data.word_vectors).expanduser()
    if lexicon is None or lexicon.vectors is None:
        return None
    if not count:
        return lexicon.further
    if not path.is_file():
        log.warning(
            f"warning: {path} is gone, so the exported model knows only the run's own words. "
            "--config.data.word_vectors says where the file is"
        )
        return lexicon.further
    lines = read_lines(path)
    listed = [line.split(None, 1)[0] for line in itertools.islice(lines, count) if line.strip()]
    # Those that a query can hold, which punctuation cannot.
    words = sorted({fold(word) for word in listed if split_words(word) == [fold(word)]})
    if next(lines, "").strip():
        log.info(
            f"The exported model has the run's own words and the first {count:,} of {path}, and "
            "takes any other for unknown. --words takes more."
        )
    return with_new_words(lexicon.further or lexicon, words, saved.config.data)


def _portable_record(saved: SavedModel) -> dict[str, Any]:
    """The config that the model was opened with, and the facts that answering and scoring need."""
    record = saved.config.to_dict()
    folders = _folders_of_features(saved.config.data)
    # These are set again below, so that they are not warned of.
    record["data"] |= dict.fromkeys([*folders, "text_encoder"], "")
    record = _without_paths(exported.without_places(record))
    text_encoder = _portable_name(saved.record["data"].get("text_encoder", ""))
    record["data"] |= folders | {"text_encoder": text_encoder}
    facts = [name for name in migrations.FACTS if name not in ABOUT_THE_TRAINING]
    record |= {name: saved.record[name] for name in facts if name in saved.record}
    history = saved.record.get("history") or [workdir.UNRECORDED]
    record["history"] = [workdir.UNRECORDED | {"code": history[-1]["code"]}]
    return exported.without_places(record)


def _folders_of_features(data: ConfigDict) -> dict[str, str]:
    """data.features and data.text_features: from data.root where they lie in it, or else whole."""
    folders = roots.split(data.root)

    def from_root(setting: str) -> str:
        is_inside = all(roots.exists(str(Path(folder, setting))) for folder in folders)
        is_a_name = os.sep not in setting  # The data may be gone.
        return setting if is_a_name or (data.root and is_inside) else roots.absolute(setting)

    own = roots.own_features(data, folders, folders)
    own = own if data.root else {name: data[name] for name in own}
    kinds = (from_root(kind.strip()) for kind in own["features"].split(","))
    return {"features": ",".join(kinds), "text_features": from_root(own["text_features"])}


def _portable_name(model: str) -> str:
    """A hub name stays. A folder's is dropped, and the model is then known by its weights alone."""
    return model if model_files.parse_hub_name(model) else ""


def _without_paths(fields: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A user's recipe may have fields of its own that name files."""
    kept = {}
    for name, value in fields.items():
        values = value if isinstance(value, list | tuple) else [value]
        if isinstance(value, Mapping):
            kept[name] = _without_paths(value, f"{prefix}{name}.")
        elif any(map(_is_path, values)):
            log.warning(
                f"warning: {prefix}{name} is a path, so it is left out. The exported model takes "
                "that field's default"
            )
        else:
            kept[name] = value
    return kept


def _is_path(value: object) -> bool:
    if not isinstance(value, str):
        return False
    return bool(_PATH.match(value)) or (os.sep in value and os.path.lexists(value))
