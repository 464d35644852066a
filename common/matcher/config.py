"""The matcher's fields, which docs/configs.md explains, and how they must suit the data."""

from typing import Any

from ml_collections import ConfigDict

from common import fields
from common.config import overridden
from common.data.annotations.examples import has_label
from common.data.types import Dataset
from common.errors import InputError
from common.fields import Fields, section
from common.messages import log

# A correction to the cosine is at its best about here, and then learns its labels by heart.
EPOCHS_WITHOUT_VAL = 10
HALF_TRUSTED = 150  # With this many labelled sentences, an answer goes halfway to what they teach.

DEFAULTS = {
    "centring": True,
    "position": True,
    "tau": 0.1,
    "sigma": 0.15,
    "inter": 1.5,
    "video": 0.5,
    "length": 1.0,
    "limits": 0.7,
    "averaging": 0.98,
    "prior": True,
    "evidence": 3.0,
    "change_points": 0.4,
    "expected_iou": True,
    "start_from_cosine": True,
    "whitening": True,
    "regression": 1.0,
    "cosine": 4.0,
    "cosine_evidence": 1.0,
    "cosine_change_points": 0.2,
    "contrast": 0.0,
    "cosine_contrast": 0.35,
}
DECODING = ("prior", "evidence", "contrast", "change_points", "expected_iou", "cosine")
# A model that starts from the cosine reads each of these fields in place of the other.
WITH_COSINE = {name: f"cosine_{name}" for name in ("evidence", "contrast", "change_points")}
UNTRAINED = {name: DEFAULTS[WITH_COSINE.get(name, name)] for name in DECODING}

_POSITIVE = ("tau", "sigma", "evidence", "cosine_evidence")
_NOT_NEGATIVE = (
    *("inter", "video", "length", "change_points", "regression"),
    *("cosine", "cosine_change_points", "contrast", "cosine_contrast"),
)
FIELDS = Fields(
    {
        **section("model", dim=64, dropout=0.5),
        **section("train", batch_size=8, learning_rate=2e-3, weight_decay=0.05),
        **section("train", clip_norm=0.0, plateau_factor=1.0, min_val=30),
        "data.own_rate": True,
        **section("matching", **DEFAULTS),
    },
    {
        **{f"matching.{name}": fields.POSITIVE for name in _POSITIVE},
        **{f"matching.{name}": fields.NOT_NEGATIVE for name in _NOT_NEGATIVE},
        "train.epochs": fields.NOT_NEGATIVE,
        "matching.limits": fields.UP_TO_ONE,
        "matching.averaging": fields.BELOW_ONE,
    },
    decoding=[f"matching.{name}" for name in (*DECODING, *WITH_COSINE.values())],
    from_data=("data.shared_space", "data.clip_seconds"),
    ignored=("model.heads", "model.hidden_ratio", "model.clip_attention_dropout", "train.remat"),
)


def trust(labels: float, half: float = HALF_TRUSTED) -> float:
    return labels / (labels + half)


def starts_from_cosine(config: ConfigDict) -> bool:
    """A config of release 0.1, which `make_model` still takes, has neither field."""
    return bool(config.data.get("shared_space") and config.matching.start_from_cosine)


def from_data(config: ConfigDict, dataset: Dataset, default: ConfigDict) -> dict[str, Any]:
    """`default` is the recipe's config."""
    chosen: dict[str, Any] = {}
    is_one_model = dataset.extractor and dataset.extractor.digest == dataset.lexicon.encoder
    if is_one_model and config.matching.start_from_cosine and not config.data.shared_space:
        log.info("One model made the features and reads the sentences, so they share a space.")
        chosen["data.shared_space"] = True
    if config.data.own_rate and dataset.clip_seconds and not config.data.clip_seconds:
        chosen["data.clip_seconds"] = dataset.clip_seconds
    is_val_small = sum(map(has_label, dataset.splits["val"].examples)) < config.train.min_val
    from_cosine = starts_from_cosine(overridden(config, chosen))
    if from_cosine and is_val_small and config.train.epochs == default.train.epochs:
        log.info("Val is too small to say when to stop, so train.epochs is %d.", EPOCHS_WITHOUT_VAL)
        chosen["train.epochs"] = EPOCHS_WITHOUT_VAL
    return chosen


def check_data(config: ConfigDict, dataset: Dataset, default: ConfigDict) -> None:
    """`default` is the recipe's config."""
    if dataset.long_videos:
        log.info(
            "Long videos, which are read in sections at %g s a clip: %d.",
            dataset.clip_seconds,
            len(dataset.long_videos),
        )
    if dataset.extractor:
        log.info("The features are of the frames alone: sound is not used.")
    if not starts_from_cosine(config):
        if not config.train.epochs:
            raise InputError(
                "train.epochs=0 scores the cosine of sentences and clips, so it needs "
                "data.shared_space and matching.start_from_cosine"
            )
        if dataset.extractor and config.matching.start_from_cosine:
            log.warning(
                "warning: the match of sentences and clips is learned from nothing. To start from "
                "what the features' model knows, give --config.data.text_encoder=%s",
                dataset.extractor.model,
            )
        return
    vectors, width = dataset.lexicon.vectors, dataset.clips.shape[2]
    if vectors is None or vectors.shape[1] != width:
        found = "no vectors" if vectors is None else f"vectors {vectors.shape[1]} wide"
        raise InputError(
            f"data.shared_space needs sentence vectors like the features, which are {width} wide, "
            f"and these have {found}. Give data.text_encoder, data.text_features or "
            "data.word_vectors from the model that made the features"
        )
    for name, used in WITH_COSINE.items():
        if config.matching[name] != default.matching[name]:
            log.warning(
                "warning: in a shared space, matching.%s stands for matching.%s", used, name
            )
