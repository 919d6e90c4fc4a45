"""Putting a large value into a graph once."""

import dask
from dask.delayed import Delayed, delayed


def shared(value: object) -> Delayed:
    """A stand-in to pass to delayed functions. The scheduler has the value if a worker is lost."""
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
        stand_in: Delayed = delayed(value, traverse=False).persist()
    return stand_in
