"""What an image's bands are and how large its pixels, and bringing it to those of a model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from affine import Affine
from rasterio.enums import Resampling

from qfl_dask.io.band_layouts import BandLayout, band_key
from qfl_dask.io.pixel_sizes import PixelSize, usual_size, zoomed_shape
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.regridding import warp
from qfl_dask.jobs.memory import room_for
from qfl_dask.jobs.notices import notify
from qfl_dask.kernels import Array

MOST_ZOOM = 2  # a scene model reads texture, of which larger pixels keep too little
TRAIN_COARSER = "Use finer imagery, or train on images of this pixel size alone."

_RGB = BandLayout(3, ["red", "green", "blue"])


@dataclass(frozen=True)
class Imaging:
    """The bands of an image and the size of its pixels, as far as they are known."""

    layout: BandLayout
    pixel_size: PixelSize | None = None
    is_rgb: bool = False  # a colour picture, such as a JPEG, whose bands have no names

    def band_indices(self, theirs: "Imaging", source: str) -> Array | None:
        """Where `theirs` has each of these bands. None if they can only go by their order."""
        our_layout, their_layout = self._layout_beside(theirs), theirs._layout_beside(self)
        if not our_layout.identifies(their_layout):
            return None
        hint = "If they are the same bands, give them those names in the file."
        wanted = range(our_layout.count)
        return our_layout.indices_in(their_layout, wanted, source, "the bands wanted are", hint)

    def _layout_beside(self, other: "Imaging") -> BandLayout:
        """A picture may be in false colour, so its colours count only beside bands so named."""
        names_colours = set(map(band_key, other.layout.names or ())) >= set(_RGB.names or ())
        return _RGB if self.is_rgb and names_colours else self.layout

    def to_fields(self) -> dict[str, Any]:
        """As a model's JSON. What is unknown is left out, bar the names."""
        size = self.pixel_size and list(self.pixel_size)
        more = {"wavelengths": self.layout.wavelengths, "pixel_size": size, "is_rgb": self.is_rgb}
        fields = {"bands": self.layout.count, "band_names": self.layout.names}
        return fields | {name: value for name, value in more.items() if value}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Imaging":
        layout = BandLayout(fields["bands"], fields["band_names"], fields.get("wavelengths"))
        return cls(layout, PixelSize.from_json(fields.get("pixel_size")), "is_rgb" in fields)


def usual_imaging(found: Sequence[Imaging], bands: int) -> Imaging:
    """The commonest description of this many bands among some images, and their median pixel."""
    alike = [x for x in found if x.layout.count == bands]
    described = {repr(x.layout): x.layout for x in alike if x.layout.identifies(x.layout)}
    counts = Counter(repr(x.layout) for x in alike)
    layout = described[max(described, key=counts.__getitem__)] if described else BandLayout(bands)
    is_rgb = not described and all(x.is_rgb for x in alike)
    return Imaging(layout, usual_size(x.pixel_size for x in found), is_rgb)


def _resampled(pixels: Array, zoom: tuple[float, float], name: str) -> Array:
    """(y, x, band) over the same ground. Finer pixels are averaged, and coarser interpolated."""
    height, width = zoomed_shape(pixels.shape[0], pixels.shape[1], zoom)
    source = Grid(None, Affine.scale(width, -height), *pixels.shape[:2])
    target = Grid(None, Affine.scale(source.width, -source.height), height, width)
    method = Resampling.lanczos if zoom[0] * zoom[1] > 1 else Resampling.average
    with room_for(name, pixels.nbytes * (2 + target.size // source.size)):
        planes = np.moveaxis(pixels, 2, 0).astype(np.result_type(pixels, np.float32), order="C")
        planes = warp(planes, source, target, method, np.nan)
        # Interpolation overshoots at edges, perhaps past what the dtype holds.
        planes = planes.clip(np.fmin.reduce(pixels, None), np.fmax.reduce(pixels, None))
        planes = planes if pixels.dtype.kind == "f" else np.rint(planes).astype(pixels.dtype)
    return np.moveaxis(planes, 0, 2)


@dataclass(frozen=True)
class Conformer:
    """Brings each image of one collection to the `wanted` bands and pixel size."""

    wanted: Imaging
    source: str  # the collection
    drops_bands: bool = True  # that are not wanted; or else leaves such an image as it is

    def with_bands(self, pixels: Array, found: Imaging, name: str) -> Array:
        if found.layout == self.wanted.layout:
            return pixels
        if not self.drops_bands and found.layout.count != self.wanted.layout.count:
            return pixels
        indices = self.wanted.band_indices(found, name)
        is_same = indices is None or np.array_equal(indices, np.arange(pixels.shape[2]))
        return pixels if is_same else np.moveaxis(np.moveaxis(pixels, 2, 0)[indices], 0, 2)

    def zoom_for(self, size: PixelSize | None) -> tuple[float, float] | None:
        return size.zoom_to(self.wanted.pixel_size) if size and self.wanted.pixel_size else None

    def with_size(self, pixels: Array, size: PixelSize | None, name: str) -> Array:
        if not (size and (wanted := self.wanted.pixel_size) and (zoom := size.zoom_to(wanted))):
            return pixels
        size.require_detail(wanted, MOST_ZOOM, name, TRAIN_COARSER)
        notify(
            f"Warning: {name} has pixels of {size}. It is resampled to the model's {wanted}, as is "
            "any other image of another pixel size. That may cost accuracy.",
            topic=(self.source, wanted),
        )
        return _resampled(pixels, zoom, name)
