"""Reads new queries in the way that a trained run read its own, or as one vector each."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from ml_collections import ConfigDict

from common.data.faults import Faults
from common.data.features import arrays
from common.data.text import embeddings, words
from common.data.text.embeddings import sentence_vectors as sentence_vectors
from common.data.text.words import checked_query, fold
from common.data.types import UNKNOWN, Lexicon
from common.errors import InputError
from common.messages import log
from common.pretrained import model_files, text_settings
from common.pretrained.encoders import SentenceEncoder
from common.runs import origins, workdir


def check_queries(queries: Sequence[str]) -> None:
    if isinstance(queries, str) or not len(queries):
        raise InputError("the queries must be a list of at least one sentence")
    with Faults() as faults:
        for number, query in enumerate(queries, 1):
            with faults.at(f"query {number}"):
                if re.search("[\ud800-\udfff]", checked_query(query)):
                    raise InputError("the query is not UTF-8 text")


def encode_vectors(
    encoder: SentenceEncoder, queries: Sequence[str]
) -> Float[np.ndarray, "queries dim"]:
    """Each sentence's embedding, whatever its case and spacing, as in training."""
    plain = [" ".join(fold(query).split()) for query in queries]
    return np.array([tokens[0] for tokens in encoder.encode(plain)])


def read_vectors(paths: Sequence[Path], count: int) -> Float[np.ndarray, "queries dim"]:
    """From a file for each of `count` queries: its `pooler_output`, or its only vector."""
    if len(paths) != count:
        raise InputError("give a --query_features file for each --query, or for none")
    vectors = {}
    with Faults() as faults:
        for path in paths:
            with faults.at(path):
                array = np.atleast_2d(arrays.load_array(path, [embeddings.SENTENCE_VECTOR]))
                matrix = arrays.checked_matrix(array)
                if len(matrix) > 1:
                    raise InputError(f"has {len(matrix)} vectors, and not the sentence's one")
                vectors[str(path)] = matrix[0]
        arrays.check_widths({path: len(x) for path, x in vectors.items()}, faults)
    return np.array([vectors[str(path)] for path in paths])


class QueryReader:
    """Holds a run's vocabulary or its text encoder.

    `lexicons` stand in for the files in `folder`: the run's own, and that with any more words.
    """

    def __init__(
        self,
        folder: Path | str,
        record: dict[str, Any],
        data: ConfigDict,
        lexicons: tuple[Lexicon | None, Lexicon | None] | None = None,
    ) -> None:
        self._data, self._text_dim = data, record["text_dim"]
        self._trained, self._widened = lexicons or [workdir.read_lexicon(Path(folder), record)] * 2
        self.vocabulary_size = len(self._trained.words) if self._trained else 0
        self.encoder_name = name = data.text_encoder
        self.encoder = None
        if name:
            model = model_files.find(name)
            is_plain = record.get("text_encoder_digest") == model.digest()  # It has no suffix.
            self.encoder = SentenceEncoder(model, text_settings.PLAIN if is_plain else None)
        origins.check_text_encoder(record, name, self.encoder.digest if self.encoder else None)

    def read(
        self, queries: Sequence[str], feature_files: Sequence[Path] = ()
    ) -> tuple[Int[np.ndarray, "queries words"], Lexicon]:
        """Tokens padded to `data.max_words`, so that no query has a shape of its own."""
        check_queries(queries)
        most = self._data.max_words
        self.check_files(len(queries), feature_files)
        if self.encoder:
            tokens, lexicon = embeddings.from_encoder(self.encoder, queries, most)
        elif self._trained:
            tokens, lexicon = self._look_up(queries)
        else:
            pooled = bool(self._data.get("shared_space"))  # Release 0.1's configs lack it.
            tokens, lexicon = embeddings.from_files(feature_files, most, self._text_dim, pooled)
        return np.pad(tokens, ((0, 0), (0, most - tokens.shape[1]))), lexicon

    def check_files(self, queries: int, feature_files: Sequence[Path]) -> None:
        reads_words = self.encoder or self._trained
        if feature_files and reads_words:
            raise InputError("this run was trained on words, so it cannot use --query_features")
        if not reads_words and len(feature_files) != queries:
            raise InputError(
                "this run was trained on precomputed text features, so each --query needs a "
                "--query_features file from the same encoder"
            )

    def _look_up(self, queries: Sequence[str]) -> tuple[Int[np.ndarray, "queries _"], Lexicon]:
        assert self._trained and self._widened
        self._widened = words.with_new_words(self._widened, queries, self._data)
        tokens = words.encode_queries(queries, self._widened, self._data.max_words)
        if unknown := np.sum(tokens == UNKNOWN):
            log.warning("warning: the model does not know %d of the queries' words", unknown)
        # A model is compiled for its number of words, and reads given vectors without them.
        return tokens, Lexicon(self._trained.words, self._widened.vectors)
