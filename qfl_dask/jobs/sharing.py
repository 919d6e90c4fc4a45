"""Putting a large value into a graph once."""

import dask
from dask.delayed import Delayed, delayed

from qfl_dask.jobs.scheduling import checked_cluster, current_client


def shared(value: object) -> Delayed:
    """A stand-in to pass to delayed functions. The scheduler has the value if a worker is lost."""
    stand_in: Delayed = delayed(value, traverse=False)
    if current_client():
        quietly = {"distributed.admin.large-graph-warning-threshold": "1 TB"}
        with checked_cluster(), dask.config.set(quietly):
            stand_in = stand_in.persist()
    return stand_in
