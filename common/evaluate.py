"""Scores a prediction file against an annotation file, and prints one JSON object.

cotel score --predictions=runs/tacos/predictions_test.jsonl --annotations=test.json
"""

import argparse
import json
from pathlib import Path

from common.data.annotations.examples import clipped
from common.data.faults import Faults, brief, each_of
from common.data.types import Example
from common.errors import InputError, reported
from common.messages import log, show_messages
from common.paths import refuse_urls
from common.scoring import matching, metrics, predictions
from common.scoring.metrics import DEFAULT_PROTOCOL, Metrics, Protocol

NAMED = 10


def evaluate(
    predictions_file: Path,
    annotations_file: Path,
    unclipped: bool = False,
    protocol: Protocol = DEFAULT_PROTOCOL,
    allow_missing: bool = False,
    fields: str = "",
    in_seconds: bool = False,
) -> Metrics:
    """R1, R5, mIoU, mAP and any highlight metrics. Both files must have the same queries."""
    refuse_urls({"--predictions": predictions_file, "--annotations": annotations_file})
    protocol = Protocol(protocol.clipped and not unclipped, protocol.strict)
    examples = predictions.read_annotations(annotations_file, clip=False, fields=fields)
    if protocol.clipped:
        examples = _clipped(examples, annotations_file)
    lines = predictions.read_predictions(predictions_file, fields, needs_windows=False)
    match = matching.match_predictions(lines, examples)
    _check(match, predictions_file, annotations_file, allow_missing)
    _, scores = matching.score_match(predictions_file, match, protocol, in_seconds)
    if lacking := [line for e, line in match.pairs if e.ratings and line.saliency is None]:
        first = lacking[0].where.rpartition(", ")[2]
        log.warning(
            f"{predictions_file}: the highlight metrics need a list of numbers as "
            f"pred_saliency_scores. Lines without one: {len(lacking):,}, first at {first}"
        )
    if not matching.has_windows(match) and len(scores) == 1:
        cause = "some lines have no saliency" if lacking else "no row has saliency labels"
        raise InputError(f"{predictions_file} has no pred_relevant_windows, and {cause}")
    return scores | ({"missing": len(match.missing)} if allow_missing else {})


def _clipped(written: list[Example], path: Path) -> list[Example]:
    examples = [clipped(example) for example in written]
    changed = emptied = 0
    for before, after in zip(written, examples, strict=True):
        changed += sum(old != new for old, new in zip(before.points, after.points, strict=True))
        for old, new in zip(before.windows, after.windows, strict=True):
            changed += old != new
            emptied += old[0] < old[1] and new[0] >= new[1]
    if changed:
        lost = f", of which {emptied:,} became empty and cannot be hit" if emptied else ""
        log.warning(
            f"{path}: labels clipped to their video: {changed:,}{lost}. --unclipped scores against "
            "them as written"
        )
    return examples


def _check(
    match: matching.Match, predictions_file: Path, annotations_file: Path, allow_missing: bool
) -> None:
    with Faults() as faults:
        if match.missing and not (allow_missing and match.pairs):
            advice = ". --allow_missing counts each as a miss" if match.pairs else ""
            qids = each_of(match.missing, NAMED)
            faults.add(f"{predictions_file}: predictions are missing for qid {qids}{advice}")
        if extra := each_of(match.extra, NAMED):
            what = "qid" if match.has_qids else "the video and sentence of"
            faults.add(f"{predictions_file}: {annotations_file} does not have {what} {extra}")
        if match.other_sentence:
            example, line = match.other_sentence[0]
            faults.add(
                f"{line.where}: qid {brief(example.qid)} is {brief(line.query)} here, and "
                f"{brief(example.query)} in the annotations. Lines that answer another sentence: "
                f"{len(match.other_sentence):,}. {matching.OTHER_SENTENCE}"
            )
        for example, line in match.other_video:
            faults.add(
                f"{line.where}: qid {brief(example.qid)} is of video {brief(line.vid)} here, and "
                f"of {brief(example.vid)} in the annotations"
            )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("cotel score", description=evaluate.__doc__)
    parser.add_argument("--predictions", type=Path, required=True, help="JSON or JSON Lines")
    parser.add_argument("--annotations", type=Path, required=True, help="any annotation format")
    matching.add_file_flags(parser.add_argument)
    metrics.add_protocol_flags(parser.add_argument)
    flags = parser.parse_args(argv)
    show_messages()
    with reported():
        paths = flags.predictions.expanduser(), flags.annotations.expanduser()
        protocol = metrics.protocol_of(flags)
        of_files = flags.allow_missing, flags.fields, flags.in_seconds
        print(json.dumps(evaluate(*paths, False, protocol, *of_files)))


if __name__ == "__main__":
    main()
