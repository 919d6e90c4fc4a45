"""What CF, rioxarray and stackstac each call an array's axes, bands and georeference."""

import re
from collections.abc import Hashable
from contextlib import suppress

import numpy as np
import xarray as xr
from affine import Affine

from qfl_dask.errors import InputError
from qfl_dask.io.band_layouts import band_names, name_coordinate
from qfl_dask.io.rasters.array_files import Wanted
from qfl_dask.io.rasters.grids import GRID_MAPPING, crs_of, declared_transform
from qfl_dask.io.rasters.spectra import GOOD_BAND_NAMES, NO_NAME, WAVELENGTH_NAMES, nanometres

_AXES = {
    "y": re.compile(
        "yc?|lat(itude)?|northing|rows?|lines?|downtrack|height|projection_y_.*|degrees?_n.*", re.I
    ),
    "x": re.compile(
        "xc?|lon(gitude)?|easting|col(umn)?s?|samples?|crosstrack|width|projection_x_.*"
        "|degrees?_e.*",
        re.I,
    ),
}
_DEGREES = {"units": "degrees_"}
_BAND = re.compile(f"bands?|channels?|{WAVELENGTH_NAMES.pattern}", re.IGNORECASE)


def _axis_of(array: xr.DataArray, name: Hashable) -> str | None:
    """Whether a dimension is "y" or "x", by its CF attributes or else by its name."""
    attrs = array.coords.variables[name].attrs if name in array.coords else {}
    hints = [str(attrs.get(key, "")) for key in ("axis", "standard_name", "units")] + [str(name)]
    return next((axis for x in hints for axis, known in _AXES.items() if known.fullmatch(x)), None)


def long_dims(array: xr.DataArray) -> tuple[Hashable, ...]:
    """The dimensions, less those of length one, such as a time, that a cube has no room for."""
    spare = [dim for dim in array.dims if array.sizes[dim] == 1 and not _axis_of(array, dim)]
    return tuple(dim for dim in array.dims if dim not in spare[: max(array.ndim - 3, 0)])


def axis_names(array: xr.DataArray, source: str, wanted: Wanted) -> dict[Hashable, str]:
    """Which dimensions are y, x and the band."""
    axes = {dim: _axis_of(array, dim) or "band" for dim in long_dims(array)}
    if len(axes) > 3:
        raise InputError(
            f"{source} has the dimensions {dict(array.sizes)}, and a cube has three. In xarray, "
            f"take one step, as with .isel({next(iter(axes))}=0), or reduce along that dimension. "
            "Then pass the result, or save it with .to_netcdf()."
        )
    if sorted(axes.values()) in (["x", "y"], ["band", "x", "y"]):
        return axes
    if len(axes) == 3 and len(named := [x for x in axes if _BAND.fullmatch(str(x))]) == 1:
        others = iter("yx")
        return {dim: "band" if dim in named else next(others) for dim in axes}
    return dict(zip(axes, wanted.dims(source, tuple(array.sizes[x] for x in axes)), strict=True))


def _with_one_grid_mapping(array: xr.DataArray) -> xr.DataArray:
    """Rename the CRS's coordinate to `spatial_ref`, which rioxarray finds unaided."""
    name = array.rio.grid_mapping
    if name == GRID_MAPPING or name not in array.coords:
        return array
    array = array.drop_vars(GRID_MAPPING, errors="ignore").rename({name: GRID_MAPPING})
    array.attrs = {key: value for key, value in array.attrs.items() if key != "grid_mapping"}
    array.encoding = array.encoding | {"grid_mapping": GRID_MAPPING}
    return array


def _with_map_axes(array: xr.DataArray) -> xr.DataArray:
    """Take latitudes and longitudes as EPSG:4326, and turn kilometres into the CRS's metres."""
    coords = array.coords.variables
    if crs := crs_of(array):
        in_km = [x for x in "yx" if x in coords and coords[x].attrs.get("units") == "km"]
        if in_km and crs.linear_units == "metre":
            return array.assign_coords({axis: coords[axis].values * 1000.0 for axis in in_km})
        return array
    for axis in "yx":
        along = [x for name, x in coords.items() if x.dims == (axis,) and is_degrees(x, name)]
        if along and not (axis in coords and coords[axis].dtype.kind == "f"):
            array = array.assign_coords({axis: (axis, along[0].values, _DEGREES)})
    coords = array.coords.variables
    is_geographic = all(axis in coords and is_degrees(coords[axis], axis) for axis in "yx")
    return array.rio.write_crs(4326) if is_geographic else array


def is_degrees(coordinate: xr.DataArray | xr.Variable, name: Hashable) -> bool:
    """Whether a variable holds latitudes or longitudes, by its units or its name."""
    units = str(coordinate.attrs.get("units", "")).lower()
    return units.startswith(("degrees_", "degree_")) or str(name).lower().startswith(("lat", "lon"))


def _at_pixel_centres(array: xr.DataArray) -> xr.DataArray:
    """Move coordinates that the transform shows to be corners, as stackstac's are, to centres."""
    axes = {x: array.coords.variables[x].values for x in "xy" if x in array.xindexes}
    if len(axes) < 2 or axes["x"].dtype.kind not in "iuf":
        return array
    steps = {axis: np.diff(values[:2]) for axis, values in axes.items()}
    transform = declared_transform(array)
    # stackstac's CRS is a coordinate, which outlives the attributes.
    if is_stacked := "epsg" in array.coords and array["epsg"].ndim == 0:
        array = array.drop_vars("epsg").rio.write_crs(array.rio.crs or int(array["epsg"]))
        if transform is None and all(map(len, steps.values())):  # it snaps to whole pixels
            transform = Affine.scale(steps["x"][0], steps["y"][0])
    if transform is None or transform.b or transform.d or transform.is_degenerate:
        return array
    place = np.array(~transform @ (float(axes["x"][0]), float(axes["y"][0])))
    if np.abs(place - place.round()).max() > 0.01:
        return array
    sizes = {"x": transform.a, "y": transform.e}
    # The centres of pixels that were pooled in twos also lie on corners.
    is_native = all(np.allclose(steps[axis], sizes[axis], rtol=1e-3, atol=0) for axis in "xy")
    if not (is_native or is_stacked):
        return array
    centres = {axis: (axis, axes[axis] + sizes[axis] / 2) for axis in "xy"}
    placed: xr.DataArray = array.assign_coords(centres).rio.write_transform(transform)
    return placed


def _with_described_bands(array: xr.DataArray) -> xr.DataArray:
    """Name the bands as rioxarray lists them. It numbers them, which shows any new order."""
    names = array.attrs.get("long_name")
    if not isinstance(names, tuple) or "band" not in array.indexes or band_names(array):
        return array
    numbers = array["band"].values
    if numbers.dtype.kind != "i" or not 0 < numbers.min() <= numbers.max() <= len(names):
        return array
    chosen = [names[number - 1] for number in numbers]
    if any(NO_NAME.fullmatch(name or "") for name in chosen):
        return array
    return array.assign_coords(band_name=name_coordinate(chosen))


def _with_axes_renamed(array: xr.DataArray, names: dict[Hashable, str]) -> xr.DataArray:
    """A shallow copy with these dimensions renamed. Latitudes and longitudes stay in degrees."""
    if not names:
        return array.copy(deep=False)
    for dim in [dim for dim in names if dim in array.coords and is_degrees(array[dim], dim)]:
        array = array.assign_coords({dim: array[dim].assign_attrs(_DEGREES)})
    in_the_way = set(names.values()) & set(array.coords) - set(array.dims)
    return array.drop_vars(in_the_way).rename(names)


def with_usual_names(array: xr.DataArray, source: str, wanted: Wanted) -> xr.DataArray:
    """Dimensions named band, y and x; wavelengths in nanometres; and the CRS in its usual place."""
    axes, coords = axis_names(array, source, wanted), array.coords.variables
    band = tuple(dim for dim, axis in axes.items() if axis == "band")
    if spare := [dim for dim in array.dims if dim not in axes]:
        array = array.squeeze(spare, drop=True)
    array = _with_axes_renamed(array, {dim: axis for dim, axis in axes.items() if dim != axis})
    along = {str(name): x.values for name, x in coords.items() if band and x.dims == band}
    for name, values in along.items():
        if WAVELENGTH_NAMES.fullmatch(name):
            with suppress(TypeError, ValueError):  # stackstac has None for a band without one
                array.coords["wavelength"] = ("band", nanometres(list(map(float, values))))
        elif GOOD_BAND_NAMES.fullmatch(name):
            array.coords["good"] = ("band", values != 0)
    if properties := [name for name, x in coords.items() if not x.ndim and x.dtype == object]:
        array = array.drop_vars(properties, errors="ignore")  # which no store could hold
    array = _with_described_bands(array)
    return _at_pixel_centres(_with_map_axes(_with_one_grid_mapping(array)))
