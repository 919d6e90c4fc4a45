"""Every row's nearest other rows, in a time that grows about as the rows do.

k-means on a sample cuts a large archive into cells, and a row is compared with those in the cells
nearest to it. A small archive is one cell.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from qfl_dask.jobs.progress import progress_bar
from qfl_dask.jobs.scheduling import on_local_threads
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.cells import cell_means
from qfl_dask.kernels.cosines import (
    Neighbours,
    dots,
    keep_nearest,
    nearest_rows,
    principal_axes,
    row_slices,
    unit_rows,
)
from qfl_dask.kernels.strata import at_most
from qfl_dask.scenes.explored_rows import ExploredRows

MOST_IN_ONE_CELL = 16_384  # rows, of an archive that is not cut

_ROWS_A_CELL, _LARGEST_CELL, _N_PROBES = 1024, 4096, 3
_N_AXES, _SAMPLE_A_CELL, _N_ROUNDS = 64, 32, 4


def _nearest_cells(rows: ExploredRows, seed: int) -> Array:
    """(rows, probes): the cells nearest to each row. The first is its own."""
    count = max(len(rows) // _ROWS_A_CELL, _N_PROBES)
    sample = rows.sample(max(_SAMPLE_A_CELL * count, 4096), seed)
    axes = principal_axes(unit_rows(rows.codes[at_most(4096, sample)]), _N_AXES).vectors

    def projected(which: Array | slice) -> Array:
        return unit_rows(np.ascontiguousarray(dots(axes, rows.codes[which]).T))

    points = projected(sample)
    seeds = np.random.default_rng(seed).choice(points, count, replace=False)
    centres = unit_rows(cell_means(points, seeds, _N_ROUNDS))
    return rows.map(lambda run: nearest_rows(projected(run), centres, _N_PROBES).rows)


def _by_cell(cells: Array, order: Array, count: int) -> list[Array]:
    """The rows that have each cell, in this order."""
    ordered = order[np.argsort(cells[order], kind="stable")]
    return np.split(ordered, np.cumsum(np.bincount(cells, minlength=count))[:-1])


def _meetings(cells: Array, probe: int, heights: Array) -> Iterator[tuple[Array, Array]]:
    """Pairs of some rows and the rows to compare them with. No row is first in two pairs.

    A crowded cell, as of open sea, is sliced by the rows' `heights` along a random direction.
    """
    order, count = np.argsort(heights), cells.max() + 1
    each = (_by_cell(cells[:, column], order, count) for column in (probe, 0))
    for asking, members in zip(*each, strict=True):
        if len(members):
            slices = np.array_split(members, -(-len(members) // _LARGEST_CELL))
            edges = np.searchsorted(heights[asking], [heights[x[0]] for x in slices[1:]])
            yield from zip(np.split(asking, edges), slices, strict=True)


@one_blas_thread
def _meet(codes: Array, asking: Array, members: Array, found: Neighbours) -> None:
    others = unit_rows(codes[members])
    for run in row_slices(len(asking), len(members), 1 << 21):
        keep_nearest(unit_rows(codes[asking[run]]) @ others.T, asking[run], members, *found)


def neighbour_lists(rows: ExploredRows, count: int, seed: int) -> Neighbours:
    """The `count` nearest rows to each. A row is usually the first on its own list."""
    if len(rows) <= MOST_IN_ONE_CELL:
        return nearest_rows(units := unit_rows(rows.codes), units, count)
    found, cells = Neighbours.none(len(rows), count), _nearest_cells(rows, seed)
    direction = np.random.default_rng(seed).standard_normal((1, rows.codes.shape[1]))
    heights = dots(direction, rows.codes)[0]
    with progress_bar("Finding neighbours") as update:
        for probe in range(_N_PROBES):
            update(probe, _N_PROBES)
            meetings = _meetings(cells, probe, heights)
            on_local_threads([partial(_meet, rows.codes, *pair, found) for pair in meetings])
    return found
