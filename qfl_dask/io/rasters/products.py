"""Band files as satellite products deliver them: their names, and Sentinel-2's offset."""

import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.locations import Location, absolute, files_under, locate, suffix_of
from qfl_dask.io.rasters.spectra import nodata_of
from qfl_dask.io.stores import reading

_BAND_IN_NAME = re.compile(
    r"(?:^|[_\-. ])(b\d{1,2}a?|coastal|blue|green|red|red_?edge\d?|nir\d*|swir\d*)"
    r"(?=$|[_\-. ]\d+m$)",
    re.IGNORECASE,
)
_SENTINEL_FILE = re.compile(r"T\d\d[A-Z]{3}_\d{8}T\d{6}_(B\d[\dA])(?:_(\d\d)m)?\.jp2$")
_SENTINEL_BANDS = (*(f"B{i:02}" for i in range(1, 9)), "B8A", "B09", "B10", "B11", "B12")
_SENTINEL_DEPTH = 5  # from a band's file up to the product


def names_of_files(paths: Sequence[object]) -> list[str] | None:
    """If every file's name ends in that of a band."""
    found = [_BAND_IN_NAME.search(locate(str(path)).stem) for path in paths]
    return [match[1] for match in found if match] if all(found) else None


def is_sentinel_product(path: object) -> bool:
    return suffix_of(str(path)) == ".safe"


def sentinel_files(product: Location) -> list[str]:
    """Each band, at its finest resolution."""
    matches = (_SENTINEL_FILE.search(x) for x in files_under(product) if "IMG_DATA" in x)
    coarsest_first = sorted(filter(None, matches), key=lambda match: match[2] or "", reverse=True)
    files = {match[1]: str(product / match.string) for match in coarsest_first}
    if not files:
        raise InputError(f"{product} has no Sentinel-2 band files under IMG_DATA.")
    return [files[band] for band in _SENTINEL_BANDS if band in files]


def as_delivered(band: xr.DataArray, path: str) -> xr.DataArray:
    """A Sentinel-2 file declares neither its nodata nor its offset, which changed in 2022."""
    if not (match := _SENTINEL_FILE.search(path)) or match[1] not in _SENTINEL_BANDS:
        return band
    if nodata_of(band) is None:
        band.attrs["nodata"] = 0
    folders: list[Any] = list(locate(absolute(path)).parents)[:_SENTINEL_DEPTH]
    files = (folder / f"MTD_MSIL{level}.xml" for folder in folders for level in ("2A", "1C"))
    if (file := next((file for file in files if file.is_file()), None)) is None:
        return band
    with reading(file, ElementTree.ParseError):
        elements = ElementTree.fromstring(file.read_bytes()).iter()
        texts = {(element.tag, element.get("band_id")): element.text for element in elements}
        unit = texts.get(("BOA_QUANTIFICATION_VALUE", None)) or texts["QUANTIFICATION_VALUE", None]
        number = str(_SENTINEL_BANDS.index(match[1]))
        offset = texts.get(("BOA_ADD_OFFSET", number), texts.get(("RADIO_ADD_OFFSET", number)))
        scale = 1 / float(str(unit))
        return band.assign_attrs(scales=scale, offsets=float(offset or 0) * scale)
