"""Scoring a trained model again, and the folder that the figures go to."""

import contextlib
import json
import os
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from common.batching.feed import Feed
from common.config import flatten
from common.data import cache
from common.data.types import Dataset
from common.errors import InputError, TrainingError
from common.messages import log
from common.paths import refuse_urls
from common.pretrained import model_files
from common.runs import scored_data, workdir
from common.runs.exported import Exported
from common.runs.finishing import Elsewhere, finish
from common.runs.opening import EVALUATION_FIELDS as EVALUATION_FIELDS  # A released name.
from common.runs.opening import Opened as Opened  # A released name.
from common.runs.opening import SavedModel, open_saved
from common.runs.opening import open_run as open_run  # A released name.
from common.runs.recipes import build_model
from common.runs.results import EXPORTED_FILE, Results, truth_file, truth_line
from common.runtime import devices, files, hosts
from common.scoring import baselines
from common.scoring.baselines import NoVideo
from common.scoring.metrics import DEFAULT_PROTOCOL, Protocol
from common.training.checkpoints import checksum
from common.training.method import Method
from common.training.run import Run


def evaluate(
    method: Method | None,
    folder: str | os.PathLike,
    overrides: Mapping[str, Any] | None = None,
    dataset: Dataset | None = None,
    protocol: Protocol = DEFAULT_PROTOCOL,
    out: str | os.PathLike | None = None,
) -> Results:
    """Scores a work directory. Figures that are not the run's final ones go to a folder in it.

    `folder` may also be an exported model, for which `out` stands in for the work directory.
    """
    return evaluate_into(method, folder, overrides, dataset, protocol, out)[0]


def evaluate_into(
    method: Method | None,
    folder: str | os.PathLike,
    overrides: Mapping[str, Any] | None,
    dataset: Dataset | None = None,
    protocol: Protocol = DEFAULT_PROTOCOL,
    out: str | os.PathLike | None = None,
) -> tuple[Results, Path]:
    """`evaluate`, and the folder that it wrote to."""
    refuse_urls({"out": out})
    with contextlib.ExitStack() as stack:
        with hosts.failing_together():
            saved = open_saved(method, folder, overrides or {})
            folder = home = _home(saved, out)
            config, dataset, name = scored_data.read(saved, overrides or {}, dataset)
            elsewhere = None
            if dataset.fingerprint != saved.record["data_fingerprint"]:
                rules = NoVideo.of(dataset) if "train" in dataset.splits else _saved_rules(home)
                elsewhere = Elsewhere(name, saved.reported, rules)
            if differences := _differences(saved, config, dataset) | _of_protocol(protocol):
                folder /= f"eval-{'-'.join(differences)}"
                log.warning(
                    "Here %s, so the figures go to %s", ", and ".join(differences.values()), folder
                )
            if hosts.is_lead():
                stack.enter_context(workdir.locked(folder))
                if saved.file:
                    _record(saved.file, home, "" if elsewhere else name.root)
        hosts.check_same("data", dataset.fingerprint)
        if jax.process_count() > 1:  # The checksum reads every weight.
            hosts.check_same("weights", checksum({}, {"weights": saved.stages}))
        feed = Feed(dataset, devices.make_layout(config.train.parallel), config.train.features)
        model = build_model(saved.method, config, len(dataset.lexicon.words), feed.layout)
        run = Run(config, folder, feed, model=model)
        only_stage = saved.file.training.stage if saved.file else None
        try:
            return finish(saved.method, run, saved.stages, protocol, elsewhere, only_stage), folder
        except OSError as error:
            raise TrainingError(f"could not write to {folder}: {error}") from error


def _home(saved: SavedModel, out: str | os.PathLike | None) -> Path:
    """The work directory or, for an exported model, the folder that stands in for one.

    That is not beside the file, which may lie in a cache or be another's.
    """
    if not (file := saved.file):
        if out:
            raise InputError(f"--out is for an exported model; {saved.place} keeps its own figures")
        return Path(saved.place)
    name = file.place.stem if isinstance(file.place, Path) else _repository(file.place)
    home = Path(out).expanduser() if out else Path("runs", f"{name}-{file.checksum[:8]}")
    advice = "Give a new or empty folder as --out"
    if model_files.is_in_the_cache(home):
        raise InputError(f"{home.absolute()} is in the Hugging Face hub's cache. {advice}")
    nearest = next(x for x in (home, *home.absolute().parents) if os.access(x, os.F_OK))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        raise InputError(f"cannot write to {nearest}, so the figures cannot be saved. {advice}")
    if hosts.is_lead() and any(home.glob("*")) and _noted_checksum(home) != file.checksum:
        raise InputError(
            f"{home} has other files than this model's figures, so it was left alone. {advice}"
        )
    return home


def _repository(hub_name: str) -> str:
    return hub_name.partition("@")[0].replace("/", "-")


def _noted_checksum(home: Path) -> str | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return json.loads((home / EXPORTED_FILE).read_bytes())["checksum"]
    return None


def _record(file: Exported, home: Path, own_root: str) -> None:
    """With a config.json, a report reads the folder as it does a work directory."""
    if (home / "config.json").exists() and not own_root:
        return
    record = file.record | {"data": file.record["data"] | {"root": own_root}}
    note = {"model": str(file.place), "checksum": file.checksum}
    try:
        files.write_json(home / EXPORTED_FILE, note)
        files.write_json(home / "config.json", record)
    except OSError as error:
        raise InputError(f"cannot write to {home}: {error.strerror}") from error


def _saved_rules(folder: Path) -> NoVideo | None:
    """The rules that see no video, as they were fitted on what the model was trained on."""
    if not (path := folder / baselines.FILE).exists():
        return None
    try:
        return NoVideo.from_saved(json.loads(path.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        log.warning("warning: %s cannot be read (%s), so its rules are not scored", path, error)
        return None


def _differences(saved: SavedModel, config: ConfigDict, dataset: Dataset) -> dict[str, str]:
    """Why an evaluation is not the run's own: by a part of its folder's name, and in words."""
    method, record = saved.method, saved.record
    found, dtype = {}, devices.compute_dtype(config.train.dtype)
    if dataset.fingerprint != record["data_fingerprint"]:
        verb = "is not" if record["data_fingerprint"] else "is not known to be"
        found[dataset.fingerprint[:12]] = f"the data {verb} the run's"
    elif workdir.changed_reading(record, config) and (other := _other_labels(saved, dataset)):
        found[cache.digest(other)[:12]] = f"the labels of {', '.join(other)} are not the run's"
    if dtype != record["compute_dtype"]:
        found[dtype] = f"the precision is {dtype} and the run's was {record['compute_dtype']}"
    if not saved.finished:
        found["unfinished"] = "training has not finished"
    before, now = flatten(workdir.stored_config(record, method.default_config())), flatten(config)
    for name in method.recipe(config.recipe).fields.decoding:
        if now[name] != before[name]:
            value = urllib.parse.quote(str(now[name]).strip("()").replace(" ", ""), safe=",")
            found[f"{name}={value}"] = f"{name} is {now[name]} and the run's was {before[name]}"
    return found


def _other_labels(saved: SavedModel, dataset: Dataset) -> dict[str, list[str]]:
    """The truth of each split that the run was scored on with other labels."""
    other = {}
    for name, split in {} if saved.file else dataset.all_splits.items():
        path, lines = truth_file(Path(saved.place), name), list(map(truth_line, split.examples))
        if path.exists() and set(path.read_text("utf-8-sig").splitlines()) != set(lines):
            other[name] = lines
    return other


def _of_protocol(protocol: Protocol) -> dict[str, str]:
    """As `_differences`."""
    unclipped = {} if protocol.clipped else {"unclipped": "labels are not clipped"}
    return unclipped | ({"strict": "a hit is IoU > m"} if protocol.strict else {})
