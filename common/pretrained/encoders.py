"""From sentences to vectors with BERT or SigLIP, and from frames to vectors with SigLIP."""

import contextlib
import functools
import itertools
import math
import string
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import tokenizers
from jaxtyping import Float, UInt8
from PIL import Image

from common.errors import InputError
from common.pretrained import bert, siglip, text_settings
from common.pretrained.model_files import DEFAULT_MODEL, ModelFiles
from common.pretrained.text_settings import TextSettings
from common.runtime.ahead import mapped_ahead

BATCH = 32  # Sentences.
SHORTEST = 32  # BERT reads this many tokens, or four times that, and so on: few shapes compile.
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)

Frame = UInt8[np.ndarray, "height width 3"]
Pixels = Float[np.ndarray, "model_height model_width 3"]

CPU_BATCH = 4  # Frames. A larger one is no faster there, and pads a short video more.
ACCELERATOR_BATCH = 64
BATCHES_AHEAD = 2
RESIZING_THREADS = 4

DEFAULT_FPS = 1.0


class SentenceEncoder:
    """`settings` are by default the model's own. `digest` stands for them and the weights."""

    def __init__(self, model: ModelFiles, settings: TextSettings | None = None) -> None:
        config = model.settings("config.json")
        self.settings = settings or text_settings.read(model)
        self.digest = model.digest() + self.settings.suffix
        # The scale and bias that turn a cosine with an image into a logit, where it has them.
        self.logit: tuple[float, float] | None = None
        self._removed: dict[int, int | None] = {}
        self._tokenizer = text_settings.read_tokenizer(model)
        self._tokenizer.no_padding()
        with model.reading("the config and weights"):
            if (family := config.get("model_type")) == "bert":
                self._as_bert(model, config)
            elif family == "siglip":
                self._as_siglip(model, config)
            else:
                raise InputError(
                    f"the model {model.name} is of type {family!r}. A text encoder is of type "
                    "bert, as sentence-transformers/all-MiniLM-L6-v2 is, or siglip"
                )
            self._tokenizer.enable_truncation(self._longest)
            ids = np.zeros((1, self._shortest), np.int32)
            pooled, states = self._apply.eval_shape(self._sizes, self._weights, ids, ids == 0)
            self.dim: int = states.shape[-1]
            if pooled.shape[-1] != self.dim:
                raise ValueError("its sentence embedding and its token states differ in width")

    def _as_bert(self, model: ModelFiles, config: dict) -> None:
        normalizer = self._tokenizer.normalizer
        if self.settings.cased and isinstance(normalizer, tokenizers.normalizers.BertNormalizer):
            normalizer.lowercase = False
        self._sizes, self._weights = bert.architecture(config), model.weights()
        encode = functools.partial(bert.encode_text, pooling=self.settings.pooling)
        if self.settings.dense:
            module, activation = text_settings.read_dense(model)
            self._weights |= module.weights()
            encode = functools.partial(encode, activation=activation)
        self._apply, self._padding = jax.jit(encode, static_argnums=0), 0
        places = len(self._weights["embeddings.position_embeddings.weight"])
        stated = model.settings("sentence_bert_config.json", optional=True).get("max_seq_length")
        self._longest = min(places, stated or self.settings.longest or places)
        self._shortest = min(SHORTEST, self._longest)

    def _as_siglip(self, model: ModelFiles, config: dict) -> None:
        self._sizes = siglip.architecture(config.get("text_config", {}))
        self._weights = model.weights("text_model.")
        self._apply = jax.jit(siglip.encode_text, static_argnums=0)
        logit = model.weights("logit_")
        if "scale" in logit and "bias" in logit:
            self.logit = math.exp(logit["scale"].item()), logit["bias"].item()
        settings = model.settings("tokenizer_config.json")
        self._padding = self._tokenizer.get_vocab()[settings["pad_token"]]
        self._shortest = self._longest = len(self._weights["embeddings.position_embedding.weight"])
        if settings.get("tokenizer_class") == "SiglipTokenizer":
            self._removed = _NO_PUNCTUATION  # That class drops it all; tokenizer.json keeps "/<>".

    def encode(self, sentences: Sequence[str]) -> Iterator[Float[np.ndarray, "_ dim"]]:
        """For each sentence, its embedding and then the state of each of its own tokens.

        Every row is scaled to a root mean square of 1, as the two kinds differ in length.
        """
        size = BATCH if len(sentences) >= BATCH else 1
        encodings = (self._tokenizer.encode(text.translate(self._removed)) for text in sentences)
        while batch := list(itertools.islice(encodings, size)):
            lengths = np.pad([len(each.ids) for each in batch], (0, size - len(batch)), "edge")
            width = self._shortest
            while width < lengths.max():
                width = min(4 * width, self._longest)
            ids = np.full((size, width), self._padding, np.int32)
            for row, each in zip(ids, batch, strict=False):
                row[: len(each.ids)] = each.ids
            real = np.arange(width) < lengths[:, None]
            outputs = jax.device_get(self._apply(self._sizes, self._weights, ids, real))
            for each, pooled, states in zip(batch, *outputs, strict=False):
                own = np.flatnonzero(np.array(each.special_tokens_mask) == 0)
                rows = np.concatenate([pooled[None], states[own]])
                yield rows / np.sqrt(np.mean(rows**2, axis=1, keepdims=True)).clip(1e-12)


class FrameEncoder:
    def __init__(self, model: ModelFiles) -> None:
        config = _siglip_config(model)
        self.name, self.digest = model.name, model.digest()
        with model.reading("preprocessor_config.json"):
            given = model.settings("preprocessor_config.json")
            self._size = int(given["size"]["width"]), int(given["size"]["height"])
            self._filter = Image.Resampling(given.get("resample", Image.Resampling.BICUBIC))
            self._mean = np.array(given["image_mean"], np.float32).reshape(3)
            self._deviation = np.array(given["image_std"], np.float32).reshape(3)
        self._batch = CPU_BATCH if jax.default_backend() == "cpu" else ACCELERATOR_BATCH
        self._apply = jax.jit(siglip.encode_images, static_argnums=0)
        self._compiled: jax.stages.Compiled | None = None
        with model.reading("the config and weights"):
            self._sizes = siglip.architecture(config.get("vision_config", {}))
            self._weights = model.weights("vision_model.")
            self._input = jax.ShapeDtypeStruct((self._batch, *self._size[::-1], 3), np.float32)
            embedded = self._apply.eval_shape(self._sizes, self._weights, self._input)
            self.dim: int = embedded.shape[-1]

    def encode(self, frames: Iterable[Frame]) -> Iterator[Float[np.ndarray, "_ dim"]]:
        """The frames' embeddings in float16, a batch at a time. A thread reads `frames` ahead."""
        with self.preparing(frames) as pixels:
            yield from self.embed(pixels)

    def preparing(
        self, frames: Iterable[Frame]
    ) -> contextlib.AbstractContextManager[Iterator[Pixels]]:
        """Takes and resizes frames in the background from entry on, a few batches ahead."""
        images = map(Image.fromarray, frames)  # Copies, so the source may reuse its array.
        return mapped_ahead(self._pixels, images, BATCHES_AHEAD * self._batch, RESIZING_THREADS)

    def embed(self, pixels: Iterator[Pixels]) -> Iterator[Float[np.ndarray, "_ dim"]]:
        """The second half of `encode`, for what `preparing` gives."""
        while batch := list(itertools.islice(pixels, self._batch)):
            padded = np.stack(batch + batch[-1:] * (self._batch - len(batch)))
            embedded = self.compile()(self._weights, padded)
            yield np.asarray(embedded)[: len(batch)].astype(np.float16)

    def compile(self) -> jax.stages.Compiled:
        """The model, which the first call compiles. A caller that times batches calls it first."""
        if self._compiled is None:
            self._compiled = self._apply.lower(self._sizes, self._weights, self._input).compile()
        return self._compiled

    def _pixels(self, image: Image.Image) -> Pixels:
        """The whole frame squeezed to the model's size, as in its training."""
        resized = np.asarray(image.resize(self._size, self._filter), np.float32)
        return (resized / 255 - self._mean) / self._deviation


class Towers:
    """An image-text model, whose two towers are each loaded when first needed."""

    def __init__(self, model: ModelFiles) -> None:
        _siglip_config(model)
        self._model, self.name, self.digest = model, model.name, model.digest()

    @functools.cached_property
    def frames(self) -> FrameEncoder:
        return FrameEncoder(self._model)

    @functools.cached_property
    def sentences(self) -> SentenceEncoder:
        return SentenceEncoder(self._model)


def _siglip_config(model: ModelFiles) -> dict[str, Any]:
    config = model.settings("config.json")
    if (family := config.get("model_type")) != "siglip":
        raise InputError(
            f"the model {model.name} is of type {family!r}. Frames need one of type siglip, "
            f"such as {DEFAULT_MODEL}"
        )
    return config
