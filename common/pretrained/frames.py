"""From frames to vectors, with SigLIP's image tower."""

import itertools
from collections.abc import Iterable, Iterator

import jax
import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from common.errors import InputError
from common.pretrained import siglip
from common.pretrained.published import Published

CPU_BATCH = 4  # A larger one is no faster there, and pads a short video more.
ACCELERATOR_BATCH = 64


class FrameEncoder:
    def __init__(self, model: Published) -> None:
        config = model.settings("config.json")
        if (family := config.get("model_type")) != "siglip":
            raise InputError(
                f"the model {model.name} is of type {family!r}. Frames need one of type siglip, "
                "such as google/siglip-base-patch16-224"
            )
        self.name, self.digest = model.name, model.digest()
        with model.reading("preprocessor_config.json"):
            given = model.settings("preprocessor_config.json")
            self._size = int(given["size"]["width"]), int(given["size"]["height"])
            self._filter = Image.Resampling(given.get("resample", Image.Resampling.BICUBIC))
            self._mean = np.array(given["image_mean"], np.float32).reshape(3)
            self._deviation = np.array(given["image_std"], np.float32).reshape(3)
        self._batch = CPU_BATCH if jax.default_backend() == "cpu" else ACCELERATOR_BATCH
        self._apply = jax.jit(siglip.encode_images, static_argnums=0)
        with model.reading("the config and weights"):
            self._sizes = siglip.architecture(config.get("vision_config", {}))
            self._weights = model.weights("vision_model.")
            pixels = np.zeros((self._batch, *self._size[::-1], 3), np.float32)
            self.dim: int = self._apply.eval_shape(self._sizes, self._weights, pixels).shape[-1]

    def encode(
        self, frames: Iterable[UInt8[np.ndarray, "height width 3"]]
    ) -> Iterator[Float[np.ndarray, "_ dim"]]:
        """The frames' embeddings in float16, a batch at a time. Only one batch is in memory."""
        prepared = map(self._pixels, frames)
        while batch := list(itertools.islice(prepared, self._batch)):
            pixels = np.stack(batch + batch[-1:] * (self._batch - len(batch)))
            embedded = self._apply(self._sizes, self._weights, pixels)
            yield np.asarray(embedded)[: len(batch)].astype(np.float16)

    def _pixels(self, frame: UInt8[np.ndarray, "height width 3"]) -> Float[np.ndarray, "_ _ 3"]:
        """The whole frame squeezed to the model's size, as in its training."""
        resized = np.asarray(Image.fromarray(frame).resize(self._size, self._filter), np.float32)
        return (resized / 255 - self._mean) / self._deviation
