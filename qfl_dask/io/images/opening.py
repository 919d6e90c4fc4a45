"""Any source of images, as a collection or as an array."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.images.array_collection import ArrayCollection
from qfl_dask.io.images.collection import DIMS, ImageCollection
from qfl_dask.io.images.file_collection import FileCollection
from qfl_dask.io.images.stl10 import open_stl10, stl10_file
from qfl_dask.io.labels.image_tables import labels_from_table
from qfl_dask.io.rasters.array_files import Wanted
from qfl_dask.io.rasters.datasets import open_zarr_dataset
from qfl_dask.io.rasters.lazy_files import lazy_array
from qfl_dask.io.stores import is_zarr, read_chunk, read_record, read_variable, store_type_of
from qfl_dask.io.tables import is_table
from qfl_dask.kernels import Array
from qfl_dask.locations import Location, PathLike, absolute, as_paths, locate, stamp

Images: TypeAlias = (
    "PathLike | Sequence[PathLike] | xr.DataArray | da.Array | Array | ImageCollection"
)


def _open_zarr(path: Location) -> xr.DataArray | da.Array:
    if store_type_of(path):
        read_record(path, "images")
        return read_variable(path, "images")

    def lazy(stored: Any, chunks: Any) -> da.Array:
        read = partial(read_chunk, source := absolute(str(path)), stored)
        return lazy_array(source, read, stored.shape, stored.dtype, chunks, stamp(path))

    if isinstance(node := open_zarr_dataset(path, mask_and_scale=True), xr.Dataset):
        shapes = {name: array.shape for name, array in node.data_vars.items()}
        array: xr.DataArray = node[Wanted(len(DIMS)).choose(str(path), shapes)]
        return array.copy(deep=False, data=lazy(array.variable, array.encoding["chunks"]))
    names = getattr(node.metadata, "dimension_names", None)
    data = lazy(node, node.chunks)
    if names and all(names):
        return xr.DataArray(data, dims=names, attrs=dict(node.attrs))
    return xr.DataArray(data, dims=DIMS, attrs=dict(node.attrs)) if data.ndim == 4 else data


def _from_array(array: xr.DataArray | da.Array | Array, source: str) -> ArrayCollection:
    if not isinstance(array, xr.DataArray):
        if array.ndim != len(DIMS):
            raise InputError(f"{source} must have the axes {DIMS}, not the shape {array.shape}.")
        if isinstance(array, np.ma.MaskedArray):
            array = np.ma.filled(array.astype(np.result_type(array, np.float32)), np.nan)
        array = xr.DataArray(array, dims=DIMS)
    return ArrayCollection.of(array, source)


def as_collection(images: Images, fold: int | None = None) -> ImageCollection:
    paths = as_paths(images)
    stores = [path for path in map(locate, paths) if is_zarr(path) or stl10_file(path)]
    if stores and len(paths) > 1:
        raise InputError(f"{stores[0]} is a store of images, and must be the only input.")
    if stores and (binary := stl10_file(stores[0])):
        return _from_array(open_stl10(binary, fold), paths[0])
    if fold is not None:
        raise InputError("Only the training set of STL-10 has folds.")
    if stores:
        return _from_array(_open_zarr(stores[0]), paths[0])
    if len(paths) == 1 and is_table(paths[0]):
        return FileCollection.listed_in(paths[0])
    if paths:
        return FileCollection.find(paths)
    if isinstance(images, ImageCollection):
        return images
    if isinstance(images, xr.DataArray | da.Array | np.ndarray):
        return _from_array(images, "The image array")
    raise InputError(f"Images must be paths or an array with axes {DIMS}, not {images!r:.60}.")


@guards_inputs()
def open_images(
    source: "PathLike | Sequence[PathLike]",
    *,
    labels: "PathLike | None" = None,
    field: str | None = None,
    fold: int | None = None,
) -> xr.DataArray:
    """Open folders, globs, files, a CSV manifest, a zarr store or STL-10 as (image, y, x, band).

    The coordinates `file` and `label` name each image and its class folder. Images of unequal
    size are padded with zeros, which `height` and `width` mark and no estimator reads. If the
    files have nodata, the array is float and nodata is NaN. `fold` picks one of STL-10's ten
    training folds, from 0. `labels` is a CSV of file and class, and `field` its class column.
    """
    images = as_collection(source, fold)
    if labels is not None:
        images = replace(images, labels=labels_from_table(labels, images.files, field))
    return images.to_array()
