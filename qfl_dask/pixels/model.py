"""A trained pixel model: what it stores, and how it maps a cube tile by tile."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.delayed import delayed
from dask.task_spec import Task, TaskRef

from qfl_dask.blocks.graphs import array_of
from qfl_dask.blocks.tiling import Tile
from qfl_dask.errors import require_integer
from qfl_dask.io.model_store import ModelData, read_model
from qfl_dask.io.stores import reading
from qfl_dask.kernels import Array
from qfl_dask.kernels.forest import Forest, Predictor, count_votes, member_choices
from qfl_dask.pixels.bands import Bands
from qfl_dask.pixels.features import SpatialPlanes
from qfl_dask.pixels.kinds import FeatureKind
from qfl_dask.pixels.profile import MorphologicalProfile  # noqa: F401 (a kind that models name)
from qfl_dask.pixels.scene import Scene, valid_pixels
from qfl_dask.pixels.settings import EnsembleSettings


def _map_encoding(classes: Array) -> tuple[np.dtype, int]:
    """The smallest dtype for the classes and a nodata value: 0, unless that is a class."""
    for name in "uint8", "uint16", "int16", "int32", "int64":
        limits = np.iinfo(name)
        if limits.min <= classes[0] and classes[-1] < limits.max:
            break
    return np.dtype(name), limits.max if 0 in classes else 0


@dataclass(frozen=True, eq=False)
class PixelModel:
    bands: Bands
    kinds: list[FeatureKind]
    forest: Forest
    classes: Array  # int64, ascending
    settings: EnsembleSettings
    weights: list[float]  # of the kinds

    def to_data(self) -> ModelData:
        fields = {
            "bands": self.bands.to_json(),
            "classes": self.classes.tolist(),
            "settings": self.settings.to_json(),
            "weights": self.weights,
        }
        data = ModelData(fields, self.forest._asdict())
        for number, kind in enumerate(self.kinds):
            data |= kind.to_data(f"kind{number}")
        return data

    @classmethod
    def read(cls, path: Path) -> "PixelModel":
        data = read_model(path, "pixel model")
        with reading(path):
            classes, weights = data.fields["classes"], data.fields["weights"]
            for value in classes:
                require_integer("a class", value, -(2**63) + 1, 2**63 - 2)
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
            return cls(
                Bands.from_json(data.fields["bands"]),
                [FeatureKind.from_data(data, f"kind{number}") for number in range(len(weights))],
                forest,
                np.array(classes, np.int64),
                EnsembleSettings(**data.fields["settings"]),
                weights,
            )

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor.of(self.forest)

    def _votes(self, nodata: float | None, block: Array, *spatial: Array) -> tuple[Array, Array]:
        """(y, x, classes), and where the pixels are valid."""
        valid = valid_pixels(block, nodata)
        if not valid.any():
            return np.zeros((*valid.shape, len(self.classes)), np.uint16), valid
        for planes in spatial:
            valid &= valid_pixels(planes, None)
        flat = [planes.reshape(len(planes), -1) for planes in (block, *spatial)]
        extras = [np.concatenate(flat[1:])] if len(spatial) > 1 else flat[1:]
        votes = count_votes(member_choices(self._predictor, flat[0], *extras), len(self.classes))
        return votes.reshape(*valid.shape, -1), valid

    def _classes_of(self, *inputs: Any) -> Array:
        votes, valid = self._votes(*inputs)
        dtype, nodata = _map_encoding(self.classes)
        return np.where(valid, self.classes[votes.argmax(axis=2)], nodata).astype(dtype)

    def _shares_of(self, *inputs: Any) -> Array:
        votes, valid = self._votes(*inputs)
        return np.where(
            valid, np.moveaxis(votes, 2, 0) / np.float32(len(self.forest.roots)), np.nan
        )

    def _map(
        self, cube: xr.DataArray, method: Callable[..., Array], leading: Any, dtype: Any
    ) -> da.Array:
        self.bands.require_match(cube)
        scene = replace(Scene.of(cube), bands=np.array(self.bands.used))
        spatial = SpatialPlanes.of(scene, self.kinds, self.bands.check_values(scene))
        model = delayed(self, name=f"pixel-model-{self.to_data().checksum()}", traverse=False)

        def task(tile: Tile) -> Task:
            planes = (task_for(tile) for task_for in (spatial.scene.read, *spatial.tasks))
            return Task(None, method, TaskRef(model.key), scene.nodata, *planes)

        name = f"map-{tokenize(model.key, scene.token, method.__name__)}"
        chunks, needs = (
            (*leading, *scene.tiling.chunks),
            [model, spatial.scene.data, *spatial.needs],
        )
        return array_of(name, scene.tiling.tasks(task), chunks, dtype, needs)

    def predict(self, cube: xr.DataArray) -> xr.DataArray:
        dtype, nodata = _map_encoding(self.classes)
        data = self._map(cube, PixelModel._classes_of, (), dtype)
        attrs = {"nodata": nodata, "classes": self.classes.tolist()}
        return xr.DataArray(data, _grid(cube), ("y", "x"), "map", attrs)

    def probabilities(self, cube: xr.DataArray) -> xr.DataArray:
        data = self._map(cube, PixelModel._shares_of, [(len(self.classes),)], np.float32)
        coords = _grid(cube) | {"class": self.classes}
        return xr.DataArray(data, coords, ("class", "y", "x"), "probability")


def _grid(cube: xr.DataArray) -> dict[Any, Any]:
    if cube.rio.crs:  # which may be only an attribute
        cube = cube.rio.write_crs(cube.rio.crs)
    return {name: x.variable for name, x in cube.coords.items() if "band" not in x.dims}
