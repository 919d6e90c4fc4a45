"""A trained kernel ridge classifier, as plain data that workers can use."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from qfl_dask.errors import InputError, require_positive
from qfl_dask.io.model_store import ModelData
from qfl_dask.kernels import Array
from qfl_dask.kernels.calibration import probabilities
from qfl_dask.kernels.kernel_ridge import GaussianKernel
from qfl_dask.kernels.packed_matrix import PackedMatrix

_ROWS_AT_A_TIME = 256  # whose likenesses to the landmarks stay in the cache


@dataclass(frozen=True, eq=False)
class RidgeHead:
    """A row's scores are weighted sums of its likeness to each landmark, plus `intercepts`."""

    classes: Array
    centre: Array  # (features,) float64
    gains: Array  # (features,) float64, which scale the centred row
    landmarks: Array  # (landmarks, features) float32, centred and scaled
    coefficients: Array  # (classes, landmarks) float32
    intercepts: Array  # (classes,) float64
    cost: float  # one over the ridge
    inverse_temperature: float
    n_unlabelled: int  # the rows without a label that it learned from

    @cached_property
    def _packed(self) -> tuple[GaussianKernel, PackedMatrix]:
        return GaussianKernel(self.landmarks), PackedMatrix.of(self.coefficients)

    def __getstate__(self) -> dict[str, Any]:
        """What is sent to workers: not the tables that were packed for this CPU."""
        return {name: value for name, value in vars(self).items() if name != "_packed"}

    def scores(self, rows: Array) -> Array:
        if rows.shape[1] != len(self.centre):
            raise InputError(f"Rows of {rows.shape[1]:,} features do not fit this classifier.")
        (kernel, weigh), scores = self._packed, np.empty((len(rows), len(self.classes)))
        for first in range(0, len(rows), _ROWS_AT_A_TIME):
            some = slice(first, first + _ROWS_AT_A_TIME)
            scaled = ((rows[some] - self.centre) * self.gains).clip(-1e6, 1e6).astype(np.float32)
            scores[some] = weigh.times(kernel(scaled)) + self.intercepts
        return scores

    def probabilities(self, rows: Array) -> Array:
        return probabilities(self.scores(rows), self.inverse_temperature)

    @cached_property
    def fingerprint(self) -> str:
        return self.to_data("").checksum()

    def summary(self) -> dict[str, Any]:
        fields = {"classes": self.classes.tolist(), "C": self.cost}
        fields |= {"inverse_temperature": self.inverse_temperature}
        return fields | {"landmarks": len(self.landmarks), "unlabelled_used": self.n_unlabelled}

    def to_data(self, usual_kernel: str) -> ModelData:
        names = "centre", "gains", "landmarks", "coefficients", "intercepts"
        return ModelData(self.summary(), {f"ridge_{name}": getattr(self, name) for name in names})

    @classmethod
    def _classes_in(cls, data: ModelData) -> Array:
        return data.classes(int, str)

    @classmethod
    def from_data(cls, data: ModelData, n_features: int) -> Self:
        classes, count = cls._classes_in(data), data.fields["landmarks"]
        for name in "C", "inverse_temperature", "landmarks":
            require_positive(name, data.fields[name])
        return cls(
            classes,
            data.array("ridge_centre", np.float64, n_features),
            data.array("ridge_gains", np.float64, n_features),
            data.array("ridge_landmarks", np.float32, count, n_features),
            data.array("ridge_coefficients", np.float32, len(classes), count),
            data.array("ridge_intercepts", np.float64, len(classes)),
            data.fields["C"],
            data.fields["inverse_temperature"],
            int(data.fields["unlabelled_used"]),
        )
