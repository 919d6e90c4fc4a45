"""The two trained parts of a scene model, an encoder and a head, where they are not qfl's own."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from dask.task_spec import Task

from qfl_dask.errors import InputError, require_integer
from qfl_dask.estimators.linear_head import LinearHead
from qfl_dask.estimators.ridge_head import RidgeHead
from qfl_dask.estimators.tag_heads import TagHead
from qfl_dask.features.quaternion.codebook import Encoder, require_size
from qfl_dask.features.quaternion.stores import codebook_from
from qfl_dask.io.foreign_parts import foreign_data, foreign_part
from qfl_dask.io.images.collection import ImageCollection, ImagePart
from qfl_dask.io.images.file_collection import require_one_format
from qfl_dask.io.images.imaging import Imaging
from qfl_dask.io.model_store import ModelData
from qfl_dask.io.spilling import row_batches
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.kernels import Array
from qfl_dask.kernels.calibration import probabilities
from qfl_dask.kernels.strata import balanced_sample

_SAMPLED_VALUES = 1 << 26


@dataclass(frozen=True, eq=False)
class GivenEmbeddings(Encoder):
    """Stands for an encoder that is not here: the model was trained on someone's embeddings."""

    width: int
    made_by: str | None = None  # the fingerprint of their codebook, if they named one

    dtype = np.float64

    @property
    def n_features(self) -> int:
        return self.width

    def pooled(self, like: ImagePart, pixels: Sequence[Array]) -> Array:
        raise NotImplementedError

    def summary(self) -> dict[str, Any]:
        return {"method": "embeddings", "features": self.width}

    def to_data(self) -> ModelData:
        return ModelData(self.summary() | {"made_by": self.made_by}, {})


def _transformed(transformer: Any, batch: Array) -> Array:
    rows = transformer.transform(batch)
    if isinstance(rows, xr.DataArray) and "image" in rows.dims:
        rows = rows.transpose("image", ...)
    rows = np.asarray(rows.toarray() if hasattr(rows, "toarray") else rows, np.float64)
    if rows.ndim != 2 or len(rows) != len(batch) or not rows.size:
        raise InputError(
            f"{type(transformer).__name__} turned images of the shape {batch.shape} into "
            f"{rows.shape}. It must give one row of features for each image."
        )
    return rows


@dataclass(frozen=True, eq=False)
class ForeignEncoder(GivenEmbeddings):
    """A fitted transformer, which is given NumPy (image, y, x, band) batches of one size."""

    transformer: Any = None

    def working_bytes(self, pixels: Array) -> int:
        return pixels.nbytes

    def pooled(self, like: ImagePart, pixels: Sequence[Array]) -> Array:
        return self.rows_of(np.stack(pixels), like.name)

    def rows_of(self, batch: Array, name: str) -> Array:
        rows = _transformed(self.transformer, batch)
        if rows.shape[1] != self.width:
            raise InputError(
                f"{name} gives {rows.shape[1]:,} features, and the training images gave "
                f"{self.width:,}. Use images of their size."
            )
        return rows

    @cached_property
    def fingerprint(self) -> str:
        """For the names of graphs only, since a transformer need not be one that can be saved."""
        return uuid.uuid4().hex

    def summary(self) -> dict[str, Any]:
        name = type(self.transformer).__name__
        return {"method": "transformer", "transformer": name, "features": self.width}

    def to_data(self) -> ModelData:
        fields = self.summary() | self.imaging.to_fields()
        return ModelData(fields, {}) | foreign_data("transformer", self.transformer)


def require_takes_images(encoder: Encoder) -> None:
    if type(encoder) is GivenEmbeddings:
        raise InputError(
            f"This model was trained on embeddings of {encoder.n_features:,} features, and takes "
            "no images. Embed them in the same way first."
        )


def fit_foreign_encoder(
    transformer: Any, images: ImageCollection, labels: Array | None, seed: int, is_fitted: bool
) -> ForeignEncoder:
    """Fit a transformer in place, on a bounded sample of all classes, cropped to one size."""
    images = images.conformed(imaging := images.usual_imaging)
    side, bands = images.usual_shape
    count = 1 if is_fitted else max(_SAMPLED_VALUES // (side**2 * bands), 2)
    groups = np.zeros(len(images)) if labels is None else labels
    rows = balanced_sample(groups, count, np.random.default_rng(seed))
    sample = images.take(rows)
    tasks = [Task(None, list, *partition.tasks) for partition in sample.partitions(None)]
    parts = [x for group in compute_tasks(tasks, sample.dependencies(), "Sampling") for x in group]
    for part in parts:
        require_size(part, 1)
    bands = require_one_format({part.name: part.format for part in parts}).bands
    height, width = np.min([part.image_size for part in parts], axis=0)
    crops = [np.broadcast_to(x.pixels[:height, :width], (height, width, bands)) for x in parts]
    if not is_fitted:
        transformer.fit(np.stack(crops), None if labels is None else labels[rows])
    n_features = _transformed(transformer, np.stack(crops[:2])).shape[1]
    return ForeignEncoder(bands, None, n_features, transformer=transformer).made_for(imaging)


def encoder_from(data: ModelData, trusted: Sequence[str]) -> Encoder:
    """The encoder of a stored model."""
    if (method := data.fields.get("method")) not in ("embeddings", "transformer"):
        return codebook_from(data)
    require_integer("features", width := data.fields["features"], 1, 1 << 31)
    if method == "embeddings":
        return GivenEmbeddings(0, None, width, data.fields["made_by"])
    imaging = Imaging.from_fields(data.fields)
    transformer = foreign_part(data, "transformer", trusted)
    encoder = ForeignEncoder(imaging.layout.count, None, width, transformer=transformer)
    return encoder.made_for(imaging)


@dataclass(frozen=True, eq=False)
class ForeignHead:
    """A fitted scikit-learn classifier, with the methods of a `LinearHead`."""

    classes: Array
    estimator: Any

    def scores(self, rows: Array) -> Array:
        """(rows, classes) from the estimator's `decision_function`, or else its probabilities."""
        if not hasattr(self.estimator, "decision_function") or not len(rows):
            return self.probabilities(rows)
        scores = np.asarray(self.estimator.decision_function(rows), float)
        return np.column_stack([-scores, scores]) / 2 if scores.ndim == 1 else scores

    def probabilities(self, rows: Array) -> Array:
        """(rows, classes): the estimator's own; or else the softmax of its scores, or its vote."""
        if not len(rows):
            return np.empty((0, len(self.classes)))
        if hasattr(self.estimator, "predict_proba"):
            return np.asarray(self.estimator.predict_proba(rows), float)
        if hasattr(self.estimator, "decision_function"):
            return probabilities(self.scores(rows), 1)
        return np.asarray(self.estimator.predict(rows)[:, None] == self.classes, float)

    @cached_property
    def fingerprint(self) -> str:
        """For the names of graphs only, since an estimator need not be one that can be saved."""
        return uuid.uuid4().hex

    def summary(self) -> dict[str, Any]:
        return {"classes": self.classes.tolist(), "classifier": type(self.estimator).__name__}

    def to_data(self, usual_kernel: str) -> ModelData:
        return ModelData(self.summary(), {}) | foreign_data("classifier", self.estimator)


Head: TypeAlias = RidgeHead | LinearHead | ForeignHead


def train_foreign_head(estimator: Any, table: Any, targets: Array, classes: Array) -> ForeignHead:
    """Fit a classifier in place, on the whole table in memory."""
    estimator.fit(np.vstack(list(row_batches(table, "Reading"))), classes[targets])
    return ForeignHead(classes, estimator)


def usual_kernel(encoder: Encoder) -> str:
    """The SVM kernel that suits an encoder's descriptors."""
    return "chi2" if encoder.is_histogram else "linear"


def head_from(data: ModelData, encoder: Encoder, trusted: Sequence[str]) -> Head:
    """The head of a stored model."""
    if "classifier" in data.fields:
        return ForeignHead(data.classes(int, str), foreign_part(data, "classifier", trusted))
    if "landmarks" in data.fields:
        return (TagHead if "tags" in data.fields else RidgeHead).from_data(data, encoder.n_features)
    return LinearHead.from_data(data, encoder.n_features, usual_kernel(encoder))
