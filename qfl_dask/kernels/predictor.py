"""Rotations and trees folded into one predictor.

Scaling, gradient, splitting and rotation are all linear, so each component that a tree reads is
one sparse weighted sum of the input planes. A strip of neighbouring pixels goes down a tree
together, one to a vector lane.
"""

from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.forest import LEAF, Forest
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.panels import PANEL
from qfl_dask.kernels.strips import (
    AT_A_TIME,
    N_PANELS,
    STRIP,
    fill_strips,
    flattened,
    put_strip,
    run_starts,
)
from qfl_dask.kernels.tables import aligned_empty
from qfl_dask.kernels.vectors import (
    add_to_lanes,
    lanes_at_least,
    load,
    multiply_add,
    splat,
    store,
)

_BUNDLE = 6  # components whose sums stay in registers together
_TREES = 20  # that descend together


class Predictor(NamedTuple):
    """A forest whose components are in *bundles* that read the same planes, and share the loads."""

    forest: Forest
    nodes: Array  # (nodes, 3): the row of its component's values or LEAF, and its children
    bundles: Array  # (bundles, 4): how many components and terms; its first term and weights
    weights: Array  # (terms of all bundles, _BUNDLE)

    @classmethod
    def of(cls, forest: Forest) -> "Predictor":
        starts, planes = forest.term_starts, forest.term_planes
        bundles: list[tuple[int, ...]] = []
        rows: list[int] = []
        weights, n_terms = [np.empty((0, _BUNDLE))], 0
        for _, run in groupby(pairwise(starts), lambda span: planes[slice(*span)].tobytes()):
            alike = list(run)
            for spans in np.array_split(alike, -(-len(alike) // _BUNDLE)):
                start, stop = spans[0]
                own = np.zeros((_BUNDLE, stop - start))
                own[: len(spans)] = [forest.term_weights[a:b] for a, b in spans]
                rows += range(_BUNDLE * len(bundles), _BUNDLE * len(bundles) + len(spans))
                bundles.append((len(spans), stop - start, start, n_terms))
                weights.append(own.T)
                n_terms += stop - start
        nodes = np.column_stack([np.array([*rows, LEAF])[forest.components], forest.children])
        table = np.array(bundles, np.int64).reshape(-1, 4)
        all_weights = np.ascontiguousarray(np.vstack(weights), np.float32)
        return cls(forest, nodes.astype(np.int32), table, all_weights)


class _Workspace(NamedTuple):
    strips: Array  # the planes of a few strips
    values: Array  # of each bundle's components, across one strip
    visits: Array  # three lists of (node, a bit for each lane there, tree)
    totals: Array  # across the strip: for each class its votes, or for each tree its class

    @classmethod
    def of(cls, predictor: Predictor, n_totals: int) -> "_Workspace":
        most_visits = _TREES * STRIP + 1  # since those of one tree share no lane
        return cls(
            aligned_empty(AT_A_TIME * N_PANELS, len(predictor.forest.centre) * PANEL),
            aligned_empty(len(predictor.bundles) * _BUNDLE, STRIP),
            np.empty((3, most_visits, 3), np.int64),
            aligned_empty(n_totals, STRIP, np.uint16),
        )


@step
def _compute_components(
    predictor: Predictor, strips: Array, panel: int, out: Array, at: int
) -> None:
    """For one panel, into the columns of `out` from `at` on."""
    bundles = predictor.bundles
    for bundle in range(len(bundles)):
        count, first = bundles[bundle, 0], bundle * _BUNDLE
        planes = predictor.forest.term_planes[bundles[bundle, 2] :]
        weights = predictor.weights[bundles[bundle, 3] :]
        a = b = c = d = e = f = splat(np.float32(0), PANEL)
        for term in range(bundles[bundle, 1]):
            x = load(strips, panel, planes[term] * PANEL, PANEL)
            a, b = multiply_add(x, weights[term, 0], a), multiply_add(x, weights[term, 1], b)
            c, d = multiply_add(x, weights[term, 2], c), multiply_add(x, weights[term, 3], d)
            if count > 4:
                e = multiply_add(x, weights[term, 4], e)
            if count > 5:
                f = multiply_add(x, weights[term, 5], f)
        for i, values in enumerate((a, b, c, d, e, f)):
            store(out, first + i, at, values)


@step
def _visit(visits: Array, count: int, node: Any, lanes: int, tree: int) -> None:
    """Write past the end of a list. Its caller counts the entry or not, and so needs no branch."""
    at = np.uint64(count)
    visits[at, 0], visits[at, 1], visits[at, 2] = node, lanes, tree


@step
def _descend_together(predictor: Predictor, first: int, work: _Workspace) -> int:
    """List the leaves that some trees reach, a level at a time, so no node waits for another."""
    roots = predictor.forest.roots[first : first + _TREES]
    nodes, thresholds = predictor.nodes, predictor.forest.thresholds
    arrived, splits, leaves = work.visits[0], work.visits[1], work.visits[2]
    for tree in range(len(roots)):
        _visit(arrived, tree, roots[tree], -1, first + tree)
    n_arrived, n_leaves = len(roots), 0
    while n_arrived:
        n_splits = 0
        for i in range(n_arrived):
            node, lanes, tree = np.uint64(arrived[i, 0]), arrived[i, 1], arrived[i, 2]
            is_leaf = nodes[node, 0] == LEAF
            _visit(splits, n_splits, node, lanes, tree)
            _visit(leaves, n_leaves, node, lanes, tree)
            n_splits, n_leaves = n_splits + 1 - is_leaf, n_leaves + is_leaf
        n_arrived = 0
        for i in range(n_splits):
            node, lanes, tree = np.uint64(splits[i, 0]), splits[i, 1], splits[i, 2]
            tested = load(work.values, np.int64(nodes[node, 0]), 0, STRIP)
            right = lanes_at_least(tested, thresholds[node])
            for side, going in enumerate((lanes & ~right, lanes & right)):
                _visit(arrived, n_arrived, nodes[node, 1 + side], going, tree)
                n_arrived += going != 0
    return n_leaves


@kernel
def _descend(
    bands: Array,
    band_centre: Array,
    extras: Array,
    extra_centre: Array,
    starts: Array,
    predictor: Predictor,
    work: _Workspace,
    by_class: bool,
    out: Array,
) -> None:
    strips, totals, leaves = work.strips, work.totals, work.visits[2]
    for strip in range(len(starts)):
        if strip % AT_A_TIME == 0:
            fill_strips(bands, band_centre, starts[strip:], strips, 0)
            fill_strips(extras, extra_centre, starts[strip:], strips, len(bands))
        for part in range(N_PANELS):
            panel = strip % AT_A_TIME * N_PANELS + part
            _compute_components(predictor, strips, panel, work.values, part * PANEL)
        for row in range(len(totals)):
            store(totals, row, 0, splat(np.uint16(0), STRIP))
        for first in range(0, len(predictor.forest.roots), _TREES):
            for i in range(_descend_together(predictor, first, work)):
                choice = np.int64(predictor.nodes[leaves[i, 0], 1])
                target, amount = (choice, 1) if by_class else (leaves[i, 2], choice)
                total = add_to_lanes(
                    load(totals, target, 0, STRIP), leaves[i, 1], np.uint16(amount)
                )
                store(totals, target, 0, total)
        for row in range(len(totals)):
            put_strip(totals[row:], starts[strip], out, row)


def _totals(
    predictor: Predictor, n_classes: int | None, bands: Array, extras: Array | None
) -> Array:
    forest, shape = predictor.forest, bands.shape[1:]
    extras = np.empty((0, *shape), np.uint16) if extras is None else extras
    if len(bands) + len(extras) != len(forest.centre) or extras.shape[1:] != shape:
        raise ValueError(f"the trees need {len(forest.centre)} planes of one size")
    planes = (
        *flattened(bands, forest.centre[: len(bands)]),
        *flattened(extras, forest.centre[len(bands) :]),
    )
    out = np.empty((n_classes or len(forest.roots), planes[0].shape[1] + STRIP), np.uint16)
    starts = run_starts(*(1, *shape)[-2:])
    _descend(*planes, starts, predictor, _Workspace.of(predictor, len(out)), bool(n_classes), out)
    return out[:, : np.prod(shape)].reshape(-1, *shape)


def member_choices(predictor: Predictor, planes: Array) -> Array:
    """Each tree's class, (trees, pixels), from (planes, pixels)."""
    return _totals(predictor, None, planes, None)


def count_votes(
    predictor: Predictor, n_classes: int, planes: Array, extras: Array | None = None
) -> Array:
    """(classes, ...) from (planes, pixels) or (planes, y, x), which may come in two dtypes."""
    return _totals(predictor, n_classes, planes, extras)
