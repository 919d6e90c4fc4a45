"""The training set of one or more rasters: the labelled pixels, their classes and their spectra."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, few, require_classes
from qfl_dask.estimators.resampling import checked_weights
from qfl_dask.features.cube import Cube, gather
from qfl_dask.features.validity import is_data
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.rasters.array_files import Wanted
from qfl_dask.io.rasters.grids import Grid, transformer
from qfl_dask.io.rasters.opening import open_planes
from qfl_dask.io.rasters.regridding import regrid
from qfl_dask.io.rasters.series import series_of
from qfl_dask.io.rasters.values import as_floats
from qfl_dask.jobs.inputs import in_memory_if_small
from qfl_dask.kernels import Array
from qfl_dask.kernels.regions import regions_of
from qfl_dask.kernels.strata import at_most
from qfl_dask.kernels.value_range import ValueRange
from qfl_dask.locations import is_path
from qfl_dask.pixels.bands import Bands, common_bands
from qfl_dask.pixels.label_sample import LEAST_A_CLASS, LabelSampler, Pixels
from qfl_dask.pixels.reading_alike import reading_of, require_read_alike
from qfl_dask.pixels.series import learn_series_input

_UNIT_SIDE, _FIELD_SIZE = 20, 150  # pixels
_MANY_FIELDS, _MAP_COVERAGE = 12, 0.15  # labels with gaps between their fields are still a map
_POLYGONS_OF_A_MAP = 6  # or more, that touch
_RANGE_ROWS = 10_000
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
    weights: Array  # above zero

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    @property
    def truth(self) -> Array:
        """What an estimator learns to predict."""
        return self.classes

    @cached_property
    def regions(self) -> Array:
        """A number for each pixel, which it shares with the rest of its polygon or patch."""
        targets = np.unique(self.classes, return_inverse=True)[1]
        return regions_of(self.positions // self.spacing[:, None], targets, self.shapes)

    @cached_property
    def units(self) -> Array:
        """Like `regions`, for training: what counts as one sample, and is held out together.

        Patches that touch are parts of a map and not separate samples, so they are one unit. Where
        such a map covers much ground, each square of it is a unit. A few polygons that touch were
        drawn one by one, and stay apart.
        """
        alike, cells = np.zeros(len(self), int), self.positions // self.spacing.max()
        pieces = regions_of(cells, alike, alike)  # of ground that is labelled without a gap
        firsts = np.unique(pieces, return_index=True)[1]
        is_mixed = np.bincount(pieces, self.classes != self.classes[firsts][pieces]) > 0
        sizes = np.bincount(pieces)
        coverage = np.sum(self.spacing**2) / np.prod(np.ptp(self.positions, axis=0) + 1.0)
        has_many_fields = len(sizes) >= _MANY_FIELDS and np.median(sizes[pieces]) >= _FIELD_SIZE
        is_map = has_many_fields and coverage >= _MAP_COVERAGE
        is_large = is_map | (is_mixed & (sizes > 2 * _UNIT_SIDE**2))[pieces]
        y, x = ((cells - cells.min(axis=0)) // _UNIT_SIDE).T
        units = np.where(is_large, len(firsts) + y * (x.max() + 1) + x, pieces)
        is_apart = self.shapes > 0  # polygons or points that were added to a raster of labels
        if is_apart.all():
            of_regions = pieces[np.unique(self.regions, return_index=True)[1]]
            n_regions = np.bincount(of_regions, minlength=len(sizes))
            is_apart = ~(is_map | (n_regions >= _POLYGONS_OF_A_MAP))[pieces]
        return np.where(is_apart, units.max() + 1 + self.regions, units)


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
    smooth_bands: list[int] = field(default_factory=list)  # that were left out for being so
    colours: dict[int, str] = field(default_factory=dict)  # of the classes, where they have any

    @cached_property
    def scene(self) -> Cube:
        """The cubes that have labels, as one that kinds of feature can learn from."""
        pixels, cubes = self.pixels, list[Cube]()
        for number in np.unique(pixels.raster).tolist():
            cube = self.cubes[number]
            own = slice(*np.searchsorted(pixels.raster, [number, number + 1]))
            tiles = np.unique(cube.tile_at(pixels.y[own], pixels.x[own]))
            cubes.append(replace(cube, labelled_tiles=tiles.tolist()))
        return replace(cubes[0], others=cubes[1:])

    def class_name(self, number: int) -> str:
        return self.names.get(number, str(number))


def _in_frame(y: Array, x: Array, grid: Grid | None, frame: Grid | None) -> Array:
    """Pixels of one grid as (row, column) of another. Rasters with no CRS lie over each other."""
    if not (grid and grid.crs and frame) or grid is frame:
        return np.column_stack([y, x])
    to_frame = transformer(grid.crs.to_wkt(), frame.crs.to_wkt())
    ground = to_frame.transform(*grid.centres(y, x))
    x, y = np.nan_to_num(~frame.transform @ ground, posinf=0, neginf=0)
    return np.asarray(np.floor(np.column_stack([y, x])), np.int64)


def _value_range(cubes: Sequence[Cube], pixels: LabelledPixels) -> ValueRange:
    """The range of the first cube that has pixels. It is an error if another's is unlike it."""
    spectra = np.split(pixels.spectra, np.searchsorted(pixels.raster, np.arange(1, len(cubes))))
    samples = [(cube, at_most(_RANGE_ROWS, x)) for cube, x in zip(cubes, spectra, strict=True)]
    (first, sample), *others = [(cube, sample) for cube, sample in samples if len(sample)]
    values = ValueRange.of(sample, first.stored_dtype)
    for cube, sample in others:
        values.require_alike(cube.source, cube.stored_dtype, sample, f"{first.source} holds")
    return values


def _weight_cubes(weights: Any, rasters: Sequence[xr.DataArray]) -> list[Cube]:
    """The weights on each raster's grid, with NaN where they have no data."""
    layers, cubes = weights if isinstance(weights, list | tuple) else [weights] * len(rasters), []
    mistake = InputError(
        "`sample_weight` must be a raster like the labels, with a weight for each pixel, or a "
        "list of one for each raster. The first must have {}×{} pixels.".format(
            *rasters[0].shape[1:]
        )
    )
    if len(layers) != len(rasters) or any(np.ndim(x) < 2 and not is_path(x) for x in layers):
        raise mistake
    for layer, raster in zip(layers, rasters, strict=True):
        planes = as_floats(open_planes(layer, Wanted(2)))
        data, grid, target = planes.data, Grid.of(planes), Grid.of(raster)
        if grid and target:
            names = "`sample_weight`", raster.encoding["source"]
            data = regrid(data, grid, target, "average", np.nan, names)
        if data.shape != (1, *raster.shape[1:]):
            raise mistake
        cubes.append(Cube.of(xr.DataArray(data)))
    return cubes


def _values_at(cubes: Sequence[Cube], drawn: Sequence[Pixels], title: str) -> list[Array]:
    return gather([(x, [x.spectra], at.y, at.x) for x, at in zip(cubes, drawn, strict=True)], title)


class _Draw(NamedTuple):
    """A draw of the labelled pixels. Lists have an item for each raster, and arrays span them."""

    pixels: list[Pixels]
    spectra: list[Array]  # (pixels, bands)
    is_known: list[Array]  # (pixels, bands): the values that are not nodata
    is_alive: Array  # (bands,): those that have data at some label, in each raster that has any
    has_data: Array  # in all of those bands
    weights: Array
    left_out: Counter[str]  # the labels that were not drawn, by cause

    @classmethod
    def of(cls, sampler: LabelSampler, cubes: Sequence[Cube], weights: Sequence[Cube]) -> "_Draw":
        pixels, left_out = sampler.draw()
        spectra = _values_at(cubes, pixels, "Reading spectra")
        is_known = [is_data(x, cube.nodata) for cube, x in zip(cubes, spectra, strict=True)]
        is_alive = np.all([mask.any(axis=0) | ~mask.any() for mask in is_known], axis=0)
        has_data = np.vstack(is_known)[:, is_alive].all(axis=1) & is_alive.any()
        at_pixels = np.ones(len(has_data))
        if weights:
            at_pixels = np.vstack(_values_at(weights, pixels, "Reading weights"))[:, 0]
        return cls(pixels, spectra, is_known, is_alive, has_data, at_pixels, left_out)

    @property
    def classes(self) -> Array:
        return np.concatenate([own.classes for own in self.pixels])

    @property
    def is_usable(self) -> Array:
        return np.asarray(self.has_data & (self.weights != 0) & ~np.isnan(self.weights))

    def require_usable(self, cubes: Sequence[Cube], sampler: LabelSampler) -> None:
        """Refuse if nodata hides a class, naming the bands; or if weights leave only one class."""
        kept = np.unique(self.classes[self.has_data])
        for cube, pixels, is_known in zip(cubes, self.pixels, self.is_known, strict=True):
            if not (is_lost := ~np.isin(pixels.classes, kept)).any():
                continue
            is_needed = self.is_alive | ~self.is_alive.any()
            lacking = cube.bands[~is_known[is_lost].all(axis=0) & is_needed]
            where = few((cube.band_sources[band] for band in lacking), 3)
            lost = few(sampler.names_of(pixels.classes[is_lost]))
            raise InputError(
                f"{cube.source if len(lacking) == len(cube.bands) else where} has nodata at every "
                f"{'label' if sampler.has_amounts else f'pixel of class {lost}'} in "
                f"{sampler.source}. Leave out those labels, or the bands that lack data."
            )
        if not sampler.has_amounts:
            weighted = np.unique(self.classes[self.is_usable]).tolist()
            require_classes(weighted, "What `sample_weight` leaves")
        if not self.is_usable.any():
            raise InputError("`sample_weight` is 0 or nodata at every labelled pixel.")
        checked_weights(self.weights[self.is_usable], self.is_usable.sum())

    def usable(self, rasters: Sequence[xr.DataArray], sampler: LabelSampler) -> LabelledPixels:
        grids = list(map(Grid.of, rasters))
        frame = next((grid for grid in grids if grid and grid.crs), None)
        placed = zip(self.pixels, grids, strict=True)
        positions = np.vstack([_in_frame(own.y, own.x, grid, frame) for own, grid in placed])
        owners = np.repeat(range(len(rasters)), list(map(len, self.spectra)))
        y, x, classes, shapes = map(np.concatenate, zip(*self.pixels, strict=True))
        spacing, spectra = sampler.spacing(classes), np.vstack(self.spectra)[:, self.is_alive]
        columns = owners, y, x, classes, shapes, spacing, positions, spectra, self.weights
        return LabelledPixels(*columns).take(self.is_usable)


def read_training_set(
    examples: Examples,
    seed: int,
    least: int = LEAST_A_CLASS,
    in_proportion: bool = True,
    sample_weight: Any = None,
) -> TrainingSet:
    """Drop the bands that some raster's labelled pixels lack, then the pixels that lack another.

    Large classes are subsampled as they are read: `LabelSampler` explains `least` and
    `in_proportion`. Pixels of weight 0 are dropped too.
    """
    sampler = LabelSampler([layer for _, layer in examples], seed, least, in_proportion)
    given = [raster for raster, _ in examples]
    series = learn_series_input(given, sampler.draw()[0]) if any(map(series_of, given)) else None
    rasters = in_memory_if_small([series.features(x) for x in given] if series else given)
    require_read_alike(rasters)
    cubes = list(map(Cube.of, rasters, common_bands(rasters)))
    weights = [] if sample_weight is None else _weight_cubes(sample_weight, rasters)
    draw = _Draw.of(sampler, cubes, weights)
    while sampler.widen(draw.classes[draw.is_usable]):
        draw = _Draw.of(sampler, cubes, weights)
    draw.require_usable(cubes, sampler)
    draw.left_out[WITHOUT_DATA] = int(np.sum(~draw.has_data))
    draw.left_out["pixel(s) of weight 0"] = int(np.sum(draw.has_data & ~draw.is_usable))

    pixels = draw.usable(rasters, sampler)
    cubes = [replace(cube, bands=cube.bands[draw.is_alive]) for cube in cubes]
    used, values = cubes[0].bands.tolist(), _value_range(cubes, pixels)
    bands = Bands(BandLayout.of(rasters[0]), used, values, reading_of(rasters[0]), series=series)
    present = set(np.unique(pixels.classes).tolist())
    return TrainingSet(
        given if series else rasters,
        cubes,
        pixels,
        bands,
        names={number: x for number, x in sampler.listed.names.items() if number in present},
        colours={number: x for number, x in sampler.listed.colours.items() if number in present},
        left_out=dict(+draw.left_out),
        has_polygons=any(layer.attrs.get("has_polygons") for _, layer in examples),
    )
