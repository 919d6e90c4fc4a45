"""Rotations and trees folded into one predictor.

Scaling, gradient, splitting and rotation are all linear, so each component that a tree reads is
one sparse weighted sum of the input planes. A strip of neighbouring pixels goes down a tree
together, one to a vector lane, and a component is computed only if some pixel reaches it.
"""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.tables import aligned_zeros
from qfl_dask.kernels.vectors import (
    convert,
    lanes_at_least,
    load,
    multiply_add,
    replace_lanes,
    splat,
    store,
)

LEAF = -1

_BUNDLE = 6  # components whose sums stay in registers together
_STRIP = 64
_QUEUE = 2 * _STRIP
_STRIPS = 4  # converted at a time, so that reading runs along each plane for a while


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


class Predictor(NamedTuple):
    """A forest whose components are in *bundles* that read the same planes, and share the loads."""

    forest: Forest
    bundle_of: Array  # (components,)
    bundles: Array  # (bundles, 4): first component, how many, first term, how many
    weights: Array  # (terms, _BUNDLE), at the terms of a bundle's first component

    @classmethod
    def of(cls, forest: Forest) -> "Predictor":
        spans = [slice(*span) for span in pairwise(forest.term_starts)]
        weights = np.zeros((len(forest.term_planes), _BUNDLE), np.float32)
        bundles = []
        for _, run in groupby(range(len(spans)), lambda i: forest.term_planes[spans[i]].tobytes()):
            alike = np.fromiter(run, int)
            for members in np.array_split(alike, -(-len(alike) // _BUNDLE)):
                terms = spans[members[0]]
                for place, member in enumerate(members):
                    weights[terms, place] = forest.term_weights[spans[member]]
                bundles.append((members[0], len(members), terms.start, terms.stop - terms.start))
        table = np.array(bundles, np.int64).reshape(-1, 4)
        return cls(forest, np.repeat(np.arange(len(table)), table[:, 1]), table, weights)


@step
def _centre_planes(planes: Array, first: int, centre: Array, strips: Array, to: int) -> None:
    count = min(_STRIPS * _STRIP, planes.shape[1] - first)
    for plane in range(len(planes)):
        mean, place = centre[plane], (to + plane) * _STRIP
        for strip in range(count // _STRIP):
            values = convert(load(planes, plane, first + strip * _STRIP, _STRIP), mean)
            store(strips, strip, place, convert(values - mean, np.float32(0)))
        for i in range(count // _STRIP * _STRIP, count):
            strips[i // _STRIP, place + i % _STRIP] = type(mean)(planes[plane, first + i]) - mean


@step
def _compute_bundle(
    predictor: Predictor, bundle: int, strips: Array, strip: int, out: Array
) -> None:
    first, count, start, n_terms = predictor.bundles[bundle]
    planes, weights = predictor.forest.term_planes[start:], predictor.weights[start:]
    a = b = c = d = e = f = splat(np.float32(0), _STRIP)
    for term in range(n_terms):
        values = load(strips, strip, planes[term] * _STRIP, _STRIP)
        a, b = multiply_add(values, weights[term, 0], a), multiply_add(values, weights[term, 1], b)
        if count > 2:
            c = multiply_add(values, weights[term, 2], c)
        if count > 3:
            d = multiply_add(values, weights[term, 3], d)
        if count > 4:
            e = multiply_add(values, weights[term, 4], e)
        if count > 5:
            f = multiply_add(values, weights[term, 5], f)
    spare = len(out) - 1
    store(out, first, 0, a)
    store(out, first + 1 if count > 1 else spare, 0, b)
    store(out, first + 2 if count > 2 else spare, 0, c)
    store(out, first + 3 if count > 3 else spare, 0, d)
    store(out, first + 4 if count > 4 else spare, 0, e)
    store(out, first + 5 if count > 5 else spare, 0, f)


@kernel
def _descend(
    bands: Array,
    band_centre: Array,
    extras: Array,
    extra_centre: Array,
    predictor: Predictor,
    strips: Array,
    values: Array,
    choices: Array,
) -> None:
    forest, n_pixels = predictor.forest, bands.shape[1]
    computed_for = np.full(len(values), -1)
    nodes, lanes = np.empty(_QUEUE, np.int64), np.empty(_QUEUE, np.int64)
    for first in range(0, n_pixels, _STRIP):
        strip = first // _STRIP % _STRIPS
        if strip == 0:
            _centre_planes(bands, first, band_centre, strips, 0)
            _centre_planes(extras, first, extra_centre, strips, len(bands))
        for tree in range(len(forest.roots)):
            chosen = splat(np.uint16(0), _STRIP)
            # Breadth first, so that no node waits for the one before. Waiting nodes share no lane.
            nodes[0], lanes[0], done, queued = forest.roots[tree], -1, 0, 1
            while done < queued:
                node, here = nodes[done % _QUEUE], lanes[done % _QUEUE]
                done += 1
                component = np.int64(forest.components[node])
                if component == LEAF:
                    chosen = replace_lanes(chosen, here, np.uint16(forest.children[node, 0]))
                    continue
                bundle = predictor.bundle_of[component]
                if computed_for[bundle] != first:
                    computed_for[bundle] = first
                    _compute_bundle(predictor, bundle, strips, strip, values)
                right = lanes_at_least(load(values, component, 0, _STRIP), forest.thresholds[node])
                for side, going in enumerate((here & ~right, here & right)):
                    nodes[queued % _QUEUE] = forest.children[node, side]
                    lanes[queued % _QUEUE] = going
                    queued += going != 0
            store(choices, tree, first, chosen)


def member_choices(predictor: Predictor, bands: Array, extras: Array | None = None) -> Array:
    """Each tree's class, (trees, pixels), from planes (planes, pixels) in one or two dtypes."""
    forest, n_pixels = predictor.forest, bands.shape[1]
    extras = np.empty((0, n_pixels), np.uint16) if extras is None else extras
    if len(bands) + len(extras) != len(forest.centre) or extras.shape[1] != n_pixels:
        raise ValueError(f"the trees need {len(forest.centre)} planes of one size")
    centre, extra_centre = np.split(forest.centre, [len(bands)])
    centre = centre.astype(np.result_type(bands, np.float32))
    extra_centre = extra_centre.astype(np.result_type(extras, np.float32))
    bands, extras = np.ascontiguousarray(bands), np.ascontiguousarray(extras)
    strips = aligned_zeros(_STRIPS, len(forest.centre) * _STRIP)
    values = aligned_zeros(len(forest.term_starts), _STRIP)
    choices = np.empty((len(forest.roots), n_pixels + _STRIP), np.uint16)
    _descend(bands, centre, extras, extra_centre, predictor, strips, values, choices)
    return choices[:, :n_pixels]


@kernel
def count_votes(choices: Array, n_classes: int) -> Array:
    """(pixels, classes) from (trees, pixels)."""
    votes = np.zeros((choices.shape[1], n_classes), np.uint16)
    for pixel in range(choices.shape[1]):
        for tree in range(len(choices)):
            votes[pixel, choices[tree, pixel]] += 1
    return votes
