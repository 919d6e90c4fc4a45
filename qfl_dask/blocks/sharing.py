"""Putting a large value into a graph once."""

import sys
from typing import Any

from dask.delayed import delayed


def shared(value: object) -> Any:
    """A stand-in to pass to delayed functions. On a cluster the value goes straight to a worker."""
    if distributed := sys.modules.get("distributed"):
        try:
            client = distributed.get_client()
        except ValueError:  # there is no client
            pass
        else:
            return client.scatter([value], hash=False)[0]
    return delayed(value, traverse=False)
