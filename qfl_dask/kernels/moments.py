"""Mean and covariance in float64, in a form that merges without losing precision."""

from dataclasses import dataclass

import numpy as np

from qfl_dask.kernels import Array


@dataclass(frozen=True)
class Moments:
    """The count, mean and scatter of some rows. Those of two tables add to those of both."""

    count: int
    mean: Array  # (columns,)
    scatter: Array  # (columns, columns), summed outer products about the mean

    @classmethod
    def of(cls, rows: Array) -> "Moments":
        mean = rows.sum(axis=0, dtype=np.float64) / max(len(rows), 1)
        centred = rows - mean
        return cls(len(rows), mean, centred.T @ centred)

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        fraction = other.count / max(count, 1)
        shift = other.mean - self.mean
        between = np.outer(shift, shift) * self.count * fraction
        return Moments(count, self.mean + shift * fraction, self.scatter + other.scatter + between)

    @property
    def covariance(self) -> Array:
        return self.scatter / self.count

    @property
    def second_moment(self) -> Array:
        """The mean of x·xᵀ: the covariance about zero."""
        return np.asarray(self.covariance + np.outer(self.mean, self.mean))
