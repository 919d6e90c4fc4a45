"""Components of the spectrum, rounded to the 16-bit levels that morphology works on."""

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.instruction_sets import TARGET
from qfl_dask.kernels.jit import kernel
from qfl_dask.kernels.morphology import NODATA, TOP
from qfl_dask.kernels.products import TILE, tile_product
from qfl_dask.kernels.strips import AT_A_TIME, STRIP, fill_strips, flattened, put_strip, run_starts
from qfl_dask.kernels.tables import aligned_zeros, round_up, zero_padded
from qfl_dask.kernels.vectors import maximum, minimum, store

_PANEL = TARGET.panel
_times_strip = tile_product(_PANEL, STRIP)


@kernel
def _project(
    bands: Array,
    centre: Array,
    starts: Array,
    axes: Array,
    limit: int,
    strips: Array,
    levels: Array,
) -> None:
    middles = np.full(len(axes), TOP // 2 + 0.5, np.float32)
    lowest = np.float32(max(TOP // 2 - limit, NODATA + 1))
    highest = np.float32(min(TOP // 2 + limit, TOP - 1))
    rounded = np.empty((TILE, STRIP), np.uint16)
    for strip in range(len(starts)):
        if strip % AT_A_TIME == 0:
            fill_strips(bands, centre, starts[strip:], strips, 0)
        for first in range(0, len(axes), TILE):
            for at in range(0, STRIP, _PANEL):
                tile = _times_strip(middles, axes, first, strips, strip % AT_A_TIME, at)
                for i, sums in enumerate(tile):
                    store(rounded, i, at, minimum(maximum(sums, lowest), highest))
            for i in range(min(TILE, len(levels) - first)):
                put_strip(rounded[i:], starts[strip], levels, first + i)


def project_levels(
    block: Array, valid: Array, centre: Array, axes: Array, limit: int = TOP
) -> Array:
    """(components, y, x) within `limit` of mid-level, from (band, y, x).

    Unlike BLAS, this rounds a pixel the same way whatever pixels come with it.
    """
    bands, centre = flattened(block, centre)
    padded = zero_padded(axes, round_up(len(axes), TILE), len(bands))
    levels = np.empty((len(axes), bands.shape[1]), np.uint16)
    strips = aligned_zeros(AT_A_TIME, len(bands) * STRIP)
    _project(bands, centre, run_starts(1, valid.size), padded, limit, strips, levels)
    levels = levels[:, : valid.size].reshape(-1, *valid.shape)
    if not valid.all():
        levels *= valid
    return levels
