"""COTEL's defaults, which are the paper's for Charades-STA; docs/configs.md explains each."""

from ml_collections import ConfigDict

from common import fields as shared
from common.matching import config as matching


def default_config() -> ConfigDict:
    config = shared.shared_defaults("cotel")
    config.train.batch_size = 256
    config.model.update(
        frame_path=True, segment_path=True, frame_guidance=True, segment_guidance=True
    )
    config.proposals = ConfigDict(
        {"widths": (0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4), "stride": 0.2, "top_k": 15}
    )
    config.loss = ConfigDict(
        {
            "tau": 0.5,
            "sigma": 0.3,
            "frame": 1.0,
            "intra": 0.5,
            "inter": 0.05,
            "kl": 1.0,
            "inter_negatives": "all",
        }
    )
    config.matching = matching.defaults(val_spans=True)
    return config.lock()


PAPER_ONLY = ("proposals.", "model.frame_", "model.segment_")
RULES: dict[str, shared.Rule] = {
    **matching.RULES,
    "proposals.widths": (
        lambda widths: len(widths) > 0 and all(0 < width <= 1 for width in widths),
        "shares of the video, each greater than 0 and at most 1",
    ),
    "proposals.stride": shared.SHARE,
    "proposals.top_k": shared.POSITIVE,
    "loss.tau": shared.POSITIVE,
    "loss.sigma": shared.POSITIVE,
    **{f"loss.{name}": shared.NOT_NEGATIVE for name in ("frame", "intra", "inter", "kl")},
    "loss.inter_negatives": shared.one_of("all", "positives"),
}


def config_faults(config: ConfigDict) -> list[str]:
    faults = shared.faults(config, RULES)
    model, loss = config.model, config.loss
    if not (model.frame_path or model.segment_path):
        faults.append("model.frame_path and model.segment_path cannot both be off")
    elif not (
        loss.kl
        or (model.frame_path and loss.frame)
        or (model.segment_path and (loss.intra or loss.inter))
    ):
        faults.append("every loss in use has the weight 0, so nothing would be learned")
    return faults
