"""Products with a fixed matrix. Unlike BLAS, a row rounds alike whatever rows come with it."""

from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.instruction_sets import TARGET
from qfl_dask.kernels.jit import kernel
from qfl_dask.kernels.products import TILE, tile_product
from qfl_dask.kernels.tables import round_up, zero_padded
from qfl_dask.kernels.vectors import store

_PANEL = TARGET.panel
_ROWS_AT_A_TIME = 16 * TILE  # which stay in the cache beside a panel
_times_panel = tile_product(_PANEL)


@kernel
def _multiply(rows: Array, panels: Array, out: Array) -> None:
    zeros = np.zeros(len(rows), np.float32)
    for first in range(0, len(rows), _ROWS_AT_A_TIME):
        for panel in range(len(panels)):
            for row in range(first, min(first + _ROWS_AT_A_TIME, len(rows)), TILE):
                for i, sums in enumerate(_times_panel(zeros, rows, row, panels, panel)):
                    store(out, row + i, panel * _PANEL, sums)


class PackedMatrix(NamedTuple):
    """An (outputs, inputs) matrix, laid out for the kernel."""

    panels: Array  # (panels, inputs × the outputs of one)
    n_outputs: int

    @classmethod
    def of(cls, matrix: Array) -> "PackedMatrix":
        padded = zero_padded(matrix, round_up(len(matrix), _PANEL), matrix.shape[1])
        panels = padded.reshape(-1, _PANEL, matrix.shape[1]).mT.reshape(len(padded) // _PANEL, -1)
        return cls(zero_padded(panels, *panels.shape), len(matrix))

    def times(self, rows: Array) -> Array:
        """`rows @ matrix.T` in float32."""
        if rows.shape[1] * _PANEL != self.panels.shape[1]:  # the kernel checks no bounds
            raise ValueError(f"rows of {rows.shape[1]} values do not fit the matrix")
        padded = zero_padded(rows, round_up(len(rows), TILE), rows.shape[1])
        out = np.empty((len(padded), len(self.panels) * _PANEL), np.float32)
        _multiply(padded, self.panels, out)
        return out[: len(rows), : self.n_outputs]
