"""A large cube with real spectra and texture, made from Indian Pines."""

import numpy as np
import rasterio

from qfl_dask.io.samples import indian_pines

GRID = {"crs": "EPSG:32616", "transform": rasterio.Affine(20, 0, 500_000, 0, -20, 4_480_000)}


def write_mosaic(path, side, **options):
    """Mirror the scene out to side × side, with fresh noise so that no two parts are equal.

    Returns the ground truth, mirrored alike.
    """
    cube, truth = map(np.load, indian_pines())
    planes = np.ascontiguousarray(np.moveaxis(cube, 2, 0), np.int16)
    places = np.pad(np.arange(len(truth)), (0, side - len(truth)), "symmetric")
    random = np.random.default_rng(0)
    options |= {"count": len(planes), "dtype": "int16"} | GRID
    with rasterio.open(path, "w", "GTiff", side, side, **options) as file:
        for top in range(0, side, 256):
            rows = planes[:, places[top : top + 256]][:, :, places]
            rows += random.integers(-8, 9, rows.shape, np.int16)
            file.write(rows, window=((top, top + rows.shape[1]), (0, side)))
    return truth[np.ix_(places, places)]
