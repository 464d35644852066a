"""Picks the vectors of some words out of a GloVe text file, in one pass."""

import contextlib
import json
from collections.abc import Collection
from pathlib import Path

import numpy as np
from jaxtyping import Float

from common.data import cache
from common.data.faults import Faults, brief
from common.data.lines import read_lines
from common.data.words import fold
from common.errors import InputError

_LARGEST = float(np.finfo(np.float32).max)


def read_vectors(
    path: Path, words: Collection[str], cache_folder: Path
) -> tuple[list[str], Float[np.ndarray, "found dim"]]:
    """Those of the words that the file has, sorted, and their vectors."""

    def build(entry: Path) -> None:
        vectors = _scan(path, set(words))
        found = sorted(vectors)
        (entry / "words.json").write_text(json.dumps(found))
        np.save(entry / "vectors.npy", np.stack([vectors[word] for word in found]))

    def read(entry: Path) -> tuple[list[str], np.ndarray]:
        return json.loads((entry / "words.json").read_text()), np.load(entry / "vectors.npy")

    return cache.cached(cache_folder, "words", sorted(words), [path], build, read)


def _scan(path: Path, wanted: set[str]) -> dict[str, np.ndarray]:
    """A word's own line wins; failing that, the first that differs from it only in case."""
    vectors: dict[str, np.ndarray] = {}
    dim, last = 0, (0, "")
    with Faults() as faults:
        for number, line in enumerate(read_lines(path), 1):
            if line.isspace():
                continue
            if not dim:
                fields = line.split()
                if len(fields) == 2 and all(field.isdecimal() for field in fields):
                    continue  # The counts that head a word2vec or fastText file.
                if not (dim := len(fields) - 1):
                    raise InputError(f"{path}, line {number}: expected a word and its numbers")
            last = number, line
            spelling = line[:100].replace("\t", " ").lstrip(" ").partition(" ")[0]
            word = fold(spelling)
            if word in wanted and (word == spelling or word not in vectors):
                with faults.at(f"{path}, line {number}"):
                    if (vector := _vector(line, dim)) is not None:
                        vectors[word] = vector
                    if word == spelling and vector is not None:
                        wanted.remove(word)
                last = 0, ""
        if last[0]:
            with faults.at(f"{path}, line {last[0]}"):
                _vector(last[1], dim)  # An interrupted download ends in the middle of a line.
    if not vectors:
        raise InputError(f"{path}: has none of the queries' words; is it a GloVe text file?")
    return vectors


def _vector(line: str, dim: int) -> Float[np.ndarray, "dim"] | None:
    """None for a line whose word has spaces in it, as a few in glove.840B.300d.txt do."""
    _, *fields = filter(None, line.replace("\t", " ").rstrip().split(" "))
    if len(fields) > dim and not ("." in fields[0] and _is_number(fields[0])):
        return None
    if len(fields) != dim:
        raise InputError(
            f"cut off or malformed: {len(fields)} numbers, where the first line has {dim}"
        )
    with contextlib.suppress(ValueError):
        if (np.abs(vector := np.array(fields, float)) < _LARGEST).all():
            return vector.astype(np.float32)
    bad = next(field for field in fields if not _is_number(field))
    raise InputError(f"{brief(bad)} is not a finite number")


def _is_number(text: str) -> bool:
    try:
        return abs(float(text)) < _LARGEST
    except ValueError:
        return False
