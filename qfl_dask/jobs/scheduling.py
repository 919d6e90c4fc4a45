"""Running a graph on whichever Dask scheduler is current: local threads, or a cluster."""

import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import dask.base
import dask.local
import dask.threaded
from dask.callbacks import Callback
from dask.system import CPU_COUNT

from qfl_dask.jobs.culling import Graph
from qfl_dask.jobs.progress import reporting_to
from qfl_dask.jobs.workers import on_cluster

_FEWEST_THREADS = 2  # a cluster may have no worker yet
_ANY_GRAPH_SIZE = {"distributed.admin.large-graph-warning-threshold": "1 TB"}  # models are large

_configuring = threading.Lock()  # Dask's settings are shared by all threads
_is_in_task: ContextVar[bool] = ContextVar("is_in_task", default=False)


def _in_task(function: Callable[..., Any], *arguments: Any) -> Any:
    token = _is_in_task.set(True)
    try:
        with reporting_to(None):
            return function(*arguments)
    finally:
        _is_in_task.reset(token)


def as_one_task(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that runs jobs of its own: as a task, it runs them in its own thread."""
    return functools.partial(_in_task, function)


def current_scheduler() -> Any:
    """Dask's `get` function for the graphs that this thread runs."""
    if _is_in_task.get():
        return dask.local.get_sync
    return dask.base.get_scheduler() or dask.threaded.get


def current_client() -> Any:
    """The distributed client that runs this thread's graphs, or None if they run locally."""
    client = getattr(current_scheduler(), "__self__", None)
    distributed = sys.modules.get("distributed")  # no client exists without the import
    return client if distributed and isinstance(client, distributed.Client) else None


def n_threads() -> int:
    """How many tasks can run at a time."""
    client = current_client()
    return max(sum(client.nthreads().values()), _FEWEST_THREADS) if client else int(CPU_COUNT)


def on_local_threads(calls: Sequence[Callable[[], Any]]) -> list[Any]:
    """The result of each call. They run in this process, even where a cluster is current."""
    graph = {f"call-{number}": (call,) for number, call in enumerate(calls)}
    get = dask.local.get_sync if _is_in_task.get() else dask.threaded.get
    return list(get(graph, list(graph)))


def _run_locally(graph: Graph, keys: list[Any], advance: Callable[[], None]) -> Iterable[Any]:
    wanted = set(keys)

    def count(key: Any, *state: Any) -> None:
        if key in wanted:
            advance()

    # Passed by hand, since Dask's global callbacks would mix the jobs of several threads.
    callbacks = [*Callback.active, (None, None, None, count, None)]
    return zip(keys, current_scheduler()(graph, keys, callbacks=callbacks), strict=True)


def _run_on_cluster(
    client: Any, batches: Iterable[tuple[Graph, list[Any]]], advance: Callable[[], None]
) -> Iterator[tuple[Any, Any]]:
    """The next batch is sent while one runs, so that no worker waits for it."""
    import distributed

    running = distributed.as_completed(loop=client.loop)
    pending: dict[Any, Any] = {}

    def until(left: int) -> Iterator[tuple[Any, Any]]:
        while running.count() > left:
            if (future := next(running)).status != "finished":
                future.result()
            advance()
            yield future.key, pending.pop(future.key)

    try:
        for graph, keys in batches:
            with _configuring, dask.config.set(_ANY_GRAPH_SIZE):
                pending.update(zip(keys, client.get(graph, keys, sync=False), strict=True))
            running.update([pending[key] for key in keys])
            yield from until(len(keys))
        yield from until(0)
    finally:
        running.clear()
        # A traceback that is kept, as in a notebook, must not keep these tasks on the scheduler.
        for future in pending.values():
            future.release()


def run_batches(
    batches: Iterable[tuple[Graph, list[Any]]], advance: Callable[[], None]
) -> Iterator[tuple[Any, Any]]:
    """Run each graph for its keys, and yield each key with its value or, on a cluster, its future.

    `advance` is called as each is done. The first failure is raised at once.
    """
    if client := current_client():
        with on_cluster(client):
            yield from _run_on_cluster(client, batches, advance)
    else:
        for graph, keys in batches:
            yield from _run_locally(graph, keys, advance)
