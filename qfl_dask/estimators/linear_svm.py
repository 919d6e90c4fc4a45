"""Linear SVMs as a scikit-learn classifier."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self, get_args

from qfl_dask.errors import require_choice
from qfl_dask.estimators.linear_head import Kernel, LinearHead, train_head
from qfl_dask.estimators.table_classifier import TableClassifier


class LinearSVM(TableClassifier):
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
        self._require_valid()
        return partial(train_head, kernel=kernel, cost=self.C, seed=self.random_state)

    def fit(self, X: Any, y: Any) -> Self:
        """Train on the rows of `X`, a NumPy, pandas, Dask or xarray table, and their classes."""
        self.head_ = self.trainer()(*self._training_set(X, y))
        return self
