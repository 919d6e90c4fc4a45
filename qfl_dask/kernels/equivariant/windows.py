"""Adding up a layer's second moments over windows. See `harmonics` for their blocks.

The positions are cut into cells along the edges of all windows, so that none is multiplied out
twice. A window's *sums* are its blocks, then the sum of each harmonic of the first block, and last
the number of its positions that have data.
"""

from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant.harmonics import PARTS
from qfl_dask.kernels.equivariant.sparse import WIDTH, Sparse, multiply
from qfl_dask.kernels.instruction_sets import TARGET
from qfl_dask.kernels.jit import step
from qfl_dask.kernels.products import TILE
from qfl_dask.kernels.tables import aligned_empty, aligned_zeros
from qfl_dask.kernels.vectors import (
    LANES,
    Vector,
    group_sums,
    lane_sum,
    load,
    load_rows,
    multiply_add,
    repeat,
    splat,
    store,
    where_greater,
)

MOST_GAPS = 0.25  # of a ring's points

_BATCH = 256  # positions at a time, whose harmonics stay in the second-level cache
_REGISTER, _PANEL = TARGET.lanes, TARGET.panel
_COLUMNS = _PANEL // _REGISTER  # of a tile of a block
_ZERO, _ONE, _LOWEST = np.float32(0), np.float32(1), np.float32(-np.inf)


class Layer(NamedTuple):
    """How harmonics follow from planes: gather the channels at some points, and change basis."""

    points: Array  # (points, 2) from a position
    basis: Sparse  # from (points × channels) to the harmonics
    widths: Array  # (7,) of the blocks


class MomentScratch(NamedTuple):
    """Working memory for one layer."""

    runs: Array  # (runs, 2): where up to LANES positions begin in the planes, and in the batch
    gathered: Array  # (points × channels, batch)
    harmonics: Array  # (harmonics, batch)
    present: Array  # (1, batch): how many of a position's points have data
    products: Array  # a cell's blocks, one below the other. Only their lower triangles are filled
    cell: Array  # (sums,)
    band: Array  # (windows across, sums) of one row of cells

    @classmethod
    def of(cls, layer: Layer, n_across: int) -> "MomentScratch":
        n_rows, length = len(layer.basis.outputs), _BATCH + WIDTH + LANES
        n_sums = int(layer.widths @ layer.widths + layer.widths[0] + 1)
        return cls(
            np.zeros((_BATCH, 2), np.int64),
            aligned_empty(n_rows, length),
            aligned_zeros(n_rows + 2 * TILE, length),
            aligned_zeros(1, length),
            aligned_zeros(layer.widths.sum() + len(PARTS) * TILE, layer.widths.max() + _COLUMNS),
            np.zeros(n_sums, np.float32),
            np.zeros((n_across, n_sums), np.float32),
        )


@step
def _gather(
    planes: Array, row_length: int, points: Array, n_runs: int, count: int, work: MomentScratch
) -> np.float32:
    """Fill the batch, and return how many of its positions have data. The others are zeros.

    A point without data takes the mean, which is zero. A position needs most of its points.
    """
    least = np.float32(len(points) * (1 - MOST_GAPS) - 1e-3)
    n_with_data = n_present = _ZERO
    for run in range(n_runs):
        present = splat(_ZERO, LANES)
        for point in range(len(points)):
            at = work.runs[run, 0] + points[point, 0] * row_length + points[point, 1]
            present = present + where_greater(load(planes, 0, at, LANES), _LOWEST, _ONE, _ZERO)
        store(work.present, 0, work.runs[run, 1], present)
    store(work.present, 0, count, splat(_ZERO, LANES))
    for at in range(0, count, LANES):
        present = load(work.present, 0, at, LANES)
        n_with_data += lane_sum(where_greater(present, least, _ONE, _ZERO))
        n_present += lane_sum(present)

    for point in range(len(points)):
        offset = points[point, 0] * row_length + points[point, 1]
        for channel in range(len(planes)):
            row = point * len(planes) + channel
            for run in range(n_runs):
                values = load(planes, channel, work.runs[run, 0] + offset, LANES)
                store(work.gathered, row, work.runs[run, 1], values)
            store(work.gathered, row, count, splat(_ZERO, WIDTH))
    if n_present < count * len(points):
        for row in range(len(work.gathered)):
            for at in range(0, count, LANES):
                values, present = (
                    load(work.gathered, row, at, LANES),
                    load(work.present, 0, at, LANES),
                )
                values = where_greater(values, _LOWEST, values, _ZERO)
                store(work.gathered, row, at, where_greater(present, least, values, _ZERO))
    return n_with_data


@step
def _add_product(sums: Vector, harmonics: Array, row: int, at: int, columns: Vector) -> Vector:
    return multiply_add(repeat(load(harmonics, row, at, _REGISTER), _PANEL), columns, sums)


@step
def _keep(sums: Vector, products: Array, row: int, column: int) -> None:
    total = load(products, row, column, _COLUMNS) + group_sums(sums, _REGISTER)
    store(products, row, column, total)


@step
def _add_block(harmonics: Array, width: int, parts: int, count: int, products: Array) -> None:
    """Add the dot products among the first rows of `harmonics`, of which each has some `parts`."""
    for i in range(0, width, TILE):
        for j in range(0, min(i + TILE, width), _COLUMNS):
            a = b = c = d = e = f = splat(_ZERO, _PANEL)
            for part in range(parts):
                row = i * parts + part
                for at in range(0, count, _REGISTER):
                    columns = load_rows(harmonics, j * parts + part, parts, at)
                    a = _add_product(a, harmonics, row, at, columns)
                    b = _add_product(b, harmonics, row + parts, at, columns)
                    c = _add_product(c, harmonics, row + 2 * parts, at, columns)
                    d = _add_product(d, harmonics, row + 3 * parts, at, columns)
                    e = _add_product(e, harmonics, row + 4 * parts, at, columns)
                    f = _add_product(f, harmonics, row + 5 * parts, at, columns)
            _keep(a, products, i, j)
            _keep(b, products, i + 1, j)
            _keep(c, products, i + 2, j)
            _keep(d, products, i + 3, j)
            _keep(e, products, i + 4, j)
            _keep(f, products, i + 5, j)


@step
def _add_batch(widths: Array, count: int, work: MomentScratch) -> None:
    row = top = 0
    for block in range(len(PARTS)):
        _add_block(work.harmonics[row:], widths[block], PARTS[block], count, work.products[top:])
        row += widths[block] * PARTS[block]
        top += widths[block] + TILE
    for row in range(widths[0]):
        total = splat(_ZERO, LANES)
        for at in range(0, count, LANES):
            total = total + load(work.harmonics, row, at, LANES)
        work.cell[row - widths[0] - 1] += lane_sum(total)


@step
def _unpack(widths: Array, work: MomentScratch) -> None:
    """Move the products to the start of `work.cell`, as whole symmetric blocks."""
    first = top = 0
    for width in widths:
        for i in range(width):
            row = work.products[top + i]
            for j in range(i + 1):
                work.cell[np.uint64(first + i * width + j)] = row[j]
                work.cell[np.uint64(first + j * width + i)] = row[j]
        first += width * width
        top += width + TILE


@step
def _clear(table: Array) -> None:
    for row in range(table.shape[0]):
        for column in range(table.shape[1]):
            table[row, column] = 0


@step
def _sum_cell(
    layer: Layer,
    planes: Array,
    row_length: int,
    first: int,
    height: int,
    width: int,
    work: MomentScratch,
) -> None:
    """Fill `work.cell` with the sums of a rectangle of positions, whose corner is at `first`."""
    _clear(work.products)
    for i in range(len(work.cell) - layer.widths[0] - 1, len(work.cell)):
        work.cell[i] = 0
    y = x = 0
    while y < height:
        n_runs = count = 0
        while y < height and count + min(LANES, width - x) <= _BATCH:
            work.runs[n_runs, 0], work.runs[n_runs, 1] = first + y * row_length + x, count
            n_runs += 1
            count += min(LANES, width - x)
            y, x = (y, x + LANES) if x + LANES < width else (y + 1, 0)
        work.cell[-1] += _gather(planes, row_length, layer.points, n_runs, count, work)
        multiply(layer.basis, work.gathered, count, work.harmonics, 0)
        _add_batch(layer.widths, count, work)
    _unpack(layer.widths, work)


@step
def _cell_from(spans: Array, start: int, end: int) -> tuple[int, int, int]:
    """Where a cell that begins at `start` stops; and the range of the windows that it lies in.

    `spans` are the windows' starts and stops, which both ascend.
    """
    first = last = 0
    for window in range(len(spans)):
        first += spans[window, 1] <= start
        last += spans[window, 0] <= start
    if first < len(spans):
        end = min(end, spans[first, 1])
    if last < len(spans):
        end = min(end, spans[last, 0])
    return end, first, last


@step
def _add_to(totals: Array, terms: Array, weight: np.float32) -> None:
    for i in range(len(totals)):
        totals[i] += weight * terms[i]


@step
def add_windows(
    layer: Layer,
    planes: Array,
    row_length: int,
    first_row: int,
    end_row: int,
    rows: Array,
    columns: Array,
    weight: np.float32,
    work: MomentScratch,
    totals: Array,
) -> None:
    """Add some rows of positions, times `weight`, to `totals` (windows down, across, sums).

    `planes` are flat (channels, positions), from `first_row` on, with NaN for nodata. `rows` and
    `columns` are the windows' starts and stops.
    """
    bottom = first_row
    while bottom < end_row:
        top = bottom
        bottom, first_down, last_down = _cell_from(rows, top, end_row)
        if first_down >= last_down:
            continue
        _clear(work.band)
        right = 0
        while right < columns[-1, 1]:
            left = right
            right, first_across, last_across = _cell_from(columns, left, row_length)
            if first_across < last_across:
                corner = (top - first_row) * row_length + left
                _sum_cell(layer, planes, row_length, corner, bottom - top, right - left, work)
            for across in range(first_across, last_across):
                _add_to(work.band[across], work.cell, _ONE)
        for down in range(first_down, last_down):
            for across in range(len(columns)):
                _add_to(totals[down, across], work.band[across], weight)
