"""Joining members into amounts and intervals, by how they did on regions that they had not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from qfl_dask.estimators.landmark_data import landmark_data, read_landmarks
from qfl_dask.estimators.stacking import sparse_solution
from qfl_dask.io.model_store import ModelData
from qfl_dask.kernels import Array, landmarks
from qfl_dask.kernels.amounts import Bounds
from qfl_dask.kernels.landmarks import LandmarkModel
from qfl_dask.kernels.panels import centred_panels

_PULL = 30  # of the weights towards equal ones, in held-out samples
_LEAST_WEIGHT = 0.04  # of their sum. A member with less is not worth its time


def blend_weights(scores: Array, truth: Array, row_weights: Array) -> Array:
    """Weights ≥ 0 for held-out (members, rows, quantities), with 0 for any that would be slight.

    The truth has a mean of zero, and `row_weights` sum to the number of independent samples.
    """
    root = np.sqrt(row_weights)[:, None]
    flat, truth = (scores * root).reshape(len(scores), -1), (truth * root).ravel()
    pull = _PULL * np.square(flat - truth).sum(axis=1).min() / row_weights.sum() + 1e-9
    normal = flat @ flat.T + pull * np.eye(len(flat))
    return sparse_solution(normal, flat @ truth + pull / len(flat), _LEAST_WEIGHT)


def with_roots(bounds: Bounds) -> Array:
    """The quantities that are also learned as their square root: those from 0 with no ceiling.

    That heeds their few large values less.
    """
    return np.flatnonzero((bounds.low == 0) & np.isinf(bounds.high))


class Roots(NamedTuple):
    """How estimates of the roots of some quantities join the direct estimates of those."""

    quantities: Array  # (roots,) indices
    mixing: Array  # (roots, 2): the weight of the direct estimate, and of the root's square

    @classmethod
    def fit(cls, scores: Array, truth: Array, quantities: Array, row_weights: Array) -> "Roots":
        """From held-out (quantities and then roots, rows), and the truth as (quantities, rows)."""
        mixing = np.empty((len(quantities), 2))
        for own, number, root in zip(mixing, quantities, scores[len(truth) :], strict=True):
            squares, errors = root.clip(0) ** 2, truth[number] - scores[number]
            gain = (row_weights @ truth[number]) / (row_weights @ squares or np.inf)
            steps = gain * squares - scores[number]
            pull = _PULL * np.average(errors**2, weights=row_weights)
            share = (row_weights @ (steps * errors) + pull / 2) / (
                row_weights @ steps**2 + pull or 1
            )
            own[:] = 1 - share.clip(0, 1), gain * share.clip(0, 1)
        return cls(quantities, mixing)

    def merged(self, scores: Array) -> Array:
        """(quantities, rows) from (quantities and then roots, rows)."""
        direct, roots = np.split(scores.copy(), [len(scores) - len(self.quantities)])
        direct[self.quantities] *= self.mixing[:, :1]
        direct[self.quantities] += self.mixing[:, 1:] * roots.clip(0) ** 2
        return direct


@dataclass(frozen=True, eq=False)
class Blend:
    """Fitted members, and how their scores add up to amounts with an interval."""

    centre: Array  # (features,) float64, as are the rest
    members: list[LandmarkModel]
    weights: Array  # (members, quantities and then roots)
    means: Array
    roots: Roots
    margins: Array  # (quantities, 2): half the interval is the first + the second × `bounds.room`
    bounds: Bounds

    @cached_property
    def _compiled(self) -> list[landmarks.Compiled]:
        return list(map(landmarks.Compiled.of, self.members))

    def scores(self, parts: Sequence[Array]) -> Array:
        """(3, quantities, rows): the estimate, and the interval's lower and upper end.

        The features come in parts of (features, rows).
        """
        table, total = centred_panels(parts, self.centre), self.means[:, None]
        for model, weights in zip(self._compiled, self.weights, strict=True):
            total = total + landmarks.apply(model, table, parts[0].shape[1])[0] * weights[:, None]
        estimates = self.bounds.nearest(self.roots.merged(total))
        margins = self.margins[:, :1] + self.margins[:, 1:] * self.bounds.room(estimates)
        return self.bounds.clipped(np.array([estimates, estimates - margins, estimates + margins]))

    def to_data(self) -> ModelData:
        """All but the bounds."""
        arrays = {"centre": self.centre, "member_weights": self.weights, "means": self.means}
        data = ModelData({}, arrays | {"root_mixing": self.roots.mixing, "margins": self.margins})
        for number, member in enumerate(self.members):
            data |= landmark_data(member, f"member{number}")
        return data

    @classmethod
    def from_data(cls, data: ModelData, n_features: int, bounds: Bounds) -> Self:
        rooted, n_members = with_roots(bounds), len(data.arrays["member_weights"])
        count = len(bounds.low) + len(rooted)
        margins = data.array("margins", np.float64, len(bounds.low), 2)
        if not n_members or margins.min() < 0:
            raise ValueError("it has no members, or no interval")
        return cls(
            data.array("centre", np.float64, n_features),
            [read_landmarks(data, f"member{i}", n_features, count) for i in range(n_members)],
            data.array("member_weights", np.float64, n_members, count),
            data.array("means", np.float64, count),
            Roots(rooted, data.array("root_mixing", np.float64, len(rooted), 2)),
            margins,
            bounds,
        )
