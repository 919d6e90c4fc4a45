"""Writing a Dask array to zarr. A task writes whole chunks, so a retry is harmless."""

from typing import Any

import dask.array as da
import numpy as np
import zarr

from qfl_dask.blocks.progress import persist
from qfl_dask.kernels import Array


def _write(block: Array, target: Any, block_info: dict[Any, Any]) -> Array:
    # Once a job has failed and its store is gone, a task still running must not bring it back.
    zarr.open_array(target.store_path, mode="r")
    target[tuple(slice(*span) for span in block_info[0]["array-location"])] = block
    return np.ones((1,) * block.ndim, bool)


def write_blocks(array: da.Array, target: Any, title: str) -> None:
    aligned = array.rechunk(target.chunks)
    done = aligned.map_blocks(_write, target, chunks=(1,) * array.ndim, meta=np.ones((), bool))
    persist(done, title)
