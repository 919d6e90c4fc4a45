"""Copying a raster, or a collection of images, into a chunked store."""

from collections.abc import Callable, Sequence
from functools import partial

import xarray as xr

from qfl_dask.errors import AlreadyFinished, InputError
from qfl_dask.io.images.opening import as_collection, as_paths
from qfl_dask.io.outputs.archive_stores import ingest_images
from qfl_dask.io.outputs.archives import Summary
from qfl_dask.io.outputs.maps import Origin, ingest_raster
from qfl_dask.io.outputs.staging import Inputs, Output
from qfl_dask.io.rasters.opening import is_raster, open_raster
from qfl_dask.io.rasters.raster_lists import require_not_bands
from qfl_dask.io.tables import is_table
from qfl_dask.locations import PathLike, locate


def is_one_raster(sources: Sequence[str]) -> bool:
    return len(sources) == 1 and is_raster(locate(sources[0]))


def ingest_raster_files(
    sources: Sequence[str], open_cube: Callable[[], xr.DataArray], output: Output
) -> xr.DataArray:
    Inputs(sources).require_apart(output.path)
    ingest_raster(cube := open_cube(), output, Origin.of(sources, cube, open_cube))
    return cube


def ingest_image_files(sources: Sequence[str], output: Output) -> Summary:
    Inputs(sources).require_apart(output.path)
    images = as_collection(sources)
    if not is_table(sources[0]):
        require_not_bands(images.files[:2].tolist(), must_be_placed=True)
    return ingest_images(images, output)


def ingest(
    source: "PathLike | Sequence[PathLike] | xr.DataArray",
    path: PathLike,
    *,
    overwrite: bool = False,
    update: bool = False,
    scratch: "PathLike | None" = None,
) -> Summary:
    """Copy one raster, or images, into a store. The result lists bad images in `problems`.

    For band files, a mask or other ways of reading, pass the cube that `open_raster` returns.
    Only a job that is given paths resumes.
    """
    output = Output.at(path, overwrite, update, scratch)
    try:
        if isinstance(source, xr.DataArray) and "image" not in source.dims:
            Inputs([(cube := open_raster(source)).encoding["source"]]).require_apart(output.path)
            ingest_raster(cube, output, Origin())
        elif not (sources := as_paths(source)):
            raise InputError("Give the paths of images, not an array of them; or give a raster.")
        elif is_one_raster(sources):
            ingest_raster_files(sources, partial(open_raster, sources[0]), output)
        else:
            return ingest_image_files(sources, output)
    except AlreadyFinished:
        return Summary(1, None, [])
    return Summary(1, 1, [])
