"""Starting local worker processes with their libraries already imported."""

import importlib
import os
import sys

import dask.config

_LIBRARIES = ["dask.array", "distributed", "numba", "rasterio", "xarray", "zarr"]


def prepare_workers() -> dict[str, str]:
    """Import the libraries here and, meanwhile, in a process that workers will be forked from.

    Returns the Dask settings that make a `LocalCluster` use it. They are empty where forking is
    not safe or not possible, and each worker then imports for itself.
    """
    if sys.platform != "linux":
        return {}
    from multiprocessing import forkserver

    importlib.import_module("distributed.config")
    # Libraries read these as they load, which is now before a nanny could set them.
    variables = dask.config.get("distributed.nanny.pre-spawn-environ")
    for name in variables.keys() - os.environ.keys():
        if variables[name] is not None:
            os.environ[name] = str(variables[name])
    forkserver.set_forkserver_preload(_LIBRARIES)
    try:
        forkserver.ensure_running()
    except OSError:  # the temporary folder's path is too long for a socket
        return {}
    for name in _LIBRARIES:
        importlib.import_module(name)
    return {"distributed.worker.multiprocessing-method": "forkserver"}
