"""The default classifier of embeddings, as a scikit-learn estimator."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from qfl_dask.estimators.class_heads import train_ridge_head
from qfl_dask.estimators.ridge_head import RidgeHead
from qfl_dask.estimators.table_classifier import TableClassifier


class SelfTrainingRidge(TableClassifier):
    """Ridge regression on a Gaussian kernel, which also learns from rows that have no label.

    It gives those rows its own probabilities, and trains on them, for a few rounds. Columns are
    standardised, unless the rows are normalised: all of a length from 1 to 1.5.

    Parameters
    ----------
    C : the cost of an error, which is one over the ridge. Over 500 it acts as 500. None chooses it.
    random_state : the seed of the landmarks and of the folds.

    Attributes
    ----------
    classes_ : the classes, sorted.
    C_ : the C in use.
    head_ : the landmarks, their coefficients and the temperature.
    """

    def __init__(self, *, C: float | None = None, random_state: int = 0) -> None:
        self.C = C
        self.random_state = random_state

    def trainer(
        self, train: Callable[..., RidgeHead] = train_ridge_head
    ) -> Callable[..., RidgeHead]:
        """The function `train` with these parameters, checked."""
        self._require_valid()
        return partial(train, cost=self.C, seed=self.random_state)

    def fit(self, X: Any, y: Any, unlabelled: Any = None) -> Self:
        """Train on the rows of `X`, a NumPy, pandas, Dask or xarray table, and their classes.

        `unlabelled` is a table of some thousands more rows, like those that will be classified.
        """
        train, given = self.trainer(), self._training_set(X, y)
        others = None
        if unlabelled is not None and len(unlabelled):
            others = np.asarray(self._table(unlabelled, reset=False))
        self.head_ = train(*given, others)
        return self
