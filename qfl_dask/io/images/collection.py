"""A collection of images, cut into tasks that each yield tiles. Nothing here is padded."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np
import xarray as xr
from dask.task_spec import Task

from qfl_dask.io.images.decoding import Footprint, Format, is_large
from qfl_dask.io.images.imaging import Conformer, Imaging
from qfl_dask.io.pixel_sizes import PixelSize, zoomed_shape
from qfl_dask.jobs.notices import notify
from qfl_dask.kernels import Array
from qfl_dask.signatures import unsigned

DIMS = ("image", "y", "x", "band")
PIXEL_SIDES = ("pixel_width", "pixel_height")  # coordinates of each image, in metres
RGB = "rgb"  # the coordinate that numbers the channels of colour pictures

_PIXELS_PER_TASK = 1 << 20
_FEWEST_TASKS = 16
_PROBED_IMAGES = 16
_MIDDLE_SIDE = 1024


@dataclass(frozen=True)
class Note:
    """A file's version, its footprint, and why it could not be read, if it could not."""

    stamp: int = 0
    problem: str = ""
    footprint: Footprint = field(default_factory=Footprint)
    pixel_size: PixelSize | None = None  # as stored


@dataclass(frozen=True)
class ImagePart:
    """An image, or the part of it in one spatial chunk."""

    image: int  # position in the collection
    name: str
    format: Format  # as stored; `pixels` is float where nodata had to become NaN
    pixels: Array  # (y, x, band), with the halo below and to the right
    origin: tuple[int, int]  # of `pixels` in the image
    image_size: tuple[int, int]
    note: Note = field(default_factory=Note)

    @classmethod
    def missing(cls, image: int, name: str, note: Note) -> "ImagePart":
        return cls(image, name, Format(1, "uint8"), np.empty((0, 0, 1), "u1"), (0, 0), (0, 0), note)

    def middle(self) -> Array:
        """The pixels in memory; of a large image, only a square from its middle."""
        if not is_large(*self.image_size):
            return self.pixels
        y, x = (max((length - _MIDDLE_SIDE) // 2, 0) for length in self.pixels.shape[:2])
        return self.pixels[y : y + _MIDDLE_SIDE, x : x + _MIDDLE_SIDE]

    def conformed(self, found: Imaging, conformer: Conformer | None) -> "ImagePart":
        """A whole image, of the `found` imaging, in the bands and at the pixel size wanted."""
        if conformer is None:
            return self
        pixels = conformer.with_bands(self.pixels, found, self.name)
        resized = conformer.with_size(pixels, found.pixel_size, self.name)
        if resized is self.pixels:
            return self
        size = self.image_size if resized is pixels else resized.shape[:2]
        stored = self.format._replace(bands=pixels.shape[2])
        return replace(self, format=stored, pixels=resized, image_size=size)


ImageParts: TypeAlias = Iterable[ImagePart]


def readable(parts: ImageParts) -> ImageParts:
    """The parts to learn from. One that could not be read is left out, and that is said."""
    for part in parts:
        if part.note.problem:
            notify(f"Warning: learning leaves out an image. {part.note.problem}")
        else:
            yield part


@dataclass(frozen=True)
class Partition:
    """Consecutive images, and the tasks that between them yield all their tiles."""

    images: range
    tasks: list[Task]


def public_names(files: Array) -> Array:
    """A copy of the names of images to store or show, without the signatures of URLs."""
    if files.dtype != object:
        return files.copy()
    return np.array([unsigned(x) if isinstance(x, str) else x for x in files], object)


def imaging_coords(imaging: Imaging, sizes: Mapping[str, Array]) -> dict[str, Any]:
    """The coordinates for an array's bands, and for its images' `PIXEL_SIDES` if any are known."""
    coords = imaging.layout.coords | ({RGB: ("band", np.arange(3))} if imaging.is_rgb else {})
    return coords | {x: ("image", sizes[x]) for x in PIXEL_SIDES if np.isfinite(sizes[x]).any()}


def images_per_task(n_images: int, height: int, width: int) -> int:
    return max(min(_PIXELS_PER_TASK // (height * width), n_images // _FEWEST_TASKS), 1)


def spread_over(n_images: int) -> Array:
    """A few indices from all over a collection."""
    return np.unique(np.linspace(0, n_images - 1, _PROBED_IMAGES, dtype=int))


@dataclass(frozen=True)
class ImageCollection(ABC):
    source: str  # for messages
    files: Array  # (images,) names
    labels: Array  # (images,) classes; NO_CLASS where there is none
    rows: Array  # (images,) ascending indices in the whole collection that this is taken from
    conformer: Conformer | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Array) -> Self:
        """The images at these ascending indices."""
        return replace(
            self,
            files=self.files[indices],
            labels=self.labels[indices],
            rows=self.rows[indices],
        )

    @property
    def coords(self) -> dict[str, Any]:
        return {"file": ("image", public_names(self.files)), "label": ("image", self.labels)}

    @property
    @abstractmethod
    def usual_imaging(self) -> Imaging:
        """The commonest bands and the median pixel size, of a few images from all over."""

    @property
    def band_names(self) -> list[str] | None:
        return (self.conformer.wanted if self.conformer else self.usual_imaging).layout.names

    def conformed(self, wanted: Imaging) -> Self:
        """The images, each to be read in these bands and at this pixel size, if it says its own."""
        return replace(self, conformer=Conformer(wanted, self.source))

    def _zoom_for(self, size: PixelSize | None) -> tuple[float, float] | None:
        return self.conformer.zoom_for(size) if self.conformer else None

    def _shorter_side(self, height: int, width: int, size: PixelSize | None) -> int:
        """The shorter side that an image has once it is resampled, if it is."""
        return min(zoomed_shape(height, width, self._zoom_for(size) or (1, 1)))

    @property
    @abstractmethod
    def per_task(self) -> int:
        """The most images in a partition."""

    def by_window(self) -> Self:
        """The same images, of which a large file gives `WindowedPixels` in place of an array."""
        return self

    def taking_notes(self, most_per_task: int) -> Self:
        """The same images, each read with a `Note`. A bad file is then noted, not raised."""
        return self

    @abstractmethod
    def partitions(self, halo: int | None) -> list[Partition]:
        """The tasks that read the images, in groups. If `halo` is None, no image is cut up."""

    @property
    @abstractmethod
    def usual_shape(self) -> tuple[int, int]:
        """The median of the images' shorter sides, and their number of bands."""

    @abstractmethod
    def dependencies(self) -> list[Any]:
        """The arrays that the partitions' tasks refer to."""

    @abstractmethod
    def token(self) -> str:
        """A name for graphs, which is equal for equal collections."""

    @abstractmethod
    def to_array(self) -> xr.DataArray:
        """The lazy (image, y, x, band) view, padded with zeros past `height` and `width`."""
