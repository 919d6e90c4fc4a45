"""Images that are files. Work starts after one header, and each image keeps its own size."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError
from qfl_dask.io.images.collection import DIMS, ImageCollection, Partition, Tile, images_per_task
from qfl_dask.io.images.decoding import Header, read_header, read_image
from qfl_dask.io.images.listing import find_images, folder_labels
from qfl_dask.kernels import Array

_MAX_PADDING = 16  # padded size over true size
_HARMLESS_PIXELS = 1 << 28


def _read_tiles(paths: list[str], first: int) -> Iterator[Tile]:
    for position, path in enumerate(paths, first):
        pixels, dtype = read_image(path)
        yield Tile(position, path, dtype, pixels, (0, 0), pixels.shape[:2])


def _read_padded(paths: Array, shape: tuple[int, int, int], storage: np.dtype) -> Array:
    block = np.zeros((len(paths), *shape), storage)
    for tile in _read_tiles(paths.tolist(), 0):
        height, width = tile.image_size
        block[tile.image, :height, :width] = tile.pixels
    return block


def require_one_format(formats: dict[str, tuple[int, str]]) -> tuple[int, str]:
    """The band count and dtype that all these images share."""
    usual = Counter(formats.values()).most_common(1)[0][0]
    for name, (bands, dtype) in formats.items():
        if (bands, dtype) != usual:
            raise InputError(
                f"{name} has {bands} band(s) of {dtype}, but most of the images have "
                f"{usual[0]} of {usual[1]}. Convert or remove it."
            )
    return usual


@dataclass(frozen=True)
class FileCollection(ImageCollection):
    all_paths: Array  # absolute, so that workers find them

    @classmethod
    def find(cls, sources: Sequence[str]) -> "FileCollection":
        found = find_images(sources)
        paths = list(found)
        return cls(
            source=sources[0] if len(sources) == 1 else f"{sources[0]} and the other inputs",
            files=np.array(list(found.values()), object),
            labels=np.array(folder_labels(paths, sources), object),
            rows=np.arange(len(paths)),
            all_paths=np.array(paths, object),
        )

    @property
    def paths(self) -> Array:
        return self.all_paths[self.rows]

    def headers(self) -> list[Header]:
        return [read_header(path) for path in self.paths]

    def partitions(self, halo: int) -> list[Partition]:
        paths = self.paths.tolist()
        [first] = self.take(np.arange(1)).headers()
        size = images_per_task(len(self), first.height, first.width)
        spans = (range(len(self))[start : start + size] for start in range(0, len(self), size))
        return [
            Partition(span, [Task(None, _read_tiles, paths[span.start : span.stop], span.start)])
            for span in spans
        ]

    def dependencies(self) -> list[da.Array]:
        return []

    def token(self) -> str:
        return tokenize(self.paths)

    def to_array(self) -> xr.DataArray:
        headers = self.headers()
        formats = {name: (h.bands, h.dtype) for name, h in zip(self.files, headers, strict=True)}
        bands, dtype = require_one_format(formats)
        has_nodata = any(header.has_nodata for header in headers)
        storage = np.result_type(dtype, np.float32) if has_nodata else np.dtype(dtype)
        heights, widths = np.array([(header.height, header.width) for header in headers]).T
        height, width = int(heights.max()), int(widths.max())
        if len(self) * height * width > max(_MAX_PADDING * heights @ widths, _HARMLESS_PIXELS):
            raise InputError(
                f"{self.files[(heights * widths).argmax()]} is so much larger than the other "
                f"images that one array would be over {_MAX_PADDING} times their size. Give the "
                "folder itself to the command or estimator, which pads nothing."
            )
        size = images_per_task(len(self), height, width)
        paths = da.from_array(self.paths, chunks=size)
        data = paths.map_blocks(
            _read_padded,
            (height, width, bands),
            storage,
            new_axis=(1, 2, 3),
            chunks=(paths.chunks[0], height, width, bands),
            meta=np.empty((0, 0, 0, 0), storage),
        )
        sizes = {"height": ("image", heights), "width": ("image", widths)}
        grid = {"row": ("y", np.arange(height)), "column": ("x", np.arange(width))}
        return xr.DataArray(data, self.coords | sizes | grid, DIMS, name="images")
