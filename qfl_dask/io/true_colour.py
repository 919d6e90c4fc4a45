"""Which bands of some imagery are its red, green and blue."""

from collections.abc import Sequence

import numpy as np

from qfl_dask.io.band_layouts import BandLayout, band_key
from qfl_dask.kernels import Array

_COLOURS = {"red": 650, "green": 550, "blue": 470}  # in nanometres
_FALSE_COLOUR = (0.245, 0.13, 0.08)  # of a long spectrum: near infrared, red and green in AVIRIS


def _colour_names(names: set[str]) -> Sequence[str]:
    """What the red, green and blue bands would be called, among bands that have these names."""
    if names & {"b8a", "b10", "b11", "b12"} or ("b8" in names and "b1" not in names):
        return "b4", "b3", "b2"  # Sentinel-2, or Landsat 8 and 9
    if names >= {"b1", "b5", "b7"} and "b6" not in names:
        return "b3", "b2", "b1"  # Landsat 4 to 7, whose sixth band is thermal
    return list(_COLOURS)


def true_colour_bands(layout: BandLayout, good: Array) -> list[int] | None:
    """The indices of red, green and blue, if names or the wavelengths of `good` bands tell them."""
    keys = list(map(band_key, layout.names or ()))
    colours = list(_COLOURS) if layout.wavelengths else _colour_names(set(keys))
    if set(colours) <= set(keys):
        return list(map(keys.index, colours))
    if not layout.wavelengths or len(good) < 3:
        return None
    gaps = np.subtract.outer(list(_COLOURS.values()), np.array(layout.wavelengths)[good])
    nearest = good[np.abs(gaps).argmin(axis=1)].tolist()
    return nearest if len(set(nearest)) == 3 else None


def bands_by_position(good: Array) -> list[int]:
    """Three of the `good` indices to stand for red, green and blue, where nothing tells them."""
    if len(good) < 3:
        return [0, 0, 0]
    places = np.multiply(_FALSE_COLOUR, len(good)).astype(int) if len(good) > 20 else np.arange(3)
    return list(good[places].tolist())
