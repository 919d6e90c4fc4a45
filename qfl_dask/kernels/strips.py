"""Planes as *strips*: 64 pixels, one to a vector lane, centred and in float32.

A strip is one or more panels, and is made of short runs of pixels.
Runs at an edge overlap, so that none is partial.
"""

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import step
from qfl_dask.kernels.panels import PANEL
from qfl_dask.kernels.tables import round_up
from qfl_dask.kernels.vectors import convert, load, prefetch, store

STRIP, RUN = 64, 8
N_PANELS = STRIP // PANEL  # in a strip
AT_A_TIME = 4  # strips converted together, so that reading runs along each plane for a while
_RUNS, _PLANES_AHEAD = STRIP // RUN, 6


def run_starts(height: int, width: int) -> Array:
    """(strips, runs). A strip is a square where there is room, as near pixels are alike."""
    if min(height, width) < RUN:
        size = max(height * width, RUN)
        return np.arange(0, round_up(size, STRIP), RUN).clip(max=size - RUN).reshape(-1, _RUNS)
    rows = np.arange(round_up(height, _RUNS)).clip(max=height - 1).reshape(-1, 1, _RUNS)
    columns = np.arange(0, width, RUN).clip(max=width - RUN)
    return np.asarray(rows * width + columns[:, None]).reshape(-1, _RUNS)


def flattened(planes: Array, centre: Array) -> tuple[Array, Array]:
    """Contiguous (planes, pixels) of at least a run, and the centre in a dtype that suits them."""
    flat = np.ascontiguousarray(planes).reshape(len(planes), np.prod(planes.shape[1:]))
    if flat.shape[1] < RUN:
        flat = np.pad(flat, [(0, 0), (0, RUN - flat.shape[1])])
    return flat, centre.astype(np.result_type(flat, np.float32))


@step
def fill_strips(planes: Array, centre: Array, starts: Array, strips: Array, to: int) -> None:
    """Put the first few strips of `starts` in `strips`, a panel a row, from its plane `to` on."""
    for plane in range(len(planes)):
        mean = centre[plane]
        for strip in range(min(len(starts), AT_A_TIME)):
            for run in range(_RUNS):
                prefetch(planes, plane + _PLANES_AHEAD, starts[strip, run])
                values = convert(load(planes, plane, starts[strip, run], RUN), mean) - mean
                panel, lane = strip * N_PANELS + run * RUN // PANEL, run * RUN % PANEL
                store(strips, panel, (to + plane) * PANEL + lane, convert(values, np.float32(0)))


@step
def put_strip(strip: Array, starts: Array, planes: Array, plane: int) -> None:
    """Copy the first row of `strip` to its pixels in one of `planes`."""
    for run in range(_RUNS):
        store(planes, plane, starts[run], load(strip, 0, run * RUN, RUN))
