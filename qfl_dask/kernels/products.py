"""The innermost loop of a matrix product, with its sums in registers."""

from typing import Any

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import step
from qfl_dask.kernels.vectors import accumulate, load, splat

TILE = 6  # rows whose sums stay in registers together


def tile_product(width: int) -> Any:
    """A `step` that multiplies TILE rows by a panel: (depth, `width`) values in a table's row."""

    @step
    def product(starts: Array, left: Array, row: int, panels: Array, panel: int) -> Any:
        """`starts + left @ panel` for TILE rows, as a tuple of vectors."""
        a, b = splat(starts[row], width), splat(starts[row + 1], width)
        c, d = splat(starts[row + 2], width), splat(starts[row + 3], width)
        e, f = splat(starts[row + 4], width), splat(starts[row + 5], width)
        for depth in range(panels.shape[1] // width):
            right = load(panels, panel, depth * width, width)
            a = accumulate(a, right, left[row, depth])
            b = accumulate(b, right, left[row + 1, depth])
            c = accumulate(c, right, left[row + 2, depth])
            d = accumulate(d, right, left[row + 3, depth])
            e = accumulate(e, right, left[row + 4, depth])
            f = accumulate(f, right, left[row + 5, depth])
        return a, b, c, d, e, f

    return product
