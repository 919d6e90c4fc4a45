"""Rotations and trees folded into one predictor.

Scaling, gradient, splitting and rotation are all linear, so each component that a tree reads is
one sparse weighted sum of the input planes. A strip of neighbouring pixels goes down a tree
together, one to a vector lane, and a component is computed only if some pixel reaches it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.tables import aligned_zeros
from qfl_dask.kernels.vectors import (
    lanes_at_least,
    load,
    multiply_add,
    replace_lanes,
    splat,
    store,
)

LEAF = -1

_STRIP = 64
_STRIPS = 8  # converted at a time, so that reading runs along each plane for a while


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


@step
def _centre_planes(planes: Array, first: int, centre: Array, strips: Array, to: int) -> None:
    for plane in range(len(planes)):
        values, mean = planes[plane, first : first + _STRIPS * _STRIP], centre[plane]
        for strip in range(-(-len(values) // _STRIP)):
            source, target = values[strip * _STRIP :], strips[strip, (to + plane) * _STRIP :]
            for i in range(min(_STRIP, len(source))):
                target[i] = type(mean)(source[i]) - mean


@step
def _component(forest: Forest, component: Any, strips: Array, strip: int) -> Any:
    even = odd = splat(np.float32(0), _STRIP)
    start, stop = forest.term_starts[component], forest.term_starts[component + 1]
    planes, weights = forest.term_planes[start:stop], forest.term_weights[start:stop]
    for term in range(len(planes)):  # two sums in turn, so that one need not wait for the other
        values = load(strips, strip, planes[term] * _STRIP, _STRIP)
        even, odd = odd, multiply_add(values, weights[term], even)
    return even + odd


@kernel
def _descend(
    bands: Array,
    band_centre: Array,
    extras: Array,
    extra_centre: Array,
    forest: Forest,
    strips: Array,
    values: Array,
    choices: Array,
) -> None:
    n_pixels = bands.shape[1]
    computed_for = np.full(len(values), -1)
    nodes, lanes = np.empty(_STRIP + 1, np.int64), np.empty(_STRIP + 1, np.int64)
    for first in range(0, n_pixels, _STRIP):
        strip = first // _STRIP % _STRIPS
        if strip == 0:
            _centre_planes(bands, first, band_centre, strips, 0)
            _centre_planes(extras, first, extra_centre, strips, len(bands))
        for tree in range(len(forest.roots)):
            chosen = splat(np.uint16(0), _STRIP)
            nodes[0], lanes[0], waiting = forest.roots[tree], -1, 1
            while waiting:  # the waiting nodes share no lane, so there are at most _STRIP
                waiting -= 1
                node, here = nodes[waiting], lanes[waiting]
                component = np.int64(forest.components[node])
                if component == LEAF:
                    chosen = replace_lanes(chosen, here, np.uint16(forest.children[node, 0]))
                    continue
                if computed_for[component] != first:
                    computed_for[component] = first
                    store(values, component, 0, _component(forest, component, strips, strip))
                right = lanes_at_least(load(values, component, 0, _STRIP), forest.thresholds[node])
                for side, going in enumerate((here & ~right, here & right)):
                    nodes[waiting], lanes[waiting] = forest.children[node, side], going
                    waiting += going != 0
            store(choices, tree, first, chosen)


def member_choices(forest: Forest, bands: Array, extras: Array | None = None) -> Array:
    """Each tree's class, (trees, pixels), from planes (planes, pixels) in one or two dtypes."""
    n_pixels = bands.shape[1]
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
    _descend(bands, centre, extras, extra_centre, forest, strips, values, choices)
    return choices[:, :n_pixels]


@kernel
def count_votes(choices: Array, n_classes: int) -> Array:
    """(pixels, classes) from (trees, pixels)."""
    votes = np.zeros((choices.shape[1], n_classes), np.uint16)
    for pixel in range(choices.shape[1]):
        for tree in range(len(choices)):
            votes[pixel, choices[tree, pixel]] += 1
    return votes
