"""A trained pixel model: what it stores, and how it maps a cube tile by tile."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import require_positive
from qfl_dask.features.cube import Scene, valid_pixels
from qfl_dask.features.kinds import FeatureKind
from qfl_dask.features.profile import MorphologicalProfile  # noqa: F401 (a kind that models name)
from qfl_dask.features.scales import EdgeAwareScales  # noqa: F401 (and another)
from qfl_dask.io.classes import map_of
from qfl_dask.io.model_store import ModelData, read_model
from qfl_dask.io.stores import reading
from qfl_dask.jobs.graphs import array_of, constant
from qfl_dask.jobs.passes import in_tiles
from qfl_dask.jobs.tiling import Tile
from qfl_dask.kernels import Array
from qfl_dask.kernels.forest import Forest
from qfl_dask.kernels.predictor import Predictor, count_votes
from qfl_dask.locations import Location
from qfl_dask.pixels.bands import Bands
from qfl_dask.pixels.settings import EnsembleSettings
from qfl_dask.pixels.table import SpatialPlanes


@dataclass(frozen=True, eq=False)
class PixelModel:
    bands: Bands
    kinds: list[FeatureKind]
    forest: Forest
    classes: Array  # int64, ascending
    names: dict[int, str]  # of the classes that have one
    settings: EnsembleSettings
    weights: list[float]  # of the groups of features

    def to_data(self) -> ModelData:
        fields = {
            "bands": self.bands.to_json(),
            "classes": self.classes.tolist(),
            "class_names": {str(number): name for number, name in self.names.items()},
            "settings": self.settings.to_json(),
            "weights": self.weights,
        }
        data = ModelData(fields, self.forest._asdict())
        for number, kind in enumerate(self.kinds):
            data |= kind.to_data(f"kind{number}")
        return data

    @classmethod
    def read(cls, path: Location) -> "PixelModel":
        data = read_model(path, "pixel model")
        with reading(path):
            classes, weights = data.classes(int), data.fields["weights"]
            for weight in weights:
                require_positive("a weight", weight)
            names = {int(k): name for k, name in data.fields.get("class_names", {}).items()}
            if not all(number in classes and type(x) is str for number, x in names.items()):
                raise ValueError("its class names are not those of its classes")
            sizes = {name: len(array) for name, array in data.arrays.items()}
            forest = Forest(
                data.array("centre", np.float64, sizes["centre"]),
                data.array("term_starts", np.int32, sizes["term_starts"]),
                data.array("term_planes", np.int32, sizes["term_planes"]),
                data.array("term_weights", np.float32, sizes["term_planes"]),
                data.array("roots", np.int32, sizes["roots"]),
                data.array("components", np.int32, sizes["components"]),
                data.array("thresholds", np.float32, sizes["components"]),
                data.array("children", np.int32, sizes["components"], 2),
            )
            forest.validate(len(classes))
            bands = Bands.from_json(data.fields["bands"])
            n_kinds = sum(name.startswith("kind") for name in data.fields)
            kinds = [FeatureKind.from_data(data, f"kind{number}") for number in range(n_kinds)]
            counts = [kind.n_planes(len(bands.used)) for kind in kinds]
            if None not in counts and len(bands.used) + sum(filter(None, counts)) != len(
                forest.centre
            ):
                raise ValueError("its trees do not read the planes that its kinds of feature make")
            settings = EnsembleSettings(**data.fields["settings"])
            return cls(bands, kinds, forest, classes, names, settings, weights)

    def summary(self) -> dict[str, Any]:
        return {
            "bands": self.bands.layout.count,
            "bands_used": len(self.bands.used),
            "values": asdict(self.bands.values),
            "classes": self.classes.tolist(),
            "class_names": {str(number): name for number, name in self.names.items()},
            "kinds": [type(kind).__name__ for kind in self.kinds],
            "weights": self.weights,
            "settings": self.settings.to_json(),
        }

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor.of(self.forest)

    def _shares(self, nodata: float | None, block: Array, *spatial: Array) -> Array:
        valid = valid_pixels(block, nodata)
        if not valid.any():
            return np.full((len(self.classes), *valid.shape), np.nan, np.float32)
        for planes in spatial:
            valid &= valid_pixels(planes, None)
        extras = [np.concatenate(spatial)] if len(spatial) > 1 else spatial
        votes = count_votes(self._predictor, len(self.classes), block, *extras)
        return votes / np.where(valid, np.float32(len(self.forest.roots)), np.nan)

    def classify(self, cube: xr.DataArray, min_confidence: float | None = None) -> xr.Dataset:
        cube = self.bands.read_alike(cube)
        scene = Scene.of(cube, self.bands.places_in(cube))
        scene = replace(scene, data=in_tiles(scene.data))
        spatial = SpatialPlanes.of(scene, self.kinds, self.bands.check_values(scene))
        model, needed = constant(f"pixel-model-{self.to_data().checksum()}", self)

        def task(tile: Tile) -> Task:
            planes = (task_for(tile) for task_for in (spatial.scene.read, *spatial.tasks))
            return Task(None, PixelModel._shares, model, scene.nodata, *planes)

        data = array_of(
            f"shares-{tokenize(needed.name, scene.token)}",
            scene.tiling.tasks(task),
            ((len(self.classes),), *scene.tiling.chunks),
            np.float32,
            [needed, spatial.scene.data, *spatial.needs],
        )
        shares = xr.DataArray(data, _grid(cube) | {"class": self.classes}, ("class", "y", "x"))
        return map_of(shares, self.names, min_confidence)


def _grid(cube: xr.DataArray) -> dict[Any, Any]:
    if cube.rio.crs:  # which may be only an attribute
        cube = cube.rio.write_crs(cube.rio.crs)
    return {name: x.variable for name, x in cube.coords.items() if "band" not in x.dims}
