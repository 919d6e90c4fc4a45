"""Rasters of class numbers."""

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.classes import UNCLASSIFIED
from qfl_dask.io.labels.burning import UNLABELLED
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.regridding import regrid
from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.kernels import Array

_NO_CLASS_NAMES = (
    "", UNCLASSIFIED, "unlabelled", "unlabeled", "undefined", "unknown", "background", "none",
    "nodata", "no data", "masked pixels",
)  # fmt: skip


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


def class_ids(planes: xr.DataArray, unlabelled: int | None) -> xr.DataArray:
    source = planes.encoding["source"]
    if len(planes) != 1:
        raise InputError(f"{source} has {len(planes)} bands, but labels are one band of classes.")
    plane, declared = planes.isel(band=0, drop=True), nodata_of(planes)
    if declared == UNLABELLED and unlabelled is None:  # opened before
        return plane
    names = {int(number): name for number, name in plane.attrs.get("class_names", {}).items()}
    marked = plane.isnull().data
    for marker in {declared, unlabelled} - {None}:
        marked = marked | (plane.data == marker)
    is_zero_named = names.get(0, "").casefold() not in _NO_CLASS_NAMES
    if unlabelled is None and declared != 0 and not is_zero_named:
        zeros = plane.data == 0
        marked |= zeros.map_blocks(_background, marked.any(), declared, source, meta=zeros._meta)
    for number in [number for number, name in names.items() if name.casefold() == UNCLASSIFIED]:
        marked |= plane.data == number
    ids = plane.data.map_blocks(_class_ids, marked, source, meta=np.empty((0, 0), np.int64))
    attrs = {name: plane.attrs[name] for name in ("crs",) if name in plane.attrs}
    return xr.DataArray(ids, plane.coords, plane.dims, attrs=attrs | {"class_names": names})


def on_grid_of(cube: xr.DataArray, labels: xr.DataArray, source: str) -> xr.DataArray:
    """Each of the cube's pixels takes the label nearest its centre."""
    grid, target, theirs = Grid.of(labels), Grid.of(cube), cube.encoding["source"]
    if grid and target and not target.matches(grid):
        if not grid.crs or not target.crs:
            raise InputError(
                f"{source} covers {grid}, but {theirs} covers {target}. Give both a CRS, or put "
                "the labels on its grid."
            )
        ids = regrid(labels.data[None], grid, target, "nearest", UNLABELLED, (source, theirs))
        return xr.DataArray(ids[0], dims=labels.dims, attrs=labels.attrs | {"crs": target.crs})
    if labels.shape != cube.shape[1:]:
        raise InputError(
            "{} has {}×{} pixels, but {} has {}×{} in {} bands. Put the labels on its grid, or "
            "set --band-axis if its axes are mistaken.".format(
                source, *labels.shape, theirs, *cube.shape[1:], len(cube)
            )
        )
    return labels
