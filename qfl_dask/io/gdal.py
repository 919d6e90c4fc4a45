"""Opening a file in GDAL, wherever it is, with errors that name it."""

import warnings
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.session import DummySession

from qfl_dask.errors import InputError, ReadError
from qfl_dask.jobs.workers import require_visible
from qfl_dask.kernels import Array
from qfl_dask.locations import absolute, is_url, local_copy, locate, suffix_of

Result = TypeVar("Result")

# `catch_warnings` is not safe among threads, which also trips rasterio's own use of it.
_CALLERS = rf"{__name__}|rasterio\.(features|warp)"
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=_CALLERS)

_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # else each open lists the whole class folder
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # else a truncated JPEG ends in grey
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # else a truncated PNG ends in whatever was in memory
}
_REMOTE_OPTIONS = {
    "GDAL_HTTP_MAX_RETRY": "6",
    "GDAL_HTTP_RETRY_DELAY": "0.2",
    "CPL_VSIL_CURL_NON_CACHED": "/vsis3/:/vsigs/:/vsicurl/",  # a worker outlives many versions
}
_PREFIXES = {"s3": "/vsis3/", "gs": "/vsigs/", "http": "/vsicurl/http://"}
_PREFIXES["https"] = "/vsicurl/https://"
# Others are downloaded: in a raw format such as ENVI, GDAL takes a failed request for zeros.
_READ_IN_PLACE = (".tif", ".tiff", ".jp2", ".vrt")


class _PlainDataset(rasterio.DatasetReader):  # type: ignore[misc]
    """A dataset that skips its georeference, which is slow to parse and warns when absent."""

    def read_transform(self) -> list[float]:
        return [0, 1, 0, 0, 0, 1]

    def read_crs(self) -> None:
        return None


class _S3Access(DummySession):  # type: ignore[misc]
    """The endpoint and keys that s3fs has found, so that one configuration serves both."""

    def __init__(self, url: Any) -> None:
        super().__init__()
        self.fs = url.fs

    async def _keys(self) -> Any:
        credentials = await self.fs.session.get_credentials()
        return credentials and await credentials.get_frozen_credentials()

    def get_credential_options(self) -> dict[str, str]:
        from fsspec.asyn import sync

        fs, endpoint = self.fs, urlsplit(self.fs.s3.meta.endpoint_url)
        options = {"AWS_REGION": fs.s3.meta.region_name}
        if not endpoint.netloc.endswith(".amazonaws.com"):
            options |= {"AWS_S3_ENDPOINT": endpoint.netloc, "AWS_VIRTUAL_HOSTING": "FALSE"}
            options["AWS_HTTPS"] = "YES" if endpoint.scheme == "https" else "NO"
        keys = None if fs.anon else (fs.key, fs.secret, fs.token)
        if keys and not fs.key:
            keys = sync(fs.loop, self._keys)
        if not keys:
            return options | {"AWS_NO_SIGN_REQUEST": "YES"}
        names = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
        return options | {name: key for name, key in zip(names, keys[:3], strict=True) if key}


def environment(path: str = "", **options: Any) -> Any:
    session = _S3Access(locate(path)) if path.startswith("s3://") else DummySession()
    remote = _REMOTE_OPTIONS if is_url(path) else {}
    return rasterio.Env(session=session, **_OPTIONS | remote | options)


def _gdal_name(path: str) -> str:
    protocol, _, rest = path.partition("://")
    if protocol in _PREFIXES and suffix_of(path) in _READ_IN_PLACE:
        return _PREFIXES[protocol] + rest
    return str(local_copy(path)) if is_url(path) else path


def url_of(gdal_name: str) -> str:
    for protocol, prefix in _PREFIXES.items():
        if gdal_name.startswith(prefix):
            return f"{protocol}://{gdal_name.removeprefix(prefix)}"
    return absolute(gdal_name)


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
            return reader(dataset)

    try:
        if content is None:
            with environment(path, **options):
                return read(_gdal_name(path))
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
    raise ReadError(
        f"{shown or path} cannot be read: it is truncated, damaged, missing or not {expected} "
        f"({detail}). Replace or remove it."
    )


def georeference(dataset: Any) -> tuple[Any, rasterio.Affine]:
    """A dataset's CRS, or None; and its transform, which is the identity if it has none."""
    transform = rasterio.Affine.from_gdal(*rasterio.DatasetReader.read_transform(dataset))
    return rasterio.DatasetReader.read_crs(dataset) or None, transform


def is_transparency(dataset: Any, band: Array) -> bool:
    """Whether an "alpha" band is one. GDAL gives that name to near infrared in 8-bit TIFFs too."""
    if dataset.driver != "GTiff":
        return True
    opaque = np.iinfo(band.dtype).max if band.dtype.kind in "iu" else 255
    shown = band[band != 0]
    return bool(np.count_nonzero((shown == opaque) | (shown == 255)) >= 0.9 * shown.size)


def is_scaled(dataset: Any) -> bool:
    return set(dataset.scales) != {1} or set(dataset.offsets) != {0}


def unpacked(planes: Array, scales: Any, offsets: Any) -> Array:
    """(band, y, x) as floats, with each band's scale and offset."""
    values = np.empty(planes.shape, np.float64 if planes.dtype == np.float64 else np.float32)
    with np.errstate(over="ignore"):
        for band, plane in enumerate(planes):
            values[band] = plane * np.float64(scales[band]) + offsets[band]
    return values
