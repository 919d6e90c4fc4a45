"""Tables that may be too large for memory: read a batch at a time, and kept in a temporary file."""

import os
import tempfile
from collections.abc import Iterator
from typing import Any

import dask.array as da
import numpy as np

from qfl_dask.jobs.blocks import blocks_of
from qfl_dask.jobs.progress import progress_bar, reporting_to
from qfl_dask.jobs.runner import compute_blocks
from qfl_dask.kernels import Array

_BATCH_BYTES = 128 << 20


def row_batches(table: Any, title: str) -> Iterator[Array]:
    """A NumPy or Dask table's rows in order. Of a lazy one, a bounded number at a time."""
    if not isinstance(table, da.Array):
        yield table
        return
    table = table.rechunk({1: -1})
    step = max(_BATCH_BYTES // (table.dtype.itemsize * table.shape[1] * table.chunksize[0]), 1)
    with progress_bar(title) as update:
        for first in range(0, table.npartitions, step):
            update(first, table.npartitions)
            with reporting_to(None):
                blocks = compute_blocks(blocks_of(table.blocks[first : first + step]), title)
            while blocks:
                yield blocks.pop(0)


class SpilledTable:
    """float32 rows, appended up to a known shape. Over `most_bytes`, they go to a temporary file.

    That file is read rather than mapped, so the process never holds all of it.
    """

    def __init__(self, shape: tuple[int, int], most_bytes: int) -> None:
        is_small = 4 * shape[0] * shape[1] <= most_bytes
        self.array = np.empty(shape, np.float32) if is_small else None
        self.file: Any = None if is_small else tempfile.TemporaryFile(prefix="qfl-")  # noqa: SIM115
        self.shape = (0, shape[1])
        self.gains: Array | None = None  # each column is multiplied by its own as it is read

    def append(self, rows: Array) -> None:
        if self.array is not None:
            self.array[self.shape[0] :][: len(rows)] = rows
        else:
            self.file.write(np.ascontiguousarray(rows, np.float32).data)
            self.file.flush()
        self.shape = (self.shape[0] + len(rows), self.shape[1])

    def _scaled(self, rows: Array) -> Array:
        return rows if self.gains is None else np.multiply(rows, self.gains, out=rows)

    def finished(self) -> "Array | SpilledTable":
        """The whole table: an array if it is in memory, and else this, to index by row numbers."""
        return self if self.array is None else self._scaled(self.array)

    def __getitem__(self, rows: Array) -> Array:
        block = np.empty((len(rows), self.shape[1]), np.float32)
        for target, row in zip(block, rows.tolist(), strict=True):
            os.preadv(self.file.fileno(), [target.data], row * target.nbytes)
        return self._scaled(block)

    def close(self) -> None:
        if self.file:
            self.file.close()
