"""EnMAP's spectral images, whose wavelengths and scales are in a file beside them."""

import re

import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.rasters.products.files import ProductFile
from qfl_dask.io.rasters.products.scales import with_product_scale
from qfl_dask.io.rasters.values import is_raw, with_nodata
from qfl_dask.io.unreadable import reading

FILE_NAME = re.compile(
    r"(?P<product>.*)-SPECTRAL_IMAGE(?:_(?P<detector>VNIR|SWIR))?(?:_COG)?"
    r"\.(?:tiff?|bsq|bil|bip|jp2)$",
    re.IGNORECASE,
)


def described(cube: xr.DataArray, file: ProductFile, name: re.Match[str]) -> xr.DataArray:
    candidates = (file.beside(f"{name['product']}-METADATA.{x}").xml() for x in ("XML", "xml"))
    if (metadata := next((root for root in candidates if root is not None), None)) is None:
        return cube
    bands = metadata.findall(".//bandCharacterisation/bandID")
    if name["detector"]:  # level 1B has a file for each
        bands = bands[: len(cube)] if name["detector"].upper() == "VNIR" else bands[-len(cube) :]
    if len(bands) != len(cube):
        raise InputError(
            f"{file} has {len(cube)} bands, but its metadata describes {len(bands)}. If it was "
            "changed since its delivery, give it another name."
        )
    with reading(f"The metadata of {file}"):
        wavelengths = [float(band.findtext("wavelengthCenterOfBand", "")) for band in bands]
        scales = [float(band.findtext("GainOfBand", "1")) for band in bands]
        offsets = [float(band.findtext("OffsetOfBand", "0")) for band in bands]
        if background := metadata.findtext(".//backgroundValue"):
            cube = with_nodata(cube, float(background))
    cube = cube.assign_coords(wavelength=("band", wavelengths))
    return with_product_scale(cube, scales, offsets) if is_raw(cube) else cube
