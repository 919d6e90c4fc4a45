"""What every kernel ridge head is trained from: scaled rows, landmarks, and regressions on them."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from qfl_dask.estimators.linear_head import MAX_TABLE_BYTES, fill_table
from qfl_dask.estimators.ridge_head import RidgeHead
from qfl_dask.io.spilling import SpilledTable
from qfl_dask.jobs.progress import progress_bar
from qfl_dask.jobs.scheduling import on_local_threads
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.cells import cell_means
from qfl_dask.kernels.kernel_ridge import (
    FeatureMap,
    GaussianKernel,
    Ridge,
    exact_regression,
)
from qfl_dask.kernels.strata import balanced_sample

MOST_EXACT = 2048  # labelled rows that are each a landmark, if there are no others
MOST_LANDMARKS = 1024  # with more rows. As cell means, they beat twice as many single rows
MOST_SELF_TRAINED = 2048  # labels. With more, unlabelled rows add nothing

_FEWEST_LANDMARKS, _LANDMARKS_A_LABEL = 512, 3
_ROWS_A_CELL = 16  # at most, that are averaged
_ROWS_AT_A_TIME, _BATCHES_AT_A_TIME = 512, 16


class Solution(NamedTuple):
    """The parts of a `RidgeHead` that are solved for."""

    coefficients: Array  # (landmarks, classes)
    intercepts: Array
    cost: float
    inverse_temperature: float = 1.0


class Regression(NamedTuple):
    """A ridge regression at one cost."""

    cost: float
    coefficients: Array  # (landmarks, targets)
    left_out: Array  # (tested rows, targets): each row's scores from a regression without it


def _in_batches(function: Callable[[Array], Any], indices: Array) -> list[Any]:
    batches = np.split(indices, range(_ROWS_AT_A_TIME, len(indices), _ROWS_AT_A_TIME))
    return on_local_threads([partial(function, batch) for batch in batches])


def _at_each(costs: Sequence[float], solve: Callable[[float], Regression]) -> list[Regression]:
    return on_local_threads([partial(solve, cost) for cost in costs])


def exact_regressions(points: Array, targets: Array, costs: Sequence[float]) -> list[Regression]:
    """For each cost, the regression that has all the points as landmarks, and tests them all."""
    kernel = GaussianKernel(points)
    matrix = np.vstack(_in_batches(lambda rows: kernel(points[rows]), np.arange(len(points))))
    return _at_each(costs, lambda x: Regression(x, *exact_regression(matrix, 1 / x, targets)))


@dataclass(frozen=True, eq=False)
class ScaledRows:
    """The labelled rows of a table and then any unlabelled ones, as the kernel sees them."""

    scaled: Callable[[Array], Array]  # the rows at some indices, about 1 from their mean
    landmarks: Array
    seeds: Array  # the row that each landmark began from
    tested: Array  # the labelled rows that are left out in turn, to calibrate
    n_labelled: int
    n_unlabelled: int

    def __len__(self) -> int:
        return self.n_labelled + self.n_unlabelled

    @cached_property
    def feature_map(self) -> FeatureMap:
        return FeatureMap.of(self.landmarks)

    def _features(self, rows: Array) -> Array:
        feature_map = self.feature_map  # before threads ask for it
        return np.vstack(_in_batches(lambda some: feature_map(self.scaled(some)), rows))

    def on_all_rows(self, cost: float) -> Ridge:
        """The regression on the labelled and the unlabelled rows, ready for any targets."""
        return threaded_ridge(self._features(np.arange(len(self))), cost)

    def coefficients(self, ridge: Ridge, targets: Array) -> Array:
        """(landmarks, targets), of the regression that `on_all_rows` gave."""
        return self.feature_map.coefficients(ridge.weights(targets))

    def regressions(
        self, targets_of: Callable[[Array], Array], costs: Sequence[float]
    ) -> list[Regression]:
        """For each cost, the regression on the labelled rows, whose targets are given by index."""
        labelled = np.arange(self.n_labelled)
        if np.array_equal(self.seeds, labelled) and not self.n_unlabelled:
            return exact_regressions(self.landmarks, targets_of(labelled), costs)
        features, targets = self._features(self.tested), targets_of(self.tested)
        gram, products = _gram(features), features.T @ targets
        others, step = np.delete(labelled, self.tested), _ROWS_AT_A_TIME * _BATCHES_AT_A_TIME
        for first in range(0, len(others), step):  # in runs, so that memory stays bounded
            run = others[first : first + step]
            more = self._features(run)
            gram += _gram(more)
            products += more.T @ targets_of(run)

        def solve(cost: float) -> Regression:
            ridge = Ridge.of(gram, 1 / cost, features)
            weights = ridge.solved(products)
            left_out = ridge.left_out(features @ weights, targets)
            return Regression(cost, self.feature_map.coefficients(weights), left_out)

        return _at_each(costs, solve)


def _gram(features: Array) -> Array:
    parts = np.array_split(features, -(-len(features) // (2 * _ROWS_AT_A_TIME)))
    return np.asarray(sum(on_local_threads([partial(np.matmul, x.T, x) for x in parts])))


def threaded_ridge(features: Array, cost: float) -> Ridge:
    """The regression on these (rows, features), ready for any targets."""
    return Ridge.of(_gram(features), 1 / cost, features)


def _seeds(strata: Array, n_unlabelled: int, random: np.random.Generator) -> Array:
    """The rows that landmarks begin from. Each stratum has some, as have the unlabelled rows."""
    n_rows = len(strata) + n_unlabelled
    if n_rows <= (MOST_LANDMARKS if n_unlabelled else MOST_EXACT):
        return np.arange(n_rows)
    count = min(_FEWEST_LANDMARKS + _LANDMARKS_A_LABEL * len(strata), MOST_LANDMARKS)
    quota = max(count * len(strata) // n_rows, min(strata.max() + 1, count))
    labelled = balanced_sample(strata, quota, random)
    others = random.permutation(n_unlabelled)[: count - len(labelled)]
    return np.concatenate([labelled, len(strata) + np.sort(others)])


def _landmarks(
    scaled: Callable[[Array], Array], seeds: Array, strata: Array, random: np.random.Generator
) -> Array:
    """Each seed, moved to the mean of the rows of its stratum that are nearest to it."""
    landmarks = scaled(seeds)
    if len(seeds) == len(strata):
        return landmarks

    shuffled = random.permutation(len(strata))

    def move(stratum: int) -> None:
        is_own = strata[seeds] == stratum
        members = shuffled[strata[shuffled] == stratum][: _ROWS_A_CELL * is_own.sum()]
        landmarks[is_own] = cell_means(scaled(np.sort(members)), landmarks[is_own])

    on_local_threads([partial(move, stratum) for stratum in np.unique(strata[seeds])])
    return landmarks


@one_blas_thread
def fit_head(
    kind: type[RidgeHead],
    solve: Callable[[ScaledRows], Solution],
    table: Any,
    strata: Array,
    classes: Array,
    unlabelled: Array | None,
    seed: int,
) -> RidgeHead:
    """Scale the rows, place landmarks in all `strata`, and make a head of what `solve` finds."""
    tables, random = [table], np.random.default_rng(seed)
    if unlabelled is not None and len(unlabelled) and len(strata) <= MOST_SELF_TRAINED:
        tables.append(unlabelled)
    n_unlabelled = sum(map(len, tables[1:]))
    spilled = SpilledTable((len(table) + n_unlabelled, table.shape[1]), MAX_TABLE_BYTES)
    with closing(spilled), progress_bar("Training"):
        origin = fill_table(spilled, tables, "linear")
        mapped, seeds = spilled.finished(), _seeds(strata, n_unlabelled, random)
        sample = mapped[seeds]
        centre = sample.mean(axis=0)
        scale = np.float32(max(sample.var(axis=0).sum(), 1e-12) ** -0.5)

        def scaled(rows: Array) -> Array:
            return np.asarray((mapped[rows] - centre) * scale)

        all_strata = np.concatenate([strata, np.full(n_unlabelled, -1)])
        landmarks = _landmarks(scaled, seeds, all_strata, random)
        tested = np.sort(random.permutation(len(strata))[:MOST_EXACT])
        found = solve(ScaledRows(scaled, landmarks, seeds, tested, len(strata), n_unlabelled))
    gains = np.ones(len(centre)) if spilled.gains is None else spilled.gains.astype(float)
    unscaled = np.divide(centre, gains, out=np.zeros(len(centre)), where=gains > 0)
    return kind(
        classes,
        unscaled if origin is None else unscaled + origin,
        gains * scale,
        landmarks,
        np.ascontiguousarray(found.coefficients.T, np.float32),
        found.intercepts,
        float(found.cost),
        found.inverse_temperature,
        n_unlabelled,
    )
