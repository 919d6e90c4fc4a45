"""Turning tables of 16-bit values over, a small square at a time."""

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel
from qfl_dask.kernels.tables import aligned_empty
from qfl_dask.kernels.vectors import transpose

_SIDE = 8  # of a square, whose rows fit in the narrowest registers
_STRETCH = 1024  # pixels turned for one group of bands, so that writes run on for a while


@kernel
def _transpose(table: Array, turned: Array) -> None:
    """The last square of either axis overlaps the one before, so none is partial."""
    n_rows, n_columns = table.shape
    for stretch in range(0, n_rows, _STRETCH):
        for left in range(0, n_columns, _SIDE):
            column = min(left, n_columns - _SIDE)
            for top in range(stretch, min(stretch + _STRETCH, n_rows), _SIDE):
                row = min(top, n_rows - _SIDE)
                transpose(table, row, column, turned[column:, row:], _SIDE)


def turns_quickly(dtype: np.dtype, n_bands: int) -> bool:
    """Whether `band_by_band` has a kernel for such pixels."""
    return dtype.itemsize == 2 and n_bands >= _SIDE


def band_by_band(block: Array) -> Array:
    """A contiguous (band, y, x), from one that may lie in memory pixel by pixel."""
    is_interleaved = block.strides[0] == block.itemsize and block[0].size >= _SIDE
    if not (is_interleaved and turns_quickly(block.dtype, len(block))):
        return np.ascontiguousarray(block)
    table = np.ascontiguousarray(np.moveaxis(block, 0, 2)).reshape(-1, len(block))
    planes = aligned_empty(len(block), len(table), np.uint16)
    _transpose(table.view(np.uint16), planes)
    return planes.view(block.dtype).reshape(block.shape)
