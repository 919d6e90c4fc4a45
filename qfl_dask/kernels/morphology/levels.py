"""Components of the spectrum, rounded to the 16-bit levels that morphology works on."""

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel
from qfl_dask.kernels.morphology import NODATA, TOP
from qfl_dask.kernels.panels import PANEL, centred_panels, panel_start, times_panel_up_to
from qfl_dask.kernels.products import TILE
from qfl_dask.kernels.tables import round_up, zero_padded
from qfl_dask.kernels.vectors import maximum, minimum, store

_VALUES_AT_A_TIME = 1 << 18  # which stay in the cache


@kernel
def _project(
    panels: Array, axes: Array, middles: Array, limit: int, start: int, stop: int, levels: Array
) -> None:
    lowest = np.float32(max(TOP // 2 - limit, NODATA + 1))
    highest = np.float32(min(TOP // 2 + limit, TOP - 1))
    for panel in range(len(panels)):
        at = start + panel_start(panel, stop - start)
        for first in range(0, len(axes), TILE):
            tile = times_panel_up_to(len(levels), middles, axes, first, panels, panel)
            for i in range(TILE):
                if first + i < len(levels):
                    store(levels, first + i, at, minimum(maximum(tile[i], lowest), highest))


def project_levels(
    block: Array, valid: Array, centre: Array, axes: Array, limit: int = TOP
) -> Array:
    """(components, y, x) within `limit` of mid-level, from (band, y, x).

    Unlike BLAS, this rounds a pixel the same way whatever pixels come with it.
    """
    bands = block.reshape(len(block), -1)
    padded = zero_padded(axes, round_up(len(axes), TILE), len(bands))
    middles = np.full(len(padded), TOP // 2 + 0.5, np.float32)
    levels = np.empty((len(axes), max(valid.size, PANEL)), np.uint16)
    size = round_up(_VALUES_AT_A_TIME // len(bands), PANEL)
    for first in range(0, valid.size, size):
        stop = min(first + size, levels.shape[1])
        start = min(first, stop - PANEL)
        panels = centred_panels([bands[:, start:stop]], centre)
        _project(panels, padded, middles, limit, start, stop, levels)
    levels = levels[:, : valid.size].reshape(-1, *valid.shape)
    if not valid.all():
        levels *= valid
    return levels
