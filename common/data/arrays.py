"""Reads one matrix of features from a .npy, .npz or HDF5 file, and checks it."""

import collections
import contextlib
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from common.data.faults import Faults, brief
from common.errors import InputError

ARRAY_SUFFIXES = (".npy", ".npz")
HDF5_SUFFIXES = (".hdf5", ".h5")

_DAMAGED = (ValueError, EOFError, KeyError, TypeError, MemoryError, RuntimeError, SyntaxError)
_DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError)


@contextlib.contextmanager
def reading() -> Iterator[None]:
    """Turns what NumPy and h5py raise on a damaged file into an `InputError`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror or error})") from None
    except (*_DAMAGED, *_DAMAGED_ARCHIVE) as error:
        if "pickle" in str(error):
            raise InputError(
                "is not a plain NumPy array, and pickles are never loaded; save it with numpy.save"
            ) from None
        raise InputError(f"is empty, cut off or damaged ({error})") from None


def load_array(path: Path, names: Sequence[str]) -> np.ndarray:
    """The array of a .npy file, or the one in a .npz file that `member` picks."""
    with reading(), path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else np.asarray(member(loaded, names))


def member(arrays: Mapping[str, Any], names: Sequence[str]) -> Any:
    """The first of `names` in a .npz file or an HDF5 group, or else its only member."""
    for name in [*names, *(arrays if len(arrays) == 1 else ())]:
        if name in arrays:
            return arrays[name]
    raise InputError(f"holds {brief(list(arrays))}, and no array named {' or '.join(names)}")


def checked_matrix(array: np.ndarray) -> Float[np.ndarray, "rows dim"]:
    """Finite float16 or float32 rows, without spare axes such as those of (T, 1, 1, 1024)."""
    if array.dtype == np.dtype("V2"):  # How NumPy saves bfloat16: the top half of a float32.
        array = (array.view("<u2").astype(np.uint32) << 16).view(np.float32)
    if array.dtype.kind not in "fiu":
        raise InputError(f"holds values of type {array.dtype}, not numbers")
    if not array.size:
        raise InputError(f"the features are empty, of shape {array.shape}")
    sizes = [size for size in array.shape if size > 1]
    if array.ndim < 2 or len(sizes) > 2:
        raise InputError(f"has shape {array.shape}, not (rows, width)")
    half = array.dtype.kind == "f" and array.dtype.itemsize == 2
    with np.errstate(over="ignore"):
        matrix = array.astype(np.float16 if half else np.float32, copy=False)
    matrix = matrix.reshape(sizes[0] if len(sizes) == 2 else len(array), -1)
    if not (finite := np.isfinite(matrix).all(axis=1)).all():
        raise InputError(
            f"has NaN or infinite features in {(~finite).sum():,} of {len(matrix):,} rows, "
            f"first in row {finite.argmin()}"
        )
    return matrix


def check_widths(widths: Mapping[str, int], faults: Faults) -> None:
    """Adds a fault for each place whose width is not the commonest."""
    for usual, _ in collections.Counter(widths.values()).most_common(1):
        for where, width in widths.items():
            if width != usual:
                faults.add(f"{where}: the feature width is {width}, but the others' is {usual}")


def check_trained_width(where: object, width: int, trained: int | None) -> None:
    if trained is not None and width != trained:
        raise InputError(
            f"{where}: the feature width is {width}, but the checkpoint's is {trained}"
        )
