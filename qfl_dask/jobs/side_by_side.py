"""Several jobs at once on a cluster, each driven by a thread of the client."""

import contextvars
import queue
import threading
from collections.abc import Callable
from contextlib import nullcontext, suppress

from qfl_dask.jobs.progress import progress_bar, reporting_to
from qfl_dask.jobs.scheduling import current_client, n_threads

_MOST_JOBS = 16  # the client holds two batches of tasks for each, and assembles its GeoTIFF


def run_each(job: Callable[[int], None], count: int, title: str) -> None:
    """Call `job` with each number below `count`. An error or Ctrl-C stops them all."""
    if count == 1 or not current_client():
        for number in range(count):
            job(number)
        return
    numbers, stopping = iter(range(count)), threading.Event()
    outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def stop_if_asked(*progress: int) -> None:
        if stopping.is_set():
            raise KeyboardInterrupt

    def drive() -> None:
        try:
            with reporting_to(lambda title: nullcontext(stop_if_asked)):
                for number in numbers:
                    stop_if_asked()
                    job(number)
                    outcomes.put(None)
        except BaseException as error:
            outcomes.put(error)

    # Daemons, since one that waits for a long task must not keep an interrupted process alive.
    threads = [
        threading.Thread(target=contextvars.copy_context().run, args=[drive], daemon=True)
        for _ in range(min(count, n_threads() + 1, _MOST_JOBS))
    ]
    try:
        for thread in threads:
            thread.start()
        with progress_bar(title) as update:
            for done in range(count):
                update(done, count)
                if error := outcomes.get():
                    raise error
    finally:
        stopping.set()
        for thread in threads:
            with suppress(RuntimeError):  # it was never started
                thread.join(2 / len(threads))
