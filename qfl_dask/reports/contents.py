"""What qfl sees at a path, as JSON."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr

from qfl_dask.io.band_layouts import band_names
from qfl_dask.io.classes import NO_CLASS
from qfl_dask.io.images.array_collection import ArrayCollection, image_coordinate
from qfl_dask.io.images.file_collection import FileCollection
from qfl_dask.io.images.opening import as_collection
from qfl_dask.io.labels.vector_files import describe_vectors
from qfl_dask.io.locations import locate, suffix_of
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.opening import VECTOR_SUFFIXES, is_raster
from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.io.stores import read_small, record_of
from qfl_dask.kernels import Array
from qfl_dask.pixels.bands import good_bands
from qfl_dask.pixels.model import PixelModel
from qfl_dask.scenes.codebook import Codebook
from qfl_dask.scenes.descriptors import open_features, read_codebook
from qfl_dask.scenes.model import SceneModel

_LISTED_FORMATS = 5


def _label_counts(labels: Array) -> dict[str, Any]:
    counts = Counter(map(str, labels))
    unlabelled = counts.pop(NO_CLASS, 0)
    return {
        "images": len(labels),
        "unlabelled": unlabelled,
        "classes": dict(sorted(counts.items())),
    }


def _codebook(codebook: Codebook) -> dict[str, Any]:
    return {
        "bands": codebook.bands,
        "values": asdict(codebook.value_range),
        "features": codebook.n_features,
        "settings": codebook.settings.to_json(),
    }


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


def _raster(cube: xr.DataArray) -> dict[str, Any]:
    bands, height, width = cube.shape
    found = {"kind": "raster", "height": height, "width": width, "bands": bands}
    found |= {"dtype": cube.dtype.name, "crs": cube.rio.crs.to_string() if cube.rio.crs else None}
    if (nodata := nodata_of(cube)) is not None:
        found["nodata"] = "NaN" if np.isnan(nodata) else float(nodata)
    if grid := Grid.of(cube):
        found["transform"] = list(map(float, grid.transform[:6]))
    if "wavelength" in cube.coords:
        found["wavelength_range"] = [float(cube.wavelength.min()), float(cube.wavelength.max())]
    if names := band_names(cube):
        found["band_names"] = names
    if len(bad := np.flatnonzero(~good_bands(cube))):
        found["bad_bands"] = (bad + 1).tolist()
    if legend := cube.attrs.get("class_names"):
        found["class_names"] = {str(number): name for number, name in legend.items()}
    return found


def _pixel_model(model: PixelModel) -> dict[str, Any]:
    return {
        "bands": model.bands.layout.count,
        "bands_used": len(model.bands.used),
        "values": asdict(model.bands.values),
        "classes": model.classes.tolist(),
        "class_names": {str(number): name for number, name in model.names.items()},
        "kinds": [type(kind).__name__ for kind in model.kinds],
        "weights": model.weights,
        "settings": model.settings.to_json(),
    }


def contents(
    paths: list[str], open_raster: Callable[[], xr.DataArray], is_stack: bool
) -> dict[str, Any]:
    if len(paths) > 1 or is_stack:
        return _raster(open_raster()) if is_stack else _images(paths)
    store = locate(path := paths[0])
    record = record_of(store)
    stored = {name: record.get(name) for name in ("kind", "format")}
    if record.get("kind") in ("features", "images") and record.get("complete"):
        problems = read_small(store, "problem").get("problem", np.array([]))
        stored |= {"missing": listed} if (listed := problems[problems != ""].tolist()) else {}
    match record.get("kind"):
        case "images":
            return _images(path) | stored
        case "codebook":
            return stored | _codebook(read_codebook(store))
        case "features":
            labels = image_coordinate(open_features(store), "label")
            return stored | _codebook(read_codebook(store)) | _label_counts(labels)
        case "scene model":
            model = SceneModel.read(store)
            return stored | _codebook(model.codebook) | model.head.to_data().fields
        case "pixel model":
            return stored | _pixel_model(PixelModel.read(store))
    if suffix_of(path) in set(VECTOR_SUFFIXES) - {".json"}:
        return {"kind": "vectors", "layers": describe_vectors(path)}
    return _raster(open_raster()) if is_raster(store) else _images(path)
