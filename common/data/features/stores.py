"""Where a set's video features lie: a folder of arrays, or one HDF5 file."""

import abc
import collections
import contextlib
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from pathlib import Path

import h5py
import numpy as np
import tqdm
from jaxtyping import Float

from common.data.faults import NAMED, Faults, brief
from common.data.features import arrays
from common.data.features.arrays import FEATURE_NAMES
from common.data.ids import VideoNames, composed, video_key
from common.errors import InputError
from common.runtime.files import walk

Reader = Callable[[str], np.ndarray]

# One kind of a folder's features, by what follows the video's id, as in features/VID_rgb.npy.
_KIND = re.compile(r"VID(.+)\.np[yz]")
_NO_FEATURES = ("_fps", "_timestamps_ms")  # video_features saves these beside them.


class Store(abc.ABC):
    """Arrays under keys. An id is only matched against the keys, and never made into a path."""

    def __init__(self, path: Path, named_keys: Iterable[tuple[str, str]]) -> None:
        self.path = path
        self.names = VideoNames(named_keys)

    def key(self, vid: str) -> str:
        """The key of a video, whose id matches with or without its extension."""
        if not (keys := self.names.find(vid)):
            hint = self._did_you_mean(vid) or self._hint(vid)
            raise InputError(f"{self.path}: no features for video {brief(vid)}{hint}")
        if len(keys) > 1:
            raise InputError(f"{self.path}: video {brief(vid)} matches {' and '.join(keys)}")
        return keys[0]

    def _did_you_mean(self, vid: str) -> str:
        if not (similar := self.names.similar(vid)):
            return ""
        dropped = "; a spreadsheet drops an id's zeros unless its column is text"
        cause = dropped if vid.replace(".", "", 1).isdigit() else ""
        return f" (there is {' and '.join(map(brief, similar[:3]))}{cause})"

    def _hint(self, vid: str) -> str:
        return ""

    def check_kinds(self, vids: Sequence[str]) -> None:  # noqa: B027  Only folders have kinds.
        """Raises InputError if the videos' arrays are there, under longer names."""

    def place(self, key: str) -> str:
        return f"{self.path}, video {brief(key)}"

    def files(self, keys: Iterable[str]) -> list[Path]:
        """The files whose change would change these keys' arrays."""
        return [self.path]

    @abc.abstractmethod
    def opened(self) -> contextlib.AbstractContextManager[Reader]:
        """A function from a key to its unchecked array."""


class FolderStore(Store):
    """With a `suffix`, only the files whose names have it after the video's id."""

    def __init__(self, path: Path, suffix: str = "") -> None:
        self._suffix, self._stems = suffix, {x: x.rpartition(".")[0] for x in array_files(path)}
        own = ((stem, key) for key, stem in self._stems.items() if stem.endswith(suffix))
        super().__init__(path, ((stem.removesuffix(suffix), key) for stem, key in own))

    def _hint(self, vid: str) -> str:
        return f" (the file {brief(video_key(vid) + self._suffix + '.npy')} is missing)"

    def check_kinds(self, vids: Sequence[str]) -> None:
        if any(map(self.names.find, vids)):
            return
        ids, counts = set(map(video_key, vids)), collections.Counter[str]()
        for key, stem in self._stems.items():
            cuts = (mark.start() for mark in re.finditer("[_.-]", stem))
            if not stem.endswith(_NO_FEATURES):
                counts.update(key[cut:] for cut in cuts if composed(stem[:cut]) in ids)
        if kinds := [f"{self.path}/VID{x}" for x, count in counts.items() if 2 * count > len(ids)]:
            raise InputError(
                f"{self.path} has these kinds of features: {', '.join(kinds[:NAMED])}. Choose with "
                "--config.data.features, where VID stays as it is; several joined by commas are "
                "used side by side"
            )

    def place(self, key: str) -> str:
        return str(self.path / key)

    def files(self, keys: Iterable[str]) -> list[Path]:
        return [self.path / key for key in keys]

    def opened(self) -> contextlib.AbstractContextManager[Reader]:
        return contextlib.nullcontext(lambda key: arrays.load_array(self.path / key, FEATURE_NAMES))


class Hdf5Store(Store):
    def __init__(self, path: Path) -> None:
        try:
            with arrays.reading(), h5py.File(path, "r") as file:
                super().__init__(path, ((key, key) for key in file))
        except InputError as error:
            raise InputError(f"{path}: not a folder, and as an HDF5 file it {error}") from None

    @contextlib.contextmanager
    def opened(self) -> Iterator[Reader]:
        def read(key: str) -> np.ndarray:
            with arrays.reading():
                node = file[key]
                if isinstance(node, h5py.Group):
                    node = arrays.member(node, FEATURE_NAMES)
                return np.asarray(node[()])

        with h5py.File(self.path, "r") as file:
            yield read


def open_store(path: Path) -> Store:
    if kind := _KIND.fullmatch(path.name):
        return FolderStore(path.parent, kind[1])
    return FolderStore(path) if path.is_dir() else Hdf5Store(path)


def folder_of(path: Path) -> Path:
    """What must exist for a part of data.features."""
    return path.parent if _KIND.fullmatch(path.name) else path


def find_keys(stores: Sequence[Store], vids: Sequence[str]) -> list[list[str]]:
    """Each store's key for each video. Missing ones are raised before any features are read."""
    keys: list[list[str]] = [[] for _ in stores]
    for store in stores:
        store.check_kinds(vids)
    with Faults() as faults:
        for vid in vids:
            for store, found in zip(stores, keys, strict=True):
                with faults.at():
                    found.append(store.key(vid))
    return keys


def checked_videos(
    stores: Sequence[Store], keys: Sequence[Sequence[str]]
) -> Generator[list[Float[np.ndarray, "_ _"]], None, None]:
    """Each video's matrix from each store. After a fault it only checks, and raises at the end."""
    shapes: list[dict[str, tuple[int, ...]]] = [{} for _ in stores]
    videos = list(zip(*keys, strict=True))
    with contextlib.ExitStack() as opened, Faults() as faults:
        readers = [opened.enter_context(store.opened()) for store in stores]
        for video in tqdm.tqdm(videos, "features", unit="video", delay=3, disable=None):
            parts = []
            for store, read, key, seen in zip(stores, readers, video, shapes, strict=True):
                with faults.at(store.place(key)):
                    parts.append(arrays.checked_matrix(read(key)))
                    seen[store.place(key)] = parts[-1].shape
            if not faults.found:
                yield parts
        for seen in shapes:
            arrays.check_shapes(seen, faults)


def files_of(stores: Sequence[Store], keys: Sequence[Sequence[str]]) -> list[Path]:
    return [file for store, own in zip(stores, keys, strict=True) for file in store.files(own)]


def array_files(folder: Path) -> list[str]:
    """The .npy and .npz files at any depth, relative to the folder."""
    found = []
    for parent, names in walk(folder, {}, hidden=True):
        inner = parent.relative_to(folder)
        found += [
            (inner / n).as_posix() for n in names if n.lower().endswith(arrays.ARRAY_SUFFIXES)
        ]
    return sorted(found)
