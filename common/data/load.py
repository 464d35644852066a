"""From `config.data` to a checked `Dataset`."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from common.data import assembly, cache, layouts, roots, splitting
from common.data.annotations import columns, names, split_files
from common.data.faults import Faults
from common.data.features.stacking import Splits
from common.data.further_tests import is_further_test, left_out_if_faulty
from common.data.sources import Reader, Source
from common.data.splitting import SPLITS
from common.data.splitting import hold_out as hold_out  # A released name.
from common.data.text import words
from common.data.types import MAX_CLIPS, MAX_QUERY_WORDS, Dataset, Lexicon, Reading
from common.errors import InputError
from common.messages import log
from common.paths import refuse_url_fields

NAMES = (*layouts.PUBLISHED_FILES, "demo")
# A program's own `data` may be older than these fields. Each value leaves its feature off.
_OPTIONAL_FIELDS = {
    "text_encoder": "",
    "shared_space": False,
    "resampling": "mean",
    "own_rate": False,
    "cache_gb": np.inf,
    "columns": "",
    "fields": "",
    "files": "",
}


def load_dataset(
    data: ConfigDict,
    lexicon: Lexicon | None = None,
    feature_dim: int | None = None,
    fingerprint: str = "",
) -> Dataset:
    """Reads and checks a whole set. The last three are a stored run's, if there is one."""
    load = functools.partial(_load, _checked_settings(data), lexicon, feature_dim)
    as_released = functools.partial(load, as_released=True)
    try:
        dataset = dataclasses.replace(load(), as_released=as_released)
    except InputError:
        if begun := _as_released(as_released, fingerprint):
            return begun
        raise
    return as_begun(dataset, fingerprint)


def load_to_score(data: ConfigDict, lexicon: Lexicon | None, feature_dim: int | None) -> Dataset:
    """The val and test splits of a set that a model was not trained on. Its train is not read."""
    return _load(_checked_settings(data), lexicon, feature_dim, with_train=False)


def dataset_from_arrays(
    data: ConfigDict,
    videos: Mapping[str, Float[np.ndarray, "_ dim"]],
    splits: Mapping[str, Sequence[Mapping[str, Any]]],
) -> Dataset:
    """A set from each video's features and each split's rows, with the same checks as files get.

    A row is a dict with the fields of a JSON Lines file. `splits` has any of train, val, test and
    test_NAME. A set with no train can only be scored.
    """
    data = _checked_settings(data, reads_files=False)
    if not splits or not all(x in SPLITS or is_further_test(str(x)) for x in splits):
        raise InputError(
            f"the splits are {list(splits)}; give train, and any of val and test, and of test_NAME"
        )
    load = functools.partial(_from_arrays, data, videos, splits)
    dataset = load()
    later = {"points", "glance", "glances"}  # Only then, as it holds on to the arrays.
    if any(later & row.keys() for split in splits.values() for row in split):
        return dataclasses.replace(dataset, as_released=functools.partial(load, as_released=True))
    return dataset


def as_begun(dataset: Dataset, fingerprint: str) -> Dataset:
    """`dataset`, as a release read it, if a run with this fingerprint began so."""
    dataset = _with_text_as_begun(dataset, fingerprint)
    if dataset.fingerprint == fingerprint or not dataset.as_released:
        return dataset
    return _as_released(dataset.as_released, fingerprint) or dataset


def annotations_of(data: ConfigDict, as_released: bool = False) -> Splits:
    """Train, val and any test, as `load_dataset` has them. No features are read."""
    data = _checked_settings(data)
    sources = _read(data, _reading(data, as_released)._replace(columns=()), needs_vectors=False)
    return splitting.arrange(sources, data.val_share).usual.splits


def word_vectors_file(data: ConfigDict) -> Path:
    """In the first folder of data.root that has it, or else as it is written."""
    path = Path(data.word_vectors.strip()).expanduser()
    inside = (Path(folder).expanduser() / path for folder in roots.split(data.root))
    return next((file for file in inside if roots.exists(str(file))), path)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """For a reading that only answers a question, beside the one that the user is told of."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    log.addFilter(drop)
    try:
        yield
    finally:
        log.removeFilter(drop)


def _with_text_as_begun(dataset: Dataset, fingerprint: str) -> Dataset:
    if fingerprint in ("", dataset.fingerprint) or not dataset.with_plain_text:
        return dataset
    plain = dataset.with_plain_text()
    if plain.fingerprint != fingerprint:
        return dataset
    log.warning(
        "warning: this run began with its sentences in lower case and pooled by the mean, and goes "
        "on so. A new run uses data.text_encoder as its publisher does"
    )
    return plain


def _as_released(load: Callable[[], Dataset], fingerprint: str) -> Dataset | None:
    if not fingerprint:
        return None
    try:
        with quietly():
            dataset = _with_text_as_begun(load(), fingerprint)
    except InputError:
        return None
    if dataset.fingerprint != fingerprint:
        return None
    log.warning(
        "warning: this run began without some of what its annotations hold, such as `points`, "
        "`glances` or merged cells, and goes on with them as that release read them. A new run "
        "reads them whole"
    )
    return dataset


def _load(
    data: ConfigDict,
    lexicon: Lexicon | None,
    feature_dim: int | None,
    as_released: bool = False,
    with_train: bool = True,
) -> Dataset:
    reading = _reading(data, as_released)
    sources = _read(data, reading, _needs_vectors(data, lexicon), with_train)
    dataset = _built(data, sources, lexicon, feature_dim, left_out_if_faulty)
    cache.trim(cache.cache_folder(data.cache_dir), 1e9 * data.cache_gb)
    return dataset


def _from_arrays(
    data: ConfigDict, videos: Mapping, splits: Mapping, as_released: bool = False
) -> Dataset:
    reading = _reading(data, as_released)
    source = Reader(data, reading, _needs_vectors(data, None)).from_arrays(videos, splits)
    return _built(data, {"": source}, None, None, contextlib.nullcontext)


def _reading(data: ConfigDict, as_released: bool) -> Reading:
    return Reading(columns.parse_names(data.columns), as_released, names.parse_fields(data.fields))


def _checked_settings(data: ConfigDict, reads_files: bool = True) -> ConfigDict:
    data = ConfigDict(_OPTIONAL_FIELDS | dict(data))
    refuse_url_fields({f"data.{name}": value for name, value in data.items()})
    with Faults() as faults:
        if data.name not in NAMES:
            faults.add(f"data.name is {data.name!r}; it must be one of {', '.join(NAMES)}")
        for field, most in (("num_clips", MAX_CLIPS), ("max_words", MAX_QUERY_WORDS)):
            if not 1 <= data[field] <= most:
                faults.add(f"data.{field} is {data[field]}; it must be from 1 to {most:,}")
        if not 0 < data.val_share < 1:
            faults.add(f"data.val_share is {data.val_share}; it must be between 0 and 1")
        if data.text_features and data.text_encoder:
            faults.add(
                "data.text_features and data.text_encoder are both set; clear one, as with "
                "--config.data.text_encoder="
            )
        with faults.at():
            _reading(data, as_released=False)
        with faults.at():
            split_files.parse_files(data.files)
        if reads_files and not (data.root or data.tfds_dir or data.name == "demo"):
            faults.add("data.root is not set; pass --config.data.root=FOLDER (see docs/data.md)")
    return data


def _needs_vectors(data: ConfigDict, lexicon: Lexicon | None) -> bool:
    if data.text_encoder and data.word_vectors:
        log.info("data.word_vectors is not read, because data.text_encoder is set.")
    return not (lexicon or data.text_features or data.text_encoder)


def _read(
    data: ConfigDict, reading: Reading, needs_vectors: bool, with_train: bool = True
) -> dict[str, Source]:
    """By folder."""
    folders = roots.split(data.root)
    if len(folders) > 1:
        if data.tfds_dir or data.name == "demo":
            other = "data.tfds_dir" if data.tfds_dir else "data.name=demo"
            raise InputError(f"data.root has several folders, which cannot go with {other}")
        roots.check_distinct(folders)
        data = ConfigDict(dict(data) | roots.own_features(data, folders, folders))
        if data.word_vectors and (file := word_vectors_file(data)).is_file():
            data.word_vectors = str(file.absolute())  # One file serves all the folders.
        numbers = ", ".join(f"{n}/ in {folder}" for n, folder in enumerate(folders, 1))
        log.info(f"Video ids and qids begin with their folder's number: {numbers}.")
    reader = Reader(data, reading, needs_vectors, with_train)
    return {folder: reader.read(folder) for folder in folders}


def _built(
    data: ConfigDict,
    sources: Mapping[str, Source],
    trained: Lexicon | None,
    feature_dim: int | None,
    guard: Callable[[str], contextlib.AbstractContextManager],
) -> Dataset:
    usual, further = splitting.arrange(sources, data.val_share)
    lexicon, file = trained, usual.word_vectors
    if trained and trained.words:
        file = word_vectors_file(data)
        lexicon = words.with_new_words(trained, assembly.queries_of(usual.splits), data, file)
    dataset = assembly.assemble(data, usual, lexicon, feature_dim)
    dataset = dataclasses.replace(dataset, word_vectors=file)
    if "-" in (dataset.lexicon.encoder or ""):  # It has a `TextSettings.suffix`.
        plain = ConfigDict(dict(data) | {"plain_text": True})
        again = functools.partial(quietly()(_built), plain, sources, trained, feature_dim, guard)
        dataset = dataclasses.replace(dataset, with_plain_text=again)
    return assembly.with_further_tests(dataset, data, further, trained, guard)
