"""Which files hold the imagery of a product that is named by its folder, zip or metadata."""

import re
import zipfile

from qfl_dask.errors import InputError, few
from qfl_dask.io.downloads import local_copy
from qfl_dask.io.rasters.products import enmap, planet, sentinel
from qfl_dask.io.rasters.products.files import ProductFile
from qfl_dask.io.unreadable import reading
from qfl_dask.locations import (
    PathLike,
    absolute,
    existing,
    files_under,
    locate,
    names_in,
    suffix_of,
)

_METADATA = re.compile(r"MTD_MSIL(1C|2A)\.xml|ENMAP.*-METADATA\.XML", re.IGNORECASE)
_IN_A_ZIP = (".tif", ".tiff", ".jp2", ".img", ".asc", ".bil", ".bsq", ".hgt")


def _members(path: str) -> list[str]:
    file = local_copy(existing(path))
    with reading(path, zipfile.BadZipFile), zipfile.ZipFile(file) as files:
        return [name for name in files.namelist() if not name.startswith("__MACOSX/")]


def is_product(path: PathLike) -> bool:
    """Whether a path is the folder, the zip or the metadata file of a scene."""
    location = locate(path)
    if suffix_of(path) == ".zip":
        return any(suffix_of(name) in _IN_A_ZIP for name in _members(str(path)))
    if location.name.upper().startswith("ENMAP") and location.is_dir():
        return sum(bool(enmap.FILE_NAME.search(name)) for name in names_in(location)) == 1
    return suffix_of(path) == ".safe" or bool(_METADATA.fullmatch(location.name))


def _contents(path: PathLike) -> list[ProductFile]:
    location, stem = existing(absolute(str(path))), ""
    if suffix_of(path) == ".zip":
        return [ProductFile(str(location), name) for name in _members(str(path))]
    if _METADATA.fullmatch(location.name):
        location, stem = location.parent, location.name.rpartition("-")[0]
    return [ProductFile(str(location / x)) for x in files_under(location) if x.startswith(stem)]


def layer_file(path: PathLike, layer: str) -> ProductFile:
    """The finest raster of a product whose name ends in this layer, such as SCL."""
    ending = re.compile(rf"[_-]{re.escape(layer)}(_\d\dm|_clip)?\.(jp2|tiff?)$", re.IGNORECASE)
    if not (found := [file for file in _contents(path) if ending.search(file.name)]):
        raise InputError(f"{path} has no layer {layer}, and no file has that name.")
    return min(found, key=lambda file: file.name)


def product_files(path: PathLike) -> list[ProductFile]:
    """The files of a product's bands, in order. A zip may also hold any one raster."""
    files = _contents(path)
    if bands := sentinel.band_files(files, str(path)):
        return bands
    rasters = [x for x in files if suffix_of(x.name) in _IN_A_ZIP]
    cubes = [x for x in files if enmap.FILE_NAME.search(x.name) or planet.is_imagery(x.name)]
    if len(found := cubes or rasters) == 1:
        return found
    if not found:
        raise InputError(f"{path} has no band files of Sentinel-2, and no spectral image of EnMAP.")
    advice = "Unzip it, and name" if found[0].member else "Name"
    raise InputError(f"{path} holds {few(x.name for x in found)}. {advice} the files to read.")
