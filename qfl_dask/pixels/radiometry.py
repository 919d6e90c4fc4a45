"""Matching another date's bands to the training scene's, by a scale and an offset for each."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.band_limits import sorted_columns

# Each band is matched at the means of two parts of its values. Haze adds least to the dark side,
# and a mean, unlike a quantile, does not jump by whole digital numbers.
_PARTS = (0.02, 0.25), (0.35, 0.65)
_MOST_EXCESS = 0.3  # of a clear pixel past the usual range, in units of that range
_LEAST_CLEAR = 0.1  # the share of the pixels that is always taken for clear
_MOST_GAIN = 1.4  # between scenes that are in the same units


def _levels(spectra: Array) -> Array:
    """(2, bands): the dark level and the middle one."""
    ordered, count = sorted_columns(spectra), len(spectra)
    parts = (ordered[:, int(low * count) : int(high * count) + 1] for low, high in _PARTS)
    return np.array([part.mean(axis=1, dtype=float) for part in parts])


def _excess(spectra: Array, usual_range: Array) -> Array:
    """How far each pixel's worst band lies outside the range, in units of the range."""
    low, high = usual_range
    distances = spectra - (low + high) / 2
    distances /= high - low + 1e-30
    return np.asarray(np.abs(distances, out=distances).max(axis=1) - 0.5)


def _is_clear(excess: Array) -> Array:
    return np.asarray(excess <= max(np.quantile(excess, _LEAST_CLEAR), _MOST_EXCESS))


@dataclass(frozen=True, eq=False)
class Radiometry:
    """The dark and the middle level of each band in a scene's clear pixels."""

    usual_range: Array  # (2, bands)
    levels: Array  # (2, bands), of the pixels that are near that range

    @classmethod
    def of(cls, spectra: Array, usual_range: Array) -> Self:
        return cls(usual_range, _levels(spectra[_is_clear(_excess(spectra, usual_range))]))

    def _fitted(self, spectra: Array, scales: Array, most_gain: float) -> tuple[Array, Array]:
        """Scales within a factor of `most_gain` of `scales`, and offsets, that match the levels."""
        theirs = _levels(spectra)
        spreads = np.ptp(self.levels, axis=0), np.ptp(theirs, axis=0)
        ratios = np.divide(*spreads, out=scales.copy(), where=np.min(spreads, axis=0) > 0)
        ratios = ratios.clip(scales / most_gain, scales * most_gain)
        return ratios, self.levels[1] - ratios * theirs[1]

    def matching(self, spectra: Array, is_rescaled: bool) -> tuple[Array, Array]:
        """The scales and the offsets that give (pixels, bands) these levels.

        Cloud must not count, so only the pixels near the usual range do. If hardly any are, or the
        values are known to be rescaled, a first guess from all the pixels brings them there.
        """
        scales, offsets = np.ones(spectra.shape[1]), np.zeros(spectra.shape[1])
        clear_share = np.mean(_excess(spectra, self.usual_range) <= _MOST_EXCESS)
        if is_rescaled or clear_share < _LEAST_CLEAR:
            scales, offsets = self._fitted(spectra, scales, np.inf)
        is_clear = _is_clear(_excess(spectra * scales + offsets, self.usual_range))
        return self._fitted(spectra[is_clear], scales, _MOST_GAIN)
