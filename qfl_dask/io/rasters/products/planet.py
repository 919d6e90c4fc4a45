"""PlanetScope scenes and their usable data masks."""

import re

import xarray as xr

from qfl_dask.io.band_layouts import band_names, name_coordinate
from qfl_dask.io.rasters.products.files import ProductFile
from qfl_dask.io.rasters.products.scales import with_product_scale
from qfl_dask.io.rasters.spectra import RGB
from qfl_dask.io.rasters.values import is_raw
from qfl_dask.io.unreadable import reading

FILE_NAME = re.compile(
    r"(?:(?P<scene>.*_(?:3B_AnalyticMS|BGRN_Analytic))(?P<options>(?:_\w+)?)"
    r"|(?P<tile>.*_BGRN)_SR\w*|(?P<mask>.*_udm2\w*))\.tif$"
)

_EIGHT_BANDS = {  # SuperDove's centres, in nanometres
    "coastal_blue": 443, "blue": 490, "green_i": 531, "green": 565,
    "yellow": 610, "red": 665, "rededge": 705, "nir": 865,
}  # fmt: skip
_NAMES = {4: ["blue", "green", "red", "nir"], 8: list(_EIGHT_BANDS)}
_MASK_BANDS = ["clear", "snow", "shadow", "haze_light", "haze_heavy", "cloud", "confidence", "udm1"]
_REFLECTANCE_SCALE = 1e-4


def is_imagery(file_name: str) -> bool:
    return bool(FILE_NAME.search(file_name)) and "udm" not in file_name


def _named(cube: xr.DataArray, names: list[str]) -> xr.DataArray:
    """The cube with these band names, unless it has its own or another number of bands."""
    if band_names(cube) or len(cube) != len(names):
        return cube
    return cube.assign_coords(band_name=name_coordinate(names))


def _coefficients(file: ProductFile, name: re.Match[str]) -> list[float]:
    """What turns each band of a radiance scene into reflectance at the top of the atmosphere."""
    eight, rest = re.findall("(_8b)?(.*)", name["options"])[0]
    metadata = file.beside(f"{name['scene']}{eight}_metadata{rest}.xml")
    if (root := metadata.xml()) is None:
        return []
    with reading(metadata):
        return [float(x.text or "") for x in root.iterfind(".//{*}reflectanceCoefficient")]


def described(cube: xr.DataArray, file: ProductFile, name: re.Match[str]) -> xr.DataArray:
    if not is_imagery(file.name):
        return _named(cube, _MASK_BANDS)
    if not is_raw(cube) or cube.dtype.itemsize == 1 or len(cube) not in _NAMES:
        return cube
    cube = _named(cube, _NAMES[len(cube)])
    cube.attrs.pop(RGB, None)  # GDAL calls any first three bands red, green and blue
    # Four bands may be of an older Dove, whose centres are others, so they go by name.
    if band_names(cube) == _NAMES[8] and "wavelength" not in cube.coords:
        cube = cube.assign_coords(wavelength=("band", list(map(float, _EIGHT_BANDS.values()))))
    if name["tile"] or {"SR", "toar"} & set(name["options"].split("_")):
        return with_product_scale(cube, _REFLECTANCE_SCALE)
    scales = _coefficients(file, name)
    return with_product_scale(cube, scales) if len(scales) == len(cube) else cube
