"""What a sheet shows of some images in an archive: their pictures, or their places."""

from contextlib import suppress

import numpy as np
import pandas as pd

from qfl_dask.errors import InputError
from qfl_dask.io.images.collection import ImageCollection
from qfl_dask.io.images.decoding import read_image
from qfl_dask.io.images.file_collection import FileCollection
from qfl_dask.kernels import Array
from qfl_dask.labelling.page import View
from qfl_dask.labelling.sheets import in_degrees
from qfl_dask.reports.views import thumbnail
from qfl_dask.scenes.descriptors import Descriptors, ImageRows


def _source(images: ImageRows, row: int) -> ImageCollection | str:
    """The path of one image or, if it is not a file, a collection of it alone."""
    one = images.take(np.array([row]))
    if isinstance(one, Descriptors):
        return str(one.paths(one.files)[0])
    return one.paths[0] if isinstance(one, FileCollection) else one


def image_views(images: ImageRows, rows: Array) -> list[list[View]]:
    """A picture of each of these images."""
    views = []
    for row in rows:
        if (pixels := thumbnail(_source(images, row))) is None:
            raise InputError(
                f"A page shows the images, but {images.files[row]} of {images.source} cannot be "
                "read. Give the images themselves, or write a .csv."
            )
        views.append([View.of(pixels, "")])
    return views


def with_centres(table: pd.DataFrame, images: ImageRows, rows: Array) -> pd.DataFrame:
    """The sheet with `x` and `y` in degrees: the middle of each image that has a georeference."""
    centres = np.full((len(rows), 2), np.nan)
    for centre, row in zip(centres, rows, strict=True):
        if isinstance(path := _source(images, row), str):
            with suppress(InputError):  # embeddings need have no file
                crs, corners = read_image(path, None, True).footprint
                x, y = np.reshape(corners, (4, 2)).mean(axis=0)
                centre[:] = list(in_degrees(x, y, crs).values()) or np.nan
    placed = table.assign(x=centres[:, 0], y=centres[:, 1])
    placed.attrs["crs"] = "EPSG:4326"
    return placed
