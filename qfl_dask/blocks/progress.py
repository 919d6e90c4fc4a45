"""Computing with progress, on whichever scheduler is current. Silent unless someone listens."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeAlias

import dask.base
import dask.local
import dask.threaded
from dask.callbacks import Callback

from qfl_dask.blocks.workers import on_cluster

Update: TypeAlias = Callable[[int, int], None]  # done, total
Listener: TypeAlias = Callable[[str], AbstractContextManager[Update]]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_is_in_task: ContextVar[bool] = ContextVar("is_in_task", default=False)


@contextmanager
def reporting_to(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def section(heading: str) -> AbstractContextManager[None]:
    """Put a heading before the title of each stage inside."""
    outer = _listener.get()
    return reporting_to((lambda title: outer(f"{heading}: {title}")) if outer else None)


def stage(title: str) -> AbstractContextManager[Update]:
    """One progress bar, which the caller moves."""
    listener = _listener.get()
    return listener(title) if listener else nullcontext(lambda done, total: None)


@contextmanager
def local_stage(title: str) -> Iterator[Update]:
    """A stage that the tasks of the local scheduler move."""
    with stage(title) as update:

        def count(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
            done = len(state["finished"])
            update(done, done + sum(len(state[part]) for part in ("ready", "waiting", "running")))

        with Callback(posttask=count) if _listener.get() else nullcontext():
            yield update


def _in_task(function: Callable[..., Any], *arguments: Any) -> Any:
    token = _is_in_task.set(True)
    try:
        with reporting_to(None):
            return function(*arguments)
    finally:
        _is_in_task.reset(token)


def as_one_task(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that computes graphs of its own: as a task, it runs those in its thread."""
    return functools.partial(_in_task, function)


def scheduler_choice() -> Any:
    return dask.local.get_sync if _is_in_task.get() else None


def current_client() -> Any:
    """The distributed client that computes, if it is one that does."""
    if _is_in_task.get():
        return None
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    distributed = sys.modules.get("distributed")  # no client exists without the import
    return client if distributed and isinstance(client, distributed.Client) else None


def on_local_threads(calls: Sequence[Callable[[], Any]]) -> list[Any]:
    """For work on this process's own memory, even where a cluster is current."""
    graph = {f"call-{number}": (call,) for number, call in enumerate(calls)}
    return list((scheduler_choice() or dask.threaded.get)(graph, list(graph)))


def checked_cluster() -> AbstractContextManager[None]:
    return on_cluster(client) if (client := current_client()) else nullcontext()


def _persist_all(collections: Sequence[Any], title: str) -> Sequence[Any]:
    with checked_cluster(), local_stage(title) as update:
        persisted: Sequence[Any] = dask.base.persist(*collections, scheduler=scheduler_choice())
        if current_client():
            import distributed

            futures = distributed.futures_of(persisted)
            for done, future in enumerate(distributed.as_completed(futures) if futures else (), 1):
                if future.status != "finished":
                    future.result()
                update(done, len(futures))
    return persisted


def persist(collection: Any, title: str) -> Any:
    """Compute a Dask collection and leave it where it is. The first failure is raised at once."""
    return _persist_all([collection], title)[0]


def compute_all(collections: Sequence[Any], title: str) -> list[Any]:
    return list(dask.base.compute(*_persist_all(collections, title), scheduler=scheduler_choice()))


def compute(collection: Any, title: str) -> Any:
    return compute_all([collection], title)[0]
