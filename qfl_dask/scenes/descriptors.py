"""Descriptors with the codebook that made them, and the feature store that holds both."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.images.array_collection import image_coordinate
from qfl_dask.io.images.collection import ImageCollection
from qfl_dask.io.images.opening import Images, PathLike, as_collection, as_paths
from qfl_dask.io.model_store import read_model, write_model
from qfl_dask.io.stores import (
    kind_of,
    new_store,
    read_record,
    read_variable,
    reading,
    write_variable,
)
from qfl_dask.kernels import Array
from qfl_dask.scenes.codebook import Codebook
from qfl_dask.scenes.encoding import encode

_CHUNK_VALUES = 1 << 18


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

    def take(self, positions: Array) -> Self:
        return self if len(positions) == len(self) else replace(self, array=self.array[positions])


Scenes: TypeAlias = ImageCollection | Descriptors


def read_codebook(path: Path) -> Codebook:
    """The codebook in a codebook, model or feature store."""
    if read_record(path, "codebook", "scene model", "features")["kind"] == "features":
        path = path / "codebook"
    data = read_model(path, "codebook", "scene model")
    with reading(path):
        return Codebook.from_data(data)


def open_features(path: PathLike) -> xr.DataArray:
    """Open the descriptors that `qfl scenes encode` wrote, as lazy (image, feature)."""
    read_record(Path(path), "features")
    descriptors = read_variable(Path(path), "features")
    descriptors.encoding["source"] = str(Path(path).absolute())  # where its codebook is
    return descriptors


def write_features(descriptors: xr.DataArray, codebook: Codebook, path: Path) -> None:
    n_images, n_features = descriptors.shape
    assert descriptors.chunks is not None
    per_task = descriptors.chunks[0][0]  # whole tasks make a chunk, so none is split
    rows = per_task * max(_CHUNK_VALUES // (per_task * n_features), 1)
    with new_store(path, "features") as (group, _):
        write_variable(group, descriptors, (min(rows, n_images), n_features), "Encoding")
        write_model(path / "codebook", "codebook", codebook.to_data())


def as_scenes(source: Images | Descriptors, fold: int | None = None) -> Scenes:
    if isinstance(source, Descriptors):
        return source
    if isinstance(source, xr.DataArray) and set(source.dims) == {"image", "feature"}:
        origin = source.encoding.get("source")
        codebook = read_codebook(Path(origin)) if origin and kind_of(Path(origin)) else None
        return Descriptors("The descriptor array", source.transpose("image", "feature"), codebook)
    paths = as_paths(source)
    if len(paths) == 1 and fold is None and kind_of(store := Path(paths[0])) == "features":
        return Descriptors(paths[0], open_features(store), read_codebook(store))
    return as_collection(source, fold)


def _as_shares(block: Array, source: str) -> Array:
    if not np.all((block >= 0) & (block <= 1)):
        raise InputError(f"{source} has values that are not from 0 to 1, as descriptors are.")
    return block.astype(np.float32, copy=False)


def describe(scenes: Scenes, codebook: Codebook) -> xr.DataArray:
    """Lazy descriptors under this codebook, whether or not the images are encoded already."""
    if isinstance(scenes, ImageCollection):
        return encode(scenes, codebook)
    array = scenes.array
    if (
        array.attrs.get("codebook", codebook.fingerprint) != codebook.fingerprint
        or array.sizes["feature"] != codebook.settings.n_features
    ):
        raise InputError(
            f"{scenes.source} was encoded with another codebook. Encode the images with this one."
        )
    data = array.variable.chunk({"feature": -1}).data
    return array.copy(data=data.map_blocks(_as_shares, scenes.source, meta=np.empty((0, 0), "f4")))
