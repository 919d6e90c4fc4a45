"""The default estimator for pixels: a rotation ensemble whose members are kernel machines."""

import uuid
from typing import Any, Self

import numpy as np
import numpy.typing as npt
from dask.task_spec import Task
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from qfl_dask.errors import MAX_CLASSES, MAX_SEED, InputError, require_integer, require_positive
from qfl_dask.estimators.kernel_members import TrainingRows, discriminant_member, kernel_member
from qfl_dask.estimators.regions import RegionRows
from qfl_dask.estimators.resampling import canonical_order, checked_weights
from qfl_dask.estimators.stacking import stack_members
from qfl_dask.estimators.views import SPECTRUM, Population, views_of
from qfl_dask.jobs.blocks import Constant
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.calibration import softmax

# Each member's share of the variance for each group of features.
_VIEWS: dict[str, dict[str, float]] = {
    "all": {
        SPECTRUM: 3,
        "fine": 0.7,
        "middle": 0.5,
        "coarse": 0.3,
        "contrast": 1,
        "middle texture": 1.5,
    },
    SPECTRUM: {SPECTRUM: 1},
    "surroundings": {"middle": 0.3, "coarse": 1},
    "texture": {"middle texture": 0.5, "coarse texture": 1},
    "mixture": {"mixture": 1},
}
FLOATS = (np.float64, np.float32)
_ROWS_AT_A_TIME = 8192


class KernelEnsemble(BaseEstimator):  # type: ignore[misc]
    """What the kernel classifier and regressor share: their parameters, and checks of input."""

    def validate(self) -> None:
        """Refuse any parameter that is out of range."""
        require_integer("n_components", self.n_components, 1, 1000)
        if self.n_landmarks is not None:
            require_integer("n_landmarks", self.n_landmarks, 2, 4000)
        require_integer("random_state", self.random_state, 0, MAX_SEED)

    def settings(self) -> dict[str, Any]:
        """Its parameters but `groups`, as JSON values."""
        return {k: np.asarray(x).tolist() for k, x in self.get_params().items() if k != "groups"}

    def _checked(
        self, table: Array, sample_weight: npt.ArrayLike | None, regions: npt.ArrayLike | None
    ) -> tuple[Array, Array]:
        """The group of each of a table's columns, and the weight of each of its rows."""
        groups = (
            np.full(table.shape[1], SPECTRUM) if self.groups is None else np.array(self.groups, str)
        )
        if groups.shape != table.shape[1:]:
            raise InputError(f"`groups` must name the group of each of {table.shape[1]} columns.")
        if regions is not None and np.shape(regions) != table.shape[:1]:
            raise InputError(f"`regions` must name the region of each of {len(table):,} rows.")
        weights = np.ones(len(table)) if sample_weight is None else sample_weight
        return groups, checked_weights(weights, len(table))

    def _parts(self, X: npt.ArrayLike) -> list[Array]:
        """The table, as (features, rows) for some rows at a time."""
        check_is_fitted(self)
        table = validate_data(self, X, dtype=FLOATS, reset=False)
        return np.split(table.T, range(_ROWS_AT_A_TIME, len(table), _ROWS_AT_A_TIME), axis=1)


class KernelRotationEnsemble(ClassifierMixin, KernelEnsemble):  # type: ignore[misc]
    """Kernel machines, each on its own rotation of some groups of features, and one discriminant.

    Each member is tested on regions that it was not trained on. Those tests set the members'
    weights and calibrate the probabilities, so nothing needs tuning.

    Parameters
    ----------
    groups : the name of each column's group. None is "spectrum" for all. The default kinds of
        feature make "spectrum", "fine", "middle", "coarse", "contrast", "middle texture",
        "coarse texture" and "mixture". A group of any other name gets a member of its own.
    n_components : the principal components that each rotation keeps.
    n_landmarks : the points that each member measures distances to. None is from 60 to 480, by the
        number and size of the regions. Time grows in proportion.
    ridge : how far a member may miss a lone label, for the sake of a smoother fit.
    random_state : the seed.

    Attributes
    ----------
    classes_ : the classes, sorted.
    weights_ : by the name of each member, its share of the vote.
    """

    def __init__(
        self,
        *,
        groups: npt.ArrayLike | None = None,
        n_components: int = 18,
        n_landmarks: int | None = None,
        ridge: float = 0.1,
        random_state: int = 0,
    ) -> None:
        self.groups = groups
        self.n_components = n_components
        self.n_landmarks = n_landmarks
        self.ridge = ridge
        self.random_state = random_state

    def validate(self) -> None:
        """Refuse any parameter that is out of range."""
        super().validate()
        require_positive("ridge", self.ridge)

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
        """Train the members, as parallel tasks.

        Parameters
        ----------
        sample_weight : how much each row counts. One of weight 0 is left out.
        regions : the polygon of each row. Rows of one region are held out together, and count as
            little more than one. By default only equal rows share a region.
        unlabelled : a sample of the rows that will be classified. It sets the columns' scales, and
            shows how common each class is. By default that is `X`.
        """
        self.validate()
        table, labels = validate_data(self, X, y, dtype=FLOATS)
        check_classification_targets(labels)
        groups, weights = self._checked(table, sample_weight, regions)
        rows = np.flatnonzero(weights)
        self.classes_, targets = np.unique(labels[rows], return_inverse=True)
        require_integer("the number of classes", len(self.classes_), 1, MAX_CLASSES)
        if regions is None:
            order, numbers = canonical_order(table[rows], targets)
            rows, targets = rows[order], targets[order]
        else:
            numbers = np.asarray(regions)[rows]
        used = RegionRows.of(targets, numbers, weights[rows], self.random_state)
        if unlabelled is None:
            unlabelled = table[rows]
        else:
            unlabelled = validate_data(self, unlabelled, dtype=FLOATS, reset=False)
        table = table[rows[used.rows]]
        population = Population.of(np.asarray(unlabelled), table, used.targets)
        self._train(TrainingRows(population.centred(table), used, population), groups)
        return self

    def _train(self, rows: TrainingRows, groups: Array) -> None:
        views, shared = views_of(groups, _VIEWS), Constant.of(f"training-{uuid.uuid4().hex}", rows)
        linear = views.get(SPECTRUM) or next(iter(views.values()))
        scales = [rows.population.scales(groups, view) for view in (*views.values(), linear)]
        sizes = self.n_components, self.n_landmarks or rows.labels.n_landmarks
        tasks = [
            Task(None, kernel_member, shared.ref(), x, *sizes, self.ridge, [self.random_state, i])
            for i, x in enumerate(scales[:-1])
        ]
        tasks.append(Task(None, discriminant_member, shared.ref(), scales[-1]))
        members = compute_tasks(tasks, [shared], "Training members")
        # Where the spectrum is in a view, it speaks louder than its share of the variance.
        spatial_shares = [
            (1 - view.get(SPECTRUM, 0) / sum(view.values())) ** 2
            for view in (*views.values(), linear)
        ]
        self.committee_, weights = stack_members(rows, members, np.array(spatial_shares))
        self.weights_ = dict(zip([*views, "discriminant"], weights.round(3).tolist(), strict=True))

    def predict_members(self, X: npt.ArrayLike) -> Array:
        """(samples, members): the class that each member in use would choose alone."""
        choices = [np.argmax(self.committee_.member_scores([x]), axis=1) for x in self._parts(X)]
        return np.asarray(self.classes_[np.hstack(choices).T])

    def predict_proba(self, X: npt.ArrayLike) -> Array:
        """(samples, classes), calibrated on the regions that were held out."""
        logits = np.hstack([self.committee_.logits([part]) for part in self._parts(X)])
        return softmax(logits.astype(float), 0).T

    def predict(self, X: npt.ArrayLike) -> Array:
        """The likeliest class."""
        winners = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[winners])
