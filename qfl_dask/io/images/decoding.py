"""One TIFF, PNG or JPEG file to pixels, through GDAL."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import RasterioError

from qfl_dask.errors import InputError
from qfl_dask.kernels import Array

SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg")
MAX_VALUES = 1 << 30  # height × width × bands of one image

Result = TypeVar("Result")

_DRIVERS = ["GTiff", "JPEG", "PNG"]
_GDAL_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # else each open lists the whole class folder
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # else a truncated JPEG ends in grey
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # else a truncated PNG ends in whatever was in memory
}


@dataclass(frozen=True)
class Header:
    height: int
    width: int
    bands: int
    dtype: str
    has_nodata: bool


class _Picture(rasterio.DatasetReader):  # type: ignore[misc]
    """Skips the georeference, which takes time to parse and draws a warning when absent."""

    def read_transform(self) -> list[float]:
        return [0, 1, 0, 0, 0, 1]

    def read_crs(self) -> None:
        return None


def read_with(
    path: str, reader: Callable[[Any], Result], drivers: list[str] | None = None
) -> Result:
    """Open a file, apply `reader` to the dataset, and close it. GDAL's errors name the file."""
    if (shown := path.encode(errors="replace").decode()) != path:
        raise InputError(f"{shown} has a name that is not UTF-8, which GDAL needs. Rename it.")
    try:
        with rasterio.Env(**_GDAL_OPTIONS), _Picture(path, driver=drivers) as dataset:
            if any(dtype.startswith("complex") for dtype in dataset.dtypes):
                raise InputError(f"{path} holds complex numbers. Convert it to amplitudes.")
            return reader(dataset)
    except (RasterioError, UnicodeError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        detail = str(cause).strip()
    # Raised outside the handler: GDAL's exceptions cannot be sent back from a worker.
    expected = "a TIFF, PNG or JPEG" if drivers else "a raster"
    raise InputError(
        f"{path} cannot be read: it is truncated, damaged, missing or not {expected} "
        f"({detail}). Replace or remove it."
    )


def _require_within_limit(picture: Any) -> None:
    if picture.height * picture.width * picture.count > MAX_VALUES:
        raise InputError(
            f"{picture.name} has {picture.height:,}×{picture.width:,} pixels in {picture.count} "
            f"bands, over the limit of {MAX_VALUES:,} values an image. Cut it into tiles."
        )


def is_transparency(picture: Any, band: Array) -> bool:
    """GDAL calls the fourth band of an 8-bit TIFF alpha by default, near infrared included."""
    if picture.driver != "GTiff":
        return True
    opaque = np.iinfo(band.dtype).max if band.dtype.kind in "iu" else 255
    shown = band[band != 0]
    return bool(np.count_nonzero((shown == opaque) | (shown == 255)) >= 0.9 * shown.size)


def _decode(picture: Any) -> tuple[Array, Array | None]:
    """Pixels (y, x, band), and where they are nodata if the file can say so."""
    _require_within_limit(picture)
    planes = picture.read()
    colours, flags = picture.colorinterp, picture.mask_flag_enums[0]
    missing = None
    if MaskFlags.all_valid not in flags and MaskFlags.alpha not in flags:
        missing = (picture.read_masks() == 0).any(axis=0)
    if colours[0] == ColorInterp.palette:
        entries = picture.colormap(1)
        palette = np.array([entries[i] for i in range(len(entries))], np.uint8)
        planes = np.moveaxis(palette.take(planes[0], axis=0, mode="clip"), -1, 0)
    elif colours[-1] != ColorInterp.alpha or not is_transparency(picture, planes[-1]):
        return np.moveaxis(planes, 0, -1), missing
    hidden = planes[-1] == 0
    return np.moveaxis(planes[:-1], 0, -1), hidden if missing is None else hidden | missing


def read_image(path: str) -> tuple[Array, str]:
    """Pixels (y, x, band) and the file's dtype. With nodata, they are floats and it is NaN."""
    pixels, missing = read_with(path, _decode, _DRIVERS)
    dtype = pixels.dtype.name
    if missing is not None and missing.any():
        pixels = pixels.astype(np.result_type(pixels, np.float32))
        pixels[missing] = np.nan
    return pixels, dtype


def _header(picture: Any) -> Header:
    _require_within_limit(picture)
    height, width = picture.shape
    if {ColorInterp.palette, ColorInterp.alpha}.isdisjoint(picture.colorinterp):
        has_nodata = MaskFlags.all_valid not in picture.mask_flag_enums[0]
        return Header(height, width, picture.count, picture.dtypes[0], has_nodata)
    pixels, missing = _decode(picture)
    has_nodata = missing is not None and bool(missing.any())
    return Header(height, width, pixels.shape[2], pixels.dtype.name, has_nodata)


def read_header(path: str) -> Header:
    """What `read_image` would return. Only files with a palette or alpha are decoded to tell."""
    return read_with(path, _header, _DRIVERS)
