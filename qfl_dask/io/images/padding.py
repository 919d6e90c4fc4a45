"""How far images of unequal size may be padded to share one array."""

from collections.abc import Sequence

import numpy as np

from qfl_dask.errors import InputError
from qfl_dask.io.images.decoding import MAX_VALUES
from qfl_dask.kernels import Array

_MAX_PADDING = 16  # padded size over true size
_HARMLESS_PIXELS = 1 << 28
_PLAINLY_LARGE = 1 << 22  # pixels. A smaller image is judged once all sizes are known


def _pads_too_much(count: int, height: Array, width: Array, true_pixels: Array) -> Array:
    padded = count * np.multiply(height, width, dtype=float)
    return np.asarray(padded > np.maximum(_MAX_PADDING * true_pixels, _HARMLESS_PIXELS))


def oversized(heights: Array, widths: Array) -> Array:
    """The indices of the largest images, which must go if the others are to share one array."""
    sides = np.column_stack([heights, widths])
    order = np.argsort((sides / np.median(sides, axis=0).clip(1)).max(axis=1), kind="stable")
    height, width = np.maximum.accumulate(sides[order]).T
    fits = ~_pads_too_much(len(sides), height, width, np.cumsum((heights * widths)[order]))
    return order[np.flatnonzero(fits).max(initial=0) + 1 :]


def padded_size(names: Sequence[str] | Array, heights: Array, widths: Array) -> tuple[int, int]:
    height, width = int(heights.max()), int(widths.max())
    if _pads_too_much(len(names), heights.max(), widths.max(), heights @ widths):
        raise InputError(
            f"{names[int((heights * widths).argmax())]} is so much larger than the other "
            f"images that one array would be over {_MAX_PADDING} times their size. Give the "
            "folder itself to the command or estimator, which pads nothing."
        )
    return height, width


def most_padded_pixels(count: int, some_areas: Sequence[int]) -> int:
    """About the largest image that `count` images could be padded to, judging by a few of them."""
    if count <= _MAX_PADDING:
        return MAX_VALUES
    others = count * np.mean(sorted(some_areas)[:-1] or some_areas)
    return int(max(_MAX_PADDING * others / (count - _MAX_PADDING), _PLAINLY_LARGE))
