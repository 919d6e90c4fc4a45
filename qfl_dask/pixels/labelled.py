"""The labelled pixels of one or more scenes: where they are, their classes, and their spectra."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError, few, require_classes
from qfl_dask.features.cube import Scene, is_data
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.classes import typed_classes
from qfl_dask.io.labels.burning import DISPUTED, NO_SHAPE, UNLABELLED
from qfl_dask.io.rasters.grids import Grid, transformer
from qfl_dask.jobs.collections import compute, compute_all
from qfl_dask.jobs.graphs import array_of_boxes, block_refs
from qfl_dask.jobs.passes import in_memory_if_small
from qfl_dask.jobs.windows import block_edges
from qfl_dask.kernels import Array
from qfl_dask.kernels.value_range import ValueRange
from qfl_dask.pixels.bands import (
    Bands,
    good_bands,
    reading_of,
    require_same_offset,
    require_same_order,
)

MAX_LABELLED = 2_000_000
WITHOUT_DATA = "pixel(s) that are nodata in the raster"

Examples: TypeAlias = Sequence[tuple[xr.DataArray, xr.DataArray]]  # cubes, each with its labels


class Pixels(NamedTuple):
    """In raster order."""

    y: Array
    x: Array
    classes: Array
    shapes: Array  # the polygon or point that labels each, or NO_SHAPE

    def take(self, rows: Array) -> "Pixels":
        return Pixels(*(column[rows] for column in self))


def _labels_in(block: Array, shapes: Array, top: int, left: int) -> tuple[Array, int]:
    y, x = np.nonzero(block != UNLABELLED)
    found = np.column_stack([y + top, x + left, block[y, x], shapes[y, x]])
    return found, int(np.count_nonzero(shapes == DISPUTED))


def read_pixels(labels: xr.DataArray, room: int) -> tuple[Pixels, int]:
    """And the number of those that two classes claim."""
    source, data = labels.encoding["source"], labels.data

    def require_fitting(count: int) -> None:
        if count > room or not (count or "classes" in labels.attrs):
            raise InputError(
                f"{source} has {count:,} labelled pixels; it must have 1 to {room:,}. Check which "
                "value marks the unlabelled ones (--unlabelled), or label less ground."
            )

    if data.size > room:  # before their positions could fill the memory
        require_fitting(int(compute((data != UNLABELLED).sum(), "Counting labels")))
    shapes = da.full(data.shape, NO_SHAPE, dtype=np.int32, chunks=data.chunks)
    if "shape" in labels.coords:
        shapes = da.asarray(labels.coords["shape"].data).rechunk(data.chunks)
    corners = itertools.product(*(block_edges(sizes)[:-1] for sizes in data.chunks))
    blocks = zip(block_refs(data), block_refs(shapes), corners, strict=True)
    tasks = [Task(None, _labels_in, block, own, *corner) for block, own, corner in blocks]
    boxes = array_of_boxes(f"labelled-{tokenize(data.name, shapes.name)}", tasks, [data, shapes])
    parts, disputed = zip(*compute(boxes, "Reading labels"), strict=True)
    require_fitting(len(pixels := np.concatenate(parts)))
    return Pixels(*pixels[np.lexsort([pixels[:, 1], pixels[:, 0]])].T), sum(disputed)


def _one_legend(layers: Sequence[xr.DataArray]) -> tuple[list[Array | None], dict[int, str]]:
    """For each layer of text classes, a table from its numbers to those of all; and the names."""
    by_name = [bool(layer.attrs.get("numbered_by_name")) for layer in layers]
    legends = [layer.attrs.get("class_names", {}) for layer in layers]
    sources = [layer.encoding["source"] for layer in layers]
    if all(by_name):
        spelt = typed_classes([name for legend in legends for name in legend.values()])
        distinct, places = np.unique(spelt, return_inverse=True)
        tables = np.split(places + 1, np.cumsum([len(legend) for legend in legends])[:-1])
        return [np.append(0, table) for table in tables], dict(enumerate(distinct.tolist(), 1))
    if any(by_name):
        text, numbers = sources[by_name.index(True)], sources[by_name.index(False)]
        raise InputError(f"{text} names its classes, but {numbers} numbers them. Use one kind.")
    names: dict[int, str] = {}
    for source, legend in zip(sources, legends, strict=True):
        for number, name in legend.items():
            if names.setdefault(number, name) != name:
                raise InputError(
                    f"Class {number} is {name} in {source}, but {names[number]} before."
                )
    return [None] * len(layers), names


def _common_bands(cubes: Sequence[xr.DataArray]) -> list[Array]:
    """Where each cube has the first one's bands that none flags as bad."""
    layout, wanted = BandLayout.of(cubes[0]), np.flatnonzero(good_bands(cubes[0])).tolist()
    owner = f"{cubes[0].encoding['source']} has"
    places = [
        layout.places_in(BandLayout.of(x), wanted, x.encoding["source"], owner) for x in cubes
    ]
    good = np.all([good_bands(cube)[at] for cube, at in zip(cubes, places, strict=True)], axis=0)
    if not good.any():
        raise InputError(f"Every band of {cubes[0].encoding['source']} is flagged as bad.")
    return [at[good] for at in places]


@dataclass(frozen=True)
class LabelledScenes:
    """Only the pixels that have data, and only the bands that are in use."""

    cubes: list[xr.DataArray]
    scenes: list[Scene]
    pixels: list[Pixels]
    spectra: list[Array]
    bands: Bands
    names: dict[int, str]  # of the classes, where they have any
    left_out: dict[str, int]
    has_polygons: bool
    positions: Array  # (pixels, 2) on one grid for all scenes, so that two dates of a place meet

    @property
    def classes(self) -> Array:
        return np.concatenate([pixels.classes for pixels in self.pixels])

    @property
    def shapes(self) -> Array:
        return np.concatenate([pixels.shapes for pixels in self.pixels])


def _require_every_class(wanted: Array, found: Array, names: dict[int, str], message: str) -> None:
    if len(lost := np.setdiff1d(wanted, found)):
        raise InputError(message.replace("{}", few(names.get(x, x) for x in lost.tolist()), 1))


def _read_labels(examples: Examples, left_out: Counter[str]) -> tuple[list[Pixels], dict[int, str]]:
    tables, names = _one_legend([labels for _, labels in examples])
    files: dict[str, int] = {}
    found, declared, room = [], [], MAX_LABELLED
    for (_, labels), table in zip(examples, tables, strict=True):
        pixels, n_disputed = read_pixels(labels, room)
        listed = np.array(labels.attrs.get("classes", ()), np.int64)
        file = files.setdefault(labels.encoding["source"], len(files))
        pixels = pixels._replace(shapes=pixels.shapes + (pixels.shapes != NO_SHAPE) * (file << 32))
        found.append(pixels if table is None else pixels._replace(classes=table[pixels.classes]))
        declared.append(listed if table is None else table[listed])
        room -= len(pixels.y)
        left_out["pixel(s) that two classes claim"] += n_disputed
        for cause, count in labels.attrs.get("features_left_out", {}).items():
            if len(examples) == 1 or cause != "off the raster":  # scenes may share a file
                left_out[f"feature(s) {cause}"] += count
    source, classes = examples[0][1].encoding["source"], np.concatenate([x.classes for x in found])
    _require_every_class(
        np.concatenate(declared),
        classes,
        names,
        f"Class {{}} in {source} has no pixel: its shapes lie off the raster, "
        "hold no pixel's centre, or lie under another class. Correct or remove them.",
    )
    require_classes([names.get(x, x) for x in np.unique(classes).tolist()], source)
    return found, {
        number: names[number] for number in np.unique(classes).tolist() if number in names
    }


def _in_frame(pixels: Pixels, grid: Grid | None, frame: Grid | None) -> Array:
    """Scenes with no CRS may be of one place, so they are laid over each other."""
    if not (grid and grid.crs and frame) or grid is frame:
        return np.column_stack([pixels.y, pixels.x])
    ground: Any = (pixels.x + 0.5, pixels.y + 0.5)
    ground = transformer(grid.crs.to_wkt(), frame.crs.to_wkt()).transform(*grid.transform @ ground)
    x, y = np.nan_to_num(~frame.transform @ ground, posinf=0, neginf=0)
    return np.asarray(np.floor(np.column_stack([y, x])), np.int64)


def read_labelled(examples: Examples) -> LabelledScenes:
    """Drop the bands that some scene's labelled pixels lack, then the pixels that lack another."""
    left_out: Counter[str] = Counter()
    all_pixels, names = _read_labels(examples, left_out)
    cubes = in_memory_if_small([cube for cube, _ in examples])
    for cube in cubes:
        require_same_offset(reading_of(cubes[0]), cube)
        if not BandLayout.of(cubes[0]).identifies(BandLayout.of(cube)):
            require_same_order(reading_of(cubes[0]), cube)
    scenes = [Scene.of(cube, at) for cube, at in zip(cubes, _common_bands(cubes), strict=True)]
    pairs = [pair for pair in zip(scenes, all_pixels, strict=True) if len(pair[1].y)]
    tables = compute_all([x.gather(x.read, [], at.y, at.x) for x, at in pairs], "Reading spectra")
    read = [(*pair, table) for pair, table in zip(pairs, tables, strict=True)]
    labelled_cubes = [cube for cube, pixels in zip(cubes, all_pixels, strict=True) if len(pixels.y)]
    known = [is_data(spectra, scene.nodata) for scene, _, spectra in read]
    alive = np.all([mask.any(axis=0) | ~mask.any() for mask in known], axis=0)
    usable = [mask[:, alive].all(axis=1) & alive.any() for mask in known]
    kept = [
        (replace(scene, bands=scene.bands[alive]), pixels.take(rows), spectra[rows][:, alive])
        for (scene, pixels, spectra), rows in zip(read, usable, strict=True)
        if rows.any()
    ]
    _require_every_class(
        np.concatenate([pixels.classes for pixels in all_pixels]),
        np.concatenate([[], *(pixels.classes for _, pixels, _ in kept)]),
        names,
        f"{scenes[0].source} has nodata at every pixel of class {{}} in "
        f"{examples[0][1].encoding['source']}. Remove those labels, or the bands that lack data.",
    )
    left_out[WITHOUT_DATA] = sum(int(np.sum(~x)) for x in usable)
    samples = [spectra[:: 1 + len(spectra) // 10_000] for _, _, spectra in kept]
    values = ValueRange.of(samples[0], kept[0][0].dtype.name)
    for (scene, _, _), sample in zip(kept[1:], samples[1:], strict=True):
        values.require_alike(scene.source, scene.dtype.name, sample, f"{kept[0][0].source} holds")
    bands = Bands(
        BandLayout.of(cubes[0]), scenes[0].bands[alive].tolist(), values, reading_of(cubes[0])
    )
    scenes, all_pixels, spectra = map(list, zip(*kept, strict=True))
    cubes = [cube for cube, rows in zip(labelled_cubes, usable, strict=True) if rows.any()]
    grids = list(map(Grid.of, cubes))
    frame = next((grid for grid in grids if grid and grid.crs), None)
    positions = np.vstack([_in_frame(*pair, frame) for pair in zip(all_pixels, grids, strict=True)])
    has_polygons = any(labels.attrs.get("has_polygons") for _, labels in examples)
    return LabelledScenes(
        cubes, scenes, all_pixels, spectra, bands, names, dict(+left_out), has_polygons, positions
    )
