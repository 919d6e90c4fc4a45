"""Landsat, levels 1 and 2."""

import math
import re

import xarray as xr

from qfl_dask.io.rasters.products.files import ProductFile
from qfl_dask.io.rasters.products.scales import with_product_scale
from qfl_dask.io.rasters.values import is_raw, with_nodata
from qfl_dask.io.unreadable import reading

FILE_NAME = re.compile(
    r"(?P<product>L[CETOM]0\d_L(?P<level>[12])[A-Z]{2}_.*?)"
    r"_(?:(?P<kind>SR|ST)_)?B(?P<band>\d+(?:_VCID_\d)?)\.(?i:tiff?)$"
)
FILL, SATURATED = 0, 65535

# The scale and offset of all of collection 2, for surface reflectance and for kelvin.
LEVEL_2_SCALES = {"SR": (2.75e-05, -0.2), "ST": (0.00341802, 149.0)}


def _factors(metadata: str, name: re.Match[str]) -> tuple[float, float]:
    """A band's scale and offset. In a level-2 file, the first of two values is that level's."""
    fields = dict(reversed(re.findall(r"(\w+) = (\S+)", metadata)))
    band, quantity, sine = name["band"], "REFLECTANCE", 1.0
    if name["kind"] == "ST":
        band, quantity = f"ST_B{band}", "TEMPERATURE"
    elif name["level"] == "1" and f"REFLECTANCE_MULT_BAND_{band}" not in fields:
        quantity = "RADIANCE"  # a thermal band
    elif name["level"] == "1" and (elevation := float(fields["SUN_ELEVATION"])) > 0:
        sine = math.sin(math.radians(elevation))
    scale, offset = (float(fields[f"{quantity}_{x}_BAND_{band}"]) for x in ("MULT", "ADD"))
    return scale / sine, offset / sine


def described(band: xr.DataArray, file: ProductFile, name: re.Match[str]) -> xr.DataArray:
    if not is_raw(band):
        return band
    band = with_nodata(with_nodata(band, FILL), SATURATED)
    metadata = file.beside(f"{name['product']}_MTL.txt")
    if (content := metadata.content()) is None:
        return band
    with reading(metadata):
        return with_product_scale(band, *_factors(content.decode(), name))
