"""Disjoint sets as a forest, in which each node holds its parent and a root holds itself."""

from typing import TypeVar

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import step

Node = TypeVar("Node", int, np.uint32)


@step
def root_of(parents: Array, node: Node) -> Node:
    """The root of a node's set. It halves the path on the way, so later searches are shorter."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node
