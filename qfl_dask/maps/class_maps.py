"""A map of classes as the steps that finish or measure it see it: whole numbers, in tiles."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.validity import is_data
from qfl_dask.io.band_layouts import band_names
from qfl_dask.io.classes import UNCLASSIFIED
from qfl_dask.io.colours import colours_of
from qfl_dask.io.outputs.maps import layer_files
from qfl_dask.io.rasters.folders import raster_files
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.opening import Raster, open_stored
from qfl_dask.io.rasters.reshaping import only_band
from qfl_dask.io.rasters.values import IS_MAP, can_hold, nodata_of
from qfl_dask.jobs.blocks import Blocks, Needs, Stage
from qfl_dask.jobs.tiling import Tile, Tiling
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array
from qfl_dask.kernels.colours import UNCLASSIFIED_COLOUR
from qfl_dask.locations import as_paths, is_path, is_url, locate
from qfl_dask.maps.ground import PixelAreas

TILE_SIDE = 1024
NO_DATA = -(2**31)  # in a map that was stored as floats

_OTHER_LAYERS = ("confidence", "probability", "novelty", "lower", "upper")


def not_a_map(source: str) -> InputError:
    return InputError(f"{source} does not hold class numbers. Is it the map?")


def _as_integers(block: Array, nodata: float | None, source: str) -> Array:
    known = is_data(block, nodata)
    with np.errstate(invalid="ignore"):
        numbers = np.where(known, block.astype(np.int32), np.int32(NO_DATA))
    if np.any(known & (numbers != block)):
        raise not_a_map(source)
    return numbers


def open_map(given: Any) -> xr.DataArray:
    """A map as (band, y, x): from a file, an array, or what `classify` or `estimate` gives."""
    if isinstance(given, xr.Dataset) and "map" in given:
        given = given["map"]
    # A file's border of zeros is a class unless the file says otherwise.
    return open_stored(given, nodata=np.nan if is_path(given) else None)


def quantities_of(raster: xr.DataArray) -> list[str]:
    """The names of the amounts in an opened map, if it has any."""
    title = [raster.attrs["long_name"]] if "long_name" in raster.attrs else []
    return list(band_names(raster) or raster.attrs.get("band_names") or title)


def holds_amounts(raster: xr.DataArray) -> bool:
    """Whether an opened map is one that a regressor made."""
    is_ours = IS_MAP in raster.encoding or "band_names" in raster.attrs
    return raster.dtype.kind == "f" and is_ours and bool(quantities_of(raster))


@dataclass(frozen=True, eq=False)
class ClassMap:
    """One band of class numbers."""

    raster: xr.DataArray  # as it was opened, with its legend
    plane: da.Array  # (y, x) integers
    nodata: int | None
    grid: Grid | None

    @classmethod
    def of(cls, classes: Raster) -> Self:
        """From a file, an array, or what `classify` gives."""
        raster = open_map(classes)
        source, nodata = raster.encoding["source"], nodata_of(raster)
        if holds_amounts(raster):
            raise InputError(f"{source} is a map of amounts, and this needs a map of classes.")
        if len(raster) != 1:
            raise InputError(f"{source} has {len(raster)} bands, but a map is one band of classes.")
        plane, grid = only_band(raster.data), Grid.of(raster)
        if plane.dtype.kind in "iu":
            return cls(raster, plane, int(nodata) if can_hold(plane.dtype, nodata) else None, grid)
        meta = np.empty((0, 0), np.int32)
        return cls(raster, plane.map_blocks(_as_integers, nodata, source, meta=meta), NO_DATA, grid)

    @classmethod
    def for_passes(cls, classes: Raster) -> Self:
        """As `of`, for a job of several passes. It computes or downloads the map only once."""
        mapped = cls.of(classes)
        if is_path(classes) and not is_url(str(classes)):
            return mapped
        stage = mapped.blocks("map", mapped.read, title="Reading the map")
        return replace(mapped, plane=mapped.lazy(stage))

    @property
    def source(self) -> str:
        return str(self.raster.encoding["source"])

    @property
    def shape(self) -> tuple[int, int]:
        return self.plane.shape[0], self.plane.shape[1]

    @cached_property
    def areas(self) -> PixelAreas:
        return PixelAreas.of(self.grid)

    @cached_property
    def names(self) -> dict[int, str]:
        return {int(code): x for code, x in self.raster.attrs.get("class_names", {}).items()}

    def name_of(self, code: int) -> str:
        return self.names.get(code, str(code))

    @property
    def doubts(self) -> set[int]:
        """The code of `unclassified`, if the map has one."""
        own = self.raster.attrs.get(UNCLASSIFIED)
        return {code for code, name in self.names.items() if code == own or name == UNCLASSIFIED}

    def colours(self, found: Iterable[int] = ()) -> dict[int, tuple[int, ...]]:
        """8-bit RGB for the classes that the map lists and for those `found`, by code.

        `unclassified` comes last, and only if it was found.
        """
        attrs, found = self.raster.attrs, set(found)
        listed = map(int, attrs.get("classes", attrs.get("flag_values", ())))
        codes = sorted({*listed, *self.names, *found} - self.doubts)
        colours = dict(zip(codes, colours_of(codes, attrs), strict=True))
        return colours | dict.fromkeys(self.doubts & found, UNCLASSIFIED_COLOUR)

    @cached_property
    def tiling(self) -> Tiling:
        return Tiling(*self.shape, TILE_SIDE)

    @cached_property
    def _windows(self) -> Windows:
        return Windows(self.plane)

    def read(self, tile: Tile) -> Task:
        """A task that gives a tile's class numbers."""
        return self._windows.task(tile.y, tile.x)

    def blocks(
        self, name: str, task: Callable[[Tile], Any], needs: Needs = (), title: str | None = None
    ) -> Blocks:
        """A block for each tile, from this map and `needs`. With a title, they are a stage."""
        token = tokenize(self.plane.name, self.nodata, TILE_SIDE, [x.name for x in needs])

        def task_at(row: int, column: int) -> Any:
            return task(self.tiling.at(row, column))

        arguments = f"{name}-{token}", self.tiling.shape, task_at, [self.plane, *needs]
        return Blocks(*arguments) if title is None else Stage(*arguments, title=title)

    def lazy(self, blocks: Blocks) -> da.Array:
        """The (y, x) array of blocks that are tiles of class numbers."""
        return blocks.as_array(self.tiling.chunks, self.plane.dtype)


def open_maps(maps: "Raster | Sequence[Raster]") -> list[xr.DataArray]:
    """Open one map or several: files, a glob, a folder or arrays.

    Among several files, the layers that `predict` writes beside a map are passed over.
    """
    listed: Any = maps if isinstance(maps, list | tuple) else [maps]
    if not listed:
        raise InputError("Name at least one map.")
    if paths := as_paths(maps):
        files = {file: locate(file) for file in raster_files(paths)}
        layers = {str(x) for path in files.values() for x in layer_files(path, _OTHER_LAYERS)}
        listed = [file for file, path in files.items() if str(path) not in layers]
    return list(map(open_map, listed))
