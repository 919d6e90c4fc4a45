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
def _mean_differences(planes: Array, step: int, reaches: tuple[int, ...], totals: Array) -> None:
    """Fill (3, reaches, channels): each plane's mean, its mean difference, and their mean root."""
    n_channels, height, width = planes.shape
    for i, reach in enumerate(reaches):
        for channel in range(n_channels):
            values = differences = roots = count = 0.0
            for y in range(0, height - reach, step):
                row, below = planes[channel, y], planes[channel, y + reach]
                for x in range(0, width - reach, step):
                    difference = abs(below[x] - row[x]) + abs(row[x + reach] - row[x])
                    if not np.isnan(difference):
                        count += 1
                        values += row[x]
                        differences += difference
                        roots += np.sqrt(difference + _FLOOR) if channel == 0 else 0
            totals[0, i, channel] = values / max(count, 1)
            totals[1, i, channel] = differences / max(count, 1)
            totals[2, i, channel] = roots / max(count, 1)


def image_statistics(planes: Array) -> Array:
    """The statistics in `NAMES`, of up to four planes (channel, y, x) with NaN for nodata.

    Contrast, colour and tint are logarithms of the mean difference between two pixels, in the
    first plane, the second and the rest. Sparsity is how far a few edges make up the contrast.
    """
    side = min(planes.shape[1:])
    step = max(side // _SAMPLES_A_SIDE, 1)
    reaches = 1, min(4, side // 2), min(side, _LARGEST_SIDE) // 4
    means, differences, roots = totals = np.zeros((3, len(reaches), 4))
    _mean_differences(np.ascontiguousarray(planes), step, reaches, totals)
    differences[:, 2] += differences[:, 3]
    contrasts = np.log(differences + _FLOOR)
    contrasts[:, 3] = contrasts[:, 0] - np.log(np.maximum(roots[:, 0] ** 2, _FLOOR))
    return np.concatenate([means[0], contrasts.ravel()])
