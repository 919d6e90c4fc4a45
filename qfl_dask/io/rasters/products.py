"""Band files as satellite products deliver them: their names, wavelengths and scales."""

import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.band_layouts import band_key
from qfl_dask.io.rasters.spectra import BAND_FILES, RAW_SENTINEL
from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.io.stores import reading
from qfl_dask.locations import Location, absolute, files_under, locate, suffix_of

_BAND_IN_NAME = re.compile(
    r"(?<![a-z\d])(?:b(?:and)?\d{1,3}a?|coastal|blue|green|red_?edge\d?|red|nir\d*|swir\d*)(?![a-z\d])",
    re.IGNORECASE,
)
_SENTINEL_FILE = re.compile(r"T\d\d[A-Z]{3}_(\d{8})T\d{6}_(B[01]\d|B8A)(?:_(\d\d)m)?\.jp2$")
_LANDSAT_FILE = re.compile(r"(L[CETO]0\d_L2S[PR]_[^/]*)_SR_B(\d)\.(?:TIF|tif)$")
_SENTINEL_BANDS = (*(f"B{i:02}" for i in range(1, 9)), "B8A", "B09", "B10", "B11", "B12")
_SENTINEL_DEPTH = 5  # from a band's file up to the product
_OFFSET_CAME = "20220125"

# Centres in nanometres, from band 1. One number is another colour on another sensor.
_SENTINEL = (443, 492, 560, 665, 704, 740, 783, 833, 865, 945, 1374, 1614, 2202)
_OLI = (443, 482, 561, 655, 865, 1609, 2201, 590, 1373, 10895, 12005)
_TM = (485, 560, 660, 835, 1650, 11450, 2220, 710)
_WAVELENGTHS = {
    r"T\d\d[A-Z]{3}_\d{8}T|S2[ABC]_": dict(
        zip(map(band_key, _SENTINEL_BANDS), _SENTINEL, strict=True)
    ),
    "L[CO]0[89]_": {f"b{number}": centre for number, centre in enumerate(_OLI, 1)},
    "LE07_|LT0[45]_": {f"b{number}": centre for number, centre in enumerate(_TM, 1)},
}


def band_in(name: str) -> str | None:
    found = _BAND_IN_NAME.findall(name)
    return re.sub("(?i)^band", "B", found[-1]) if found else None


def described_by_files(cube: xr.DataArray, paths: Sequence[object]) -> xr.DataArray:
    """The cube with the band names and wavelengths that its files' names give, or their stems."""
    stems = [locate(str(path)).stem for path in paths]
    names = list(filter(None, map(band_in, stems)))
    if len(set(map(band_key, names))) < len(paths):
        unsigned = [locate(str(path).partition("?")[0]).stem for path in paths]
        return cube.assign_attrs({BAND_FILES: unsigned})
    if len(cube) != len(paths):
        return cube
    coords: dict[str, Any] = {"band_name": ("band", np.array(names, object))}
    for sensor, centres in _WAVELENGTHS.items():
        is_theirs = all(re.match(sensor, x) for x in stems) and "wavelength" not in cube.coords
        if is_theirs and all(band_key(x) in centres for x in names):
            coords["wavelength"] = ("band", [float(centres[band_key(name)]) for name in names])
    return cube.assign_coords(coords)


def is_sentinel_product(path: object) -> bool:
    return suffix_of(str(path)) == ".safe"


def sentinel_files(product: Location) -> list[str]:
    """The file of each band of a Sentinel-2 product, at its finest resolution."""
    matches = (_SENTINEL_FILE.search(x) for x in files_under(product) if "IMG_DATA" in x)
    coarsest_first = sorted(filter(None, matches), key=lambda match: match[3] or "", reverse=True)
    files = {match[2]: str(product / match.string) for match in coarsest_first}
    if not files:
        raise InputError(f"{product} has no Sentinel-2 band files under IMG_DATA.")
    return [files[band] for band in _SENTINEL_BANDS if band in files]


def _as_landsat(band: xr.DataArray, path: str, match: re.Match[str]) -> xr.DataArray:
    if not (file := locate(path).with_name(f"{match[1]}_MTL.txt")).is_file():
        return band
    with reading(file):  # the first are those of level 2
        found = (rf"REFLECTANCE_{x}_BAND_{match[2]} = (\S+)" for x in ("MULT", "ADD"))
        scale, offset = (float(re.findall(name, file.read_text())[0]) for name in found)
    return band.assign_attrs(scales=scale, offsets=offset)


def as_delivered(band: xr.DataArray, path: str) -> xr.DataArray:
    """Give a Landsat or Sentinel-2 band the scale and offset in its product's metadata."""
    if match := _LANDSAT_FILE.search(path):
        return _as_landsat(band, path, match)
    if not (match := _SENTINEL_FILE.search(path)):
        return band
    if nodata_of(band) is None:
        band.attrs["nodata"] = 0
    folders: list[Any] = list(locate(absolute(path)).parents)[:_SENTINEL_DEPTH]
    files = (folder / f"MTD_MSIL{level}.xml" for folder in folders for level in ("2A", "1C"))
    if (file := next((file for file in files if file.is_file()), None)) is None:
        return band.assign_attrs({RAW_SENTINEL: "after" if match[1] >= _OFFSET_CAME else "before"})
    with reading(file, ElementTree.ParseError):
        elements = ElementTree.fromstring(file.read_bytes()).iter()
        texts = {(element.tag, element.get("band_id")): element.text for element in elements}
        unit = texts.get(("BOA_QUANTIFICATION_VALUE", None)) or texts["QUANTIFICATION_VALUE", None]
        number = str(_SENTINEL_BANDS.index(match[2]))
        offset = texts.get(("BOA_ADD_OFFSET", number), texts.get(("RADIO_ADD_OFFSET", number)))
        scale = 1 / float(str(unit))
        return band.assign_attrs(scales=scale, offsets=float(offset or 0) * scale)
