"""The STL-10 binary files: 96×96 RGB images, each stored band by band and column by column."""

from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, require_integer
from qfl_dask.io.images.collection import DIMS, images_per_task
from qfl_dask.jobs.workers import require_visible
from qfl_dask.kernels import Array

_SIDE = 96
_IMAGE_BYTES = 3 * _SIDE * _SIDE
_SUFFIX = "_X.bin"


def stl10_file(path: object) -> Path | None:
    """The image file that a path stands for. The data set's folder stands for its training set."""
    if not isinstance(path, Path):
        return None
    if path.name.endswith(_SUFFIX) and path.is_file():
        return path
    training = path / f"train{_SUFFIX}"
    return training if training.is_file() else None


def _read(numbers: Array, path: Path) -> Array:
    require_visible(path)
    stored = np.memmap(path, np.uint8, "r").reshape(-1, 3, _SIDE, _SIDE)
    return np.ascontiguousarray(stored[numbers].transpose(0, 3, 2, 1))


def _labels(path: Path, count: int) -> Array | None:
    label_file = path.with_name(path.name.removesuffix(_SUFFIX) + "_y.bin")
    if not label_file.exists():
        return None
    numbers = np.fromfile(label_file, np.uint8).astype(np.int64)
    if len(numbers) != count:
        raise InputError(f"{label_file} has {len(numbers):,} labels for {count:,} images.")
    name_file = path.with_name("class_names.txt")
    if not name_file.exists():
        return numbers
    names = np.array(name_file.read_text("utf-8-sig").split(), object)
    if numbers.min() < 1 or numbers.max() > len(names):
        raise InputError(f"{label_file} has labels outside the {len(names)} of {name_file}.")
    return names[numbers - 1]


def stl10_folds(path: Path, count: int) -> list[Array]:
    fold_file = path.with_name("fold_indices.txt")
    if not path.name.startswith("train") or not fold_file.exists():
        raise InputError(f"{path} has no folds: they need train_X.bin beside fold_indices.txt.")
    lines = [line.split() for line in fold_file.read_text("utf-8-sig").splitlines() if line.strip()]
    if not lines:
        raise InputError(f"{fold_file} is empty.")
    for fold, words in enumerate(lines):
        if not all(word.isdecimal() and int(word) < count for word in words):
            raise InputError(
                f"{fold_file}: fold {fold} must list image numbers from 0 to {count - 1}."
            )
    return [np.sort(np.array(words, np.int64)) for words in lines]


def open_stl10(path: Path, fold: int | None) -> xr.DataArray:
    count, leftover = divmod(path.stat().st_size, _IMAGE_BYTES)
    if leftover or not count:
        raise InputError(f"{path} is truncated: an STL-10 image has {_IMAGE_BYTES:,} bytes.")
    numbers = np.arange(count)
    if fold is not None:
        folds = stl10_folds(path, count)
        require_integer("fold", fold, 0, len(folds) - 1)
        numbers = folds[fold]
    chunked = da.from_array(numbers, chunks=images_per_task(len(numbers), _SIDE, _SIDE))
    data = chunked.map_blocks(
        _read,
        path.absolute(),
        new_axis=(1, 2, 3),
        chunks=(chunked.chunks[0], _SIDE, _SIDE, 3),
        meta=np.empty((0, 0, 0, 0), np.uint8),
    )
    coords = {"file": ("image", np.array([f"{path}:{number}" for number in numbers], object))}
    if (labels := _labels(path, count)) is not None:
        coords["label"] = ("image", labels[numbers])
    return xr.DataArray(data, coords, DIMS, name="images")
