"""A raster that GDAL reads, as a lazy (band, y, x) array."""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from rasterio.enums import ColorInterp, Interleaving, MaskFlags

from qfl_dask.errors import InputError
from qfl_dask.io.gdal import georeference, is_transparency, read_with, url_of
from qfl_dask.io.rasters import envi
from qfl_dask.io.rasters.array_files import DIMS, Stored
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.lazy_files import require_within_limits
from qfl_dask.io.rasters.spectra import nanometres
from qfl_dask.kernels import Array
from qfl_dask.kernels.transposition import band_by_band, turns_quickly
from qfl_dask.locations import absolute, file_stamp, is_url, suffix_of

CLASS_TAG = "CLASS_"  # and the id: a band tag that holds a class's name

_HEADERLESS = (".tif", ".tiff", ".jp2", ".vrt", ".png", ".jpg", ".jpeg")
_NO_NAME = re.compile(r"(band|layer)?[ _]*[\d.]*( \(?[\d. ]*(\w+meters)?\)?)?", re.IGNORECASE)
_REMADE_BY_VIEWERS = (".aux.xml", ".ovr")


def _name_for_gdal(path: str) -> str:
    return path if suffix_of(path) in _HEADERLESS else envi.tidied(path)


def _read_window(
    path: str, dtype: np.dtype, as_nan: bool, options: dict[str, Any], where: tuple[slice, ...]
) -> Array:
    """Read these (band, y, x). `as_nan` blanks masked pixels, which no one nodata value marks."""
    window = tuple((span.start, span.stop) for span in where[1:])

    def read(dataset: Any) -> Array:
        bands = list(dataset.indexes[where[0]])
        lies_by_pixel = dataset.interleaving == Interleaving.pixel and not dataset.compression
        if lies_by_pixel and turns_quickly(dtype, len(bands)):
            # GDAL copies pixels as they lie several times faster than it sorts them into bands.
            pixels = np.empty((*(stop - start for start, stop in window), len(bands)), dtype)
            planes = band_by_band(dataset.read(bands, np.moveaxis(pixels, 2, 0), window=window))
        elif len(set(dataset.dtypes)) > 1:
            planes = np.array([dataset.read(band, window=window) for band in bands], dtype)
        else:
            planes = dataset.read(bands, window=window, out_dtype=dtype)
        if as_nan:
            planes[dataset.read_masks(bands, window=window) == 0] = np.nan
        return planes

    return read_with(_name_for_gdal(path), read, shown=path, **options)


def _has_all_strips(dataset: Any) -> bool:
    """Whether a TIFF is as long as it says. Direct reading would not notice a missing end."""
    last = (dataset.height - 1) // dataset.block_shapes[0][0]
    size = Path(dataset.name).stat().st_size
    ends = [
        sum(
            int(dataset.get_tag_item(f"BLOCK_{what}_0_{strip}", "TIFF", band) or size + 1)
            for what in ("OFFSET", "SIZE")
        )
        for band in dataset.indexes
        for strip in (0, last)
    ]
    n_values = dataset.count * dataset.height * dataset.width
    return bool(max(*ends, n_values * np.dtype(dataset.dtypes[0]).itemsize) <= size)


def _access(dataset: Any, path: str) -> tuple[tuple[int, ...], dict[str, str]]:
    """The least (band, y, x) that is worth reading, and the options that read it fastest."""
    by_pixel = dataset.interleaving == Interleaving.pixel
    block = (dataset.count if by_pixel else 1, *dataset.block_shapes[0])
    if dataset.driver == "ENVI" and "file_compression" not in dataset.tags(ns="ENVI"):
        return (1, 1, 1), {"GDAL_ONE_BIG_READ": "YES"}
    if is_url(path) and dataset.driver == "GTiff" and len(dataset.files) == 1:
        return block, {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}  # look for no sidecar
    if is_url(path) or dataset.driver != "GTiff" or dataset.compression:
        return block, {}
    if block[2] < dataset.width:  # an uncompressed TIFF skips GDAL's cache
        return block, {"GTIFF_VIRTUAL_MEM_IO": "YES"}
    return ((1, 1, 1), {"GTIFF_DIRECT_IO": "YES"}) if _has_all_strips(dataset) else (block, {})


def _wavelengths(dataset: Any, bands: list[int]) -> Array | None:
    """The wavelengths of these bands in nanometres, if every one has one."""
    tags = [dataset.tags(band) | dataset.tags(band, "IMAGERY") for band in bands]
    texts = [tag.get("wavelength", tag.get("CENTRAL_WAVELENGTH_UM")) for tag in tags]
    with suppress(TypeError, ValueError):
        return nanometres([float(text) for text in texts])
    return None


def _data_bands(dataset: Any) -> list[int]:
    bands = list(dataset.indexes)
    is_alpha = len(bands) > 1 and dataset.colorinterp[-1] == ColorInterp.alpha
    if is_alpha and is_transparency(dataset, dataset.read(bands[-1], out_shape=(64, 64))):
        bands.pop()
    return bands


def files_behind(path: str) -> list[str]:
    """A file and, if it is a VRT, those that it reads, at any depth."""
    found = [absolute(path)]
    known = set(found)
    for name in found:
        with suppress(InputError):  # reading will report it
            listed = read_with(name, lambda x: x.files) if suffix_of(name) == ".vrt" else ()
            new = sorted(set(map(url_of, listed)) - known)
            found += new
            known.update(new)
    return found


def _stamps(dataset: Any, path: str) -> list[int]:
    """The versions of a file, and of the sources and the mask that it reads."""
    masks = [url_of(name) for name in dataset.files if name.endswith(".msk")]
    stamps = []
    for name in files_behind(path) + masks * (dataset.driver == "GTiff"):
        with suppress(FileNotFoundError):  # a source may be one of GDAL's own names
            stamps += [] if name.endswith(_REMADE_BY_VIEWERS) else [file_stamp(name)]
    return stamps


def _describe_bands(cube: xr.DataArray, dataset: Any, bands: list[int]) -> None:
    if (wavelengths := _wavelengths(dataset, bands)) is not None:
        cube.coords["wavelength"] = ("band", wavelengths)
    if not any(_NO_NAME.fullmatch(name or "") for name in dataset.descriptions[: len(bands)]):
        cube.coords["band_name"] = ("band", np.array(dataset.descriptions[: len(bands)], object))
    if not all(good := [dataset.tags(band).get("bbl") not in ("0", "0.0") for band in bands]):
        cube.coords["good"] = ("band", good)
    tagged = {key.removeprefix(CLASS_TAG): name for key, name in dataset.tags(1).items()}
    if names := {int(key): x for key, x in tagged.items() if re.fullmatch(r"-?\d+", key)}:
        cube.attrs["class_names"] = names
    cube.attrs |= {"scales": dataset.scales[: len(bands)], "offsets": dataset.offsets[: len(bands)]}


def _describe(dataset: Any, path: str) -> xr.DataArray:
    if not dataset.count:
        raise InputError(f"{path} is a container of rasters. Name the files of its bands.")
    require_within_limits(path, dataset.count, *dataset.shape)
    bands = _data_bands(dataset)
    flags = dataset.mask_flag_enums[0]
    has_mask = MaskFlags.per_dataset in flags and (
        MaskFlags.alpha not in flags or len(bands) < dataset.count
    )
    as_nan = has_mask or len(set(map(str, dataset.nodatavals))) > 1
    dtype = np.result_type(*set(dataset.dtypes), *[np.float32] * as_nan)
    shape, (block, options) = (len(bands), *dataset.shape), _access(dataset, path)
    identity = _stamps(dataset, path), dataset.tags(ns="ENVI"), str(dataset.nodatavals), shape
    stored = Stored(partial(_read_window, path, dtype, as_nan, options), shape, dtype, block)
    cube = stored.lazy(path, DIMS, *identity).assign_coords(band=bands)
    if as_nan or dataset.nodata is not None:
        cube.attrs["nodata"] = np.nan if as_nan else dataset.nodata
    _describe_bands(cube, dataset, bands)
    if dataset.driver == "ENVI":
        envi.apply_header(cube, dataset, path)
    grid = Grid(*georeference(dataset), *dataset.shape)
    if grid.transform.is_identity and dataset.gcps[0]:
        raise InputError(f"{path} is placed by control points, which a map would lose. Warp it.")
    return grid.attach(cube) if grid.crs or not grid.transform.is_identity else cube


def open_gdal_raster(path: str) -> xr.DataArray:
    """Open lazy (band, y, x). A mask becomes NaN; a scale and offset are left as attributes."""
    path = absolute(path)
    return read_with(_name_for_gdal(path), partial(_describe, path=path), shown=path)
