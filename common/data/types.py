"""What the data layer hands to the methods, and the limits on what it reads."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float, Int

PADDING = 0
UNKNOWN = 1
RATINGS = "train saliency labels"  # A part of the data that stored fingerprints lack.

Result = TypeVar("Result")
Ratings = tuple[tuple[int, tuple[float, ...]], ...]  # A two-second clip, and each annotator's.

# The largest inputs that are read. Each is far above any published set.
MAX_LINE_CHARACTERS = 1_000_000
MAX_JSON_BYTES = 256 * 2**20  # A JSON file keyed by video is usually a single line.
MAX_QUERY_WORDS = 1_000
MAX_SENTENCES = 1_000
MAX_WINDOWS = 1_000
MAX_POINTS = 1_000
MAX_FOLDERS = 100
MAX_CLIPS = 8_192
MAX_SECONDS = 10_000_000
MAX_HIGHLIGHT_CLIPS = 50_000  # Of two seconds. A score for each still fits in a line.
ROW_SENTENCES = 32  # In a row of the matcher's batches. A video with more takes several rows.


@dataclasses.dataclass(frozen=True, slots=True)
class Row:
    """One unchecked sentence. `origin` is the benchmark whose format it came in, or "custom"."""

    where: str
    fields: dict[str, Any]
    origin: str = "custom"
    # What else the format has for the sentence, which only `data.columns` reads.
    extra: dict[str, Any] = dataclasses.field(default_factory=dict)
    unread: tuple[str, ...] = ()  # The names of its file's fields that are not read.

    @property
    def place_in_file(self) -> str:
        return self.where.rpartition(", ")[2]


class Reading(NamedTuple):
    """The `columns` to read in training rows, and the user's name for any of our `fields`.

    `as_released` leaves out what the releases did, such as `points`, for a run that began then.
    """

    columns: tuple[str, ...] = ()
    as_released: bool = False
    fields: Mapping[str, str] = MappingProxyType({})


USUAL_READING = Reading()


@dataclasses.dataclass(frozen=True, slots=True)
class Example:
    """One checked sentence. Times are seconds, clipped to the video.

    A training row holds only usable windows. A val or test row keeps a reversed or empty one, which
    no prediction can hit.
    """

    qid: int | str
    vid: str
    query: str
    duration: float
    windows: tuple[tuple[float, float], ...] = ()
    point: float | None = None
    paragraph_id: str | None = None
    span_dropped: bool = False  # A training row that had windows, none of them usable.
    # The windows as they were written, where clipping changed any.
    unclipped_windows: tuple[tuple[float, float], ...] = ()
    ratings: Ratings = ()
    later_points: tuple[float, ...] = ()  # After `point`, where the row gives several.
    columns: tuple[tuple[str, float], ...] = ()  # Those of `data.columns`, in a training row.

    @property
    def points(self) -> tuple[float, ...]:
        return () if self.point is None else (self.point, *self.later_points)


@dataclasses.dataclass(frozen=True)
class Split:
    """Examples in paragraph order, with each one's row of `Dataset.clips` and its words."""

    examples: tuple[Example, ...]
    video: Int[np.ndarray, "examples"]
    tokens: Int[np.ndarray, "examples words"]

    def derived(self, function: Callable[[Sequence[Example]], Result]) -> Result:
        """`function(examples)`, computed once. Validation asks for the same after every epoch."""
        known = vars(self).setdefault("_derived", {})
        if function not in known:
            known[function] = function(self.examples)
        return known[function]


@dataclasses.dataclass(frozen=True)
class Lexicon:
    """What a token means.

    Learned embeddings have `words` and no `vectors`, and GloVe has both. With precomputed text
    features there are no `words`, and each token of each query has a row of `vectors` to itself.
    A text encoder's output is laid out likewise, but equal queries share their rows, and a query's
    first row is its sentence embedding. Rows `PADDING` and `UNKNOWN` come first in all.
    """

    words: tuple[str, ...]
    vectors: Float[np.ndarray, "tokens dim"] | None
    encoder: str | None = None  # A hash of the text encoder's weights, where there is one.
    # The word vectors of the further test splits, which change no token of the other splits.
    further: "Lexicon | None" = None


@dataclasses.dataclass(frozen=True)
class Extractor:
    """An image model's hub name or folder, a hash of its weights, and the frames a second."""

    model: str
    digest: str
    fps: float
    version: int = 1  # As `extraction.VERSION` was when the features' folder was begun.

    def __str__(self) -> str:
        return f"{self.model} (weights {self.digest[:8]}) at --fps={self.fps:g}"


class LongVideo(NamedTuple):
    """The row of `Dataset.clips` where its sections begin, and its clips at their own rate."""

    first_section: int
    clips: int


@dataclasses.dataclass(frozen=True)
class Dataset:
    """`splits` has train and val, and test where there is one. All have one width of tokens.

    A set that is only scored has no train, and any of val, test and test_NAME.
    """

    splits: dict[str, Split]
    clips: Float[np.ndarray, "videos clips dim"]
    lexicon: Lexicon
    fingerprint: str
    # What the fingerprint is made of, so that a difference can be named; and `RATINGS`.
    parts: dict[str, str] = dataclasses.field(default_factory=dict)
    extractor: Extractor | None = None  # Where `cotel extract` made all the features.
    stored_rows: Int[np.ndarray, "videos kinds"] | None = None  # Before resampling.
    # A set for each split named test_NAME. They are apart, and not in the fingerprint, so that
    # adding one changes nothing in training.
    further_tests: dict[str, "Dataset"] = dataclasses.field(default_factory=dict)
    # With data.own_rate: by their rows of `clips`, where their sections follow all the videos.
    long_videos: dict[int, LongVideo] = dataclasses.field(default_factory=dict)
    # Builds it again in lower case and pooled by the mean, where its text encoder is not.
    with_plain_text: Callable[[], "Dataset"] | None = dataclasses.field(default=None, kw_only=True)
    clip_seconds: float = 0.0
    word_vectors: Path | None = None  # Where the file was found.
    # Of a further test from one of several folders: what its ids begin with in the other splits.
    id_prefix: str = ""
    # Reads it again with `Reading.as_released`.
    as_released: Callable[[], "Dataset"] | None = None

    def holding(self, split: str) -> "Dataset":
        """The set whose clips and lexicon that split's rows point into."""
        return self.further_tests.get(split, self)

    @property
    def all_splits(self) -> dict[str, Split]:
        return self.splits | {name: own.splits[name] for name, own in self.further_tests.items()}


def durations(examples: Sequence[Example]) -> Float[np.ndarray, "examples"]:
    return np.array([example.duration for example in examples])
