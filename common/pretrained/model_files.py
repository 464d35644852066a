"""A pretrained model's files, in a local folder or from the Hugging Face hub."""

import contextlib
import dataclasses
import functools
import glob
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
import numpy as np
import safetensors
from huggingface_hub import errors
from huggingface_hub.utils import tqdm

from common.errors import InputError
from common.messages import log

DEFAULT_MODEL = "google/siglip-base-patch16-224"

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"  # Of sharded weights.
DENSE = ("2_Dense/config.json", f"2_Dense/{WEIGHTS}")  # Earlier releases did not fetch these.
FILES = (
    WEIGHTS,
    INDEX,
    "config.json",
    "preprocessor_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
    *DENSE,
)
# These change no vector, so a model in the cache is whole without them.
ONLY_FOR_WARNINGS = ("modules.json", "config_sentence_transformers.json")

# How long the hub has to answer: for a model that is not here, and for one that may be whole.
WAIT_SECONDS, SHORT_WAIT_SECONDS = 10.0, 2.0
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.+-]*(?:/\w[\w.+-]*)*))?")


@dataclasses.dataclass(frozen=True)
class ModelFiles:
    """`name` finds the model again from anywhere: OWNER/NAME@COMMIT, or an absolute path."""

    name: str
    folder: Path

    @property
    def files(self) -> list[Path]:
        names = dict.fromkeys([*FILES, *self.weight_files()])
        return [self.folder / file for file in names if (self.folder / file).is_file()]

    def weight_files(self) -> list[str]:
        """The one file of weights or, without it, the shards that the index names."""
        if (self.folder / WEIGHTS).is_file() or not (self.folder / INDEX).is_file():
            return [WEIGHTS]
        with self.reading(INDEX):
            shards = sorted(set(self.settings(INDEX)["weight_map"].values()))
            if not shards or any(Path(shard).name != shard for shard in shards):
                raise ValueError("its weight_map must name files that lie beside it")
            return shards

    def path(self, file: str) -> Path:
        if not (self.folder / file).is_file():
            raise InputError(f"the model {self.name} has no {file}")
        return self.folder / file

    def settings(self, file: str, optional: bool = False) -> dict[str, Any]:
        if optional and not (self.folder / file).exists():
            return {}
        with self.reading(file):
            return {**json.loads(self.path(file).read_text(encoding="utf-8-sig"))}

    def weights(self, prefix: str = "") -> dict[str, Any]:
        """The arrays whose names start with `prefix`, without it, in float32 on the device."""
        found = {}
        for shard in self.weight_files():
            with self.reading(shard), safetensors.safe_open(self.path(shard), "flax") as file:
                for name in file.keys():  # noqa: SIM118
                    if name.startswith(prefix):
                        found[name.removeprefix(prefix)] = file.get_tensor(name).astype(np.float32)
        return found

    def digest(self) -> str:
        """A hash of the weights, by which a model is known wherever it lies."""
        hashes = []
        for shard in self.weight_files():
            with self.reading(shard):
                path = self.path(shard)
                facts = path.stat()
                hashes.append(_hash(path, facts.st_ino, facts.st_size, facts.st_ctime_ns))
        if len(hashes) == 1:
            return hashes[0][:16]
        return hashlib.sha256("".join(hashes).encode()).hexdigest()[:16]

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


def lasting_name(name: str) -> str:
    """A folder's absolute path, or a hub name with the commit that the cache has for it."""
    if folder := _local(name):
        return str(folder.absolute())
    model = parse_hub_name(name)
    snapshot = _cached(model) if model else None
    return str(model.at(snapshot)) if model and snapshot else name


def as_recorded(name: str, recorded: str) -> str:
    """`recorded`, a lasting name, where `name` is the same hub model with no revision."""
    model = parse_hub_name(recorded)
    return recorded if model and model.repository == name and not _local(name) else name


def find(name: str) -> ModelFiles:
    """The folder `name` or, where there is none, the hub's model, which is downloaded once."""
    if folder := _local(name):
        return ModelFiles(lasting_name(name), folder)
    if not (model := parse_hub_name(name)):
        raise InputError(
            f"the model {name!r} is neither a folder nor a hub name, OWNER/NAME or "
            "OWNER/NAME@REVISION"
        )
    folder = _fetch(model, FILES)
    found = ModelFiles(str(model.at(folder)), folder)
    if (shards := found.weight_files()) != [WEIGHTS]:
        _fetch(model.at(folder), shards)
    return found


def find_weights(name: str, not_here: str) -> ModelFiles:
    """A hub model's one file of weights, which is downloaded once.

    `not_here` says where else it was sought. A name with no revision may be a mistyped path, so
    the hub has less time to answer.
    """
    model = parse_hub_name(name)
    assert model
    folder = _cached(model)
    if not (folder and (folder / WEIGHTS).is_file()):
        try:
            folder = _download(
                model, [WEIGHTS], WAIT_SECONDS if model.revision else SHORT_WAIT_SECONDS
            )
        except Exception as error:  # As in `_fetch`.
            raise _not_given(model, not_here, error) from None
    found = ModelFiles(str(model.at(folder)), folder)
    found.path(WEIGHTS)
    return found


def is_in_the_cache(path: Path) -> bool:
    return path.resolve().is_relative_to(Path(huggingface_hub.constants.HF_HUB_CACHE).resolve())


def at_hand(name: str) -> ModelFiles | None:
    """As `find`, where that needs no download."""
    if folder := _local(name):
        return ModelFiles(lasting_name(name), folder)
    model = parse_hub_name(name)
    folder = _cached(model) if model else None
    if not (model and folder):
        return None
    found = ModelFiles(str(model.at(folder)), folder)
    needed = ["config.json", "tokenizer.json", "tokenizer_config.json", *found.weight_files()]
    return found if all((folder / file).is_file() for file in needed) else None


@functools.lru_cache
def _hash(path: Path, *version: int) -> str:
    """Both towers of a model ask for it, and a gigabyte takes seconds."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _local(name: str) -> Path | None:
    folder = Path(name).expanduser()
    return folder if name and folder.is_dir() else None


class UnknownRevisionError(InputError):
    """The hub has the model, and not that branch, tag or commit."""


class HubName(NamedTuple):
    repository: str
    revision: str | None

    def __str__(self) -> str:
        return f"{self.repository}@{self.revision}" if self.revision else self.repository

    def at(self, snapshot: Path) -> "HubName":
        """The cache names each folder after its commit."""
        return HubName(self.repository, snapshot.name)


class _LateBar(tqdm):
    """Shows a download, and nothing for a model that is already here."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"delay": 2})


def parse_hub_name(name: str) -> HubName | None:
    match = _HUB_NAME.fullmatch(name)
    return HubName(match[1], match[2]) if match else None


def _cached(name: HubName) -> Path | None:
    """The cache's folder for a model, which may lack some of its files."""
    with contextlib.suppress(OSError, ValueError):
        return _snapshot(name, [], local_files_only=True)
    return None


def _fetch(name: HubName, files: Sequence[str]) -> Path:
    """A folder with those of `files` that the model has, from the cache wherever that has them."""
    folder = _cached(name)
    absent = _absent(name.at(folder), folder, files) if folder else None
    if folder and absent == []:
        return folder
    has_weights = folder is not None and any(folder.glob("*.safetensors"))
    wanted = name.at(folder) if folder and has_weights else name
    # Another library's download leaves no list of files, and may well be enough.
    fallback = folder if has_weights and set(absent or ()) <= set(DENSE) else None
    try:
        wait = SHORT_WAIT_SECONDS if fallback else WAIT_SECONDS
        return _download(wanted, [*files, *ONLY_FOR_WARNINGS], wait)
    except Exception as error:  # The client's errors, and its HTTP library's, share no base.
        if not fallback:
            not_here = f"the model {name} is not a folder here nor whole in the cache"
            raise _not_given(name, not_here, error) from None
        cause = _cause(error)
        log.info(f"Using {name} as it is in the cache, as the hub did not give it ({cause}).")
        return fallback


def _download(name: HubName, files: Sequence[str], wait: float) -> Path:
    # snapshot_download asks the same with no time limit.
    huggingface_hub.HfApi().model_info(name.repository, revision=name.revision, timeout=wait)
    return _snapshot(name, files, tqdm_class=_LateBar)


def _not_given(name: HubName, not_here: str, error: Exception) -> InputError:
    if isinstance(error, errors.RevisionNotFoundError):
        return UnknownRevisionError(
            f"the Hugging Face hub has no revision {name.revision} of {name.repository}; "
            f"{name.repository}@main is its main branch"
        )
    is_unknown = isinstance(error, errors.RepositoryNotFoundError)
    advice = ". It has no such model, or that needs `hf auth login`" if is_unknown else ""
    return InputError(
        f"{not_here}, and the Hugging Face hub at {huggingface_hub.constants.ENDPOINT} did not "
        f"give it ({_cause(error)}){advice}"
    )


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _snapshot(name: HubName, files: Sequence[str], **options: Any) -> Path:
    patterns = [glob.escape(file) for file in files]
    folder = huggingface_hub.snapshot_download(
        name.repository, revision=name.revision, allow_patterns=patterns, **options
    )
    return Path(str(folder))


def _absent(name: HubName, folder: Path, files: Sequence[str]) -> list[str] | None:
    """Those of `files` that the model has and `folder` lacks; None where the cache cannot tell."""
    if not (absent := [file for file in files if not (folder / file).is_file()]):
        return []
    try:
        listed = huggingface_hub.get_cached_repo_tree(name.repository, revision=name.revision)
    except Exception:  # Older clients have neither this function nor its error's class.
        return None
    return [file.path for file in listed if file.path in absent]
