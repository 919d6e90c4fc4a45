"""Whole Dask collections, computed with progress."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dask.base
from dask.callbacks import Callback

from qfl_dask.jobs.progress import Update, progress_bar
from qfl_dask.jobs.scheduling import checked_cluster, current_client, current_scheduler


@contextmanager
def local_stage(title: str) -> Iterator[Update]:
    """A stage that the tasks of the local scheduler move."""
    with progress_bar(title) as update:

        def count(key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
            done = len(state["finished"])
            update(done, done + sum(len(state[part]) for part in ("ready", "waiting", "running")))

        with Callback(posttask=count):
            yield update


def _persist_all(collections: Sequence[Any], title: str) -> Sequence[Any]:
    with checked_cluster(), local_stage(title) as update:
        persisted: Sequence[Any] = dask.base.persist(*collections, scheduler=current_scheduler())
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
    return list(dask.base.compute(*_persist_all(collections, title), scheduler=current_scheduler()))


def compute(collection: Any, title: str) -> Any:
    return compute_all([collection], title)[0]
