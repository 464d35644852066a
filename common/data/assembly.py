"""From a source's examples to a `Dataset`: their clips, their tokens and the fingerprint."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict

from common.data import cache, sections
from common.data.features import arrays
from common.data.sources import Source
from common.data.text import embeddings, words
from common.data.types import RATINGS, UNKNOWN, Dataset, Example, Lexicon, Split
from common.errors import InputError
from common.messages import log

FEATURES = "features"  # A part of the fingerprint.


def assemble(
    data: ConfigDict,
    source: Source,
    lexicon: Lexicon | None,
    feature_dim: int | None,
    clip_seconds: float = 0.0,
) -> Dataset:
    """Gives each example its video's row and its tokens, and the whole its fingerprint."""
    videos = source.stack(source.splits, feature_dim)
    tokens, lexicon, vectors_digest = _encode(data, source, lexicon)
    rows = {vid: row for row, vid in enumerate(videos.vids)}
    built = {
        name: Split(tuple(split), np.array([rows[e.vid] for e in split], np.int32), tokens[name])
        for name, split in source.splits.items()
    }
    if lexicon.words and not source.word_vectors:
        _report_unknown(built)
    features = cache.digest([videos.clips.shape, videos.digest])[:16]
    fingerprint, parts = _fingerprint(built, features, lexicon, vectors_digest)
    whole = Dataset(built, videos.clips, lexicon, fingerprint, parts, videos.extractor, videos.rows)
    if not data.own_rate:
        return whole
    return sections.with_sections(whole, clip_seconds or data.clip_seconds, videos.cutter)


def with_words(dataset: Dataset, lexicon: Lexicon, max_words: int) -> Dataset:
    """The same set, with the tokens of another lexicon of words."""
    examples = {name: split.examples for name, split in dataset.splits.items()}
    encoded = words.encode_queries(queries_of(examples), lexicon, max_words)
    tokens = _by_split(encoded, examples)
    splits = {name: Split(x.examples, x.video, tokens[name]) for name, x in dataset.splits.items()}
    _report_unknown(splits)
    features = dataset.parts.get(FEATURES, dataset.fingerprint)
    fingerprint, parts = _fingerprint(splits, features, lexicon, _vectors_digest(lexicon))
    further = {name: with_words(x, lexicon, max_words) for name, x in dataset.further_tests.items()}
    return dataclasses.replace(
        dataset,
        splits=splits,
        lexicon=lexicon,
        fingerprint=fingerprint,
        parts=parts,
        further_tests=further,
    )


def queries_of(splits: Mapping[str, Sequence[Example]]) -> list[str]:
    return [example.query for split in splits.values() for example in split]


def _encode(
    data: ConfigDict, source: Source, lexicon: Lexicon | None
) -> tuple[dict[str, Int[np.ndarray, "_ words"]], Lexicon, str]:
    """Each split's tokens, their lexicon, and a hash of its vectors."""
    max_words, cache_folder = data.max_words, cache.cache_folder(data.cache_dir)
    splits, queries = source.splits, queries_of(source.splits)
    if lexicon and lexicon.words and (source.text_files or data.text_encoder):
        field = "text_encoder" if data.text_encoder else "text_features"
        raise InputError(f"data.{field} is set, but the checkpoint was trained on words")
    if source.text_files:
        paths = source.text_files([example for split in splits.values() for example in split])
        encoded = embeddings.cached_from_paths(paths, max_words, cache_folder, data.shared_space)
    elif data.text_encoder:
        encoded = embeddings.cached_from_encoder(
            data.text_encoder, queries, max_words, cache_folder, data.get("plain_text", False)
        )
    else:
        if source.word_vectors:
            lexicon = words.glove_lexicon(source.word_vectors, queries, max_words, cache_folder)
        learned_from = queries[: len(splits["train"])] if "train" in splits else queries
        lexicon = lexicon or words.learned_lexicon(learned_from, max_words)
        tokens = words.encode_queries(queries, lexicon, max_words)
        encoded = tokens, lexicon, _vectors_digest(lexicon)
    return _by_split(encoded[0], splits), *encoded[1:]


def _by_split(
    tokens: Int[np.ndarray, "examples words"], splits: Mapping[str, Sequence[Example]]
) -> dict[str, Int[np.ndarray, "_ words"]]:
    edges = np.cumsum([len(split) for split in splits.values()])[:-1]
    return dict(zip(splits, np.split(tokens, edges), strict=True))


def _vectors_digest(lexicon: Lexicon) -> str:
    return "" if lexicon.vectors is None else cache.array_digest(lexicon.vectors)


def _report_unknown(splits: dict[str, Split]) -> None:
    shares = [
        f"{np.sum(split.tokens == UNKNOWN):,} of {np.count_nonzero(split.tokens):,} in {name}"
        for name, split in splits.items()
        if UNKNOWN in split.tokens
    ]
    if shares:
        log.info(f"Words that the model does not know: {', '.join(shares)}.")


def _fingerprint(
    splits: Mapping[str, Split], features: str, lexicon: Lexicon, vectors_digest: str
) -> tuple[str, dict[str, str]]:
    """With its parts. Data without later points or columns has the one that it always had."""

    def digest(content: object) -> str:
        return cache.digest(content)[:16]

    parts = {f"{name} annotations": digest(_labels(split)) for name, split in splits.items()}
    parts[FEATURES] = features
    parts["words or their vectors"] = digest([lexicon.words, vectors_digest])
    for name, split in splits.items():
        if any(later := [example.later_points for example in split.examples]):
            parts[f"{name} points"] = digest(later)
    train = splits["train"].examples if "train" in splits else ()
    if any(columns := [example.columns for example in train]):
        parts["columns"] = digest(columns)
    ratings = [example.ratings for example in train]
    return digest(parts), parts | ({RATINGS: digest(ratings)} if any(ratings) else {})


def _labels(split: Split) -> list[object]:
    """The tokens stand for the queries, so letter case and spacing do not count."""
    labels = [
        (e.qid, e.vid, e.duration, e.windows, e.point, e.paragraph_id, e.span_dropped)
        for e in split.examples
    ]
    return [labels, cache.array_digest(split.tokens)]


def with_further_tests(
    dataset: Dataset,
    data: ConfigDict,
    further: Mapping[str, Source],
    trained: Lexicon | None,
    guard: Callable[[str], contextlib.AbstractContextManager],
) -> Dataset:
    """Each further split is read as a model that was trained on `dataset` reads new data.

    `guard` goes around the reading of each, and may turn its faults into a warning.
    """
    if not further:
        return dataset
    lexicon = dataset.lexicon if dataset.lexicon.words else None
    if lexicon and lexicon.vectors is not None:
        # One pass over the file of word vectors serves all the splits.
        queries = [query for source in further.values() for query in queries_of(source.splits)]
        known = trained.further if trained and trained.further else lexicon
        lexicon = words.with_new_words(known, queries, data, dataset.word_vectors)
    sets = {}
    for name, source in further.items():
        with guard(name):
            source = dataclasses.replace(source, word_vectors=None)
            own = assemble(data, source, lexicon, dataset.clips.shape[2], dataset.clip_seconds)
            _check_alike(own, dataset)
            sets[name] = dataclasses.replace(own, id_prefix=source.id_prefix)
    wider = lexicon if lexicon and lexicon.words != dataset.lexicon.words else None
    return dataclasses.replace(
        dataset, further_tests=sets, lexicon=dataclasses.replace(dataset.lexicon, further=wider)
    )


def _check_alike(further: Dataset, trained: Dataset) -> None:
    if trained.lexicon.vectors is not None:
        assert further.lexicon.vectors is not None
        width = further.lexicon.vectors.shape[1]
        arrays.check_trained_width("its text", width, trained.lexicon.vectors.shape[1])
    ours, theirs = further.extractor, trained.extractor
    if ours and theirs and (ours.digest, ours.fps) != (theirs.digest, theirs.fps):
        raise InputError(f"its features are of {ours}, not {theirs}")
