"""The scale of the training pixels: it sets the variance floor, and shows input on another."""

from dataclasses import dataclass

import numpy as np

from qfl_dask.kernels import Array

_SAMPLE_ROWS = 20_000


@dataclass(frozen=True)
class ValueRange:
    dtype: str
    low: float
    high: float

    @classmethod
    def of(cls, patches: Array, dtype: str) -> "ValueRange":
        """The central 99.8% of the values of shuffled patches: hot pixels must not set it."""
        values = patches[:_SAMPLE_ROWS].astype(np.float64)
        low, high = np.quantile(values, [0.001, 0.999])
        if low == high:
            low, high = values.min(), values.max()
        return cls(dtype, float(low), float(high))

    def floor(self, variance_floor: float) -> float:
        """A floor given for values from 0 to 255, on this scale."""
        span = self.high - self.low or abs(self.high) or 255
        return variance_floor * (span / 255) ** 2

    def is_sure_of(self, dtype: str) -> bool:
        """Integers of the training dtype need no look at their values."""
        return dtype == self.dtype and np.dtype(dtype).kind != "f"

    def admits(self, dtype: str, peak: float, mean: float) -> bool:
        """Whether an image with this largest and mean magnitude can be on the same scale."""
        ours, theirs = np.dtype(self.dtype), np.dtype(dtype)
        size = max(abs(self.low), abs(self.high))
        if not peak or not size or self.is_sure_of(dtype):
            return True
        if theirs.kind != "f" and size > np.iinfo(theirs).max:
            return False
        if ours.kind != "f" and peak > np.iinfo(ours).max:
            return False
        return size / 100 <= peak and mean <= 20 * size

    def __str__(self) -> str:
        return f"{self.dtype} from {self.low:.4g} to {self.high:.4g}"
