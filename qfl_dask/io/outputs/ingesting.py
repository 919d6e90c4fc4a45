"""Copying a raster, or a collection of images, into a chunked store."""

from collections.abc import Sequence
from typing import Any

import xarray as xr

from qfl_dask.errors import AlreadyFinished, InputError
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.images.opening import as_collection
from qfl_dask.io.outputs.archive_stores import ingest_images
from qfl_dask.io.outputs.archives import Summary
from qfl_dask.io.outputs.maps import Origin, ingest_raster
from qfl_dask.io.outputs.staging import Output, require_no_input
from qfl_dask.io.rasters.folders import is_raster, require_not_bands
from qfl_dask.io.rasters.opening import open_stored
from qfl_dask.io.rasters.raster_lists import open_rasters
from qfl_dask.io.tables import is_table
from qfl_dask.locations import PathLike, as_paths, locate


@guards_inputs("path")
def ingest(
    source: "PathLike | Sequence[PathLike] | xr.DataArray",
    path: PathLike,
    *,
    overwrite: bool = False,
    update: bool = False,
    scratch: "PathLike | None" = None,
    **reading: Any,
) -> Summary:
    """Copy one raster, or images, into a store. The result lists bad images in `problems`.

    For a raster, `reading` holds arguments of `open_rasters`, such as `stack` or `mask`. Only a
    job that is given paths resumes.
    """
    output = Output.at(path, overwrite, update, scratch)
    require_no_input(output.path)
    if isinstance(source, xr.DataArray) and "image" not in source.dims:
        cube, origin = open_stored(source, **reading), Origin()
    elif sources := as_paths(source):
        if not (reading.get("stack") or (len(sources) == 1 and is_raster(locate(sources[0])))):
            if given := [name for name in reading if name != "stack"]:
                raise InputError(
                    f"`{given[0]}` is for rasters, but without `stack=True` these are images."
                )
            images = as_collection(sources)
            if not is_table(sources[0]):
                require_not_bands(images.files[:2].tolist(), must_be_placed=True)
            return ingest_images(images, output)
        rasters = open_rasters(sources, **reading)
        cube = open_stored(rasters.only())
        origin = Origin.of(sources, cube, lambda: open_stored(rasters.only()))
    else:
        raise InputError("Give the paths of images, not an array of them; or give a raster.")
    try:
        ingest_raster(cube, output, origin)
    except AlreadyFinished:
        return Summary(1, None, [])
    return Summary(1, 1, [], shape=cube.shape)
