"""Writing Dask arrays to zarr. A task writes whole chunks, so a retry is harmless.

Every chunk is written, even one of fill values, and none appears in part. So the chunks that exist
are the record of what is done.
"""

import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import List, Task, TaskRef

from qfl_dask.io.stores import open_group
from qfl_dask.jobs.blocks import Blocks, Index, Stage
from qfl_dask.jobs.runner import compute_blocks, run_job, stages_of
from qfl_dask.jobs.scratch import Scratch, out_of_reach
from qfl_dask.jobs.tiling import TILE_SIZE, Tiling
from qfl_dask.kernels import Array
from qfl_dask.locations import Location, files_under

_COUNTED_SIDE = 8 * TILE_SIZE


def _chunk_of(array: Any, index: Index) -> Index:
    return (0,) * (int(array.ndim) - len(index)) + index


@dataclass(frozen=True)
class ZarrBlocks:
    """Arrays of one zarr group. A block is one chunk of each; any extra, leading axis is whole."""

    store: Location
    arrays: list[Any]
    shape: tuple[int, ...]  # of the grid of blocks

    def __str__(self) -> str:
        return str(self.store)

    def finished(self) -> set[Index]:
        indices: Iterable[Index] = np.ndindex(self.shape)
        for array in self.arrays:
            present = {x for x, (size, _) in files_under(self.store / array.path).items() if size}
            key_of = array.metadata.encode_chunk_key
            indices = [at for at in indices if present and key_of(_chunk_of(array, at)) in present]
        return set(indices)

    def write(self, index: Index, blocks: list[Array]) -> None:
        root = "zarr.json" if self.arrays[0].metadata.zarr_format == 3 else ".zgroup"
        if not (self.store / root).exists():  # on a worker that cannot see it, or after the job
            raise out_of_reach(self.store)
        for array, block in zip(self.arrays, blocks, strict=True):
            array.with_config({"write_empty_chunks": True}).blocks[_chunk_of(array, index)] = block


def write_blocks(
    store: Location, arrays: Mapping[str, da.Array], scratch: Scratch, title: str
) -> None:
    """Run the stages of these arrays, then fill the chunks that the store's namesakes lack."""
    group = open_group(store, "r+")
    targets: list[Any] = [group[name] for name in arrays]
    aligned = [x.rechunk(target.chunks) for x, target in zip(arrays.values(), targets, strict=True)]

    def task(*index: int) -> List:
        return List(*(TaskRef((array.name, *_chunk_of(array, index))) for array in aligned))

    shape = min((array.numblocks for array in aligned), key=len)
    blocks = ZarrBlocks(store, targets, shape)
    last = Stage(f"output-{aligned[0].name}", shape, task, aligned, title=title, store=blocks)
    run_job(stages_of(last), scratch)


def _count_in(array: Any, window: tuple[slice, slice], values: Sequence[Any]) -> list[int]:
    block = array[(..., *window)]
    return [
        int(np.count_nonzero(block == value if value == value else np.isnan(block)))
        for value in values
    ]


def count_values(store: Location, name: str, values: Sequence[Any]) -> list[int]:
    """How often each value comes in a finished (..., y, x) array of a store."""
    array: Any = open_group(store)[name]
    if len(squares := Tiling(array.shape[-2], array.shape[-1], _COUNTED_SIDE)) == 1:
        return _count_in(array, np.s_[:, :], values)

    def task(number: int) -> Task:
        _, y, x = squares[number]
        return Task(None, _count_in, array, (slice(*y), slice(*x)), values)

    counts = compute_blocks(Blocks(f"count-{uuid.uuid4().hex}", (len(squares),), task), "Counting")
    return list(np.sum(counts, axis=0).tolist())
