"""Saying what is wrong with a cluster: a process that lacks this package, or cannot see a path."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakKeyDictionary

from qfl_dask.errors import ReadError
from qfl_dask.version import __version__

_checked: WeakKeyDictionary[Any, set[str]] = WeakKeyDictionary()


class ClusterError(OSError):
    """A fault of the cluster and not of the input, so a job keeps the work that it has done."""


def _mismatch(who: str, theirs: str | None, ours: str) -> ClusterError:
    found = f"has qfl-dask {theirs}" if theirs else "lacks qfl-dask"
    return ClusterError(
        f"{who} {found}, and the client has {ours}. Install that version on the scheduler and on "
        "every worker."
    )


def require_version(clients: str) -> None:
    """Refuse to run a task for a client of another version. A worker may join at any time."""
    if clients != __version__:
        raise _mismatch(f"The worker on {socket.gethostname()}", __version__, clients)


def _require_package(client: Any) -> None:
    def version() -> str | None:  # a local function travels whole, so it runs without the package
        try:
            return str(__import__("qfl_dask").__version__)
        except ImportError:
            return None

    if _checked.get(client) and client.nthreads().keys() <= _checked[client]:
        return
    if not client.nthreads():  # one that lacks the package would die on a real task, in silence
        client.submit(version, pure=False).result()
    workers = client.run(version, on_error="ignore")
    found = {f"The worker {address}": theirs for address, theirs in workers.items()}
    for who, theirs in ({"The scheduler": client.run_on_scheduler(version)} | found).items():
        if theirs != __version__:
            raise _mismatch(who, theirs, __version__)
    _checked[client] = set(workers)


@contextmanager
def on_cluster(client: Any) -> Iterator[None]:
    """Inside, a cluster that lacks this package, or whose workers die, gives a clear error."""
    from distributed import KilledWorker

    _require_package(client)
    try:
        yield
    except ImportError:
        _require_package(client)
        raise
    except KilledWorker as error:
        _require_package(client)
        raise ClusterError(
            "Workers died on one task after another. Their logs say why: as a rule they ran out "
            f"of memory, or lack qfl-dask {__version__}. ({error})"
        ) from None


def is_worker() -> bool:
    """Whether this thread runs a task on a worker of a Dask cluster."""
    if distributed := sys.modules.get("distributed"):
        with suppress(ValueError):
            return bool(distributed.get_worker())
    return False


def require_visible(location: Any) -> None:
    """On a worker, refuse a path that the client gave it and that does not exist there."""
    if is_worker() and not location.exists():
        raise ReadError(
            f"The worker on {socket.gethostname()} cannot see {location}: it does not exist there. "
            "Workers need the inputs at the client's paths on shared storage, or at a URL."
        )
