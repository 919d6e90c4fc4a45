"""Descriptors with the codebook that made them, and the feature store that holds both."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import dask.array as da
import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.codebook import Codebook
from qfl_dask.features.quaternion.encoding import encode
from qfl_dask.features.quaternion.moment_codebook import MomentCodebook
from qfl_dask.features.quaternion.word_codebook import WordCodebook
from qfl_dask.io.classes import NO_CLASS
from qfl_dask.io.images.array_collection import image_coordinate
from qfl_dask.io.images.collection import ImageCollection
from qfl_dask.io.images.opening import Images, as_collection, as_paths
from qfl_dask.io.labels.image_tables import labels_from_table
from qfl_dask.io.model_store import ModelData, read_model
from qfl_dask.io.outputs.archives import as_slice
from qfl_dask.io.stores import kind_of, read_record, read_variable, reading
from qfl_dask.kernels import Array
from qfl_dask.locations import Location, PathLike, absolute, is_path, locate

_ROWS_A_CHUNK = 1024


@dataclass(frozen=True)
class Descriptors:
    """Images that are encoded already. They stand wherever labelled images do."""

    source: str
    array: xr.DataArray  # (image, feature)
    codebook: Codebook | None  # a store carries its own

    def __len__(self) -> int:
        return len(self.array)

    @property
    def labels(self) -> Array:
        return image_coordinate(self.array, "label")

    @property
    def files(self) -> Array:
        return image_coordinate(self.array, "file")

    def take(self, positions: Array) -> Self:
        return (
            self
            if len(positions) == len(self)
            else replace(self, array=self.array[as_slice(positions)])
        )


Scenes: TypeAlias = ImageCollection | Descriptors


def codebook_from(data: ModelData) -> Codebook:
    methods: Any = {"words": WordCodebook, "moments": MomentCodebook}
    codebook: Codebook = methods[data.fields.get("method", "words")].from_data(data)
    return codebook


def read_codebook(path: Location) -> Codebook:
    """The codebook in a codebook, model or feature store."""
    if read_record(path, "codebook", "scene model", "features")["kind"] == "features":
        path = path / "codebook"
    data = read_model(path, "codebook", "scene model")
    with reading(path):
        return codebook_from(data)


def open_features(path: PathLike) -> xr.DataArray:
    """Open the descriptors that `qfl scenes encode` wrote, as lazy (image, feature)."""
    read_record(locate(path), "features")
    descriptors = read_variable(locate(path), "features")
    descriptors.encoding["source"] = absolute(str(locate(path)))  # where its codebook is
    return descriptors


def as_scenes(source: "Images | Descriptors", fold: int | None = None) -> Scenes:
    if isinstance(source, Descriptors):
        return source
    if isinstance(source, xr.DataArray) and set(source.dims) == {"image", "feature"}:
        origin = source.encoding.get("source")
        codebook = read_codebook(locate(origin)) if origin and kind_of(locate(origin)) else None
        array = source.transpose("image", "feature")
        if array.variable.chunks is None:
            array = array.copy(deep=False, data=da.from_array(array.data, (_ROWS_A_CHUNK, -1)))
        return Descriptors("The descriptor array", array, codebook)
    paths = as_paths(source)
    if len(paths) == 1 and fold is None and kind_of(store := locate(paths[0])) == "features":
        return Descriptors(paths[0], open_features(store), read_codebook(store))
    return as_collection(source, fold)


def labels_of(scenes: Scenes, given: object = None, field: str | None = None) -> Array:
    """Their own, or those of a CSV or an array. A row that is missing from a store has none."""
    labels: Any = scenes.labels if given is None else given
    if is_path(given):
        labels = labels_from_table(str(given), scenes.files, field)
    array = getattr(scenes, "array", None)
    if array is not None and "missing" in array.coords and np.shape(labels) == (len(array),):
        return np.where(
            array["missing"], NO_CLASS, np.ma.filled(np.ma.asarray(labels, object), NO_CLASS)
        )
    return labels  # type: ignore[no-any-return]


def _checked(block: Array, source: str, lowest: int) -> Array:
    if np.isnan(block).all(axis=1).any():
        raise InputError(f"{source} has rows of NaN. Leave out those marked `missing`.")
    if not np.all((block >= lowest) & (block <= 1)):
        raise InputError(
            f"{source} has values that are not from {lowest} to 1, as descriptors are."
        )
    return block.astype(np.float32, copy=False)


def require_same_codebook(descriptors: Descriptors, codebook: Codebook) -> None:
    array = descriptors.array
    if (
        array.attrs.get("codebook", codebook.fingerprint) != codebook.fingerprint
        or array.sizes["feature"] != codebook.n_features
    ):
        raise InputError(
            f"{descriptors.source} was encoded with another codebook. Encode it with this one."
        )


def describe(scenes: Scenes, codebook: Codebook) -> xr.DataArray:
    """Lazy descriptors under this codebook, whether or not the images are encoded already."""
    if isinstance(scenes, ImageCollection):
        return encode(scenes, codebook)
    require_same_codebook(scenes, codebook)
    data = scenes.array.data.rechunk({1: -1})
    checked = data.map_blocks(
        _checked, scenes.source, 0 if codebook.is_histogram else -1, meta=np.empty((0, 0), "f4")
    )
    return scenes.array.copy(data=checked)
