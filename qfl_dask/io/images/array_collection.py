"""Images that are one (image, y, x, band) array, chunked in any way."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.blocks.windows import Windows
from qfl_dask.errors import InputError
from qfl_dask.io.images.collection import DIMS, ImageCollection, Partition, Tile, images_per_task
from qfl_dask.io.images.listing import UNLABELLED
from qfl_dask.kernels import Array


def _cut_tiles(
    window: Array,
    corner: tuple[int, int],
    rows: Array,
    boxes: Array,
    names: Array,
    first: int,
    nodata: float | None,
) -> Iterator[Tile]:
    """Yield the part of each image that lies in a window whose top left pixel is `corner`."""
    for i, (top, bottom, left, right) in enumerate(boxes.tolist()):
        y, x = max(top, corner[0]), max(left, corner[1])
        down = slice(y - corner[0], max(bottom - corner[0], 0))
        across = slice(x - corner[1], max(right - corner[1], 0))
        pixels = window[rows[i], down, across]
        if nodata is not None and (missing := pixels == nodata).any():
            pixels = np.where(missing, np.float32(np.nan), pixels)
        size = (bottom - top, right - left)
        yield Tile(first + i, names[i], window.dtype.name, pixels, (y - top, x - left), size)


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


def band_names(array: xr.DataArray) -> list[str] | None:
    """From a coordinate of text along the bands, if there is one."""
    texts = (x for x in array.coords.values() if x.dims == ("band",) and x.dtype.kind in "OUT")
    return next(([str(name) for name in text.values] for text in texts), None)


def image_coordinate(array: xr.DataArray, name: str) -> Array:
    """The `file` or `label` of each image, or a stand-in where the array has none."""
    count = array.sizes["image"]
    if name in array.coords:
        values = np.broadcast_to(array[name].values, count)
        return values.astype(object) if values.dtype.kind in "UT" else values.copy()
    if name == "file":
        return np.array([f"image {i}" for i in range(count)], object)
    return np.full(count, UNLABELLED, object)


@dataclass(frozen=True)
class ArrayCollection(ImageCollection):
    array: xr.DataArray
    boxes: Array  # (all images, 4) top, bottom, left and right of the true pixels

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
        return cls(source, files, labels, np.arange(len(array)), array, boxes)

    @property
    def band_names(self) -> list[str] | None:
        return band_names(self.array)

    def partitions(self, halo: int) -> list[Partition]:
        windows = Windows(self.array.data)
        size = images_per_task(len(self), *self.array.shape[1:3])
        chunk_starts = np.searchsorted(self.rows, windows.edges[0]).tolist()
        spans = (
            range(first, min(first + size, stop))
            for start, stop in itertools.pairwise(chunk_starts)
            for first in range(start, stop, size)
        )
        return [Partition(span, self._tile_tasks(windows, span, halo)) for span in spans]

    def _tile_tasks(self, windows: Windows, span: range, halo: int) -> list[Task]:
        rows, names = self.rows[span], self.files[span]
        nodata = self.array.attrs.get("_FillValue", self.array.attrs.get("nodata"))
        images = (int(rows[0]), int(rows[-1]) + 1)
        details = (rows - rows[0], self.boxes[rows], names, span.start, nodata)
        ys, xs = ([(a, b) for a, b in itertools.pairwise(e) if b > a] for e in windows.edges[1:3])
        bands = (0, self.array.sizes["band"])
        return [
            Task(
                None,
                _cut_tiles,
                windows.task(images, (top, bottom + halo), (left, right + halo), bands),
                (top, left),
                *details,
            )
            for (top, bottom), (left, right) in itertools.product(ys, xs)
        ]

    def dependencies(self) -> list[da.Array]:
        return [self.array.data]

    def token(self) -> str:
        return tokenize(self.array.data.name, self.rows, self.boxes, self.array.attrs)

    def to_array(self) -> xr.DataArray:
        whole = len(self) == len(self.array)
        return (self.array if whole else self.array[self.rows]).assign_coords(self.coords)
