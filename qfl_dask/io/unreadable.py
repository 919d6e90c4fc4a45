"""Saying why a file cannot be read: it is missing, in a format that we lack, or damaged."""

import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qfl_dask.errors import InputError, ReadError
from qfl_dask.locations import PathLike, is_url, locate, why_absent

HDF4_SIGNATURE = b"\x0e\x03\x13\x01"
# How the files that GDAL always reads begin. It fails to recognise one only if it is cut short.
_KNOWN_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"\x89PNG", b"\xff\xd8\xff")

# The libraries' own words for each cause.
_NOT_RECOGNISED = re.compile("not recognized as|signature not found|unknown mat file", re.I)
_NOT_SUPPORTED = re.compile("missing codec|not configured|unsupported|not supported", re.I)
_NOT_THE_FILE = re.compile(
    r"no such file|does not exist|permission denied|too many open|out of memory|cannot allocate"
    r"|\bHTTP (response|error)|\bcurl\b|access ?denied",
    re.I,
)
_SIGNS_OF_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    zlib.error,
)


class UnknownFormat(ReadError):
    """A file is in no format that its reader knows. Another kind of reader may know it."""


def _start_of(location: Any) -> bytes:
    if is_url(str(location)):
        return bytes(location.fs.cat_file(location.path, 0, 4)[:4])
    with location.open("rb") as file:
        return bytes(file.read(4))


def _other_cause(path: PathLike, detail: str, expected: str = "in a format") -> ReadError | None:
    """The error for a file that cannot be read, given a library's words; None if it is damaged."""
    location = locate(path)
    try:
        if not location.is_file() and location.is_dir():  # a store
            return None
        start = _start_of(location)
    except FileNotFoundError:
        if (location / "zarr.json").exists() or (location / ".zgroup").exists():  # on the web
            advice = f"{path} is a store that its server does not list. Download it first."
            return ReadError(advice) if "://" in detail else None
        return ReadError(why_absent(location))
    except OSError as error:
        return ReadError(f"{path} cannot be opened: {error.strerror or error}.")
    if start == HDF4_SIGNATURE:
        return ReadError(
            f"{path} is HDF4, which qfl does not read. Convert its bands to GeoTIFF with "
            "gdal_translate, in a GDAL that has the HDF4 driver, such as that of QGIS."
        )
    if _NOT_THE_FILE.search(detail):
        return ReadError(f"{path} cannot be read: {detail}.")
    if _NOT_SUPPORTED.search(detail):
        return ReadError(
            f"{path} is stored in a way that qfl does not read ({detail}). Save it as GeoTIFF."
        )
    if _NOT_RECOGNISED.search(detail) and start and not start.startswith(_KNOWN_STARTS):
        return UnknownFormat(
            f"{path} cannot be read: it is not {expected} that qfl reads. "
            "If another program opens it, save it from there as GeoTIFF."
        )
    return None


def unreadable(path: PathLike, detail: str, expected: str = "a raster") -> ReadError:
    """The error for a file that a library failed to read, with `detail` in that library's words."""
    detail = detail.strip().rstrip(".")
    if locate(path).is_dir() and not locate(path).is_file():
        return ReadError(f"{path} is a folder, and not {expected}.")
    if error := _other_cause(path, detail, expected):
        return error
    broken = "truncated or damaged" + (", or its transfer failed" if is_url(str(path)) else "")
    return ReadError(f"{path} cannot be read: it is {broken} ({detail}). Copy or make it again.")


@contextmanager
def reading(path: object, *also: type[Exception]) -> Iterator[None]:
    """Report whatever goes wrong with a file's contents as damage, unless it has another cause."""
    signs: tuple[type[Exception], ...] = (*_SIGNS_OF_DAMAGE, *also)
    try:
        yield
    except ReadError:
        raise
    except signs as e:
        cause = f"{e} is missing" if isinstance(e, KeyError) else str(e).rstrip(".")
        is_of_file = isinstance(e, OSError | ValueError) and not isinstance(e, InputError)
        other = _other_cause(str(path), cause) if is_of_file else None
        raise other or ReadError(f"{path} is damaged: {cause}. Copy or make it again.") from None
