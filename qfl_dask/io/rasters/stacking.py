"""One cube from several files: bands on one grid, a mask, and an area of interest."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, require_integer, require_positive
from qfl_dask.io.band_layouts import band_key, band_names
from qfl_dask.io.rasters import reshaping
from qfl_dask.io.rasters.array_files import DIMS
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.lazy_files import require_within_limits
from qfl_dask.io.rasters.regridding import at_resolution, regrid
from qfl_dask.io.rasters.values import as_floats, can_hold, nodata_of, with_scale_applied
from qfl_dask.jobs.tiling import Span
from qfl_dask.kernels import Array

MAX_PIXELS = 1 << 34


def join_bands(parts: Sequence[xr.DataArray], names: list[str] | None) -> xr.DataArray:
    """Cubes or planes on one grid, end to end. They become floats unless they are all alike."""
    cubes = [reshaping.with_band_axis(part) for part in parts]
    cubes = [with_scale_applied(cube.transpose(*DIMS).chunk()) for cube in cubes]
    if len({(cube.dtype, str(nodata_of(cube))) for cube in cubes}) > 1:
        cubes = [as_floats(cube) for cube in cubes]
    coords = {k: x for k, x in cubes[0].coords.items() if "band" not in x.dims and k != "band"}
    data = reshaping.concatenate([cube.data for cube in cubes])
    attrs = {} if (nodata := nodata_of(cubes[0])) is None else {"nodata": nodata}
    joined = xr.DataArray(data, coords | {"band": np.arange(1, len(data) + 1)}, DIMS, attrs=attrs)
    if all("wavelength" in cube.coords for cube in cubes):
        joined.coords["wavelength"] = ("band", np.hstack([cube.wavelength for cube in cubes]))
    if any("good" in cube.coords for cube in cubes):
        flags = [x.good if "good" in x.coords else np.ones(len(x), bool) for x in cubes]
        joined.coords["good"] = ("band", np.hstack(flags))
    names = names or [name for cube in cubes for name in band_names(cube) or ()]
    if len(set(map(band_key, names))) == len(joined):
        joined.coords["band_name"] = ("band", np.array(names, object))
    crs = cubes[0].rio.crs
    return joined.rio.write_crs(crs) if crs else joined


def _require_same_size(part: xr.DataArray, cube: xr.DataArray) -> None:
    if part.shape[1:] != cube.shape[1:]:
        raise InputError(
            "{} has {}×{} pixels and {} has {}×{}, and without a georeference on both they cannot "
            "be put on one grid.".format(
                part.encoding["source"], *part.shape[1:], cube.encoding["source"], *cube.shape[1:]
            )
        )


def _onto(part: xr.DataArray, target: Grid | None, reference: xr.DataArray) -> xr.DataArray:
    if (grid := Grid.of(part)) is None or target is None:
        _require_same_size(part, reference)
        return target.attach(part) if target else part
    if target.matches(grid):
        return part
    names = part.encoding["source"], reference.encoding["source"]
    data = regrid(as_floats(part).data, grid, target, "average", np.nan, names)
    coords = {name: x.variable for name, x in part.coords.items() if x.dims == ("band",)}
    return target.attach(xr.DataArray(data, coords, DIMS, attrs={"nodata": np.nan}))


def _pixel_area(cube: xr.DataArray) -> float:
    grid = Grid.of(cube)
    return float(f"{abs(grid.transform.determinant):.4g}") if grid else np.inf


def stack(parts: Sequence[xr.DataArray], resolution: float | None) -> xr.DataArray:
    """One cube of all parts, on the finest grid in the first one's CRS, or at `resolution`."""
    reference = min((x for x in parts if x.rio.crs == parts[0].rio.crs), key=_pixel_area)
    target, source = Grid.of(reference), reference.encoding["source"]
    if resolution is not None:
        require_positive("resolution", resolution)
        if target is None:
            raise InputError(f"{source} has no georeference, so a resolution means nothing.")
        target = at_resolution(target, resolution, source)
        require_pixels_within_limit(f"{source} at {resolution:g}", target.height, target.width)
    return join_bands([_onto(part, target, reference) for part in parts], None)


def require_pixels_within_limit(source: str, height: int, width: int) -> None:
    require_within_limits(source, 1, height, width)
    if height * width > MAX_PIXELS:
        raise InputError(
            f"{source} has {height:,}×{width:,} pixels, over the limit of {MAX_PIXELS:,}. "
            "Take a part of it with `bounds`."
        )


def _hidden(block: Array, values: Sequence[float], bits: int) -> Array:
    flags = np.nan_to_num(block).astype(np.int64)
    return np.asarray(np.isnan(block) | np.isin(block, values) | (flags & bits != 0), np.uint8)


def masked(
    cube: xr.DataArray, mask: xr.DataArray, values: Sequence[int], bits: Sequence[int]
) -> xr.DataArray:
    """The cube with nodata where any part of a pixel has these values or bits, or no mask."""
    name = mask.encoding["source"]
    if len(mask) != 1:
        raise InputError(f"{name} has {len(mask)} bands, but a mask is one band.")
    if not len(values) and not len(bits):
        raise InputError(
            f"Say what to hide in {name}: `mask_values=[1]` for a cloud mask, "
            "`mask_values=[0, 1, 3, 8, 9, 10]` for Sentinel-2's SCL, or "
            "`mask_bits=[0, 1, 2, 3, 4]` for Landsat's QA_PIXEL."
        )
    for bit in bits:
        require_integer("mask_bits", bit, 0, min(8 * mask.dtype.itemsize, 63) - 1)
    pattern = sum(1 << bit for bit in set(bits))
    unknown = [nodata] if (nodata := nodata_of(mask)) else []  # a zero is more often "clear"
    hidden = mask.data.map_blocks(
        _hidden, [*values, *unknown], pattern, meta=np.empty((0, 0, 0), "u1")
    )
    source, target = Grid.of(mask), Grid.of(cube)
    if source and target:
        hidden = regrid(hidden, source, target, "max", 2, (name, cube.encoding["source"]))
    else:
        _require_same_size(mask, cube)
    cube = cube if can_hold(cube.dtype, nodata_of(cube)) else as_floats(cube)
    hidden = reshaping.chunked_like(hidden, cube.data)
    fill: Any = np.array(nodata_of(cube)).astype(cube.dtype)
    return cube.copy(deep=False, data=da.where(hidden != 0, fill, cube.data))


def spans_within(cube: xr.DataArray, bounds: Sequence[float]) -> Sequence[Span]:
    """The rows and the columns that reach into (left, bottom, right, top), in the cube's CRS."""
    source, grid = cube.encoding["source"], Grid.of(cube)
    if len(bounds) != 4 or not (bounds[0] < bounds[2] and bounds[1] < bounds[3]):
        raise InputError(f"`bounds` must be left, bottom, right and top, not {bounds}.")
    if grid is None:
        raise InputError(f"{source} has no georeference, so bounds mean nothing.")
    if (spans := grid.spans(bounds)) is None:
        raise InputError(f"The bounds {tuple(bounds)} miss {source}, which covers {grid}.")
    return spans


def cropped(cube: xr.DataArray, spans: Sequence[Span]) -> xr.DataArray:
    """These rows and columns of a cube that has a georeference."""
    grid = Grid.of(cube)
    assert grid is not None
    layout = reshaping.without_pixels(cube)[:, slice(*spans[0]), slice(*spans[1])]
    data = reshaping.crop(cube.data, (0, len(cube)), *spans)
    return grid.window(*spans).attach(layout.copy(deep=False, data=data))
