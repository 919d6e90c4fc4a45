"""Joining members into amounts and intervals, by how they did on regions that they had not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from qfl_dask.estimators.landmark_data import landmark_data, read_landmarks
from qfl_dask.estimators.stacking import sparse_solution
from qfl_dask.io.model_store import ModelData
from qfl_dask.kernels import Array, landmarks
from qfl_dask.kernels.amounts import Bounds
from qfl_dask.kernels.landmarks import LandmarkModel

_PULL = 20  # of the weights towards equal ones, in held-out samples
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


@dataclass(frozen=True, eq=False)
class Blend:
    """Fitted members, and how their scores add up to amounts with an interval."""

    centre: Array  # (features,) float64, as are the rest
    members: list[LandmarkModel]
    weights: Array  # (members, quantities)
    means: Array  # (quantities,)
    margins: Array  # (quantities, 2): half the interval is the first + the second × `bounds.room`
    bounds: Bounds

    @cached_property
    def _compiled(self) -> list[landmarks.Compiled]:
        return list(map(landmarks.Compiled.of, self.members))

    def scores(self, parts: Sequence[Array]) -> Array:
        """(3, quantities, rows): the estimate, and the interval's lower and upper end.

        The features come in parts of (features, rows).
        """
        table, total = landmarks.centred_table(parts, self.centre), self.means[:, None]
        for model, weights in zip(self._compiled, self.weights, strict=True):
            total = total + landmarks.apply(model, table, parts[0].shape[1])[0] * weights[:, None]
        estimates = self.bounds.nearest(total)
        margins = self.margins[:, :1] + self.margins[:, 1:] * self.bounds.room(estimates)
        return self.bounds.clipped(np.array([estimates, estimates - margins, estimates + margins]))

    def to_data(self) -> ModelData:
        """All but the bounds."""
        arrays = {"centre": self.centre, "member_weights": self.weights, "means": self.means}
        data = ModelData({}, arrays | {"margins": self.margins})
        for number, member in enumerate(self.members):
            data |= landmark_data(member, f"member{number}")
        return data

    @classmethod
    def from_data(cls, data: ModelData, n_features: int, bounds: Bounds) -> Self:
        n_members, count = len(data.arrays["member_weights"]), len(bounds.low)
        margins = data.array("margins", np.float64, count, 2)
        if not n_members or margins.min() < 0:
            raise ValueError("it has no members, or no interval")
        return cls(
            data.array("centre", np.float64, n_features),
            [read_landmarks(data, f"member{i}", n_features, count) for i in range(n_members)],
            data.array("member_weights", np.float64, n_members, count),
            data.array("means", np.float64, count),
            margins,
            bounds,
        )
