"""Dask is the parallelism. BLAS threads beside it only spin on the cores that kernels need."""

import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, ParamSpec, TypeVar

import dask.config
import dask.system
from threadpoolctl import ThreadpoolController

from qfl_dask.jobs.workers import is_worker

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_lock, _limits, _holders = threading.Lock(), ExitStack(), 0


@functools.lru_cache(maxsize=1)
def _libraries(n_modules: int) -> Any:
    """The loaded BLAS libraries. Finding them is slow, and only an import can add one."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _limited() -> Iterator[None]:
    """The limit is the whole process's, so the last thread to leave lifts it."""
    global _holders
    with _lock:
        if not _holders:
            _limits.enter_context(_libraries(len(sys.modules)).limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limits.close()


def one_blas_thread(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A decorator that holds BLAS to one thread while the function runs."""

    @functools.wraps(function)
    def limited(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with _limited():
            return function(*args, **kwargs)

    return limited


@functools.cache
def _shared_pool(n_threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(n_threads)


def on_shared_threads(function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
    """For a task that finds its work too large for one core: the function's result for each item.

    All tasks of a process share one pool, of as many threads as it was given.
    """
    count = dask.config.get("num_workers", None) or dask.system.CPU_COUNT
    if is_worker():
        count = sys.modules["distributed"].get_worker().state.nthreads
    return list(_shared_pool(count).map(function, items))
