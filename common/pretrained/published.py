"""A pretrained model's files, in a local folder or from the Hugging Face hub."""

import contextlib
import dataclasses
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import jax.numpy as jnp
import safetensors
from huggingface_hub.utils import tqdm

from common.errors import InputError
from common.pretrained.transformer import Weights

WEIGHTS = "model.safetensors"
FILES = (
    WEIGHTS,
    "config.json",
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
)
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclasses.dataclass(frozen=True)
class Published:
    """`name` finds the model again from anywhere: it is a hub name or an absolute path."""

    name: str
    folder: Path

    @property
    def files(self) -> list[Path]:
        return [self.folder / file for file in FILES if (self.folder / file).is_file()]

    def path(self, file: str) -> Path:
        if not (self.folder / file).is_file():
            raise InputError(f"the model {self.name} has no {file}")
        return self.folder / file

    def settings(self, file: str, optional: bool = False) -> dict[str, Any]:
        if optional and not (self.folder / file).exists():
            return {}
        with self.reading(file):
            return {**json.loads(self.path(file).read_text(encoding="utf-8-sig"))}

    def weights(self, prefix: str = "") -> Weights:
        """The arrays whose names start with `prefix`, without it, in float32 on the device."""
        with self.reading(WEIGHTS), safetensors.safe_open(self.path(WEIGHTS), "flax") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            return {n.removeprefix(prefix): file.get_tensor(n).astype(jnp.float32) for n in names}

    def digest(self) -> str:
        """A hash of the weights, by which a model is known wherever it lies."""
        with self.reading(WEIGHTS), self.path(WEIGHTS).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]

    @contextlib.contextmanager
    def reading(self, what: str) -> Iterator[None]:
        """Turns what a damaged or foreign file causes into one message."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # tokenizers raises the bare class.
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"cannot use {what} of the model {self.name}: {cause}") from None


class _LateBar(tqdm):
    """Shows a download, and nothing for a model that is already here."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"delay": 2})


def lasting_name(name: str) -> str:
    """A folder's absolute path. A hub name stays as it is."""
    folder = Path(name).expanduser()
    return str(folder.absolute()) if name and folder.is_dir() else name


def find(name: str) -> Published:
    """The folder `name` or, where there is none, the hub's model, which is downloaded once."""
    if name and (local := Path(name).expanduser()).is_dir():
        return Published(lasting_name(name), local)
    if not _HUB_NAME.fullmatch(name):
        raise InputError(f"the model {name!r} is neither a folder nor a hub name, OWNER/NAME")
    try:
        folder = huggingface_hub.snapshot_download(
            name, allow_patterns=list(FILES), tqdm_class=_LateBar
        )
    except Exception as error:  # The client's errors, and its HTTP library's, share no base.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the model {name} is not a folder here, and the Hugging Face hub did not give it "
            f"({cause})"
        ) from None
    return Published(name, Path(folder))
