"""Answering queries about a video with a trained work directory."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from common import devices, experiment, results, workdir
from common.config import overridden
from common.data import encoded, features, text
from common.data.types import UNKNOWN, Dataset, Example, Split
from common.data.words import checked_query
from common.errors import InputError
from common.feed import Feed
from common.messages import log
from common.pretrained import published
from common.pretrained.sentences import SentenceEncoder
from common.run import Method


def predict(
    method: Method,
    folder: str | os.PathLike,
    features_file: Path,
    duration: float,
    queries: Sequence[str],
    query_features: Sequence[Path] = (),
    overrides: Mapping[str, Any] | None = None,
) -> list[str]:
    """A line of the prediction format for each query. CCL reads the queries as one paragraph."""
    if not 0 < duration < np.inf:
        raise InputError(f"--duration is {duration}, and must be the video's length in seconds")
    record, config, weights, _ = experiment.open_run(method, Path(folder), overrides or {})
    clips = features.read_clips(features_file, config.data.num_clips, record["feature_dim"])
    lexicon = workdir.read_lexicon(Path(folder), record)
    if config.data.text_encoder:
        encoder = SentenceEncoder(published.find(config.data.text_encoder))
        workdir.check_text_encoder(record, config.data.text_encoder, encoder.digest)
        checked = list(map(checked_query, queries))
        tokens, lexicon = encoded.encode_queries(encoder, checked, config.data.max_words)
    elif lexicon is None:
        if len(query_features) != len(queries):
            raise InputError(
                "this run was trained on precomputed text features, so each --query needs a "
                "--query_features file from the same encoder"
            )
        tokens, lexicon = text.encode_text_features(
            query_features, config.data.max_words, record["text_dim"]
        )
    elif query_features:
        raise InputError("this run was trained on words, so it cannot use --query_features")
    else:
        lexicon = text.with_new_words(lexicon, queries, config.data)
        tokens = text.encode_queries(queries, lexicon, config.data.max_words)
        if unknown := np.sum(tokens == UNKNOWN):
            log.warning("warning: the model does not know %d of the queries' words", unknown)
    vid = features_file.stem
    examples = tuple(Example(qid, vid, query, duration) for qid, query in enumerate(queries))
    split = Split(examples, np.zeros(len(examples), np.int32), tokens)
    dataset = Dataset({"test": split}, clips[None], lexicon, fingerprint="")
    feed = Feed(dataset, devices.Sharded(tuple(jax.local_devices()[:1])))
    config = overridden(config, {"train.batch_size": min(config.train.batch_size, len(queries))})
    return results.lines(method.locate(config, weights[-1], split, feed), examples)
