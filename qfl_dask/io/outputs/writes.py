"""Writing Dask arrays to zarr. A task writes one whole chunk, so a retry is harmless.

Every chunk is written, even one of fill values, and none appears in part. So the chunks that exist
are the record of what is done.
"""

import uuid
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef

from qfl_dask.io.stores import open_group
from qfl_dask.jobs.batches import batch_size, n_threads, run_batches
from qfl_dask.jobs.graphs import array_from_layer, boxed
from qfl_dask.jobs.passes import Graph, take_passes, tasks_of
from qfl_dask.jobs.scratch import Scratch, out_of_reach
from qfl_dask.kernels import Array
from qfl_dask.locations import Location, files_under

_READS_A_THREAD, _READS_A_FIRST_READ = 32, 16


def _batches(graph: Graph, tasks: Sequence[Task]) -> Iterator[da.Array]:
    """Two batches share no work, so they are large: as large as a bounded number of reads allows.

    With halos, a block that is read waits in memory for its neighbours, but only within a batch.
    """
    most_tasks, usual_reads, left = 16 * batch_size(), _READS_A_THREAD * n_threads(), deque(tasks)
    while left:
        name, needed, n_reads, n_tasks = f"write-{uuid.uuid4().hex}", {}, 0, 0
        most_reads = usual_reads
        while left and n_tasks < most_tasks and n_reads < most_reads:
            needed[name, n_tasks] = task = Task((name, n_tasks), boxed, left.popleft())
            wanted, n_tasks = list(task.dependencies), n_tasks + 1
            while wanted:
                if (key := wanted.pop()) not in needed and key in graph:
                    needed[key] = node = graph[key]
                    wanted += (inputs := getattr(node, "dependencies", ()))
                    n_reads += isinstance(node, Task) and not inputs
            if n_tasks == 1:  # what one task needs, such as a flood of all tiles, is not done often
                most_reads = max(most_reads, _READS_A_FIRST_READ * n_reads)
        yield array_from_layer(name, needed, ((1,) * n_tasks,), object, [])


def _run(graph: Graph, tasks: Sequence[Task], title: str, total: int) -> None:
    if tasks:
        run_batches(_batches(graph, tasks), title, total - len(tasks), total)


def _save(scratch: Scratch, section: str, number: int, block: Array) -> None:
    is_box = block.dtype == object
    columns = {str(i): part for i, part in enumerate(block[0])} if is_box else {"block": block}
    scratch.save(section, str(number), columns)


def _load(scratch: Scratch, section: str, number: int) -> Array:
    columns = scratch.load(section, str(number))
    return columns["block"] if "block" in columns else boxed(list(columns.values()))


def _run_passes(graph: Graph, scratch: Scratch) -> None:
    """Compute the blocks that passes keep, and make the graph read them from scratch."""
    # Passes of one depth and size run together, and so share what they read.
    for _, group in groupby(take_passes(graph).items(), lambda item: item[0][:2]):
        passes = dict(group)
        saved = {kept: set(scratch.names(kept.name)) for kept in passes}
        sources = {(n, kept): x for kept, blocks in passes.items() for n, x in blocks.values()}
        saves = [
            Task(None, _save, scratch, kept.name, number, sources[number, kept])
            for number, kept in sorted(sources)
            if str(number) not in saved[kept]
        ]
        _run(graph, saves, next(iter(passes)).title, len(sources))
        for kept, blocks in passes.items():
            loads = {key: Task(key, _load, scratch, kept.name, n) for key, (n, _) in blocks.items()}
            if (
                not kept.is_boxed
            ):  # a block that neighbours shared would wait in memory for them all
                readers = [
                    k for k, x in graph.items() if not loads.keys().isdisjoint(x.dependencies)
                ]
                graph |= {key: graph[key].substitute(loads, key=key) for key in readers}
            graph |= loads


def _write(marker: Location, target: Any, index: tuple[int, ...], block: Array) -> None:
    if not marker.exists():  # nor may a task that outlives its job bring the store back
        raise out_of_reach(marker.parent)
    target.with_config({"write_empty_chunks": True}).blocks[index] = block


def _missing(store: Location, target: Any) -> Iterator[tuple[int, ...]]:
    present = {name for name, (size, _) in files_under(store / target.path).items() if size}
    chunks = np.ndindex(target.cdata_shape)
    return (index for index in chunks if target.metadata.encode_chunk_key(index) not in present)


def write_blocks(
    store: Location, arrays: Mapping[str, da.Array], scratch: Scratch, title: str
) -> None:
    """Fill the chunks that the store's arrays of these names still lack."""
    group = open_group(store, "r+")
    marker = store / ("zarr.json" if group.metadata.zarr_format == 3 else ".zgroup")
    targets: dict[str, Any] = {name: group[name] for name in arrays}
    aligned = {name: array.rechunk(targets[name].chunks) for name, array in arrays.items()}
    writes = [
        Task(None, _write, marker, target, index, TaskRef((aligned[name].name, *index)))
        for name, target in targets.items()
        for index in _missing(store, target)
    ]
    if writes:
        graph = tasks_of(*aligned.values())
        _run_passes(graph, scratch)
        _run(graph, writes, title, sum(array.npartitions for array in aligned.values()))
    if any(any(_missing(store, target)) for target in targets.values()):
        raise out_of_reach(store)
