"""Bare arrays in `.npy`, MATLAB and HDF5 files: which one is meant, and where its bands are."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
import xarray as xr
from dask.local import get_sync

from qfl_dask.errors import InputError, few, require_choice
from qfl_dask.io.downloads import local_copy
from qfl_dask.io.rasters.lazy_files import READER, Reader, chunk_shape, lazy_array
from qfl_dask.io.rasters.spectra import GOOD_BAND_NAMES, WAVELENGTH_NAMES, nanometres
from qfl_dask.io.rasters.values import STORED_DTYPE
from qfl_dask.io.unreadable import reading
from qfl_dask.kernels import Array
from qfl_dask.locations import file_stamp

BandAxis: TypeAlias = Literal["first", "middle", "last"]

DIMS = ("band", "y", "x")
BANDS_LAST = ("y", "x", "band")

_LAYOUTS = {"first": DIMS, "middle": ("y", "band", "x"), "last": BANDS_LAST}


def _elongation(height: int, width: int) -> float:
    return max(height, width) / max(min(height, width), 1)


@dataclass(frozen=True)
class Wanted:
    """What the caller says about the array to take from a file."""

    ndim: int  # 3 for a cube, 2 for labels
    variable: str | None = None
    band_axis: BandAxis | None = None

    def __post_init__(self) -> None:
        if self.band_axis is not None:
            require_choice("band_axis", self.band_axis, _LAYOUTS)

    @property
    def variables(self) -> list[str]:
        """The names in `variable`, which may list several between commas."""
        return [name.strip() for name in self.variable.split(",")] if self.variable else []

    def choose(self, source: str, shapes: Mapping[Any, tuple[int, ...]]) -> Any:
        """The name of the array that was asked for, or of the only one whose shape fits."""
        if self.variable is None:
            fitting = [
                name
                for name, shape in shapes.items()
                if len(shape) == self.ndim and (self.ndim > 2 or min(shape) > 1)
            ]
            largest = max(map(math.prod, shapes.values()), default=0)  # perhaps a flattened cube
            if len(fitting) == 1 and (self.ndim == 2 or math.prod(shapes[fitting[0]]) == largest):
                return fitting[0]
        elif (name := self.variable.lstrip("/")) in shapes:
            return name
        by_size = sorted(shapes.items(), key=lambda item: -math.prod(item[1]))
        listed = few(f"{name} {shape}" for name, shape in by_size) or "no array of numbers"
        hint = {2: " Name it with `variable` of `open_labels`.", 3: " Name it with `variable`."}
        if by_size and len(by_size[0][1]) == 2:
            hint[3] += " A table of bands by pixels must first be reshaped into a cube."
        raise InputError(
            f"{source} holds {listed}, and one array of {self.ndim} dimensions is needed."
            + hint.get(self.ndim, "")
        )

    def dims(
        self, source: str, shape: tuple[int, ...], n_bands: int | None = None, usual: bool = False
    ) -> tuple[str, ...]:
        """Name the axes of a bare array. If in doubt, `usual` chooses, and does not refuse."""
        if len(shape) not in (2, 3):
            raise InputError(f"{source} must have two or three axes, not the shape {shape}.")
        if len(shape) == 2:
            return DIMS[1:]
        first, middle, last = shape
        if self.band_axis:
            return _LAYOUTS[self.band_axis]
        if (first == n_bands) != (last == n_bands):
            return DIMS if first == n_bands else BANDS_LAST
        if first != middle == last:
            return DIMS
        if first == middle or last < min(first, middle):
            return BANDS_LAST
        if usual:  # rasterio's order only if it makes a much squarer image
            is_squarer = 2 * _elongation(middle, last) <= _elongation(first, middle)
            return DIMS if first < min(middle, last) and is_squarer else BANDS_LAST
        raise InputError(
            f"{source} has the shape {shape}. Say which of those are bands with "
            "`band_axis`: first, middle or last."
        )


@dataclass(frozen=True)
class Stored:
    """An array in a file."""

    read: Reader
    shape: tuple[int, ...]
    dtype: np.dtype
    block: tuple[int, ...] | None = None  # the least that can be read, if not any part

    def lazy(self, source: str, dims: tuple[Any, ...], *identity: object) -> xr.DataArray:
        """The array, read chunk by chunk. `dims` names its axes: y, x and at most one more."""
        names = [dim if dim in DIMS[1:] else "band" for dim in dims]
        sizes = dict(zip(names, self.shape, strict=True))
        least = dict(zip(names, self.block or (1,) * len(names), strict=True))
        shape, block = ([x.get(dim, 1) for dim in DIMS] for x in (sizes, least))
        in_cube_order = chunk_shape(source, shape, block, self.dtype.itemsize)
        chunks = tuple(in_cube_order[DIMS.index(dim)] for dim in names)
        data = lazy_array(source, self.read, self.shape, self.dtype, chunks, *identity)
        array = xr.DataArray(data, dims=dims)
        array.encoding[READER] = partial(_read_as_cube, self.read, names)
        return array


def _read_as_cube(read: Reader, dims: list[str], where: tuple[slice, ...]) -> Array:
    """Read these (band, y, x) from an array whose axes are in the order of `dims`."""
    block = read(tuple(where[DIMS.index(dim)] for dim in dims))
    block = block.transpose([dims.index(dim) for dim in DIMS if dim in dims])
    return block if "band" in dims else block[None]


def _needs_no_computing(array: xr.DataArray) -> bool:
    """Whether an array is in memory or straight from a file, in chunks or not."""
    if array.chunks is None:
        return True
    layers = array.data.dask.layers
    if array.data.name.startswith(("open_rasterio-", "open_dataset-")):
        return True
    first = (array.data.name, *[0] * array.ndim)
    is_listed = len(layers) == 1 and layers[array.data.name].is_materialized()
    return is_listed and isinstance(layers[array.data.name][first], np.ndarray)


def with_reader(array: xr.DataArray) -> xr.DataArray:
    """Note how to read a caller's array directly, unless it is computed or was opened before."""
    if {READER, STORED_DTYPE}.isdisjoint(array.encoding) and _needs_no_computing(array):
        array = array.copy(deep=False)
        read = partial(_read_loaded, array.variable.copy(deep=False))
        array.encoding[READER] = partial(_read_as_cube, read, list(map(str, array.dims)))
    return array


def _read_loaded(variable: xr.Variable, where: tuple[slice, ...]) -> Array:
    return np.asarray(variable[where].compute(scheduler=get_sync))


def _vector(arrays: Mapping[str, Stored], names: re.Pattern[str]) -> Array | None:
    """The values of the file's one vector with such a name; None if it has none, or several."""
    named = (x for name, x in arrays.items() if names.fullmatch(name.rpartition("/")[2]))
    if len(vectors := [x for x in named if math.prod(x.shape) in x.shape]) != 1:
        return None
    return vectors[0].read(tuple(slice(0, length) for length in vectors[0].shape)).ravel()


def describe_bands(cube: xr.DataArray, arrays: Mapping[str, Stored]) -> xr.DataArray:
    """Add the wavelengths and the bad-band list, where other arrays of the file are those."""
    for name, pattern, convert in (
        ("wavelength", WAVELENGTH_NAMES, nanometres),
        ("good", GOOD_BAND_NAMES, lambda flags: flags != 0),
    ):
        values = _vector(arrays, pattern)
        if values is not None and len(values) == cube.sizes.get("band"):
            cube.coords[name] = ("band", convert(values))
    return cube


def open_chosen(
    path: str, arrays: Mapping[str, Stored], wanted: Wanted, is_matlab: bool = False
) -> xr.DataArray:
    name = wanted.choose(path, {name: stored.shape for name, stored in arrays.items()})
    shape, wavelengths = arrays[name].shape, _vector(arrays, WAVELENGTH_NAMES)
    usual = is_matlab and 4 * shape[0] > min(shape[1:])
    dims = wanted.dims(path, shape, None if wavelengths is None else len(wavelengths), usual)
    cube = arrays[name].lazy(path, dims, file_stamp(path), name)
    return describe_bands(cube, arrays).rename(name)


def _read_npy(path: str, where: tuple[slice, ...]) -> Array:
    return np.array(np.load(local_copy(path), mmap_mode="r")[where])


def open_npy(path: str, wanted: Wanted) -> xr.DataArray:
    with reading(path):
        mapped = np.load(local_copy(path), mmap_mode="r")
    stored = Stored(partial(_read_npy, path), mapped.shape, mapped.dtype)
    return stored.lazy(path, wanted.dims(path, mapped.shape), file_stamp(path))


def _read_matlab(path: str, name: str, dtype: np.dtype, where: tuple[slice, ...]) -> Array:
    from scipy.io import loadmat

    with reading(path, OSError):
        values = loadmat(local_copy(path), variable_names=[name])[name]
        return np.asarray(values[where].astype(dtype, casting="same_kind", copy=False))


def open_matlab(path: str, wanted: Wanted) -> xr.DataArray:
    """Open a MATLAB file up to v7. The format has no chunks, so an array is read whole."""
    from scipy.io import matlab, whosmat

    with reading(path, OSError, matlab.MatReadError):
        entries = whosmat(local_copy(path))
    arrays = {}
    for name, shape, type_name in entries:
        if type_name in ("double", "single", "logical") or "int" in type_name:
            dtype = np.dtype("uint8" if type_name == "logical" else type_name)
            arrays[name] = Stored(partial(_read_matlab, path, name, dtype), shape, dtype, shape)
    return open_chosen(path, arrays, wanted, is_matlab=True)
