"""Files behind HTTP. A URL's query and login are kept apart from its path, and sent with each
request. So a signed URL has the name, suffix and neighbours of the plain one."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any, Self
from urllib.parse import urlsplit

import aiohttp
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem
from upath.implementations.http import HTTPPath
from yarl import URL

from qfl_dask.errors import ReadError
from qfl_dask.signatures import split_query

RETRIES, FIRST_DELAY_SECONDS = 5, 0.2

_PASSING = (408, 429, 500, 502, 503, 504)
# aiohttp's default would end any download after five minutes.
_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=300)


async def _retrying(request: aiohttp.ClientRequest, send: Any) -> Any:
    """Repeat a request that fails for a passing cause. fsspec would take it for a missing file."""
    for attempt in range(RETRIES + 1):
        await asyncio.sleep(attempt and FIRST_DELAY_SECONDS * 2 ** (attempt - 1))
        try:
            response = await send(request)
        except (aiohttp.ClientConnectionError, TimeoutError) as error:
            cause = str(error) or "no answer came"
            if isinstance(error, aiohttp.ClientSSLError | aiohttp.ClientConnectorDNSError):
                break
        else:
            if response.status not in _PASSING:
                return response
            cause = f"the server answers {response.status} {response.reason}"
            response.release()
    raise ReadError(f"{request.url} is out of reach: {cause}. Try again when it is back.")


async def _new_session(**options: Any) -> aiohttp.ClientSession:
    # With `trust_env`, a proxy and .netrc count here as they do in GDAL.
    return aiohttp.ClientSession(
        middlewares=[_retrying], timeout=_TIMEOUT, trust_env=True, **options
    )


class WebFileSystem(HTTPFileSystem):  # type: ignore[misc]
    """HTTP that adds one query and login to each request."""

    cachable = False  # an archive may have a signature for each file

    def __init__(self, query: str = "", login: str = "", **options: Any) -> None:
        super().__init__(get_client=_new_session, **options)
        self.query, self.login = query, login

    async def set_session(self) -> Any:
        owner: Any = super() if self.asynchronous else _session_owner()
        return await owner.set_session()

    def encode_url(self, url: str) -> URL:
        address = URL(url.replace("://", f"://{self.login}", 1))
        # A signature holds only for the very bytes that were signed.
        return URL(f"{address}{self.query.replace(' ', '%20')}", encoded=True)

    async def _info(self, url: str, **options: Any) -> dict[str, Any]:
        try:
            return dict(await super()._info(url, **options), url=url)
        except FileNotFoundError as error:
            if isinstance(error.__cause__, ReadError):
                raise error.__cause__ from None
            raise FileNotFoundError(url) from None  # its cause quotes the signature

    def _raise_not_found_for_status(self, response: Any, url: str) -> None:
        if response.status in (401, 403, 404):  # a bucket answers 403 for what it does not have
            raise FileNotFoundError(f"{url} ({response.status} {response.reason})")
        if response.status >= 400:
            raise ReadError(f"{url} is refused: {response.status} {response.reason}.")

    async def _status(self, url: str) -> int:
        session = await self.set_session()
        async with session.get(self.encode_url(url), **self.kwargs) as response:
            return int(response.status)

    def status(self, url: str) -> int:
        """The HTTP status that a request for this URL gets."""
        return int(sync(self.loop, self._status, url))


# fsspec keeps one such instance for each process, and with it one pool of connections.
_session_owner = partial(HTTPFileSystem, get_client=_new_session)


class WebPath(HTTPPath):
    """A web address. `str` gives it whole, and every other view leaves out its query and login."""

    __slots__ = ()

    def __new__(cls, *segments: Any, **options: Any) -> Self:
        return object.__new__(cls)  # `UPath` would choose its own class for the protocol

    @classmethod
    def of(cls, url: str) -> Self:
        bare, query = split_query(url)
        login = "".join(urlsplit(bare).netloc.rpartition("@")[:2])
        options: dict[str, Any] = {"query": query, "login": login}
        return cls(bare.replace(login, "", 1), **options)

    @classmethod
    def _fs_factory(cls, urlpath: str, protocol: str, storage_options: Mapping[str, Any]) -> Any:
        return WebFileSystem(**storage_options)

    def __str__(self) -> str:
        login, query = (self.storage_options.get(name, "") for name in ("login", "query"))
        return str(super().__str__().replace("://", f"://{login}", 1) + query)
