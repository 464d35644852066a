"""Answers as one HTML file, which holds their frames and plays the videos from where they are."""

import base64
import hashlib
import io
import os
import urllib.parse
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import tqdm
from jaxtyping import Float
from PIL import Image

from common import spans
from common.errors import InputError
from common.inference import display
from common.inference.answers import Answer
from common.inference.predictor import PathLike, Video
from common.inference.searching import Found, VideoFolder
from common.messages import log
from common.paths import refuse_urls
from common.reports.escaping import printable
from common.runtime import files
from common.video import stills

FORMATS = (".html", ".htm")
MOMENT_FRAMES, FRAME_SIDE = 3, 320
MOST_STEPS = 400  # Of a timeline.
NAME_BYTES = 255 - len(files.PARTIAL)


def check(path: Path, inputs: Iterable[PathLike | None] = ()) -> None:
    """What can be known before a video is read, without making the page's folder."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"the page {path} must end in {' or '.join(FORMATS)}")
    if len(os.fsencode(path.name)) > NAME_BYTES:
        raise InputError(f"the page's name is longer than {NAME_BYTES} bytes")
    nearest = next(x for x in path.absolute().parents if os.path.lexists(x))
    if not os.access(nearest, os.W_OK | os.X_OK) or not nearest.is_dir():
        raise InputError(f"cannot write the page {path}: {nearest} is not a writable folder")
    if os.access(path, os.F_OK):
        if not path.is_file():
            raise InputError(f"cannot write the page {path}: it exists, and is not a file")
        if any(x and os.access(x, os.F_OK) and path.samefile(x) for x in inputs):
            raise InputError(f"the page {path} would replace an input; give it another name")


def write_page(
    path: PathLike, source: Video | VideoFolder, answers: Iterable[Answer | Found]
) -> None:
    """Writes what a video's `locate_all` or a folder's `search` gave, for any number of queries."""
    refuse_urls({"the page": path})
    path, own = Path(path).expanduser(), source.path if isinstance(source, Video) else None
    hits = [x if isinstance(x, Found) else Found(x, own) for x in answers]
    check(path, [hit.video for hit in hits])
    if not hits:
        raise InputError("a page needs at least one answer")
    shown = [hit.answer for hit in hits]
    scale = display.Scale.of(shown)
    rankings: list[list[dict[str, Any]]] = []
    ranked: list[tuple[str, str]] = []
    for hit in tqdm.tqdm(hits, "page", unit="answer", delay=3, disable=None, leave=False):
        query, vid = hit.answer.example.query, hit.answer.example.vid
        if not ranked or query != ranked[0][0] or (query, vid) in ranked:
            rankings.append([])
            ranked.clear()
        ranked.append((query, vid))
        rankings[-1].append(_hit(hit, scale, path))
    notes = display.notes(shown) + ([display.NO_SOUND] if source.extractor else [])
    text = _template().render(rankings=rankings, scale=scale, notes=notes)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write_lines(path, [text])
    except OSError as error:
        raise InputError(f"cannot write the page {path}: {error.strerror}") from None


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("common", ".")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"line": printable, "sha256": _sha256}
    environment.globals["display"] = display
    return environment.get_template("inference/page.html.jinja")


def _sha256(script: str) -> str:
    """By which the page allows its own script, and no other."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def _hit(hit: Found, scale: display.Scale, page: Path) -> dict[str, Any]:
    answer, video = hit
    moments, threshold = display.moments_of(answer), scale.threshold(answer)
    frames: Sequence[Sequence[str]] = [[]] * len(moments)
    problem = "" if video else "There are no frames and no player, as only features were given."
    if video:
        try:
            frames = _frames(answer, video)
        except InputError as error:
            problem = f"There are no frames. {error}"
            log.warning(f"warning: the page has no frames of {error}")
    return {
        "answer": answer,
        "moments": list(zip(moments, frames, strict=True)),
        "outline": _outline(_depths(scale.values(answer), scale)),
        "threshold": None if threshold is None else _depths(np.array(threshold), scale),
        "file": str(video or ""),
        "urls": _urls(video, page) if video and os.access(video, os.F_OK) else [],
        "problem": problem,
    }


def _frames(answer: Answer, video: Path) -> list[list[str]]:
    """For each moment, the middle frame of each of its equal parts."""
    read = stills.reader(video, answer.example.duration, FRAME_SIDE)
    shares = spans.clip_centres(MOMENT_FRAMES).tolist()
    return [
        [_data_url(read(start + share * (end - start))) for share in shares]
        for start, end, _ in display.moments_of(answer)
    ]


def _data_url(frame: stills.Frame) -> str:
    Image.fromarray(frame).save(content := io.BytesIO(), "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()


def _urls(video: Path, page: Path) -> list[str]:
    """The first holds when the page moves with its videos, and the second when it moves alone."""
    relative = os.path.relpath(video, page.parent)
    return [urllib.parse.quote(os.fsencode(relative)), video.resolve().as_uri()]


def _depths(values: Float[np.ndarray, "*n"], scale: display.Scale) -> Float[np.ndarray, "*n"]:
    """From the top of a lane, as percentages."""
    return np.round(100 * (scale.high - values) / (scale.high - scale.low), 1)


def _outline(depths: Float[np.ndarray, "steps"]) -> str:
    """An SVG path in a box of 100 by 100. Steps that are drawn as one keep their peak."""
    starts = np.unique(np.arange(MOST_STEPS) * len(depths) // MOST_STEPS)
    ends = 100 * spans.clips_to_fraction(np.append(starts[1:], len(depths)), len(depths))
    steps = zip(np.minimum.reduceat(depths, starts), ends, strict=True)
    return "M0 100" + "".join(f"V{depth:g}H{end:.2f}" for depth, end in steps) + "V100Z"
