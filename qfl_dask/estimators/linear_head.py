"""One-against-all linear SVMs with calibrated probabilities, as plain data that workers can use."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from qfl_dask.errors import InputError, require_choice, require_positive
from qfl_dask.io.model_store import ModelData
from qfl_dask.io.spilling import SpilledTable, row_batches
from qfl_dask.jobs.progress import progress_bar
from qfl_dask.jobs.scheduling import on_local_threads
from qfl_dask.kernels import Array
from qfl_dask.kernels.calibration import fit_temperature, probabilities
from qfl_dask.kernels.chi2 import EXPANSION, chi2_map
from qfl_dask.kernels.strata import stratified_folds
from qfl_dask.kernels.svm import SvmProblem, decision_scores

Kernel: TypeAlias = Literal["linear", "chi2"]

COSTS = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)  # for rows of about unit length
MAX_TABLE_BYTES = 768 << 20

_LEAST_VARIANCE = 1e-4  # normalised rows that vary less would need a cost beyond `COSTS`
_N_FOLDS, _CLEARLY_WORSE, _ROWS_AT_A_TIME = 5, 1.02, 256
# With one row a class nothing can be held out. These are typical of what cross-validation finds.
_UNTESTED_COST, _UNTESTED_INVERSE_TEMPERATURE = 100.0, 3.0


def _mapped(rows: Array, kernel: str, origin: Array | None) -> Array:
    """float32 rows whose dot products are the kernel. A large offset goes before the rounding."""
    if kernel == "linear":
        return np.ascontiguousarray(rows if origin is None else rows - origin, np.float32)
    if (rows < 0).any():  # the kernel's usual extension to signed values
        return np.asarray(chi2_map(np.abs(rows)) * np.tile(np.sign(rows), EXPANSION), np.float32)
    return chi2_map(rows)


@dataclass(frozen=True, eq=False)
class LinearHead:
    """Trained SVMs. A row's scores are `weights` times its kernel map, plus `intercepts`."""

    classes: Array
    weights: Array  # (classes, mapped features) float32
    intercepts: Array  # (classes,)
    cost: float  # the SVMs' C
    inverse_temperature: float
    kernel: str
    origin: Array | None = None  # (features,) subtracted from each row first

    def scores(self, rows: Array) -> Array:
        table = _mapped(rows, self.kernel, self.origin)
        if self.weights.shape != (len(self.intercepts), table.shape[1]):  # the kernel checks none
            raise InputError(f"Rows of {rows.shape[1]:,} features do not fit these SVMs.")
        return decision_scores(table, self.weights, self.intercepts)

    def probabilities(self, rows: Array) -> Array:
        return probabilities(self.scores(rows), self.inverse_temperature)

    @property
    def fingerprint(self) -> str:
        return self.kernel + self.to_data(self.kernel).checksum()

    def summary(self) -> dict[str, Any]:
        fields = {"classes": self.classes.tolist(), "C": self.cost}
        return fields | {"sharpness": self.inverse_temperature}  # its name in stored models

    def to_data(self, usual_kernel: str) -> ModelData:
        """The kernel is stored only if it is not the one that `from_data` will be told of."""
        fields, arrays = self.summary(), {"weights": self.weights, "intercepts": self.intercepts}
        if self.kernel != usual_kernel:
            fields["kernel"] = self.kernel
        if self.origin is not None:
            arrays["origin"] = self.origin
        return ModelData(fields, arrays)

    @classmethod
    def from_data(cls, data: ModelData, n_features: int, usual_kernel: str) -> "LinearHead":
        classes, kernel = data.classes(int, str), data.fields.get("kernel", usual_kernel)
        require_choice("kernel", kernel, get_args(Kernel))
        for name in ("C", "sharpness"):
            require_positive(name, data.fields[name])
        return cls(
            classes,
            data.array("weights", np.float32, len(classes), _n_columns(n_features, kernel)),
            data.array("intercepts", np.float64, len(classes)),
            data.fields["C"],
            data.fields["sharpness"],
            kernel,
            data.array("origin", np.float64, n_features) if "origin" in data.arrays else None,
        )


def _n_columns(n_features: int, kernel: str) -> int:
    return n_features * (EXPANSION if kernel == "chi2" else 1)


def _finite_rows(tables: Sequence[Any]) -> Iterator[Array]:
    for batch in (x for table in tables for x in row_batches(table, "Reading")):
        for first in range(0, len(batch), _ROWS_AT_A_TIME):
            if not np.isfinite(rows := batch[first : first + _ROWS_AT_A_TIME]).all():
                raise InputError("The table has NaN or infinity. Fill or remove those rows.")
            yield rows


def _are_normalised(rows: Array) -> bool:
    """Whether each row's length is from 1 to 1.5. qfl's own descriptors are."""
    lengths = np.linalg.norm(rows, axis=1)
    return bool(np.all((lengths > 0.99) & (lengths < 1.5)))


def fill_table(target: SpilledTable, tables: Sequence[Any], kernel: str) -> Array | None:
    """Map NumPy or Dask tables into `target`, and return the origin that was subtracted, if any.

    Unless the rows suit `COSTS` as they are, this also sets gains that standardise the columns.
    """
    origin, is_suited, sums = None, True, np.zeros((2, target.shape[1]))
    for rows in _finite_rows(tables):
        if kernel == "linear" and not target.shape[0] and not _are_normalised(rows[:1]):
            origin = rows[0].astype(np.float64)
        target.append(mapped := _mapped(rows, kernel, origin))
        if kernel == "linear":
            is_suited = is_suited and _are_normalised(rows)
            sums += (
                mapped.sum(axis=0, dtype=float),
                np.einsum("ij,ij->j", mapped, mapped, dtype=float),
            )
    means, squares = sums / target.shape[0]
    variances = squares - means**2
    if kernel == "chi2" or (is_suited and variances.sum() > _LEAST_VARIANCE):
        return None
    varies = variances > 1e-12 * squares
    gains = np.where(varies, variances * varies.sum(), np.inf) ** -0.5
    target.gains = gains.astype(np.float32)
    return origin


def _cross_validate(
    problem: SvmProblem, folds: list[Array], costs: Sequence[float]
) -> tuple[float, float]:
    """The best cost and its inverse temperature. The high costs are slow, and seldom needed."""
    truth = np.concatenate([problem.targets[held_out] for held_out in folds])
    steps = [partial(next, problem.held_out_scores(held_out, costs)) for held_out in folds]
    fits: dict[float, tuple[float, float]] = {}
    with progress_bar("Cross-validating") as update:
        for cost in costs:
            update(len(fits), len(costs))
            fits[cost] = fit_temperature(np.vstack(on_local_threads(steps)), truth)
            best = min(fits, key=fits.__getitem__)
            if fits[cost][0] > _CLEARLY_WORSE * fits[best][0]:
                break
    return best, fits[best][1]


def train_head(
    table: Any, targets: Array, classes: Array, kernel: str, cost: float | None, seed: int
) -> LinearHead:
    """Train in this process on a NumPy or Dask table. `targets` are indices into `classes`.

    Cross-validation calibrates the probabilities, and chooses the cost if that is None.
    """
    costs = COSTS if cost is None else (float(cost),)
    cost, inverse_temperature = cost or _UNTESTED_COST, _UNTESTED_INVERSE_TEMPERATURE
    shape = len(table), _n_columns(table.shape[1], kernel)
    with closing(SpilledTable(shape, MAX_TABLE_BYTES)) as mapped:
        origin = fill_table(mapped, [table], kernel)
        problem = SvmProblem(mapped.finished(), targets, seed)
        if folds := stratified_folds(targets, _N_FOLDS, np.random.default_rng(seed)):
            folds = folds[:1] if problem.is_streamed else folds  # which then has rows enough
            cost, inverse_temperature = _cross_validate(problem, folds, costs)
        with progress_bar("Training SVMs"):
            weights, intercepts = problem.solve(cost)
    weights = weights if mapped.gains is None else weights * mapped.gains
    return LinearHead(
        classes, weights, intercepts, float(cost), inverse_temperature, kernel, origin
    )
