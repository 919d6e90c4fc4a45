"""A polygon for each patch of a map.

Each tile gives the corners of its patches. Those of a patch that crosses tiles wait until the row
of tiles in which it ends. The one writer then turns corners into polygons, a batch at a time.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from affine import Affine
from dask.task_spec import Task

from qfl_dask.errors import counted
from qfl_dask.jobs.blocks import Stage
from qfl_dask.jobs.notices import notify
from qfl_dask.jobs.runner import run_job, stages_of
from qfl_dask.jobs.scratch import Columns, Scratch, ScratchBlocks
from qfl_dask.jobs.tiling import Tile
from qfl_dask.kernels import Array
from qfl_dask.kernels.outlines import codes_a_patch, corners_of, outlines
from qfl_dask.kernels.patches import Patches
from qfl_dask.maps.class_maps import ClassMap
from qfl_dask.maps.ground import PixelAreas
from qfl_dask.maps.seams import joined_patches, patches_on_rim

# A polygon is held whole, several times over, while it is written. One of more is cut up.
MOST_CORNERS = 4_000_000

_CORNERS_AT_A_TIME = 1 << 18


@dataclass(frozen=True)
class Polygons:
    """Some of a map's polygons."""

    wkb: Array
    classes: Array
    areas: Array  # on the ground

    @classmethod
    def none(cls) -> "Polygons":
        return cls(np.empty(0, object), np.empty(0, np.int64), np.empty(0))

    @classmethod
    def joined(cls, parts: Iterable["Polygons"]) -> "Polygons":
        return cls(
            *map(np.concatenate, zip(*((x.wkb, x.classes, x.areas) for x in parts), strict=True))
        )

    @cached_property
    def n_bytes(self) -> int:
        return sum(map(len, self.wkb))


def _trace(
    block: Array,
    nodata: int | None,
    tile: Tile,
    shape: tuple[int, int],
    areas: PixelAreas,
    joined: Columns,
) -> Columns:
    """The sorted `corners` of a tile's patches, and columns with a row for each of those patches.

    `wholes` and `last_rows` are those of `joined_patches` for a piece on the rim, and else −1.
    """
    patches = Patches.of(block, nodata)
    has_data, rim = patches.sizes > 0, patches.on_rim()
    numbers = np.where(has_data, np.cumsum(has_data) - 1, -1).astype(np.int32)
    plane = patches.painted(numbers)
    if areas.each is None:
        weights = areas.within(tile.y, tile.x).ravel()
        sizes: Array = np.bincount(plane.ravel() + 1, weights)[1:]
    else:
        sizes = patches.sizes[has_data] * areas.each
    corners = corners_of(np.pad(plane, 1, constant_values=-1), tile.y[0], tile.x[0], *shape)
    corners.sort()
    wholes = np.full(len(numbers), -1, np.int32)
    wholes[rim] = patches_on_rim(joined, tile)
    wholes = wholes[has_data]
    return {
        "corners": corners,
        "classes": patches.values[has_data],
        "areas": sizes,
        "wholes": wholes,
        "last_rows": np.where(wholes < 0, -1, joined["last_rows"][wholes]),
    }


class _Corners(NamedTuple):
    """Some patches, or pieces of patches, that have yet to be outlined."""

    corners: Array  # in the order of `numbers`
    counts: Array  # the corners of each
    numbers: Array
    classes: Array
    areas: Array

    @classmethod
    def of(cls, traced: Columns, stride: int) -> "_Corners":
        numbers = np.arange(len(traced["classes"]) + 1)
        counts = np.diff(traced["corners"].searchsorted(numbers * stride))
        return cls(traced["corners"], counts, numbers[:-1], traced["classes"], traced["areas"])

    def where(self, is_kept: Array) -> "_Corners":
        return _Corners(self.corners[is_kept.repeat(self.counts)], *(x[is_kept] for x in self[1:]))

    def renumbered(self, numbers: Array, stride: int) -> "_Corners":
        shifts = np.repeat((numbers - self.numbers) * stride, self.counts)
        return self._replace(corners=self.corners + shifts, numbers=numbers)

    @classmethod
    def merged(cls, parts: list["_Corners"]) -> "_Corners":
        """The whole patches, from pieces that have their numbers."""
        pieces = cls(*map(np.concatenate, zip(*parts, strict=True)))
        numbers, firsts, owners = np.unique(pieces.numbers, return_index=True, return_inverse=True)
        counts, areas = np.bincount(owners, pieces.counts), np.bincount(owners, pieces.areas)
        pieces.corners.sort()
        return cls(pieces.corners, counts.astype(int), numbers, pieces.classes[firsts], areas)

    def polygons(self, mapped: ClassMap) -> Iterator[Polygons]:
        transform = np.array(
            (mapped.grid.transform if mapped.grid else Affine.identity())[:6], float
        )
        edges = np.append(0, self.counts.cumsum())
        _, firsts = np.unique(edges[:-1] // _CORNERS_AT_A_TIME, return_index=True)
        for first, stop in itertools.pairwise([*firsts, len(self.counts)]):
            wkb = outlines(self.corners[edges[first] : edges[stop]], *mapped.shape, transform)
            yield Polygons(wkb, self.classes[first:stop], self.areas[first:stop])


def _too_large(tiles: Iterable[Columns], stride: int) -> Array:
    """The whole patches that have more than `MOST_CORNERS`."""
    wholes, counts = [], []
    for traced in tiles:
        is_piece = traced["wholes"] >= 0
        wholes.append(traced["wholes"][is_piece])
        counts.append(_Corners.of(traced, stride).counts[is_piece])
    totals = np.bincount(np.concatenate(wholes), np.concatenate(counts))
    return np.flatnonzero(totals > MOST_CORNERS)


def _traced(mapped: ClassMap, scratch: Scratch) -> ScratchBlocks:
    """Run the job that finds a map's corners. Returns the store of each tile's."""
    joined = joined_patches(mapped)

    def task(tile: Tile) -> Task:
        arguments = mapped.nodata, tile, mapped.shape, mapped.areas, joined.ref(0)
        return Task(None, _trace, mapped.read(tile), *arguments)

    blocks = mapped.blocks("corners", task, [joined])
    store = ScratchBlocks(scratch, blocks.name)
    run_job(stages_of(Stage(**vars(blocks), title="Outlining", store=store)), scratch)
    return store


def polygons_of(mapped: ClassMap, scratch: Scratch) -> Iterator[Polygons]:
    """Run the job that outlines a map, and then yield its polygons in batches."""
    read: Any = _traced(mapped, scratch).read
    (n_rows, n_columns), stride = mapped.tiling.shape, codes_a_patch(*mapped.shape)
    cut = _too_large(map(read, np.ndindex(n_rows, n_columns)), stride)
    if len(cut):
        notify(
            f"Warning: {counted(len(cut), 'polygon')} would have over {MOST_CORNERS:,} vertices, "
            f"which a GIS can hardly open. Each is cut along squares of {mapped.tiling.size:,} "
            "pixels. A sieve, or `min_pixels`, makes simpler polygons."
        )
    waiting = defaultdict(list)
    for row in range(n_rows):
        for column in range(n_columns):
            traced = read((row, column))
            found, wholes = _Corners.of(traced, stride), traced["wholes"]
            last_rows = np.where(np.isin(wholes, cut), -1, traced["last_rows"])
            yield from found.where(last_rows < 0).polygons(mapped)
            pieces = found.where(last_rows >= 0).renumbered(wholes[last_rows >= 0], stride)
            last_rows = last_rows[last_rows >= 0]
            for last_row in np.unique(last_rows).tolist():
                waiting[last_row].append(pieces.where(last_rows == last_row))
        if row in waiting:
            yield from _Corners.merged(waiting.pop(row)).polygons(mapped)
