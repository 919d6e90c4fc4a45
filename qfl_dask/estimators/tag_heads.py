"""Kernel ridge heads for yes-or-no questions: several tags a row, and one kind against the rest.

With unlabelled rows, a first regression sees every row beside its place after diffusion over the
neighbour graph. The head then learns that regression's answers, and so needs no graph to predict.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from qfl_dask.errors import InputError
from qfl_dask.estimators.ridge_head import (
    MOST_LANDMARKS,
    RidgeHead,
    Solution,
    TrainingRows,
    fit_head,
)
from qfl_dask.io.model_store import ModelData
from qfl_dask.jobs.notices import notify
from qfl_dask.kernels import Array
from qfl_dask.kernels.calibration import fit_sigmoids
from qfl_dask.kernels.cosines import ONE, unit_rows
from qfl_dask.kernels.diffusion import Diffusion
from qfl_dask.kernels.kernel_ridge import FeatureMap, Ridge
from qfl_dask.kernels.positives import spread_positives
from qfl_dask.kernels.strata import at_most, rarest_tags

OTHER = "other"
LEAST_UNLABELLED = 10  # to learn one kind from

_COSTS = 1.0, 5.0, 30.0
_FINDING_COST, _COPYING_COST = 0.3, 10.0
_DIFFUSED_SHARE = 0.6  # of the squared distance between two rows


class TagHead(RidgeHead):
    """A `RidgeHead` whose classes are tags, in the labels' order, and whose scores are logits."""

    def probabilities(self, rows: Array) -> Array:
        return np.asarray(expit(self.scores(rows)))

    def summary(self) -> dict[str, Any]:
        fields = super().summary()
        return {"tags": fields.pop("classes")} | fields

    @classmethod
    def _classes_in(cls, data: ModelData) -> Array:
        ModelData({"classes": sorted(data.fields["tags"])}, {}).classes(int, str)  # checks them
        return np.array(data.fields["tags"])


class _Regression(NamedTuple):
    """Of the tags, less their shares."""

    error: float  # the mean square of the left-out rows
    cost: float
    weights: Array  # (features, tags)
    left_out: Array  # (tested rows, tags)


def _regression(
    gram: Array, products: Array, features: Array, codes: Array, cost: float | None
) -> _Regression:
    """The best of the costs, by the rows whose `features` and `codes` are given, each left out."""

    def solve(cost: float) -> _Regression:
        ridge = Ridge.of(gram, 1 / cost, features)
        weights = ridge.weights(products)
        left_out = ridge.left_out(features @ weights, codes)
        return _Regression(float(np.mean((left_out - codes) ** 2)), cost, weights, left_out)

    return min(map(solve, [cost] if cost else _COSTS), key=lambda found: found.error)


def _beside_diffusion(rows: TrainingRows) -> Array:
    """Every row, and then its place after diffusion, at the scale that the kernel expects."""
    points = rows.scaled(np.arange(len(rows)))
    if not np.ptp(points, axis=0).any():
        return points
    places = Diffusion.of(np.rint(ONE * unit_rows(points)).astype(np.int16)).rows
    return np.hstack([(1 - _DIFFUSED_SHARE) ** 0.5 * points, _DIFFUSED_SHARE**0.5 * places])


def _copied(features: Array, answers: Array) -> tuple[Array, Array]:
    """The weights that imitate centred answers for all rows, and each row's left-out scores."""
    ridge = Ridge.of(features.T @ features, 1 / _COPYING_COST, features)
    return ridge.weights(features.T @ answers), ridge.left_out(ridge.fitted(answers), answers)


def _solve_tags(rows: TrainingRows, tags: Array, cost: float | None) -> Solution:
    shares, n_labelled = tags.mean(axis=0), len(tags)
    codes = (tags - shares).astype(np.float32)
    tested = np.sort(rows.random.permutation(n_labelled)[:MOST_LANDMARKS])
    equations = rows.normal_equations(codes.__getitem__, tested)
    best = _regression(*equations, codes[tested], cost)
    if rows.n_unlabelled:
        points = _beside_diffusion(rows)
        features = FeatureMap.of(points[:n_labelled])(points)
        own = features[:n_labelled]
        diffused = _regression(own.T @ own, own.T @ codes, own, codes, cost)
        if diffused.error < best.error:  # else the tags do not follow the archive's clusters
            weights, _ = _copied(rows.all_features(), features @ diffused.weights)
            best = diffused._replace(weights=weights)
    slopes, offsets = fit_sigmoids(best.left_out + shares, tags[tested])
    return Solution(best.weights * np.float32(slopes), shares * slopes + offsets, best.cost, 1.0)


def train_tag_head(
    table: Any,
    tags: Array,
    names: Array,
    unlabelled: Array | None = None,
    *,
    cost: float | None,
    seed: int,
) -> RidgeHead:
    """Train on a NumPy or Dask table, its boolean (row, tag) labels, and any rows without them."""
    solve = partial(_solve_tags, tags=tags, cost=cost)
    return fit_head(TagHead, solve, table, rarest_tags(tags), names, unlabelled, seed)


def _solve_kind(rows: TrainingRows, name: str, classes: Array, cost: float) -> Solution:
    points, n_examples = _beside_diffusion(rows), rows.n_labelled
    features = FeatureMap.of(points[rows.landmarks])(points)
    found = spread_positives(Ridge.of(features.T @ features, 1 / cost, features), n_examples)
    notify(
        f"The labels have one class, so the model tells {name} from anything else. It takes about "
        f"{found[n_examples:].mean():.1%} of the unlabelled images for {name}."
    )
    share = found.mean()
    weights, left_out = _copied(rows.all_features(), found[:, None] - share)
    slope, offset = fit_sigmoids(left_out + share, found[:, None])
    is_kind = classes == name  # and the other class always scores 0
    return Solution(
        weights * np.float32(slope * is_kind), (share * slope + offset) * is_kind, cost, 1.0
    )


def train_kind_head(
    table: Any,
    targets: Array,
    classes: Array,
    unlabelled: Array,
    *,
    cost: float | None,
    seed: int,
) -> RidgeHead:
    """Train on rows of one class, to tell it from "other". `unlabelled` rows may be of either."""
    if len(unlabelled) < LEAST_UNLABELLED:
        raise InputError(
            f"The labels have a single class, and {len(unlabelled)} unlabelled image(s) can be "
            f"read. Telling it from the rest needs {LEAST_UNLABELLED}."
        )
    name, kept = str(classes[0]), at_most(MOST_LANDMARKS // 2, np.arange(len(targets)))
    both = np.sort([name, f"not {name}" if name.casefold() == OTHER else OTHER])
    solve = partial(_solve_kind, name=name, classes=both, cost=cost or _FINDING_COST)
    return fit_head(RidgeHead, solve, table[kept], targets[kept], both, unlabelled, seed)
