"""Imagery of any bands, scale and size, as the square colour picture that a network expects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from qfl_dask.errors import InputError, few
from qfl_dask.io.band_layouts import BandLayout, band_key
from qfl_dask.io.model_store import ModelData
from qfl_dask.io.true_colour import bands_by_position, true_colour_bands
from qfl_dask.jobs.notices import notify
from qfl_dask.kernels import Array
from qfl_dask.kernels.value_range import LARGEST_VALUE, ValueRange

_MIDDLE_GREY, _LEAST_GAMMA = 0.4, 0.3
_OVERSAMPLING = 4  # the pixels a side that are read, of a large image, for each of the picture's


def seen_bands(layout: BandLayout, chosen: Sequence[int | str] | None) -> list[int]:
    """The indices of the bands that a network sees as red, green and blue. A guess is said."""
    if chosen:
        indices = {str(i + 1): i for i in range(layout.count)}
        indices |= {band_key(name): i for i, name in enumerate(layout.names or ())}
        if unknown := [band for band in chosen if band_key(str(band)) not in indices]:
            known = few(layout.names or ()) or f"1 to {layout.count}"
            raise InputError(f"`encoder_bands` has {few(unknown)}, but the bands are {known}.")
        return [indices[band_key(str(band))] for band in chosen] * (3 // len(chosen))
    every = np.arange(layout.count)
    if found := true_colour_bands(layout, every):
        return found
    guess = bands_by_position(every)
    if layout.count not in (1, 3):
        notify(
            f"Warning: nothing says which of the {layout.count} bands are red, green and blue, so "
            f"the network sees bands {few(band + 1 for band in guess)}. Choose others with "
            "`encoder_bands`."
        )
    return guess


def has_data(pixels: Array) -> Array:
    """Whether each pixel has a value in every band, which is the last axis."""
    return np.asarray((np.abs(pixels, dtype=np.float64) < LARGEST_VALUE).all(axis=-1))


def _resized(plane: Array, side: int) -> Array:
    image = Image.fromarray(np.ascontiguousarray(plane, np.float32))
    return np.asarray(image.resize((side, side), Image.Resampling.BICUBIC))


def _filled(picture: Array, known: Array) -> Array:
    """Nodata replaced by the data beside it, mirrored. A flat patch would look like an object."""
    from scipy import ndimage

    nearest = ndimage.distance_transform_edt(~known, return_distances=False, return_indices=True)
    last = np.subtract(known.shape, 1)[:, None, None]
    mirrored = (2 * nearest - np.indices(known.shape)).clip(0, last)
    return np.asarray(picture[*nearest[:, *mirrored]])


@dataclass(frozen=True, eq=False)
class Rendering:
    """Three bands, each stretched from `lows` to `highs` and raised to the power `gamma`.

    One stretch serves a whole archive, so that a dark image stays darker than a bright one.
    """

    bands: list[int]
    lows: Array
    highs: Array
    gamma: float

    @classmethod
    def of_bytes(cls, bands: list[int]) -> Self:
        """For 8-bit pictures, which need no stretch."""
        return cls(bands, np.zeros(3), np.full(3, 255.0), 1.0)

    @classmethod
    def learn(cls, bands: list[int], pixels: Array) -> Self:
        """From shuffled (pixels, band) that have data. The median pixel is not left dark."""
        ranges = [ValueRange.of(pixels[:, band], "float64") for band in bands]
        lows, highs = np.array([(x.low, x.high) for x in ranges]).T
        highs = np.where(highs > lows, highs, lows + np.abs(lows).clip(1))
        median = np.median((pixels[:, bands] - lows) / (highs - lows)).clip(1e-6, _MIDDLE_GREY)
        return cls(
            bands, lows, highs, max(float(np.log(_MIDDLE_GREY) / np.log(median)), _LEAST_GAMMA)
        )

    def __call__(self, pixels: Array, side: int) -> Array:
        """float32 (side, side, 3) from 0 to 1, for a (y, x, band) image of any shape."""
        down, across = (max(n // (_OVERSAMPLING * side), 1) for n in pixels.shape[:2])
        pixels = pixels[::down, ::across][..., self.bands]
        stretched = ((pixels - self.lows) / (self.highs - self.lows)).clip(0, 1)
        picture, known = stretched.astype(np.float32) ** self.gamma, has_data(pixels)
        if not known.all():
            picture = _filled(picture, known) if known.any() else np.zeros_like(picture)
        return np.dstack([_resized(picture[..., i], side) for i in range(3)]).clip(0, 1)

    def to_data(self) -> ModelData:
        fields = {"rendering": {"bands": self.bands, "gamma": self.gamma}}
        return ModelData(fields, {"rendering_lows": self.lows, "rendering_highs": self.highs})

    @classmethod
    def from_data(cls, data: ModelData, n_bands: int) -> Self:
        bands, gamma = (data.fields["rendering"][name] for name in ("bands", "gamma"))
        lows, highs = (data.array(f"rendering_{name}", np.float64, 3) for name in ("lows", "highs"))
        are_bands = len(bands) == 3 and all(type(x) is int and 0 <= x < n_bands for x in bands)
        if not are_bands or not _LEAST_GAMMA <= gamma <= 1 or (highs <= lows).any():
            raise ValueError("its rendering for the network is out of range")
        return cls(bands, lows, highs, gamma)
