"""What qfl sees at a path, as JSON."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from qfl_dask.io.images.array_collection import ArrayCollection, image_coordinate
from qfl_dask.io.images.file_collection import FileCollection
from qfl_dask.io.images.listing import UNLABELLED
from qfl_dask.io.images.opening import as_collection
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.opening import is_raster, nodata_of
from qfl_dask.io.stores import FORMAT_VERSION, kind_of
from qfl_dask.kernels import Array
from qfl_dask.pixels.model import PixelModel
from qfl_dask.scenes.codebook import Codebook
from qfl_dask.scenes.descriptors import open_features, read_codebook
from qfl_dask.scenes.model import SceneModel

_LISTED_FORMATS = 5


def _label_counts(labels: Array) -> dict[str, Any]:
    counts = Counter(map(str, labels))
    unlabelled = counts.pop(UNLABELLED, 0)
    return {
        "images": len(labels),
        "unlabelled": unlabelled,
        "classes": dict(sorted(counts.items())),
    }


def _codebook(codebook: Codebook) -> dict[str, Any]:
    return {
        "format": FORMAT_VERSION,
        "bands": codebook.bands,
        "values": asdict(codebook.value_range),
        "features": codebook.settings.n_features,
        "settings": codebook.settings.to_json(),
    }


def _images(path: str) -> dict[str, Any]:
    images = as_collection(path)
    if isinstance(images, FileCollection):
        formats = [(h.height, h.width, h.bands, h.dtype) for h in images.headers()]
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
    return found


def _pixel_model(model: PixelModel) -> dict[str, Any]:
    return {
        "format": FORMAT_VERSION,
        "bands": model.bands.count,
        "bands_used": len(model.bands.used),
        "values": asdict(model.bands.values),
        "classes": model.classes.tolist(),
        "kinds": [type(kind).__name__ for kind in model.kinds],
        "weights": model.weights,
        "settings": model.settings.to_json(),
    }


def contents(path: str, open_raster: Callable[[str], xr.DataArray]) -> dict[str, Any]:
    store = Path(path)
    match kind := kind_of(store):
        case "codebook":
            return {"kind": kind} | _codebook(read_codebook(store))
        case "features":
            labels = image_coordinate(open_features(store), "label")
            return {"kind": kind} | _codebook(read_codebook(store)) | _label_counts(labels)
        case "scene model":
            model = SceneModel.read(store)
            return {"kind": kind} | _codebook(model.codebook) | model.head.to_data().fields
        case "pixel model":
            return {"kind": kind} | _pixel_model(PixelModel.read(store))
    return _raster(open_raster(path)) if is_raster(store) else _images(path)
