"""Work on one image that may not fit in memory, which must not take the whole job with it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from qfl_dask.errors import InputError
from qfl_dask.jobs.workers import is_worker

_ALWAYS_FITS = 256 << 20  # bytes

_large_work = threading.RLock()


class TooLarge(InputError):
    """An image is sound, but over a limit or too large for the memory at hand."""


def free_memory() -> int:
    """The bytes that this process can still take, within its container's or worker's limit."""
    import distributed.system
    import psutil

    of_worker = distributed.get_worker().memory_manager.memory_limit if is_worker() else None
    limit = of_worker or distributed.system.memory_limit()
    process = psutil.Process()
    used = process.memory_info()
    rooms = [limit - used.rss, psutil.virtual_memory().available]
    if hasattr(psutil, "RLIMIT_AS") and (addresses := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        rooms.append(addresses - used.vms)  # which batch systems set
    return int(min(rooms))


@contextmanager
def room_for(name: str, n_bytes: int) -> Iterator[None]:
    """Run work that needs about `n_bytes` for the image `name`, or else raise `TooLarge`.

    The system tends to kill a process rather than refuse it memory, so large work is checked
    beforehand, and threads take turns at it.
    """
    is_large = n_bytes > _ALWAYS_FITS
    try:
        with _large_work if is_large else nullcontext():
            if is_large and n_bytes > free_memory():
                raise MemoryError
            yield
    except MemoryError:
        raise TooLarge(
            f"{name} is too large for the memory at hand. Cut it into tiles, or map it as a "
            "raster, with a `window`."
        ) from None
