"""Descriptors to classes: the χ² map, one-against-all SVMs, and a calibrated confidence."""

from dataclasses import dataclass

import dask.array as da
import numpy as np
from dask.delayed import delayed

from qfl_dask.blocks.progress import compute, compute_all
from qfl_dask.blocks.reductions import row_blocks
from qfl_dask.errors import require_positive
from qfl_dask.io.model_store import ModelData
from qfl_dask.kernels import Array
from qfl_dask.kernels.calibration import fit_sharpness, probabilities
from qfl_dask.kernels.chi2 import EXPANSION, chi2_map
from qfl_dask.kernels.strata import stratified_folds
from qfl_dask.kernels.svm import SvmProblem, decision_scores

COSTS = (1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
_N_FOLDS = 5
# With one image a class nothing can be held out. These are typical of what cross-validation finds.
_UNTESTED_COST, _UNTESTED_SHARPNESS = 100.0, 3.0


@dataclass(frozen=True, eq=False)
class LinearHead:
    classes: Array
    weights: Array  # (classes, mapped features) float32
    intercepts: Array  # (classes,)
    cost: float  # the SVMs' C
    sharpness: float

    def scores(self, descriptors: Array) -> Array:
        return decision_scores(chi2_map(descriptors), self.weights, self.intercepts)

    def probabilities(self, descriptors: Array) -> Array:
        return probabilities(self.scores(descriptors), self.sharpness)

    def to_data(self) -> ModelData:
        return ModelData(
            {"classes": self.classes.tolist(), "C": self.cost, "sharpness": self.sharpness},
            {"weights": self.weights, "intercepts": self.intercepts},
        )

    @classmethod
    def from_data(cls, data: ModelData, n_features: int) -> "LinearHead":
        classes = np.array(data.fields["classes"])
        if classes.ndim != 1 or classes.dtype.kind not in "iU":
            raise ValueError("its classes are not a list of names or whole numbers")
        for name in ("C", "sharpness"):
            require_positive(name, data.fields[name])
        return cls(
            classes,
            data.array("weights", np.float32, len(classes), EXPANSION * n_features),
            data.array("intercepts", np.float64, len(classes)),
            data.fields["C"],
            data.fields["sharpness"],
        )


def _pose(blocks: list[Array], targets: Array, seed: int) -> SvmProblem:
    table = np.empty((len(targets), EXPANSION * blocks[0].shape[1]), np.float32)
    done = 0
    for block in blocks:
        table[done : done + len(block)] = chi2_map(block)
        done += len(block)
    return SvmProblem(table, targets, seed)


def train_head(
    descriptors: da.Array, targets: Array, classes: Array, cost: float | None, seed: int
) -> LinearHead:
    """Train on persisted descriptors. Cross-validation sets the confidence, and C if None."""
    costs = COSTS if cost is None else (float(cost),)
    problem = delayed(_pose)(row_blocks(descriptors), targets, seed).persist()
    cost, sharpness = cost or _UNTESTED_COST, _UNTESTED_SHARPNESS
    if folds := stratified_folds(targets, _N_FOLDS, np.random.default_rng(seed)):
        runs = [problem.held_out_scores(held_out, costs) for held_out in folds]
        scores = np.concatenate(compute_all(runs, "Cross-validating"), axis=1)
        truth = np.concatenate([targets[held_out] for held_out in folds])
        fits = {c: fit_sharpness(scored, truth) for c, scored in zip(costs, scores, strict=True)}
        cost = min(fits, key=fits.__getitem__)
        sharpness = fits[cost][1]
    weights, intercepts = compute(problem.solve(cost), "Training SVMs")
    return LinearHead(classes, weights, intercepts, float(cost), sharpness)
