"""The scale of the training pixels: it sets the variance floor, and shows input on another."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from qfl_dask.errors import InputError
from qfl_dask.kernels import Array

LARGEST_VALUE = 1e30  # beyond it lie only fill values, such as the lowest float32

_MODEL = "the model was trained on"
_SAMPLE_ROWS = 20_000
_TOO_DARK, _TOO_BRIGHT = 1 / 100, 20


def _without_fill(values: Array) -> Array:
    """Drop an extreme that stands far apart from all else, as an undeclared −9999 does."""
    lowest, highest = values.min(), values.max()
    inner = values[(values > lowest) & (values < highest)]
    if not inner.size or not (span := np.ptp(inner)):
        return values
    return np.asarray(values[(values >= inner.min() - span) & (values <= inner.max() + span)])


@dataclass(frozen=True)
class ValueRange:
    """The dtype of the training pixels, and the range that nearly all of their values lie in."""

    dtype: str
    low: float
    high: float

    def __post_init__(self) -> None:
        is_numeric = isinstance(self.dtype, str) and np.dtype(self.dtype).kind in "iuf"
        if not is_numeric or not -np.inf < self.low <= self.high < np.inf:
            raise ValueError(f"{self} is not a range of numbers")

    @classmethod
    def of(cls, rows: Array, dtype: str) -> "ValueRange":
        """The central 99.8% of the values of shuffled rows: hot pixels must not set it."""
        values = _without_fill(rows[:_SAMPLE_ROWS].astype(np.float64))
        low, high = np.quantile(values, [0.001, 0.999])
        if low == high:
            low, high = values.min(), values.max()
        return cls(dtype, float(low), float(high))

    def floor(self, variance_floor: float) -> float:
        """A floor given for values from 0 to 255, on this scale."""
        span = self.high - self.low or abs(self.high) or 255
        return variance_floor * (span / 255) ** 2

    @property
    def _size(self) -> float:
        return max(abs(self.low), abs(self.high))

    def is_sure_of(self, dtype: str) -> bool:
        """Whether input of this dtype must be on the same scale, as bytes are."""
        return dtype == self.dtype == "uint8"

    def _refusal(self, source: str, dtype: str, peak: float, owner: str) -> InputError:
        return InputError(
            f"{source} holds {dtype} up to {peak:.4g}, but {owner} {self.dtype} "
            f"from {self.low:.4g} to {self.high:.4g}. Bring them to one scale (`scale`, `offset`)."
        )

    def require_dtype_fits(
        self, source: str, dtype: str, pixels: Array, owner: str = _MODEL
    ) -> None:
        """Refuse pixels of another dtype whose values are plainly on another scale too."""
        if dtype == self.dtype or not self._size:
            return
        ours, theirs = np.dtype(self.dtype), np.dtype(dtype)
        limit = _TOO_BRIGHT * self._size if ours.kind == "f" else np.iinfo(ours).max
        peak = float(np.max(pixels, initial=0, where=np.isfinite(pixels)))
        if peak > limit or (theirs.kind != "f" and self._size > np.iinfo(theirs).max):
            raise self._refusal(source, dtype, peak, owner)

    def require_same_scale(
        self, source: str, dtype: str, parts: Iterable[Array], owner: str = _MODEL
    ) -> None:
        """Refuse input that is far darker or brighter. `parts` must come from all over it."""
        values = np.abs(np.concatenate([part.ravel() for part in parts]), dtype=np.float64)
        values = values[values < LARGEST_VALUE]
        if not values.size or not self._size or not np.ptp(values):
            return
        if values.max() < _TOO_DARK * self._size or np.median(values) > _TOO_BRIGHT * self._size:
            raise self._refusal(source, dtype, values.max(), owner)

    def require_alike(self, source: str, dtype: str, sample: Array, owner: str = _MODEL) -> None:
        """Refuse a sample from all over the input if its dtype or its scale does not fit."""
        self.require_dtype_fits(source, dtype, sample, owner)
        if not self.is_sure_of(dtype):
            self.require_same_scale(source, dtype, [sample], owner)
