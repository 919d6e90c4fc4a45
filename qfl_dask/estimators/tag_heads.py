"""Kernel ridge heads for yes-or-no questions: several tags a row, and one kind against the rest.

With unlabelled rows, a first regression sees every row beside its place after diffusion over the
neighbour graph. The head then learns that regression's answers, and so needs no graph to predict.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from qfl_dask.errors import InputError
from qfl_dask.estimators.ridge_head import RidgeHead
from qfl_dask.estimators.ridge_training import (
    MOST_LANDMARKS,
    Regression,
    ScaledRows,
    Solution,
    exact_regressions,
    fit_head,
    threaded_ridge,
)
from qfl_dask.io.model_store import ModelData
from qfl_dask.jobs.notices import notify
from qfl_dask.kernels import Array
from qfl_dask.kernels.calibration import fit_sigmoids
from qfl_dask.kernels.cosines import ONE, unit_rows
from qfl_dask.kernels.diffusion import Diffusion
from qfl_dask.kernels.kernel_ridge import FeatureMap, GaussianKernel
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


def _beside_diffusion(rows: ScaledRows) -> Array:
    """Every row, and then its place after diffusion, at the scale that the kernel expects."""
    points = rows.scaled(np.arange(len(rows)))
    if not np.ptp(points, axis=0).any():
        return points
    places = Diffusion.of(np.rint(ONE * unit_rows(points)).astype(np.int16)).rows
    return np.hstack([(1 - _DIFFUSED_SHARE) ** 0.5 * points, _DIFFUSED_SHARE**0.5 * places])


def _copied(rows: ScaledRows, answers: Array) -> Regression:
    """The regression that imitates centred answers for all rows."""
    ridge = rows.on_all_rows(_COPYING_COST)
    left_out = ridge.left_out(ridge.fitted(answers), answers)
    return Regression(_COPYING_COST, rows.coefficients(ridge, answers), left_out)


def _solve_tags(rows: ScaledRows, tags: Array, cost: float | None) -> Solution:
    shares, costs = tags.mean(axis=0), [cost] if cost else _COSTS
    codes = (tags - shares).astype(np.float32)

    def error(found: Regression) -> float:
        return float(np.mean((found.left_out - codes[rows.tested]) ** 2))

    best = min(rows.regressions(codes.__getitem__, costs), key=error)
    if rows.n_unlabelled:
        points = _beside_diffusion(rows)
        labelled = points[: len(tags)]
        diffused = min(exact_regressions(labelled, codes, costs), key=error)
        if error(diffused) < error(best):  # else the tags do not follow the archive's clusters
            answers = GaussianKernel(labelled)(points) @ diffused.coefficients
            best = diffused._replace(coefficients=_copied(rows, answers).coefficients)
    slopes, offsets = fit_sigmoids(best.left_out + shares, tags[rows.tested])
    return Solution(best.coefficients * slopes, shares * slopes + offsets, best.cost)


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
    # While there is room, each labelled row is a landmark: a rare tag may have no other example.
    strata = np.arange(len(tags)) if len(tags) <= MOST_LANDMARKS // 2 else rarest_tags(tags)
    return fit_head(TagHead, solve, table, strata, names, unlabelled, seed)


def _solve_kind(rows: ScaledRows, name: str, classes: Array, cost: float) -> Solution:
    points, n_examples = _beside_diffusion(rows), rows.n_labelled
    features = FeatureMap.of(points[rows.seeds])(points)
    found = spread_positives(threaded_ridge(features, cost), n_examples)
    notify(
        f"The labels have one class, so the model tells {name} from anything else. It takes about "
        f"{found[n_examples:].mean():.1%} of the unlabelled images for {name}."
    )
    share = found.mean()
    copied = _copied(rows, found[:, None] - share)
    slope, offset = fit_sigmoids(copied.left_out + share, found[:, None])
    is_kind = classes == name  # and the other class always scores 0
    return Solution(copied.coefficients * slope * is_kind, (share * slope + offset) * is_kind, cost)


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
