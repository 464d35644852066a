"""Says which file in a folder is each split, and which others look like one."""

import itertools
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from common.data import further_tests
from common.data.annotations import label_studio, names, tables
from common.data.faults import NAMED, Faults, brief
from common.data.features import extraction
from common.data.ids import composed
from common.data.parsing import parse_pairs, read_lines
from common.data.types import USUAL_READING
from common.errors import InputError
from common.messages import log
from common.paths import refuse_urls

VSLNET_LENGTHS = "charades.json"

# Each way of naming annotation files, and the names that each split goes by.
_TEXT, _SHEET = r"({})\.(jsonl|csv|tsv|json)", r"({})\.(xlsx|txt)"
_NAMINGS = {
    "custom": _TEXT,
    "charades_sta": r"charades_sta_({})\.txt",
    "charades_cd": r"(charades|anet)_({})\.json",
    "lighthouse": r".+_({})_release\.jsonl",
}
# These count only where none of those does, so that they displace no file of a stored run.
_FALLBACK_NAMINGS = {"spreadsheet": _SHEET, "ego4d": r"nlq_({})(_unannotated)?\.json"}
_AMONG_WORDS = r"(?!predictions_)(.+[_-])?({})(_data)?\.jsonl?"  # As in D3G's glance_train.json.
_SPLITS = {"train": "train", "val": "val|val_1|valid|validation|dev", "test": "test|val_2|test_ood"}
_FURTHER = rf"{further_tests.NAME}|novel_(composition|word)"  # Charades-CG and ActivityNet-CG's.
_ANY_SPLIT = "|".join([*_SPLITS.values(), further_tests.NAME])
_YOUCOOK = re.compile(r"youcook(ii|2)_annotations_trainval\.json", re.IGNORECASE)
_PLACES = ("annotations/glance", "glance", "annotations", "")  # ViGA's points come first.

_SPLIT_WORD = re.compile(r"(?<![a-z])(train|val|valid|dev|test)(ing|ation|set|val|data)?(?![a-z])")
_TABLE_SUFFIX = re.compile(r"\.((nd)?jsonl?|[ct]sv|txt|xls[xmb]?|ods|numbers|parquet)(\.\w+)?$")
_NO_SPLIT = re.compile(r"~\$|charades_v1_|predictions_")  # Excel's lock, lengths, and our output.


def parse_files(setting: str) -> dict[str, str]:
    """`data.files`: each split's file, from data.root. An empty one leaves that split out."""
    refuse_urls({"data.files": re.sub(r"""=["']?""", ",", setting)})
    pairs = parse_pairs(setting, "data.files", "test=a.json,test_night=b.json")
    for split, file in pairs.items():
        is_split = split in _SPLITS or further_tests.is_further_test(split)
        if not is_split or split != split.lower():
            raise InputError(f"data.files has {brief(split)}, not train, val, test or test_name")
        if (
            file.startswith(("/", "~"))
            or ".." in Path(file).parts
            or (split, file) == ("train", "")
        ):
            raise InputError(f"data.files has {split}={file}, and takes a file within data.root")
    return pairs


def find(
    folder: Path,
    name: str,
    fallback: bool = False,
    needs_train: bool = True,
    chosen: Collection[str] = (),
) -> dict[str, Path]:
    """The file of each split not `chosen`. With `needs_train`, nothing if there is no train."""
    needed = "train" if needs_train else _ANY_SPLIT
    places, patterns = _places(folder), _FALLBACK_NAMINGS if fallback else _NAMINGS
    namings = [naming for naming in patterns if _matching(places, patterns[naming], needed)]
    own = [patterns[naming] for naming in ([name] if name in namings else namings)]
    files = {}
    for split in (split for split in _SPLITS if split not in chosen):
        paths = [path for pattern in own for path in _matching(places, pattern, _SPLITS[split])]
        files.update(_only(split, paths))
    if not files:
        files = _further(folder, own)
    if fallback and not files:
        youcook = [path for paths in places for path in paths if _YOUCOOK.fullmatch(path.name)]
        return _only("train", youcook) | _only("test", youcook)
    return files


def find_among_words(
    folder: Path, needs_train: bool = True, chosen: Collection[str] = ()
) -> dict[str, Path]:
    """`find`, for a folder where that finds nothing, and whose files have other words too."""
    places = _places(folder)
    paths = {
        split: _matching(places, _TEXT, spellings) or _matching(places, _AMONG_WORDS, spellings)
        for split, spellings in _SPLITS.items()
    }
    if needs_train and not paths["train"]:
        return {}
    return {k: x for s in paths if s not in chosen for k, x in _only(s, paths[s]).items()}


def completed(
    folder: Path, files: Mapping[str, Path], chosen: Mapping[str, Path | None] | None = None
) -> dict[str, Path]:
    """`files`, with those `chosen`, those in another format than the first, and further splits.

    Names what is left unread.
    """
    chosen = chosen or {}
    stated = {split: path for split, path in chosen.items() if path}
    first = next(iter([*files.values(), *stated.values()]))
    is_text, is_sheet = _has_naming(first, _TEXT), _has_naming(first, _SHEET)
    found = {split: path for split, path in files.items() if split in _SPLITS} | stated
    causes: dict[Path, str] = {}
    for split in (split for split in _SPLITS if split not in files and split not in chosen):
        if is_sheet:
            found |= _only(split, _matching(_places(folder), _TEXT, _SPLITS[split]))
        elif is_text:
            # A stored run may have had any val.txt beside its files, such as a list of ids.
            paths = _matching(_places(folder), _SHEET, _SPLITS[split])
            causes |= {path: cause for path in paths if (cause := _why_no_table(path))}
            found |= _only(split, [path for path in paths if path not in causes])
            if split in found:
                log.info(
                    f"{found[split]} is the {split} split. To resume a run that began without it, "
                    "move it out of the folder."
                )
    own = [naming for naming in _NAMINGS.values() if _has_naming(first, naming)]
    further = _further(folder, own if own and not is_text else [_TEXT, _SHEET], found.values())
    found = {split: found[split] for split in _SPLITS if split in found} | further | stated
    found = {split: path for split, path in found.items() if split in stated or split not in chosen}
    for cause in causes.values():
        log.warning(f"warning: a file that looks like a split is not read. {cause}")
    if unread := [path for path in unread_files(folder, found.values()) if path not in causes]:
        more = f" and {len(unread) - NAMED:,} more" if unread[NAMED:] else ""
        text = (
            f"files that may hold annotations and are not read: {listed(unread[:NAMED])}{more}. "
            "A split is one file, named as in val.csv or test_night.xlsx, or chosen by data.files"
        )
        if (is_text or is_sheet) and not chosen and any(map(_is_like_a_split, unread)):
            log.warning(f"warning: {text}")
        else:  # The benchmarks publish more files than are used.
            log.info(text[0].upper() + text[1:])
    return found


def _further(folder: Path, namings: Iterable[str], read: Collection[Path] = ()) -> dict[str, Path]:
    """The splits named test_NAME, but for the files that are `read` as another."""
    patterns = [re.compile(x.format(f"(?P<split>{_FURTHER})")) for x in namings]
    paths: dict[str, list[Path]] = {}
    for place in _places(folder):
        here: dict[str, list[Path]] = {}
        for path, pattern in itertools.product(place, patterns):
            if match := pattern.fullmatch(composed(path.name).lower()):
                here.setdefault("test_" + match["split"].removeprefix("test_"), []).append(path)
        paths = here | paths  # An earlier place wins.
    found: dict[str, Path] = {}
    for split in sorted(paths):
        own = [path for path in paths[split] if "test_" in path.name.lower()] or paths[split]
        if not any(path in read for path in own):
            with further_tests.left_out_if_faulty(split):
                found |= _only(split, own)
    return found


def unread_files(folder: Path, read: Iterable[Path] = ()) -> list[Path]:
    """Those, other than `read`, that may hold annotations. The likeliest come first."""
    used = set(read)
    used |= {path.parent.parent / path.name for path in used if path.parent.name == "glance"}
    others = [path for paths in _places(folder) for path in paths if path not in used]
    likely = list(filter(_is_like_a_split, others))
    return likely + [path for path in others if path not in likely and _may_hold_rows(path)]


def _is_like_a_split(path: Path) -> bool:
    if label_studio.EXPORT_NAME.fullmatch(name := path.name.lower()):
        return True
    return bool(
        _SPLIT_WORD.search(name) and _TABLE_SUFFIX.search(name) and not _NO_SPLIT.match(name)
    )


def _may_hold_rows(path: Path) -> bool:
    """Most .txt files are notes or word vectors, so one counts only if it begins as ours do."""
    name = path.name.lower()
    if name in (extraction.FILE, VSLNET_LENGTHS) or _NO_SPLIT.match(name):
        return False
    try:
        if not (_TABLE_SUFFIX.search(name) and path.is_file() and path.stat().st_size):
            return False
        known = names.of_sentences(USUAL_READING)
        return ".txt" not in name or is_charades(path) or not _why_no_table(path, known)
    except (OSError, InputError):
        return ".txt" not in name


def is_charades(path: Path) -> bool:
    top = itertools.islice(read_lines(path), tables.HEADER_WITHIN)
    return path.name.startswith("charades_sta") or any("##" in line for line in top)


def children(folder: Path) -> list[Path]:
    """What a folder shows, without hidden files; nothing if it cannot be listed."""
    try:
        return sorted((p for p in folder.iterdir() if not p.name.startswith(".")), key=str)
    except OSError:
        return []


def listed(paths: Iterable[Path]) -> str:
    return ", ".join(map(str, paths))


def _places(folder: Path) -> list[list[Path]]:
    return [children(folder / place) for place in _PLACES]


def _matching(places: list[list[Path]], naming: str, spellings: str) -> list[Path]:
    """Those of the first place that has any."""
    pattern = re.compile(naming.format(spellings), re.IGNORECASE)
    found = ([path for path in paths if pattern.fullmatch(path.name)] for paths in places)
    return next(filter(None, found), [])


def _has_naming(path: Path, naming: str) -> bool:
    return bool(re.fullmatch(naming.format(_ANY_SPLIT), composed(path.name), re.IGNORECASE))


def _only(split: str, paths: list[Path]) -> dict[str, Path]:
    if split == "test":  # Beside another test file, test_ood is a further split.
        paths = [path for path in paths if "test_ood" not in path.name.lower()] or paths
    if len(paths) > 1:
        raise InputError(
            f"{listed(paths)} could each be the {split} split; keep one there, or set data.files"
        )
    return {split: paths[0]} if paths else {}


def _why_no_table(path: Path, known: names.Names | None = None) -> str:
    try:
        tables.read_table(path, ("vid", "query"), Faults(), known)
    except InputError as error:
        return str(error)
    return ""
