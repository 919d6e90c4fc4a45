"""Trees and their rotations, as the arrays that a model stores."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from qfl_dask.kernels import Array

LEAF = -1


class Tree(NamedTuple):
    """Node 0 is the root, and children come after their parent."""

    components: Array  # (nodes,) the one that is tested, or LEAF
    thresholds: Array  # (nodes,) float32: a component that reaches it goes right
    children: Array  # (nodes, 2); at a leaf, its class twice


class Forest(NamedTuple):
    """Trees end to end, over components in compressed sparse rows."""

    centre: Array  # (planes,) float64, taken from the input first
    term_starts: Array  # (components + 1,)
    term_planes: Array  # (terms,)
    term_weights: Array  # (terms,) float32
    roots: Array  # (trees,)
    components: Array
    thresholds: Array
    children: Array

    @classmethod
    def of(cls, centre: Array, rotations: Sequence[Array], trees: Sequence[Tree]) -> "Forest":
        """A tree tests the components of its rotation, (components, planes)."""
        rows, nodes, n_rows, roots = [], [], 0, [0]
        for rotation, tree in zip(rotations, trees, strict=True):
            splits = tree.components != LEAF
            used = np.unique(tree.components[splits])
            components = np.where(splits, n_rows + np.searchsorted(used, tree.components), LEAF)
            nodes.append((components, tree.thresholds, tree.children + roots[-1] * splits[:, None]))
            rows.append(rotation[used])
            n_rows += len(used)
            roots.append(roots[-1] + len(splits))
        weights = np.concatenate(rows).astype(np.float32)
        components, thresholds, children = map(np.concatenate, zip(*nodes, strict=True))
        return cls(
            centre.astype(np.float64),
            np.cumsum([0, *np.count_nonzero(weights, axis=1)], dtype=np.int32),
            weights.nonzero()[1].astype(np.int32),
            weights[weights != 0],
            np.array(roots[:-1], np.int32),
            components.astype(np.int32),
            thresholds,
            children.astype(np.int32),
        )

    def folded(self, mixing: Any, centre: Array) -> "Forest":
        """The same trees for input `planes`, where they now read `mixing @ planes`.

        `mixing` is sparse, and takes `centre` to the present centre.
        """
        terms = self.term_weights.astype(float), self.term_planes, self.term_starts
        weights = sparse.csr_array(terms, (len(self.term_starts) - 1, len(self.centre))) @ mixing
        weights.sort_indices()
        return self._replace(
            centre=centre.astype(np.float64),
            term_starts=weights.indptr.astype(np.int32),
            term_planes=weights.indices.astype(np.int32),
            term_weights=weights.data.astype(np.float32),
        )

    def validate(self, n_classes: int) -> None:
        """The kernel checks no bounds, so every index is checked here."""
        n_nodes, n_terms = len(self.components), len(self.term_planes)
        splits = self.components != LEAF
        ranges = {
            "term_planes": (self.term_planes, 0, len(self.centre)),
            "term_starts": (self.term_starts, np.append(0, self.term_starts[:-1]), n_terms + 1),
            "roots": (self.roots, 0, n_nodes),
            "components": (self.components, LEAF, len(self.term_starts) - 1),
            "children": (self.children[splits], np.flatnonzero(splits)[:, None] + 1, n_nodes),
            "leaf classes": (self.children[~splits], 0, n_classes),
        }
        for name, (values, lowest, limit) in ranges.items():
            if np.any((values < lowest) | (values >= limit)):
                raise ValueError(f"its {name} are out of range")
        if not len(self.roots):
            raise ValueError("it has no trees")
