"""MATLAB files, v5 and v7.3, that hold one uint8 array of images."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from asrdata.errors import DataError, import_extra

MAX_ARRAY_BYTES = 1 << 34


def image_array_shape(path: Path) -> tuple[int, int, int]:
    """Return (count, height, width) without reading the pixels."""
    h5py, scipy_io = import_extra("h5py", "paired"), import_extra("scipy.io", "paired")
    arrays: list[tuple[tuple[int, ...], str]]
    with _reading(path):
        if h5py.is_hdf5(path):
            with h5py.File(path, "r", locking=False) as file:
                members = [file[name] for name in file if not name.startswith("#")]
                arrays = [(getattr(m, "shape", ())[::-1], str(getattr(m, "dtype", "struct"))) for m in members]
        else:
            arrays = [(shape, kind) for _, shape, kind in scipy_io.whosmat(path)]
    if len(arrays) != 1:
        raise DataError(f"{path} holds {len(arrays)} arrays. It must hold exactly one.")
    shape, kind = arrays[0]
    if kind != "uint8" or len(shape) not in (3, 4) or shape[2] != 3 or 0 in shape:
        raise DataError(f"{path} holds {kind} of shape {shape}, not uint8 of (height, width, 3, count).")
    if np.prod(shape, dtype=float) > MAX_ARRAY_BYTES:
        raise DataError(f"{path} holds an array of shape {shape}, over {MAX_ARRAY_BYTES >> 30} GiB. Split it.")
    return (*shape, 1)[3], shape[0], shape[1]  # MATLAB drops a last axis of size 1


def read_image_array(path: Path) -> np.ndarray:
    """Return the images as (count, 3, height, width)."""
    h5py, scipy_io = import_extra("h5py", "paired"), import_extra("scipy.io", "paired")
    count, height, width = image_array_shape(path)
    with _reading(path):
        if h5py.is_hdf5(path):
            with h5py.File(path, "r", locking=False) as file:
                (array,) = (file[name][()].T for name in file if not name.startswith("#"))
        else:
            (array,) = (value for name, value in scipy_io.loadmat(path).items() if not name.startswith("__"))
    return array.T.reshape(count, 3, width, height).swapaxes(2, 3)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    unreadable = import_extra("scipy.io.matlab", "paired").MatReadError
    try:
        yield
    except (OSError, ValueError, TypeError, IndexError, KeyError, NotImplementedError, zlib.error, unreadable) as error:
        raise DataError(f"{path} is truncated or is not a MATLAB file ({error}).") from None
