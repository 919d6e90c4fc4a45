"""Brightness and contrast. Words are blind to much of both, and they give junk away."""

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel

_REACHES, _CONTRASTS = ("fine", "middle", "coarse"), ("contrast", "colour", "tint", "sparsity")
NAMES = (
    *(f"mean{channel}" for channel in range(4)),
    *(f"{reach}_{contrast}" for reach in _REACHES for contrast in _CONTRASTS),
)

_SAMPLES_A_SIDE, _LARGEST_SIDE = 64, 256  # a larger image has the reaches of the crops learned on
_FLOOR = np.float32(1e-3)  # of the archive's deviation


@kernel
def _mean_differences(planes: Array, step: int, reach: int) -> Array:
    """Each plane's mean, its mean difference at this reach, and the first's mean root of that."""
    n_channels, height, width = planes.shape
    totals, count = np.zeros((3, 4)), 0
    for y in range(0, height - reach, step):
        for x in range(0, width - reach, step):
            if np.isnan(planes[0, y, x] + planes[0, y + reach, x] + planes[0, y, x + reach]):
                continue
            count += 1
            for channel in range(n_channels):
                here = planes[channel, y, x]
                down, across = planes[channel, y + reach, x], planes[channel, y, x + reach]
                difference = abs(down - here) + abs(across - here)
                totals[0, channel] += here
                totals[1, channel] += difference
                if channel == 0:
                    totals[2, 0] += np.sqrt(difference + _FLOOR)
    return totals / max(count, 1)


def image_statistics(planes: Array) -> Array:
    """The statistics in `NAMES`, of up to four planes (channel, y, x) with NaN for nodata.

    Contrast, colour and tint are logarithms of the mean difference between two pixels, in the
    first plane, the second and the rest. Sparsity is how far a few edges make up the contrast.
    """
    side = min(planes.shape[1:])
    step = max(side // _SAMPLES_A_SIDE, 1)
    reaches = 1, min(4, side // 2), min(side, _LARGEST_SIDE) // 4
    means, differences, roots = np.stack([_mean_differences(planes, step, x) for x in reaches], 1)
    differences[:, 2] += differences[:, 3]
    contrasts = np.log(differences + _FLOOR)
    contrasts[:, 3] = contrasts[:, 0] - np.log(np.maximum(roots[:, 0] ** 2, _FLOOR))
    return np.concatenate([means[0], contrasts.ravel()])
