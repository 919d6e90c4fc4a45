"""A raster that GDAL reads, as a lazy (band, y, x) array."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from rasterio.enums import ColorInterp, Interleaving, MaskFlags

from qfl_dask.errors import InputError
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.downloads import local_copy
from qfl_dask.io.gdal import georeference, is_transparency, read_with, url_of
from qfl_dask.io.rasters import envi
from qfl_dask.io.rasters.array_files import DIMS, Stored
from qfl_dask.io.rasters.categories import categories_of
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.lazy_files import READER, require_within_limits
from qfl_dask.io.rasters.orientation import Orientation
from qfl_dask.io.rasters.spectra import NO_NAME, RGB, nanometres
from qfl_dask.io.rasters.values import IS_MAP, STORED_DTYPE
from qfl_dask.kernels import Array
from qfl_dask.locations import absolute, file_stamp, is_url, suffix_of

CLASS_TAG = "CLASS_"  # and the id: a band tag that holds a class's name
RECEIPT_TAG = "QFL_JOB"  # on the maps that qfl writes
RECODING_TAG = "QFL_RECODING"  # on the band of a map that was made with a legend

_HEADERLESS = (".tif", ".tiff", ".jp2", ".vrt", ".png", ".jpg", ".jpeg")
_RGB = ColorInterp.red, ColorInterp.green, ColorInterp.blue
_MANY_BANDS = 32
_REMADE_BY_VIEWERS = (".aux.xml", ".ovr")


def _name_for_gdal(path: str, member: str | None) -> str:
    if member:
        return f"/vsizip/{{{local_copy(path)}}}/{member}"
    return path if suffix_of(path) in _HEADERLESS else envi.tidied(path)


def _band_by_band(block: Array) -> Array:
    """A contiguous (band, y, x), from one that lies in memory pixel by pixel."""
    if len(block) < _MANY_BANDS:
        return np.ascontiguousarray(block)
    from qfl_dask.kernels.transposition import band_by_band  # late, as it imports numba

    return band_by_band(block)


def _read_planes(dataset: Any, bands: list[int], window: Any, dtype: np.dtype) -> Array:
    if len(set(dataset.dtypes)) > 1:
        return np.array([dataset.read(band, window=window) for band in bands], dtype)
    lies_by_pixel = dataset.interleaving == Interleaving.pixel and not dataset.compression
    if lies_by_pixel and len(bands) > 1:
        # GDAL copies pixels as they lie several times faster than it sorts them into bands.
        pixels = np.empty((*(stop - start for start, stop in window), len(bands)), dtype)
        return _band_by_band(dataset.read(bands, np.moveaxis(pixels, 2, 0), window=window))
    return np.asarray(dataset.read(bands, window=window, out_dtype=dtype))


@dataclass(frozen=True)
class _WindowReader:
    """Reads (band, y, x) upright, with NaN at the pixels that no one nodata value marks."""

    path: str
    member: str | None  # if the path is a zip
    bands: list[int]
    alpha: int | None  # the band of transparency
    has_mask: bool  # whether the file has a mask of its own
    blanks_markers: bool  # whether each band's nodata value becomes NaN too
    orientation: Orientation
    dtype: np.dtype
    options: dict[str, Any]

    def _read(self, where: tuple[slice, ...], dataset: Any) -> Array:
        bands = self.bands[where[0]]
        window = tuple(self.orientation.stored_window(where[1], where[2], dataset.shape))
        planes = _read_planes(dataset, bands, window, self.dtype)
        if self.blanks_markers:
            markers = np.array(dataset.nodatavals, float)[np.subtract(bands, 1), None, None]
            planes[planes == markers.astype(self.dtype)] = np.nan
        if self.has_mask:
            planes[dataset.read_masks(bands, window=window) == 0] = np.nan
        if self.alpha:
            planes[:, ~(dataset.read(self.alpha, window=window) > 0)] = np.nan
        return self.orientation.upright(planes)

    def each(self, windows: Sequence[tuple[slice, ...]]) -> list[Array]:
        """Several windows from one opening of the file, so that no block is decoded twice."""

        def read(dataset: Any) -> list[Array]:
            return [self._read(where, dataset) for where in windows]

        name = _name_for_gdal(self.path, self.member)
        return read_with(name, read, shown=self.path, **self.options)

    def __call__(self, where: tuple[slice, ...]) -> Array:
        return self.each([where])[0]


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


def band_layout(dataset: Any, bands: list[int]) -> BandLayout:
    """The names and wavelengths that an open file gives these bands, which count from 1."""
    descriptions = dataset.descriptions
    names = [descriptions[band - 1] or "" for band in bands]
    wavelengths = _wavelengths(dataset, bands)
    return BandLayout(
        len(bands),
        None if any(map(NO_NAME.fullmatch, names)) else names,
        wavelengths.tolist() if wavelengths is not None and all(wavelengths > 0) else None,
    )


def _alpha_band(dataset: Any) -> int | None:
    colours = dataset.colorinterp
    if len(colours) == 1 or ColorInterp.alpha not in colours:
        return None
    band: int = len(colours) - colours[::-1].index(ColorInterp.alpha)
    return band if is_transparency(dataset, dataset.read(band, out_shape=(64, 64))) else None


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


def _band_coords(dataset: Any, bands: list[int]) -> dict[str, Any]:
    coords: dict[str, Any] = {"band": bands, **band_layout(dataset, bands).coords}
    if not all(good := [dataset.tags(band).get("bbl") not in ("0", "0.0") for band in bands]):
        coords["good"] = ("band", good)
    return coords


def _band_attrs(dataset: Any, bands: list[int], is_described: bool) -> dict[str, Any]:
    """The bands' scales and offsets, which of them are red, green and blue, and any legend."""
    tags = dataset.tags(1)
    tagged = {key.removeprefix(CLASS_TAG): name for key, name in tags.items()}
    legend = {int(key): x for key, x in tagged.items() if re.fullmatch(r"-?\d+", key)}
    attrs: dict[str, Any] = categories_of(dataset, legend)
    if recoding := tags.get(RECODING_TAG):
        attrs["recoding"] = recoding
    interpretations = dataset.colorinterp
    colours = [interpretations[band - 1] for band in bands]
    if set(_RGB) <= set(colours) and not is_described:  # GDAL calls any three bytes RGB
        attrs[RGB] = [len(bands), *map(colours.index, _RGB)]
    for name, factors in ("scales", dataset.scales), ("offsets", dataset.offsets):
        attrs[name] = tuple(factors[band - 1] for band in bands)
    return attrs


def _describe(dataset: Any, path: str, member: str | None) -> xr.DataArray:
    if not dataset.count:
        raise InputError(f"{path} is a container of rasters. Name the files of its bands.")
    require_within_limits(path, dataset.count, *dataset.shape)
    alpha, flags = _alpha_band(dataset), dataset.mask_flag_enums[0]
    bands = [band for band in dataset.indexes if band != alpha]
    markers = sorted(set(map(str, dataset.nodatavals)))
    has_mask = MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags
    as_nan, dtypes = bool(has_mask or alpha or len(markers) > 1), dataset.dtypes
    stored_dtype = np.result_type(*{dtypes[band - 1] for band in bands})
    dtype = np.result_type(stored_dtype, np.float32) if as_nan else stored_dtype
    orientation = Orientation.of(dataset)
    shape = (len(bands), *orientation.shape(*dataset.shape))
    block, options = ((1, *dataset.block_shapes[0]), {}) if member else _access(dataset, path)
    read = _WindowReader(path, member, bands, alpha, has_mask, as_nan, orientation, dtype, options)
    stored = Stored(read, shape, dtype, (block[0], *orientation.shape(*block[1:])))
    # Maps record this. Any change to it makes those of earlier releases look out of date.
    identity = [_stamps(dataset, path), dataset.tags(ns="ENVI"), str(dataset.nodatavals), shape]
    if member or alpha or orientation != Orientation():
        identity.append((member, alpha, vars(orientation)))
    coords = _band_coords(dataset, bands)
    attrs = _band_attrs(dataset, bands, "band_name" in coords or "wavelength" in coords)
    if as_nan or dataset.nodata is not None:
        attrs["nodata"] = np.nan if as_nan else dataset.nodata
    cube = xr.DataArray(stored.lazy(path, DIMS, *identity).data, coords, DIMS, attrs=attrs)
    cube.encoding = {READER: read, STORED_DTYPE: stored_dtype.name}
    if dataset.colorinterp[0] == ColorInterp.palette or RECEIPT_TAG in dataset.tags():
        cube.encoding[IS_MAP] = True
    if dataset.driver == "ENVI":
        envi.apply_header(cube, dataset, path)
    grid = Grid(*georeference(dataset), *shape[1:])
    if grid.transform.is_identity and dataset.gcps[0]:
        raise InputError(f"{path} is placed by control points, which a map would lose. Warp it.")
    return grid.attach(cube) if grid.crs or not grid.transform.is_identity else cube


def open_gdal_raster(path: str, member: str | None = None) -> xr.DataArray:
    """Open a file, or a zip's member, as lazy (band, y, x).

    A mask becomes NaN. A scale and offset are left as attributes.
    """
    path = absolute(path)
    describe = partial(_describe, path=path, member=member)
    return read_with(_name_for_gdal(path, member), describe, shown=path)
