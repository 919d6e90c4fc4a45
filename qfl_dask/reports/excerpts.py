"""The part of a raster that is worth a picture."""

import numpy as np
import xarray as xr

from qfl_dask.io.labels.layers import UNLABELLED
from qfl_dask.io.rasters.series import series_of
from qfl_dask.pixels.labelled import TrainingSet
from qfl_dask.reports.views import MOST_PIXELS_A_SIDE


def most_labelled(labelled: TrainingSet) -> tuple[xr.DataArray, xr.DataArray, str]:
    """The imagery and the labels where those are densest, and words for that place."""
    side, scene = MOST_PIXELS_A_SIDE, int(np.bincount(labelled.pixels.raster).argmax())
    cube, pixels = labelled.rasters[scene], labelled.pixels.take(labelled.pixels.raster == scene)
    positions = np.column_stack([pixels.y, pixels.x])
    _, cell, counts = np.unique(positions // side, axis=0, return_inverse=True, return_counts=True)
    centre = positions[cell == counts.argmax()].mean(axis=0).astype(int)
    top, left = corner = np.minimum(centre - side // 2, np.subtract(cube.shape[1:], side)).clip(0)
    part = cube[:, top : top + side, left : left + side]
    if series := series_of(cube):
        part = series.cropped([(top, top + part.shape[1]), (left, left + part.shape[2])]).composite
    inside = ((positions >= corner) & (positions < corner + side)).all(axis=1)

    truth = np.full(part.shape[1:], UNLABELLED)
    truth[tuple((positions[inside] - corner).T)] = pixels.classes[inside]
    where = f"Rows {top} to {top + len(truth) - 1}, columns {left} to {left + truth.shape[1] - 1}"
    where = "The whole raster" if part.shape == cube.shape else where
    if len(labelled.rasters) > 1:
        where += f" of scene {scene + 1}"
    return part, xr.DataArray(truth, dims=("y", "x"), attrs={"nodata": UNLABELLED}), where
