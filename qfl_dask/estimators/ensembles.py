"""What the ensembles share: their parameters, checks of their input, and storage."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import numpy.typing as npt
from dask.task_spec import Task
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from qfl_dask.errors import MAX_SEED, InputError, require_integer
from qfl_dask.estimators.kernel_members import TrainingRows
from qfl_dask.estimators.regions import RegionRows
from qfl_dask.estimators.resampling import checked_weights
from qfl_dask.estimators.views import SPECTRUM, Population
from qfl_dask.io.model_store import ModelData
from qfl_dask.jobs.blocks import Constant
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.kernels import Array

FLOATS = (np.float64, np.float32)

_ROWS_AT_A_TIME = 4096

Call: TypeAlias = tuple[Callable[..., Any], *tuple[Any, ...]]  # a function, and its later arguments


def trained_members(rows: object, calls: Sequence[Call]) -> list[Any]:
    """The result of each call, with `rows` as its first argument. They run as parallel tasks."""
    shared = Constant.of(f"training-{uuid.uuid4().hex}", rows)
    tasks = [Task(None, train, shared.ref(), *arguments) for train, *arguments in calls]
    return compute_tasks(tasks, [shared], "Training members")


class Ensemble(BaseEstimator, ABC):  # type: ignore[misc]
    """Members that each see their own rotation of a table, whose columns come in `groups`."""

    _members_attribute: ClassVar[str]  # which holds the fitted members

    @abstractmethod
    def members_data(self) -> ModelData:
        """The fitted members and their weights."""

    @abstractmethod
    def read_members(self, data: ModelData) -> Self:
        """Take on `members_data`, once it is checked against the other fitted attributes."""

    def __getstate__(self) -> dict[str, Any]:
        """Plain data, so that skops can store it inside a Pipeline."""
        state = dict(super().__getstate__())
        if self._members_attribute in state:
            data = self.members_data()
            state[self._members_attribute] = data.fields, data.arrays
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if any(hasattr(type(self), name) for name in state):
            raise ValueError(f"its {type(self).__name__} replaces a part of its class")
        super().__setstate__(dict(state))
        if self._members_attribute in state:
            self.read_members(ModelData(*state[self._members_attribute]))

    def settings(self) -> dict[str, Any]:
        """Its parameters but `groups`, as JSON values."""
        return {k: np.asarray(x).tolist() for k, x in self.get_params().items() if k != "groups"}

    def _column_groups(self) -> Any:
        """The group of each column. If none are given, all are of the spectrum."""
        count = self.n_features_in_
        groups = np.full(count, SPECTRUM) if self.groups is None else self.groups
        if np.shape(groups) != (count,):
            raise InputError(f"`groups` must name the group of each of {count} columns.")
        return groups

    def _parts(self, X: npt.ArrayLike) -> list[Array]:
        """A table to predict, as (features, rows) for some rows at a time."""
        check_is_fitted(self)
        table = validate_data(self, X, dtype=FLOATS, reset=False)
        return np.split(table.T, range(_ROWS_AT_A_TIME, len(table), _ROWS_AT_A_TIME), axis=1)


class KernelEnsemble(Ensemble):
    """An ensemble of kernel machines, which also learns from unlabelled rows."""

    def validate(self) -> None:
        """Refuse any parameter that is out of range."""
        require_integer("n_components", self.n_components, 1, 1000)
        if self.n_landmarks is not None:
            require_integer("n_landmarks", self.n_landmarks, 2, 4000)
        require_integer("random_state", self.random_state, 0, MAX_SEED)

    def _column_groups(self) -> Array:
        return np.array(super()._column_groups(), str)

    def _row_weights(
        self, n_rows: int, sample_weight: npt.ArrayLike | None, regions: npt.ArrayLike | None
    ) -> Array:
        """The weight of each row. It also checks that any `regions` are one for each."""
        if regions is not None and np.shape(regions) != (n_rows,):
            raise InputError(f"`regions` must name the region of each of {n_rows:,} rows.")
        return checked_weights(np.ones(n_rows) if sample_weight is None else sample_weight, n_rows)

    def _training_rows(
        self, table: Array, labels: RegionRows, truth: Array, unlabelled: npt.ArrayLike | None
    ) -> TrainingRows:
        """The rows of `table` that `labels` uses, centred on `unlabelled` or else on the table."""
        others = table
        if unlabelled is not None:
            others = validate_data(self, unlabelled, dtype=FLOATS, reset=False)
        table = table[labels.rows]
        population = Population.of(others, table, labels.targets)
        return TrainingRows(population.centred(table), labels, population, truth)
