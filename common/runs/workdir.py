"""A work directory: who may use it, what it records, and whether a run may resume in it."""

import contextlib
import functools
import hashlib
import importlib.metadata
import importlib.util
import json
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from common.compat.adapters import completed
from common.config import flatten, overridden
from common.data import roots
from common.data.features import extraction
from common.data.types import RATINGS, Dataset, Lexicon
from common.errors import InputError
from common.fields import FORMAT_VERSION, RESULT_NEUTRAL_FIELDS, check_version
from common.messages import log
from common.paths import PATH_FIELDS, as_local, refuse_urls
from common.pretrained.model_files import as_recorded, lasting_name
from common.runs import migrations, origins
from common.runs.migrations import FACTS
from common.runs.results import EXPORTED_FILE
from common.runtime import files
from common.runtime.devices import compute_dtype
from common.training.checkpoints import Checkpoints, stage_folders, without_checkpoints

LOCK = "lock"
FURTHER_WORDS = "further_word_vectors.npz"  # `Lexicon.further`
UNRECORDED: dict[str, Any] = {"command": None, "commits": {}, "code": None}
GIVEN = "pseudo labels"  # The part of the data that data.pseudo_labels names.
LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "ml_collections", "numpy")
LENGTH = ("train.epochs", "train.max_steps")
PATHS = ("root", "word_vectors", "tfds_dir", "cache_dir")


def read_record(workdir: Path) -> dict[str, Any]:
    """The content of config.json."""
    try:
        record = json.loads((workdir / "config.json").read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{workdir} is not a work directory: its config.json cannot be read ({error})"
        ) from error
    if not isinstance(record, dict) or not {"format_version", "method"} <= set(record):
        raise InputError(f"{workdir} is not a work directory: its config.json is not one of ours")
    check_version(record, workdir)
    return record


def stored_config(record: dict[str, Any], defaults: ConfigDict) -> ConfigDict:
    """The recorded config. A field added since then takes the value that changes nothing."""
    if record["method"] != defaults.method:
        raise InputError(
            f"this work directory belongs to {record['method']}; {how_to_open(record)}"
        )
    known, info = flatten(defaults), migrations.recipe_info(record)
    stored = {name: x for name, x in _fields(record).items() if name in known or info.reads(name)}
    stored |= {name: as_local(x) for name in PATH_FIELDS if isinstance(x := stored.get(name), str)}
    implied = {name: x for name, x in migrations.implied(stored).items() if name in known}
    return overridden(defaults, stored | implied)


def how_to_open(record: Mapping[str, Any], is_added: bool = False) -> str:
    """Advice for a run or config of another method, or of a recipe that a user has added."""
    commands = [entry["command"] for entry in record.get("history", ()) if entry["command"]]
    module = f"{record['method']}_jax"
    if module.isidentifier() and importlib.util.find_spec(module) and not is_added:
        return f"use python -m {module}.main"
    return "use the program that defines it" + (f". It ran as: {commands[-1]}" if commands else "")


def _fields(record: dict[str, Any]) -> dict[str, Any]:
    return flatten({name: value for name, value in record.items() if name not in FACTS})


def as_begun(
    config: ConfigDict, record: dict[str, Any] | None, defaults: ConfigDict | None = None
) -> ConfigDict:
    """`config`, with the defaults and shipped values that the run to resume began with."""
    config = origins.with_own_source(origins.with_own_text_encoder(config, record), record)
    kept = kept_from(record, config, defaults or ConfigDict()) if record else {}
    return overridden(config, kept) if kept else config


def kept_from(record: dict[str, Any], config: ConfigDict, defaults: ConfigDict) -> dict[str, Any]:
    return migrations.to_keep(_fields(record), flatten(config), flatten(defaults))


def check_not_only_figures(folder: Path) -> None:
    """The folder of an exported model's figures has a config.json too, and no weights."""
    if roots.exists(str(folder / EXPORTED_FILE)):
        raise InputError(
            f"{folder} has only the figures of the exported model that its {EXPORTED_FILE} names. "
            "Give that model as --workdir or, to fine-tune it, as --config.train.init_from"
        )


def check_config(workdir: Path, config: ConfigDict, defaults: ConfigDict) -> dict[str, Any] | None:
    """The record of the run to resume, or None where `workdir` is new. Changes nothing."""
    refuse_urls({"the work directory": workdir})
    if workdir.exists() and not workdir.is_dir():
        is_a_model = workdir.suffix == origins.SUFFIX
        advice = ". To fine-tune it, give it as --config.train.init_from" if is_a_model else ""
        raise InputError(f"{workdir} is a file; --workdir must be a folder{advice}")
    check_not_only_figures(workdir)
    if not (workdir / "config.json").exists():
        if {path.name for path in workdir.glob("*")} - {LOCK, "config.json" + files.PARTIAL}:
            raise InputError(
                f"{workdir} has files in it and is not a work directory, so it was left alone. "
                "Give a new or empty folder as --workdir"
            )
        return None
    record, config, defaults = read_record(workdir), completed(config), completed(defaults)
    before = flatten(stored_config(record, defaults))
    now = flatten(as_begun(config, record, defaults))
    if (workdir / "metrics.jsonl").exists() and not (workdir / "checkpoints").exists():
        raise without_checkpoints(workdir)  # The folder is made before the log is.
    first_stage = Checkpoints(stage_folders(workdir)[0])
    if not first_stage.steps() and not (workdir / "results.json").exists():
        return None  # It stopped before its first save, perhaps because of its config.
    if is_no_shorter(now, before) or _has_trained_at_most(first_stage, config):
        before = {name: value for name, value in before.items() if name not in LENGTH}
    changes = [
        f"  {name}: {before[name]!r} there, {now[name]!r} now"
        for name in before
        if name not in RESULT_NEUTRAL_FIELDS and before[name] != now[name]
    ]
    if changes:
        raise InputError(
            f"{workdir} holds a run with another config:\n" + "\n".join(changes) + "\n"
            "Put these back to resume it, or give another --workdir"
        )
    return record


def is_edited(name: str, saved: Any, now: Any) -> bool:
    """Paths are saved whole, and a relative one that leads nowhere from here is no edit."""
    if name == "train.init_from" and origins.is_on_hub(now) and origins.is_on_hub(saved):
        return as_recorded(now, saved) != saved
    if now and name in ("train.init_from", *(f"data.{field}" for field in PATHS)):
        paths = roots.split(now) if name == "data.root" else [now]
        return ",".join(map(roots.absolute, paths)) != saved and all(map(roots.exists, paths))
    if name == "data.text_encoder":
        return lasting_name(as_recorded(now, saved)) != saved
    return now != saved and not name.startswith("origin.")


def is_no_shorter(now: Mapping[str, Any], before: Mapping[str, Any]) -> bool:
    """By the `LENGTH` fields, where 0 steps is no limit."""
    epochs, steps = LENGTH
    has_steps = (now.get(steps) or math.inf) >= (before.get(steps) or math.inf)
    return has_steps and now.get(epochs, math.inf) >= before.get(epochs, math.inf)


def _has_trained_at_most(stage: Checkpoints, config: ConfigDict) -> bool:
    if (saved := stage.restore()) is None:
        return False
    left = saved.progress.total(config.train.epochs, config.train.max_steps)
    return saved.progress.step < left or (saved.progress.step == left and bool(saved.best))


def locked(workdir: Path) -> contextlib.AbstractContextManager[None]:
    return files.holding(workdir, LOCK)


@functools.cache
def _versions() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in LIBRARIES}


def changed_reading(record: dict[str, Any], config: ConfigDict) -> list[str]:
    """These fields also choose what a fingerprint leaves out: saliency labels and further tests."""
    return [
        f"data.{name} is {now!r} and the run's was {before!r}"
        for name in ("files", "fields")
        if (now := config.data.get(name, "")) != (before := record["data"].get(name, ""))
    ]


def record_run(
    workdir: Path,
    config: ConfigDict,
    defaults: ConfigDict,
    dataset: Dataset,
    device_count: int,
    info: migrations.RecipeInfo | None = None,
    made_by: dict[str, Any] | None = None,
) -> None:
    """Writes config.json and what predict needs, unless the folder holds a different run."""
    before = check_config(workdir, config, defaults)
    fingerprint, lexicon = dataset.fingerprint, dataset.lexicon
    parts = dict(dataset.parts)
    if path := config.data.get("pseudo_labels"):
        parts[GIVEN] = hashlib.sha256(Path(path).expanduser().read_bytes()).hexdigest()[:16]
    then = before["data_parts"] if before else {}
    reread = changed_reading(before, config) if before else []
    # These are not in the fingerprint, and releases did not record the second.
    apart = [GIVEN, RATINGS] if reread or RATINGS in then else [GIVEN]
    differs = any(then.get(name) != parts.get(name) for name in apart)
    if before and (differs or before["data_fingerprint"] != fingerprint):
        names = [name for name in then | parts if name != RATINGS or name in apart]
        changed = [name for name in names if then.get(name) != parts.get(name)]
        raise InputError(
            f"{workdir} holds a run on different data: its {', '.join(changed)} differ. It read "
            f"{before['data']['root']}. Put that data back to resume it, or give another "
            "--workdir. A spreadsheet there that an earlier release did not read must be moved away"
        )
    if reread and dataset.further_tests:
        log.warning(
            f"warning: {', and '.join(reread)}. It trains on the same data, and its figures on "
            f"{', '.join(dataset.further_tests)} may be of other labels than before"
        )
    dtype, record = compute_dtype(config.train.dtype), config.to_dict()
    if before and before["compute_dtype"] != dtype:
        log.warning(
            "warning: this run began in %s, and goes on in %s", before["compute_dtype"], dtype
        )
    if before and (lacking := migrations.implied(_fields(before))):
        # Left out again, so that the command that began the run still resumes it.
        for name, _ in lacking.items() & flatten(config).items():
            section, field = name.split(".")
            del record[section][field]
    if before and "origin" not in before:
        record.pop("origin", None)
    if dataset.word_vectors and config.data.word_vectors:  # It may be relative to data.root.
        record["data"]["word_vectors"] = str(dataset.word_vectors)
    for name in PATHS:
        if path := record["data"][name]:
            record["data"][name] = (
                roots.as_recorded(path) if name == "root" else roots.absolute(path)
            )
    if record["train"].get("init_from"):
        record["train"]["init_from"] = origins.lasting_source(record["train"]["init_from"])
    record["data"]["text_encoder"] = lasting_name(config.data.text_encoder)
    record.update(
        format_version=FORMAT_VERSION,
        versions=_versions(),
        device_count=device_count,
        compute_dtype=dtype,
        data_fingerprint=fingerprint,
        data_parts=parts,
        feature_dim=dataset.clips.shape[-1],
        text_dim=None if lexicon.vectors is None else lexicon.vectors.shape[-1],
        text_encoder_digest=lexicon.encoder,
    )
    if info:
        record["recipe_info"] = info._asdict()
    record["history"] = _history(workdir, before, record, made_by)
    files.write_json(workdir / "config.json", record)
    if dataset.extractor:
        extraction.write(workdir, extraction.Extraction(dataset.extractor, {}))
    elif not before:  # A resumed run has the same features, even if they have lost their record.
        (workdir / extraction.FILE).unlink(missing_ok=True)
    if lexicon.words:
        _write_lexicon(workdir, lexicon)
    if further := lexicon.further:
        with files.replacing(workdir / FURTHER_WORDS) as file:
            np.savez(file, words=np.array(further.words), vectors=np.asarray(further.vectors))
    elif not before:
        (workdir / FURTHER_WORDS).unlink(missing_ok=True)


def _write_lexicon(workdir: Path, lexicon: Lexicon) -> None:
    files.write_json(workdir / "vocabulary.json", lexicon.words)
    if lexicon.vectors is not None:
        with files.replacing(workdir / "word_vectors.npy") as file:
            np.save(file, lexicon.vectors)


def _history(
    workdir: Path, before: dict[str, Any] | None, now: dict[str, Any], made_by: dict | None
) -> list[dict[str, Any]]:
    """An entry for each command, commit or code that has trained the run."""
    history = before.get("history", [UNRECORDED]) if before else []
    if before and made_by:
        warn_of_other_code(workdir, before, made_by["code"])
        lengths = [[flatten(each).get(name, 0) for name in LENGTH] for each in (before, now)]
        if lengths[0] == lengths[1] and (workdir / "results.json").exists():
            return history
        if lengths[0][0] != lengths[1][0] and now["train"].get("schedule") == "cosine":
            log.warning(
                "warning: the cosine now spans the new train.epochs, so the learning rate jumps, "
                "and this run is not the same as one that began with that many"
            )
    return history + [made_by] if made_by and made_by not in history[-1:] else history


def add_to_history(workdir: Path, made_by: dict[str, Any]) -> None:
    """Of code that has replaced a run's results without training it."""
    if (workdir / "config.json").exists():
        history = (record := read_record(workdir)).get("history") or [UNRECORDED]
        if history[-1]["code"] != made_by["code"]:
            files.write_json(workdir / "config.json", record | {"history": [*history, made_by]})


def warn_of_other_code(workdir: object, record: dict[str, Any], code: str) -> None:
    last = (record.get("history") or [UNRECORDED])[-1]
    if last["code"] not in (None, code) and not migrations.is_older_hash(last["code"]):
        commits = "".join(f", {name} at {at}" for name, at in last["commits"].items())
        log.warning(
            "warning: the code of the model or its losses has changed since %s was trained "
            "(hash %s%s; now %s)",
            workdir,
            last["code"],
            commits,
            code,
        )


def read_lexicon(workdir: Path, record: dict[str, Any]) -> Lexicon | None:
    """The run's vocabulary and word vectors; None where it read its text in another way."""
    if record["data"]["text_features"] or record.get("text_encoder_digest"):
        return None
    try:
        words = json.loads((workdir / "vocabulary.json").read_text(encoding="utf-8"))
        vectors = np.load(workdir / "word_vectors.npy") if record["text_dim"] else None
        further = None
        if (workdir / FURTHER_WORDS).exists():
            with np.load(workdir / FURTHER_WORDS) as saved:
                further = Lexicon(tuple(saved["words"].tolist()), saved["vectors"])
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read the vocabulary of {workdir}: {error}") from error
    return Lexicon(tuple(words), vectors, further=further)
