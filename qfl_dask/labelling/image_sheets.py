"""What a sheet shows of some images in an archive: their pictures, or their places."""

from contextlib import suppress

import numpy as np
import pandas as pd

from qfl_dask.errors import InputError
from qfl_dask.io.images.decoding import read_image
from qfl_dask.kernels import Array
from qfl_dask.labelling.page import View
from qfl_dask.labelling.sheets import in_degrees
from qfl_dask.reports.pages import data_url
from qfl_dask.reports.thumbnails import image_at, thumbnails
from qfl_dask.scenes.descriptors import ImageRows


def image_views(images: ImageRows, rows: Array) -> list[list[View]]:
    """A picture of each of these images."""
    views = []
    for row, pixels in zip(rows, thumbnails([image_at(images, x) for x in rows]), strict=True):
        if pixels is None:
            raise InputError(
                f"A page shows the images, but {images.files[row]} of {images.source} cannot be "
                "read. Give the images themselves, or write a .csv."
            )
        views.append([View(data_url(pixels))])
    return views


def with_centres(table: pd.DataFrame, images: ImageRows, rows: Array) -> pd.DataFrame:
    """The sheet with `x` and `y` in degrees: the middle of each image that has a georeference."""
    centres = np.full((len(rows), 2), np.nan)
    for centre, row in zip(centres, rows, strict=True):
        if isinstance(path := image_at(images, row), str):
            with suppress(InputError):  # embeddings need have no file
                crs, corners = read_image(path, None, True).footprint
                x, y = np.reshape(corners, (4, 2)).mean(axis=0)
                centre[:] = list(in_degrees(x, y, crs).values()) or np.nan
    placed = table.assign(x=centres[:, 0], y=centres[:, 1])
    placed.attrs["crs"] = "EPSG:4326"
    return placed
