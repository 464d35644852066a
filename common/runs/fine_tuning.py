"""`train.init_from`: starting from the weights of another run, or of an exported model."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Float

from common.data.types import UNKNOWN, Dataset, Extractor, Lexicon
from common.errors import InputError
from common.messages import log
from common.nn.weights import FIXED, Params
from common.runs import exported, origins, results, workdir
from common.training.checkpoints import scored_checkpoints

NAMED = 6  # Arrays in a message.
ROUNDING = 0.02  # Of a word's vector's length. Two files of the same vectors may differ by it.


class SourceRun(NamedTuple):
    """The weights that a run chose on val, in the stage that it reports."""

    place: Path | str  # On the hub, OWNER/NAME@COMMIT.
    record: dict[str, Any]
    weights: Params
    words: tuple[str, ...]
    extractor: Extractor | None = None
    vectors: Float[np.ndarray, "words dim"] | None = None  # Of `words`, unless it learned its own.


def read_source(name: str) -> SourceRun:
    try:
        if not (file := exported.find(name)):
            return _from_workdir(Path(name).expanduser())
    except InputError as error:
        raise InputError(f"train.init_from: {error}") from error
    lexicon = file.lexicon or Lexicon((), None)
    inputs = lexicon.words, file.extractor, lexicon.vectors
    return SourceRun(file.place, file.record, file.weights, *inputs)


def _from_workdir(folder: Path) -> SourceRun:
    record, scored = workdir.read_record(folder), scored_checkpoints(folder)
    scores = [each.progress.best_score or 0 for each in scored]
    saved = scored[results.reported_stage(record["train"].get("reported_stage"), scores)]
    lexicon = workdir.read_lexicon(folder, record) or Lexicon((), None)
    inputs = lexicon.words, origins.read_extractor(folder), lexicon.vectors
    return SourceRun(folder, record, saved.best, *inputs)


def carry_over(source: SourceRun, dataset: Dataset, drawn: Params) -> Params:
    """`drawn`, with each of the source's arrays that has the same name and shape.

    A table of word embeddings goes word by word. What is counted from the data is counted anew.
    """
    old, new = (flatten_dict(tree, sep="/") for tree in (source.weights, drawn))
    wanted = [name for name in new if not name.startswith(f"{FIXED}/")]
    words, loaded, left = dataset.lexicon.words, [], []
    for name in wanted:
        ours, theirs = new[name], old.get(name)
        is_table = name.endswith("embedding") and ours.shape[:1] == (len(words),)
        if theirs is None:
            left.append(f"{name} (not there)")
        elif is_table and theirs.shape == (len(source.words), *ours.shape[1:]):
            new[name] = _with_known_words(ours, words, theirs, source.words)
            loaded.append(name)
        elif theirs.shape == ours.shape:
            new[name] = theirs.astype(ours.dtype)
            loaded.append(name)
        else:
            left.append(f"{name} ({theirs.shape} there, {ours.shape} here)")
    if not loaded:
        raise InputError(f"train.init_from: no weight of {source.place} fits: {_listed(left)}")
    log.info("Loaded %d of %d arrays of weights from %s.", len(loaded), len(wanted), source.place)
    if left:
        log.warning("warning: not loaded, so they start at random: %s", _listed(left))
    if unused := [name for name in old if name not in new and not name.startswith(f"{FIXED}/")]:
        log.warning("warning: this model has no place for %s", _listed(unused))
    _warn_of_other_inputs(source, dataset)
    return unflatten_dict(new, sep="/")


def _with_known_words(
    table: np.ndarray, words: tuple[str, ...], old_table: np.ndarray, old_words: tuple[str, ...]
) -> np.ndarray:
    _, rows, old_rows = np.intersect1d(words, old_words, return_indices=True)
    table = table.copy()
    table[rows] = old_table[old_rows]
    known, count = np.sum(rows > UNKNOWN), len(words) - UNKNOWN - 1
    log.info("That run knows %d of this set's %d words; any others start at random.", known, count)
    return table


def _warn_of_other_inputs(source: SourceRun, dataset: Dataset) -> None:
    """Inputs of another kind can have the same width."""
    record, lexicon = source.record, dataset.lexicon
    there = record["text_dim"] is None, bool(source.words), record.get("text_encoder_digest")
    here = lexicon.vectors is None, bool(lexicon.words), lexicon.encoder
    if there != here:
        log.warning("warning: %s read its sentences in another way than this run", source.place)
    elif source.vectors is not None:
        _warn_of_other_vectors(source, lexicon)
    extractor = source.extractor
    if extractor and extractor.digest != (dataset.extractor and dataset.extractor.digest):
        log.warning("warning: %s was trained on features of %s", source.place, extractor)


def _warn_of_other_vectors(source: SourceRun, lexicon: Lexicon) -> None:
    assert source.vectors is not None and lexicon.vectors is not None
    _, rows, old_rows = np.intersect1d(lexicon.words, source.words, return_indices=True)
    ours, theirs = lexicon.vectors[rows[rows > UNKNOWN]], source.vectors[old_rows[rows > UNKNOWN]]
    if not len(ours):
        log.warning(
            "warning: %s has none of this set's words, so its word vectors may be others",
            source.place,
        )
    elif ours.shape == theirs.shape:  # Another width is named with the weights that it leaves out.
        gaps, lengths = np.linalg.norm([ours - theirs, theirs], axis=-1)
        if other := np.sum(gaps > ROUNDING * lengths):
            log.warning(
                f"warning: {source.place} was trained with other word vectors, for {other:,} of "
                f"the {len(ours):,} words that both runs have. What it learned of words does not "
                "fit these; give its file as data.word_vectors"
            )


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - NAMED} more" if len(names) > NAMED else ""
    return ", ".join(names[:NAMED]) + more
