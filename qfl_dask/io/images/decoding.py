"""One image file to pixels, through GDAL."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from qfl_dask.errors import ReadError
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.gdal import georeference, is_scaled, is_transparency, read_with, unpacked
from qfl_dask.io.images.imaging import Imaging
from qfl_dask.io.pixel_sizes import PixelSize
from qfl_dask.io.rasters.gdal_rasters import band_layout
from qfl_dask.io.rasters.orientation import Orientation
from qfl_dask.jobs.memory import TooLarge, room_for
from qfl_dask.jobs.workers import require_visible
from qfl_dask.kernels import Array
from qfl_dask.locations import is_url, locate

SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".jp2", ".bmp", ".webp")
MAX_VALUES = 1 << 30  # height × width × bands of one image

_DRIVERS = ["GTiff", "JPEG", "PNG", "JP2OpenJPEG", "BMP", "WEBP"]
_WINDOWED = ("GTiff", "JP2OpenJPEG")  # the others can be decoded only from their start
_LARGE_PIXELS, _ALPHA_SIDE = 1 << 21, 1024
_CORNER = Window(0, 0, 1, 1)  # which shows the format
_PICTURES = ("JPEG", "PNG", "BMP", "WEBP")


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
    imaging: Imaging


@dataclass(frozen=True)
class DecodedImage:
    pixels: Array  # (y, x, band). With nodata, they are floats and it is NaN
    format: Format
    footprint: Footprint
    imaging: Imaging


def is_large(height: int, width: int) -> bool:
    """Whether an image is worth reading and encoding in pieces."""
    return height * width > _LARGE_PIXELS


@dataclass(frozen=True)
class WindowedPixels:
    """Stands for the (y, x, band) array of a large file. Two slices read a part of it."""

    path: str
    content: bytes | None
    shape: tuple[int, int, int]
    dtype: np.dtype
    alpha: int | None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, spans: tuple[slice, slice]) -> Array:
        """A step thins the pixels as GDAL does, which picks the middle of each square."""
        rows, columns = (range(n)[span] for n, span in zip(self.shape[:2], spans, strict=True))
        window = Window.from_slices((rows.start, rows.stop), (columns.start, columns.stop))
        part = {"window": window, "out_shape": (len(rows), len(columns))}
        read = functools.partial(_pixels, alpha=self.alpha, **part)
        return read_with(self.path, read, _DRIVERS, self.content)[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        with room_for(self.path, 2 * self.nbytes):
            return np.asarray(self[:, :], dtype)


def _require_within_limit(dataset: Any, path: str) -> None:
    if dataset.height * dataset.width * dataset.count > MAX_VALUES:
        raise TooLarge(
            f"{path} has {dataset.height:,}×{dataset.width:,} pixels in {dataset.count} "
            f"bands, over the limit of {MAX_VALUES:,} values an image. Cut it into tiles, or "
            "map it window by window, with `window`."
        )


def _format(dataset: Any, bands: int, dtype: str) -> Format:
    return Format(bands, dtype, bands == 1 and dataset.driver in ("JPEG", "PNG", "BMP"))


@functools.lru_cache
def _short_name(wkt: str) -> str:
    return str(CRS.from_wkt(wkt).to_string())


def _imaging(dataset: Any, bands: list[int], pixel_size: PixelSize | None) -> Imaging:
    if dataset.colorinterp[0] == ColorInterp.palette:
        return Imaging(BandLayout(3), pixel_size, is_rgb=True)
    layout = band_layout(dataset, bands)
    is_rgb = len(bands) == 3 and dataset.driver in _PICTURES and not layout.identifies(layout)
    return Imaging(layout, pixel_size, is_rgb)


def _footprint(dataset: Any, crs: Any, transform: Any) -> Footprint:
    if not crs or transform.is_identity:
        return Footprint()
    height, width = dataset.shape
    corners = (0, 0), (0, height), (width, height), (width, 0)
    return Footprint(_short_name(crs.wkt), tuple(v for at in corners for v in transform @ at))


def _alpha_band(dataset: Any) -> int | None:
    """The index of the band that holds transparency, if any does."""
    colours = dataset.colorinterp
    if ColorInterp.alpha not in colours[1:]:
        return None
    alpha = len(colours) - 1 - colours[::-1].index(ColorInterp.alpha)
    seen = dataset.read(alpha + 1, out_shape=tuple(min(n, _ALPHA_SIDE) for n in dataset.shape))
    return alpha if is_transparency(dataset, seen) else None


def _decode(dataset: Any, path: str, is_placed: bool, window: Any = None) -> DecodedImage:
    """The image, or with a `window` only those of its pixels."""
    _require_within_limit(dataset, path)
    is_plain = MaskFlags.all_valid in dataset.mask_flag_enums[0] and not is_scaled(dataset)
    stored = np.dtype(dataset.dtypes[0]).itemsize
    value_bytes = stored if is_plain else stored + 1 + max(stored, 4)  # with a mask, and as floats
    n_pixels = window.height * window.width if window else dataset.height * dataset.width
    with room_for(path, n_pixels * dataset.count * value_bytes):
        pixels, found, bands = _pixels(dataset, _alpha_band(dataset), window=window)
    crs, transform = georeference(dataset) if is_placed else (None, Affine.identity())
    imaging = _imaging(dataset, bands, PixelSize.of(crs, transform, *dataset.shape))
    return DecodedImage(pixels, found, _footprint(dataset, crs, transform), imaging)


def _pixels(dataset: Any, alpha: int | None, **part: Any) -> tuple[Array, Format, list[int]]:
    """Upright (y, x, band) with NaN for nodata, their format, and the file's bands of data."""
    planes, bands = dataset.read(**part), list(dataset.indexes)
    colours, flags = dataset.colorinterp, dataset.mask_flag_enums[0]
    missing = np.False_
    if alpha is not None:
        planes, missing = np.delete(planes, alpha, axis=0), ~(planes[alpha] > 0)
        del bands[alpha]
    if MaskFlags.all_valid not in flags and MaskFlags.alpha not in flags:
        missing = missing | (dataset.read_masks(bands, **part) == 0).any(axis=0)
    if colours[0] == ColorInterp.palette:
        entries = dataset.colormap(1)
        palette = np.array([entries[i] for i in range(len(entries))], np.uint8)
        planes = np.moveaxis(palette.take(planes[0], axis=0, mode="clip"), -1, 0)
        planes, missing = planes[:-1], missing | (planes[-1] == 0)
    elif is_scaled(dataset):
        factors = np.array([dataset.scales, dataset.offsets])[:, np.subtract(bands, 1)]
        planes = unpacked(planes, *factors)
    pixels, found = np.moveaxis(planes, 0, -1), _format(dataset, len(planes), planes.dtype.name)
    if missing.any():
        pixels = pixels.astype(np.result_type(pixels, np.float32))
        pixels[missing] = np.nan
    upright = Orientation.of(dataset).upright(np.moveaxis(pixels, -1, 0))
    return np.moveaxis(upright, 0, -1), found, bands


def fetch(path: str) -> bytes | None:
    """The bytes of a remote image, in one request. None for a local one, which GDAL opens."""
    try:
        return locate(path).read_bytes() if is_url(path) else None
    except FileNotFoundError:
        require_visible(locate(path))
        raise ReadError(f"{path} does not exist.") from None


def read_image(
    path: str, content: bytes | None, is_placed: bool = False, by_window: bool = False
) -> DecodedImage:
    """Decode a file. With `by_window`, a large TIFF or JPEG 2000 gives `WindowedPixels`."""

    def decode(dataset: Any) -> DecodedImage:
        if not (by_window and dataset.driver in _WINDOWED and is_large(*dataset.shape)):
            return _decode(dataset, path, is_placed)
        corner = _decode(dataset, path, is_placed, _CORNER)
        shape, dtype = (dataset.height, dataset.width, corner.format.bands), corner.pixels.dtype
        pixels: Any = WindowedPixels(path, content, shape, dtype, _alpha_band(dataset))
        return replace(corner, pixels=pixels)

    return read_with(path, decode, _DRIVERS, content)


def read_header(path: str) -> Header:
    """An image's size and format. Only a small file that needs converting is decoded."""

    def header(dataset: Any) -> Header:
        _require_within_limit(dataset, path)
        height, width = Orientation.of(dataset).shape(*dataset.shape)
        is_converted = {ColorInterp.palette, ColorInterp.alpha} & set(dataset.colorinterp)
        if is_converted or is_scaled(dataset):
            corner = _CORNER if is_large(height, width) else None
            image = _decode(dataset, path, True, corner)
            has_nodata = bool(corner or np.isnan(image.pixels).any())
            return Header(height, width, image.format, has_nodata, image.imaging)
        has_nodata = MaskFlags.all_valid not in dataset.mask_flag_enums[0]
        size = PixelSize.of(*georeference(dataset), *dataset.shape)
        found = _format(dataset, dataset.count, dataset.dtypes[0])
        return Header(
            height, width, found, has_nodata, _imaging(dataset, list(dataset.indexes), size)
        )

    return read_with(path, header, _DRIVERS, fetch(path))
