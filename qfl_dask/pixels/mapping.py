"""A fitted estimator across a raster, tile by tile: from planes to class probabilities."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import Task
from scipy import sparse

from qfl_dask.features.cube import Cube, TilePlanes
from qfl_dask.features.stack import FeatureStack, all_valid, mixed
from qfl_dask.jobs.blocks import Constant, Stage
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.jobs.tiling import Tile
from qfl_dask.kernels import Array
from qfl_dask.kernels.forest import Forest
from qfl_dask.kernels.predictor import Predictor, count_votes

_VALUES_AT_A_TIME, _ROWS_AT_A_TIME = 1 << 22, 32


def class_probabilities(estimator: Any, table: Array) -> Array:
    """(rows, classes) from any classifier. One with no `predict_proba` gives ones and zeros."""
    if hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.predict_proba(table))
    return np.asarray(estimator.predict(table)[:, None] == estimator.classes_, np.float32)


@dataclass(frozen=True, eq=False)
class ForestVoter:
    """The fast path: a folded forest reads the planes where they lie."""

    forest: Forest
    n_classes: int

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor.of(self.forest)

    def __call__(self, valid: Array, bands: Array, *spatial: Array) -> Array:
        votes = np.empty((self.n_classes, *valid.shape), np.uint16)
        # The kernel takes two arrays. More are joined a few rows at a time, to spare the memory.
        step = _ROWS_AT_A_TIME if len(spatial) > 1 else len(valid)
        for top in range(0, len(valid), step):
            own, *others = (planes[:, top : top + step] for planes in (bands, *spatial))
            extras = [np.concatenate(others)] if len(others) > 1 else others
            votes[:, top : top + step] = count_votes(self._predictor, self.n_classes, own, *extras)
        return votes / np.where(valid, np.float32(len(self.forest.roots)), np.nan)


@dataclass(frozen=True, eq=False)
class TableVoter:
    """Any scikit-learn classifier, which is given the features of some valid pixels at a time."""

    estimator: Any
    mixing: sparse.csr_array
    n_classes: int

    @one_blas_thread
    def __call__(self, valid: Array, *planes: Array) -> Array:
        found = np.full((self.n_classes, *valid.shape), np.nan, np.float32)
        (ys, xs), step = np.nonzero(valid), max(_VALUES_AT_A_TIME // self.mixing.shape[0], 1)
        for first in range(0, len(ys), step):
            y, x = ys[first : first + step], xs[first : first + step]
            table = mixed(self.mixing, *(some[:, y, x] for some in planes)).T
            found[:, y, x] = class_probabilities(self.estimator, np.ascontiguousarray(table)).T
        return found


def _tile_probabilities(
    voter: ForestVoter | TableVoter, is_checked: object, nodata: float | None, *planes: Array
) -> Array:
    if (valid := all_valid(nodata, planes[0], planes[1:])).any():
        return voter(valid, *planes)
    return np.full((voter.n_classes, *valid.shape), np.nan, np.float32)


def map_probabilities(
    cube: Cube, check: Stage, stack: FeatureStack, voter: ForestVoter | TableVoter, model: str
) -> da.Array:
    """Lazy float32 (class, y, x), with NaN at nodata. `model` is the model's fingerprint."""
    planes, shared = stack.tile_planes(cube), Constant.of(f"pixel-model-{model}", voter)

    def task(tile: Tile) -> Task:
        tasks = (some.task_for(tile) for some in planes)
        return Task(None, _tile_probabilities, shared.ref(), check.ref(0), cube.nodata, *tasks)

    needs = [shared, check, *(needed for some in planes for needed in some.needs)]
    name = f"probabilities-{tokenize(model, cube.token)}"
    return cube.lazy(name, TilePlanes(task, needs), voter.n_classes, np.float32)
