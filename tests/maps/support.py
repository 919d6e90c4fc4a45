"""Made-up maps."""

from unittest.mock import patch

import numpy as np

import qfl_dask as qfl
from qfl_dask.maps import class_maps
from qfl_dask.maps.class_maps import ClassMap
from tests.support import GRID, write_tiff


def speckled(seed, height=31, width=38):
    """Squares of up to five classes, with some or much noise. 0 is for nodata."""
    random = np.random.default_rng(seed)
    n_classes, side = random.integers(2, 6), random.integers(1, 9)
    squares = random.integers(1, n_classes + 1, (height, width)).repeat(side, 0).repeat(side, 1)
    noise = random.integers(0, n_classes + 1, (height, width))
    is_noise = random.random((height, width)) < random.uniform(0.05, 0.7)
    return np.where(is_noise, noise, squares[:height, :width]).astype(np.uint8)


def in_tiles_of(side):
    return patch.object(class_maps, "TILE_SIDE", side)


def write_classes(path, classes, names=None, **profile):
    """A GeoTIFF map on GRID, with 0 for nodata."""
    plain = path.with_name(f"plain-{path.name}") if names else path
    write_tiff(plain, np.asarray(classes, np.uint8)[..., None], **{"nodata": 0} | GRID | profile)
    if names:
        qfl.write_map(ClassMap.of(plain).raster[0].assign_attrs(class_names=names), path)
        plain.unlink()
    return path
