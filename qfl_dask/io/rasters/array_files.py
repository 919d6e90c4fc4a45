"""Arrays in `.npy`, `.mat` and zarr files, lazily."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from dask.base import tokenize
from dask.delayed import delayed

from qfl_dask.blocks.tiling import TILE_SIZE
from qfl_dask.errors import InputError
from qfl_dask.io.stores import reading
from qfl_dask.kernels import Array


def _choose(path: Path, shapes: Mapping[Any, tuple[int, ...]], ndim: int, name: str | None) -> Any:
    """The named array, or the only one with `ndim` axes. MATLAB's vectors do not count."""
    fitting = [
        key for key, shape in shapes.items() if len(shape) == ndim and (ndim > 2 or min(shape) > 1)
    ]
    largest = max(map(math.prod, shapes.values()), default=0)  # a cube may be stored flattened
    is_clear = len(fitting) == 1 and (ndim == 2 or math.prod(shapes[fitting[0]]) == largest)
    if name in shapes or (name is None and is_clear):
        return name or fitting[0]
    listed = ", ".join(f"{key} {shape}" for key, shape in shapes.items()) or "nothing"
    hint = {2: " Name it with --label-variable.", 3: " Name it with --variable."}.get(ndim, "")
    raise InputError(f"{path} holds {listed}, and one array of {ndim} dimensions is needed.{hint}")


def _name(path: Path, *details: object) -> str:
    return f"read-{tokenize(path.absolute(), path.stat().st_mtime_ns, details)}"


def _read_npy(path: Path, block_info: dict[Any, Any]) -> Array:
    where = tuple(slice(*span) for span in block_info[None]["array-location"])
    return np.asarray(np.load(path, mmap_mode="r")[where])


def npy_shape(path: Path) -> tuple[int, ...]:
    with reading(path):
        return tuple(np.load(path, mmap_mode="r").shape)


def open_npy(path: Path, whole_axis: int | None) -> da.Array:
    shape = npy_shape(path)
    chunks = [-1 if axis == whole_axis else TILE_SIZE for axis in range(len(shape))]
    array: da.Array = da.map_blocks(
        _read_npy,
        path.absolute(),
        chunks=da.core.normalize_chunks(tuple(chunks), shape),
        meta=np.empty((0,) * len(shape), np.load(path, mmap_mode="r").dtype),
        name=_name(path, whole_axis),
    )
    return array


def _read_mat(path: Path, name: str, dtype: str) -> Array:
    from scipy.io import loadmat

    with reading(path, OSError):
        return np.asarray(
            loadmat(path, variable_names=[name])[name].astype(dtype, casting="same_kind")
        )


def open_mat(path: Path, ndim: int, variable: str | None) -> da.Array:
    """The format has no chunks, so the array is read whole."""
    from scipy.io import matlab, whosmat

    with reading(path, OSError, matlab.MatReadError):
        is_hdf5 = matlab.matfile_version(path)[0] == 2
        entries = [] if is_hdf5 else whosmat(path)
    if is_hdf5:
        raise InputError(f"{path} is a MATLAB v7.3 file. Save it with -v7.")
    numeric = {
        name: (shape, "uint8" if kind == "logical" else kind)
        for name, shape, kind in entries
        if kind in ("double", "single", "logical") or "int" in kind
    }
    name = _choose(path, {key: shape for key, (shape, _) in numeric.items()}, ndim, variable)
    shape, dtype = numeric[name]
    task = delayed(_read_mat)(path.absolute(), name, dtype, dask_key_name=_name(path, name))
    array: da.Array = da.from_delayed(task, shape, dtype)
    return array


def open_foreign_zarr(path: Path, ndim: int, variable: str | None) -> xr.DataArray | da.Array:
    with reading(path):
        if isinstance(node := zarr.open(path.absolute(), mode="r"), zarr.Array):
            names = getattr(node.metadata, "dimension_names", None)
            data: da.Array = da.from_zarr(node)
            if names and all(names):
                return xr.DataArray(data, dims=names, attrs=dict(node.attrs))
            nodata = node.attrs.get("_FillValue", node.attrs.get("nodata"))
            return data if nodata is None else da.where(data == nodata, np.float32("nan"), data)
        dataset = xr.open_zarr(path.absolute(), consolidated=False, decode_coords="all")
    shapes = {name: array.shape for name, array in dataset.data_vars.items()}
    chosen: xr.DataArray = dataset[_choose(path, shapes, ndim, variable)]
    return chosen
