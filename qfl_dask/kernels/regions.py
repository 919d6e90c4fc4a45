"""Regions of labelled pixels: those of one polygon, or that touch and share a class."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from qfl_dask.kernels import Array


def regions_of(positions: Array, targets: Array, shapes: Array) -> Array:
    """Pixels are of one region if they touch and share a class, or share a shape other than 0."""
    tree = KDTree(np.column_stack([positions, 2 * targets]), balanced_tree=False)
    touching = tree.query_pairs(1, np.inf, output_type="ndarray").T
    _, firsts, indices = np.unique(shapes, return_index=True, return_inverse=True)
    pairs = np.hstack([touching, [np.flatnonzero(shapes), firsts[indices][shapes != 0]]])
    graph = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (len(targets),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1])
