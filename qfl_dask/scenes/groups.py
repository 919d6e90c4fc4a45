"""Groups of like images: k-means on the diffused rows of a sample, carried over to the rest."""

from typing import NamedTuple

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from qfl_dask.kernels import Array
from qfl_dask.kernels.cells import cell_means, nearest_cells
from qfl_dask.kernels.cosines import dots, unit_rows
from qfl_dask.kernels.diffusion import Diffusion
from qfl_dask.kernels.strata import at_most
from qfl_dask.scenes.explored_rows import ExploredRows

MAX_GROUPS = 1000

_SAMPLE, _MOST_IN_TREE = 4096, 2048
_MOST_ROUNDS = 30  # of k-means
_MOST_CHOSEN, _FEWEST_A_GROUP = 100, 5
_COST_OF_A_GROUP = 0.003  # in silhouette. Without it, ever smaller groups would win
_RIDGE = 0.3  # of the mean diagonal


class Groups(NamedTuple):
    indices: Array  # of each row's group
    typicality: Array  # each row's cosine to the mean of its group


def _members(groups: Array) -> Array:
    """float32 (groups, rows): 1 where a row is in a group. Groups with no row are left out."""
    return np.asarray(np.unique(groups)[:, None] == groups, np.float32)


def _silhouette(totals: Array, groups: Array) -> float:
    """The mean silhouette, from each group's total distance to each row, as (groups, rows)."""
    sizes, own = np.bincount(groups), (groups, np.arange(len(groups)))
    within = totals[own] / (sizes[groups] - 1).clip(1)
    means = totals / sizes[:, None].astype(np.float32)
    means[own] = 2
    between = means.min(axis=0)
    widths = (between - within) / np.maximum(between, within).clip(1e-6)
    return float(np.mean(widths * (sizes[groups] > 1)))


def _first_groups(points: Array, count: int | None) -> Array:
    """A cut of Ward's tree: into `count` groups, or into as many as are best separated."""
    cosines = squareform(points @ points.T, checks=False)
    tree = hierarchy.linkage(np.sqrt((2 - 2 * cosines).clip(0)), "ward")
    most = int(np.clip(len(points) // _FEWEST_A_GROUP, 2, _MOST_CHOSEN))
    finest = hierarchy.fcluster(tree, count or most, "maxclust") - 1
    if count:
        return np.asarray(finest)
    members, firsts = _members(finest), np.unique(finest, return_index=True)[1]
    totals = members.sum(axis=1, keepdims=True) - members @ points @ points.T

    def merit(cut: Array) -> float:  # each of its groups is a union of the finest
        silhouette = _silhouette(_members(cut[firsts]) @ totals, cut)
        return silhouette - _COST_OF_A_GROUP * int(cut.max())

    cuts = (hierarchy.fcluster(tree, x, "maxclust") - 1 for x in range(2, most + 1))
    return np.asarray(max(cuts, key=merit))


def _clustered(codes: Array, count: int | None) -> Array:
    points = Diffusion.of(codes).rows if len(codes) > 2 else unit_rows(codes)
    if len(codes) < 2 or not points.size:
        return np.zeros(len(codes), int)
    some = at_most(_MOST_IN_TREE, points)
    members = _members(_first_groups(some, count))
    centres = members @ some / members.sum(axis=1, keepdims=True)
    groups = nearest_cells(points, cell_means(points, centres, _MOST_ROUNDS))
    return np.unique(groups, return_inverse=True)[1]


def find_groups(rows: ExploredRows, count: int | None, seed: int) -> Groups:
    """Divide the rows into `count` groups, or into a number that is chosen here."""
    sample = rows.sample(_SAMPLE, seed)
    units, known = unit_rows(rows.codes[sample]), _clustered(rows.codes[sample], count)
    sums = _members(known) @ units
    if len(sample) == len(rows):
        groups = known
    else:
        groups = _carried_over(rows, units, sums, known)
        groups[sample] = known
    means = unit_rows(sums)
    typicality = rows.map(lambda run: np.vecdot(unit_rows(rows.codes[run]), means[groups[run]]))
    return Groups(groups, typicality)


def _carried_over(rows: ExploredRows, units: Array, sums: Array, known: Array) -> Array:
    """Each row's group, by linear discriminant analysis of a sample, whose groups are `known`."""
    sizes = np.bincount(known)
    means = sums / sizes[:, None].astype(np.float32)
    residuals = units - means[known]
    spread = residuals.T @ residuals / len(units)
    spread += (_RIDGE * spread.diagonal().mean() + 1e-9) * np.eye(len(spread), dtype=np.float32)
    weights = np.linalg.solve(spread, means.T).T
    offsets = np.log(sizes) - np.vecdot(weights, means) / 2
    return rows.map(lambda run: (dots(weights, rows.codes[run]) + offsets[:, None]).argmax(axis=0))
