"""What a scene model predicts, one class or several tags, and how that is encoded in results."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.classes import UNCLASSIFIED, as_typed, spelling_key
from qfl_dask.io.labels.tag_tables import SEPARATOR
from qfl_dask.jobs.scratch import Columns
from qfl_dask.kernels import Array

LIKELY = 0.5  # the probability from which an image has a tag


def name_key(name: object) -> str:
    """A value that is equal for all the spellings of one class or tag."""
    return spelling_key(as_typed(name))


def novel_name(classes: Array) -> str:
    """What a novel image is called, among these classes."""
    is_taken = UNCLASSIFIED in [str(name).casefold() for name in classes]
    return "unlike the labels" if is_taken else UNCLASSIFIED


@dataclass(frozen=True, eq=False)
class OneClass:
    """Each image has exactly one of the classes."""

    classes: Array

    def require_mappable(self) -> None:
        """A class fits in a cell of a map, so nothing is refused."""

    def layers(self, probabilities: xr.DataArray, is_novel: xr.DataArray | None) -> dict[str, Any]:
        """The lazy `prediction` and `confidence`, from (image, class) probabilities."""
        names, best = self.classes, probabilities.data.argmax(axis=1)
        confidence = probabilities.max("class", skipna=False)
        if is_novel is not None:
            confidence = confidence.where(~is_novel, 0)
            best = np.where(is_novel.data, len(names), best)
            is_text = names.dtype.kind == "U"
            names = np.append(names, novel_name(names) if is_text else min(names[0], 0) - 1)
        prediction = "image", best.map_blocks(names.take, meta=names[:0])
        return {"prediction": prediction, "confidence": confidence}

    def are_right(self, predicted: Array, labels: Array) -> Array:
        """Whether each image's predicted class is its label, in any spelling."""
        return np.array(
            [name_key(x) == name_key(y) for x, y in zip(predicted, labels, strict=True)]
        )

    def record(self, probabilities: Array, keeps_all: bool) -> Columns:
        """What a table's ledger keeps of (image, class) probabilities."""
        choice = probabilities.argmax(axis=1).astype(np.int16)
        columns = {"choice": choice, "confidence": probabilities.max(axis=1)}
        return columns | ({"probability": probabilities} if keeps_all else {})

    def columns(self, rows: Columns, least: float | None, is_novel: Array | None) -> Columns:
        """A table's `label` and `confidence`. A doubtful or novel image's label is withheld."""
        labels, confidence = self.classes[rows["choice"]], rows["confidence"]
        if least is not None:
            labels = np.where(confidence < np.float32(least), UNCLASSIFIED, labels.astype(str))
        if is_novel is not None:
            labels = np.where(is_novel, novel_name(self.classes), labels.astype(str))
            confidence = np.where(is_novel, 0, confidence)
        is_text = labels.dtype.kind == "U"
        return {"label": labels.astype(object) if is_text else labels, "confidence": confidence}


@dataclass(frozen=True, eq=False)
class SeveralTags:
    """Each image has any number of the tags, and each tag has a probability of its own."""

    classes: Array

    def require_mappable(self) -> None:
        raise InputError(
            "This model gives several tags an image, and a cell of a map holds one class. Cut the "
            "raster into tiles and label those into a .gpkg, without `window`."
        )

    def layers(self, probabilities: xr.DataArray, is_novel: xr.DataArray | None) -> dict[str, Any]:
        """The lazy (image, class) `prediction` and `probability`. A novel image gets no tag."""
        probabilities = probabilities.assign_coords({"class": self.classes})
        has_tag = probabilities >= LIKELY
        has_tag = has_tag if is_novel is None else has_tag & ~is_novel
        return {"prediction": has_tag, "probability": probabilities}

    def are_right(self, predicted: Array, labels: Array) -> Array:
        """Whether each image's predicted tags, as (image, tag), are exactly those of its label."""
        ours = (set(map(name_key, self.classes[row])) for row in predicted)
        theirs = (set(map(name_key, getattr(label, "own", [label]))) for label in labels)
        return np.array([x == y for x, y in zip(ours, theirs, strict=True)])

    def record(self, probabilities: Array, keeps_all: bool) -> Columns:
        """What a table's ledger keeps of (image, class) probabilities: always all."""
        return {"probability": probabilities}

    def columns(self, rows: Columns, least: float | None, is_novel: Array | None) -> Columns:
        """A table's `tags`: those with a probability of `least` or more, in one cell."""
        names, has_tag = self.classes.astype(str), rows["probability"] >= (least or LIKELY)
        cells = np.array([SEPARATOR.join(names[row]) for row in has_tag], object)
        if is_novel is not None:
            cells[is_novel] = novel_name(self.classes)
        return {"tags": cells}


Target: TypeAlias = OneClass | SeveralTags
