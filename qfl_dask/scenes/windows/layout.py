"""Where the windows lie, and what a method must give to map them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import dask.array as da
import numpy as np
from dask.task_spec import Task

from qfl_dask.io.rasters.values import with_nan_for
from qfl_dask.jobs.tiling import Tile, Tiling
from qfl_dask.kernels import Array


@dataclass(frozen=True)
class Layout:
    planes: da.Array
    nodata: float | None
    window: int
    step: int

    @property
    def shape(self) -> tuple[int, int]:
        height, width = (
            (length - self.window) // self.step + 1 for length in self.planes.shape[1:]
        )
        return height, width


# The blocks of the map, the task for one given a codebook and a head, and what tasks read.
WindowTasks: TypeAlias = tuple[Tiling, Callable[[Tile, Task, Task], Task], da.Array]


def as_image(planes: Array, nodata: float | None) -> Array:
    return np.moveaxis(with_nan_for(nodata, planes), 0, -1)
