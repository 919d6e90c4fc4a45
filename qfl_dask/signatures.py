"""Keeping the signatures and passwords in URLs out of whatever is shown or stored."""

import hashlib
import logging
import re
from collections import deque

_URL = re.compile(r"\b([a-z][a-z\d+]*)://[^\s\"<>]*[^\s\"'<>.,:;)\]}]", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)[^/?]*@")
# These fields change when a file is signed anew. Any other may name the file, as `key` or `id` can.
_SIGNATURE = re.compile(r"(?i)sig|.*(signature|token|secret|password|api[-_]?key)|jwt|hmac|hdnts")
# What comes and goes with a signature at AWS, Google Cloud, CloudFront and Azure.
_BESIDE_SIGNATURE = re.compile(
    r"(?i)x-(amz|goog|oss)-.*|expir.*|policy|key-?pair-?id|keyname|response-.*|x-id"
    r"|googleaccessid|(aws|oss)accesskeyid"
    r"|s[vseptri]|srt|sip|spr|ses|sdd|sk[a-z]+|s[au]+oid|scid|rsc[a-z]"
)
_HASHED = re.compile(r"\?qfl=[0-9a-f]{16}")
_LOGGERS = (
    "qfl_dask", "rasterio._base", "rasterio._env", "rasterio._err", "rasterio._io",
    "fsspec.http", "distributed.worker", "distributed.scheduler",
)  # fmt: skip
# GDAL also names a file by what follows its last slash, which may lie inside a signature.
_recent_tails: deque[str] = deque(maxlen=256)


def is_web(text: str) -> bool:
    return text.startswith(("http://", "https://"))


def split_query(path: str) -> tuple[str, str]:
    """A path or URL up to its query, and that query with its "?". Only web addresses have one."""
    bare, mark, query = path.partition("?") if is_web(path) else (path, "", "")
    return bare, mark + query


def _without_login(url: str) -> str:
    login = _LOGIN.search(url)
    # A lone name is a token on the web, but Azure's container in abfs://container@account.
    return url.replace(login[0], "", 1) if login and (is_web(url) or ":" in login[0]) else url


def _hashed(query: str) -> str:
    """A stand-in for a query that is the same under any signature. It is empty if that is all."""
    if _HASHED.fullmatch(query):
        return query
    fields = [field.partition("=") for field in query[1:].split("&") if field]
    kept = [field for field in fields if not _SIGNATURE.fullmatch(field[0])]
    if len(kept) < len(fields):
        kept = [field for field in kept if not _BESIDE_SIGNATURE.fullmatch(field[0])]
    if not kept:
        return ""
    return "?qfl=" + hashlib.blake2b(ascii(kept).encode(), digest_size=8).hexdigest()


def _unsigned_url(url: re.Match[str]) -> str:
    bare, query = split_query(url[0])
    return _without_login(bare) + _hashed(query)


def unsigned(text: str) -> str:
    """The text with each URL's login taken out, and a hash in place of its query.

    This is what identifies a file, in a table or a receipt, however often it is signed anew. No
    part of a query is kept, since a secret may go by any name.
    """
    return _URL.sub(_unsigned_url, text) if "://" in text else text


def shown(text: object) -> str:
    """The text with each URL's whole query and login taken out, for a message or a title."""
    if "://" not in (text := str(text)):
        return text
    return _URL.sub(lambda url: _without_login(split_query(url[0])[0]), text)


def scrubbed(message: str) -> str:
    """Another library's message, without the queries of the URLs that it was given."""
    message = re.sub(r"\?[\w-]+=[^\s'\"]*[^\s'\".,:;)]", "", shown(message))
    for tail in list(_recent_tails):
        message = message.replace(tail, "…")
    return message


def _without_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = scrubbed(record.getMessage()), None
    if record.exc_info:
        record.exc_text = scrubbed(logging.Formatter().formatException(record.exc_info))
        record.exc_info = None
    return True


def keep_out_of_logs(url: str) -> None:
    """Filter the logs that may quote a signed URL: ours, GDAL's, and Dask's when a task fails."""
    _, slash, tail = split_query(url)[1].rpartition("/")
    if slash and len(tail) > 3 and tail not in _recent_tails:
        _recent_tails.append(tail)
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_without_secrets)
