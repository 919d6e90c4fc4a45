"""How GDAL reaches a URL: with the endpoint and credentials that fsspec has found for it.

So one configuration serves both. What GDAL could not read rightly in place is downloaded.
"""

import functools
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from qfl_dask.locations import absolute, is_url, local_copy, locate, suffix_of, with_sidecars
from qfl_dask.signatures import split_query

Options = dict[str, str]

_PREFIXES = {
    "s3": "/vsis3/",
    "s3a": "/vsis3/",
    "http": "/vsicurl/http://",
    "https": "/vsicurl/https://",
}
_REMOTE_OPTIONS = {
    "GDAL_HTTP_MAX_RETRY": "6",
    "GDAL_HTTP_RETRY_DELAY": "0.2",
    "CPL_VSIL_CURL_NON_CACHED": "/vsis3/:/vsigs/:/vsiaz/:/vsicurl/",  # a worker outlives versions
}
# Others are downloaded: in a raw format such as ENVI, GDAL takes a failed request for zeros.
_READ_IN_PLACE = (".tif", ".tiff", ".jp2", ".vrt")


async def _s3_keys(fs: Any) -> Any:
    credentials = await fs.session.get_credentials()
    return credentials and await credentials.get_frozen_credentials()


def _s3_options(fs: Any) -> Options:
    from fsspec.asyn import sync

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


_CREDENTIALS: dict[str, Callable[[Any], Options]] = {"/vsis3/": _s3_options}


def _prefix(path: str) -> str | None:
    return _PREFIXES.get(path.partition("://")[0]) if is_url(path) else None


def access_options(path: str) -> Options:
    """GDAL's settings for reading a path or URL."""
    if not is_url(path):
        return {}
    credentials = _CREDENTIALS.get(_prefix(path) or "")
    url: Any = locate(path)
    return _REMOTE_OPTIONS | (credentials(url.fs) if credentials else {})


@functools.lru_cache(maxsize=256)
def _has_sidecars(url: str) -> bool:
    return len(with_sidecars(locate(url))) > 1


def gdal_name(path: str) -> str:
    """The name by which GDAL opens a path or URL."""
    if not is_url(path):
        return path
    prefix = _prefix(path)
    # GDAL looks for no sidecar of a URL with a query, and so would miss a mask or a world file.
    if (
        not prefix
        or suffix_of(path) not in _READ_IN_PLACE
        or (split_query(path)[1] and _has_sidecars(path))
    ):
        return str(local_copy(path))
    return prefix + path.partition("://")[2]


def url_of(name: str) -> str:
    """The path or URL of a file that GDAL names."""
    for protocol, prefix in _PREFIXES.items():
        if name.startswith(prefix):
            return f"{protocol}://{name.removeprefix(prefix)}"
    return absolute(name)
