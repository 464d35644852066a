"""CCL's defaults, which are the paper's for ActivityNet; docs/configs.md explains each."""

from ml_collections import ConfigDict

from common import fields as shared
from common.data.limits import MAX_SENTENCES
from common.matching import config as matching


def default_config() -> ConfigDict:
    config = shared.shared_defaults("ccl")
    config.data.update(num_clips=256, labelled_share=1.0, max_sentences=8)
    config.data.update(point_share=0.0, pseudo_labels="")
    config.model.update(dim=256, layers=3, cosine_scale=10.0)
    # Plain Adam at a fixed rate.
    config.train.update(epochs=50, batch_size=32)
    config.train.update(weight_decay=0.0, clip_norm=0.0, plateau_factor=1.0)
    config.stage1 = ConfigDict(
        {"mean_teacher": True, "removal": True, "consistency": True, "teacher_decay": 0.999}
    )
    config.stage2 = ConfigDict({"pseudo_labels": True, "mid_from": 0.5, "high_from": 0.65})
    config.loss = ConfigDict(
        {"tau": 0.01, "labelled": 2.0, "consistency": 0.75, "truth": 2.0, "high": 4.0, "mid": 2.0}
    )
    config.matching = matching.defaults(
        inter=0.5, video=1.5, evidence=1.5, change_points=0.1, order=True, repeats=0.5
    )
    return config.lock()


PAPER_ONLY = ("stage1.", "stage2.", "model.layers", "model.cosine_scale")
RULES: dict[str, shared.Rule] = {
    **matching.RULES,
    "matching.repeats": shared.UP_TO_ONE,
    "data.point_share": shared.UP_TO_ONE,
    "data.labelled_share": shared.SHARE,
    "data.max_sentences": (lambda n: 1 <= n <= MAX_SENTENCES, f"from 1 to {MAX_SENTENCES}"),
    "model.layers": shared.POSITIVE,
    "model.cosine_scale": shared.POSITIVE,
    "stage1.teacher_decay": shared.BELOW_ONE,
    "stage2.mid_from": shared.UP_TO_ONE,
    "stage2.high_from": shared.UP_TO_ONE,
    **{f"loss.{name}": shared.POSITIVE for name in ("tau", "labelled", "truth")},
    **{f"loss.{name}": shared.NOT_NEGATIVE for name in ("consistency", "high", "mid")},
}


def config_faults(config: ConfigDict) -> list[str]:
    faults = shared.faults(config, RULES)
    if config.stage2.mid_from > config.stage2.high_from:
        faults.append(
            f"stage2.mid_from ({config.stage2.mid_from}) cannot be above stage2.high_from "
            f"({config.stage2.high_from})"
        )
    if config.recipe == "paper" and config.data.point_share:
        faults.append(
            "data.point_share needs recipe=best. With recipe=paper, give COTEL's windows for the "
            "points as data.pseudo_labels"
        )
    if config.recipe == "paper" and config.data.pseudo_labels and not config.stage2.pseudo_labels:
        faults.append("data.pseudo_labels is for stage 2, which stage2.pseudo_labels turns off")
    return faults
