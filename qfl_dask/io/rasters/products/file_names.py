"""What the name of a band's file says: which band it is, and of which sensor."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import xarray as xr

from qfl_dask.io.band_layouts import band_key, band_names, name_coordinate
from qfl_dask.io.rasters.products import sentinel
from qfl_dask.io.rasters.spectra import BAND_FILES

_BAND_IN_NAME = re.compile(
    r"(?<![a-z\d])(?:b(?:and)?\d{1,3}a?|coastal|blue|green|red[_-]?edge\d?|red|nir\d*|swir\d*)(?![a-z\d])",
    re.IGNORECASE,
)


def _numbered(*centres: int) -> dict[str, int]:
    return {f"b{number}": centre for number, centre in enumerate(centres, 1)}


# Centres in nanometres. One number is another colour on another sensor.
_MSI_CENTRES = (443, 492, 560, 665, 704, 740, 783, 833, 865, 945, 1374, 1614, 2202)
_MSI = dict(zip(map(band_key, sentinel.BANDS), _MSI_CENTRES, strict=True))
_OLI = _numbered(443, 482, 561, 655, 865, 1609, 2201, 590, 1373, 10895, 12005)
_TM = _numbered(485, 560, 660, 835, 1650, 11450, 2220, 710)
# HLS adjusts these bands of Sentinel-2 to these of Landsat.
_HARMONISED = {
    "b1": "b1",
    "b2": "b2",
    "b3": "b3",
    "b4": "b4",
    "b8a": "b5",
    "b11": "b6",
    "b12": "b7",
}
_SENSORS = {
    r"HLS[._]?L30": _OLI,
    r"HLS[._]?S30": _MSI | {ours: _OLI[theirs] for ours, theirs in _HARMONISED.items()},
    r"(L2A_)?T\d\d[A-Z]{3}_\d{8}T|S2[A-D]_": _MSI,
    r"L[CO]0[89]_|LC8\d{13}": _OLI,
    r"LE07_|LT0[45]_|L(E7|T[45])\d{13}": _TM,
}


def band_in(name: str) -> str | None:
    found = _BAND_IN_NAME.findall(name)
    return re.sub("(?i)^band", "B", found[-1]) if found else None


def wavelength_in(file_name: str) -> float | None:
    """The centre of a band in nanometres, if its file's name has the sensor and the band."""
    centres = next((x for sensor, x in _SENSORS.items() if re.match(sensor, file_name)), {})
    centre = centres.get(band_key(band_in(file_name) or ""))
    return None if centre is None else float(centre)


def described_by_files(cube: xr.DataArray, file_names: Sequence[str]) -> xr.DataArray:
    """The cube with the band names and wavelengths that its files' names give, or their stems."""
    stems = [PurePosixPath(name).stem for name in file_names]
    names = list(filter(None, map(band_in, stems)))
    if len(set(map(band_key, names))) < len(stems):
        return cube.assign_attrs({BAND_FILES: stems})
    if len(cube) != len(stems):
        return cube
    own = list(map(band_key, band_names(cube) or ()))
    is_numbered = bool(own) and all(re.fullmatch(r"b\d+a?", key) for key in own)
    if is_numbered and own != list(map(band_key, names)):  # the files were numbered as they came
        return cube
    cube = cube.assign_coords(band_name=name_coordinate(names))
    if "wavelength" not in cube.coords and all(centres := list(map(wavelength_in, stems))):
        cube = cube.assign_coords(wavelength=("band", centres))
    return cube
