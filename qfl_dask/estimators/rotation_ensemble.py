"""The rotation ensemble, as a scikit-learn classifier."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np
import numpy.typing as npt
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, validate_data

from qfl_dask.choices import RotationName
from qfl_dask.errors import (
    MAX_CLASSES,
    MAX_SEED,
    InputError,
    require_choice,
    require_integer,
    require_positive,
)
from qfl_dask.estimators import members
from qfl_dask.estimators.ensembles import FLOATS, Ensemble, trained_members
from qfl_dask.estimators.resampling import canonical_order, repeated_rows
from qfl_dask.io.model_store import ModelData
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.discriminants import within_class_scales
from qfl_dask.kernels.forest import Forest
from qfl_dask.kernels.kind_weights import kind_chances, weigh_kinds
from qfl_dask.kernels.predictor import Predictor, count_votes, member_choices
from qfl_dask.kernels.rotations import Rotation

Weights: TypeAlias = Sequence[float] | Literal["auto"]

_QUICK_MEMBERS_A_TASK = 5


class RotationEnsemble(ClassifierMixin, Ensemble):  # type: ignore[misc]
    """Decision trees, each on its own rotation of a table's features, that vote.

    The paper's parameters are
    `RotationEnsemble("mlpa", n_estimators=20, n_subsets=5, n_components=10)`. With any rotation but
    "discriminant", each group of features is scaled as a whole; put a scaler in front if the
    columns of a group have different units.

    Parameters
    ----------
    rotation : "pca", "lpp", "npe", "lltsa" or "mlpa"; or "discriminant", whose members each take
        8·K random columns from some of the groups, and d Fisher directions from every 8.
    groups : the group (kind of feature) of each column. None is a single group.
    weights : each group's total standard deviation, in sorted order of the groups. "auto" finds
        the weights that best separate the training classes. For "discriminant", a weight is the
        chance that a member sees the group, and columns are scaled one by one.
    n_estimators : T, the number of trees.
    n_subsets : K, the parts that each group is cut into.
    n_components : d, the components kept from each part.
    n_neighbours : of the graph methods. None is 12, or for LLTSA the larger of 20 and 2d.
    ridge : steadies the graph methods, in units of the mean diagonal.
    random_state : the seed.

    Attributes
    ----------
    classes_ : the classes, sorted.
    weights_ : the weights in use.
    forest_ : the rotations and trees, as arrays.
    """

    _members_attribute = "forest_"

    def __init__(
        self,
        rotation: RotationName = "discriminant",
        *,
        groups: npt.ArrayLike | None = None,
        weights: Weights = "auto",
        n_estimators: int = 60,
        n_subsets: int = 4,
        n_components: int = 4,
        n_neighbours: int | None = None,
        ridge: float = 3.0,
        random_state: int = 0,
    ) -> None:
        self.rotation = rotation
        self.groups = groups
        self.weights = weights
        self.n_estimators = n_estimators
        self.n_subsets = n_subsets
        self.n_components = n_components
        self.n_neighbours = n_neighbours
        self.ridge = ridge
        self.random_state = random_state

    def validate(self, n_groups: int) -> None:
        """Refuse any parameter that is out of range, for a table with so many groups."""
        require_choice("rotation", self.rotation, get_args(RotationName))
        for name in "n_estimators", "n_subsets", "n_components":
            require_integer(name, getattr(self, name), 1, 1000)
        if self.n_neighbours is not None:
            require_integer("n_neighbours", self.n_neighbours, 1, 200)
        require_positive("ridge", self.ridge)
        require_integer("random_state", self.random_state, 0, MAX_SEED)
        if isinstance(self.weights, str):
            return require_choice("weights", self.weights, ["auto"])
        for weight in self.weights:
            require_positive("a weight", weight)
        if len(self.weights) != n_groups:
            raise InputError(
                f"{n_groups} groups of features need as many `weights`, not {self.weights}."
            )
        return None

    def fit(
        self,
        X: npt.ArrayLike,
        y: npt.ArrayLike,
        sample_weight: npt.ArrayLike | None = None,
        *,
        regions: npt.ArrayLike | None = None,
    ) -> Self:
        """Train the members, as parallel tasks.

        Parameters
        ----------
        sample_weight : a row of weight 3 counts as three such rows, and one of weight 0 as none.
        regions : for pixels, a number for each row. Rows of one region are not independent.
        """
        table, labels = validate_data(self, X, y, dtype=FLOATS)
        check_classification_targets(labels)
        check_consistent_length(table, regions)
        groups = pd.Categorical(self._column_groups())
        self.validate(len(groups.categories))
        rows = slice(None) if sample_weight is None else repeated_rows(sample_weight, len(table))
        table, labels = table[rows], labels[rows]
        self.classes_, targets = np.unique(labels, return_inverse=True)
        require_integer("the number of classes", len(self.classes_), 1, MAX_CLASSES)
        if regions is None:
            order, numbers = canonical_order(table, targets)
            table, targets = table[order], targets[order]
        else:
            numbers = np.asarray(regions)[rows]
        self._train(table, targets, groups, numbers)
        return self

    def _weights(self, table: Array, targets: Array, groups: Any, regions: Array) -> Array:
        """Each group's weight: the given one, or what the training rows suggest."""
        if not isinstance(self.weights, str):
            return np.array(self.weights, float)
        random, weights = np.random.default_rng(self.random_state), np.ones(len(groups.categories))
        if self.rotation == "discriminant":
            columns = members.indices_by_value(groups.codes)
            weights[list(columns)] = kind_chances(table, columns.values(), targets, regions, random)
            return weights
        rows, scales = members.rotation_sample(len(table), random), _group_scales(table, groups)
        views = [table[rows][:, groups.codes == i] * scale for i, scale in enumerate(scales)]
        return weigh_kinds(views, targets[rows])

    @one_blas_thread
    def _train(self, features: Array, targets: Array, groups: Any, regions: Array) -> None:
        centre = features.mean(axis=0, dtype=np.float64)
        table = np.subtract(features, centre, out=np.empty(features.shape, np.float32))
        table[:, np.ptp(features, axis=0) == 0] = 0
        self.weights_ = weights = self._weights(table, targets, groups, regions)
        if self.rotation == "discriminant":
            scales, per_task = within_class_scales(table, targets), _QUICK_MEMBERS_A_TASK
            member = partial(members.discriminant_member, self.n_components, self.n_subsets)
        else:
            scales = (_group_scales(table, groups) * weights / weights.max())[groups.codes]
            method = Rotation(self.rotation, self.n_components, self.n_neighbours, self.ridge)
            member, per_task = partial(members.subset_member, method, self.n_subsets), 1
        table *= scales

        training = members.TreeRows(table, groups.codes, targets, weights)
        numbers = range(self.n_estimators)
        calls = [
            (members.train_members, member, self.random_state, numbers[first : first + per_task])
            for first in numbers[::per_task]
        ]
        trained = [x for some in trained_members(training, calls) for x in some]
        rotations = [member.rotation * scales for member in trained]
        self.forest_ = Forest.of(centre, rotations, [member.tree for member in trained])

    def members_data(self) -> ModelData:
        return ModelData({"weights": self.weights_.tolist()}, self.forest_._asdict())

    def read_members(self, data: ModelData) -> Self:
        forest, weights = _read_forest(data), data.fields["weights"]
        forest.validate(len(self.classes_))
        if len(forest.centre) != self.n_features_in_:
            raise ValueError(f"its trees do not read {self.n_features_in_} columns")
        for weight in weights:
            require_positive("a weight", weight)
        self.forest_, self.weights_ = forest, np.array(weights, float)
        return self

    def folded(self, mixing: Any, centre: Array) -> Self:
        """A fitted copy for rows `x`, where this takes `mixing @ x`. `centre` is the mean `x`."""
        other = copy.copy(self)
        other.forest_, other.n_features_in_ = self.forest_.folded(mixing, centre), len(centre)
        return other

    def predict_members(self, X: npt.ArrayLike) -> Array:
        """(samples, trees): the class that each tree chooses."""
        parts, predictor = self._parts(X), Predictor.of(self.forest_)
        return np.asarray(self.classes_[np.hstack([member_choices(predictor, x) for x in parts]).T])

    def votes(self, X: npt.ArrayLike) -> Array:
        """(samples, classes): how many trees choose each class."""
        parts, predictor = self._parts(X), Predictor.of(self.forest_)
        counts = [count_votes(predictor, len(self.classes_), part).T for part in parts]
        return np.vstack(counts, dtype=np.int64)

    def predict_proba(self, X: npt.ArrayLike) -> Array:
        """Each class's share of the votes."""
        return self.votes(X) / len(self.forest_.roots)

    def predict(self, X: npt.ArrayLike) -> Array:
        """The class with the most votes; of equals, the first."""
        winners = self.votes(X).argmax(axis=1)
        return np.asarray(self.classes_[winners])


def _read_forest(data: ModelData) -> Forest:
    sizes = {name: len(array) for name, array in data.arrays.items()}
    return Forest(
        data.array("centre", np.float64, sizes["centre"]),
        data.array("term_starts", np.int32, sizes["term_starts"]),
        data.array("term_planes", np.int32, sizes["term_planes"]),
        data.array("term_weights", np.float32, sizes["term_planes"]),
        data.array("roots", np.int32, sizes["roots"]),
        data.array("components", np.int32, sizes["components"]),
        data.array("thresholds", np.float32, sizes["components"]),
        data.array("children", np.int32, sizes["components"], 2),
    )


def _group_scales(table: Array, groups: Any) -> Array:
    """For each group of centred columns, the factor that gives it a total variance of one."""
    variances = np.einsum("ij,ij->j", table, table, dtype=np.float64) / len(table)
    spreads = np.sqrt(np.bincount(groups.codes, variances, len(groups.categories)))
    return np.divide(1, spreads, out=np.zeros(len(spreads)), where=spreads > 0)
