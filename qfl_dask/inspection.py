"""Describing a raster, images, vectors, a store or a model."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

import qfl_dask as qfl
from qfl_dask.errors import InputError
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.band_layouts import band_names
from qfl_dask.io.classes import NO_CLASS
from qfl_dask.io.images.array_collection import ArrayCollection, image_coordinate
from qfl_dask.io.images.file_collection import FileCollection
from qfl_dask.io.images.opening import as_collection
from qfl_dask.io.outputs.staging import staged
from qfl_dask.io.rasters.folders import is_raster
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.manifests import is_series_manifest
from qfl_dask.io.rasters.opening import open_stored
from qfl_dask.io.rasters.raster_lists import as_texts, open_rasters
from qfl_dask.io.rasters.series import Series, series_of
from qfl_dask.io.rasters.spectra import FILL_BORDER
from qfl_dask.io.rasters.values import as_stored, nodata_of, stored_dtype
from qfl_dask.io.stores import read_small, record_of
from qfl_dask.io.tables import is_table
from qfl_dask.io.vector_files import describe_vectors, holds_vectors
from qfl_dask.kernels import Array
from qfl_dask.locations import PathLike, locate, suffix_of
from qfl_dask.pixels.bands import good_bands
from qfl_dask.pixels.series import clear_shares
from qfl_dask.reports.delivery import json_output, require_suffix
from qfl_dask.reports.views import thinned

_LISTED_FORMATS, _MOST_CLASSES = 5, 100
_WITH_CODEBOOK = ("codebook", "features", "scene model")


def _label_counts(labels: Array) -> dict[str, Any]:
    counts = Counter(map(str, labels))
    unlabelled = counts.pop(NO_CLASS, 0)
    classes = dict(sorted(counts.items()))
    return {"images": len(labels), "unlabelled": unlabelled, "classes": classes}


def _images(path: str | list[str]) -> dict[str, Any]:
    images = as_collection(path)
    if isinstance(images, FileCollection):
        formats = [(h.height, h.width, *h.format[:2]) for h in images.headers()]
    else:
        assert isinstance(images, ArrayCollection)
        pixel = images.array.sizes["band"], images.array.dtype.name
        formats = [(y1 - y0, x1 - x0, *pixel) for y0, y1, x0, x1 in images.boxes.tolist()]
    counts = Counter(formats).most_common()
    found = dict(zip(("height", "width", "bands", "dtype"), counts[0][0], strict=True))
    if others := counts[1:]:
        listed = {"{}×{}×{} {}".format(*shape): n for shape, n in others[:_LISTED_FORMATS]}
        rest = sum(n for _, n in others[_LISTED_FORMATS:])
        found["other_shapes"] = listed | ({"more": rest} if rest else {})
    return {"kind": "images"} | found | _label_counts(images.labels)


def _dates(series: Series) -> dict[str, Any]:
    dates, shares = list(map(str, series.dates)), clear_shares(series)
    clear = {date: round(share, 4) for date, share in zip(dates, shares, strict=True)}
    return {"kind": "series", "dates": dates, "clear": clear}


def _raster(cube: xr.DataArray) -> dict[str, Any]:
    if series := series_of(cube):
        return _raster(series.like) | _dates(series)
    cube = as_stored(cube)
    bands, height, width = cube.shape
    found = {"kind": "raster", "height": height, "width": width, "bands": bands}
    found["dtype"] = stored_dtype(cube).name
    found["crs"] = cube.rio.crs.to_string() if cube.rio.crs else None
    if (nodata := nodata_of(cube)) is not None:
        found["nodata"] = "NaN" if np.isnan(nodata) else float(nodata)
    if FILL_BORDER in cube.attrs:
        found[FILL_BORDER] = cube.attrs[FILL_BORDER]
    if grid := Grid.of(cube):
        found["transform"] = list(map(float, grid.transform[:6]))
        found["pixel_size"] = [math.hypot(*step) for step in grid.transform.column_vectors[:2]]
    if "wavelength" in cube.coords:
        found["wavelength_range"] = [float(cube.wavelength.min()), float(cube.wavelength.max())]
    if names := band_names(cube):
        found["band_names"] = names
    if len(bad := np.flatnonzero(~good_bands(cube))):
        found["bad_bands"] = (bad + 1).tolist()
    if legend := cube.attrs.get("class_names"):
        found["class_names"] = {str(number): name for number, name in sorted(legend.items())}
    return found


def _describe(paths: list[str], reading: dict[str, Any]) -> dict[str, Any]:
    is_manifest = len(paths) == 1 and is_table(paths[0]) and is_series_manifest(paths[0])
    if reading.get("stack") or reading.get("dates") is not None or is_manifest:
        return _raster(open_rasters(paths, **reading).only())
    if len(paths) > 1:
        return _images(paths)
    store = locate(path := paths[0])
    record = record_of(store)
    stored = {name: record.get(name) for name in ("kind", "format")}
    if record.get("kind") in ("features", "images") and record.get("complete"):
        problems = read_small(store, "problem").get("problem", np.array([]))
        if missing := problems[problems != ""].tolist():
            stored["missing"] = missing
    match record.get("kind"):
        case "images":
            return _images(path) | stored
        case "features":
            labels = image_coordinate(qfl.open_features(store), "label")
            return stored | qfl.load(path).summary() | _label_counts(labels)
        case "codebook" | "scene model" | "pixel model":
            return stored | qfl.load(path).summary()
    try:
        return _raster(open_rasters(path, **reading).only()) if is_raster(store) else _images(path)
    except InputError:
        if is_table(path) or not suffix_of(path) or not holds_vectors(path):
            raise
    return {"kind": "vectors", "layers": describe_vectors(path)}


def _as_png(paths: list[str], reading: dict[str, Any], found: dict[str, Any]) -> bytes:
    from qfl_dask.reports import pictures

    if found["kind"] in _WITH_CODEBOOK:
        return pictures.filters(qfl.load(paths[0])).rendered("png")
    if found["kind"] not in ("raster", "series"):
        raise InputError(f"{paths[0]} holds {found['kind']}. Only rasters and codebooks are drawn.")
    cube = open_stored(open_rasters(paths, **reading).only())
    is_map = len(cube) == 1 and ("class_names" in found or cube.dtype == np.uint8)
    is_map = is_map and len(np.unique(thinned(cube))) <= _MOST_CLASSES
    return (pictures.maps(cube) if is_map else pictures.imagery(cube)).rendered("png")


@guards_inputs("json_file", "picture")
def info(
    paths: "PathLike | Sequence[PathLike]",
    *,
    json_file: "PathLike | None" = None,
    picture: "PathLike | None" = None,
    overwrite: bool = False,
    **reading: Any,
) -> dict[str, Any]:
    """Describe a raster, images, vectors, a store or a model. The key "kind" says which it is.

    Parameters
    ----------
    json_file : also write the description to this JSON file.
    picture : also draw a raster, a map or a codebook into this PNG file.
    overwrite : replace those files if they exist.
    reading : for a raster, arguments of `open_rasters`, such as `stack` or `bands`.
    """
    if not (names := as_texts(paths)):
        raise InputError("Name at least one path to describe.")
    with json_output(None if json_file is None else str(json_file), overwrite) as save:
        found = _describe(names, reading)
        if picture is not None:
            require_suffix(str(picture), ".png", "`picture`")
            with staged(picture, None, overwrite) as file:
                file.write_bytes(_as_png(names, reading, found))
        save(found)
    return found
