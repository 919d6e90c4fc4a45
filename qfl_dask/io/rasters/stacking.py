"""One cube from several, with all the bands on one grid; and the part of it within some bounds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, require_positive
from qfl_dask.io.band_layouts import band_coords, band_key, band_names, name_coordinate
from qfl_dask.io.rasters import reshaping
from qfl_dask.io.rasters.array_files import DIMS
from qfl_dask.io.rasters.grids import GRID_MAPPING, Grid, crs_of
from qfl_dask.io.rasters.lazy_files import require_within_limits
from qfl_dask.io.rasters.regridding import regridded
from qfl_dask.io.rasters.spectra import BAND_SOURCES, band_sources
from qfl_dask.io.rasters.values import (
    STORED_DTYPE,
    as_floats,
    nodata_of,
    stored_dtype,
    with_scale_applied,
)
from qfl_dask.jobs.tiling import Span

MAX_PIXELS = 1 << 34


def _as_lazy_cube(part: xr.DataArray) -> xr.DataArray:
    cube = part if part.dims == DIMS else reshaping.with_band_axis(part).transpose(*DIMS)
    return cube if cube.chunks else cube.chunk()


def join_bands(parts: Sequence[xr.DataArray], names: list[str] | None) -> xr.DataArray:
    """Cubes or planes on one grid, end to end. They become floats unless they are all alike."""
    cubes = [with_scale_applied(_as_lazy_cube(part)) for part in parts]
    if len({(cube.dtype, str(nodata_of(cube))) for cube in cubes}) > 1:
        cubes = [as_floats(cube) for cube in cubes]
    data = reshaping.concatenate([cube.data for cube in cubes])
    first, described = cubes[0].coords.variables, list(map(band_coords, cubes))
    coords: dict[Any, Any] = {name: x for name, x in first.items() if "band" not in x.dims}
    coords["band"] = np.arange(1, len(data) + 1)
    if all("wavelength" in own for own in described):
        coords["wavelength"] = "band", np.hstack([own["wavelength"] for own in described])
    if any("good" in own for own in described):
        each = zip(described, cubes, strict=True)
        coords["good"] = "band", np.hstack([own.get("good", [True] * len(x)) for own, x in each])
    names = names or [name for cube in cubes for name in band_names(cube) or ()]
    if len(set(map(band_key, names))) == len(data):
        coords["band_name"] = name_coordinate(names)
    attrs = {} if (nodata := nodata_of(cubes[0])) is None else {"nodata": nodata}
    joined = xr.DataArray(data, coords, DIMS, attrs=attrs)
    joined.encoding[STORED_DTYPE] = np.result_type(*map(stored_dtype, cubes)).name
    if not (crs := crs_of(cubes[0])):
        return joined
    joined.encoding["grid_mapping"] = GRID_MAPPING
    return joined if crs_of(joined) else joined.rio.write_crs(crs)


def require_same_size(part: xr.DataArray, cube: xr.DataArray) -> None:
    if part.shape[1:] != cube.shape[1:]:
        raise InputError(
            "{} has {}×{} pixels and {} has {}×{}, and without a georeference on both they cannot "
            "be put on one grid.".format(
                part.encoding["source"], *part.shape[1:], cube.encoding["source"], *cube.shape[1:]
            )
        )


def _onto(part: xr.DataArray, target: Grid | None, reference: xr.DataArray) -> xr.DataArray:
    if (grid := Grid.of(part)) is None or target is None:
        require_same_size(part, reference)
        return target.attach(part) if target else part
    if target.matches(grid):
        return part
    return regridded(as_floats(part), grid, target, reference.encoding["source"])


def _pixel_area(cube: xr.DataArray) -> float:
    return grid.pixel_area if (grid := Grid.of(cube)) else np.inf


def _at_resolution(cube: xr.DataArray, resolution: float) -> Grid:
    """A grid of the cube's ground, with square pixels of this side in the units of the CRS."""
    require_positive("resolution", resolution)
    source = cube.encoding["source"]
    if (grid := Grid.of(cube)) is None:
        raise InputError(f"{source} has no georeference, so a resolution means nothing.")
    across, down = (resolution / math.hypot(*step) for step in grid.transform.column_vectors[:2])
    if across > grid.width or down > grid.height:
        raise InputError(f"A pixel of {resolution:g} is larger than {source}, which covers {grid}.")
    target = grid.scaled(across, down)
    require_pixels_within_limit(f"{source} at {resolution:g}", target.height, target.width)
    return target


def resampled(cube: xr.DataArray, resolution: float) -> xr.DataArray:
    """The cube with square pixels of this side. It is the cube itself if it has those."""
    return _onto(cube, _at_resolution(cube, resolution), cube)


def stack(parts: Sequence[xr.DataArray], resolution: float | None = None) -> xr.DataArray:
    """One cube of all parts, on the finest grid in the first one's CRS, or at `resolution`."""
    crs = crs_of(parts[0])
    reference = min((x for x in parts if crs_of(x) is crs or crs_of(x) == crs), key=_pixel_area)
    target = Grid.of(reference) if resolution is None else _at_resolution(reference, resolution)
    cube = join_bands([_onto(part, target, reference) for part in parts], None)
    cube.encoding[BAND_SOURCES] = [name for part in parts for name in band_sources(part)]
    return cube


def require_pixels_within_limit(source: str, height: int, width: int) -> None:
    require_within_limits(source, 1, height, width)
    if height * width > MAX_PIXELS:
        raise InputError(
            f"{source} has {height:,}×{width:,} pixels, over the limit of {MAX_PIXELS:,}. "
            "Take a part of it with `bounds`."
        )


def spans_within(cube: xr.DataArray, bounds: Sequence[float]) -> Sequence[Span]:
    """The rows and the columns that reach into (left, bottom, right, top), in the cube's CRS."""
    source, grid = cube.encoding["source"], Grid.of(cube)
    if len(bounds) != 4 or not (bounds[0] < bounds[2] and bounds[1] < bounds[3]):
        raise InputError(f"`bounds` must be left, bottom, right and top, not {bounds}.")
    if grid is None:
        raise InputError(f"{source} has no georeference, so bounds mean nothing.")
    if not (overlaps := grid.overlaps(bounds)):
        raise InputError(f"The bounds {tuple(bounds)} miss {source}, which covers {grid}.")
    if len(overlaps) > 1 and bounds[2] - bounds[0] < 360:
        raise InputError(
            f"The bounds {tuple(bounds)} reach both ends of {source}, which covers {grid}. "
            "Take each side on its own."
        )
    return (len(overlaps) > 1 and grid.spans(bounds)) or overlaps[0].spans


def cropped(cube: xr.DataArray, spans: Sequence[Span]) -> xr.DataArray:
    """These rows and columns of a cube."""
    layout = reshaping.without_pixels(cube)[:, slice(*spans[0]), slice(*spans[1])]
    part = layout.copy(deep=False, data=reshaping.crop(cube.data, (0, len(cube)), *spans))
    return grid.window(*spans).attach(part) if (grid := Grid.of(cube)) else part
