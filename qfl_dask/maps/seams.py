"""Patches that cross tiles.

A patch may be of any size, so no halo can hold it. A first pass records each tile's rim: the pieces
of patches that touch its sides. One task then joins the pieces that meet across a seam.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from dask.task_spec import List, Task

from qfl_dask.jobs.blocks import Blocks, Stage
from qfl_dask.jobs.scratch import Columns
from qfl_dask.jobs.tiling import Tile, Tiling
from qfl_dask.kernels import Array
from qfl_dask.kernels.patches import Patches
from qfl_dask.maps.class_maps import ClassMap

_SIDES = "top", "bottom", "left", "right"


def _rim(block: Array, nodata: int | None) -> Columns:
    """The value and size of each piece on a tile's rim, and the piece at each pixel of a side."""
    patches = Patches.of(block, nodata)
    pieces = patches.on_rim()
    sides = (pieces.searchsorted(side).astype(np.int16) for side in patches.sides())
    rim = {"values": patches.values[pieces], "sizes": patches.sizes[pieces]}
    return rim | dict(zip(_SIDES, sides, strict=True))


def _contacts(tiling: Tiling, rims: list[Columns], firsts: Array) -> Iterator[Array]:
    """For each seam, rows of the pieces on its two sides, and of where they come into contact."""
    for tile, rim in zip(tiling, rims, strict=True):
        corner = tile.y[0] * tiling.width + tile.x[0]
        seams = [("top", "bottom", tile.number - tiling.n_columns, 1)] if tile.y[0] else []
        if tile.x[0]:
            seams.append(("left", "right", tile.number - 1, tiling.width))
        for side, facing, other, stride in seams:
            ours, theirs = firsts[tile.number] + rim[side], firsts[other] + rims[other][facing]
            at = np.flatnonzero(np.diff(ours, prepend=-1) | np.diff(theirs, prepend=-1))
            yield np.stack([ours[at], theirs[at], 2 * (corner + at * stride) + (side == "left")])


def _join(tiling: Tiling, rims: list[Columns]) -> Columns:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    values, sizes = (np.concatenate([rim[name] for rim in rims]) for name in ("values", "sizes"))
    firsts = np.cumsum([0, *(len(rim["sizes"]) for rim in rims)])
    contacts = np.hstack([np.empty((3, 0), np.int64), *_contacts(tiling, rims, firsts)])
    is_same = values[contacts[0]] == values[contacts[1]]
    links = coo_array((is_same[is_same], tuple(contacts[:2, is_same])), (len(values),) * 2)
    n_patches, patches = connected_components(links, directed=False)
    of_patches = np.empty(n_patches, np.int64)
    of_patches[patches] = values
    tiles, last_rows = np.arange(len(rims), dtype=np.int32), np.zeros(n_patches, np.int16)
    np.maximum.at(last_rows, patches, np.repeat(tiles // tiling.n_columns, np.diff(firsts)))
    return {
        "firsts": firsts,
        "patches": patches,
        "values": of_patches,
        "sizes": np.bincount(patches, sizes).astype(np.int64),
        "last_rows": last_rows,
        "pairs": patches[contacts[:2, ~is_same]],
        "contacts": contacts[2, ~is_same],
    }


def all_of(blocks: Blocks) -> Any:
    """The list of all blocks, in raster order, as an argument for a task."""
    return List(*(blocks.ref(*index) for index in blocks.indices()))


def joined_patches(mapped: ClassMap) -> Stage:
    """A stage of one block, which describes the whole patches that touch the side of any tile.

    It has their `values` and `sizes`, and the `last_rows` of tiles that they reach; the `pairs` of
    them that are neighbours across a seam, with their `contacts` as `Patches.largest_neighbours`
    counts them; and what `patches_on_rim` reads.
    """

    def task(tile: Tile) -> Task:
        return Task(None, _rim, mapped.read(tile), mapped.nodata)

    def join(_: int) -> Task:
        return Task(None, _join, mapped.tiling, all_of(rims))

    rims = mapped.blocks("rims", task, title="Finding patches")
    return Stage(f"joined-{rims.name}", (1,), join, [rims], title="Joining patches")


def patches_on_rim(joined: Columns, tile: Tile) -> Array:
    """The whole patch that each of a tile's `Patches.on_rim` is a piece of."""
    return joined["patches"][joined["firsts"][tile.number] : joined["firsts"][tile.number + 1]]
