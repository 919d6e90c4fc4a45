"""Any source of images, as a collection or as an array; and the image store."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.images.array_collection import ArrayCollection
from qfl_dask.io.images.collection import DIMS, ImageCollection, images_per_task
from qfl_dask.io.images.file_collection import FileCollection
from qfl_dask.io.images.stl10 import open_stl10, stl10_file
from qfl_dask.io.rasters.array_files import open_foreign_zarr
from qfl_dask.io.stores import (
    is_zarr,
    kind_of,
    new_store,
    read_record,
    read_variable,
    write_variable,
)
from qfl_dask.kernels import Array

PathLike: TypeAlias = str | os.PathLike[str]
Images: TypeAlias = (
    PathLike | Sequence[PathLike] | xr.DataArray | da.Array | Array | ImageCollection
)

_STORE_TILE = 1024


def _open_zarr(path: Path) -> xr.DataArray | da.Array:
    if kind_of(path):
        read_record(path, "images")
        return read_variable(path, "images")
    return open_foreign_zarr(path, len(DIMS), None)


def _from_array(array: xr.DataArray | da.Array | Array, source: str) -> ArrayCollection:
    if not isinstance(array, xr.DataArray):
        if array.ndim != len(DIMS):
            raise InputError(f"{source} must have the axes {DIMS}, not the shape {array.shape}.")
        if isinstance(array, np.ma.MaskedArray):
            array = np.ma.filled(array.astype(np.result_type(array, np.float32)), np.nan)
        array = xr.DataArray(array, dims=DIMS)
    return ArrayCollection.of(array, source)


def as_paths(images: object) -> list[str]:
    """The paths that `images` names; none if it is an array."""
    if isinstance(images, np.ndarray) and images.ndim == 1 and images.dtype.kind in "OU":
        images = images.tolist()
    items: Sequence[Any] = (
        images if isinstance(images, Sequence) and not isinstance(images, str) else [images]
    )
    if all(isinstance(item, str | os.PathLike) for item in items):
        return [os.path.expanduser(item) for item in items]  # noqa: PTH111 (keeps it as typed)
    return []


def as_collection(images: Images, fold: int | None = None) -> ImageCollection:
    paths = as_paths(images)
    stores = [path for path in map(Path, paths) if is_zarr(path) or stl10_file(path)]
    if stores and len(paths) > 1:
        raise InputError(f"{stores[0]} is a store of images, and must be the only input.")
    if stores and (binary := stl10_file(stores[0])):
        return _from_array(open_stl10(binary, fold), paths[0])
    if fold is not None:
        raise InputError("Only the training set of STL-10 has folds.")
    if stores:
        return _from_array(_open_zarr(stores[0]), paths[0])
    if paths:
        return FileCollection.find(paths)
    if isinstance(images, ImageCollection):
        return images
    if isinstance(images, xr.DataArray | da.Array | np.ndarray):
        return _from_array(images, "The image array")
    raise InputError(f"Images must be paths or an array with axes {DIMS}, not {images!r:.60}.")


def open_images(source: PathLike | Sequence[PathLike], *, fold: int | None = None) -> xr.DataArray:
    """Open folders, globs, files, a zarr store or an STL-10 file as lazy (image, y, x, band).

    The coordinates `file` and `label` name each image and its class folder. Images of unequal
    size are padded with zeros, which `height` and `width` mark and no estimator reads. If the
    files have nodata, the array is float and nodata is NaN. `fold` picks one of STL-10's ten
    training folds, from 0.
    """
    return as_collection(source, fold).to_array()


def write_images(images: xr.DataArray, path: Path) -> None:
    count, height, width, bands = images.shape
    tile = (min(height, _STORE_TILE), min(width, _STORE_TILE))
    chunks = (images_per_task(count, height, width), *tile, bands)
    with new_store(path, "images") as (group, _):
        write_variable(group, images.rename("images"), chunks, "Ingesting")
