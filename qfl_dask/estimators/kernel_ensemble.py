"""The default estimator for pixels: a rotation ensemble whose members are kernel machines."""

from typing import Self

import numpy as np
import numpy.typing as npt
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from qfl_dask.errors import MAX_CLASSES, require_integer, require_positive
from qfl_dask.estimators.ensembles import FLOATS, Call, KernelEnsemble, trained_members
from qfl_dask.estimators.kernel_members import TrainingRows, discriminant_member, ridge_member
from qfl_dask.estimators.regions import RegionRows
from qfl_dask.estimators.resampling import canonical_order
from qfl_dask.estimators.stacking import Committee, stack_members
from qfl_dask.estimators.views import SPECTRUM, Shares, views_of
from qfl_dask.io.model_store import ModelData
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.calibration import softmax

# Each member's share of the variance for each group of features.
_VIEWS: dict[str, Shares] = {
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

    _members_attribute = "committee_"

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
        groups = self._column_groups()
        weights = self._row_weights(len(table), sample_weight, regions)
        rows = np.flatnonzero(weights)
        self.classes_, targets = np.unique(labels[rows], return_inverse=True)
        require_integer("the number of classes", len(self.classes_), 1, MAX_CLASSES)
        if regions is None:
            order, numbers = canonical_order(table[rows], targets)
            rows, targets = rows[order], targets[order]
        else:
            numbers = np.asarray(regions)[rows]
        used = RegionRows.of(targets, numbers, weights[rows], self.random_state)
        truth = np.eye(used.n_classes)[used.targets] - 1 / used.n_classes
        self._train(self._training_rows(table[rows], used, truth, unlabelled), groups)
        return self

    def _train(self, rows: TrainingRows, groups: Array) -> None:
        views = views_of(groups, _VIEWS)
        linear = views.get(SPECTRUM) or next(iter(views.values()))
        settings = self.n_components, self.n_landmarks or rows.labels.n_landmarks, [self.ridge]
        calls: list[Call] = [
            (ridge_member, rows.population.scales(groups, view), *settings, [self.random_state, i])
            for i, view in enumerate(views.values())
        ]
        calls.append((discriminant_member, rows.population.scales(groups, linear)))
        members = trained_members(rows, calls)
        # Squared, since the spectrum sways a view's scores more than its share of the variance.
        spatial_shares = [
            (1 - view.get(SPECTRUM, 0) / sum(view.values())) ** 2
            for view in (*views.values(), linear)
        ]
        self.committee_, weights = stack_members(rows, members, np.array(spatial_shares))
        self.weights_ = dict(zip([*views, "discriminant"], weights.round(3).tolist(), strict=True))

    def members_data(self) -> ModelData:
        return ModelData({"members": self.weights_}, {}) | self.committee_.to_data()

    def read_members(self, data: ModelData) -> Self:
        self.weights_ = {str(name): float(x) for name, x in data.fields["members"].items()}
        self.committee_ = Committee.from_data(data, self.n_features_in_, len(self.classes_))
        return self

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
