"""The labels that CCL may train on. Nothing after this module sees a hidden one."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from ml_collections import ConfigDict

from ccl_jax.config import Source
from common import spans
from common.batching import sampling
from common.batching.labels import Visible
from common.batching.paragraphs import Paragraphs
from common.data.faults import Faults, brief
from common.data.load import quietly
from common.data.types import Dataset, Example, durations
from common.errors import InputError
from common.messages import log
from common.scoring import matching
from common.scoring.predictions import read_predictions


class Spans(NamedTuple):
    fraction: Float[np.ndarray, "examples 2"]
    source: Int[np.ndarray, "examples"]


def _shuffled_videos(examples: Sequence[Example], seed: int) -> list[str]:
    vids = sorted({example.vid for example in examples})
    return [vids[n] for n in sampling.stream(seed, "labelled videos").permutation(len(vids))]


def labelled_videos(examples: Sequence[Example], share: float, seed: int) -> set[str]:
    """At least one video. With one seed, a larger share holds every video of a smaller one."""
    vids = _shuffled_videos(examples, seed)
    return set(vids[: max(1, round(share * len(vids)))])


def visible_spans(examples: Sequence[Example], share: float, seed: int) -> Spans:
    """The first window of each example in a labelled video.

    A row whose span was dropped as reversed or empty is context for its paragraph, but does not
    count as unlabelled data: a few such rows must not fill half of every batch.
    """
    labelled = labelled_videos(examples, share, seed)
    seconds, source = np.zeros((len(examples), 2)), np.full(len(examples), Source.NONE, np.int32)
    for row, example in enumerate(examples):
        if example.vid in labelled and example.windows:
            seconds[row], source[row] = example.windows[0], Source.TRUTH
        elif example.vid in labelled and example.span_dropped:
            source[row] = Source.FLAWED
    duration = durations(examples)[:, None]
    return Spans(spans.seconds_to_fraction(seconds, duration).astype(np.float32), source)


def visible_points(
    examples: Sequence[Example], share: float, seed: int, noise: float = 0.0
) -> Float[np.ndarray, "examples"]:
    """Fractions, or NaN. The videos come from the other end of the draw of the labelled ones."""
    vids = _shuffled_videos(examples, seed)
    pointed = set(vids[round((1 - share) * len(vids)) :])
    visible = [example.vid in pointed for example in examples]
    return np.where(visible, sampling.training_points(examples, seed, noise), np.nan)


def visible(config: ConfigDict, dataset: Dataset) -> Visible:
    """For the losses that a recipe adds. Saliency would give a hidden span away."""
    examples, data = dataset.splits["train"].examples, config.data
    labelled = labelled_videos(examples, data.labelled_share, config.seed)
    has_spans = np.array([example.vid in labelled for example in examples])
    has_points = ~np.isnan(visible_points(examples, data.point_share, config.seed))
    return {"spans": has_spans, "saliency": has_spans, "points": has_points}


def with_given_spans(known: Spans, examples: Sequence[Example], path: str) -> Spans:
    """`known`, where each sentence with no span has its first window in a prediction file."""
    with quietly():  # `check_data` has told of the file.
        return _with_given_spans(known, examples, path)


def _with_given_spans(known: Spans, examples: Sequence[Example], path: str) -> Spans:
    if not path:
        return known
    predictions = read_predictions(file := Path(path).expanduser())
    if not predictions:
        raise InputError(f"data.pseudo_labels: {path} has no predictions")
    match = matching.match_predictions(predictions, examples)
    matching.warn_of_doubts(file, match)
    answered = {line.where: example for example, line in match.pairs}
    for _, line in match.other_video:
        del answered[line.where]
    rows = {example.qid: row for row, example in enumerate(examples)}
    fraction, source = known.fraction.copy(), known.source.copy()
    with Faults() as faults:
        for qid, prediction in predictions.items():
            with faults.at(prediction.where):
                if not (example := answered.get(prediction.where)):
                    name = f"qid {brief(qid)}" if match.has_qids else brief(prediction.query)
                    raise InputError(f"{name} is not a training sentence of that video")
                if prediction.windows and source[row := rows[example.qid]] == Source.NONE:
                    span = np.array(prediction.windows[0])
                    fraction[row] = spans.seconds_to_fraction(span, example.duration)
                    source[row] = Source.HIGH
                    if fraction[row, 0] >= fraction[row, 1]:
                        raise InputError(f"the window {span.tolist()} covers none of the video")
    return Spans(fraction, source)


def check_data(config: ConfigDict, dataset: Dataset) -> None:
    """Refuses data with no span to train on, and says which labels will be used."""
    for split in dataset.splits.values():
        Paragraphs.of(split)  # Refuses one that is too long, before training.
    train, data = dataset.splits["train"], config.data
    known = visible_spans(train.examples, data.labelled_share, config.seed)
    _with_given_spans(known, train.examples, data.pseudo_labels)
    paragraphs = Paragraphs.of(train)
    labelled = paragraphs.spread(known.source == Source.TRUTH).any(axis=1).sum()
    unlabelled = paragraphs.spread(known.source == Source.NONE).any(axis=1).sum()
    if not labelled:
        share = data.labelled_share
        among = f" among the videos that data.labelled_share={share} uses" if share < 1 else ""
        raise InputError(
            f"no training row in {data.root} has a span{among}; training needs some. "
            "cotel train --config=configs/custom.py trains on points alone"
        )
    log.info(
        "Training paragraphs: %d with spans, %d with unlabelled sentences.", labelled, unlabelled
    )
    used = ~np.isnan(visible_points(train.examples, data.point_share, config.seed))
    used &= known.source != Source.TRUTH
    only_a_point = np.array([e.point is not None and not e.windows for e in train.examples])
    if used.any() or only_a_point.any():
        log.info(
            "Points: %d are used, and %d rows with only a point are not. With recipe=best, "
            "data.point_share=1 uses all.",
            used.sum(),
            np.sum(only_a_point & ~used),
        )
