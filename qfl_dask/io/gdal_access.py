"""How GDAL reaches a URL: with the endpoint and credentials that fsspec has found for it.

So one configuration serves both. What GDAL could not read rightly in place is downloaded.
"""

import functools
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit
from xml.etree import ElementTree

import rasterio

from qfl_dask.io.downloads import local_copy, with_sidecars
from qfl_dask.io.unreadable import unreadable
from qfl_dask.locations import absolute, beside, file_stamp, is_url, locate, suffix_of
from qfl_dask.signatures import is_web, split_query

Options = dict[str, str]

_PREFIXES = {
    "s3": "/vsis3/",
    "s3a": "/vsis3/",
    "gs": "/vsigs/",
    "gcs": "/vsigs/",
    "az": "/vsiaz/",
    "abfs": "/vsiaz/",
    "abfss": "/vsiaz/",
    "http": "/vsicurl/http://",
    "https": "/vsicurl/https://",
}
_REMOTE_OPTIONS = {
    "GDAL_HTTP_MAX_RETRY": "6",
    "GDAL_HTTP_RETRY_DELAY": "0.2",
    "CPL_VSIL_CURL_NON_CACHED": "/vsis3/:/vsigs/:/vsiaz/:/vsicurl/",  # a worker outlives versions
}
_ONLY_FILE = "CPL_VSIL_CURL_ALLOWED_FILENAME"
# Others are downloaded: in a raw format such as ENVI, GDAL takes a failed request for zeros.
_READ_IN_PLACE = (".tif", ".tiff", ".jp2", ".vrt")


async def _s3_keys(fs: Any) -> Any:
    credentials = await fs.session.get_credentials()
    return credentials and await credentials.get_frozen_credentials()


def _s3_options(url: Any) -> Options:
    from fsspec.asyn import sync

    fs = url.fs
    endpoint = urlsplit(fs.s3.meta.endpoint_url)
    options = {"AWS_REGION": fs.s3.meta.region_name}
    if fs.req_kw.get("RequestPayer"):
        options["AWS_REQUEST_PAYER"] = "requester"
    if not endpoint.netloc.endswith(".amazonaws.com"):
        options |= {"AWS_S3_ENDPOINT": endpoint.netloc, "AWS_VIRTUAL_HOSTING": "FALSE"}
        options["AWS_HTTPS"] = "YES" if endpoint.scheme == "https" else "NO"
    keys = None if fs.anon else (fs.key, fs.secret, fs.token)
    if keys and not fs.key:
        keys = sync(fs.loop, _s3_keys, fs)
    if not keys:
        return options | {"AWS_NO_SIGN_REQUEST": "YES"}
    names = "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"
    return options | {name: key for name, key in zip(names, keys[:3], strict=True) if key}


def _gcs_options(url: Any) -> Options:
    fs, headers = url.fs, dict[str, str]()
    options = {"CPL_GS_ENDPOINT": fs.base.removesuffix("storage/v1/")}
    if payer := fs.requester_pays:
        options["GS_USER_PROJECT"] = payer if isinstance(payer, str) else fs.project
    fs.credentials.apply(headers)
    if not (token := headers.get("authorization")):
        return options | {"GS_NO_SIGN_REQUEST": "YES"}
    if url.suffix.lower() == ".vrt":  # its sources may be on any host, so GDAL logs in by itself
        return options
    # GDAL sends its headers to every host, so it may ask for this one file alone.
    options |= {"GS_NO_SIGN_REQUEST": "YES", "GDAL_HTTP_HEADERS": f"Authorization: {token}"}
    return options | {_ONLY_FILE: f"/vsigs/{url.path}"}


def _azure_options(url: Any) -> Options | None:
    fs = url.fs
    if fs.connection_string:
        return {"AZURE_STORAGE_CONNECTION_STRING": fs.connection_string}
    if fs.credential or hasattr(fs, "account_host"):
        return None
    options = {"AZURE_STORAGE_ACCOUNT": fs.account_name}
    if fs.account_key:
        return options | {"AZURE_STORAGE_ACCESS_KEY": fs.account_key}
    if fs.sas_token:
        return options | {"AZURE_STORAGE_SAS_TOKEN": fs.sas_token.removeprefix("?")}
    return options | {"AZURE_NO_SIGN_REQUEST": "YES"}


# Each gives None if GDAL cannot be handed the credentials.
_CREDENTIALS: dict[str, Callable[[Any], Options | None]] = {
    "/vsis3/": _s3_options,
    "/vsigs/": _gcs_options,
    "/vsiaz/": _azure_options,
}


def _prefix(path: str) -> str | None:
    return _PREFIXES.get(path.partition("://")[0]) if is_url(path) else None


def _credentials(url: str) -> Options | None:
    if (prefix := _prefix(url)) is None:
        return None
    return _CREDENTIALS[prefix](locate(url)) if prefix in _CREDENTIALS else {}


def access_options(path: str) -> Options:
    """GDAL's settings for reading a path or URL."""
    return _REMOTE_OPTIONS | (_credentials(path) or {}) if is_url(path) else {}


@functools.lru_cache(maxsize=256)
def _has_sidecars(url: str) -> bool:
    return len(with_sidecars(locate(url))) > 1


@functools.lru_cache(maxsize=16)
def _signed_vrt(url: str, version: int) -> Any:
    """A VRT in memory whose sources have the query of `url`, which GDAL would not pass on."""
    try:
        root = ElementTree.fromstring(locate(url).read_bytes())
    except ElementTree.ParseError as error:
        raise unreadable(url, str(error)) from None
    for source in root.iterfind(".//*[@relativeToVRT='1']"):
        source.text = gdal_name(beside(url, source.text or ""))
        source.set("relativeToVRT", "0")
    return rasterio.MemoryFile(ElementTree.tostring(root), ext=".vrt")


def gdal_name(path: str) -> str:
    """The name by which GDAL opens a path or URL."""
    if not is_url(path):
        return path
    suffix, (bare, query) = suffix_of(path), split_query(path)
    if query and suffix == ".vrt":
        return str(_signed_vrt(path, file_stamp(path)).name)
    if suffix not in _READ_IN_PLACE or (credentials := _credentials(path)) is None:
        return str(local_copy(path))
    # In these two cases GDAL looks for no sidecar, and so would miss a mask or a world file.
    if (query or _ONLY_FILE in credentials) and _has_sidecars(path):
        return str(local_copy(path))
    if is_web(path):
        return f"/vsicurl/{bare.replace(' ', '%20')}{query}"
    url: Any = locate(path)
    return f"{_prefix(path)}{url.path}"


def url_of(name: str) -> str:
    """The path or URL of a file that GDAL names."""
    for protocol, prefix in _PREFIXES.items():
        if name.startswith(prefix):
            return f"{protocol}://{name.removeprefix(prefix)}"
    return absolute(name)
