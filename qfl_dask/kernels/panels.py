"""Pixels in *panels*: one to a vector lane, with all their values side by side in memory.

The last panel overlaps the one before, so that none is partial.
"""

from collections.abc import Sequence

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.instruction_sets import TARGET
from qfl_dask.kernels.jit import kernel, step
from qfl_dask.kernels.products import TILE, tile_product
from qfl_dask.kernels.tables import aligned_empty
from qfl_dask.kernels.vectors import Vector, convert, load, splat, store

PANEL = TARGET.panel
_AT_A_TIME = 512 // PANEL  # panels, so that reading runs along each plane for a while

times_panel = tile_product(PANEL)


@step
def times_panel_up_to(
    n_rows: int, starts: Array, left: Array, row: int, panels: Array, panel: int
) -> tuple[Vector, ...]:
    """As `times_panel`, but quicker where the last two rows lie past `n_rows`. They may be 0."""
    if n_rows - row > TILE - 2:
        return times_panel(starts, left, row, panels, panel)  # type: ignore[no-any-return]
    a, b, c, d, _, _ = times_panel(starts, left, row, panels, panel)  # LLVM drops the unused sums
    zero = splat(np.float32(0), PANEL)
    return a, b, c, d, zero, zero


@step
def panel_start(panel: int, n_pixels: int) -> int:
    """The first pixel of a panel, among at least PANEL pixels."""
    return min(panel * PANEL, n_pixels - PANEL)


@kernel
def _fill(planes: Array, centre: Array, panels: Array, first_plane: int) -> None:
    for first in range(0, len(panels), _AT_A_TIME):
        for plane in range(len(planes)):
            mean = centre[plane]
            for panel in range(first, min(first + _AT_A_TIME, len(panels))):
                stored = load(planes, plane, panel_start(panel, planes.shape[1]), PANEL)
                centred = convert(convert(stored, mean) - mean, np.float32(0))
                store(panels, panel, (first_plane + plane) * PANEL, centred)


def centred_panels(parts: Sequence[Array], centre: Array) -> Array:
    """float32 (panels, planes × PANEL) less `centre`, from parts of (planes, pixels) end to end."""
    if sum(map(len, parts)) != len(centre):
        raise ValueError(f"the model needs {len(centre)} columns")
    n_pixels, first = parts[0].shape[1], 0
    panels = aligned_empty(-(-n_pixels // PANEL), len(centre) * PANEL)
    for part in parts:
        if n_pixels < PANEL:
            part = np.pad(part, [(0, 0), (0, PANEL - n_pixels)])
        if part.strides[1] != part.itemsize:
            part = np.ascontiguousarray(part)
        own_centre = centre[first : first + len(part)].astype(np.result_type(part, np.float32))
        _fill(part, own_centre, panels, first)
        first += len(part)
    return panels
