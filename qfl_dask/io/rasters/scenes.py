"""A raster of one date, from its files, with its bands, scale, mask and bounds."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from qfl_dask.io.band_layouts import band_coords, band_names
from qfl_dask.io.rasters import products, spectra, stac, stacking, values
from qfl_dask.io.rasters.array_files import Wanted
from qfl_dask.io.rasters.fill_borders import without_border
from qfl_dask.io.rasters.lazy_files import READER, require_within_limits
from qfl_dask.io.rasters.masks import Mask
from qfl_dask.io.rasters.options import RasterOptions, is_layer_name
from qfl_dask.io.rasters.products import ProductFile
from qfl_dask.io.rasters.reshaping import grown, within
from qfl_dask.io.rasters.series import series_of
from qfl_dask.io.rasters.sources import CONTAINER_SUFFIXES, as_planes, named
from qfl_dask.io.stores import is_zarr
from qfl_dask.jobs.tiling import Span
from qfl_dask.locations import is_path, locate, suffix_of

_CROPPED_FROM = "cropped_from"  # in the encoding


class _Parts(NamedTuple):
    """The files or assets of a scene, each on its own grid."""

    name: str  # of the scene, for messages
    cubes: list[xr.DataArray]
    file_names: list[str]  # if there are several, and all are files


class _Crop(NamedTuple):
    """What `bounds` cut a cube from."""

    whole: xr.DataArray
    mask: Mask | None
    spans: Sequence[Span]


def _file_parts(sources: list[Any], options: RasterOptions) -> _Parts:
    files = [file for source in sources for file in _files_of(source)]
    cubes = [as_planes(file, options.wanted) for file in files]
    name = str(sources[0]) if is_path(sources[0]) else cubes[0].encoding["source"]
    if len(sources) > 1:
        name += " (with the other bands)"
    if len(files) == 1 or not all(is_path(x) or isinstance(x, ProductFile) for x in files):
        return _Parts(name, cubes, [])
    return _Parts(name, cubes, [(locate(x) if is_path(x) else x).name for x in files])


def open_scene(source: Any, options: RasterOptions) -> xr.DataArray:
    """Lazy (band, y, x), as `open_raster` gives it. A time series raises `IsSeries`."""
    options.require_mask()
    is_listed = isinstance(source, list | tuple) and not isinstance(source[0], list | tuple)
    sources: list[Any] = list(source) if is_listed else [source]
    if len(sources) == 1 and stac.is_stac_file(sources[0]):
        sources = [stac.only_item(str(sources[0]))]
    if isinstance(sources[0], stac.Item):
        parts = _Parts(str(sources[0]), stac.open_assets(sources[0], options.bands), [])
        options = replace(options, bands=None)
    else:
        parts = _file_parts(sources, options)
    cube, mask = _joined(parts, options), None
    mask_bands = _own_mask_bands(sources[0], options)
    record = _mask_record(cube, mask_bands, options)
    if mask_bands is not None:
        flags = parts.cubes[0] if len(parts.cubes) == 1 else cube  # a file's, without its scale
        mask = Mask.of(flags, mask_bands, options.mask_values, options.mask_bits)
        if options.bands is None:
            cube = spectra.without_bands(cube, mask_bands)
    elif options.mask is not None:
        flags = _open_mask(sources[0], options.mask)
        mask = Mask.of(flags, options.mask_bands, options.mask_values, options.mask_bits)
    whole = named(_as_asked(cube, options), parts.name)
    if mask:
        whole.attrs = whole.attrs | {spectra.GIVEN_MASK: json.dumps(record)}
    if options.resolution is not None and len(parts.cubes) == 1:  # only the bands that are kept
        whole = stacking.resampled(whole, options.resolution)
    spans = None if options.bounds is None else stacking.spans_within(whole, options.bounds)
    part = _part(whole, mask, spans)
    if spans:
        part.encoding[_CROPPED_FROM] = {part.data.name: _Crop(whole, mask, spans)}
    return values.shown_with_nan(part)


def _files_of(source: Any) -> list[Any]:
    """The files of a product's bands, or else the source itself."""
    is_product = is_path(source) and products.is_product(source)
    return products.product_files(source) if is_product else [source]


def _has_layers(source: Any) -> bool:
    """Whether a source can hold other rasters beside its bands."""
    if not is_path(source):
        return isinstance(source, stac.Item | xr.Dataset)
    is_container = suffix_of(source) in CONTAINER_SUFFIXES or is_zarr(locate(source))
    return is_container or products.is_product(source)


def _own_mask_bands(source: Any, options: RasterOptions) -> list[int | str] | None:
    """The bands of the raster itself that are its mask, if any are."""
    if is_layer_name(options.mask) and not _has_layers(source):
        return [options.mask]
    return options.mask_bands if options.mask is None else None


def _mask_record(
    cube: xr.DataArray, own_bands: list[int | str] | None, options: RasterOptions
) -> dict[str, Any]:
    """How to find the same mask in another raster of this kind. Empty for a separate file."""
    hidden = {x: np.ravel(getattr(options, x)).tolist() for x in ("mask_values", "mask_bits")}
    if own_bands is not None:
        bands = band_names(spectra.select_bands(cube, own_bands)) or list(map(str, own_bands))
        return {"options": {"mask_band": list(bands)} | hidden, "n_bands": len(cube)}
    if is_layer_name(options.mask) and options.mask.isidentifier():
        layer_bands = options.mask_bands and list(map(str, options.mask_bands))
        return {"options": {"mask": options.mask, "mask_band": layer_bands} | hidden}
    return {}


def _open_mask(source: Any, mask: Any) -> xr.DataArray:
    """A raster of its own; or the source's STAC asset, product layer or variable of that name."""
    if not is_layer_name(mask):
        return as_planes(mask, Wanted(2))
    if isinstance(source, stac.Item):
        return named(stacking.stack(stac.open_assets(source, [mask])), f"{mask} of {source}")
    if is_path(source) and products.is_product(source):
        return as_planes(products.layer_file(source, mask), Wanted(2))
    return as_planes(source, Wanted(2, mask))


def _joined(parts: _Parts, options: RasterOptions) -> xr.DataArray:
    """One cube from the files of a scene, each with its nodata and its scale."""
    cubes, nodata = parts.cubes, options.nodata
    if products.is_for_raw_numbers(options.scale, options.offset):
        cubes = list(map(products.without_product_scale, cubes))
    if nodata is None:
        cubes = without_border(cubes)
    else:
        cubes = [values.with_nodata(cube, nodata) for cube in cubes]
    cubes = list(map(values.with_scale_applied, cubes))
    joined = stacking.stack(cubes, options.resolution) if len(cubes) > 1 else cubes[0]
    joined = named(joined, parts.name)
    joined.encoding.pop(READER, None)
    joined.encoding.setdefault(values.STORED_DTYPE, joined.dtype.name)
    noted = spectra.RAW_SENTINEL, spectra.PRODUCT_SCALE, spectra.FILL_BORDER
    joined.attrs |= {key: cube.attrs[key] for cube in cubes for key in noted if key in cube.attrs}
    if nodata is not None and not np.isnan(nodata):
        joined.attrs[spectra.GIVEN_NODATA] = float(nodata)
    return products.described_by_files(joined, parts.file_names) if parts.file_names else joined


def _as_asked(cube: xr.DataArray, options: RasterOptions) -> xr.DataArray:
    """The cube with the caller's choice of bands, names for them, and scale."""
    if options.bands is not None:
        cube = spectra.select_bands(cube, options.bands)
    if options.band_names is not None:
        cube = spectra.with_band_names(cube, options.band_names)
    if options.rgb is not None:
        cube = spectra.with_rgb(cube, options.rgb)
    if options.scale is None and options.offset is None:
        return cube
    scale = 1 if options.scale is None else options.scale
    return _rescaled(cube, float(scale), float(options.offset or 0))


def _rescaled(cube: xr.DataArray, scale: float, offset: float) -> xr.DataArray:
    """The cube with the caller's scale and offset, and the record of them that a model keeps."""
    before = values.stored_dtype(cube).name, cube.attrs.get(spectra.RAW_SENTINEL, "")
    cube = cube.assign_attrs({spectra.GIVEN_SCALE: [scale, offset, *before]})
    if (scale, offset) != (1, 0):
        cube = values.as_floats(cube, scale, offset)
        cube.attrs.pop(spectra.RAW_SENTINEL, None)
    return cube


def _part(whole: xr.DataArray, mask: Mask | None, spans: Sequence[Span] | None) -> xr.DataArray:
    """A cube within these rows and columns, and with its mask applied."""
    name = whole.encoding["source"]
    cube = whole if spans is None else named(stacking.cropped(whole, spans), name)
    require_within_limits(name, *cube.shape)
    stacking.require_pixels_within_limit(name, *cube.shape[1:])
    return named(mask.over(cube), name) if mask else cube


def with_margin(cube: xr.DataArray, margin: int) -> tuple[xr.DataArray, Sequence[Span] | None]:
    """A cube that `bounds` cropped, with the ground around it; and its rows and columns in that.

    Any other cube, or one that has been changed since, comes back as it is, with None.
    """
    cube = values.as_stored(cube)
    if margin and (series := series_of(cube)) and series.cropped_from:
        whole, spans = series.cropped_from
        wide = grown(spans, margin, whole.like.shape[1:])
        return whole.cropped(wide).composite, within(spans, wide)
    if margin and (crop := cube.encoding.get(_CROPPED_FROM, {}).get(cube.data.name)):
        wide = grown(crop.spans, margin, crop.whole.shape[1:])
        widened = _part(crop.whole, crop.mask, wide).assign_coords(band_coords(cube))
        return widened.assign_attrs(cube.attrs), within(crop.spans, wide)
    return cube, None
