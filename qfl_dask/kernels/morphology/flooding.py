"""Reconstruction on a graph: markers spread along edges, and each edge caps what passes it.

A spanning tree of the highest edges passes all that the graph does, and one sweep to its roots
and one back flood it. Markers are (nodes, radii), padded to whole vectors.
"""

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.disjoint_sets import root_of
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.morphology import RUN, TOP
from qfl_dask.kernels.vectors import load, maximum, minimum, store


@kernel
def _kruskal(edges: Array, order: Array, parents: Array, sizes: Array, tree: Array) -> int:
    n_links = 0
    for edge in order:
        child = root_of(parents, np.uint32(edges[edge, 0]))
        parent = root_of(parents, np.uint32(edges[edge, 1]))
        if child != parent:
            if sizes[child] > sizes[parent]:
                child, parent = parent, child
            parents[child] = parent
            sizes[parent] += sizes[child]
            tree[n_links, 0], tree[n_links, 1], tree[n_links, 2] = child, parent, edges[edge, 2]
            n_links += 1
    return n_links


def spanning_tree(edges: Array, kept: Array) -> Array:
    """Links (child, parent, level), children first. The parent of a kept node is a kept node.

    So the links between kept nodes say all that the graph says about the ways between them.
    """
    highest_first = np.argsort((TOP - edges[:, 2]).astype(np.uint16), kind="stable")
    parents, tree = np.arange(len(kept), dtype=np.uint32), np.empty((len(kept), 3), np.int32)
    sizes = 1 + (kept.astype(np.int64) << 32)  # a kept node outranks any number of others
    return tree[: _kruskal(edges, highest_first, parents, sizes, tree)]


@step
def _pass_on(markers: Array, source: np.int64, target: np.int64, level: int) -> None:
    for at in range(0, markers.shape[1], RUN):
        passed = minimum(load(markers, source, at, RUN), np.uint16(level))
        store(markers, target, at, maximum(load(markers, target, at, RUN), passed))


@kernel
def flood_up(tree: Array, markers: Array) -> None:
    """Pass the markers from the leaves of a spanning tree to its roots, in place."""
    for link in range(len(tree)):
        _pass_on(markers, np.int64(tree[link, 0]), np.int64(tree[link, 1]), tree[link, 2])


@kernel
def flood_down(tree: Array, markers: Array) -> None:
    """Pass the markers from the roots of a spanning tree to its leaves, in place."""
    for link in range(len(tree) - 1, -1, -1):
        _pass_on(markers, np.int64(tree[link, 1]), np.int64(tree[link, 0]), tree[link, 2])
