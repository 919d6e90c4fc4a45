"""A fitted estimator across a raster, tile by tile: from planes to scores and novelty."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.base import tokenize

from qfl_dask.estimators.blending import Blend
from qfl_dask.estimators.stacking import Committee
from qfl_dask.features.cube import Cube, joined
from qfl_dask.features.stack import FeatureStack, mixed
from qfl_dask.jobs.blocks import Blocks, Constant
from qfl_dask.jobs.runner import stages_of
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.amounts import Bounds
from qfl_dask.kernels.forest import Forest
from qfl_dask.kernels.predictor import Predictor, count_votes
from qfl_dask.pixels.novelty import PixelNovelty
from qfl_dask.pixels.table import (
    is_foldable,
    is_kernel_ensemble,
    is_kernel_regressor,
    novelty_columns,
)
from qfl_dask.pixels.targets import Amounts, Target

_VALUES_AT_A_TIME, _ROWS_AT_A_TIME = 1 << 22, 32


def class_probabilities(estimator: Any, table: Array) -> Array:
    """(rows, classes) from any classifier. One with no `predict_proba` gives ones and zeros."""
    if hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.predict_proba(table))
    return np.asarray(estimator.predict(table)[:, None] == estimator.classes_, np.float32)


def amounts_within(bounds: Bounds, estimator: Any, table: Array) -> Array:
    """(rows, quantities) from any regressor."""
    return bounds.nearest(np.reshape(estimator.predict(table), (len(table), -1)).T).T


def _flat(planes: Array) -> Array:
    return planes.reshape(len(planes), -1)


@dataclass(frozen=True, eq=False)
class KernelVoter:
    """The members of a kernel ensemble, without scikit-learn around them."""

    committee: Committee | Blend
    stack: FeatureStack

    def __call__(self, valid: Array, planes: list[Array], out: Array) -> None:
        parts = self.stack.parts(list(map(_flat, planes)))
        out[:] = self.committee.scores(parts).reshape(out.shape)


@dataclass(frozen=True, eq=False)
class ForestVoter:
    """A folded forest, which reads the planes where they lie."""

    forest: Forest

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor.of(self.forest)

    def __call__(self, valid: Array, planes: list[Array], out: Array) -> None:
        bands, *spatial = planes
        extras = [np.concatenate(spatial)] if len(spatial) > 1 else spatial
        votes = count_votes(self._predictor, len(out), bands, *extras)
        np.divide(votes, np.float32(len(self.forest.roots)), out=out)


@dataclass(frozen=True, eq=False)
class TableVoter:
    """Any scikit-learn estimator, which is given the features of some valid pixels at a time."""

    scores: Callable[[Array], Array]  # (rows, scores) from (rows, features)
    stack: FeatureStack

    @one_blas_thread
    def __call__(self, valid: Array, planes: list[Array], out: Array) -> None:
        (ys, xs), step = np.nonzero(valid), max(_VALUES_AT_A_TIME // len(self.stack.names), 1)
        for first in range(0, len(ys), step):
            y, x = ys[first : first + step], xs[first : first + step]
            table = mixed(self.stack.mixing, *(some[:, y, x] for some in planes)).T
            out[:, y, x] = self.scores(np.ascontiguousarray(table)).T


Voter: TypeAlias = KernelVoter | ForestVoter | TableVoter


def voter_for(fitted: Any, stack: FeatureStack, target: Target | None = None) -> Voter:
    """What applies a fitted estimator to a tile.

    It is called with the valid pixels, the stack's planes, and the (score, y, x) array to fill.
    """
    if is_kernel_ensemble(fitted):
        return KernelVoter(fitted.committee_, stack)
    if is_kernel_regressor(fitted):
        return KernelVoter(fitted.blend_, stack)
    if is_foldable(fitted):
        return ForestVoter(fitted.forest_)
    if isinstance(target, Amounts):
        return TableVoter(partial(amounts_within, target.bounds, fitted), stack)
    return TableVoter(partial(class_probabilities, fitted), stack)


@dataclass(frozen=True, eq=False)
class TileMapper:
    """All that a worker needs of a model to turn a tile's planes into scores and novelty."""

    voter: Voter
    stack: FeatureStack
    novelty: PixelNovelty | None
    n_scores: int

    @property
    def columns(self) -> Array | slice:
        """The indices of the features that the estimator and the novelty read."""
        if not isinstance(self.voter, KernelVoter):
            return slice(None)
        of_members = [member.columns for member in self.voter.committee.members]
        return np.concatenate([novelty_columns(self.stack), *of_members])

    @cached_property
    def _novelty_planes(self) -> list[tuple[int, slice]]:
        return self.stack.planes_of(novelty_columns(self.stack))

    def _measure_novelty(self, nodata: float | None, planes: list[Array], out: Array) -> None:
        assert self.novelty is not None
        broad = self.stack.broad_planes(planes)
        if broad is None:
            kind = self.novelty.scale.bands
            broad = kind.of_levels(kind.levels(planes[0], nodata), (slice(None), slice(None)))
        spatial = [_flat(planes[number][some]) for number, some in self._novelty_planes]
        out[:] = self.novelty.measure(_flat(broad), spatial).reshape(out.shape)

    def __call__(self, nodata: float | None, *planes: Array) -> Array:
        """float32 (score, y, x) with NaN at nodata, and then a plane of novelty if it has that."""
        valid = self.stack.valid_pixels(nodata, planes)
        out = np.empty((self.n_scores + bool(self.novelty), *valid.shape), np.float32)
        # A few rows at a time stay in the cache. The other voters cut up a tile themselves.
        step = _ROWS_AT_A_TIME if isinstance(self.voter, KernelVoter) else len(valid)
        for rows in (slice(top, top + step) for top in range(0, len(valid), step)):
            if valid[rows].any():
                own = [some[:, rows] for some in planes]
                with np.errstate(all="ignore"):  # at nodata
                    self.voter(valid[rows], own, out[: self.n_scores, rows])
                    if self.novelty:
                        self._measure_novelty(nodata, own, out[-1, rows])
        if not valid.all():
            np.copyto(out, np.nan, where=~valid)
        return out


def _map_tile(mapper: TileMapper, is_checked: object, *arguments: Any) -> Array:
    return mapper(*arguments)


def map_cube(cube: Cube, check: Blocks, mapper: TileMapper, model: str) -> da.Array:
    """The mapper's result for every tile, lazily. `model` is the model's fingerprint."""
    planes = mapper.stack.tile_planes(cube, mapper.columns)
    if cube.is_one_batch and not stages_of(*(needed for some in planes for needed in some.needs)):
        # Outside a stage, the check shares its tiles with the map, and none is read twice.
        check = Blocks(check.name, check.shape, check.task_for, check.needs)
    shared = Constant.of(f"pixel-model-{model}", mapper)
    results = joined(_map_tile, planes, shared.ref(), check.ref(0), cube.nodata)
    results = replace(results, needs=[shared, check, *results.needs])
    name = f"probabilities-{tokenize(model, cube.token, check.name)}"
    return cube.lazy(name, results, mapper.n_scores + bool(mapper.novelty), np.float32)
