"""Rotations and trees folded into one predictor.

Scaling, gradient, splitting and rotation are all linear, so each component that a tree reads is
one sparse weighted sum of the input planes. A strip of neighbouring pixels goes down a tree
together, one to a vector lane, and a component is computed only if some pixel reaches it.
"""

from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.forest import LEAF, Forest
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.strips import AT_A_TIME, STRIP, fill_strips, flattened, put_strip, run_starts
from qfl_dask.kernels.tables import aligned_zeros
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
    nodes: Array  # (nodes, 4): its bundle or LEAF, the row of its values, and its children
    bundles: Array  # (bundles, 3): how many components, first term, how many terms
    weights: Array  # (terms, _BUNDLE), at the terms of a bundle's first component

    @classmethod
    def of(cls, forest: Forest) -> "Predictor":
        starts, planes = forest.term_starts.tolist(), forest.term_planes
        bundles = []
        for _, run in groupby(pairwise(starts), lambda span: planes[span[0] : span[1]].tobytes()):
            alike = list(run)
            while alike:
                count = -(-len(alike) // -(-len(alike) // _BUNDLE))  # in even shares
                bundles.append((count, alike[0][0], alike[0][1] - alike[0][0]))
                del alike[:count]
        table = np.array(bundles, np.int64).reshape(-1, 3)
        bundle_of = np.repeat(np.arange(len(table)), table[:, 0])
        indices = np.arange(len(bundle_of)) - np.searchsorted(bundle_of, bundle_of)
        of_term = (
            np.repeat(indices, np.diff(starts)),
            np.repeat(table[bundle_of, 2], np.diff(starts)),
        )
        terms = np.arange(starts[0], starts[-1])
        weights = np.zeros((len(planes), _BUNDLE), np.float32)
        weights[terms - of_term[0] * of_term[1], of_term[0]] = forest.term_weights[terms]
        where = np.column_stack([bundle_of, bundle_of * _BUNDLE + indices])
        nodes = np.hstack([np.vstack([where, [LEAF, 0]])[forest.components], forest.children])
        return cls(forest, nodes.astype(np.int32), table, weights)


class _Workspace(NamedTuple):
    values: Array  # of each bundle's components, across the strip
    is_missing: Array  # for LEAF, and then each bundle: whether it has yet to be computed
    wanted: Array  # the bundles that this level needs
    visits: Array  # three lists of (node, a bit for each lane there, tree)
    totals: Array  # across the strip: for each class its votes, or for each tree its class


def _new_workspace(n_bundles: int, n_totals: int) -> _Workspace:
    most_visits = _TREES * STRIP + 1  # since those of one tree share no lane
    return _Workspace(
        aligned_zeros(n_bundles * _BUNDLE, STRIP),
        np.zeros(n_bundles + 1, np.uint8),
        np.empty(n_bundles + 1, np.int64),
        np.empty((3, most_visits, 3), np.int64),
        aligned_zeros(n_totals, STRIP, np.uint16),
    )


@step
def _compute_bundle(
    predictor: Predictor, bundle: int, strips: Array, strip: int, out: Array
) -> None:
    bundles = predictor.bundles
    count, start, n_terms = bundles[bundle, 0], bundles[bundle, 1], bundles[bundle, 2]
    planes, weights = predictor.forest.term_planes[start:], predictor.weights[start:]
    a = b = c = d = e = f = splat(np.float32(0), STRIP)
    for term in range(n_terms):
        values = load(strips, strip, planes[term] * STRIP, STRIP)
        a, b = multiply_add(values, weights[term, 0], a), multiply_add(values, weights[term, 1], b)
        c, d = multiply_add(values, weights[term, 2], c), multiply_add(values, weights[term, 3], d)
        if count > 4:
            e = multiply_add(values, weights[term, 4], e)
        if count > 5:
            f = multiply_add(values, weights[term, 5], f)
    first = bundle * _BUNDLE
    store(out, first, 0, a)
    store(out, first + 1, 0, b)
    store(out, first + 2, 0, c)
    store(out, first + 3, 0, d)
    if count > 4:
        store(out, first + 4, 0, e)
        store(out, first + 5, 0, f)


@step
def _visit(visits: Array, count: int, node: Any, lanes: int, tree: int) -> None:
    """Write past the end of a list. Its caller counts the entry or not, and so needs no branch."""
    at = np.uint64(count)
    visits[at, 0], visits[at, 1], visits[at, 2] = node, lanes, tree


@step
def _descend_together(
    predictor: Predictor, first: int, strips: Array, strip: int, work: _Workspace
) -> int:
    """List the leaves that some trees reach, a level at a time, so no node waits for another."""
    roots = predictor.forest.roots[first : first + _TREES]
    nodes, thresholds = predictor.nodes, predictor.forest.thresholds
    arrived, splits, leaves = work.visits[0], work.visits[1], work.visits[2]
    for tree in range(len(roots)):
        _visit(arrived, tree, roots[tree], -1, first + tree)
    n_arrived, n_leaves = len(roots), 0
    while n_arrived:
        n_splits = n_wanted = 0
        for i in range(n_arrived):
            node, lanes, tree = np.uint64(arrived[i, 0]), arrived[i, 1], arrived[i, 2]
            bundle = nodes[node, 0]
            _visit(splits, n_splits, node, lanes, tree)
            _visit(leaves, n_leaves, node, lanes, tree)
            n_splits, n_leaves = n_splits + (bundle != LEAF), n_leaves + (bundle == LEAF)
            work.wanted[n_wanted] = bundle
            n_wanted += work.is_missing[bundle + 1]
            work.is_missing[bundle + 1] = 0
        for bundle in work.wanted[:n_wanted]:
            _compute_bundle(predictor, bundle, strips, strip, work.values)
        n_arrived = 0
        for i in range(n_splits):
            node, lanes, tree = np.uint64(splits[i, 0]), splits[i, 1], splits[i, 2]
            tested = load(work.values, np.int64(nodes[node, 1]), 0, STRIP)
            right = lanes_at_least(tested, thresholds[node])
            for side, going in enumerate((lanes & ~right, lanes & right)):
                _visit(arrived, n_arrived, nodes[node, 2 + side], going, tree)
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
    strips: Array,
    work: _Workspace,
    by_class: bool,
    out: Array,
) -> None:
    totals, leaves = work.totals, work.visits[2]
    for strip in range(len(starts)):
        if strip % AT_A_TIME == 0:
            fill_strips(bands, band_centre, starts[strip:], strips, 0)
            fill_strips(extras, extra_centre, starts[strip:], strips, len(bands))
        work.is_missing[1:], totals[:] = 1, 0
        for first in range(0, len(predictor.forest.roots), _TREES):
            for i in range(_descend_together(predictor, first, strips, strip % AT_A_TIME, work)):
                choice = np.int64(predictor.nodes[leaves[i, 0], 2])
                row, amount = (choice, 1) if by_class else (leaves[i, 2], choice)
                total = add_to_lanes(load(totals, row, 0, STRIP), leaves[i, 1], np.uint16(amount))
                store(totals, row, 0, total)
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
    strips = aligned_zeros(AT_A_TIME, len(forest.centre) * STRIP)
    work, starts = _new_workspace(len(predictor.bundles), len(out)), run_starts(*(1, *shape)[-2:])
    _descend(*planes, starts, predictor, strips, work, bool(n_classes), out)
    return out[:, : np.prod(shape)].reshape(-1, *shape)


def member_choices(predictor: Predictor, planes: Array) -> Array:
    """Each tree's class, (trees, pixels), from (planes, pixels)."""
    return _totals(predictor, None, planes, None)


def count_votes(
    predictor: Predictor, n_classes: int, planes: Array, extras: Array | None = None
) -> Array:
    """(classes, ...) from (planes, pixels) or (planes, y, x), which may come in two dtypes."""
    return _totals(predictor, n_classes, planes, extras)
