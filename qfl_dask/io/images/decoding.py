"""One image file to pixels, through GDAL."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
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


class _Encoding(NamedTuple):
    """How a file's stored values stand for its pixels."""

    bands: list[int]  # of data, from 1
    alpha: int | None  # the index of the band of transparency
    has_mask: bool  # or a nodata value
    has_palette: bool
    is_scaled: bool

    @classmethod
    def of(cls, dataset: Any) -> "_Encoding":
        colours, flags, alpha = dataset.colorinterp, dataset.mask_flag_enums[0], None
        if ColorInterp.alpha in colours[1:]:
            last = len(colours) - colours[::-1].index(ColorInterp.alpha)
            seen = dataset.read(last, out_shape=tuple(min(n, _ALPHA_SIDE) for n in dataset.shape))
            alpha = last - 1 if is_transparency(dataset, seen) else None
        return cls(
            [band for band in dataset.indexes if band - 1 != alpha],
            alpha,
            MaskFlags.all_valid not in flags and MaskFlags.alpha not in flags,
            colours[0] == ColorInterp.palette,
            is_scaled(dataset),
        )

    @property
    def is_converted(self) -> bool:
        return self.alpha is not None or self.has_palette or self.is_scaled


@dataclass(frozen=True)
class WindowedPixels:
    """Stands for the (y, x, band) array of a large file. Two slices read a part of it."""

    path: str
    content: bytes | None
    shape: tuple[int, int, int]
    dtype: np.dtype
    encoding: _Encoding

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, spans: tuple[slice, slice]) -> Array:
        """A step thins the pixels as GDAL does, which picks the middle of each square."""
        rows, columns = (range(n)[span] for n, span in zip(self.shape[:2], spans, strict=True))
        window = Window.from_slices((rows.start, rows.stop), (columns.start, columns.stop))
        part = {"window": window, "out_shape": (len(rows), len(columns))}
        read = functools.partial(_pixels, encoding=self.encoding, **part)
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


def _imaging(dataset: Any, encoding: _Encoding, pixel_size: PixelSize | None) -> Imaging:
    if encoding.has_palette:
        return Imaging(BandLayout(3), pixel_size, is_rgb=True)
    layout = band_layout(dataset, encoding.bands)
    is_rgb = layout.count == 3 and dataset.driver in _PICTURES and not layout.identifies(layout)
    return Imaging(layout, pixel_size, is_rgb)


def _place(dataset: Any) -> tuple[Footprint, PixelSize | None]:
    """Where an image lies, and the size of its pixels, if it has both a CRS and a transform."""
    crs, transform = georeference(dataset)
    if not crs or transform.is_identity:
        return Footprint(), None
    height, width = dataset.shape
    corners = (0, 0), (0, height), (width, height), (width, 0)
    footprint = Footprint(_short_name(crs.wkt), tuple(v for at in corners for v in transform @ at))
    return footprint, PixelSize.of(crs, transform, height, width)


def _stored_pixels(dataset: Any, **part: Any) -> Array:
    """(y, x, band) as the file has them. `part` is a window, and a shape to thin it to."""
    if dataset.driver == "JPEG" and not part:  # which then decodes straight into the array
        pixels = np.empty((*dataset.shape, dataset.count), dataset.dtypes[0])
        dataset.read(out=pixels.transpose(2, 0, 1))
        return pixels
    return np.asarray(dataset.read(**part).transpose(1, 2, 0))


def _pixels(dataset: Any, encoding: _Encoding, **part: Any) -> tuple[Array, Format]:
    """Upright (y, x, band) with NaN for nodata, and their format."""
    pixels, gaps = _stored_pixels(dataset, **part), []
    if encoding.alpha is not None:
        gaps.append(~(pixels[..., encoding.alpha] > 0))
        pixels = pixels[..., np.subtract(encoding.bands, 1)]
    if encoding.has_mask:
        gaps.append((dataset.read_masks(encoding.bands, **part) == 0).any(axis=0))
    if encoding.has_palette:
        entries = dataset.colormap(1)
        palette = np.array([entries[i] for i in range(len(entries))], np.uint8)
        pixels = palette.take(pixels[..., 0], axis=0, mode="clip")
        gaps.append(pixels[..., -1] == 0)
        pixels = pixels[..., :-1]
    elif encoding.is_scaled:
        factors = np.array([dataset.scales, dataset.offsets])[:, np.subtract(encoding.bands, 1)]
        pixels = unpacked(pixels.transpose(2, 0, 1), *factors).transpose(1, 2, 0)
    found = _format(dataset, pixels.shape[2], pixels.dtype.name)
    if any(gap.any() for gap in gaps):
        pixels = pixels.astype(np.result_type(pixels, np.float32))
        pixels[np.any(gaps, axis=0)] = np.nan
    upright = Orientation.of(dataset).upright(pixels.transpose(2, 0, 1))
    return upright.transpose(1, 2, 0), found


def _all_pixels(dataset: Any, encoding: _Encoding, path: str) -> tuple[Array, Format]:
    value_bytes = np.dtype(dataset.dtypes[0]).itemsize
    if encoding.has_mask or encoding.is_converted:
        value_bytes += 1 + max(value_bytes, 4)  # a mask, and the values as floats
    with room_for(path, dataset.height * dataset.width * dataset.count * value_bytes):
        return _pixels(dataset, encoding)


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
        _require_within_limit(dataset, path)
        encoding = _Encoding.of(dataset)
        pixels: Any
        if by_window and dataset.driver in _WINDOWED and is_large(*dataset.shape):
            corner, found = _pixels(dataset, encoding, window=_CORNER)
            shape = dataset.height, dataset.width, found.bands
            pixels = WindowedPixels(path, content, shape, corner.dtype, encoding)
        else:
            pixels, found = _all_pixels(dataset, encoding, path)
        footprint, size = _place(dataset) if is_placed else (Footprint(), None)
        return DecodedImage(pixels, found, footprint, _imaging(dataset, encoding, size))

    return read_with(path, decode, _DRIVERS, content)


def read_header(path: str) -> Header:
    """An image's size and format. Only a small file that needs converting is decoded."""

    def header(dataset: Any) -> Header:
        _require_within_limit(dataset, path)
        encoding = _Encoding.of(dataset)
        found, has_nodata = _format(dataset, dataset.count, dataset.dtypes[0]), encoding.has_mask
        if encoding.is_converted and is_large(*dataset.shape):
            found, has_nodata = _pixels(dataset, encoding, window=_CORNER)[1], True
        elif encoding.is_converted:
            pixels, found = _pixels(dataset, encoding)
            has_nodata = bool(np.isnan(pixels).any())
        height, width = Orientation.of(dataset).shape(*dataset.shape)
        _, size = _place(dataset)
        return Header(height, width, found, has_nodata, _imaging(dataset, encoding, size))

    return read_with(path, header, _DRIVERS, fetch(path))
