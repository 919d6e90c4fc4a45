"""Turning tables of 16-bit values over, a 32×32 block at a time."""

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.tables import aligned_zeros
from qfl_dask.kernels.vectors import interleave, load, store

RUN = 32  # 16-bit values in one vector
_STRETCH = 8 * RUN  # pixels turned for one group of bands, so that writes run on for a while
_HALF = RUN // 2


@step
def _riffle(source: Array, row: int, column: int, target: Array, to: int) -> None:
    for i in range(_HALF):
        upper = load(source, row + i, column, RUN)
        lower = load(source, row + i + _HALF, column, RUN)
        store(target, to + 2 * i, 0, interleave(upper, lower))


@step
def transpose_block(source: Array, row: int, column: int, square: Array) -> None:
    """Five riffles turn a 32×32 block over. It ends in the first half of `square` (64, 32)."""
    _riffle(source, row, column, square, 0)
    for _ in range(2):
        _riffle(square, 0, 0, square, RUN)
        _riffle(square, RUN, 0, square, 0)


@kernel
def _transpose(table: Array, square: Array, turned: Array) -> None:
    """The last block of either axis overlaps the one before, so none is partial."""
    n_rows, n_columns = table.shape
    for stretch in range(0, n_rows, _STRETCH):
        for left in range(0, n_columns, RUN):
            column = min(left, n_columns - RUN)
            for top in range(stretch, min(stretch + _STRETCH, n_rows), RUN):
                row = min(top, n_rows - RUN)
                transpose_block(table, row, column, square)
                for i in range(RUN):
                    store(turned, column + i, row, load(square, i, 0, RUN))


def turns_quickly(dtype: np.dtype, n_bands: int) -> bool:
    return dtype.itemsize == 2 and n_bands >= RUN


def band_by_band(block: Array) -> Array:
    """A contiguous (band, y, x), from one that may lie in memory pixel by pixel."""
    is_interleaved = block.strides[0] == block.itemsize and block[0].size >= RUN
    if not (is_interleaved and turns_quickly(block.dtype, len(block))):
        return np.ascontiguousarray(block)
    table = np.ascontiguousarray(np.moveaxis(block, 0, 2)).reshape(-1, len(block))
    planes = np.empty(block.shape, block.dtype)
    turned = planes.reshape(len(block), -1).view(np.uint16)
    _transpose(table.view(np.uint16), aligned_zeros(2 * RUN, RUN, np.uint16), turned)
    return planes
