"""A Dask array over a file. Each task opens the file, so no handle ever travels."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize

from qfl_dask.errors import InputError
from qfl_dask.io.band_layouts import MAX_BANDS
from qfl_dask.jobs.tiling import TILE_SIZE
from qfl_dask.jobs.workers import require_visible
from qfl_dask.kernels import Array
from qfl_dask.kernels.tables import round_up
from qfl_dask.locations import locate

MAX_SIDE = 1 << 21
MAX_BLOCK_BYTES = 4 << 30  # of the smallest piece that a file's format lets one read

_LEAST_BYTES, _MOST_BYTES = 4 << 20, 32 << 20

READER = "reader"  # in the encoding, while a cube is being opened: a `Reader` of (band, y, x)

Reader = Callable[[tuple[slice, ...]], Array]


def read_each(read: Reader, windows: Sequence[tuple[slice, ...]]) -> list[Array]:
    """Several windows. A reader that has a method `each` opens its file once for them all."""
    return read.each(windows) if hasattr(read, "each") else list(map(read, windows))


_wants_small_chunks: ContextVar[bool] = ContextVar("wants_small_chunks", default=False)


@contextmanager
def small_chunks() -> Iterator[None]:
    """Files that are opened inside have chunks of about one tile, as many are held together."""
    token = _wants_small_chunks.set(True)
    try:
        yield
    finally:
        _wants_small_chunks.reset(token)


def require_within_limits(source: str, bands: int, height: int, width: int) -> None:
    if bands > MAX_BANDS:
        raise InputError(
            f"{source} has {bands:,} bands, over the limit of {MAX_BANDS:,}. "
            "If its axes are in another order, set `band_axis`."
        )
    if max(height, width) > MAX_SIDE:
        raise InputError(
            f"{source} has {height:,}×{width:,} pixels, over the limit of {MAX_SIDE:,} a side."
        )


def chunk_shape(
    source: str, shape: Sequence[int], block: Sequence[int], itemsize: int
) -> tuple[int, int, int]:
    """Chunks for (band, y, x): whole blocks of the file, so that none is decoded twice."""
    require_within_limits(source, *shape)
    if (size := int(np.prod(block, dtype=float)) * itemsize) > MAX_BLOCK_BYTES:
        raise InputError(
            f"{source} can only be read {size:,} bytes at a time, over the limit of "
            f"{MAX_BLOCK_BYTES:,}. Save it in tiles."
        )
    bands, pixel_bytes = shape[0], shape[0] * itemsize
    if _wants_small_chunks.get():
        width = min(round_up(TILE_SIZE, block[2]), shape[2])
        rows = 1 << int(math.log2(max(TILE_SIZE**2 // width, 1)))  # which divides a tile's
        return bands, min(round_up(min(rows, TILE_SIZE), block[1]), shape[1]), width
    side = next((n for n in (4, 2) if (n * TILE_SIZE) ** 2 * pixel_bytes <= _LEAST_BYTES), 1)
    stretch = 2 if side > 1 and block[1] == block[2] == 1 else 1  # a raw file is read row by row
    height = side * TILE_SIZE // stretch
    width = min(round_up(side * TILE_SIZE * stretch, block[2]), shape[2])
    while width > 4 * TILE_SIZE and height > 1 and height * width * pixel_bytes > _MOST_BYTES:
        height //= 2
    height = min(round_up(height, block[1]), shape[1])
    if height * width * pixel_bytes > 8 * _MOST_BYTES:
        bands = round_up(max(_MOST_BYTES // (height * width * itemsize), 1), block[0])
    return bands, height, width


def _read(source: SimpleNamespace, where: tuple[slice, ...], *_: Any) -> Array:
    try:
        return np.asarray(source.read(where))
    except (InputError, OSError):
        require_visible(locate(source.path))
        raise


def lazy_array(
    path: str, read: Reader, shape: Sequence[int], dtype: Any, chunks: Any, *identity: object
) -> da.Array:
    """An array whose chunks `read` gives. Jobs resume by `identity`, so it follows the values."""
    array: da.Array = da.from_array(
        SimpleNamespace(path=path, read=read, shape=tuple(shape), ndim=len(shape), dtype=dtype),
        chunks,
        name=f"read-{tokenize(identity, chunks)}",
        getitem=_read,
        meta=np.empty((0,) * len(shape), dtype),
        inline_array=True,
    )
    return array
