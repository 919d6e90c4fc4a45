"""What qfl's classifiers of embeddings share: lazy tables in, and a head of plain data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    assert_all_finite,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from qfl_dask.errors import MAX_SEED, InputError, require_integer, require_positive
from qfl_dask.io.spilling import row_batches
from qfl_dask.kernels import Array


class TableClassifier(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """A scikit-learn classifier whose `head_` does the work, on a NumPy or a lazy table."""

    C: float | None
    random_state: int
    head_: Any

    @abstractmethod
    def trainer(self) -> Callable[..., Any]:
        """The function that trains a head with these parameters, from table, targets, classes."""

    def _require_valid(self) -> None:
        require_integer("random_state", self.random_state, 0, MAX_SEED)
        if self.C is not None:
            require_positive("C", self.C)

    def _table(self, X: Any, reset: bool) -> Any:
        table = X.data if isinstance(X, xr.DataArray) else X
        is_lazy = isinstance(table, da.Array) and table.ndim == 2
        dtypes = [np.float64, np.float32]
        return validate_data(self, table, reset=reset, skip_check_array=is_lazy, dtype=dtypes)

    def _training_set(self, X: Any, y: Any) -> tuple[Any, Array, Array]:
        """The checked table, each row's class as an index, and the sorted classes."""
        table, y = self._table(X, reset=True), column_or_1d(y, warn=True)
        check_consistent_length(table, y)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        classes, targets = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError("`y` has one class. Training needs at least two.")
        return table, targets, classes

    @property
    def classes_(self) -> Array:
        return np.asarray(self.head_.classes)

    @property
    def C_(self) -> float:
        return float(self.head_.cost)

    def _apply(self, method: str, X: Any) -> Array:
        check_is_fitted(self)
        batches = row_batches(self._table(X, reset=False), "Predicting")
        return np.vstack([getattr(self.head_, method)(rows) for rows in batches])

    def decision_function(self, X: Any) -> Array:
        """(row, class) scores; for two classes, the second's lead in each row."""
        scores = self._apply("scores", X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict_proba(self, X: Any) -> Array:
        """(row, class) probabilities, calibrated on held-out training rows."""
        return self._apply("probabilities", X)

    def predict(self, X: Any) -> Array:
        """The most probable class of each row."""
        best = self._apply("scores", X).argmax(axis=1)
        return np.asarray(self.classes_[best])
