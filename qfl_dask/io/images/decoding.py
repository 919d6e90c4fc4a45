"""One image file to pixels, through GDAL."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags

from qfl_dask.errors import InputError, ReadError
from qfl_dask.io.gdal import georeference, is_scaled, is_transparency, read_with, unpacked
from qfl_dask.jobs.workers import require_visible
from qfl_dask.kernels import Array
from qfl_dask.locations import is_url, locate

SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".jp2", ".bmp", ".webp")
MAX_VALUES = 1 << 30  # height × width × bands of one image

_DRIVERS = ["GTiff", "JPEG", "PNG", "JP2OpenJPEG", "BMP", "WEBP"]


class Format(NamedTuple):
    bands: int
    dtype: str
    is_grey: bool = False  # a picture with no colour; a TIFF's one band could be anything

    def fits(self, other: "Format") -> bool:
        return self[:2] == other[:2] or (self.is_grey and other[:2] == (3, self.dtype))


class Footprint(NamedTuple):
    crs: str = ""
    corners: tuple[float, ...] = (np.nan,) * 8  # x and y of each, anticlockwise if north is up


@dataclass(frozen=True)
class Header:
    height: int
    width: int
    format: Format
    has_nodata: bool


@dataclass(frozen=True)
class DecodedImage:
    pixels: Array  # (y, x, band). With nodata, they are floats and it is NaN
    format: Format
    footprint: Footprint


def _require_within_limit(dataset: Any, path: str) -> None:
    if dataset.height * dataset.width * dataset.count > MAX_VALUES:
        raise InputError(
            f"{path} has {dataset.height:,}×{dataset.width:,} pixels in {dataset.count} "
            f"bands, over the limit of {MAX_VALUES:,} values an image. Cut it into tiles, or "
            "map it window by window, with `window`."
        )


def _format(dataset: Any, bands: int, dtype: str) -> Format:
    return Format(bands, dtype, bands == 1 and dataset.driver in ("JPEG", "PNG", "BMP"))


@functools.lru_cache
def _short_name(wkt: str) -> str:
    return str(CRS.from_wkt(wkt).to_string())


def _footprint(dataset: Any) -> Footprint:
    crs, transform = georeference(dataset)
    if not crs or transform.is_identity:
        return Footprint()
    height, width = dataset.shape
    corners = (0, 0), (0, height), (width, height), (width, 0)
    return Footprint(_short_name(crs.wkt), tuple(v for at in corners for v in transform @ at))


def _decode(dataset: Any, path: str, is_placed: bool) -> DecodedImage:
    _require_within_limit(dataset, path)
    planes = dataset.read()
    colours, flags = dataset.colorinterp, dataset.mask_flag_enums[0]
    missing = np.False_
    if MaskFlags.all_valid not in flags and MaskFlags.alpha not in flags:
        missing = (dataset.read_masks() == 0).any(axis=0)
    has_alpha = colours[-1] == ColorInterp.alpha and is_transparency(dataset, planes[-1])
    if colours[0] == ColorInterp.palette:
        entries, has_alpha = dataset.colormap(1), True
        palette = np.array([entries[i] for i in range(len(entries))], np.uint8)
        planes = np.moveaxis(palette.take(planes[0], axis=0, mode="clip"), -1, 0)
    if has_alpha:
        planes, missing = planes[:-1], missing | (planes[-1] == 0)
    if colours[0] != ColorInterp.palette and is_scaled(dataset):
        planes = unpacked(planes, dataset.scales, dataset.offsets)
    pixels, found = np.moveaxis(planes, 0, -1), _format(dataset, len(planes), planes.dtype.name)
    if missing.any():
        pixels = pixels.astype(np.result_type(pixels, np.float32))
        pixels[missing] = np.nan
    return DecodedImage(pixels, found, _footprint(dataset) if is_placed else Footprint())


def fetch(path: str) -> bytes | None:
    """The bytes of a remote image, in one request. None for a local one, which GDAL opens."""
    try:
        return locate(path).read_bytes() if is_url(path) else None
    except FileNotFoundError:
        require_visible(locate(path))
        raise ReadError(f"{path} does not exist.") from None


def read_image(path: str, content: bytes | None, is_placed: bool = False) -> DecodedImage:
    return read_with(path, lambda dataset: _decode(dataset, path, is_placed), _DRIVERS, content)


def read_header(path: str) -> Header:
    """An image's size and format. Only a file that needs converting is decoded to tell them."""

    def header(dataset: Any) -> Header:
        _require_within_limit(dataset, path)
        height, width = dataset.shape
        is_converted = {ColorInterp.palette, ColorInterp.alpha} & set(dataset.colorinterp)
        if is_converted or is_scaled(dataset):
            image = _decode(dataset, path, False)
            return Header(height, width, image.format, bool(np.isnan(image.pixels).any()))
        has_nodata = MaskFlags.all_valid not in dataset.mask_flag_enums[0]
        return Header(height, width, _format(dataset, dataset.count, dataset.dtypes[0]), has_nodata)

    return read_with(path, header, _DRIVERS, fetch(path))
