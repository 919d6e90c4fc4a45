"""Windows for the default method, which share the maps of the block that they lie in."""

import numpy as np
from dask.task_spec import Task

from qfl_dask.features.quaternion.moment_codebook import MomentCodebook
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.jobs.tiling import Tile, Tiling
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array
from qfl_dask.kernels.value_range import LARGEST_VALUE
from qfl_dask.scenes.parts import Head
from qfl_dask.scenes.windows.layout import Layout, WindowTasks, as_image

_WINDOWS_A_SIDE, _PIXELS_A_SIDE = 24, 2048  # at most, in a block


@one_blas_thread
def _moment_probabilities(
    planes: Array,
    nodata: float | None,
    tops: Array,
    lefts: Array,
    window: int,
    codebook: MomentCodebook,
    head: Head,
) -> Array:
    pixels = as_image(planes, nodata)
    has_data = (
        np.abs(pixels[np.ix_(tops + window // 2, lefts + window // 2)]) < LARGEST_VALUE
    ).all(axis=2)
    probabilities = np.full((len(tops), len(lefts), len(head.classes)), np.nan, np.float32)
    rows = codebook.window_rows(pixels, tops, lefts, (window, window)) if has_data.any() else ()
    for row, descriptors in enumerate(rows):
        known = has_data[row] & descriptors.any(axis=1)
        probabilities[row, known] = head.probabilities(descriptors[known])
    return np.moveaxis(probabilities, 2, 0)


def moment_blocks(layout: Layout, codebook: MomentCodebook) -> WindowTasks:
    """The maps are too large to keep, so each block makes its own, on one lattice for all."""
    encoder, windows, bands = codebook.encoder, Windows(layout.planes), len(layout.planes)
    period, window, step = encoder.lattice.pitch << encoder.n_levels - 1, layout.window, layout.step

    def task(tile: Tile, *model: Task) -> Task:
        tops, lefts = (np.arange(*span) * step for span in (tile.y, tile.x))
        y, x = (
            (int(at[0]) // period * period, int(at[-1]) + window + period) for at in (tops, lefts)
        )
        planes = windows.task((0, bands), y, x)
        return Task(
            None,
            _moment_probabilities,
            planes,
            layout.nodata,
            tops - y[0],
            lefts - x[0],
            window,
            *model,
        )

    side = _PIXELS_A_SIDE // step // (1 if bands <= 16 else 4)
    return Tiling(*layout.shape, int(np.clip(side, 1, _WINDOWS_A_SIDE))), task, layout.planes
