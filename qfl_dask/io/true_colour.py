"""Which bands of some imagery are its red, green and blue."""

from collections.abc import Sequence

import numpy as np

from qfl_dask.io.band_layouts import BandLayout, band_key
from qfl_dask.kernels import Array

_COLOURS = {"red": 650, "green": 550, "blue": 470}  # in nanometres
_FALSE_COLOUR = (0.245, 0.13, 0.08)  # of a long spectrum: near infrared, red and green in AVIRIS
_SENTINEL_COUNTS, _MOST_MULTISPECTRAL = (12, 13), 20  # bands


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


def bands_by_position(good: Array, holds_bytes: bool = True) -> list[int]:
    """Three of the `good` indices to stand for red, green and blue, where nothing tells them.

    Three bands, or four of bytes, are a photograph's, which start with red. A satellite's bands
    are in order of wavelength, and start with blue or, in a whole Sentinel-2 image, one before it.
    """
    count = len(good)
    if count < 3:
        return [0, 0, 0]
    if count == 3 or (count == 4 and holds_bytes):
        places = [0, 1, 2]
    elif count <= _MOST_MULTISPECTRAL:
        places = [3, 2, 1] if count in _SENTINEL_COUNTS else [2, 1, 0]
    else:
        places = [int(share * count) for share in _FALSE_COLOUR]
    return list(good[places].tolist())
