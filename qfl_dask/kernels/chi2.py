"""The explicit feature map of the additive χ² kernel (Vedaldi and Zisserman 2012)."""

import numpy as np

from qfl_dask.kernels import Array

EXPANSION = 3
_INTERVAL = 0.5


def chi2_map(frequencies: Array) -> Array:
    """(rows, n) to float32 (rows, 3n), whose dot products approximate Σ 2xy / (x + y)."""
    x = frequencies.astype(np.float32, copy=False)
    mapped = np.empty((len(x), EXPANSION, x.shape[1]), np.float32)
    np.sqrt(x * _INTERVAL, out=mapped[:, 0])
    amplitude = mapped[:, 0] * np.float32(np.sqrt(2 / np.cosh(np.pi * _INTERVAL)))
    angle = _INTERVAL * np.log(np.where(x > 0, x, 1))
    np.multiply(amplitude, np.cos(angle), out=mapped[:, 1])
    np.multiply(amplitude, np.sin(angle), out=mapped[:, 2])
    return mapped.reshape(len(x), EXPANSION * x.shape[1])
