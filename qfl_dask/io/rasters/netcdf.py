"""NetCDF files, classic or on HDF5, with any groups."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from qfl_dask.io.downloads import local_copy
from qfl_dask.io.rasters.array_files import Wanted
from qfl_dask.io.rasters.datasets import cube_of
from qfl_dask.io.rasters.stored_variables import DECODING, lazy_variable
from qfl_dask.io.unreadable import reading
from qfl_dask.kernels import Array
from qfl_dask.locations import file_stamp

CLASSIC_SIGNATURE = b"CDF"

_UNDECODED: dict[str, Any] = DECODING | {"decode_coords": False, "decode_timedelta": False}
_ONE_READER = threading.Lock()  # xarray shares a file among those who open it, and any may close it


def _is_classic(file: Path) -> bool:
    with file.open("rb") as start:
        return start.read(3) == CLASSIC_SIGNATURE


@contextmanager
def _groups(path: str) -> Iterator[dict[str, xr.Dataset]]:
    with reading(path, OSError):
        if _is_classic(file := local_copy(path)):
            groups = {"/": xr.open_dataset(file, engine="scipy", **_UNDECODED)}
        else:
            groups = xr.open_groups(file, engine="h5netcdf", phony_dims="sort", **_UNDECODED)
    with ExitStack() as stack:
        yield {name.strip("/"): stack.enter_context(x) for name, x in groups.items()}


def _with_inherited(groups: dict[str, xr.Dataset], path: str) -> xr.Dataset:
    """A group, decoded, with the coordinates and grid mappings of the groups above it."""
    group = groups[path].copy()
    while path:
        parent = groups[path := path.rpartition("/")[0]]
        for name, x in parent.variables.items():
            fits = x.ndim < 2 and all(group.sizes.get(dim) == n for dim, n in x.sizes.items())
            if fits and name not in group.variables:
                group.coords[name] = x
        group.attrs = parent.attrs | group.attrs
    for x in group.variables.values():
        if isinstance(mapping := x.attrs.get("grid_mapping"), str):
            x.attrs["grid_mapping"] = mapping.rpartition("/")[2]  # it may be a path
    return xr.decode_cf(group, **DECODING)


def _read(path: str, group: str, name: str, dtype: np.dtype, where: tuple[slice, ...]) -> Array:
    import h5netcdf  # type: ignore[import-untyped]

    with reading(path, OSError):
        if _is_classic(file := local_copy(path)):
            with _ONE_READER, _groups(path) as groups:
                return np.array(groups[group][name].variable[where])
        with h5netcdf.File(file, phony_dims="access") as root:  # xarray would open every variable
            return np.asarray(root[f"{group}/{name}"][where], dtype)


def open_netcdf(path: str, wanted: Wanted) -> xr.DataArray:
    """Open a cube from the group in the variable's name, or else from the largest group."""
    with _groups(path) as groups:
        group, _, name = (wanted.variable or "").rpartition("/")
        if group.strip("/") not in groups or not group:
            group = max(groups, key=lambda x: (name in groups[x], groups[x].nbytes))
        wanted, group = replace(wanted, variable=name or None), group.strip("/")

        def make_lazy(name: str, array: xr.DataArray) -> xr.DataArray:
            read = partial(_read, path, group, name, array.dtype)
            return lazy_variable(path, wanted, array, read, file_stamp(path), group, name)

        return cube_of(_with_inherited(groups, group), path, wanted, make_lazy)
