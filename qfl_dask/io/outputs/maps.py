"""Writing a map of classes as a GeoTIFF or a zarr store."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rasterio
import xarray as xr
import zarr
from rasterio.errors import NotGeoreferencedWarning

from qfl_dask.blocks.tiling import TILE_SIZE, Tiling
from qfl_dask.errors import InputError
from qfl_dask.io.images.opening import PathLike
from qfl_dask.io.outputs.staging import staged
from qfl_dask.io.outputs.writes import write_blocks
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.opening import nodata_of, open_raster, write_raster_store
from qfl_dask.kernels.colours import class_colours

_TIFF_SUFFIXES = (".tif", ".tiff")


def _write_geotiff(classes: xr.DataArray, path: Path) -> None:
    """Workers write blocks to a scratch store, and one writer copies them into the file."""
    height, width = classes.shape
    scratch = zarr.create_array(
        path.with_name("blocks"), shape=classes.shape, dtype=classes.dtype, chunks=(TILE_SIZE,) * 2
    )
    write_blocks(classes.data, scratch, "Mapping")
    profile: dict[str, Any] = {"tiled": True, "compress": "deflate", "bigtiff": "if_safer"}
    profile |= {"height": height, "width": width, "count": 1, "dtype": classes.dtype}
    if grid := Grid.of(classes):
        profile |= {"crs": grid.crs, "transform": grid.transform}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        with rasterio.open(path, "w", "GTiff", nodata=nodata_of(classes), **profile) as file:
            if classes.dtype in ("uint8", "uint16") and (ids := classes.attrs.get("classes")):
                file.write_colormap(1, dict(zip(ids, class_colours(len(ids)), strict=True)))
            for square in Tiling(height, width, 8 * TILE_SIZE):
                block = scratch[slice(*square.y), slice(*square.x)]
                file.write(block, 1, window=(square.y, square.x))


@contextmanager
def map_writer(path: PathLike, overwrite: bool) -> Iterator[Any]:
    """A function that writes a map to `path`. The path is checked before any work is done."""
    suffix = Path(path).suffix.lower()
    if suffix not in (*_TIFF_SUFFIXES, ".zarr"):
        raise InputError(f"{path} must end in .tif or .zarr: a map is a raster.")

    def write(classes: xr.DataArray) -> None:
        if classes.ndim != 2:
            raise InputError(f"A map has the dimensions ('y', 'x'), not {classes.dims}.")
        classes = classes.astype("uint8") if classes.dtype == bool else classes
        plane = open_raster(classes).isel(band=0, drop=True)
        if suffix == ".zarr":
            write_raster_store(plane, "map", target, "Mapping")
        else:
            _write_geotiff(plane, target)

    with staged(path, "map" if suffix == ".zarr" else None, overwrite) as target:
        yield write
    for stale in ".ovr", ".aux.xml", ".msk":  # GDAL would lay these over the new map
        if overwrite:
            Path(f"{path}{stale}").unlink(missing_ok=True)


def write_map(classes: xr.DataArray, path: PathLike, *, overwrite: bool = False) -> None:
    """Compute a (y, x) map block by block into `.tif` or `.zarr`, with its CRS and nodata."""
    with map_writer(path, overwrite) as write:
        write(classes)
