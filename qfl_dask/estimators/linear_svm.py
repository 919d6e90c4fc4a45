"""Descriptors to classes: one-against-all SVMs and a calibrated confidence."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from qfl_dask.errors import require_positive
from qfl_dask.features.quaternion.codebook import Codebook
from qfl_dask.io.model_store import ModelData
from qfl_dask.io.spilling import SpilledTable
from qfl_dask.jobs.batches import stream_rows
from qfl_dask.jobs.progress import progress_bar
from qfl_dask.jobs.scheduling import on_local_threads
from qfl_dask.kernels import Array
from qfl_dask.kernels.calibration import fit_temperature, probabilities
from qfl_dask.kernels.chi2 import EXPANSION, chi2_map
from qfl_dask.kernels.strata import stratified_folds
from qfl_dask.kernels.svm import SvmProblem, decision_scores

COSTS = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
MAX_TABLE_BYTES = 768 << 20

_N_FOLDS, _CLEARLY_WORSE = 5, 1.02
# With one image a class nothing can be held out. These are typical of what cross-validation finds.
_UNTESTED_COST, _UNTESTED_SHARPNESS = 100.0, 3.0


def expanded(descriptors: Array, is_histogram: bool) -> Array:
    """In the space where a dot product is the kernel."""
    return chi2_map(descriptors) if is_histogram else np.ascontiguousarray(descriptors, np.float32)


def _n_columns(codebook: Codebook) -> int:
    return codebook.n_features * (EXPANSION if codebook.is_histogram else 1)


@dataclass(frozen=True, eq=False)
class LinearHead:
    classes: Array
    weights: Array  # (classes, mapped features) float32
    intercepts: Array  # (classes,)
    cost: float  # the SVMs' C
    sharpness: float
    is_histogram: bool

    def scores(self, descriptors: Array) -> Array:
        return decision_scores(
            expanded(descriptors, self.is_histogram), self.weights, self.intercepts
        )

    def probabilities(self, descriptors: Array) -> Array:
        return probabilities(self.scores(descriptors), self.sharpness)

    def to_data(self) -> ModelData:
        return ModelData(
            {"classes": self.classes.tolist(), "C": self.cost, "sharpness": self.sharpness},
            {"weights": self.weights, "intercepts": self.intercepts},
        )

    @classmethod
    def from_data(cls, data: ModelData, codebook: Codebook) -> "LinearHead":
        classes = data.classes(int, str)
        for name in ("C", "sharpness"):
            require_positive(name, data.fields[name])
        return cls(
            classes,
            data.array("weights", np.float32, len(classes), _n_columns(codebook)),
            data.array("intercepts", np.float64, len(classes)),
            data.fields["C"],
            data.fields["sharpness"],
            codebook.is_histogram,
        )


@contextmanager
def _mapped_table(descriptors: da.Array, codebook: Codebook) -> Iterator[Any]:
    """In memory if it is small, and else on disk."""
    shape = len(descriptors), _n_columns(codebook)
    blocks = stream_rows(descriptors, "Encoding")
    mapped = (
        expanded(x, codebook.is_histogram)
        for block in blocks
        for x in np.array_split(block, -(-len(block) // 256))
    )
    if 4 * shape[0] * shape[1] <= MAX_TABLE_BYTES:
        table, done = np.empty(shape, np.float32), 0
        for rows in mapped:
            table[done : done + len(rows)] = rows
            done += len(rows)
        yield table
        return
    with closing(SpilledTable(shape[1])) as spilled:
        for rows in mapped:
            spilled.append(rows)
        yield spilled


def _cross_validate(
    problem: SvmProblem, folds: list[Array], costs: Sequence[float]
) -> tuple[float, float]:
    """The best cost, and its sharpness. The slowest costs come last, and are often not needed."""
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
    descriptors: da.Array,
    codebook: Codebook,
    targets: Array,
    classes: Array,
    cost: float | None,
    seed: int,
) -> LinearHead:
    """Cross-validation sets the confidence, and C if None. The solver runs on the client."""
    costs = COSTS if cost is None else (float(cost),)
    cost, sharpness = cost or _UNTESTED_COST, _UNTESTED_SHARPNESS
    with _mapped_table(descriptors, codebook) as table:
        problem = SvmProblem(table, targets, seed)
        if folds := stratified_folds(targets, _N_FOLDS, np.random.default_rng(seed)):
            folds = folds[:1] if problem.is_streamed else folds  # which then has rows enough
            cost, sharpness = _cross_validate(problem, folds, costs)
        with progress_bar("Training SVMs"):
            weights, intercepts = problem.solve(cost)
    return LinearHead(classes, weights, intercepts, float(cost), sharpness, codebook.is_histogram)
