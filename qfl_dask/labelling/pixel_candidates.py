"""A bounded sample of a raster's unlabelled pixels, and what a model makes of them."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import xarray as xr
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.features.cube import Cube, gather
from qfl_dask.features.stack import FeatureStack
from qfl_dask.features.validity import valid_pixels
from qfl_dask.io.labels.layers import UNLABELLED
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.jobs.tiling import Tile, Tiling
from qfl_dask.kernels import Array
from qfl_dask.kernels.band_limits import fences_of
from qfl_dask.labelling.selection import Candidates
from qfl_dask.pixels.classifier import PixelClassifier
from qfl_dask.pixels.mapping import TileMapper, voter_for
from qfl_dask.pixels.model_view import ModelView

_CANDIDATES = 10_000
_TILES, _FEW_TILES = 64, 24  # that are read at first; and that must have candidates
_SPACING = 0.25  # of that between picks that would cover the ground evenly


def _spread(length: int, count: int, random: np.random.Generator) -> list[int]:
    """A random index from each of up to `count` equal runs."""
    return [int(random.choice(run)) for run in np.array_split(range(length), min(count, length))]


def _lattices(tiling: Tiling, random: np.random.Generator) -> Iterator[list[Tile]]:
    """Tiles from all over a raster, then four times as many, and so on up to all of them.

    They share a few rows, so most of a file that is stored in strips is never read.
    """
    height, width = tiling.shape
    for count in (_TILES * 4**step for step in itertools.count()):
        if count >= len(tiling):
            yield list(tiling)
            return
        rows = _spread(height, -(-count // min(width, int(count**0.5))), random)
        across = count // len(rows)
        yield [tiling.at(row, column) for row in rows for column in _spread(width, across, random)]


def _lots(
    bands: Array, nodata: float | None, is_taken: Array, tile: Tile, seed: list[int]
) -> Array:
    """Rows of a random number, y and x, for the tile's free pixels that drew the lowest."""
    y, x = np.nonzero(valid_pixels(bands, nodata) & (is_taken[0] == 0))
    lots = np.random.default_rng([*seed, tile.number]).random(len(y))
    return np.column_stack([lots, y + tile.y[0], x + tile.x[0]])[np.argsort(lots)[:_CANDIDATES]]


def _draw(cube: Cube, taken: Cube | None, seed: list[int]) -> Array:
    """(pixels, 2): rows and columns that have data and are not taken, the same for any chunks."""

    def task(tile: Tile) -> Task:
        is_taken = taken.read(tile) if taken else [0]
        return Task(None, _lots, cube.read(tile), cube.nodata, is_taken, tile, seed)

    needs = [x.data for x in (cube, taken) if x]
    for tiles in _lattices(cube.tiling, np.random.default_rng(seed)):
        drawn = compute_tasks(list(map(task, tiles)), needs, "Drawing pixels")
        if np.count_nonzero(list(map(len, drawn))) >= _FEW_TILES:
            break
    lots = np.vstack(drawn)
    return np.asarray(lots[np.argsort(lots[:, 0])[:_CANDIDATES], 1:], int)


def _comparable(stack: FeatureStack, planes: Array) -> Array:
    """The features, scaled so that each group of them has the same variance."""
    features = stack.features(planes)
    features = features.clip(*fences_of(features))
    scales = features.std(axis=0) * np.sqrt(np.bincount(stack.groups)[stack.groups])
    return np.asarray(features / np.where(scales > 0, scales, np.inf), np.float32)


def pixel_candidates(
    model: PixelClassifier,
    raster: xr.DataArray,
    labels: xr.DataArray | None,
    passed_over: Array,
    count: int,
    seed: list[int],
) -> tuple[Array, Candidates]:
    """The (row, column) of some pixels, and those pixels as candidates.

    None has a class in `labels`, or is among the (row, column) that were `passed_over`. `count` is
    the number that will be picked, which sets how far apart they should lie.
    """
    taken = None if labels is None else Cube.of((labels != UNLABELLED).expand_dims("band"))
    # Cubes are read in place here. For a map, a file in strips is first copied into tiles.
    alike = model.bands_.read_alike(raster)
    places = _draw(replace(model.bands_.in_order(alike), data=alike.data), taken, seed)
    places = places[~np.isin(places @ [1, 1j], passed_over @ [1, 1j])]
    if not len(places):
        raise InputError(f"{raster.encoding['source']} has no pixel with data and without a label.")

    stack = model.stack_
    view = ModelView.of(model.bands_, raster, stack.reach)
    cube, (y, x) = replace(view.cube, data=view.raster.data), view.pixels_at(*places.T)
    makers = [cube.spectra, *(kind.training_planes(cube) for kind in stack.spatial)]
    (planes,) = gather([(cube, makers, y, x)], "Computing features")
    is_finite = np.isfinite(planes).all(axis=1)
    places, planes = places[is_finite], planes[is_finite]

    # The model's own mapper reads the pixels as one row of a raster.
    sizes = [
        len(cube.bands),
        *(len(kind.feature_names(model.bands_.names)) for kind in stack.spatial),
    ]
    parts = np.split(np.ascontiguousarray(planes.T)[:, None], np.cumsum(sizes)[:-1])
    n_classes = len(model.classes_)
    mapper = TileMapper(voter_for(model.ensemble_, stack), stack, model.novelty_, n_classes)
    scores = mapper(None, *parts)[:, 0].T
    novelty = scores[:, -1] if model.novelty_ else np.ones(len(scores))

    spacing = _SPACING * np.sqrt(np.prod(np.ptp(places, axis=0) + 1.0) / count)
    features = _comparable(stack, planes)
    return places, Candidates(scores[:, :n_classes], features, novelty, places / spacing)
