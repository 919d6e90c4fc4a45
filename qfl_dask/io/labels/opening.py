"""Rasters of class numbers."""

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.opening import Raster, nodata_of, open_planes, open_raster
from qfl_dask.kernels import Array

UNLABELLED = np.iinfo(np.int64).min


def _class_ids(block: Array, marked: Array, source: str) -> Array:
    values = block[~marked]
    if block.dtype.kind == "f" and not np.all(
        (np.abs(values) < 2**53) & (values == values.round())
    ):
        raise InputError(f"{source} must hold whole class numbers. Is it the right file?")
    ids = np.full(block.shape, UNLABELLED)
    ids[~marked] = values
    return ids


def _background(zeros: Array, any_marked: bool, declared: object, source: str) -> Array:
    """Zero is a class if something else marks the unlabelled pixels."""
    if not any_marked and declared is not None and zeros.any():
        raise InputError(
            f"{source} declares {declared} as nodata but never uses it, so 0 may be a class or the "
            "background. Give --unlabelled 0, or another number if 0 is a class."
        )
    return zeros & (not any_marked)


def _require_same_grid(labels: xr.DataArray, cube: xr.DataArray) -> None:
    ours, theirs = labels.encoding["source"], cube.encoding["source"]
    if labels.shape[1:] != cube.shape[1:]:
        raise InputError(
            "{} has {}×{} pixels, but {} has {}×{} in {} bands. Put the labels on its grid, or "
            "set --band-axis if its axes are mistaken.".format(
                ours, *labels.shape[1:], theirs, *cube.shape[1:], len(cube)
            )
        )
    grid, other = Grid.of(labels), Grid.of(cube)
    if grid and other and not other.matches(grid):
        raise InputError(
            f"{ours} covers {grid}, but {theirs} covers {other}. Put the labels on its grid."
        )


def open_labels(
    source: Raster,
    *,
    like: Raster | None = None,
    variable: str | None = None,
    unlabelled: int | None = None,
) -> xr.DataArray:
    """Open a raster or array of class numbers as lazy int64 (y, x), on the grid of `like`.

    Pixels that are nodata, NaN, masked or equal to `unlabelled` have no class; where nothing is
    marked in these ways, those that hold 0. They come out as `attrs["nodata"]`, the lowest int64.
    """
    labels = open_planes(source, 2, variable, None)
    name = labels.encoding["source"]
    if len(labels) != 1:
        raise InputError(f"{name} has {len(labels)} bands, but labels are one band of classes.")
    if like is not None:
        _require_same_grid(labels, open_raster(like))
    plane, declared = labels.isel(band=0, drop=True), nodata_of(labels)
    marked = plane.isnull().data
    for marker in {declared, unlabelled} - {None}:
        marked = marked | (plane.data == marker)
    if unlabelled is None and declared not in (0, UNLABELLED):
        zeros = plane.data == 0
        marked |= zeros.map_blocks(_background, marked.any(), declared, name, meta=zeros._meta)
    ids = plane.data.map_blocks(_class_ids, marked, name, meta=np.empty((0, 0), np.int64))
    attrs = {"nodata": UNLABELLED} | ({"crs": plane.attrs["crs"]} if "crs" in plane.attrs else {})
    result = xr.DataArray(ids, plane.coords, plane.dims, "labels", attrs)
    result.encoding["source"] = name
    return result
