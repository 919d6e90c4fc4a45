"""Memory laid out for vector loads."""

from typing import Any

import numpy as np

from qfl_dask.kernels import Array


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned_empty(rows: int, columns: int, dtype: Any = np.float32) -> Array:
    """A table that starts on a cache line: a vector that straddles two costs two loads."""
    size = rows * columns * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return np.ndarray((rows, columns), dtype, memory, start)


def aligned_zeros(rows: int, columns: int, dtype: Any = np.float32) -> Array:
    table = aligned_empty(rows, columns, dtype)
    table.fill(0)
    return table


def zero_padded(table: Array, rows: int, columns: int) -> Array:
    """An aligned float32 copy of this size."""
    padded = aligned_zeros(rows, columns)
    padded[: table.shape[0], : table.shape[1]] = table
    return padded
