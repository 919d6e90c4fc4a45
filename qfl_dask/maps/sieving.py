"""A minimum mapping unit, equal to GDAL's sieve on the whole map.

A small patch takes the class of its largest neighbour. If that is small too, it looks to that one's
largest neighbour, and so on. Such chains cross tiles, so once the sizes of patches are known, a
pass follows each chain as far as its tile's rim, and one task settles those. A last pass paints.
"""

from typing import NamedTuple, overload

import numpy as np
import xarray as xr
from dask.task_spec import Task

from qfl_dask.errors import require_integer
from qfl_dask.io.rasters.opening import Raster
from qfl_dask.io.rasters.reshaping import without_pixels
from qfl_dask.io.rasters.stacking import MAX_PIXELS
from qfl_dask.jobs.blocks import Stage
from qfl_dask.jobs.scratch import Columns
from qfl_dask.jobs.tiling import Tile
from qfl_dask.kernels import Array
from qfl_dask.kernels.patches import Patches, chain_ends
from qfl_dask.maps.class_maps import ClassMap
from qfl_dask.maps.seams import all_of, joined_patches, patches_on_rim

_STAYS = np.iinfo(np.int64).min  # in place of a class, for a chain that meets no large patch


class _Chains(NamedTuple):
    """Where the patches of a tile lead."""

    patches: Patches  # with the sizes of the whole patches
    rim: Array
    neighbours: Array  # each patch's largest
    contacts: Array
    ends: Array  # of each patch's chain: a large patch, one on the rim, or a dead end
    outcomes: Array  # the class that each patch gives to chains that end in it


def _outcomes(values: Array, sizes: Array, min_pixels: int) -> Array:
    return np.where(sizes >= min_pixels, values, _STAYS)


def _chains(block: Array, nodata: int | None, rim_sizes: Array, min_pixels: int) -> _Chains:
    patches = Patches.of(block, nodata)
    rim = patches.on_rim()
    patches.sizes[rim] = rim_sizes
    neighbours, contacts = patches.largest_neighbours()
    is_end = (patches.sizes >= min_pixels) | (patches.sizes == 0)
    is_end[rim] = True
    ends = chain_ends(np.where(is_end, np.arange(len(is_end)), neighbours))
    outcomes = _outcomes(patches.values, patches.sizes, min_pixels)
    return _Chains(patches, rim, neighbours, contacts, ends, outcomes)


def _offers(
    block: Array, nodata: int | None, tile: Tile, width: int, joined: Columns, min_pixels: int
) -> Array:
    """What the small pieces on a tile's rim would join, as far as this tile can tell.

    The rows are: the piece's whole patch; the size of its largest neighbour here; their contact;
    the whole patch that the chain leads on to, or else the first again; and the chain's outcome.
    """
    whole = patches_on_rim(joined, tile)
    chains = _chains(block, nodata, joined["sizes"][whole], min_pixels)
    sizes, neighbours = chains.patches.sizes, chains.neighbours[chains.rim]
    is_offer = (sizes[chains.rim] < min_pixels) & (neighbours != chains.rim)
    of_pieces = np.full(len(sizes), -1)
    of_pieces[chains.rim] = whole
    ends = chains.ends[neighbours]
    y, x = np.divmod(chains.contacts[chains.rim], 2 * block.shape[1])
    contacts = 2 * ((y + tile.y[0]) * width + tile.x[0]) + x
    successors = np.where(of_pieces[ends] < 0, whole, of_pieces[ends])
    offers = np.stack([whole, sizes[neighbours], contacts, successors, chains.outcomes[ends]])
    return offers[:, is_offer]


def _settle(joined: Columns, offers: list[Array], min_pixels: int) -> Array:
    """The outcome for each patch that touches the side of a tile."""
    sizes = joined["sizes"]
    outcomes = _outcomes(joined["values"], sizes, min_pixels)
    across_seams = []
    for ours, theirs in joined["pairs"], joined["pairs"][::-1]:
        rows = np.stack([ours, sizes[theirs], joined["contacts"], theirs, outcomes[theirs]])
        across_seams.append(rows[:, (sizes[ours] < min_pixels) & (sizes[theirs] > 0)])
    rows = np.hstack([*offers, *across_seams])
    rows = rows[:, sizes[rows[0]] > 0]  # nodata stays
    rows = rows[:, np.lexsort([rows[2], -rows[1], rows[0]])]
    small, best = np.unique(rows[0], return_index=True)
    successors = np.arange(len(sizes))
    successors[small], outcomes[small] = rows[3:, best]
    return np.asarray(outcomes[chain_ends(successors)])


def _paint(
    block: Array, nodata: int | None, tile: Tile, joined: Columns, settled: Array, min_pixels: int
) -> Array:
    whole = patches_on_rim(joined, tile)
    chains = _chains(block, nodata, joined["sizes"][whole], min_pixels)
    chains.outcomes[chains.rim] = settled[whole]
    outcomes = chains.outcomes[chains.ends]
    values = np.where(outcomes == _STAYS, chains.patches.values, outcomes)
    return chains.patches.painted(values.astype(block.dtype))


def require_min_pixels(min_pixels: int) -> None:
    require_integer("min_pixels", min_pixels, 1, MAX_PIXELS)


def _sieved(mapped: ClassMap, min_pixels: int) -> xr.DataArray:
    joined, nodata = joined_patches(mapped), mapped.nodata

    def offer(tile: Tile) -> Task:
        block, width = mapped.read(tile), mapped.tiling.width
        return Task(None, _offers, block, nodata, tile, width, joined.ref(0), min_pixels)

    def settle(_: int) -> Task:
        return Task(None, _settle, joined.ref(0), all_of(offers), min_pixels)

    def paint(tile: Tile) -> Task:
        block = mapped.read(tile)
        return Task(None, _paint, block, nodata, tile, joined.ref(0), settled.ref(0), min_pixels)

    offers = mapped.blocks(f"offers-{min_pixels}", offer, [joined], "Sieving")
    settled = Stage(f"settled-{offers.name}", (1,), settle, [joined, offers], title="Sieving")
    plane = mapped.lazy(mapped.blocks("sieved", paint, [joined, settled]))
    result = without_pixels(mapped.raster).isel(band=0, drop=True).copy(deep=False, data=plane)
    if mapped.raster.dtype != plane.dtype:
        result.attrs.pop("_FillValue", None)
        result.attrs["nodata"] = nodata
    return result


@overload
def sieve(classes: xr.Dataset, min_pixels: int) -> xr.Dataset: ...  # type: ignore[overload-overlap]
@overload
def sieve(classes: Raster, min_pixels: int) -> xr.DataArray: ...
def sieve(classes: Raster, min_pixels: int) -> xr.Dataset | xr.DataArray:
    """A lazy map in which each patch of under `min_pixels` has joined its largest neighbour.

    A patch is pixels of one class that are joined by their sides. The result equals that of GDAL's
    sieve on the whole map: nodata stays, and so does a small patch that leads to no large one.

    `classes` is a file, an array, or what `classify` gives, whose other layers stay as they are.
    """
    require_min_pixels(min_pixels)
    result = _sieved(ClassMap.for_passes(classes), min_pixels)
    if isinstance(classes, xr.Dataset) and "map" in classes:
        return classes.assign(map=result.variable)
    return result
