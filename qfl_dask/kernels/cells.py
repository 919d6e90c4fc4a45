"""k-means from given centres. Importing scikit-learn's takes longer than these few rounds do."""

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.cosines import row_slices


def nearest_cells(points: Array, centres: Array) -> Array:
    """The index of the centre that is nearest to each point."""
    halves = np.vecdot(centres, centres) / 2
    runs = row_slices(len(points), len(centres))
    return np.concatenate([(points[run] @ centres.T - halves).argmax(axis=1) for run in runs])


def cell_means(points: Array, centres: Array, n_rounds: int = 1) -> Array:
    """The centres, each moved to the mean of the points nearest to it. One with none stays."""
    for _ in range(n_rounds):
        cells = nearest_cells(points, centres)
        order = np.argsort(cells, kind="stable")
        used, starts = np.unique(cells[order], return_index=True)
        means = centres.copy()
        means[used] = [part.mean(axis=0) for part in np.split(points[order], starts[1:])]
        if np.array_equal(means, centres):
            break
        centres = means
    return centres
