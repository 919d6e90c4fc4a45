"""A raster of one date, from its files, with its bands, scale, mask and bounds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.rasters import products, spectra, stac, stacking, values
from qfl_dask.io.rasters.array_files import BandAxis, Wanted
from qfl_dask.io.rasters.fill_borders import without_border
from qfl_dask.io.rasters.lazy_files import READER, require_within_limits
from qfl_dask.io.rasters.masks import Mask
from qfl_dask.io.rasters.products import ProductFile
from qfl_dask.io.rasters.series import series_of
from qfl_dask.io.rasters.sources import as_planes, named
from qfl_dask.jobs.tiling import Span
from qfl_dask.locations import is_path, locate, suffix_of

_CROPPED_FROM = "cropped_from"  # in the encoding


def open_scene(
    source: Any,
    *,
    variable: str | None = None,
    band_axis: BandAxis | None = None,
    bands: Sequence[int | str] | None = None,
    band_names: Sequence[str] | None = None,
    nodata: float | None = None,
    scale: float | None = None,
    offset: float | None = None,
    resolution: float | None = None,
    mask: Any = None,
    mask_values: Sequence[int] = (),
    mask_bits: Sequence[int] = (),
    mask_band: int | str | Sequence[int | str] | None = None,
    bounds: Sequence[float] | None = None,
    rgb: Sequence[int | str] | None = None,
) -> xr.DataArray:
    """Lazy (band, y, x), as `open_raster` gives it for a source that has one date."""
    wanted = Wanted(3, variable, band_axis)
    is_listed = isinstance(source, list | tuple) and not isinstance(source[0], list | tuple)
    sources: list[Any] = list(source) if is_listed else [source]
    first = sources[0]
    if len(sources) == 1 and is_path(first) and suffix_of(first) in stac.SUFFIXES:
        first = stac.only_item(str(first))
    if isinstance(first, stac.Item):
        parts, bands = stac.open_assets(first, bands), None
        if isinstance(mask, str) and not suffix_of(mask):
            flags = stacking.stack(stac.open_assets(first, [mask]), None)
            mask = named(flags, f"{mask} of {first}")
    else:
        sources = [file for given in sources for file in _files_of(given)]
        parts = [as_planes(part, wanted) for part in sources]
        if isinstance(mask, str) and not suffix_of(mask) and not locate(mask).exists():
            mask = _layer_of(first, mask)
    is_named = is_path(first) or isinstance(first, stac.Item)
    name = str(first) if is_named else parts[0].encoding["source"]
    if is_listed and len(source) > 1:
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
    if (series := series_of(cube)) and series.cropped_from:
        whole, spans = series.cropped_from[0].like, series.cropped_from[1]
    if whole is None or not margin:
        return cube, None
    wide = [
        (max(start - margin, 0), min(stop + margin, length))
        for (start, stop), length in zip(spans, whole.shape[1:], strict=True)
    ]
    inner = [(a - first, b - first) for (a, b), (first, _) in zip(spans, wide, strict=True)]
    if series and series.cropped_from:
        return series.cropped_from[0].cropped(wide).composite, inner
    of_bands = {name: x.variable for name, x in cube.coords.items() if x.dims == ("band",)}
    return _part(whole, masking, wide).assign_coords(of_bands).assign_attrs(cube.attrs), inner
