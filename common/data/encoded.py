"""Turns queries into tokens that are the rows of a pretrained text encoder's output."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tqdm
from jaxtyping import Int

from common.data import cache
from common.data.text import feature_rows, feature_tokens
from common.data.types import Lexicon
from common.data.words import fold
from common.messages import log
from common.pretrained import published
from common.pretrained.sentences import SentenceEncoder


def encode_queries(
    encoder: SentenceEncoder, queries: Sequence[str], max_words: int
) -> tuple[Int[np.ndarray, "queries words"], Lexicon]:
    """Each query's first token is its sentence embedding, and the others are its token states."""
    sentences, which = _distinct(queries)
    lengths: list[int] = []
    vectors = np.concatenate(list(feature_rows(encoder.encode(sentences), max_words, lengths)))
    return feature_tokens(lengths, max_words)[which], Lexicon((), vectors, encoder.digest)


def cached_queries(
    name: str, queries: Sequence[str], max_words: int, cache_folder: Path
) -> tuple[Int[np.ndarray, "queries words"], Lexicon, str]:
    """`encode_queries` for a whole set, memory-mapped, with a hash that stands for the vectors.

    The hash is of the model and the sentences, as the vectors' last bits vary between machines.
    """
    model = published.find(name)
    sentences, which = _distinct(queries)

    def build(entry: Path) -> None:
        encoder = SentenceEncoder(model)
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

    return cache.cached(cache_folder, "encoded", (sentences, max_words), model.files, build, read)


def _distinct(queries: Sequence[str]) -> tuple[list[str], list[int]]:
    """The sentences that differ in more than case and spacing, and which one each query is.

    Short ones come first, so that a batch needs little padding.
    """
    plain = [" ".join(fold(query).split()) for query in queries]
    sentences = sorted(set(plain), key=lambda sentence: (len(sentence), sentence))
    places = {sentence: place for place, sentence in enumerate(sentences)}
    return sentences, [places[sentence] for sentence in plain]
