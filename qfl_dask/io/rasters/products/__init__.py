"""Satellite products as they are delivered: their files, band names, wavelengths and scales."""

import xarray as xr

from qfl_dask.io.rasters.products import enmap, landsat, planet, sentinel
from qfl_dask.io.rasters.products.contents import is_product, layer_file, product_files
from qfl_dask.io.rasters.products.file_names import band_in, described_by_files
from qfl_dask.io.rasters.products.files import ProductFile
from qfl_dask.io.rasters.products.scales import is_for_raw_numbers, without_product_scale

__all__ = [
    "ProductFile",
    "as_delivered",
    "band_in",
    "described_by_files",
    "is_for_raw_numbers",
    "is_product",
    "layer_file",
    "product_files",
    "without_product_scale",
]


def as_delivered(cube: xr.DataArray, file: ProductFile) -> xr.DataArray:
    """Add what a product's metadata says of one of its files. Scales are left as attributes."""
    for mission in sentinel, landsat, planet, enmap:
        if match := mission.FILE_NAME.search(file.name):
            described: xr.DataArray = mission.described(cube, file, match)
            return described
    return cube
