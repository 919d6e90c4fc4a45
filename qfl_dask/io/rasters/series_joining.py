"""Scenes of any dates, grids and orders of bands, joined into one series."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import xarray as xr
from affine import Affine
from dask.base import tokenize

from qfl_dask.errors import InputError, few
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.rasters import reshaping, stacking, values
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.regridding import regridded
from qfl_dask.io.rasters.series import Series, median_of
from qfl_dask.io.rasters.spectra import BAND_FILES, BAND_SOURCES, RAW_SENTINEL
from qfl_dask.kernels import Array


def _with_bands_of(first: xr.DataArray, cube: xr.DataArray) -> xr.DataArray:
    """A date's scene with the first date's bands, in their order."""
    ours, source = BandLayout.of(first), cube.encoding["source"]
    if {first.attrs.get(RAW_SENTINEL), cube.attrs.get(RAW_SENTINEL)} == {"before", "after"}:
        raise InputError(
            f"{first.encoding['source']} and {source} lie either side of January 2022, when "
            "Sentinel-2 gained an offset. Keep each one's MTD_MSIL*.xml with its bands."
        )
    if len(cube) != len(first):
        names = (f" ({few(x)})" if (x := BandLayout.of(c).names) else "" for c in (cube, first))
        raise InputError(
            f"{source} has {len(cube)} band(s){next(names)}, but {first.encoding['source']} has "
            f"{len(first)}{next(names)}. All dates need the same bands: choose those with `bands`."
        )
    owner = f"{first.encoding['source']} has"
    order = ours.indices_in(BandLayout.of(cube), range(len(first)), source, owner).tolist()
    if order == list(range(len(cube))):
        return cube
    return cube.copy(deep=False, data=reshaping.take_bands(cube.data, order))


def _common_grid(grids: Sequence[Grid], source: str) -> Grid:
    """A grid that covers them all, with the finest pixels of those in the commonest CRS."""
    crs = Counter(str(grid.crs) for grid in grids).most_common(1)[0][0]
    finest = min((x for x in grids if str(x.crs) == crs), key=lambda x: x.pixel_area)
    corners = []
    for grid in (grid for grid in set(grids) if not finest.matches(grid)):
        bounds = grid.bounds(finest.crs)
        corners += [~finest.transform @ (x, y) for x in bounds[::2] for y in bounds[1::2]]
    if not corners:
        return finest
    pixels = np.round([(0, 0), (finest.width, finest.height), *corners])
    if not np.isfinite(pixels).all():
        raise InputError(f"The scenes of {source} lie too far apart for one CRS.")
    (left, top), (width, height) = pixels.min(axis=0), np.ptp(pixels, axis=0).astype(int).tolist()
    stacking.require_pixels_within_limit(source, height, width)
    return Grid(finest.crs, finest.transform @ Affine.translation(left, top), height, width)


def _on_one_grid(cubes: list[xr.DataArray], source: str) -> list[xr.DataArray]:
    grids = [grid for grid in map(Grid.of, cubes) if grid]
    if len(grids) < len(cubes):
        for cube in cubes:
            stacking.require_same_size(cube, cubes[0])
        return cubes
    target = _common_grid(grids, source)
    return [
        cube if target.matches(grid) else regridded(cube, grid, target, "the series")
        for cube, grid in zip(cubes, grids, strict=True)
    ]


def join_dates(cubes: Sequence[xr.DataArray], dates: Array, source: str) -> Series:
    """A series from stored scenes in any order and on any grids. Those of one day are merged."""
    order = np.argsort(dates, kind="stable")
    cubes = [_with_bands_of(cubes[order[0]], cubes[number]) for number in order]
    cubes, dates = _on_one_grid(cubes, source), dates[order]
    days, firsts = np.unique(dates, return_index=True)
    if len({(x.dtype, str(values.nodata_of(x))) for x in cubes}) > 1 or len(days) < len(dates):
        cubes = [values.as_floats(cube) for cube in cubes]
    dtype = np.result_type(*(cube.dtype for cube in cubes))
    chunks = Counter(cube.data.chunks[1:] for cube in cubes).most_common(1)[0][0]
    planes = [reshaping.rechunk(cube.data.astype(dtype), (-1, *chunks)) for cube in cubes]
    scenes = []
    for start, stop in zip(firsts, [*firsts[1:], len(planes)], strict=True):
        own = planes[start:stop]
        token = tokenize(sorted(x.name for x in own))
        scenes.append(own[0] if len(own) == 1 else median_of(own, None, token))
    like = cubes[0].copy(deep=False, data=scenes[0])
    like = like.drop_vars([name for name, x in like.coords.items() if x.dtype.kind == "M"])
    like.attrs.pop(BAND_FILES, None)  # which are named for their date
    like.encoding = {k: x for k, x in like.encoding.items() if k != BAND_SOURCES}
    like.encoding["source"] = source
    return Series(like, scenes, days)
