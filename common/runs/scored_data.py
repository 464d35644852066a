"""The data that a trained run is scored on: its own, which may have moved, or another set."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from common.config import overridden
from common.data import assembly, layouts, load, roots, sections
from common.data.annotations import split_files
from common.data.features import arrays
from common.data.text import words
from common.data.types import UNKNOWN, Dataset, Example, Lexicon
from common.errors import InputError
from common.messages import log
from common.runs import exported, origins
from common.runs.opening import SavedModel
from common.runs.results import DataName, saved_sentences

Record = dict[str, Any]


def read(
    saved: SavedModel, flags: Collection[str], given: Dataset | None
) -> tuple[ConfigDict, Dataset, DataName]:
    """The config as it was applied, and the data as the model reads it.

    `flags` are the fields that the user has set. Of another set, only val and test are kept.
    """
    if given:
        config, dataset = saved.config, _with_the_runs_text(saved, _from_given(saved, given))
        name = DataName(f"a set from Python ({dataset.fingerprint[:12]})", "custom", "", "")
    else:
        config, dataset = _from_files(saved, flags)
        dataset = _with_the_runs_text(saved, dataset)
        name = _name_of(saved.record, config.data, dataset)
    _check_inputs(saved, config.data, dataset, name.root or "this set")
    return config, dataset, name._replace(fingerprint=dataset.fingerprint)


def _with_the_runs_text(saved: SavedModel, dataset: Dataset) -> Dataset:
    """A run from an earlier release read any encoder in lower case, and pooled it by the mean."""
    weights = (dataset.lexicon.encoder or "").partition("-")[0]
    if not dataset.with_plain_text or saved.record.get("text_encoder_digest") != weights:
        return dataset
    plain = dataset.with_plain_text()
    return plain if "train" in dataset.splits else _without_training(plain)


def _from_files(saved: SavedModel, flags: Collection[str]) -> tuple[ConfigDict, Dataset]:
    record, config = saved.record, saved.config
    if saved.file and config.data.text_features == exported.GIVEN:
        raise InputError(
            f"{saved.place} reads precomputed text features. Say where this set's are with "
            "--config.data.text_features"
        )
    if _has_new_root(record, config.data):
        config = _in_new_root(record, config, flags)
    data, then = config.data, record["data"]
    is_in_place = not _has_new_root(record, data) and data.name == then["name"]
    is_in_place &= data.tfds_dir == then["tfds_dir"]
    if is_in_place or _is_own_set(saved, data):
        return config, _load_whole(saved, data)
    if "data.name" not in flags and not data.tfds_dir:  # The files' format says what they are.
        config = overridden(config, {"data.name": "custom"})
    _check_own_features(record, data, flags)
    dataset = _load_other(saved, config.data)
    _warn_without_vectors(saved, dataset)
    return config, dataset


def _load_other(saved: SavedModel, data: ConfigDict) -> Dataset:
    """Its train is read only to hold out a val where it has none, and need not be usable."""
    arguments = data, saved.wider_lexicon, saved.record["feature_dim"]
    try:
        scored = load.load_to_score(*arguments)
    except InputError:
        with contextlib.suppress(InputError):  # It may have nothing but a train.
            return _without_training(load.load_dataset(*arguments))
        raise
    if "val" in scored.splits:
        return scored
    try:
        with load.quietly():
            whole = load.load_dataset(*arguments)
    except InputError:
        return scored
    log.info("There is no val file, so val is held out of this set's train.")
    return _without_training(whole)


def _load_whole(saved: SavedModel, data: ConfigDict) -> Dataset:
    record, lexicon = saved.record, saved.lexicon
    if lexicon and saved.file:
        lexicon = dataclasses.replace(lexicon, further=saved.file.wider_lexicon)
    return load.load_dataset(data, lexicon, record["feature_dim"], record["data_fingerprint"])


def _has_new_root(record: Record, data: ConfigDict) -> bool:
    return bool(data.root) and roots.as_recorded(data.root) != record["data"]["root"]


def _in_new_root(record: Record, config: ConfigDict, flags: Collection[str]) -> ConfigDict:
    """What the run recorded of its old place must not lead back there."""
    data, folders = config.data, roots.split(config.data.root)
    changes = roots.own_features(data, roots.split(record["data"]["root"]), folders)
    changes["files"] = ",".join(
        f"{split}={file}"
        for split, file in split_files.parse_files(data.files).items()
        if all(roots.exists(f"{folder}/{file}") for folder in folders)
    )
    if data.name == "demo":
        changes["name"] = "custom"
    if data.tfds_dir and layouts.has_annotations(folders[0]):  # Else it only has the text.
        changes["tfds_dir"] = ""
    named = {f"data.{field}": value for field, value in changes.items()}
    return overridden(config, {name: x for name, x in named.items() if name not in flags})


def _is_own_set(saved: SavedModel, data: ConfigDict) -> bool:
    """Whether it is the run's own, in another place. A work directory's may have been edited."""
    for as_released in (False, True):
        with contextlib.suppress(InputError), load.quietly():
            if val := _saved_val(saved):
                splits = load.annotations_of(data, as_released).values()
                return val <= _sentences(example for split in splits for example in split)
            if saved.file and saved.file.training.val:  # It spares reading another set's train.
                found = _sentences(load.annotations_of(data, as_released)["val"])
                if exported.sentences_digest(found) != saved.file.training.val:
                    continue
            fingerprint = saved.record["data_fingerprint"]
            return bool(fingerprint) and _load_whole(saved, data).fingerprint == fingerprint
    return False


def _saved_val(saved: SavedModel) -> set[tuple[str, str]]:
    return set() if saved.file else saved_sentences(Path(saved.place), "val")


def _sentences(examples: Iterable[Example]) -> set[tuple[str, str]]:
    return {(example.vid, example.query) for example in examples}


def _check_own_features(record: Record, data: ConfigDict, flags: Collection[str]) -> None:
    """A file of features is known only by an id, which this set may use for something else.

    A set with no video features of its own is taken to be of the run's videos.
    """
    folders = [Path(roots.absolute(folder)) for folder in roots.split(data.root)]
    is_new = _has_new_root(record, data)

    def is_the_runs(setting: str) -> bool:
        path = Path(setting.strip()).expanduser()
        if not is_new:  # Another data.name has its own folder, and a prepared set has none.
            return bool(data.tfds_dir) or roots.exists(str(path))
        inside = (Path(roots.absolute(str(folder / path))) for folder in folders)
        is_own = all(roots.exists(str(x)) and any(map(x.is_relative_to, folders)) for x in inside)
        return not is_own and roots.exists(str(path))

    fields = {"text_features": data.text_features}
    if is_new and any(map(layouts.features_in, folders)):
        fields["features"] = data.features
    for field, setting in fields.items():
        kinds = setting.split(",") if field == "features" else [setting]
        if f"data.{field}" not in flags and any(map(is_the_runs, filter(None, kinds))):
            raise InputError(
                f"the run's data.{field} is {setting}, where this set's ids may name other videos "
                f"or sentences. Say where this set's are with --config.data.{field}"
            )


def _warn_without_vectors(saved: SavedModel, dataset: Dataset) -> None:
    lexicon, file = dataset.lexicon, load.word_vectors_file(saved.config.data)
    lacks_words = any(UNKNOWN in split.tokens for split in dataset.splits.values())
    if lexicon.words and lexicon.vectors is not None and lacks_words and not file.is_file():
        cause = f"{file} is gone, so every word that the run's own set lacked is unknown"
        if saved.file:
            cause = f"{saved.place} has no vector for some of this set's words"
        log.warning(
            f"warning: {cause}, which may lower these figures. --config.data.word_vectors says "
            "where the file of vectors is"
        )


def _from_given(saved: SavedModel, dataset: Dataset) -> Dataset:
    place, record, data, lexicon = saved.place, saved.record, saved.config.data, saved.wider_lexicon
    dataset = load.as_begun(dataset, record["data_fingerprint"])
    arrays.check_trained_width("this set", dataset.clips.shape[2], record["feature_dim"])
    advice = "make it with that run's config.data"
    if (clips := dataset.clips.shape[1]) != data.num_clips:
        raise InputError(
            f"this set has {clips} clips a video, and {place} {data.num_clips}; {advice}"
        )
    if dataset.fingerprint == record["data_fingerprint"]:
        return dataset
    if dataset.lexicon.words and not lexicon:
        raise InputError(f"this set has words, and {place} has a vector for each token; {advice}")
    if data.own_rate and not _has_rate(dataset, data.clip_seconds):
        raise InputError(
            f"{place} reads long videos at another rate than this set has; make it with "
            f"data.own_rate and data.clip_seconds={data.clip_seconds}"
        )
    sentences = _sentences(e for split in dataset.splits.values() for e in split.examples)
    is_own_set = "train" in dataset.splits and set() < _saved_val(saved) <= sentences
    if lexicon:
        dataset = _in_the_runs_words(dataset, lexicon, data)
        _warn_without_vectors(saved, dataset)
    return dataset if is_own_set else _without_training(dataset)


def _in_the_runs_words(dataset: Dataset, lexicon: Lexicon, data: ConfigDict) -> Dataset:
    queries = [example.query for split in dataset.all_splits.values() for example in split.examples]
    lexicon = words.with_new_words(lexicon, queries, data, dataset.word_vectors)
    return assembly.with_words(dataset, lexicon, data.max_words)


def _has_rate(dataset: Dataset, clip_seconds: float) -> bool:
    if not clip_seconds or dataset.stored_rows is None:
        return True
    each = (dataset, *dataset.further_tests.values())
    return all(sections.long_videos(own, clip_seconds) == own.long_videos for own in each)


def _without_training(dataset: Dataset) -> Dataset:
    kept = {name: split for name, split in dataset.splits.items() if name != "train"}
    return dataclasses.replace(dataset, splits=kept)


def _name_of(record: Record, data: ConfigDict, dataset: Dataset) -> DataName:
    place = "" if data.name == "demo" else data.tfds_dir or data.root
    root = roots.as_recorded(place) if place else ""
    title = roots.title(root) if root else "the demo"
    if root and title == roots.title(record["data"]["root"]):  # It must not pass for the run's own.
        title += f" ({dataset.fingerprint[:12]})"
    return DataName(title, data.name, root, dataset.fingerprint)


def _check_inputs(saved: SavedModel, data: ConfigDict, dataset: Dataset, place: str) -> None:
    record = saved.record
    origins.check_text_encoder(record, data.text_encoder, dataset.lexicon.encoder)
    if dataset.extractor:
        origins.check_same_extractor(saved.place, saved.extractor, dataset.extractor.digest, place)
    vectors = dataset.lexicon.vectors
    if (text_dim := None if vectors is None else vectors.shape[-1]) != record["text_dim"]:
        raise InputError(
            f"the text features are {text_dim} wide, and the checkpoint's {record['text_dim']}"
        )
