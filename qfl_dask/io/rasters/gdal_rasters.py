"""A raster that GDAL reads, as a lazy (band, y, x) array. rioxarray supplies the georeference."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import rasterio
import xarray as xr
from dask.base import tokenize
from rasterio.enums import ColorInterp, Interleaving, MaskFlags
from rasterio.errors import NotGeoreferencedWarning

from qfl_dask.blocks.tiling import TILE_SIZE
from qfl_dask.errors import InputError
from qfl_dask.io.images.decoding import is_transparency, read_with
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.kernels import Array
from qfl_dask.kernels.tables import round_up
from qfl_dask.kernels.transposition import band_by_band, turns_quickly

_CHUNK_BYTES = 64 << 20


def _read_window(
    dataset: Any, window: Any, bands: list[int], dtype: np.dtype, as_nan: bool
) -> Array:
    lies_by_pixel = dataset.interleaving == Interleaving.pixel and not dataset.compression
    if lies_by_pixel and turns_quickly(dtype, len(bands)):
        # GDAL copies pixels as they lie several times faster than it sorts them into bands.
        pixels = np.empty((*(stop - start for start, stop in window), len(bands)), dtype)
        planes = band_by_band(dataset.read(bands, np.moveaxis(pixels, 2, 0), window=window))
    else:
        planes = dataset.read(bands, window=window, out_dtype=dtype)
    if as_nan:
        missing = dataset.read_masks(bands, window=window) == 0
        planes *= np.array(dataset.scales[: len(bands)], dtype)[:, None, None]
        planes += np.array(dataset.offsets[: len(bands)], dtype)[:, None, None]
        planes[missing] = np.nan
    return planes


def _read_block(path: str, settings: dict[str, Any], block_info: dict[Any, Any]) -> Array:
    window = tuple(block_info[None]["array-location"][1:])
    with rasterio.Env(GTIFF_VIRTUAL_MEM_IO="YES"):  # an uncompressed TIFF skips GDAL's cache
        return read_with(path, partial(_read_window, window=window, **settings))


def _chunks(dataset: Any, pixel_bytes: int) -> tuple[int, int, int]:
    """Whole blocks of the file, so that none is decoded twice, and whole tiles where they fit."""
    block_height, block_width = dataset.block_shapes[0]
    width = min(round_up(TILE_SIZE, block_width), dataset.width)
    height = TILE_SIZE
    while height > 1 and height * width * pixel_bytes > _CHUNK_BYTES:
        height //= 2
    return -1, round_up(height, block_height), width


def _wavelengths(dataset: Any, bands: list[int]) -> Array | None:
    """In nanometres, if every band has one."""
    tags = [dataset.tags(band) | dataset.tags(band, "IMAGERY") for band in bands]
    texts = [tag.get("wavelength", tag.get("CENTRAL_WAVELENGTH_UM")) for tag in tags]
    try:
        values = np.array([float(text) for text in texts])
    except (TypeError, ValueError):
        return None
    return values * 1000 if values.max() < 100 else values


def _require_whole(dataset: Any, path: Path) -> None:
    """GDAL reads the missing end of an ENVI file as zeros."""
    header = dataset.tags(ns="ENVI")
    if dataset.driver == "ENVI" and header.get("file_compression", "0") == "0":
        size = dataset.count * dataset.height * dataset.width * np.dtype(dataset.dtypes[0]).itemsize
        if path.stat().st_size < size + int(header.get("header_offset") or 0):
            raise InputError(f"{path} is truncated: its header promises {size:,} bytes of pixels.")


def _data_bands(dataset: Any) -> list[int]:
    bands = list(dataset.indexes)
    is_alpha = dataset.colorinterp[-1] == ColorInterp.alpha
    if is_alpha and is_transparency(dataset, dataset.read(bands[-1], out_shape=(64, 64))):
        bands.pop()
    return bands


def _describe(dataset: Any, path: Path) -> xr.DataArray:
    if not dataset.count or dataset.driver.startswith(("HDF", "netCDF")):  # their axes vary
        raise InputError(f"{path} is a container of arrays. Save the cube as a GeoTIFF or zarr.")
    _require_whole(dataset, path)
    bands = _data_bands(dataset)
    flags = dataset.mask_flag_enums[0]
    has_mask = MaskFlags.per_dataset in flags and (
        MaskFlags.alpha not in flags or len(bands) < dataset.count
    )
    is_scaled = set(dataset.scales) != {1} or set(dataset.offsets) != {0}
    as_nan = has_mask or is_scaled or len(set(map(str, dataset.nodatavals))) > 1
    dtype = np.result_type(*dataset.dtypes, *[np.float32] * as_nan)
    shape = (len(bands), *dataset.shape)
    data = da.map_blocks(
        _read_block,
        str(path.absolute()),
        {"bands": bands, "dtype": dtype, "as_nan": as_nan},
        chunks=da.core.normalize_chunks(_chunks(dataset, len(bands) * dtype.itemsize), shape),
        meta=np.empty((0, 0, 0), dtype),
        name=f"raster-{tokenize(path.absolute(), path.stat().st_mtime_ns)}",
    )
    cube = xr.DataArray(data, {"band": bands}, ("band", "y", "x"))
    if dataset.nodata is not None or has_mask:
        cube.attrs["nodata"] = np.nan if as_nan else dataset.nodata
    if (wavelengths := _wavelengths(dataset, bands)) is not None:
        cube.coords["wavelength"] = ("band", wavelengths)
    if all(names := dataset.descriptions[: len(bands)]):
        cube.coords["band_name"] = ("band", np.array(names, object))
    return cube


def open_gdal_raster(path: Path) -> xr.DataArray:
    """Scaled or masked rasters come as floats with NaN; others keep their dtype and `nodata`."""
    cube = read_with(str(path), partial(_describe, path=path))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        with rasterio.open(path) as dataset:
            grid, has_control_points = (
                Grid(dataset.crs, dataset.transform, *dataset.shape),
                dataset.gcps[0],
            )
    if has_control_points and grid.transform.is_identity:
        raise InputError(f"{path} is placed by control points, which a map would lose. Warp it.")
    return grid.attach(cube) if grid.crs or not grid.transform.is_identity else cube
