"""Sentinel-2, levels 1C and 2A."""

import re
from collections.abc import Sequence
from xml.etree.ElementTree import Element

import xarray as xr

from qfl_dask.errors import InputError, few
from qfl_dask.io.rasters.products.files import ProductFile
from qfl_dask.io.rasters.products.scales import with_product_scale
from qfl_dask.io.rasters.spectra import RAW_SENTINEL
from qfl_dask.io.rasters.values import is_raw, with_nodata
from qfl_dask.io.unreadable import reading

FILE_NAME = re.compile(
    r"(?P<stem>(?P<scene>T\d\d[A-Z]{3}_(?P<date>\d{8})T\d{6})_(?P<band>B0[1-9]|B1[0-2]|B8A)"
    r"(?:_(?P<metres>\d\d)m)?)\.(?i:jp2|tiff?)$"
)
BANDS = (*(f"B{i:02}" for i in range(1, 9)), "B8A", "B09", "B10", "B11", "B12")
FILL, SATURATED = 0, 65535

_DEPTH = 5  # from a band's file up to the product
_OFFSET_DATE, _OFFSET_BASELINE = "20220125", "0400"


def band_files(files: Sequence[ProductFile], product: str) -> list[ProductFile]:
    """The file of each band, at its finest resolution."""
    found = [(match, x) for x in files if (match := FILE_NAME.search(x.name))]
    if len(scenes := {match["scene"] for match, _ in found}) > 1:
        raise InputError(f"{product} holds the scenes {few(sorted(scenes))}. Name one's files.")
    found.sort(key=lambda pair: pair[0]["metres"] or "", reverse=True)
    finest = {match["band"]: file for match, file in found}
    return [finest[band] for band in BANDS if band in finest]


def _metadata_of(file: ProductFile, stem: str) -> Element | None:
    """The nearest metadata above a band. Every product's has one name, so it must list the band."""
    for levels_up in range(_DEPTH):
        for level in "2A", "1C":
            if (root := file.beside(f"MTD_MSIL{level}.xml", levels_up).xml()) is not None:
                listed = [x.text or "" for x in root.iter() if x.tag.startswith("IMAGE_FILE")]
                if not listed or any(stem in name for name in listed):
                    return root
    return None


def _has_offset(file: ProductFile, date: str) -> bool:
    """By the baseline in the product's name, since old scenes are reprocessed; or else by date."""
    baselines = re.findall(r"MSIL\w\w_\d{8}T\d{6}_N(\d{4})_", file.member or file.path)
    return bool(baselines[-1] >= _OFFSET_BASELINE if baselines else date >= _OFFSET_DATE)


def described(band: xr.DataArray, file: ProductFile, name: re.Match[str]) -> xr.DataArray:
    if not is_raw(band):
        return band
    band = with_nodata(with_nodata(band, FILL), SATURATED)
    if (metadata := _metadata_of(file, name["stem"])) is None:
        era = "after" if _has_offset(file, name["date"]) else "before"
        return band.assign_attrs({RAW_SENTINEL: era})
    with reading(f"The metadata of {file}"):
        texts = {(x.tag.removeprefix("L2A_"), x.get("band_id")): x.text for x in metadata.iter()}
        unit = texts.get(("BOA_QUANTIFICATION_VALUE", None)) or texts["QUANTIFICATION_VALUE", None]
        number = str(BANDS.index(name["band"]))
        offset = texts.get(("BOA_ADD_OFFSET", number), texts.get(("RADIO_ADD_OFFSET", number)))
        scale = 1 / float(str(unit))
        return with_product_scale(band, scale, float(offset or 0) * scale)
