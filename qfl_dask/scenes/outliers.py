"""How far each image lies from the rest of its archive. A score over 1 marks an outlier.

The score is the greatest of three, for a descriptor's direction, its length, and the statistics
of its pixels. Each is a distance to some way down the list of neighbours, so a few copies of one
piece of junk do not vouch for each other.
"""

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.cosines import nearest_rows, unit_rows
from qfl_dask.kernels.neighbours import squared_distances_to
from qfl_dask.scenes.explored_rows import ExploredRows

_SAMPLE, _FEWEST_NEIGHBOURS = 1024, 5
_SHARE_FOR_DIRECTION, _SHARE_FOR_STATISTICS = 0.008, 0.03  # of the archive, as neighbours
_FEWEST_ROWS = 20  # in which any can stand out


def _scores(distances: Array, n_spreads: float, least_margin: float) -> Array:
    """0 at the median distance, and 1 at `n_spreads` times as far past it as the ninth decile."""
    median, decile = np.quantile(distances, [0.5, 0.9])
    return np.asarray((distances - median) / max(n_spreads * (decile - median), least_margin))


def _rank(share: float, sample: Array) -> int:
    return max(round(share * len(sample)), _FEWEST_NEIGHBOURS)


def _of_direction(rows: ExploredRows, sample: Array) -> Array:
    others, count = unit_rows(rows.codes[sample]), _rank(_SHARE_FOR_DIRECTION, sample) + 1

    def distances(run: slice) -> Array:
        return 1 - nearest_rows(unit_rows(rows.codes[run]), others, count).cosines[:, -1]

    return _scores(rows.map(distances), 3, 0.05)


def _of_length(rows: ExploredRows) -> Array:
    median = float(np.median(rows.lengths))
    return _scores(np.abs(rows.lengths - median), 4, 0.5 * median + 1e-30)


def _of_statistics(rows: ExploredRows, sample: Array) -> Array:
    low, middle, high = np.quantile(rows.statistics[sample], [0.16, 0.5, 0.84], axis=0)
    deviations = (high - low) / 2
    standard = (rows.statistics - middle) / deviations.clip(0.1 * deviations.max() + 1e-30)
    usual = standard[sample][np.abs(standard[sample]).max(axis=1) < 4]
    variances, axes = np.linalg.eigh(usual.T @ usual / max(len(usual), 1))
    points = (standard @ (axes / np.sqrt(variances + 0.02))).astype(np.float32)
    others, rank = points[sample], _rank(_SHARE_FOR_STATISTICS, sample)

    def distances(run: slice) -> Array:
        squares = squared_distances_to(points[run], others)
        return np.asarray(np.sqrt(np.partition(squares, rank, axis=1)[:, rank]))

    return _scores(rows.map(distances), 2, 1)


def outlier_scores(rows: ExploredRows, seed: int) -> Array:
    """For each row, a score from 0 up."""
    if len(rows) < _FEWEST_ROWS:
        return np.zeros(len(rows))
    sample = rows.sample(_SAMPLE, seed)
    scores = [_of_direction(rows, sample), _of_length(rows)]
    if rows.statistics.size:
        scores.append(_of_statistics(rows, sample))
    return np.asarray(np.max(scores, axis=0).clip(0))
