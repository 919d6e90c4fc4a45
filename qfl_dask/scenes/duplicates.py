"""Near-duplicates: pairs far closer than their other neighbours, whose pixels also match."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from dask.task_spec import Task
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from qfl_dask.errors import InputError
from qfl_dask.io.images.decoding import read_image
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.overlay import miniature, overlay_score
from qfl_dask.kernels.strata import at_most
from qfl_dask.scenes.explored_rows import ExploredRows
from qfl_dask.scenes.neighbour_lists import neighbour_lists

Paths = Callable[[Array], Array]  # of some rows of the archive

_N_NEIGHBOURS, _N_SUSPECTS = 12, 4
# Times the median. Many copies of one image have no other neighbours, and a rare kind has too few.
_LEAST_REACH, _MOST_REACH = 0.15, 1.5

# A pair's gap is its cosine distance, over the distance at which its twelfth neighbours lie.
_SURE_GAP, _LIKELY_GAP, _SUSPECT_GAP = 0.05, 0.33, 0.8
_OVERLAY_IF_LIKELY, _OVERLAY_IF_SUSPECT = 0.4, 0.8
_CHANCE_POWER = 9  # one row in a thousand has a chance neighbour within spacing ** this

_MOST_CHECKED, _PAIRS_A_TASK, _N_TRIED = 50_000, 64, 16


class _Suspects(NamedTuple):
    pairs: Array  # (pairs, 2), by rising gap
    gaps: Array
    chance_gap: float  # which rows that are no copies seldom come within


def _suspects(rows: ExploredRows, seed: int) -> _Suspects:
    found = neighbour_lists(rows, _N_NEIGHBOURS + 1, seed)
    distances = (1 - found.cosines).clip(0, 2)
    usual = max(float(np.median(distances[:, -1])), 1e-6)
    reaches = distances[:, -1].clip(_LEAST_REACH * usual, _MOST_REACH * usual)
    others = found.rows[:, : _N_SUSPECTS + 1]
    gaps = distances[:, : _N_SUSPECTS + 1] / np.sqrt(reaches[:, None] * reaches[others])
    own, rank = np.nonzero((gaps < _SUSPECT_GAP) & (others >= 0))
    pairs, gaps = np.sort(np.column_stack([own, others[own, rank]])), gaps[own, rank]
    order = np.unique(pairs @ [len(rows), 1], return_index=True)[1]
    order = order[pairs[order, 0] != pairs[order, 1]]
    order = order[np.argsort(gaps[order], kind="stable")]
    # In few dimensions, rows come close by chance. The spacing of later neighbours tells how close.
    spacing = np.median(distances[:, distances.shape[1] // 3] / reaches)
    chance = spacing**_CHANCE_POWER if len(rows) > 2 * _N_NEIGHBOURS else 1
    return _Suspects(pairs[order], gaps[order], float(chance))


@one_blas_thread
def _overlay_scores(paths: Array) -> Array:
    """The score of each of some (pairs, 2) of files; NaN where either cannot be read."""
    miniatures = {}
    for path in set(paths.flat):
        with suppress(InputError, OSError):
            miniatures[path] = miniature(read_image(path, None).pixels)
    scores = np.full(len(paths), np.nan)
    for at, (first, second) in enumerate(paths):
        if first in miniatures and second in miniatures:
            scores[at] = overlay_score(miniatures[first], miniatures[second])
    return scores


def _checked(pairs: Array, paths: Paths) -> Array:
    """The overlay score of each pair of an archive's rows. All NaN if a few tries find no file."""
    if not len(pairs):
        return np.empty(0)
    files = paths(pairs.ravel()).reshape(-1, 2)
    if np.isnan(_overlay_scores(at_most(_N_TRIED, files))).all():
        return np.full(len(pairs), np.nan)
    parts = np.array_split(files, -(-len(files) // _PAIRS_A_TASK))
    tasks = [Task(None, _overlay_scores, part) for part in parts]
    return np.concatenate(compute_tasks(tasks, [], "Comparing pixels"))


class Duplicates(NamedTuple):
    sets: Array  # a number for each row, which it shares with its copies alone
    n_unchecked: int  # pairs that were taken for copies on their descriptors alone


def find_duplicates(rows: ExploredRows, paths: Paths | None, seed: int) -> Duplicates:
    """The sets of near-duplicates. With `paths`, doubtful pairs are settled by their pixels."""
    pairs, gaps, chance_gap = _suspects(rows, seed)
    scores, is_sure = np.full(len(pairs), np.nan), gaps < min(_SURE_GAP, chance_gap)
    if paths:
        doubtful = np.flatnonzero(~is_sure)[:_MOST_CHECKED]
        scores[doubtful] = _checked(rows.firsts[pairs[doubtful]], paths)
    is_likely = gaps < min(_LIKELY_GAP, chance_gap)
    is_overlaid = scores >= np.where(is_likely, _OVERLAY_IF_LIKELY, _OVERLAY_IF_SUSPECT)
    is_assumed = np.isnan(scores) & is_likely
    copies = pairs[is_overlaid | is_assumed]
    links = sparse.coo_array((np.ones(len(copies)), tuple(copies.T)), (len(rows), len(rows)))
    sets = connected_components(links, directed=False)[1]
    return Duplicates(sets, int(np.sum(is_assumed & ~is_sure)))
