"""A polygon for each patch of a map.

Each tile outlines the patches that lie within it. Of the others it gives the corners, which wait
until the row of tiles in which their patch ends.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from affine import Affine
from dask.task_spec import Task

from qfl_dask.jobs.blocks import Stage
from qfl_dask.jobs.runner import run_job, stages_of
from qfl_dask.jobs.scratch import Columns, Scratch, ScratchBlocks
from qfl_dask.jobs.tiling import Tile
from qfl_dask.kernels import Array
from qfl_dask.kernels.outlines import codes_a_patch, corners_of, outlines, split_wkb
from qfl_dask.kernels.patches import Patches
from qfl_dask.maps.class_maps import ClassMap
from qfl_dask.maps.ground import PixelAreas
from qfl_dask.maps.seams import joined_patches, patches_on_rim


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


def _transform(areas: PixelAreas) -> Array:
    return np.array((areas.grid.transform if areas.grid else Affine.identity())[:6], float)


def _trace(
    block: Array,
    nodata: int | None,
    tile: Tile,
    shape: tuple[int, int],
    areas: PixelAreas,
    joined: Columns,
) -> Columns:
    """The polygons that lie within a tile; and the corners and areas of the pieces on its rim."""
    patches = Patches.of(block, nodata)
    has_data, rim = patches.sizes > 0, patches.on_rim()
    numbers = np.arange(len(has_data))
    plane = patches.painted(np.where(has_data, numbers, -1).astype(np.int32))
    if areas.each is None:
        weights = areas.within(tile.y, tile.x).ravel()
        sizes: Array = np.bincount(plane.ravel() + 1, weights, len(numbers) + 1)[1:]
    else:
        sizes = patches.sizes * areas.each
    padded = np.pad(plane, 1, constant_values=-1)
    owners, corners = corners_of(padded, tile.y[0], tile.x[0], shape[1])
    is_inner = has_data.copy()
    is_inner[rim], numbers[rim] = False, patches_on_rim(joined, tile)
    corners += numbers[owners] * codes_a_patch(*shape)
    of_inner, pieces = is_inner[owners], rim[has_data[rim]]
    buffer, offsets = outlines(corners[of_inner], *shape, _transform(areas))
    return {
        "buffer": buffer,
        "offsets": offsets,
        "classes": patches.values[is_inner],
        "areas": sizes[is_inner],
        "corners": corners[~of_inner],
        "pieces": numbers[pieces],
        "piece_classes": patches.values[pieces],
        "piece_areas": sizes[pieces],
        "last_rows": joined["last_rows"][numbers[pieces]],
        "corners_last_rows": joined["last_rows"][numbers[owners[~of_inner]]],
    }


class _Unfinished:
    """The pieces of the patches that end in one row of tiles."""

    def __init__(self) -> None:
        self.parts: dict[str, list[Array]] = defaultdict(list)

    def add(self, traced: Columns, last_row: int) -> None:
        self.parts["corners"].append(traced["corners"][traced["corners_last_rows"] == last_row])
        for name in "pieces", "piece_classes", "piece_areas":
            self.parts[name].append(traced[name][traced["last_rows"] == last_row])

    def _take(self, name: str) -> Array:
        return np.concatenate(self.parts.pop(name))

    def polygons(self, mapped: ClassMap) -> Polygons:
        _, firsts, patches = np.unique(self._take("pieces"), return_index=True, return_inverse=True)
        shape, transform = mapped.shape, _transform(mapped.areas)
        wkb = split_wkb(*outlines(self._take("corners"), *shape, transform))
        areas = np.bincount(patches, self._take("piece_areas"))
        return Polygons(wkb, self._take("piece_classes")[firsts], areas)


def polygons_of(mapped: ClassMap, scratch: Scratch) -> Iterator[Polygons]:
    """Run the job that outlines a map, and then yield its polygons, a tile's worth at a time."""
    joined = joined_patches(mapped)

    def task(tile: Tile) -> Task:
        arguments = mapped.nodata, tile, mapped.shape, mapped.areas, joined.ref(0)
        return Task(None, _trace, mapped.read(tile), *arguments)

    blocks = mapped.blocks("outlines", task, [joined])
    store = ScratchBlocks(scratch, blocks.name)
    run_job(stages_of(Stage(**vars(blocks), title="Outlining", store=store)), scratch)
    waiting: dict[int, _Unfinished] = defaultdict(_Unfinished)
    for row in range(blocks.shape[0]):
        for column in range(blocks.shape[1]):
            traced = store.read((row, column))
            assert isinstance(traced, dict)
            wkb = split_wkb(traced["buffer"], traced["offsets"])
            yield Polygons(wkb, traced["classes"], traced["areas"])
            for last_row in np.unique(traced["last_rows"]).tolist():
                waiting[last_row].add(traced, last_row)
        if row in waiting:
            yield waiting.pop(row).polygons(mapped)
