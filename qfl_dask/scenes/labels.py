"""Class labels as users give them: text or whole numbers, with gaps."""

from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
import numpy.typing as npt
import pandas as pd

from qfl_dask.errors import InputError, require_classes
from qfl_dask.io.classes import NO_CLASS, one_spelling
from qfl_dask.kernels import Array


@dataclass(frozen=True)
class Labelled:
    """The images that have a label, and their classes."""

    rows: Array  # ascending indices of the images that have a label
    targets: Array  # their classes, as indices into `classes`
    classes: Array  # sorted: text, or int64


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral | np.bool_) or (isinstance(value, Real) and value % 1 == 0)


def find_labelled(labels: npt.ArrayLike, n_images: int, source: str) -> Labelled:
    """Check one label for each image. Empty text, None, NaN and a mask all mean no label."""
    values: Array = np.ma.filled(np.ma.array(labels, object, copy=True), NO_CLASS)
    if values.shape != (n_images,):
        raise InputError(f"{n_images:,} images need as many labels, not the shape {values.shape}.")
    rows = np.flatnonzero(np.where(pd.isna(values), NO_CLASS, values) != NO_CLASS)
    if not len(rows):
        raise InputError(
            f"{source} has no labels. Put the images of each class in a subfolder, and name "
            "the folder that holds those subfolders; or give a table as `labels`."
        )
    distinct = set(values[rows])
    is_text = all(isinstance(value, str) for value in distinct)
    if not is_text and not all(map(_is_whole, distinct)):
        raise InputError("Labels must be all text or all whole numbers.")
    if is_text:
        values[rows] = one_spelling(values[rows])
    classes, targets = np.unique(values[rows].astype(str if is_text else int), return_inverse=True)
    require_classes(classes.tolist(), source)
    return Labelled(rows, targets, classes)
