"""A kernel ridge classifier that also learns from unlabelled rows, as data that workers can use."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from qfl_dask.errors import InputError, require_positive
from qfl_dask.estimators.linear_head import MAX_TABLE_BYTES, fill_table
from qfl_dask.io.model_store import ModelData
from qfl_dask.io.spilling import SpilledTable
from qfl_dask.jobs.progress import progress_bar
from qfl_dask.jobs.scheduling import on_local_threads
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.calibration import fit_temperature, probabilities
from qfl_dask.kernels.kernel_ridge import FeatureMap, GaussianKernel, Ridge
from qfl_dask.kernels.packed_matrix import PackedMatrix
from qfl_dask.kernels.self_training import UNLABELLED, spread_labels
from qfl_dask.kernels.strata import balanced_sample, stratified_folds

MOST_LANDMARKS = 2048
MOST_SELF_TRAINED = 2048  # labels. With more, unlabelled rows add nothing

_COSTS, _SELF_TRAINING_COST = (3.0, 30.0), 3.0
_N_FOLDS, _ROWS_AT_A_TIME, _BATCHES_AT_A_TIME = 5, 1024, 8
# Self-training splits a class that fills the archive among the small ones. So it is not done if a
# class has this much more of the unlabelled rows than of the labels.
_MOST_EXCESS = 0.25
_UNTESTED_INVERSE_TEMPERATURE = 6.0  # with one label a class, when nothing can be held out


@dataclass(frozen=True, eq=False)
class RidgeHead:
    """A row's scores are weighted sums of its likeness to each landmark, plus `intercepts`."""

    classes: Array
    centre: Array  # (features,) float64
    gains: Array  # (features,) float64, which scale the centred row
    landmarks: Array  # (landmarks, features) float32, centred and scaled
    coefficients: Array  # (classes, landmarks) float32
    intercepts: Array  # (classes,) float64
    cost: float  # one over the ridge
    inverse_temperature: float
    n_unlabelled: int  # the rows without a label that it learned from

    @cached_property
    def _packed(self) -> tuple[GaussianKernel, PackedMatrix]:
        return GaussianKernel(self.landmarks), PackedMatrix.of(self.coefficients)

    def __getstate__(self) -> dict[str, Any]:
        """What is sent to workers: not the tables that were packed for this CPU."""
        return {name: value for name, value in vars(self).items() if name != "_packed"}

    def scores(self, rows: Array) -> Array:
        if rows.shape[1] != len(self.centre):
            raise InputError(f"Rows of {rows.shape[1]:,} features do not fit this classifier.")
        (kernel, weigh), scores = self._packed, np.empty((len(rows), len(self.classes)))
        for first in range(0, len(rows), _ROWS_AT_A_TIME):
            some = slice(first, first + _ROWS_AT_A_TIME)
            scaled = ((rows[some] - self.centre) * self.gains).clip(-1e6, 1e6).astype(np.float32)
            scores[some] = weigh.times(kernel(scaled)) + self.intercepts
        return scores

    def probabilities(self, rows: Array) -> Array:
        return probabilities(self.scores(rows), self.inverse_temperature)

    @cached_property
    def fingerprint(self) -> str:
        return self.to_data("").checksum()

    def summary(self) -> dict[str, Any]:
        fields = {"classes": self.classes.tolist(), "C": self.cost}
        fields |= {"inverse_temperature": self.inverse_temperature}
        return fields | {"landmarks": len(self.landmarks), "unlabelled_used": self.n_unlabelled}

    def to_data(self, usual_kernel: str) -> ModelData:
        names = "centre", "gains", "landmarks", "coefficients", "intercepts"
        return ModelData(self.summary(), {f"ridge_{name}": getattr(self, name) for name in names})

    @classmethod
    def _classes_in(cls, data: ModelData) -> Array:
        return data.classes(int, str)

    @classmethod
    def from_data(cls, data: ModelData, n_features: int) -> Self:
        classes, count = cls._classes_in(data), data.fields["landmarks"]
        for name in "C", "inverse_temperature", "landmarks":
            require_positive(name, data.fields[name])
        return cls(
            classes,
            data.array("ridge_centre", np.float64, n_features),
            data.array("ridge_gains", np.float64, n_features),
            data.array("ridge_landmarks", np.float32, count, n_features),
            data.array("ridge_coefficients", np.float32, len(classes), count),
            data.array("ridge_intercepts", np.float64, len(classes)),
            data.fields["C"],
            data.fields["inverse_temperature"],
            int(data.fields["unlabelled_used"]),
        )


class Solution(NamedTuple):
    weights: Array  # (features, classes)
    intercepts: Array
    cost: float
    inverse_temperature: float


class Equations(NamedTuple):
    gram: Array  # featuresᵀ · features, over all the labelled rows
    products: Array  # featuresᵀ · targets
    features: Array  # of the rows that are tested


def _in_batches(function: Callable[[Array], Any], indices: Array) -> list[Any]:
    batches = np.split(indices, range(_ROWS_AT_A_TIME, len(indices), _ROWS_AT_A_TIME))
    return on_local_threads([partial(function, batch) for batch in batches])


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """The labelled rows of a table and then any unlabelled ones, as the kernel sees them."""

    scaled: Callable[[Array], Array]  # the rows at some indices, about 1 from their mean
    feature_map: FeatureMap
    landmarks: Array  # their indices
    n_labelled: int
    n_unlabelled: int
    random: np.random.Generator

    def __len__(self) -> int:
        return self.n_labelled + self.n_unlabelled

    def _features(self, rows: Array) -> Array:
        return self.feature_map(self.scaled(rows))

    def all_features(self) -> Array:
        return np.vstack(_in_batches(self._features, np.arange(len(self))))

    def normal_equations(self, codes_of: Callable[[Array], Array], tested: Array) -> Equations:
        """Stream over the labelled rows, whose targets `codes_of` gives by index."""
        features = np.vstack(_in_batches(self._features, tested))

        def sums(rows: Array) -> Array:
            own = features[rows] if len(tested) == self.n_labelled else self._features(rows)
            return np.hstack([own.T @ own, own.T @ codes_of(rows)])

        step, rows = _ROWS_AT_A_TIME * _BATCHES_AT_A_TIME, np.arange(self.n_labelled)
        runs = np.split(rows, range(step, len(rows), step))
        totals = sum(sum(_in_batches(sums, run)) for run in runs)
        gram, products = np.hsplit(totals, [features.shape[1]])
        return Equations(gram, products, features)


def _supervised(rows: TrainingRows, targets: Array, cost: float | None) -> Solution:
    """Some of the rows, each left out, choose the cost and the temperature."""
    shares = np.bincount(targets) / len(targets)
    codes = (np.eye(len(shares)) - shares).astype(np.float32)
    tested = np.sort(rows.random.permutation(len(targets))[:MOST_LANDMARKS])
    gram, products, features = rows.normal_equations(lambda some: codes[targets[some]], tested)
    can_test = np.bincount(targets)[targets[tested]] > 1

    def solve(cost: float) -> tuple[float, Solution]:
        ridge = Ridge.of(gram, 1 / cost, features)
        weights, loss, sharpness = ridge.weights(products), -cost, _UNTESTED_INVERSE_TEMPERATURE
        if can_test.any():
            scores = ridge.left_out(features @ weights, codes[targets[tested]]) + shares
            loss, sharpness = fit_temperature(scores[can_test], targets[tested][can_test])
        return loss, Solution(weights, shares, cost, sharpness)

    fits = on_local_threads([partial(solve, x) for x in ([cost] if cost else _COSTS)])
    best: Solution = min(fits, key=lambda fit: fit[0])[1]
    return best


def _self_trained(features: Array, targets: Array, cost: float, seed: int) -> Solution:
    """Learn from all rows. Training again without a fold of the labels gives the temperature."""
    ridge, known = Ridge.of(features.T @ features, 1 / cost, features), targets != UNLABELLED
    folds = stratified_folds(targets[known], _N_FOLDS, np.random.default_rng(seed))
    hidden = [np.flatnonzero(known)[fold] for fold in folds]

    def spread(rows: Array) -> Array:
        given = targets.copy()
        given[rows] = UNLABELLED
        return spread_labels(features, ridge, given)

    whole, *others = on_local_threads([partial(spread, x) for x in (np.empty(0, int), *hidden)])
    shares, sharpness = whole.mean(axis=0), _UNTESTED_INVERSE_TEMPERATURE
    if hidden:
        each = zip(others, hidden, strict=True)
        scores = np.vstack([ridge.fitted(x - shares)[rows] + shares for x, rows in each])
        _, sharpness = fit_temperature(scores, targets[np.concatenate(hidden)])
    weights = ridge.weights(features.T @ (whole - shares))
    return Solution(weights, shares.astype(float), cost, sharpness)


@one_blas_thread
def fit_head(
    kind: type[RidgeHead],
    solve: Callable[[TrainingRows], Solution],
    table: Any,
    strata: Array,
    classes: Array,
    unlabelled: Array | None,
    seed: int,
) -> RidgeHead:
    """Scale the rows, draw landmarks from all `strata`, and make a head of what `solve` finds."""
    tables, random = [table], np.random.default_rng(seed)
    if unlabelled is not None and len(unlabelled) and len(strata) <= MOST_SELF_TRAINED:
        tables.append(unlabelled)
    n_unlabelled = sum(map(len, tables[1:]))
    spilled = SpilledTable((len(table) + n_unlabelled, table.shape[1]), MAX_TABLE_BYTES)
    with closing(spilled), progress_bar("Training"):
        origin = fill_table(spilled, tables, "linear")
        mapped, chosen = spilled.finished(), balanced_sample(strata, MOST_LANDMARKS, random)
        others = len(table) + random.permutation(n_unlabelled)[: MOST_LANDMARKS - len(chosen)]
        chosen = np.concatenate([chosen, np.sort(others)])
        landmarks = mapped[chosen]
        centre = landmarks.mean(axis=0)
        scale = np.float32(max(landmarks.var(axis=0).sum(), 1e-12) ** -0.5)
        feature_map = FeatureMap.of((landmarks - centre) * scale)

        def scaled(rows: Array) -> Array:
            return np.asarray((mapped[rows] - centre) * scale)

        found = solve(TrainingRows(scaled, feature_map, chosen, len(strata), n_unlabelled, random))
    gains = np.ones(len(centre)) if spilled.gains is None else spilled.gains.astype(float)
    unscaled = np.divide(centre, gains, out=np.zeros(len(centre)), where=gains > 0)
    return kind(
        classes,
        unscaled if origin is None else unscaled + origin,
        gains * scale,
        feature_map.kernel.landmarks,
        feature_map.coefficients(found.weights),
        found.intercepts,
        float(found.cost),
        found.inverse_temperature,
        n_unlabelled,
    )


def train_ridge_head(
    table: Any,
    targets: Array,
    classes: Array,
    unlabelled: Array | None = None,
    *,
    cost: float | None,
    seed: int,
) -> RidgeHead:
    """Train in this process on a NumPy or Dask table, and on any rows that have no label.

    `targets` are indices into `classes`. Time grows in step with the number of rows.
    """

    def solve(rows: TrainingRows) -> Solution:
        if not rows.n_unlabelled:
            return _supervised(rows, targets, cost)
        given = np.concatenate([targets, np.full(rows.n_unlabelled, UNLABELLED)])
        return _self_trained(rows.all_features(), given, cost or _SELF_TRAINING_COST, seed)

    alone = fit_head(RidgeHead, solve, table, targets, classes, None, seed)
    if unlabelled is None or not len(unlabelled) or len(targets) > MOST_SELF_TRAINED:
        return alone
    sizes = np.bincount(alone.scores(unlabelled).argmax(axis=1), minlength=len(classes))
    if np.max(sizes / len(unlabelled) - np.bincount(targets) / len(targets)) > _MOST_EXCESS:
        return alone
    return fit_head(RidgeHead, solve, table, targets, classes, unlabelled, seed)
