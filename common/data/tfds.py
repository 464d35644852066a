"""TensorFlow Datasets builders, made from downloaded files with no TensorFlow and no network.

    python -m common.data.tfds --name=tacos --root=data/tacos --out=data/tfds

A record is one video: its features as published, and its checked sentences. Sampling clips and
holding out val come later, so one prepared set serves any config.
"""

import argparse
import contextlib
import dataclasses
import functools
import itertools
import json
import math
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from common.data import cache, layouts
from common.data.annotations.columns import parse_names
from common.data.annotations.names import parse_fields
from common.data.faults import Faults
from common.data.features import arrays
from common.data.features.stores import Reader, Store, checked_videos, find_keys, open_store
from common.data.parsing import parse_qid
from common.data.types import Example, Reading
from common.errors import InputError, reported
from common.messages import show_messages
from common.paths import refuse_urls
from common.runtime.extras import needing

os.environ["NO_GCE_CHECK"] = "true"  # Google's libraries would probe for a cloud metadata server.
with reported() if __name__ == "__main__" else contextlib.nullcontext(), needing("tfds", "TFDS"):
    import importlib_resources  # noqa: F401  TFDS imports it late, and does not declare it.
    import tensorflow_datasets as tfds
    from google.protobuf import json_format, message
    from tensorflow_datasets.core.utils import gcs_utils
gcs_utils._is_gcs_disabled = True


class CustomMoments(tfds.core.GeneratorBasedBuilder):
    """Sentences, their moments and video features, from any folder that `data.root` accepts."""

    VERSION = tfds.core.Version("1.0.0")
    SET = "custom"

    def __init__(
        self,
        *,
        root: str | Path,
        features: str = "",
        columns: str = "",
        fields: str = "",
        files: str = "",
        data_dir: str | Path,
    ) -> None:
        """Reads and checks everything, because the schema needs the features' widths and type."""
        found = layouts.find_files(self.SET, str(root), features, files=files)
        reading = Reading(parse_names(columns), fields=parse_fields(fields))
        self._splits = found.read_annotations(self.SET, reading)
        self._stores = [open_store(path) for path in found.features]
        self._widths, self._dtype = _survey(self._stores, self._splits)
        super().__init__(data_dir=Path(data_dir).absolute(), file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        # Without an encoding, a record would round its times to float32.
        exact = functools.partial(tfds.features.Tensor, encoding="bytes")
        sentence = {
            "row": np.int64,
            "qid": tfds.features.Text(),
            "query": tfds.features.Text(),
            "paragraph_id": tfds.features.Text(doc="Empty where there is none."),
            "num_windows": np.int64,
            "span_dropped": np.bool_,
            "for_scoring": tfds.features.Text(doc="Any unclipped windows and ratings, as JSON."),
            "more_labels": tfds.features.Text(doc="Any later points and columns, as JSON."),
        }
        record = {
            "vid": tfds.features.Text(),
            "features": {
                f"kind_{kind}": exact(shape=(None, width), dtype=self._dtype)
                for kind, width in enumerate(self._widths)
            },
            "sentences": tfds.features.Sequence(sentence),
            "durations": exact(shape=(None,), dtype=np.float64, doc="Seconds, by sentence."),
            "points": exact(shape=(None,), dtype=np.float64, doc="Seconds, or NaN, by sentence."),
            "windows": exact(shape=(None, 2), dtype=np.float64, doc="Each sentence's in turn."),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(record),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[tuple[int, dict]]]:
        return {name: self._generate_examples(split) for name, split in self._splits.items()}

    def _generate_examples(self, split: list[Example]) -> Iterator[tuple[int, dict]]:
        videos: dict[str, dict[int, Example]] = {}
        for row, example in enumerate(split):
            videos.setdefault(example.vid, {})[row] = example
        keys = find_keys(self._stores, list(videos))
        checked = checked_videos(self._stores, keys)
        for number, (vid, parts) in enumerate(zip(videos, checked, strict=True)):
            kinds: dict[str, np.ndarray] = {
                f"kind_{kind}": part.astype(self._dtype) for kind, part in enumerate(parts)
            }
            yield number, {"vid": vid, "features": kinds, **_encoded(videos[vid])}


class TacosMoments(CustomMoments):
    """TACoS (Regneri et al., 2013), cut into paragraphs."""

    SET = "tacos"


class CharadesStaMoments(CustomMoments):
    """Charades-STA (Gao et al., 2017), with each video's sentences in time order."""

    SET = "charades_sta"


class CharadesCdMoments(CustomMoments):
    """Charades-CD (Yuan et al., 2021), in time order. Test is the out-of-distribution split."""

    SET = "charades_cd"


class ActivitynetMoments(CustomMoments):
    """ActivityNet Captions (Krishna et al., 2017). Val is val_1, and test is val_2."""

    SET = "activitynet"


class QvhighlightsMoments(CustomMoments):
    """QVHighlights (Lei et al., 2021)."""

    SET = "qvhighlights"


BUILDERS = {builder.SET: builder for builder in (CustomMoments, *CustomMoments.__subclasses__())}


def prepare(
    name: str,
    root: str | Path,
    out: Path,
    features: str = "",
    columns: str = "",
    fields: str = "",
    files: str = "",
) -> Path:
    """Writes the set under `out`, and returns its folder."""
    refuse_urls({"--root": root, "--out": out, "--features": features})
    builder = BUILDERS[name]
    if os.access(folder := out / builder.name / str(builder.VERSION), os.F_OK):
        raise InputError(f"{folder} is already prepared; remove it to prepare it again")
    settings = {"features": features, "columns": columns, "fields": fields, "files": files}
    try:
        builder(root=root, data_dir=out, **settings).download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error}") from None
    return folder


def read_prepared(
    tfds_dir: Path, name: str, cache_folder: Path
) -> tuple[dict[str, list[Example]], list[Store]]:
    """The splits and the feature stores of a prepared set, as its source files would give them."""
    folder = _find_prepared(tfds_dir.expanduser().absolute(), name)

    def build(entry: Path) -> None:
        with Faults() as faults, faults.at(folder), _reading():
            index = _index(folder)
        (entry / "index.json").write_text(json.dumps(index))

    def read(entry: Path) -> dict[str, Any]:
        return json.loads((entry / "index.json").read_text())

    index = cache.cached(cache_folder, "tfds", None, sorted(folder.iterdir()), build, read)
    splits = {
        split: [Example(**{name: _as_tuples(x) for name, x in row.items()}) for row in rows]
        for split, rows in index["splits"].items()
    }
    records, kinds = index["records"], index["kinds"]
    return splits, [_PreparedStore(folder, kind, records) for kind in range(kinds)]


class _PreparedStore(Store):
    """One kind of features. `records` gives each video's split and its number there."""

    def __init__(self, path: Path, kind: int, records: dict[str, tuple[str, int]]) -> None:
        super().__init__(path, ((vid, vid) for vid in records))
        self._kind, self._records = f"kind_{kind}", records

    def files(self, keys: Iterable[str]) -> list[Path]:
        return sorted(self.path.iterdir())

    def opened(self) -> contextlib.AbstractContextManager[Reader]:
        sources = tfds.builder_from_directory(self.path).as_data_source()

        def read(vid: str) -> np.ndarray:
            split, number = self._records[vid]
            with _reading():
                return sources[split][number]["features"][self._kind]

        return contextlib.nullcontext(read)


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        with arrays.reading():
            yield
    except (json_format.Error, message.Error) as error:
        raise InputError(f"is cut off or damaged ({error})") from None


def _survey(stores: list[Store], splits: dict[str, list[Example]]) -> tuple[list[int], type]:
    """Each store's width, and the type that holds all their values."""
    vids = sorted({example.vid for split in splits.values() for example in split})
    dtype = np.dtype(np.float16)
    for parts in checked_videos(stores, find_keys(stores, vids)):
        dtype = np.result_type(dtype, *parts)
    return [part.shape[1] for part in parts], dtype.type


def _encoded(rows: dict[int, Example]) -> dict[str, Any]:
    examples = rows.values()
    return {
        "sentences": [
            {
                "row": row,
                "qid": str(example.qid),
                "query": example.query,
                "paragraph_id": example.paragraph_id or "",
                "num_windows": len(example.windows),
                "span_dropped": example.span_dropped,
                "for_scoring": json.dumps([example.unclipped_windows, example.ratings]),
                "more_labels": json.dumps([example.later_points, example.columns]),
            }
            for row, example in rows.items()
        ],
        "durations": np.array([example.duration for example in examples], float),
        "points": np.array([example.point for example in examples], float),
        "windows": np.array([w for e in examples for w in e.windows], float).reshape(-1, 2),
    }


def _decoded(record: dict[str, Any]) -> Iterator[tuple[int, Example]]:
    sentences, windows = record["sentences"], map(tuple, record["windows"].tolist())
    for index, point in enumerate(record["points"].tolist()):
        qid, query, paragraph = (
            sentences[name][index].decode() for name in ("qid", "query", "paragraph_id")
        )
        # A set that an earlier release prepared lacks the last of these, or both.
        names = [name for name in ("for_scoring", "more_labels") if name in sentences]
        more = [field for name in names for field in json.loads(sentences[name][index])]
        example = Example(
            parse_qid(qid),
            record["vid"].decode(),
            query,
            float(record["durations"][index]),
            tuple(itertools.islice(windows, sentences["num_windows"][index])),
            None if math.isnan(point) else point,
            paragraph or None,
            bool(sentences["span_dropped"][index]),
            *_as_tuples(more),
        )
        yield int(sentences["row"][index]), example


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _index(folder: Path) -> dict[str, Any]:
    """All but the features. It is cached, because reading a record reads its features too."""
    builder = tfds.builder_from_directory(folder)
    splits, records = {}, {}
    for split, source in builder.as_data_source().items():
        rows: dict[int, Example] = {}
        for number in range(len(source)):
            record = source[number]
            records[record["vid"].decode()] = split, number
            rows.update(_decoded(record))
        splits[split] = [dataclasses.asdict(rows[row]) for row in sorted(rows)]
    return {"splits": splits, "records": records, "kinds": len(builder.info.features["features"])}


def _find_prepared(tfds_dir: Path, name: str) -> Path:
    """`tfds_dir` itself or the named set under it; for "custom", also the only set there."""
    found = {
        other: folder
        for other, builder in BUILDERS.items()
        for folder in (tfds_dir / builder.name / str(builder.VERSION), tfds_dir)
        if os.access(folder / "dataset_info.json", os.F_OK)
    }
    if name == "custom" and len(found) == 1:
        return found.popitem()[1]
    if name not in found:
        raise InputError(
            f"data.tfds_dir is {tfds_dir}, which holds no prepared {name} set. Prepare it with\n"
            f"  python -m common.data.tfds --name={name} --root=FOLDER --out={tfds_dir}"
        )
    return found[name]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m common.data.tfds", description=prepare.__doc__)
    parser.add_argument("--name", choices=BUILDERS, default="custom", help="as data.name")
    parser.add_argument("--root", required=True, help="as data.root")
    for field in ("features", "fields", "files"):
        parser.add_argument(f"--{field}", default="", help=f"as data.{field}")
    parser.add_argument("--columns", default="", help="those that data.columns may name")
    parser.add_argument("--out", type=Path, required=True, help="becomes data.tfds_dir")
    flags = parser.parse_args(argv)
    show_messages()
    with reported(), contextlib.redirect_stdout(sys.stderr):
        out = flags.out.expanduser()
        settings = flags.features, flags.columns, flags.fields, flags.files
        folder = prepare(flags.name, flags.root, out, *settings)
    print(folder)


if __name__ == "__main__":
    main()
