"""The one way that work is run. A job is a list of stages, and each writes whole blocks.

A stage makes only the blocks that its store lacks, so running a job again resumes it. Its graph is
built a batch of blocks at a time, so neither client nor scheduler ever holds the whole of one.
"""

import dataclasses
import itertools
import math
import uuid
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import dask.array as da
from dask.task_spec import Task

from qfl_dask.jobs.blocks import Blocks, BlocksLayer, Index, Needs, Stage, blocks_of, graph_of
from qfl_dask.jobs.culling import Graph, TaskSource
from qfl_dask.jobs.progress import progress_bar
from qfl_dask.jobs.scheduling import current_client, n_threads, run_batches
from qfl_dask.jobs.scratch import Scratch, ScratchBlocks, out_of_reach

_FEWEST_BLOCKS, _BLOCKS_A_THREAD = 256, 4  # in a batch
_FEW_COMMON_TASKS, _BLOCKS_A_COMMON_TASK = 16, 16


def _blocks_under(needs: Needs) -> list[Blocks]:
    return [x.blocks for x in graph_of(needs).layers.values() if isinstance(x, BlocksLayer)]


def stages_of(*needs: Blocks | da.Array) -> list[Stage]:
    """The job for these blocks and arrays: each stage among or beneath them, in running order."""
    stages = (blocks for blocks in _blocks_under(needs) if isinstance(blocks, Stage))
    return sorted(stages, key=lambda stage: stage.number)


def batch_size() -> int:
    """How many blocks of a stage go into one graph."""
    return max(_FEWEST_BLOCKS, _BLOCKS_A_THREAD * n_threads())


def _batches(
    source: TaskSource, blocks: Blocks, indices: Sequence[Index]
) -> Iterator[tuple[Graph, list[Any]]]:
    keys: list[Any] = [(blocks.name, *index) for index in indices]
    if not keys:
        return
    size = batch_size()
    alike = (x for x in _blocks_under([blocks]) if x.shape[-2:] == blocks.shape[-2:])
    widths = [x.columns_a_batch for x in alike if x.columns_a_batch]
    # A large cluster has the memory for a wider panel, and needs one to keep its threads busy.
    width = max(*widths, math.isqrt(_BLOCKS_A_THREAD * n_threads())) if widths else blocks.shape[-1]
    n_common = len(source.common_to(keys[0], keys[-1])) if len(keys) > min(size, width) else 0
    if n_common > _FEW_COMMON_TASKS:  # each batch redoes those, so that must be a small part of it
        size, width = max(size, _BLOCKS_A_COMMON_TASK * n_common), blocks.shape[-1]
    panels = defaultdict(list)
    for key in keys:
        panels[key[-1] // width].append(key)
    for panel in panels.values():
        for first in range(0, len(panel), size):
            yield source.graph_for(panel[first : first + size]), panel[first : first + size]


def _results(
    source: TaskSource, blocks: Blocks, indices: Sequence[Index], title: str, n_done: int = 0
) -> Iterator[tuple[Any, Any]]:
    source.replace(blocks)
    with progress_bar(title) as update:
        counts, total = itertools.count(n_done + 1), n_done + len(indices)
        batches = _batches(source, blocks, indices)
        if source.reads_scratch and current_client():
            # A scheduler knows a task by its key, so another job could be given these readers.
            suffix = uuid.uuid4().hex
            batches = ((source.with_suffix(x, suffix, set(keys)), keys) for x, keys in batches)
        yield from run_batches(batches, lambda: update(next(counts), total))


def _write_missing(source: TaskSource, stage: Stage, store: Any) -> None:
    def missing() -> list[Index]:
        finished = store.finished()
        return [index for index in stage.indices() if index not in finished]

    def task(*index: int) -> Task:
        return Task(None, store.write, index, stage.task_for(*index))

    if todo := missing():
        writes = Blocks(f"write-{uuid.uuid4().hex}", stage.shape, task, [stage])
        n_done = len(stage) - len(todo)
        # No future is kept: its tasks would stay on the scheduler, and run again if a worker died.
        deque(_results(source, writes, todo, stage.title, n_done), maxlen=0)
        if missing():
            raise out_of_reach(store)


def _run_stage(source: TaskSource, stage: Stage, scratch: Scratch | None) -> None:
    """Store a stage's blocks, and have the tasks of later stages take them from there."""
    if stage.store:
        _write_missing(source, stage, stage.store)
    elif scratch:
        _write_missing(source, stage, store := ScratchBlocks(scratch, stage.name))
        source.replace(Blocks(stage.name, stage.shape, lambda *at: Task(None, store.read, at)))
        source.reads_scratch = True
    else:
        in_memory = dict(_results(source, stage, list(stage.indices()), stage.title))
        source.layers[stage.name] = [in_memory]


def run_job(stages: Sequence[Stage], scratch: Scratch) -> None:
    """Finish each stage in turn. Those with no store of their own use `scratch`."""
    source = TaskSource(stages)
    for stage in stages:
        _run_stage(source, stage, scratch)


def _in_memory(blocks: Blocks, title: str) -> Graph:
    """Compute blocks. Stages beneath them use a temporary folder, or a cluster's memory."""
    source, stages = TaskSource([blocks]), stages_of(*blocks.needs)
    with Scratch.temporary() if stages and not current_client() else nullcontext() as scratch:
        for stage in stages:
            _run_stage(source, stage, scratch)
        return dict(_results(source, blocks, list(blocks.indices()), title))


def compute_blocks(blocks: Blocks, title: str) -> list[Any]:
    """Run the stages that these blocks need, and bring the blocks to the client, in C order."""
    found = _in_memory(blocks, title)
    values = [found[blocks.name, *index] for index in blocks.indices()]
    return list(client.gather(values)) if (client := current_client()) else values


def compute_tasks(tasks: Sequence[Any], needs: Needs, title: str) -> list[Any]:
    """The result of each task. They refer only to the blocks and arrays in `needs`."""
    name = f"{title.lower().replace(' ', '-')}-{uuid.uuid4().hex}"
    return compute_blocks(Blocks(name, (len(tasks),), tasks.__getitem__, needs), title)


def persist_array(array: da.Array, title: str) -> da.Array:
    """Compute a Dask array, and leave its chunks in the memory of whatever computed them."""
    blocks = dataclasses.replace(blocks_of(array), name=f"persisted-{array.name}")
    return da.Array(_in_memory(blocks, title), blocks.name, array.chunks, meta=array)
