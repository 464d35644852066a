"""One set's checked examples and the way to their features: from a folder, TFDS or the demo."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ml_collections import ConfigDict

from common.data import cache, layouts, plausibility, synthetic
from common.data.annotations import columns
from common.data.annotations.examples import from_dicts
from common.data.features import stacking
from common.data.features.stacking import Splits
from common.data.features.stores import open_store
from common.data.ids import VideoNames, with_one_id_each
from common.data.text import embeddings
from common.data.types import Example, Reading
from common.errors import InputError

# The clips of some splits' videos, which have the width given, if one is.
Stack = Callable[[Splits, int | None], stacking.Stacked]
TextFiles = Callable[[Sequence[Example]], list[Path]]


@dataclasses.dataclass(frozen=True)
class Source:
    """`places` has what messages call each split. `text_files` is for data.text_features."""

    splits: Splits
    places: Mapping[str, object]
    stack: Stack
    text_files: TextFiles | None
    word_vectors: Path | None
    id_prefix: str = ""  # As in `Dataset`.


class Reader:
    """`needs_vectors` is whether data.word_vectors must be found."""

    def __init__(
        self, data: ConfigDict, reading: Reading, needs_vectors: bool, with_train: bool = True
    ) -> None:
        self._data, self._reading, self._with_train = data, reading, with_train
        self._word_vectors = data.word_vectors if needs_vectors else ""
        # For each folder of text features, the query of each qid that has named a file in it.
        self._taken: dict[Path, dict[int | str, str]] = {}

    def read(self, root: str) -> Source:
        """`root` is one of the folders of data.root."""
        data = self._data
        files = self._find(root, text_only=data.name == "demo" or bool(data.tfds_dir))
        if data.name == "demo":
            splits, videos = synthetic.generate()
            stack = functools.partial(stacking.from_arrays, videos, data, "the demo")
            return self._source(self._chosen(splits, ""), {}, stack, files)
        if data.tfds_dir:
            from common.data.tfds import read_prepared  # Optional, and slow to import.

            cache_folder = cache.cache_folder(data.cache_dir)
            splits, stores = read_prepared(Path(data.tfds_dir), data.name, cache_folder)
            splits = self._chosen(splits, f"; prepare {data.tfds_dir} again with --columns")
        else:
            splits = files.read_annotations(data.name, self._reading)
            stores = [open_store(path) for path in files.features]
        if not splits:
            raise InputError(f"{data.tfds_dir or root} has no val or test split that can be read")
        paths = files.annotations | files.further_tests
        places = {name: paths.get(name, data.tfds_dir) for name in splits}
        plausibility.warn_of_labels([(places[name], split) for name, split in splits.items()])
        stack = functools.partial(stacking.from_stores, stores, data)
        return self._source(with_one_id_each(splits, stores[0].names), places, stack, files)

    def from_arrays(self, videos: Mapping, splits: Mapping[str, Sequence[Mapping]]) -> Source:
        by_name = {str(vid): array for vid, array in videos.items()}
        names = VideoNames((name, name) for name in by_name)
        examples = with_one_id_each(from_dicts(splits, self._reading), names)
        plausibility.warn_of_labels(list(examples.items()))
        stack = functools.partial(stacking.from_arrays, by_name, self._data, "the arrays")
        return self._source(examples, {}, stack, self._find(self._data.root, text_only=True))

    def _find(self, root: str, text_only: bool) -> layouts.Files:
        data = self._data
        return layouts.find_files(
            "custom" if data.name == "demo" else data.name,
            root,
            "" if text_only else data.features,
            data.text_features,
            self._word_vectors,
            text_only,
            self._with_train,
            data.files,
        )

    def _chosen(self, splits: Splits, advice: str) -> Splits:
        """Of examples that are checked already, what is to be read."""
        if not self._with_train:
            return {name: split for name, split in splits.items() if name != "train"}
        return splits | {"train": columns.chosen(splits["train"], self._reading.columns, advice)}

    def _source(
        self, splits: Splits, places: Mapping[str, object], stack: Stack, files: layouts.Files
    ) -> Source:
        text_files = None
        if folder := files.text_features:
            taken = self._taken.setdefault(folder.resolve(), {})
            text_files = functools.partial(embeddings.feature_files, folder, taken=taken)
        return Source(splits, places, stack, text_files, files.word_vectors)
