"""The training set of one or more rasters: the labelled pixels, their classes and their spectra."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, require_classes
from qfl_dask.features.cube import Cube, gather
from qfl_dask.features.validity import is_data
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.rasters.array_files import Wanted
from qfl_dask.io.rasters.grids import Grid, transformer
from qfl_dask.io.rasters.opening import open_planes
from qfl_dask.jobs.inputs import in_memory_if_small
from qfl_dask.kernels import Array
from qfl_dask.kernels.discriminants import regions_of
from qfl_dask.kernels.value_range import ValueRange
from qfl_dask.pixels.bands import (
    Bands,
    good_bands,
    reading_of,
    require_same_offset,
    require_same_order,
)
from qfl_dask.pixels.label_sample import read_label_sample, require_every_class

WITHOUT_DATA = "pixel(s) that are nodata in the raster"

Examples: TypeAlias = Sequence[tuple[xr.DataArray, xr.DataArray]]  # rasters, each with its labels


@dataclass(frozen=True)
class LabelledPixels:
    """Columns with a row for each pixel, raster by raster and then in raster order."""

    raster: Array  # its index among the training rasters
    y: Array
    x: Array
    classes: Array
    shapes: Array  # the polygon or point that labels it, or NO_SHAPE
    spacing: Array  # 1, unless its class was subsampled: then, in pixels, that of the sample
    positions: Array  # (pixels, 2) on one grid for all rasters, so that two dates of a place meet
    spectra: Array  # (pixels, bands in use)

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def regions(self) -> Array:
        """A number for each pixel, which it shares with the rest of its polygon or patch."""
        targets = np.unique(self.classes, return_inverse=True)[1]
        return regions_of(self.positions // self.spacing[:, None], targets, self.shapes)


@dataclass(frozen=True)
class TrainingSet:
    """The rasters, and those of their labelled pixels that have data in all the bands in use."""

    rasters: list[xr.DataArray]
    cubes: list[Cube]
    pixels: LabelledPixels
    bands: Bands
    names: dict[int, str]  # of the classes, where they have any
    left_out: dict[str, int]  # the labels that are not used, by cause
    has_polygons: bool

    def class_name(self, number: int) -> str:
        return self.names.get(number, str(number))

    def without(self, rows: Array, cause: str) -> Self:
        """The same set less a mask of its pixels, which are counted as left out."""
        left_out = self.left_out | ({cause: int(rows.sum())} if rows.any() else {})
        pixels = self.pixels.take(~rows)
        require_classes(list(map(self.class_name, np.unique(pixels.classes))), "What is left")
        return replace(self, pixels=pixels, left_out=left_out)


def _common_bands(cubes: Sequence[xr.DataArray]) -> list[Array]:
    """For each raster, the indices of those of the first one's bands that none flags as bad."""
    layout, wanted = BandLayout.of(cubes[0]), np.flatnonzero(good_bands(cubes[0])).tolist()
    owner = f"{cubes[0].encoding['source']} has"
    indices = [
        layout.indices_in(BandLayout.of(x), wanted, x.encoding["source"], owner) for x in cubes
    ]
    good = np.all([good_bands(cube)[at] for cube, at in zip(cubes, indices, strict=True)], axis=0)
    if not good.any():
        raise InputError(f"Every band of {cubes[0].encoding['source']} is flagged as bad.")
    return [at[good] for at in indices]


def _in_frame(y: Array, x: Array, grid: Grid | None, frame: Grid | None) -> Array:
    """Pixels of one grid as (row, column) of another. Rasters with no CRS lie over each other."""
    if not (grid and grid.crs and frame) or grid is frame:
        return np.column_stack([y, x])
    to_frame = transformer(grid.crs.to_wkt(), frame.crs.to_wkt())
    ground = to_frame.transform(*grid.centres(y, x))
    x, y = np.nan_to_num(~frame.transform @ ground, posinf=0, neginf=0)
    return np.asarray(np.floor(np.column_stack([y, x])), np.int64)


def _require_read_alike(rasters: Sequence[xr.DataArray]) -> None:
    for raster in rasters:
        require_same_offset(reading_of(rasters[0]), raster)
        if not BandLayout.of(rasters[0]).identifies(BandLayout.of(raster)):
            require_same_order(reading_of(rasters[0]), raster)


def _value_range(cubes: Sequence[Cube], spectra: Sequence[Array]) -> ValueRange:
    """The range of the first cube that has pixels. It is an error if another's is unlike it."""
    samples = [(cube, x[:: 1 + len(x) // 10_000]) for cube, x in zip(cubes, spectra, strict=True)]
    (first, sample), *others = [(cube, sample) for cube, sample in samples if len(sample)]
    values = ValueRange.of(sample, first.dtype.name)
    for cube, sample in others:
        values.require_alike(cube.source, cube.dtype.name, sample, f"{first.source} holds")
    return values


def read_training_set(examples: Examples, seed: int, per_class: int | None = None) -> TrainingSet:
    """Drop the bands that some raster's labelled pixels lack, then the pixels that lack another.

    Large classes are subsampled as they are read, and more so if only `per_class` are wanted.
    """
    left_out: Counter[str] = Counter()
    labels = read_label_sample([layer for _, layer in examples], seed, per_class, left_out)
    rasters = in_memory_if_small([raster for raster, _ in examples])
    _require_read_alike(rasters)
    cubes = list(map(Cube.of, rasters, _common_bands(rasters)))
    numbers = [number for number, found in enumerate(labels.pixels) if len(found.y)]
    wanted = [(cubes[i], [cubes[i].spectra], *labels.pixels[i][:2]) for i in numbers]
    spectra = gather(wanted, "Reading spectra")

    known = [is_data(table, cubes[i].nodata) for i, table in zip(numbers, spectra, strict=True)]
    alive = np.all([mask.any(axis=0) | ~mask.any() for mask in known], axis=0)
    usable = [mask[:, alive].all(axis=1) & alive.any() for mask in known]
    left_out[WITHOUT_DATA] = sum(int(np.sum(~rows)) for rows in usable)
    found = [labels.pixels[i].take(rows) for i, rows in zip(numbers, usable, strict=True)]
    y, x, classes, shapes = map(np.concatenate, zip(*found, strict=True))
    require_every_class(
        np.concatenate([pixels.classes for pixels in labels.pixels]),
        classes,
        labels.names,
        f"{cubes[0].source} has nodata at every pixel of class {{}} in "
        f"{examples[0][1].encoding['source']}. Remove those labels, or the bands that lack data.",
    )

    spectra = [table[rows][:, alive] for table, rows in zip(spectra, usable, strict=True)]
    cubes = [replace(cube, bands=cube.bands[alive]) for cube in cubes]
    values = _value_range([cubes[i] for i in numbers], spectra)
    bands = Bands(
        BandLayout.of(rasters[0]), cubes[0].bands.tolist(), values, reading_of(rasters[0])
    )
    grids = [Grid.of(rasters[i]) for i in numbers]
    frame = next((grid for grid in grids if grid and grid.crs), None)
    positions = [_in_frame(at.y, at.x, grid, frame) for at, grid in zip(found, grids, strict=True)]
    owners = np.repeat(numbers, list(map(len, spectra)))
    spacing = labels.spacing(classes)
    pixels = LabelledPixels(
        owners, y, x, classes, shapes, spacing, np.vstack(positions), np.vstack(spectra)
    )
    has_polygons = any(layer.attrs.get("has_polygons") for _, layer in examples)
    return TrainingSet(rasters, cubes, pixels, bands, labels.names, dict(+left_out), has_polygons)


def weights_at_labels(training: TrainingSet, weights: Any) -> Array:
    """The value at each labelled pixel of a (y, x) raster, or of one for each training raster."""
    layers = weights if isinstance(weights, list | tuple) else [weights] * len(training.rasters)
    shapes = [raster.shape[1:] for raster in training.rasters]
    is_flat = len(layers) != len(shapes) or any(getattr(x, "ndim", 2) < 2 for x in layers)
    cubes = [] if is_flat else [Cube.of(open_planes(layer, Wanted(2))) for layer in layers]
    if [cube.data.shape for cube in cubes] != [(1, *shape) for shape in shapes]:
        raise InputError(
            "`sample_weight` must be a raster like the labels, with a weight for each pixel, or a "
            "list of one for each raster. The first must have {}×{} pixels.".format(*shapes[0])
        )
    pixels, wanted = training.pixels, []
    for number in np.unique(pixels.raster).tolist():
        own = pixels.raster == number
        wanted.append((cubes[number], [cubes[number].spectra], pixels.y[own], pixels.x[own]))
    return np.concatenate(gather(wanted, "Reading weights"))[:, 0]
