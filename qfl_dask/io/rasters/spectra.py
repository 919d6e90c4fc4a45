"""What a cube says about its bands: their names and wavelengths, and which were chosen."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, few
from qfl_dask.io.band_layouts import band_coords, band_key, band_names, name_coordinate
from qfl_dask.io.rasters.reshaping import take_bands
from qfl_dask.kernels import Array

WAVELENGTH_NAMES = re.compile(r"((central|center)_?)?wave_?lengths?|wl|wvl", re.IGNORECASE)
NO_NAME = re.compile(r"(band|layer)?[ _]*[\d.]*( \(?[\d. ]*(\w+meters)?\)?)?", re.IGNORECASE)
GOOD_BAND_NAMES = re.compile("good_wavelengths|bbl", re.IGNORECASE)

# Attributes that say how a cube was read, where a model must know it.
GIVEN_NODATA, CHOSEN_BANDS, RAW_SENTINEL = "given_nodata", "chosen_bands", "raw_sentinel_2"
BAND_FILES = "band_files"
GIVEN_SCALE = "given_scale"  # the scale, the offset, and the dtype and RAW_SENTINEL before them
GIVEN_MASK = "given_mask"  # JSON, with the `options` that find it if it came with the raster
PRODUCT_SCALE = "product_scale"  # set if the scale came from a product's metadata
BAND_SOURCES = "band_sources"  # in the encoding of a stack
RGB = "rgb"  # the number of bands, and then the indices of the three that pictures show
FILL_BORDER = "fill_border"  # the values of a border that the source did not declare


def band_sources(cube: xr.DataArray) -> list[str]:
    """What a message calls each band: its own file, or "band 3 of" the cube's."""
    if len(known := cube.encoding.get(BAND_SOURCES, ())) == len(cube):
        return list(known)
    source = cube.encoding.get("source", "the cube")
    return [source] if len(cube) == 1 else [f"band {i + 1} of {source}" for i in range(len(cube))]


def nanometres(wavelengths: Any) -> Array:
    """Wavelengths in nanometres, from those or from micrometres."""
    values = np.ravel(wavelengths).astype(float)
    return values * 1000 if values.max() < 100 else values


def _indices_of(cube: xr.DataArray, wanted: Sequence[int | str]) -> list[int]:
    if not len(wanted):
        raise InputError("`bands` must name at least one band.")
    names = band_names(cube) or []
    indices = {str(i + 1): i for i in range(len(cube))}
    indices |= {band_key(name): i for i, name in enumerate(names)}
    if unknown := [band for band in wanted if band_key(str(band)) not in indices]:
        raise InputError(
            f"{cube.encoding['source']} has no band {few(unknown)}. Its bands are "
            f"{few(names) or f'1 to {len(cube)}'}."
        )
    return [indices[band_key(str(band))] for band in wanted]


def select_bands(cube: xr.DataArray, wanted: Sequence[int | str]) -> xr.DataArray:
    """Keep these bands, each given by its name or by its number from 1."""
    chosen = _indices_of(cube, wanted)
    layout = xr.Dataset(coords=cube.coords).isel(band=chosen, missing_dims="ignore")
    attrs = cube.attrs | {CHOSEN_BANDS: [len(cube), *chosen]}
    attrs.pop(RGB, None)
    result = xr.DataArray(take_bands(cube.data, chosen), layout.coords, cube.dims, cube.name, attrs)
    sources = band_sources(cube)
    result.encoding = cube.encoding | {BAND_SOURCES: [sources[band] for band in chosen]}
    return result


def without_bands(cube: xr.DataArray, unwanted: Sequence[int | str]) -> xr.DataArray:
    """Keep all but these bands, each given by its name or by its number from 1."""
    dropped = _indices_of(cube, unwanted)
    return select_bands(cube, [band + 1 for band in range(len(cube)) if band not in dropped])


def with_rgb(cube: xr.DataArray, wanted: Sequence[int | str]) -> xr.DataArray:
    """The cube with a note of the bands that pictures show: red, green and blue, or one in grey."""
    if len(wanted) not in (1, 3):
        raise InputError(f"A picture shows one band or three, not {len(wanted)}.")
    chosen = _indices_of(cube, wanted)
    return cube.assign_attrs({RGB: [len(cube), *chosen * (3 // len(chosen))]})


def with_band_names(cube: xr.DataArray, names: Sequence[str]) -> xr.DataArray:
    if len(names) != len(cube):
        raise InputError(f"{cube.encoding['source']} has {len(cube)} band(s), not {len(names)}.")
    texts = [k for k, x in band_coords(cube).items() if x.dtype.kind in "OUT"]
    cube = cube.drop_vars(texts).assign_coords(band_name=name_coordinate(names))
    cube.attrs = {key: value for key, value in cube.attrs.items() if key != RGB}
    return cube
