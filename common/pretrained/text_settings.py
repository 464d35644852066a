"""How a BERT's publisher feeds and pools it, from the files that sentence-transformers saves."""

import json
from typing import Any, NamedTuple

import tokenizers

from common.messages import log
from common.pretrained.bert import DENSE_ACTIVATIONS
from common.pretrained.model_files import DENSE, ModelFiles

POOLING = "1_Pooling/config.json"
# Each `pooling_mode`, by the key that stood for it before sentence-transformers had that one.
MODES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


class TextSettings(NamedTuple):
    """Earlier releases read every model by the defaults, which also suit any SigLIP.

    `longest` is the tokenizer's limit, where nothing else states it. `dense` is a hash of the
    `Dense` module that follows the pooling.
    """

    pooling: str = "mean"
    cased: bool = False
    longest: int = 0
    dense: str = ""

    @property
    def suffix(self) -> str:
        """Follows the hash of the weights, so that a run records how it read its sentences."""
        parts = self.pooling != "mean" and self.pooling, self.cased and "cased", self.longest
        return "".join(f"-{part}" for part in (*parts, self.dense) if part)


PLAIN = TextSettings()


def read(model: ModelFiles) -> TextSettings:
    config = model.settings("config.json")
    if config.get("model_type") != "bert":
        return PLAIN
    with model.reading(POOLING):
        pooling, *others = _modes(model.settings(POOLING, optional=True))
    dense = "" if others else _dense(model, config)
    if unused := [f"{mode} pooling" for mode in others] + _other_steps(model, bool(dense)):
        log.warning(
            f"warning: the model {model.name} is used without its {' and '.join(unused)}, so its "
            "sentence embedding is not its publisher's"
        )
    own = model.settings("sentence_bert_config.json", optional=True)
    given = model.settings("tokenizer_config.json", optional=True)
    with model.reading("tokenizer_config.json"):
        longest = 0 if own.get("max_seq_length") else int(given.get("model_max_length") or 0)
        longest = longest if 0 < longest < config.get("max_position_embeddings", 512) else 0
    cased = not own.get("do_lower_case") and _reads_capitals(read_tokenizer(model), given)
    if not dense:  # Embeddings are scaled, after which these two are one.
        pooling = pooling.removesuffix("_sqrt_len_tokens")
    return TextSettings(pooling, cased, longest, dense)


def read_tokenizer(model: ModelFiles) -> tokenizers.Tokenizer:
    with model.reading("tokenizer.json"):
        text = model.path("tokenizer.json").read_text(encoding="utf-8-sig")
        return tokenizers.Tokenizer.from_str(text)


def _modes(settings: dict[str, Any]) -> list[str]:
    older = [mode for key, mode in MODES.items() if settings.get(key)]
    named = settings.get("pooling_mode") or older or "mean"
    modes = [named] if isinstance(named, str) else list(named)
    if unknown := [mode for mode in modes if mode not in MODES.values()]:
        raise ValueError(f"pooling_mode is {unknown[0]!r}, and not {', '.join(MODES.values())}")
    return modes


def read_dense(model: ModelFiles) -> tuple[ModelFiles, str]:
    """The module's own files, and the name of its activation in PyTorch."""
    module = ModelFiles(f"{model.name}/2_Dense", (model.folder / DENSE[0]).parent)
    named = model.settings(DENSE[0]).get("activation_function", "Tanh")
    return module, str(named).rpartition(".")[2]


def _dense(model: ModelFiles, config: dict[str, Any]) -> str:
    """Only a plain one of the pooled states, which keeps the width that they share with tokens."""
    if not all((model.folder / file).is_file() for file in DENSE):
        return ""
    own, (module, activation) = model.settings(DENSE[0]), read_dense(model)
    names = {own.get("module_input_name"), own.get("module_output_name")}
    is_plain = names <= {None, "sentence_embedding"} and not own.get("use_residual")
    fits = own.get("out_features") == config.get("hidden_size") and activation in DENSE_ACTIVATIONS
    return activation + module.digest() if is_plain and fits else ""


def _other_steps(model: ModelFiles, has_dense: bool) -> list[str]:
    """What sentence-transformers would do, and we do not."""
    steps = []
    if (path := model.folder / "modules.json").is_file():
        with model.reading(path.name):
            kinds = [x["type"].rpartition(".")[2] for x in json.loads(path.read_bytes())]
        steps = [f"{x} module" for x in kinds if x not in ("Transformer", "Pooling", "Normalize")]
    if has_dense and "Dense module" in steps:
        steps.remove("Dense module")
    about = model.settings("config_sentence_transformers.json", optional=True)
    return steps + ["default prompt"] * bool(about.get("default_prompt_name"))


def _reads_capitals(tokenizer: tokenizers.Tokenizer, given: dict[str, Any]) -> bool:
    """In transformers, `do_lower_case` overrules a `BertNormalizer`, and no other kind."""
    normalizer = tokenizer.normalizer
    if isinstance(normalizer, tokenizers.normalizers.BertNormalizer):
        is_lowered = given.get("do_lower_case", normalizer.lowercase)
    else:
        is_lowered = normalizer is not None and "A" not in normalizer.normalize_str("A")
    # Marks such as [CLS] are no letters.
    return not is_lowered and any(x != x.lower() for x in tokenizer.get_vocab() if x.isalpha())
