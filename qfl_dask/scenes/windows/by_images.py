"""Windows for a foreign transformer, which is given each one as an image."""

import numpy as np
from dask.task_spec import Task

from qfl_dask.jobs.tiling import Tile, Tiling
from qfl_dask.jobs.windows import Windows
from qfl_dask.kernels import Array
from qfl_dask.scenes.parts import ForeignEncoder, Head
from qfl_dask.scenes.windows.layout import Layout, WindowTasks, as_image

_WINDOWS_A_SIDE, _PIXELS_A_SIDE = 24, 2048  # at most, in a block


def _probabilities(
    planes: Array, nodata: float | None, window: int, step: int, encoder: ForeignEncoder, head: Head
) -> Array:
    """(class, y, x) for the windows of a block. One with any nodata gets NaN."""
    pixels, shape = as_image(planes, nodata), (window, window, len(planes))
    crops = np.lib.stride_tricks.sliding_window_view(pixels, shape)[::step, ::step, 0]
    probabilities = np.full((*crops.shape[:2], len(head.classes)), np.nan, np.float32)
    for row, images in zip(probabilities, crops, strict=True):
        if (is_whole := np.isfinite(images).all(axis=(1, 2, 3))).any():
            row[is_whole] = head.probabilities(encoder.rows_of(images[is_whole], "A window"))
    return np.moveaxis(probabilities, 2, 0)


def image_blocks(layout: Layout) -> WindowTasks:
    windows, window, step = Windows(layout.planes), layout.window, layout.step

    def task(tile: Tile, *model: Task) -> Task:
        spans = ((first * step, (stop - 1) * step + window) for first, stop in (tile.y, tile.x))
        planes = windows.task((0, len(layout.planes)), *spans)
        return Task(None, _probabilities, planes, layout.nodata, window, step, *model)

    side = int(np.clip(_PIXELS_A_SIDE // max(step, window), 1, _WINDOWS_A_SIDE))
    return Tiling(*layout.shape, side), task, layout.planes
