"""The default estimator for amounts: a rotation ensemble of kernel ridge regressions."""

from typing import NamedTuple, Self

import numpy as np
import numpy.typing as npt
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import validate_data

from qfl_dask.errors import InputError
from qfl_dask.estimators.blending import Blend, Roots, blend_weights, with_roots
from qfl_dask.estimators.ensembles import FLOATS, KernelEnsemble, trained_members
from qfl_dask.estimators.kernel_members import Member, TrainingRows, ridge_member
from qfl_dask.estimators.regions import MIXED, MOST_LANDMARKS, RegionRows
from qfl_dask.estimators.views import SPECTRUM, Shares, views_of
from qfl_dask.io.model_store import ModelData
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.amounts import Bounds, fit_margins

_VIEWS: dict[str, Shares] = {
    "all": {"bands": 2, SPECTRUM: 1, "fine": 1, "middle": 0.5, "mixture": 0.5},
    "bands": {"bands": 1},
    SPECTRUM: {SPECTRUM: 1},
    "neighbours": {SPECTRUM: 1, "fine": 1},
    "surroundings": {
        SPECTRUM: 1,
        "middle": 1,
        "coarse": 0.5,
        "contrast": 1,
        "mixture": 1,
        "middle texture": 0.5,
        "coarse texture": 0.2,
    },
}
# In these views, a member weighs each feature by this power of its correlation with the amounts.
_FOCUS = {"all": 1, "bands": 2}
_RIDGES, _LINEAR_RIDGES = [0.01, 0.1, 0.3], [0.001, 0.01, 0.1, 1, 10]
_RIDGE_A_ROW = 0.002  # many noisy rows may need more, but few cannot show that they do
_LINEAR_COMPONENTS = 2  # in multiples of `n_components`


class Interval(NamedTuple):
    lower: Array
    upper: Array


def _correlations(rows: TrainingRows) -> Array:
    """For each feature, the root of the share of the truth's variance that it explains."""
    weights = rows.labels.weights
    table = rows.table - np.average(rows.table, axis=0, weights=weights)
    explained = np.square(table.T * weights @ rows.truth).sum(axis=1)
    totals = (weights @ table**2) * np.sum(weights @ rows.truth**2)
    return np.asarray(np.sqrt(explained / np.where(totals > 0, totals, 1)))


def _focused(scales: Array, deviations: Array, gains: Array) -> Array:
    """A view's scales, with more of the same total variance for the features of higher gain."""
    variances = (scales * deviations) ** 2
    total = variances @ gains**2
    return np.asarray(scales * gains * np.sqrt(variances.sum() / total)) if total else scales


class KernelRotationRegressor(MultiOutputMixin, RegressorMixin, KernelEnsemble):  # type: ignore[misc]
    """Kernel ridge regressions, each on its own rotation of some features, and a linear one.

    Each member is tested on regions that it was not trained on. Those tests set its ridge and its
    weight, and calibrate a 90% interval. Estimates keep to the bounds that the labels show: they
    are not negative if no label is, and several fractions sum to 1, or to 100, if the labels do.

    Parameters
    ----------
    groups : the name of each column's group, as for `KernelRotationEnsemble`, or "bands".
    n_components : the principal components that each rotation keeps.
    n_landmarks : the points that each member measures distances to. None is one for each label,
        up to 480. Time grows in proportion.
    random_state : the seed.

    Attributes
    ----------
    weights_ : by the name of each member, its share of the estimate.
    bounds_ : the `low` and `high` limit of each amount, and the `whole` that fractions sum to.
    """

    _members_attribute = "blend_"

    def __init__(
        self,
        *,
        groups: npt.ArrayLike | None = None,
        n_components: int = 30,
        n_landmarks: int | None = None,
        random_state: int = 0,
    ) -> None:
        self.groups = groups
        self.n_components = n_components
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    @one_blas_thread
    def fit(
        self,
        X: npt.ArrayLike,
        y: npt.ArrayLike,
        sample_weight: npt.ArrayLike | None = None,
        *,
        regions: npt.ArrayLike | None = None,
        unlabelled: npt.ArrayLike | None = None,
    ) -> Self:
        """Train the members on one amount or several, as parallel tasks.

        Parameters
        ----------
        sample_weight : how much each row counts. One of weight 0 is left out.
        regions : the polygon or patch of each row. Rows of one region are held out together. By
            default only equal rows share a region.
        unlabelled : a sample of the rows that will be predicted, which sets the columns' scales.
            By default that is `X`.
        """
        self.validate()
        table, given = validate_data(self, X, y, dtype=FLOATS, multi_output=True, y_numeric=True)
        groups = self._column_groups()
        weights = self._row_weights(len(table), sample_weight, regions)
        self.amount_shape_, kept = given.shape[1:], weights > 0
        table, weights = table[kept], weights[kept]
        amounts = np.asarray(given, float).reshape(len(given), -1)[kept]
        bounds = Bounds.of(amounts)
        self.bounds_ = bounds._asdict()
        if regions is None:  # then neither the rows' order matters, nor how a weight is given
            both = np.hstack([table, amounts])
            _, firsts, copies = np.unique(both, return_index=True, return_inverse=True, axis=0)
            table, amounts, weights = table[firsts], amounts[firsts], np.bincount(copies, weights)
        numbers = np.arange(len(table)) if regions is None else np.asarray(regions)[kept]
        if len(np.unique(numbers)) < 2:
            raise InputError("An interval takes two regions or more, and this is 1 sample.")
        used = RegionRows.of_amounts(amounts, numbers, weights, self.random_state)
        self._train(table, amounts[used.rows], used, unlabelled, groups, bounds)
        return self

    def _members(self, rows: TrainingRows, groups: Array) -> dict[str, Member]:
        views, labels, population = views_of(groups, _VIEWS), rows.labels, rows.population
        scales = {name: population.scales(groups, view) for name, view in views.items()}
        correlations = _correlations(rows)
        for name in (name for name in _FOCUS if name in views):
            gains = correlations ** _FOCUS[name]
            scales[f"{name}, focused"] = _focused(scales[name], population.deviations, gains)
        n_measured = np.where(labels.region_classes == MIXED, labels.region_sizes, 1).sum()
        count = self.n_landmarks or int(np.clip(n_measured, labels.n_landmarks, MOST_LANDMARKS))
        ridges = [*_RIDGES, labels.weights.sum() * _RIDGE_A_ROW]
        jobs = {name: (own, self.n_components, count, ridges) for name, own in scales.items()}
        widest = next(iter(scales.values()))  # "all", unless the table has none of its groups
        jobs["linear"] = widest, _LINEAR_COMPONENTS * self.n_components, 0, _LINEAR_RIDGES
        calls = [(ridge_member, *x, [self.random_state, i]) for i, x in enumerate(jobs.values())]
        return dict(zip(jobs, trained_members(rows, calls), strict=True))

    def _train(
        self,
        table: Array,
        amounts: Array,
        labels: RegionRows,
        unlabelled: npt.ArrayLike | None,
        groups: Array,
        bounds: Bounds,
    ) -> None:
        targets = np.hstack([amounts, np.sqrt(amounts[:, with_roots(bounds)])])
        means, deviations = np.average(targets, axis=0, weights=labels.weights), targets.std(axis=0)
        units = np.ones(len(means)) if bounds.whole else np.where(deviations > 0, deviations, 1)
        rows = self._training_rows(table, labels, (targets - means) / units, unlabelled)
        members = self._members(rows, groups)
        scores = np.array([member.held_out_scores for member in members.values()])
        n_regions = len(labels.region_sizes)
        counts = labels.weights * n_regions / labels.weights.sum()
        weights = blend_weights(scores, rows.truth, counts)
        blended = (means + np.tensordot(weights, scores, 1) * units).T
        roots = Roots.fit(blended, amounts.T, with_roots(bounds), counts)
        held_out = bounds.nearest(roots.merged(blended))
        tests = zip(np.abs(held_out - amounts.T), bounds.room(held_out), strict=True)
        margins = np.array([fit_margins(*test, labels.weights, n_regions) for test in tests])
        kept = [x.model for x, weight in zip(members.values(), weights, strict=True) if weight]
        in_units = np.outer(weights[weights > 0], units)
        self.blend_ = Blend(rows.population.centre, kept, in_units, means, roots, margins, bounds)
        shares = (weights / weights.sum()).round(3).tolist()
        self.weights_ = dict(zip(members, shares, strict=True))

    def members_data(self) -> ModelData:
        return ModelData({"members": self.weights_}, {}) | self.blend_.to_data()

    def read_members(self, data: ModelData) -> Self:
        self.weights_ = {str(name): float(x) for name, x in data.fields["members"].items()}
        self.blend_ = Blend.from_data(data, self.n_features_in_, Bounds(**self.bounds_))
        return self

    def _amounts(self, X: npt.ArrayLike) -> Array:
        """The estimates and the ends of their intervals, each in the shape that `fit` was given."""
        found = np.concatenate([self.blend_.scores([part]) for part in self._parts(X)], axis=2)
        return np.asarray(found.swapaxes(1, 2).reshape(3, -1, *self.amount_shape_))

    def predict(self, X: npt.ArrayLike) -> Array:
        """(samples,) or (samples, quantities)."""
        return np.asarray(self._amounts(X)[0])

    def predict_interval(self, X: npt.ArrayLike) -> Interval:
        """The `lower` and `upper` ends of intervals that hold nine in ten true amounts."""
        return Interval(*self._amounts(X)[1:])
