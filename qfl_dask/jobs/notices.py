"""Telling the user what a task did of its own accord, from wherever the task runs."""

import logging
from time import monotonic

from qfl_dask.jobs.workers import is_worker
from qfl_dask.signatures import shown

_LULL_SECONDS = 60
_STDERR = 2

_last_met: dict[object, float] = {}


def notify(message: str, topic: object = None) -> None:
    """Warn through the logger `qfl_dask`, or from a worker on its client's stderr.

    Of a run of messages on one `topic`, a process gives only the first.
    """
    if topic is not None:
        last, _last_met[topic] = _last_met.get(topic), monotonic()
        if last is not None and monotonic() < last + _LULL_SECONDS:
            return
    message = shown(message)
    if is_worker():
        import distributed

        # As `distributed.print`, without the worker's own copy, which may reach the same terminal.
        distributed.get_worker().log_event("print", {"args": (message,), "file": _STDERR})
    else:
        logging.getLogger("qfl_dask").warning("%s", message)
