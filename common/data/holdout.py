"""Makes a val split of training videos, for a set that has none."""

import hashlib

from common.data.annotations import has_label
from common.data.types import Example
from common.data.values import video_stem
from common.messages import log


def hold_out(examples: list[Example], share: float) -> tuple[list[Example], list[Example]]:
    """Train and val. Val has `share` of the labelled videos, chosen by a hash of their ids.

    Videos with spans go first, because they give val an mIoU; but where only some videos have
    spans, at least half of those stay in train.
    """
    labelled = {example.vid for example in examples if has_label(example)}
    if len(labelled) < 2:
        log.warning(
            "There is no val file and only one labelled video, so val is the training set and "
            "says nothing about new videos."
        )
        return examples, examples
    with_spans = {example.vid for example in examples if example.windows}
    if with_spans in (labelled, set()):
        pool, most = labelled, len(labelled) - 1
    elif len(with_spans) > 1:
        pool, most = with_spans, len(with_spans) // 2
    else:
        pool, most = labelled - with_spans, len(labelled) - 1
    count = min(max(round(share * len(labelled)), 1), most)
    held = set(sorted(pool, key=_rank)[:count])
    log.info(f"There is no val file: {count:,} of {len(labelled):,} labelled videos are held out.")
    return [e for e in examples if e.vid not in held], [e for e in examples if e.vid in held]


def _rank(vid: str) -> tuple[bytes, str]:
    return hashlib.sha256(ascii(video_stem(vid)).encode()).digest(), vid
