"""The range that amounts keep to, and intervals around estimates of them."""

from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array

COVERAGE = 0.9

_WHOLES, _ROUNDING = (1, 100), 0.025  # what fractions sum to, and how far off typed ones may be
_LEAST_SPREAD = 0.15  # of the mean error: no estimate is taken to be exact


class Bounds(NamedTuple):
    """The lowest and highest value of each quantity, which may be infinite."""

    low: Array  # (quantities,)
    high: Array
    whole: float | None  # what the quantities sum to, if they are fractions

    @classmethod
    def of(cls, amounts: Array) -> "Bounds":
        """The bounds that labels of (rows, quantities) show: 0, 1 or 100, and a constant sum."""
        least, most = amounts.min(axis=0), amounts.max(axis=0)
        low, high = np.where(least >= 0, 0, -np.inf), np.full(len(most), np.inf)
        for whole in _WHOLES if len(most) > 1 and least.min() > -1e-6 else ():
            if np.mean(np.abs(amounts.sum(axis=1) / whole - 1) <= _ROUNDING) >= 0.95:
                return cls(np.zeros(len(most)), np.full(len(most), float(whole)), whole)
        high[(least >= 0) & (most == 100)] = 100
        high[(least >= 0) & (most <= 1)] = 1
        return cls(low, high, None)

    def nearest(self, estimates: Array) -> Array:
        """The nearest (quantities, rows) that keeps to the bounds."""
        if self.whole:
            # Projection onto the simplex lowers all by one amount, and then cuts them off at zero.
            sums = np.cumsum(np.sort(estimates, axis=0)[::-1], axis=0) - self.whole
            estimates = estimates - (sums / np.arange(1, len(sums) + 1)[:, None]).max(axis=0)
        return self.clipped(estimates)

    def clipped(self, values: Array) -> Array:
        return np.asarray(values.clip(self.low[:, None], self.high[:, None]))

    def room(self, estimates: Array) -> Array:
        """How the spread of errors usually goes: as that of a count, or of a share."""
        sides = estimates - self.low[:, None], self.high[:, None] - estimates
        below, above = (np.where(np.isinf(side), 1, side) for side in sides)
        return np.asarray(np.sqrt(below * above))


def fit_margins(errors: Array, room: Array, weights: Array, n_samples: int) -> Array:
    """The a and b for which a + b × room bounds `COVERAGE` of new absolute errors.

    `errors` and `room` are of held-out rows, which are worth `n_samples` independent ones. This is
    conformal prediction, with errors measured against a line that is fitted to them.
    """
    mean_error, mean_room = (np.average(x, weights=weights) for x in (errors, room))
    if not mean_error:
        return np.zeros(2)
    (variance, covariance), _ = np.cov(room, errors, aweights=weights, ddof=0)
    steepest = (1 - _LEAST_SPREAD) * mean_error / (mean_room or np.inf)
    slope = np.clip(covariance / (variance or np.inf), 0, steepest)
    line = np.array([mean_error - slope * mean_room, slope])
    level = min(COVERAGE * (1 + 1 / n_samples), 1)
    ratios = errors / (line[0] + line[1] * room)
    return np.asarray(line * np.quantile(ratios, level, weights=weights, method="inverted_cdf"))
