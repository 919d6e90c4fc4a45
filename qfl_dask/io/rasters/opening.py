"""Cubes from any source."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from dask.base import tokenize

from qfl_dask.errors import InputError
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.images.stl10 import stl10_file
from qfl_dask.io.rasters import products, spectra, stac, stacking, values
from qfl_dask.io.rasters.array_files import BandAxis, Wanted
from qfl_dask.io.rasters.fill_borders import without_border
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.lazy_files import READER, require_within_limits
from qfl_dask.io.rasters.masks import Mask
from qfl_dask.io.rasters.products import ProductFile
from qfl_dask.io.rasters.sources import CONTAINER_SUFFIXES as CONTAINER_SUFFIXES
from qfl_dask.io.rasters.sources import UNNAMED as UNNAMED
from qfl_dask.io.rasters.sources import VARIABLES, as_planes, named
from qfl_dask.io.stores import is_zarr, store_type_of
from qfl_dask.io.tables import is_table
from qfl_dask.jobs.tiling import Span
from qfl_dask.kernels import Array
from qfl_dask.locations import Location, PathLike, is_path, locate, suffix_of, zarr_store

Raster: TypeAlias = "PathLike | xr.DataArray | xr.Dataset | da.Array | Array"

_CROPPED_FROM = "cropped_from"  # in the encoding


def open_planes(source: Any, wanted: Wanted) -> xr.DataArray:
    """Open one file or array as lazy (band, y, x), with its name in `encoding["source"]`."""
    planes = as_planes(source, wanted)
    planes.encoding.pop(READER, None)
    return values.with_scale_applied(planes)


def is_raster(path: Location) -> bool:
    """Whether a path holds one raster, rather than a collection of images or a table."""
    if kind := store_type_of(path):
        return kind in VARIABLES
    if is_zarr(path):
        node = zarr.open(zarr_store(path), mode="r")
        arrays = [node] if isinstance(node, zarr.Array) else node.array_values()
        return all(array.ndim < 4 for array in arrays)
    is_file = path.is_file() and not stl10_file(path) and not is_table(path)
    return is_file or products.is_product(path) or (path.is_dir() and (path / "hdr.adf").is_file())


def identity_of(cube: xr.DataArray) -> str:
    """A token for a cube from `open_raster`. It changes if the files or the options do."""
    cube = values.as_stored(cube)
    grid = Grid.of(cube)
    bands = {name: x.values.tolist() for name, x in cube.coords.items() if x.dims == ("band",)}
    return tokenize(cube.data.name, grid and grid.identity, bands, str(values.nodata_of(cube)))


@guards_inputs()
def open_raster(
    source: "Raster | Sequence[Raster]",
    *,
    variable: str | None = None,
    band_axis: BandAxis | None = None,
    bands: Sequence[int | str] | None = None,
    band_names: Sequence[str] | None = None,
    nodata: float | None = None,
    scale: float | None = None,
    offset: float | None = None,
    resolution: float | None = None,
    mask: "Raster | None" = None,
    mask_values: Sequence[int] = (),
    mask_bits: Sequence[int] = (),
    mask_band: int | str | Sequence[int | str] | None = None,
    bounds: Sequence[float] | None = None,
    rgb: Sequence[int | str] | None = None,
) -> xr.DataArray:
    """Open a file, URL, STAC item or array as lazy (band, y, x). A list is the bands of one scene.

    The CRS is at `.rio.crs`. Bands may have the coordinates `band_name`, `wavelength` (in
    nanometres) and `good`. A declared scale and offset are applied. Nodata is NaN, so integers that
    have any become floats; only a map of classes keeps its integers, and `attrs["nodata"]`.

    Parameters
    ----------
    variable : the array to take from a file that has several; or "a,b,c" for one a band.
    band_axis : where a bare array has its bands, "first", "middle" or "last".
    bands : the bands or STAC assets to keep, by name or by number from 1.
    band_names : names for the bands that are kept.
    nodata, scale, offset : for a source that does not declare its own. A pixel model remembers
        them, and applies them again to a raster that is opened without any.
    resolution : the side of a pixel, in the units of the CRS. By default, the finest band's.
    mask : a raster on any grid, or a layer, asset or variable of the source. Pixels become nodata
        where it has one of `mask_values`, or one of `mask_bits` set. Planet's UDM2 and EMIT's mask
        need neither.
    mask_band : the band or bands to read in a mask that has several, by name or number from 1.
    bounds : left, bottom, right and top of the area to keep, in the raster's CRS. A pixel model
        also reads the ground around it, unless the cube has since been computed or changed.
    rgb : the bands that pictures show as red, green and blue; or one, in grey.
    """
    if isinstance(source, list | tuple) and not source:
        raise InputError("Name at least one raster.")
    wanted = Wanted(3, variable, band_axis)
    is_listed = isinstance(source, list | tuple) and not isinstance(source[0], list | tuple)
    sources: list[Any] = list(source) if is_listed else [source]  # type: ignore[arg-type]
    first = sources[0]
    if len(sources) == 1 and is_path(first) and suffix_of(first) == ".json":
        parts, bands = stac.open_assets(str(first), bands), None
        if isinstance(mask, str) and not suffix_of(mask):
            flags = stacking.stack(stac.open_assets(str(first), [mask]), None)
            mask = named(flags, f"{mask} of {first}")
    else:
        sources = [file for given in sources for file in _files_of(given)]
        parts = [as_planes(part, wanted) for part in sources]
        if isinstance(mask, str) and not suffix_of(mask) and not locate(mask).exists():
            mask = _layer_of(first, mask)
    name = str(first) if is_path(first) else parts[0].encoding["source"]
    if is_listed and len(source) > 1:  # type: ignore[arg-type]
        name += " and the other bands"
    if products.is_for_raw_numbers(scale, offset):
        parts = list(map(products.without_product_scale, parts))
    cube = named(_joined(parts, nodata, resolution), name)
    if len(sources) > 1 and all(is_path(x) or isinstance(x, ProductFile) for x in sources):
        files = (x if isinstance(x, ProductFile) else ProductFile(str(x)) for x in sources)
        cube = products.described_by_files(cube, [file.name for file in files])
    if bands is not None:
        cube = spectra.select_bands(cube, bands)
    if band_names is not None:
        cube = spectra.with_band_names(cube, band_names)
    if rgb is not None:
        cube = spectra.with_rgb(cube, rgb)
    if (scale, offset) != (None, None):
        cube = _rescaled(cube, 1.0 if scale is None else float(scale), float(offset or 0))
    masking = None
    if mask is not None:
        masking = Mask.of(as_planes(mask, Wanted(2)), mask_band, mask_values, mask_bits)
    elif len(mask_values) or len(mask_bits) or mask_band is not None:
        raise InputError("Mask values and bits need a mask. Name it with `mask`.")
    whole = named(cube, name)
    spans = None if bounds is None else stacking.spans_within(whole, bounds)
    part = _part(whole, masking, spans)
    if spans:
        part.encoding[_CROPPED_FROM] = {part.data.name: (whole, masking, spans)}
    return values.shown_with_nan(part)


def _files_of(source: Any) -> list[Any]:
    """The files of a product's bands, or else the source itself."""
    is_product = is_path(source) and products.is_product(source)
    return products.product_files(source) if is_product else [source]


def _layer_of(source: Any, name: str) -> xr.DataArray:
    """A layer of a product, or a variable of a file or dataset."""
    if is_path(source) and products.is_product(source):
        return as_planes(products.layer_file(source, name), Wanted(2))
    return as_planes(source, Wanted(2, name))


def _joined(
    parts: list[xr.DataArray], nodata: float | None, resolution: float | None
) -> xr.DataArray:
    """One cube from the files of a scene, each with its nodata and its scale."""
    if nodata is None:
        parts = without_border(parts)
    else:
        parts = [values.with_nodata(part, nodata) for part in parts]
    parts = [values.with_scale_applied(part) for part in parts]
    cube = parts[0] if len(parts) == 1 and resolution is None else stacking.stack(parts, resolution)
    cube.encoding.pop(READER, None)
    cube.encoding.setdefault(values.STORED_DTYPE, cube.dtype.name)
    noted = spectra.RAW_SENTINEL, spectra.PRODUCT_SCALE, spectra.FILL_BORDER
    cube.attrs |= {name: part.attrs[name] for part in parts for name in noted if name in part.attrs}
    if nodata is not None and not np.isnan(nodata):
        cube.attrs[spectra.GIVEN_NODATA] = float(nodata)
    return cube


def _rescaled(cube: xr.DataArray, scale: float, offset: float) -> xr.DataArray:
    """The cube with the caller's scale and offset, and the record of them that a model keeps."""
    before = values.stored_dtype(cube).name, cube.attrs.get(spectra.RAW_SENTINEL, "")
    cube = cube.assign_attrs({spectra.GIVEN_SCALE: [scale, offset, *before]})
    if (scale, offset) != (1, 0):
        cube = values.as_floats(cube, scale, offset)
        cube.attrs.pop(spectra.RAW_SENTINEL, None)
    return cube


@guards_inputs()
def open_stored(source: "Raster | Sequence[Raster]", **reading: Any) -> xr.DataArray:
    """As `open_raster`, but integers stay integers, and `attrs["nodata"]` marks their nodata."""
    return values.as_stored(open_raster(source, **reading))


def _part(whole: xr.DataArray, masking: Mask | None, spans: Sequence[Span] | None) -> xr.DataArray:
    """A cube within these rows and columns, and with its mask applied."""
    name = whole.encoding["source"]
    cube = whole if spans is None else named(stacking.cropped(whole, spans), name)
    require_within_limits(name, *cube.shape)
    stacking.require_pixels_within_limit(name, *cube.shape[1:])
    return named(masking.over(cube), name) if masking else cube


def with_margin(cube: xr.DataArray, margin: int) -> tuple[xr.DataArray, Sequence[Span] | None]:
    """A cube that `bounds` cropped, with the ground around it; and its rows and columns in that.

    Any other cube, or one that has been changed since, comes back as it is, with None.
    """
    cube = values.as_stored(cube)
    whole, masking, spans = cube.encoding.get(_CROPPED_FROM, {}).get(cube.data.name, [None] * 3)
    if whole is None or not margin:
        return cube, None
    wide = [
        (max(start - margin, 0), min(stop + margin, length))
        for (start, stop), length in zip(spans, whole.shape[1:], strict=True)
    ]
    inner = [(a - first, b - first) for (a, b), (first, _) in zip(spans, wide, strict=True)]
    of_bands = {name: x.variable for name, x in cube.coords.items() if x.dims == ("band",)}
    return _part(whole, masking, wide).assign_coords(of_bands).assign_attrs(cube.attrs), inner
