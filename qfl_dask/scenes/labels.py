"""Labels as users give them: classes or tags, as text or whole numbers, with gaps."""

from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
import numpy.typing as npt
import pandas as pd

from qfl_dask.errors import InputError, few, require_classes
from qfl_dask.estimators.tag_heads import LEAST_UNLABELLED
from qfl_dask.io.classes import NO_CLASS, one_spelling
from qfl_dask.io.labels.tag_tables import SEPARATOR, ImageTags, as_matrix
from qfl_dask.jobs.notices import notify
from qfl_dask.kernels import Array
from qfl_dask.kernels.strata import rarest_tags


@dataclass(frozen=True)
class Labelled:
    """The images that have a label, and their classes."""

    rows: Array  # ascending indices of the images that have a label
    targets: Array  # their classes, as indices into `classes`; or their tags, as bool (rows, tags)
    classes: Array  # text, or int64. Classes are sorted, and tags keep the order of their columns

    @property
    def are_tags(self) -> bool:
        return self.targets.ndim == 2

    @property
    def is_one_kind(self) -> bool:
        """Whether the labels are examples of one class, to be told from all else."""
        return len(self.classes) == 1

    @property
    def are_classes(self) -> bool:
        """Whether each image has one of two or more classes."""
        return not self.are_tags and not self.is_one_kind

    @property
    def strata(self) -> Array:
        """What to spread a sample over: each image's class, or its rarest tag."""
        return rarest_tags(self.targets) if self.are_tags else self.targets


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral | np.bool_) or (isinstance(value, Real) and value % 1 == 0)


def _typed(values: Array) -> Array:
    """Labels as an array of text in one spelling, or of whole numbers."""
    distinct = set(values)
    if all(isinstance(value, str) for value in distinct):
        return np.asarray(one_spelling(values).astype(str))
    if not all(map(_is_whole, distinct)):
        raise InputError("Labels must be all text or all whole numbers.")
    return values.astype(int)


def _tagged(rows: Array, labels: Array, source: str) -> Labelled:
    among = labels[0].among
    if len(among) < 2:
        raise InputError(f"The labels of {source} name fewer than two tags. Give a class an image.")
    names, tags = _typed(np.array(among, object)), as_matrix(labels, among)
    require_classes(names.tolist(), source)
    if len(set(names)) < len(names) or any(SEPARATOR in str(name) for name in names):
        raise InputError(
            f"Tags must differ in more than case, and have no '{SEPARATOR}', which parts them in a "
            f"table. They are {few(names.tolist(), 30)}."
        )
    if len(constant := names[tags.all(axis=0) | ~tags.any(axis=0)]):
        notify(
            f"All the labelled images have, or all lack, the tag(s) {few(constant.tolist(), 10)}. "
            "So the model cannot learn which images have them."
        )
    return Labelled(rows, tags, names)


def _filled(labels: npt.ArrayLike) -> Array:
    values: Array = np.ma.filled(np.ma.array(labels, object, copy=True), NO_CLASS)
    return np.where(pd.isna(values), NO_CLASS, values)


def labelled_rows(labels: npt.ArrayLike, n_images: int, source: str) -> Array:
    """The images that have a label. Empty text, None, NaN and a mask all mean that one has none."""
    values = _filled(labels)
    if values.shape != (n_images,):
        raise InputError(f"{n_images:,} images need as many labels, not the shape {values.shape}.")
    rows = np.flatnonzero(values != NO_CLASS)
    if not len(rows):
        raise InputError(
            f"{source} has no labels. Put the images of each class in a subfolder, and name "
            "the folder that holds those subfolders; or give a table as `labels`."
        )
    return rows


def find_labelled(labels: npt.ArrayLike, n_images: int, source: str) -> Labelled:
    """Check one label for each image, and that a model can be trained on them."""
    rows, values = labelled_rows(labels, n_images, source), _filled(labels)
    if all(isinstance(value, ImageTags) for value in values[rows]):
        return _tagged(rows, values[rows], source)
    classes, targets = np.unique(_typed(values[rows]), return_inverse=True)
    if len(classes) > 1:
        require_classes(classes.tolist(), source)
    elif len(rows) < 2 or n_images - len(rows) < LEAST_UNLABELLED:
        raise InputError(
            f"{source} has a single class, {classes.item()!r}. Training needs at least two; or, to "
            f"tell it from all else, two examples and {LEAST_UNLABELLED} images without a label."
        )
    return Labelled(rows, targets, classes)
