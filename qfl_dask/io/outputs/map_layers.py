"""Any map that a user may hand to a writer, as named layers of one form."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.classes import UNCLASSIFIED
from qfl_dask.io.rasters.array_files import Wanted
from qfl_dask.io.rasters.conventions import with_usual_names
from qfl_dask.io.rasters.values import STORED_NODATA, stored_dtype, with_marker
from qfl_dask.jobs.tiling import TILE_SIZE

Layers: TypeAlias = Mapping[str, xr.DataArray]  # lazy, with y and x last; "map" comes first


def _as_before_opening(plane: xr.DataArray) -> xr.DataArray:
    """A plane that `open_raster` shows with NaN for nodata, in its own type and with its marker."""
    marker = plane.encoding[STORED_NODATA]
    return with_marker(plane, plane.chunk().fillna(marker).data.astype(stored_dtype(plane)), marker)


def _with_legend(classes: xr.DataArray) -> xr.DataArray:
    """A map whose attributes list its `classes`. One from a file has those only in its legend."""
    names = {int(number): x for number, x in classes.attrs.get("class_names", {}).items()}
    classes = classes.assign_attrs(class_names=names)
    listed = (classes.attrs.get(key, ()) for key in ("flag_values", "class_names", "class_colours"))
    doubts = [number for number, name in names.items() if name == UNCLASSIFIED]
    if "classes" not in classes.attrs and (ids := {int(x) for some in listed for x in some}):
        classes.attrs["classes"] = sorted(ids - set(doubts))
        classes.attrs |= {UNCLASSIFIED: doubts[0]} if doubts else {}
    return classes


def _map_layer(classes: xr.DataArray) -> xr.DataArray:
    if classes.ndim != 2 + ("quantity" in getattr(classes, "dims", ())):
        raise InputError(f"A map has the dimensions ('y', 'x'), not the shape {classes.shape}.")
    if not isinstance(classes, xr.DataArray):
        classes = xr.DataArray(classes, dims=("y", "x"))
    if classes.dtype == bool:  # a comparison has kept the attributes of the map that it came from
        classes = classes.astype("uint8").drop_attrs(deep=False)
    if classes.dtype.kind == "f" and STORED_NODATA in classes.encoding:
        classes = _as_before_opening(classes)
    classes = _with_legend(classes)
    if classes.ndim == 2:
        classes = with_usual_names(classes, "The map", Wanted(2))
    classes = classes.transpose(..., "y", "x")
    return classes if classes.chunks else classes.chunk(TILE_SIZE)


def _other_layer(name: str, layer: xr.DataArray) -> xr.DataArray:
    if not name.isidentifier() or not {"y", "x"} <= set(layer.dims) or layer.ndim > 3:
        raise InputError(f"The layer {name!r} needs a plain name, and the map's y and x.")
    layer = layer.astype("uint8") if layer.dtype == bool else layer
    return layer.transpose(..., "y", "x").chunk()


def as_layers(result: xr.DataArray | xr.Dataset) -> Layers:
    """The layers of a map, or of a dataset that has one. Those of several bands name them."""
    given = (
        {str(k): x for k, x in result.items()}
        if isinstance(result, xr.Dataset)
        else {"map": result}
    )
    if "map" not in given:
        raise InputError(f"A map's dataset must hold 'map', and this has only {list(given)}.")
    layers = {"map": _map_layer(given.pop("map"))}
    layers |= {name: _other_layer(name, layer) for name, layer in given.items()}
    if "probability" in layers:
        names = layers["map"].attrs["class_names"]
        titles = [names.get(number, str(number)) for number in result["class"].values.tolist()]
        layers["probability"] = layers["probability"].assign_attrs(band_names=titles)
    for name, layer in layers.items():
        if "quantity" in layer.coords:  # whose attribute a selection has outdated
            titles = list(map(str, np.ravel(layer["quantity"])))
            layers[name] = layer.assign_attrs(band_names=titles)
    return layers
