"""Finds a set's files in a user's folder or another project's, or says where to get them."""

import dataclasses
import functools
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from common.data.annotations import split_files
from common.data.annotations.examples import read_splits
from common.data.annotations.split_files import children, listed
from common.data.faults import NAMED
from common.data.features import extraction
from common.data.features.arrays import ARRAY_SUFFIXES, HDF5_SUFFIXES
from common.data.features.stores import array_files, folder_of
from common.data.further_tests import is_further_test, left_out_if_faulty
from common.data.types import USUAL_READING, Example, Reading
from common.errors import InputError
from common.messages import log

_FOLDER_NAMES = {
    "tacos": ("tacos",),
    "charades_sta": ("charadessta", "charades"),
    "charades_cd": ("charadescd",),
    "activitynet": ("activitynet", "activitynetcaptions"),
    "qvhighlights": ("qvhighlights", "qvhighlight"),
}
LABELLED_TEST = "highlight_test_with_gt.jsonl"  # The test file that was released first has none.

DATA = Path("data")  # Where the configs look.
GLOVE_FILE = "glove.840B.300d.txt"
BUILT = ("cooking", "youcook_speech", "charades_clip")  # `cotel download` builds these.

_VIGA = "https://github.com/r-cui/ViGA"
_2D_TAN = "https://github.com/microsoft/VideoX/tree/master/2D-TAN"
_CBP = "https://github.com/JaywongWang/CBP"
_CHARADES_FEATURES = (
    "i3d/VID.npy",
    "I3D features, linked from https://github.com/JonghwanMun/LGI4temporalgrounding",
)

# Which files each set needs, and where they are published.
PUBLISHED_FILES = {
    "custom": [
        (
            "train.jsonl, train.csv or train.xlsx",
            "a row for each sentence; val and test files are optional",
        ),
        ("features/VID.npy", "an array of (clips, width) for each video; see docs/data.md"),
    ],
    "tacos": [
        ("train.json, val.json, test.json", f"{_VIGA}, in data/tacos/annotations/glance"),
        ("tall_c3d_features.hdf5", f"C3D features, linked from {_2D_TAN}"),
    ],
    "charades_sta": [
        (
            "charades_sta_train.txt, charades_sta_test.txt",
            f"{_VIGA}, in data/charadessta/annotations/glance",
        ),
        (
            "Charades_v1_train.csv, Charades_v1_test.csv",
            f"{_VIGA}, in data/charadessta/annotations",
        ),
        _CHARADES_FEATURES,
    ],
    "charades_cd": [
        (
            "charades_train.json, charades_val.json, charades_test_ood.json, "
            "charades_test_iid.json",
            "https://github.com/yytzsy/grounding_changing_distribution, in Charades-CD",
        ),
        (
            "charades_c3d_fc6_nonoverlap.hdf5, or c3d/VID.npy",
            f"C3D features, the kind that Zhong et al. use; linked from {_CBP}. "
            "Charades-STA's other features work too",
        ),
    ],
    "activitynet": [
        (
            "train.json, val_1.json, val_2.json",
            f"{_VIGA}, in data/activitynetcaptions/annotations/glance",
        ),
        (
            "sub_activitynet_v1-3.c3d.hdf5",
            "C3D features, from http://activity-net.org/challenges/2016/download.html",
        ),
    ],
    "qvhighlights": [
        (
            "highlight_train_release.jsonl, highlight_val_release.jsonl, "
            "highlight_test_with_gt.jsonl",
            "https://github.com/jayleicn/moment_detr, in data",
        ),
        (
            "clip/VID.npz, slowfast/VID.npz, clip_text/qidQID.npz",
            "QVHighlights' features, linked from https://github.com/line/lighthouse",
        ),
    ],
}
_GUIDE_TO_TESTING = (
    "A set to test on has a file named test, test_NAME or val, such as test.jsonl, and features of "
    "the run's kind. data.features and data.text_features are the run's unless a flag sets them."
)


@dataclasses.dataclass(frozen=True)
class Files:
    annotations: dict[str, Path]
    features: list[Path]
    text_features: Path | None
    word_vectors: Path | None
    further_tests: dict[str, Path] = dataclasses.field(default_factory=dict)

    def read_annotations(
        self, name: str, reading: Reading = USUAL_READING
    ) -> dict[str, list[Example]]:
        """Every split's examples, but for a further test split whose file has faults."""
        durations = extraction.durations(self.features)
        splits = read_splits(self.annotations, name, durations, reading=reading)
        for split, path in self.further_tests.items():
            with left_out_if_faulty(split):
                splits |= read_splits({split: path}, name, durations, reading=reading)
        return splits


def find_files(
    name: str,
    root: str,
    features: str = "",
    text_features: str = "",
    word_vectors: str = "",
    text_only: bool = False,
    with_train: bool = True,
    files: str = "",
) -> Files:
    """Every file that a set needs, or one message with all that is missing and where to get it.

    With `text_only`, the annotations and video features come from elsewhere and are not sought.
    Without `with_train`, the set is only to be scored, and any training file is left out.
    `files` is data.files.
    """
    top = Path(root).expanduser()
    stated = {} if text_only else split_files.parse_files(files)
    chosen = {split: top / file if file else None for split, file in stated.items()}
    folder, annotations = (top, {}) if text_only else _find_set(top, name, chosen=chosen)
    if not (annotations or text_only) and ("train" in chosen or not with_train):
        folder, annotations = _find_set(top, name, False, chosen)
    has_splits = bool(annotations or ("train" in chosen if with_train else any(chosen.values())))
    may_be_qvhighlights = name == "qvhighlights" and annotations if with_train else not text_only
    if may_be_qvhighlights and _exists(folder / LABELLED_TEST):
        annotations["test"] = folder / LABELLED_TEST
    checkout = _checkout_features(folder)
    missing = [
        f"data.files has {split}={stated[split]}, and {path} does not exist"
        for split, path in chosen.items()
        if path and not _exists(path) and (with_train or split != "train")
    ]

    def locate(field: str, setting: str) -> Path | None:
        if not setting:
            return None
        for base in (top, folder, *checkout, Path()):
            if _exists(folder_of(path := base / Path(setting.strip()).expanduser())):
                return path
        missing.append(f"data.{field} is {setting}, which does not exist")
        return None

    if not has_splits and not text_only:
        wanted = "training" if with_train else "val or test"
        cause = f"holds no {wanted} annotations" if _exists(top) else "does not exist"
        if unread := split_files.unread_files(top):
            cause += (
                f" (it has {listed(unread[:NAMED])}, and data.files can say which split each is)"
            )
        missing.append(f"data.root is {top}, which {cause}")
    text, vectors = locate("text_features", text_features), locate("word_vectors", word_vectors)
    stores = [path for part in features.split(",") if (path := locate("features", part))]
    if has_splits and not stores and not features.strip(", "):
        stores = _find_features([folder, *checkout, top], text)
        if not stores:
            missing.append(f"{folder} holds no video features")
    if missing:
        advice = guide(name, top, word_vectors) if with_train else _GUIDE_TO_TESTING
        raise InputError("; ".join(missing) + ".\n" + advice)
    if has_splits:
        annotations = split_files.completed(folder, annotations, chosen)
        if not with_train:
            annotations.pop("train", None)
        if not annotations:
            raise InputError(f"{folder} has only a training split.\n{_GUIDE_TO_TESTING}")
        sources = [f"{split} from {path}" for split, path in annotations.items()]
        log.info(f"Reading {', '.join(sources)}, and features from {listed(stores)}")
    further = {split: path for split, path in annotations.items() if is_further_test(split)}
    usual = {split: path for split, path in annotations.items() if split not in further}
    return Files(usual, stores, text, vectors, further)


def has_annotations(root: str) -> bool:
    return bool(_find_set(Path(root).expanduser(), "custom", needs_train=False)[1])


def features_in(folder: Path) -> list[Path]:
    """The features that a run would find in a set's folder without being told."""
    return _find_features([folder], None)


def extracted_near(annotations: Path) -> list[Path]:
    """The extracted features in an annotation file's folder, or one level below it."""
    folders = [annotations.parent, *children(annotations.parent)]
    return [folder for folder in folders if _exists(folder / extraction.FILE)]


def guide(name: str, root: Path, word_vectors: str) -> str:
    """What to put where, for someone whose data is missing."""
    lines = []
    if name != "custom" or root.name in BUILT:
        wanted = root.name if name == "custom" else name
        lines.append(f"To download the set: {_download_command(wanted, root, DATA / wanted)}")
    lines.append(f"These files go in {root} (or set --config.data.root to where they are):")
    for files, source in PUBLISHED_FILES[name]:
        lines += [f"  {files}", f"      {source}"]
    if word_vectors:
        command = _download_command("glove", Path(word_vectors).parent, DATA)
        lines += [
            f"The word vectors go at {word_vectors}:",
            f"      {command} gets {GLOVE_FILE}, from",
            "      https://nlp.stanford.edu/projects/glove/",
            "      (or pass --config.data.word_vectors= to learn embeddings from scratch)",
        ]
    lines.append("A ViGA, 2D-TAN, VSLNet or Lighthouse data folder also works as it is.")
    return "\n".join(lines)


def _download_command(name: str, folder: Path, default: Path) -> str:
    out = [] if folder == default else [f"--out={folder}"]
    return f"cotel download {shlex.join([name, *out])}"


def _find_set(
    root: Path, name: str, needs_train: bool = True, chosen: Collection[str] = ()
) -> tuple[Path, dict[str, Path]]:
    """The set in `root`; or, in a checkout or a folder of several sets, the one that is meant.

    A later way to find it counts only where those before it find nothing.
    """
    usual = functools.partial(split_files.find, name=name, needs_train=needs_train, chosen=chosen)
    fallback = functools.partial(usual, fallback=True)
    among_words = functools.partial(
        split_files.find_among_words, needs_train=needs_train, chosen=chosen
    )
    in_checkouts = ["data", "dataset", "data/dataset"]
    ways: list[tuple[Callable[[Path], dict[str, Path]], list[str]]] = [
        (usual, ["", "data"]),
        (fallback, ["", *in_checkouts]),
        (among_words, in_checkouts if name == "custom" else ["", *in_checkouts]),
    ]
    for find, parents in ways:
        if annotations := find(root):
            return root, annotations
        folders = [
            folder
            for parent in ([] if "train" in chosen else parents)
            for folder in children(root / parent)
            if name == "custom" or _plain(folder.name) in _FOLDER_NAMES[name]
        ]
        sets = {folder: found for folder in folders if (found := usual(folder) or find(folder))}
        if len(sets) > 1:
            raise InputError(f"{root} holds several sets; set data.root to one of {listed(sets)}")
        if sets:
            return sets.popitem()
    return root, {}


def _checkout_features(folder: Path) -> list[Path]:
    """Lighthouse keeps the features of data/<set> in features/<Set>, as VSLNet does dataset/'s."""
    folder = folder.absolute() if folder.name not in ("", "..") else folder.resolve()
    lighthouse = any(path.name.endswith("_release.jsonl") for path in children(folder))
    if not lighthouse and folder.parent.name != "dataset":
        return []
    sets = children(folder.parent.parent / "features")
    return [path for path in sets if _plain(path.name) == _plain(folder.name)]


def _find_features(folders: Iterable[Path], text_features: Path | None) -> list[Path]:
    """The one store of video features in the first folder that has any."""
    for folder in folders:
        if _holds_arrays(folder / "features"):
            return [folder / "features"]
        if _exists(folder / extraction.FILE) and _holds_arrays(folder):
            return [folder]
        nearby = children(folder) + children(folder / "features")
        nearby += [p for child in nearby for p in children(child) if p.suffix in HDF5_SUFFIXES]
        stores = [
            path
            for path in dict.fromkeys(nearby)
            if (path.suffix.lower() in HDF5_SUFFIXES or _holds_arrays(path))
            and not re.search(r"(^|_)(text|glove)($|_)", path.name)
            and path != text_features
        ]
        if len(stores) > 1:
            raise InputError(
                f"{folder} holds several kinds of features: "
                f"{listed(path.relative_to(folder) for path in stores)}. Choose with "
                "--config.data.features; several joined by commas are used side by side"
            )
        if stores or _holds_arrays(folder):
            return stores or [folder]
    return []


def _holds_arrays(folder: Path) -> bool:
    """Extracted features count at any depth, as their videos' folders are kept."""
    if _exists(folder / extraction.FILE):
        return bool(array_files(folder))
    return any(path.suffix.lower() in ARRAY_SUFFIXES for path in children(folder))


def _exists(path: Path) -> bool:
    return os.access(path, os.F_OK)  # Path.exists raises on a long name or a closed folder.


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
