"""Opening a file in GDAL, wherever it is, with errors that name it."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.session import DummySession

from qfl_dask.errors import InputError
from qfl_dask.inputs import note_inputs
from qfl_dask.io.gdal_access import access_options, gdal_name
from qfl_dask.io.gdal_access import url_of as url_of
from qfl_dask.io.unreadable import unreadable
from qfl_dask.jobs.workers import require_visible
from qfl_dask.kernels import Array
from qfl_dask.locations import is_url, locate
from qfl_dask.signatures import scrubbed

Result = TypeVar("Result")

# `catch_warnings` is not safe among threads, which also trips rasterio's own use of it.
_CALLERS = rf"{__name__}|rasterio\.(features|warp)"
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=_CALLERS)

_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # else each open lists the whole class folder
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # else a truncated JPEG ends in grey
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # else a truncated PNG ends in whatever was in memory
}


class _PlainDataset(rasterio.DatasetReader):  # type: ignore[misc]
    """A dataset that skips its georeference, which is slow to parse and warns when absent."""

    def read_transform(self) -> list[float]:
        return [0, 1, 0, 0, 0, 1]

    def read_crs(self) -> None:
        return None


class _Access(DummySession):  # type: ignore[misc]
    """A URL's settings. rasterio takes credentials only from a session."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self.path = path

    def get_credential_options(self) -> dict[str, str]:
        return access_options(self.path)


def environment(path: str = "", **options: Any) -> Any:
    """GDAL's settings for reading a path or URL. Entering them once serves many local files."""
    is_entered = rasterio.env.hasenv() and _OPTIONS.items() <= rasterio.env.getenv().items()
    if is_entered and not options and not is_url(path):
        return nullcontext()
    return rasterio.Env(session=_Access(path), **_OPTIONS | options)


def read_with(
    path: str,
    reader: Callable[[Any], Result],
    drivers: list[str] | None = None,
    content: bytes | None = None,
    shown: str | None = None,
    **options: Any,
) -> Result:
    """Open a file, or its `content`, apply `reader` to the dataset, and close it."""
    if (printable := path.encode(errors="replace").decode()) != path:
        raise InputError(f"{printable} has a name that is not UTF-8, which GDAL needs. Rename it.")

    def read(name: str) -> Result:
        with _PlainDataset(name, driver=drivers) as dataset:
            if any(dtype.startswith("complex") for dtype in dataset.dtypes):
                raise InputError(f"{path} holds complex numbers. Convert it to amplitudes.")
            if drivers is None:  # images, which may be millions, are noted as a listing
                sources = dataset.files if dataset.driver == "VRT" else ()
                note_inputs(shown or path, *map(url_of, sources))
            return reader(dataset)

    try:
        if content is None:
            with environment(path, **options):
                return read(gdal_name(path))
        with environment(**options), rasterio.MemoryFile(content) as file:
            return read(file.name)
    except (RasterioError, UnicodeError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        detail = str(cause).strip().replace(file.name, path) if content else str(cause).strip()
    # Raised outside the handler: GDAL's exceptions cannot be sent back from a worker.
    require_visible(locate(shown or path))
    expected = "a TIFF, PNG or JPEG" if drivers else "a raster"
    raise unreadable(shown or path, scrubbed(detail), expected)


def georeference(dataset: Any) -> tuple[Any, rasterio.Affine]:
    """A dataset's CRS, or None; and its transform, which is the identity if it has none."""
    transform = rasterio.Affine.from_gdal(*rasterio.DatasetReader.read_transform(dataset))
    return rasterio.DatasetReader.read_crs(dataset) or None, transform


def is_transparency(dataset: Any, band: Array) -> bool:
    """Whether an "alpha" band is one. GDAL gives that name to near infrared in 8-bit TIFFs too."""
    if dataset.driver != "GTiff":
        return True
    opaque = (np.iinfo(band.dtype).max, 255) if band.dtype.kind in "iu" else (1, 255, 65535)
    shown = band[band != 0]
    return bool(np.count_nonzero(np.isin(shown, opaque)) >= 0.9 * shown.size)


def is_scaled(dataset: Any) -> bool:
    return set(dataset.scales) != {1} or set(dataset.offsets) != {0}


def unpacked(planes: Array, scales: Any, offsets: Any) -> Array:
    """(band, y, x) as floats, with each band's scale and offset."""
    values = np.empty(planes.shape, np.float64 if planes.dtype == np.float64 else np.float32)
    with np.errstate(over="ignore"):
        for band, plane in enumerate(planes):
            values[band] = plane * np.float64(scales[band]) + offsets[band]
    return values
