"""A table too large for memory, in a temporary file."""

import os
import tempfile

import numpy as np

from qfl_dask.kernels import Array


class SpilledTable:
    """float32 rows. They are read rather than mapped, so the process never holds them all."""

    def __init__(self, n_columns: int) -> None:
        self.file = tempfile.TemporaryFile(prefix="qfl-")  # noqa: SIM115 (closed by `close`)
        self.shape = (0, n_columns)

    def append(self, rows: Array) -> None:
        self.file.write(np.ascontiguousarray(rows, np.float32).data)
        self.file.flush()
        self.shape = (self.shape[0] + len(rows), self.shape[1])

    def __getitem__(self, rows: Array) -> Array:
        block = np.empty((len(rows), self.shape[1]), np.float32)
        for target, row in zip(block, rows.tolist(), strict=True):
            os.preadv(self.file.fileno(), [target.data], row * target.nbytes)
        return block

    def close(self) -> None:
        self.file.close()
