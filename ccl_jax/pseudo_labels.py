"""Pseudo labels from the final teacher, grouped by their context consistency."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ccl_jax.decoding import length_groups
from ccl_jax.labels import Source, Spans
from ccl_jax.model import Ccl, make_model, sentence_mask
from ccl_jax.removal import draw_views
from common import spans
from common.batching import sampling
from common.batching.feed import Rows, Tables, in_batches, look_up
from common.batching.paragraphs import Paragraphs
from common.data.types import Split
from common.messages import log
from common.nn.numerics import masked_mean
from common.nn.weights import Params, apply
from common.runtime import files, hosts
from common.training import prediction
from common.training.objective import Hyper
from common.training.run import Run

FILE = "pseudo_labels.jsonl"
QUERIES_AT_ONCE = 1024  # For each paragraph: all the views of one with up to 32 sentences.


def context_consistency(
    whole: Float[Array, "batch sentences 2"],
    in_views: Float[Array, "batch views sentences 2"],
    views: Bool[Array, "batch views sentences"],
) -> Float[Array, "batch"]:
    """Eq. 6: a view's mean IoU with the whole paragraph's spans, averaged over the views."""
    each_view = masked_mean(spans.iou(in_views, whole[:, None]), views, axis=2)
    return masked_mean(each_view, views.any(axis=2), axis=1)


def label_rows(
    model: Ccl, params: Params, hyper: Hyper, tables: Tables, rows: Rows
) -> tuple[Float[Array, "batch sentences 2"], Float[Array, "batch"]]:
    """The spans and their consistency. The video and sentences are encoded once for all views."""
    inputs, views = look_up(tables, rows), rows["views"]
    encoded = apply(model, params, inputs, None, method="read")

    def decode(present: Bool[Array, "batch sentences"]) -> Float[Array, "batch sentences 2"]:
        return apply(model, params, encoded, present, method="decode").spans_fraction.clip(0, 1)

    present = jnp.concatenate([sentence_mask(inputs)[None], views.swapaxes(0, 1)])
    together = max(1, min(len(present), QUERIES_AT_ONCE // views.shape[2]))
    found = jax.lax.map(decode, present, batch_size=together)
    return found[0], context_consistency(found[0], found[1:].swapaxes(0, 1), views)


def consistency_groups(
    consistency: Float[np.ndarray, "n"], mid_from: float, high_from: float
) -> Int[np.ndarray, "n"]:
    """A lone sentence has no views. Its consistency is NaN, and it counts as mid."""
    groups = [consistency >= high_from, consistency < mid_from]
    return np.select(groups, [Source.HIGH, Source.LOW], Source.MID).astype(np.int32)


def guess_spans(
    run: Run, teacher: Params, unlabelled: Paragraphs, known: Spans, model: Ccl
) -> tuple[Float[np.ndarray, "examples 2"], Float[np.ndarray, "examples"]]:
    """The known spans with the teacher's for `unlabelled`, and each one's consistency."""
    config, split = run.config, unlabelled.split
    rng = sampling.stream(config.seed, "views")
    fraction, consistency = known.fraction.copy(), np.zeros(len(split.examples))
    for alike, size in length_groups(config, unlabelled, run.feed):
        rows = {**alike.rows(), "views": draw_views(rng, alike.present)}
        found, agreement = prediction.map_rows(
            label_rows, model, teacher, {}, run.feed, in_batches(rows, size)
        )
        agreement = np.where(alike.present.sum(axis=1) > 1, agreement, np.nan)
        paragraph, place = np.nonzero(alike.present)
        fraction[alike.row[paragraph, place]] = found[paragraph, place]
        consistency[alike.row[paragraph, place]] = agreement[paragraph]
    return fraction, consistency


def add_pseudo_labels(
    run: Run, teacher: Params, unlabelled: Paragraphs, known: Spans, model: Ccl | None = None
) -> Spans:
    """`known`, with the teacher's span for each sentence that has none. Also writes `FILE`."""
    config, split = run.config, unlabelled.split
    model = model or make_model(config, len(run.dataset.lexicon.words), run.feed.layout.devices)
    fraction, consistency = guess_spans(run, teacher, unlabelled, known, model)
    groups = consistency_groups(consistency, config.stage2.mid_from, config.stage2.high_from)
    guessed = known.source == Source.NONE
    labels = Spans(
        np.where(guessed[:, None], fraction, known.fraction),
        np.where(guessed, groups, known.source),
    )
    counts = [
        np.sum(groups[unlabelled.row[:, 0]] == g) for g in (Source.HIGH, Source.MID, Source.LOW)
    ]
    log.info(
        "Pseudo-labelled paragraphs by consistency: %d high, %d mid, %d low (unused).", *counts
    )
    if hosts.is_lead():
        _write(run.workdir / FILE, split, labels, consistency, np.flatnonzero(guessed))
    return labels


def _write(
    path: Path,
    split: Split,
    labels: Spans,
    consistency: Float[np.ndarray, "examples"],
    rows: Int[np.ndarray, "n"],
) -> None:
    """A line for each sentence, in the prediction format, with its paragraph's consistency."""

    def line(row: int) -> str:
        example, agreement = split.examples[row], float(consistency[row])
        seconds = spans.fraction_to_seconds(labels.fraction[row], example.duration)
        fields = {
            "qid": example.qid,
            "vid": example.vid,
            "query": example.query,
            "pred_relevant_windows": [[round(time, 3) for time in seconds.tolist()]],
            "consistency": None if np.isnan(agreement) else round(agreement, 4),
            "group": Source(labels.source[row]).name.lower(),
        }
        if example.paragraph_id is not None:
            fields["paragraph_id"] = example.paragraph_id
        return json.dumps(fields, ensure_ascii=False)

    files.write_lines(path, map(line, rows))
