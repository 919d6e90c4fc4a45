"""Linear SVMs as a scikit-learn classifier."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self, get_args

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

from qfl_dask.errors import MAX_SEED, InputError, require_choice, require_integer, require_positive
from qfl_dask.estimators.linear_head import Kernel, LinearHead, train_head
from qfl_dask.io.spilling import row_batches
from qfl_dask.kernels import Array


class LinearSVM(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """One-against-all linear SVMs on a (row, feature) table, with calibrated probabilities.

    A lazy table is read a batch at a time, and one too large for memory is kept in a temporary
    file. With the linear kernel the columns are standardised, unless the rows are normalised:
    all of a length from 1 to 1.5.

    Parameters
    ----------
    kernel : "linear", or "chi2" for histograms that sum to one. None is "linear", except that
        a `SceneClassifier` makes it "chi2" for the features that are histograms.
    C : the cost of an error. None chooses it by five-fold cross-validation.
    random_state : the seed of the solver and of the folds.

    Attributes
    ----------
    classes_ : the classes, sorted.
    C_ : the C in use.
    head_ : the weights, intercepts and temperature.
    """

    def __init__(
        self, kernel: Kernel | None = "linear", *, C: float | None = None, random_state: int = 0
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.random_state = random_state

    def trainer(self, usual_kernel: str = "linear") -> Callable[..., LinearHead]:
        """`train_head` with these parameters, checked. A worker runs it without scikit-learn."""
        kernel = usual_kernel if self.kernel is None else self.kernel
        require_choice("kernel", kernel, get_args(Kernel))
        require_integer("random_state", self.random_state, 0, MAX_SEED)
        if self.C is not None:
            require_positive("C", self.C)
        return partial(train_head, kernel=kernel, cost=self.C, seed=self.random_state)

    def _table(self, X: Any, reset: bool) -> Any:
        table = X.data if isinstance(X, xr.DataArray) else X
        is_lazy = isinstance(table, da.Array) and table.ndim == 2
        dtypes = [np.float64, np.float32]
        return validate_data(self, table, reset=reset, skip_check_array=is_lazy, dtype=dtypes)

    def fit(self, X: Any, y: Any) -> Self:
        """Train on the rows of `X`, a NumPy, pandas, Dask or xarray table, and their classes."""
        train, table, y = self.trainer(), self._table(X, reset=True), column_or_1d(y, warn=True)
        check_consistent_length(table, y)
        assert_all_finite(y, input_name="y")
        check_classification_targets(y)
        classes, targets = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError("`y` has one class. Training needs at least two.")
        self.head_ = train(table, targets, classes)
        return self

    @property
    def classes_(self) -> Array:
        return self.head_.classes

    @property
    def C_(self) -> float:
        return self.head_.cost

    def _apply(self, method: Callable[[LinearHead, Array], Array], X: Any) -> Array:
        check_is_fitted(self)
        batches = row_batches(self._table(X, reset=False), "Predicting")
        return np.vstack([method(self.head_, rows) for rows in batches])

    def decision_function(self, X: Any) -> Array:
        """(row, class) outputs of the SVMs; for two classes, the second's lead in each row."""
        scores = self._apply(LinearHead.scores, X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict_proba(self, X: Any) -> Array:
        """(row, class) probabilities, calibrated on held-out training rows."""
        return self._apply(LinearHead.probabilities, X)

    def predict(self, X: Any) -> Array:
        """The most probable class of each row."""
        best = self._apply(LinearHead.scores, X).argmax(axis=1)
        return np.asarray(self.classes_[best])
