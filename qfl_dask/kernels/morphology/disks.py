"""Erosions and plain openings by exact disks: x² + y² ≤ r².

A disk is a row of vertical chords. For each row of pixels, the running minima over chords of
every height are made once, and each radius then takes 2r + 1 of them.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.morphology import NODATA, RUN, TOP
from qfl_dask.kernels.tables import aligned_zeros, round_up
from qfl_dask.kernels.vectors import load, minimum, store

SPAN = 4 * RUN  # pixels in flight, enough to hide the latency of a minimum


@functools.lru_cache(256)
def _chord_offsets(radii: tuple[int, ...], row_length: int) -> Array:
    """Where the chords of each disk in turn lie in the table of chords, for a row's first pixel."""
    return np.array(
        [
            math.isqrt(radius**2 - dx**2) * row_length + radii[-1] + dx
            for radius in radii
            for dx in range(-radius, radius + 1)
        ]
    )


class Disks:
    """Disks of ascending radii, laid out to erode rows of one width."""

    def __init__(self, radii: Sequence[int], width: int) -> None:
        self.reach = reach = radii[-1]
        self.width = round_up(width, SPAN)
        self.chords = aligned_zeros(reach + 1, round_up(self.width + 2 * reach, SPAN), np.uint16)
        self.offsets = _chord_offsets(tuple(radii), self.chords.shape[1])
        self.starts = np.cumsum([0, *(2 * radius + 1 for radius in radii)])

    def frame(self, levels: Array, top: int, left: int, height: int) -> Array:
        """The rows to erode from (top, left) on, with a border. Nodata and outside are TOP."""
        framed = np.full((height + 2 * self.reach, self.chords.shape[1]), TOP, np.uint16)
        y, x = max(self.reach - top, 0), max(self.reach - left, 0)
        part = levels[top + y - self.reach :, left + x - self.reach :]
        part = part[: framed.shape[0] - y, : framed.shape[1] - x]
        framed[y : y + part.shape[0], x : x + part.shape[1]] = np.where(part == NODATA, TOP, part)
        return framed


@step
def erode_row(
    framed: Array, row: int, chords: Array, offsets: Array, starts: Array, eroded: Array, to: int
) -> None:
    """Write one row's erosion by each disk to consecutive rows of `eroded`, from `to` on."""
    reach = len(chords) - 1
    centre = row + reach
    for x in range(0, chords.shape[1], SPAN):
        lowest = load(framed, centre, x, SPAN)
        for half in range(reach + 1):
            ends = minimum(
                load(framed, centre - half, x, SPAN), load(framed, centre + half, x, SPAN)
            )
            lowest = minimum(lowest, ends)
            store(chords, half, x, lowest)
    for disk in range(len(starts) - 1):
        for x in range(0, eroded.shape[1], SPAN):
            lowest = load(chords, 0, x + reach, SPAN)
            for offset in offsets[starts[disk] : starts[disk + 1]]:
                lowest = minimum(lowest, load(chords, 0, x + offset, SPAN))
            store(eroded, to + disk, x, lowest)


@kernel
def _erode(framed: Array, chords: Array, offsets: Array, starts: Array, eroded: Array) -> None:
    n_disks = len(starts) - 1
    for row in range(len(eroded) // n_disks):
        erode_row(framed, row, chords, offsets, starts, eroded, row * n_disks)


def erosions(levels: Array, radii: Sequence[int], core: tuple[slice, slice]) -> Array:
    """(radii, y, x) over the core of a plane. What they are at nodata is undefined."""
    height, width = levels[core].shape
    disks = Disks(radii, width)
    framed = disks.frame(levels, core[0].start, core[1].start, height)
    eroded = np.empty((height * len(radii), disks.width), np.uint16)
    _erode(framed, disks.chords, disks.offsets, disks.starts, eroded)
    return eroded.reshape(height, len(radii), -1)[:, :, :width].swapaxes(0, 1)


def plain_openings(
    levels: Array, radii: Sequence[int], core: tuple[slice, slice], out: Array
) -> None:
    """Fill `out` (radii, y, x). The plane must reach twice the largest radius past the core."""
    reach = radii[-1]
    y, x = (slice(max(side.start - reach, 0), side.stop + reach) for side in core)
    inner = tuple(
        slice(a.start - b.start, a.stop - b.start) for a, b in zip(core, (y, x), strict=True)
    )
    valid = levels[y, x] != NODATA
    for eroded, radius, opened in zip(erosions(levels, radii, (y, x)), radii, out, strict=True):
        np.invert(erosions(~eroded * valid, [radius], (inner[0], inner[1]))[0], out=opened)
