"""Long computations a batch at a time, so that no scheduler ever holds the whole of one."""

from collections.abc import Iterable, Iterator
from typing import Any

import dask.array as da
from dask.callbacks import Callback
from dask.system import CPU_COUNT

from qfl_dask.jobs.progress import progress_bar
from qfl_dask.jobs.scheduling import checked_cluster, current_client, current_scheduler
from qfl_dask.kernels import Array

_FEWEST_TASKS, _FEWEST_THREADS, _TASKS_PER_THREAD = 256, 2, 4
_STREAMED_BYTES = 128 << 20


def n_threads() -> int:
    client = current_client()
    return max(sum(client.nthreads().values()), _FEWEST_THREADS) if client else int(CPU_COUNT)


def batch_size() -> int:
    """Enough tasks to keep every worker busy while the next batch is made."""
    return max(_FEWEST_TASKS, _TASKS_PER_THREAD * n_threads())


def _finish_on_cluster(batches: Iterable[da.Array]) -> Iterator[None]:
    """A future is dropped once it is done: else a lost worker's finished tasks would run again."""
    import distributed

    running = distributed.as_completed()

    def until(left: int) -> Iterator[None]:
        while running.count() > left:
            if (future := next(running)).status != "finished":
                future.result()
            future.release()
            yield

    try:
        for batch in batches:
            size = batch.npartitions
            running.update(distributed.futures_of(batch.persist()))
            yield from until(size)
        yield from until(0)
    finally:
        running.clear()


def run_batches(batches: Iterable[da.Array], title: str, done: int, total: int) -> None:
    """Run the blocks of each array for their effects. `done` of `total` were done before."""
    with checked_cluster(), progress_bar(title) as update:

        def advance() -> None:
            nonlocal done
            done += 1
            update(done, total)

        if current_client():
            for _ in _finish_on_cluster(batches):
                advance()
            return
        for batch in batches:

            def count(key: Any, result: Any, *state: Any, name: str = batch.name) -> None:
                if key[0] == name:
                    advance()

            with Callback(posttask=count):
                batch.compute(optimize_graph=False)


def stream_rows(table: da.Array, title: str) -> Iterator[Array]:
    """The rows of a table in order, a bounded number at a time."""
    table = table.rechunk({1: -1})
    step = max(_STREAMED_BYTES // (table.dtype.itemsize * table.shape[1] * table.chunksize[0]), 1)
    with checked_cluster(), progress_bar(title) as update:
        for first in range(0, table.npartitions, step):
            update(first, table.npartitions)
            yield table.blocks[first : first + step].compute(scheduler=current_scheduler())
