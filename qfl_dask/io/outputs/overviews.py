"""Overviews of a map, in which each pixel is the commonest class of the four beneath it.

GDAL makes the same kind, but that takes it twice as long as all else in writing the GeoTIFF.
"""

from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from rasterio.io import DatasetWriter

from qfl_dask.io.gdal import read_with
from qfl_dask.jobs.tiling import TILE_SIZE, Tiling
from qfl_dask.kernels import Array

DRAFT = {"tiled": True, "compress": "zstd", "zstd_level": 1, "bigtiff": "if_safer"}

# An overview's place is its map's, but to give none draws a warning.
_ANYWHERE = Affine.scale(2, -2)


def halved(classes: Array, nodata: Any) -> Array:
    """The commonest class in each square of four pixels. It is nodata only if all four are."""
    even = np.pad(classes, [(0, length % 2) for length in classes.shape], "edge")
    pixels = [np.ascontiguousarray(even[y::2, x::2]) for y in (0, 1) for x in (0, 1)]
    best, most = pixels[0].copy(), np.zeros(pixels[0].shape, np.uint8)
    for number, candidate in enumerate(pixels):
        votes = np.ones_like(most)
        for later in pixels[number + 1 :]:
            votes += candidate == later
        is_better = (votes > most) & (True if nodata is None else candidate != nodata)
        best += (candidate - best) * is_better  # several times faster than a masked copy
        most += (votes - most) * is_better
    return best


def add_overviews(draft: Path) -> list[Path]:
    """Write a GeoTIFF's overviews beside it, where GDAL finds them. Returns their files.

    It must have one band, of integers.
    """

    def halve(source: Any) -> list[Path]:
        if max(source.shape) <= TILE_SIZE:
            return []
        (height, width), target = (-(-x // 2) for x in source.shape), Path(f"{draft}.ovr")
        nodata = None if source.nodata is None else int(source.nodata)
        profile = {"dtype": source.dtypes[0], "nodata": nodata, "transform": _ANYWHERE} | DRAFT
        with DatasetWriter(str(target), "w", "GTiff", width, height, 1, **profile) as file:
            for _, y, x in Tiling(height, width, 2 * TILE_SIZE):
                beneath = source.read(1, window=tuple((2 * a, 2 * b) for a, b in (y, x)))
                file.write(halved(beneath, nodata), 1, window=(y, x))
        return [target, *add_overviews(target)]

    return read_with(str(draft), halve)
