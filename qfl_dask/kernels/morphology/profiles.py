"""Morphological profiles of a stack of planes, (planes, y, x), over its core.

For each plane in turn: the plane, its openings by rising radius, then its closings. The
differential profile has, in their place, the size of each step from one to the next. That needs
reconstruction: plain openings by digital disks do not always fall as the radius rises.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.morphology import inverted
from qfl_dask.kernels.morphology.disks import plain_openings
from qfl_dask.kernels.morphology.reconstruction import FloodedTile, Rim
from qfl_dask.kernels.tables import aligned_empty

Core = tuple[slice, slice]


def _both_ways(levels: Array) -> Iterator[Array]:
    for plane in levels:
        yield plane
        yield inverted(plane)


def _differentiate(plane: Array, openings: Array) -> None:
    """Replace each opening by what it removed from the one before."""
    for larger, smaller in zip(openings[::-1], [*openings[-2::-1], plane], strict=True):
        np.subtract(smaller, larger, out=larger)


def rims(levels: Array, radii: Sequence[int], core: Core) -> list[Rim]:
    """For each plane, the rim of its openings and that of its closings."""
    return [FloodedTile(plane, radii, core).rim() for plane in _both_ways(levels)]


def profile(
    levels: Array,
    radii: Sequence[int],
    core: Core,
    by_reconstruction: bool,
    differential: bool,
    settled: Sequence[Array] | None = None,
) -> Array:
    """uint16 (planes × (2 × radii + 1), y, x). `settled` is in the order of `rims`."""
    own = levels[:, core[0], core[1]]
    features = aligned_empty(2 * len(radii) + 1, own.size, np.uint16)
    features = features.reshape(len(levels), -1, *own.shape[1:])
    features[:, 0] = own
    for way, plane in enumerate(_both_ways(levels)):
        component, is_closing = divmod(way, 2)
        out = features[component, 1 + is_closing * len(radii) :][: len(radii)]
        if by_reconstruction:
            FloodedTile(plane, radii, core).paint(settled[way] if settled else None, out)
        else:
            plain_openings(plane, radii, core, out)
        if differential:
            _differentiate(plane[core], out)
        elif is_closing:
            np.invert(out, out=out)
    return features.reshape(-1, *own.shape[1:])
