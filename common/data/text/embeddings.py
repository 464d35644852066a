"""Queries whose tokens each have their own vector, from files or from a pretrained encoder."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import tqdm
from jaxtyping import Float, Int

from common.data import cache
from common.data.faults import Faults, brief
from common.data.features import arrays
from common.data.features.stores import array_files
from common.data.ids import composed
from common.data.text.words import RESERVED, fold, padded
from common.data.types import Example, Lexicon
from common.errors import InputError
from common.messages import log

if TYPE_CHECKING:
    from common.pretrained.encoders import SentenceEncoder

TEXT_FEATURE_NAMES = ("last_hidden_state", "token", "features")
SENTENCE_VECTOR = "pooler_output"


def sentence_vectors(
    tokens: Int[np.ndarray, "queries words"], lexicon: Lexicon
) -> Float[np.ndarray, "queries dim"]:
    """In a shared space: a query's first token or, with word vectors, the sum of its words'."""
    assert lexicon.vectors is not None
    return lexicon.vectors[tokens].sum(axis=1) if lexicon.words else lexicon.vectors[tokens[:, 0]]


def from_files(
    paths: Sequence[Path], max_words: int, dim: int, pooled: bool = False
) -> tuple[Int[np.ndarray, "queries words"], Lexicon]:
    """Tokens and their lexicon, from one file of precomputed features for each query.

    With `pooled`, a query's first token is the vector of the whole sentence.
    """
    lengths: list[int] = []
    vectors = np.concatenate(list(feature_rows(_read_features(paths, pooled), max_words, lengths)))
    arrays.check_trained_width(paths[0], vectors.shape[1], dim)
    return feature_tokens(lengths, max_words), Lexicon((), vectors)


def cached_from_files(
    folder: Path,
    examples: Sequence[Example],
    max_words: int,
    cache_folder: Path,
    pooled: bool = False,
) -> tuple[Int[np.ndarray, "examples words"], Lexicon, str]:
    return cached_from_paths(feature_files(folder, examples), max_words, cache_folder, pooled)


def cached_from_paths(
    paths: Sequence[Path], max_words: int, cache_folder: Path, pooled: bool = False
) -> tuple[Int[np.ndarray, "examples words"], Lexicon, str]:
    """`from_files` for a whole set, memory-mapped, with a hash of the vectors."""

    def build(entry: Path) -> None:
        lengths: list[int] = []
        cache.write_rows(entry, feature_rows(_read_features(paths, pooled), max_words, lengths))
        np.save(entry / "lengths.npy", lengths)

    def read(entry: Path) -> tuple[np.ndarray, Lexicon, str]:
        vectors, digest = cache.map_rows(entry)
        tokens = feature_tokens(np.load(entry / "lengths.npy").tolist(), max_words)
        return tokens, Lexicon((), vectors), digest

    settings = (max_words, SENTENCE_VECTOR) if pooled else max_words
    return cache.cached(cache_folder, "text", settings, paths, build, read)


def feature_files(
    folder: Path, examples: Sequence[Example], taken: dict[int | str, str] | None = None
) -> list[Path]:
    """Lighthouse names a query's file qid<QID>.npz, and for TACoS <QID>.npz.

    `taken` has the query of each qid that has named a file of this folder, and gains these.
    """
    files = {name.rpartition(".")[0]: name for name in array_files(folder)}
    files = {composed(stem): name for stem, name in files.items()} | files
    queries = dict(taken or {})
    paths = []
    with Faults() as faults:
        for example in examples:
            qid = example.qid
            stems = f"qid{qid}", str(qid)
            found = [files[stem] for stem in (*stems, *map(composed, stems)) if stem in files]
            if queries.setdefault(qid, example.query) != example.query:
                faults.add(
                    f"{folder}: qid {brief(qid)} is repeated in two splits with different queries, "
                    "so it cannot name a file of text features"
                )
            elif found:
                paths.append(folder / found[0])
            else:
                faults.add(f"{folder}: the text features {brief(f'qid{qid}.npz')} are missing")
    if taken is not None:
        taken |= queries
    return paths


def from_encoder(
    encoder: "SentenceEncoder", queries: Sequence[str], max_words: int
) -> tuple[Int[np.ndarray, "queries words"], Lexicon]:
    """Each query's first token is its sentence embedding, and the others are its token states."""
    sentences, which = _distinct(queries, encoder.settings.cased)
    lengths: list[int] = []
    vectors = np.concatenate(list(feature_rows(encoder.encode(sentences), max_words, lengths)))
    return feature_tokens(lengths, max_words)[which], Lexicon((), vectors, encoder.digest)


def cached_from_encoder(
    name: str, queries: Sequence[str], max_words: int, cache_folder: Path, is_plain: bool = False
) -> tuple[Int[np.ndarray, "queries words"], Lexicon, str]:
    """`from_encoder` for a whole set, memory-mapped, with a hash that stands for the vectors.

    The hash is of the model and the sentences, as the vectors' last bits vary between machines.
    `is_plain` reads any model as earlier releases did: in lower case, and pooled by the mean.
    """
    from common.pretrained import encoders, model_files, text_settings  # Only this needs JAX.

    model = model_files.find(name)
    settings = text_settings.PLAIN if is_plain else text_settings.read(model)
    sentences, which = _distinct(queries, settings.cased)

    def build(entry: Path) -> None:
        encoder = encoders.SentenceEncoder(model, settings)
        log.info(f"Encoding {len(sentences):,} distinct sentences with {name}.")
        lengths: list[int] = []
        rows = encoder.encode(sentences)
        shown = tqdm.tqdm(rows, "text", len(sentences), unit="sentence", delay=3, disable=None)
        cache.write_rows(entry, feature_rows(shown, max_words, lengths))
        about = {"lengths": lengths, "encoder": encoder.digest}
        (entry / "about.json").write_text(json.dumps(about))

    def read(entry: Path) -> tuple[np.ndarray, Lexicon, str]:
        about = json.loads((entry / "about.json").read_text())
        lexicon = Lexicon((), cache.map_rows(entry)[0], about["encoder"])
        tokens = feature_tokens(about["lengths"], max_words)[which]
        return tokens, lexicon, cache.digest(lexicon.encoder, sentences)

    recipe = (sentences, max_words, settings) if settings.suffix else (sentences, max_words)
    return cache.cached(cache_folder, "encoded", recipe, model.files, build, read)


def feature_rows(
    matrices: Iterable[Float[np.ndarray, "_ dim"]], max_words: int, lengths: list[int]
) -> Iterator[Float[np.ndarray, "_ dim"]]:
    """The reserved rows, then each query's. Each query's length before cutting joins `lengths`."""
    for matrix in matrices:
        if not lengths:
            yield np.zeros((len(RESERVED), matrix.shape[1]), np.float32)
        lengths.append(len(matrix))
        yield matrix[:max_words].astype(np.float32)


def feature_tokens(lengths: Sequence[int], max_words: int) -> Int[np.ndarray, "queries words"]:
    """Each query's rows among `feature_rows`."""
    starts = np.cumsum([len(RESERVED), *np.minimum(lengths, max_words)])[:-1]
    rows = [range(start, start + length) for start, length in zip(starts, lengths, strict=True)]
    return padded(rows, max_words)


def _read_features(paths: Sequence[Path], pooled: bool) -> Iterator[Float[np.ndarray, "_ dim"]]:
    shapes: dict[str, tuple[int, ...]] = {}
    with Faults() as faults:
        for path in paths:
            with faults.at(path):
                matrix = _with_sentence(path) if pooled else _matrix(path, TEXT_FEATURE_NAMES)
                shapes[str(path)] = matrix.shape
                yield matrix
        arrays.check_shapes(shapes, faults)


def _matrix(path: Path, names: Sequence[str]) -> Float[np.ndarray, "_ dim"]:
    return arrays.checked_matrix(np.atleast_2d(arrays.load_array(path, names)))


def _with_sentence(path: Path) -> Float[np.ndarray, "_ dim"]:
    """The sentence's vector, and then its tokens if they are as wide, at their usual length."""
    sentence = _matrix(path, (SENTENCE_VECTOR,)).astype(np.float32)
    if len(sentence) > 1:
        raise InputError(
            f"has {len(sentence)} rows and no {SENTENCE_VECTOR}, the one vector of the sentence "
            "that data.shared_space needs"
        )
    tokens = _matrix(path, (*TEXT_FEATURE_NAMES, SENTENCE_VECTOR)).astype(np.float32)
    if tokens.shape[1] != sentence.shape[1]:
        return sentence
    scale = np.linalg.norm(tokens, axis=1).mean() / max(float(np.linalg.norm(sentence)), 1e-12)
    return np.concatenate([np.float32(scale or 1) * sentence, tokens])


def _distinct(queries: Sequence[str], cased: bool) -> tuple[list[str], list[int]]:
    """The sentences that differ in more than spacing or an unread case, and each query's own.

    Short ones come first, so that a batch needs little padding.
    """
    plain = [" ".join((composed if cased else fold)(query).split()) for query in queries]
    sentences = sorted(set(plain), key=lambda sentence: (len(sentence), sentence))
    places = {sentence: place for place, sentence in enumerate(sentences)}
    return sentences, [places[sentence] for sentence in plain]
