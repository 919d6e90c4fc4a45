"""Images that are one (image, y, x, band) array, chunked in any way."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.classes import NO_CLASS, typed_classes
from qfl_dask.io.images.collection import (
    DIMS,
    PIXEL_SIDES,
    RGB,
    ImageCollection,
    ImagePart,
    Note,
    Partition,
    images_per_task,
    spread_over,
)
from qfl_dask.io.images.decoding import Format
from qfl_dask.io.images.imaging import Conformer, Imaging
from qfl_dask.io.pixel_sizes import PixelSize, usual_size
from qfl_dask.io.rasters.values import with_nan_for
from qfl_dask.io.resampling import pixel_size_of
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array


def missing_note(name: str) -> Note:
    return Note(problem=f"{name} is missing from its store. Leave out the rows marked `missing`.")


def _cut_tiles(
    window: Array,
    corner: tuple[int, int],
    rows: Array,
    boxes: Array,
    names: Array,
    first: int,
    nodata: float | None,
) -> Iterator[ImagePart]:
    """Yield the part of each image that lies in a window whose top left pixel is `corner`."""
    stored = Format(window.shape[3], window.dtype.name)
    for i, (top, bottom, left, right) in enumerate(boxes.tolist()):
        if top == bottom or left == right:
            yield ImagePart.missing(first + i, names[i], missing_note(names[i]))
            continue
        y, x = max(top, corner[0]), max(left, corner[1])
        down = slice(y - corner[0], max(bottom - corner[0], 0))
        across = slice(x - corner[1], max(right - corner[1], 0))
        pixels = with_nan_for(nodata, window[rows[i], down, across])
        size = (bottom - top, right - left)
        yield ImagePart(first + i, names[i], stored, pixels, (y - top, x - left), size)


def _resized(parts: Iterator[ImagePart], sides: Array, conformer: Conformer) -> Iterator[ImagePart]:
    """Yield whole images at the pixel size wanted. `sides` has the one that each has."""
    for part, own in zip(parts, sides.tolist(), strict=True):
        if part.note.problem:
            yield part
            continue
        try:
            found = Imaging(BandLayout(part.format.bands), PixelSize.if_known(*own))
            yield part.conformed(found, conformer)
        except InputError as error:
            yield ImagePart.missing(part.image, part.name, Note(problem=str(error)))


def _pixel_sides(array: xr.DataArray) -> Array:
    """(images, 2) metres across and down, or NaN. Pixel numbers tell if the array was thinned."""
    sides = np.full((len(array), 2), np.nan)
    if set(PIXEL_SIDES) <= set(array.coords):
        for axis, (side, counter) in enumerate(zip(PIXEL_SIDES, ("column", "row"), strict=True)):
            steps = np.diff(array[counter].values[:2]) if counter in array.coords else ()
            sides[:, axis] = array[side].values * abs(next(iter(steps), 1))
    else:
        sides[:] = pixel_size_of(array) or np.nan
    return sides


def _true_span(array: xr.DataArray, axis: str, counter: str, size: str) -> Array:
    """(images, 2) start and stop of what is not padding. Pixel numbers survive a crop or flip."""
    length = array.sizes[axis]
    if size not in array.coords:
        return np.tile([0, length], (array.sizes["image"], 1))
    numbers = array[counter].values if counter in array.coords else np.arange(length)
    counts = np.searchsorted(np.sort(numbers), array[size].values)
    if numbers[0] > numbers[-1]:
        return np.column_stack([length - counts, np.full_like(counts, length)])
    return np.column_stack([np.zeros_like(counts), counts])


def image_coordinate(array: xr.DataArray, name: str) -> Array:
    """The `file` or `label` of each image, or a stand-in where the array has none."""
    count = array.sizes["image"]
    if name in array.coords:
        values = np.broadcast_to(array[name].values, count)
        if name == "label" and values.dtype.kind == "f":  # whole numbers, with gaps
            return typed_classes(values) if not np.any(np.nan_to_num(values) % 1) else values.copy()
        return values.astype(object) if values.dtype.kind in "UT" else values.copy()
    if name == "file":
        return np.array([f"image {i}" for i in range(count)], object)
    return np.full(count, NO_CLASS, object)


@dataclass(frozen=True)
class ArrayCollection(ImageCollection):
    array: xr.DataArray
    boxes: Array  # (all images, 4) top, bottom, left and right of the true pixels
    pixel_sides: Array  # (all images, 2) in metres, or NaN

    @classmethod
    def of(cls, array: xr.DataArray, source: str) -> "ArrayCollection":
        if set(array.dims) == set(DIMS[1:]):
            sizes = [name for name in ("height", "width") if name in array.coords]
            array = array.expand_dims("image")
            array = array.assign_coords({n: ("image", array[n].values[None]) for n in sizes})
        if set(array.dims) != set(DIMS):
            raise InputError(f"{source} must have the dimensions {DIMS}, not {array.dims}.")
        if not array.size:
            raise InputError(f"{source} is empty: its shape is {array.shape}.")
        if array.dtype.kind not in "iuf":
            raise InputError(f"{source} must hold integers or floats, not {array.dtype}.")
        array = array.transpose(*DIMS)
        if array.variable.chunks is None:
            chunked = array.variable.chunk({"image": images_per_task(*array.shape[:3])})
            array = array.copy(deep=False, data=chunked.data)
        boxes = np.hstack(
            [_true_span(array, "y", "row", "height"), _true_span(array, "x", "column", "width")]
        )
        files, labels = image_coordinate(array, "file"), image_coordinate(array, "label")
        return cls(source, files, labels, np.arange(len(array)), array, boxes, _pixel_sides(array))

    def _pixel_size(self, row: int) -> PixelSize | None:
        return PixelSize.if_known(*self.pixel_sides[row])

    @property
    def usual_imaging(self) -> Imaging:
        size = usual_size(map(self._pixel_size, self.rows[spread_over(len(self))]))
        is_rgb = np.array_equal(self.array.coords.get(RGB, ()), range(3))
        return Imaging(BandLayout.of(self.array), size, is_rgb)

    def conformed(self, wanted: Imaging) -> Self:
        indices = wanted.band_indices(self.usual_imaging, self.source)
        is_same = indices is None or np.array_equal(indices, range(self.array.sizes["band"]))
        array = self.array if is_same else self.array.isel(band=indices)
        return replace(self, array=array, conformer=Conformer(wanted, self.source))

    @cached_property
    def _is_resampled(self) -> bool:
        sides = self.pixel_sides[self.rows]
        if not len(known := sides[np.isfinite(sides).all(axis=1)]):
            return False
        extremes = known.min(axis=0), known.max(axis=0)
        return any(self._zoom_for(PixelSize.if_known(*extreme)) for extreme in extremes)

    @property
    def per_task(self) -> int:
        return min(images_per_task(*self.array.shape[:3]), int(self.array.data.chunksize[0]))

    @property
    def usual_shape(self) -> tuple[int, int]:
        # The same images as a folder probes, so that a folder and its store learn the same.
        rows = self.rows[spread_over(len(self))]
        shapes = np.diff(self.boxes[rows])[:, ::2]
        each = zip(shapes, map(self._pixel_size, rows), strict=True)
        sides = np.array([self._shorter_side(y, x, size) if y * x else 0 for (y, x), size in each])
        return int(np.median(sides[sides > 0])) if sides.any() else 1, self.array.sizes["band"]

    def partitions(self, halo: int | None) -> list[Partition]:
        windows, size = Windows(self.array.data), self.per_task
        chunk_starts = np.searchsorted(self.rows, windows.edges[0]).tolist()
        spans = (
            range(first, min(first + size, stop))
            for start, stop in itertools.pairwise(chunk_starts)
            for first in range(start, stop, size)
        )
        return [Partition(span, self._tile_tasks(windows, span, halo)) for span in spans]

    def _tile_tasks(self, windows: Windows, span: range, halo: int | None) -> list[Task]:
        rows, names = self.rows[span], self.files[span]
        nodata = self.array.attrs.get("_FillValue", self.array.attrs.get("nodata"))
        images = (int(rows[0]), int(rows[-1]) + 1)
        details = (rows - rows[0], self.boxes[rows], names, span.start, nodata)
        ys, xs = ([(a, b) for a, b in itertools.pairwise(e) if b > a] for e in windows.edges[1:3])
        if halo is None or self._is_resampled:
            ys, xs, halo = [(0, ys[-1][1])], [(0, xs[-1][1])], 0
        bands = (0, self.array.sizes["band"])
        tasks = []
        for (top, bottom), (left, right) in itertools.product(ys, xs):
            window = windows.task(images, (top, bottom + halo), (left, right + halo), bands)
            tasks.append(Task(None, _cut_tiles, window, (top, left), *details))
        if self._is_resampled:
            return [Task(None, _resized, *tasks, self.pixel_sides[rows], self.conformer)]
        return tasks

    def dependencies(self) -> list[da.Array]:
        return [self.array.data]

    def token(self) -> str:
        resampling = (self.pixel_sides, repr(self.conformer)) if self._is_resampled else ()
        return tokenize(self.array.data.name, self.rows, self.boxes, self.array.attrs, *resampling)

    def to_array(self) -> xr.DataArray:
        whole = len(self) == len(self.array)
        return (self.array if whole else self.array[self.rows]).assign_coords(self.coords)
