"""Images that are encoded already: a feature store, or anyone's embeddings."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeAlias

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from qfl_dask.errors import InputError, few
from qfl_dask.features.quaternion.codebook import Codebook, Encoder
from qfl_dask.features.quaternion.encoding import encode
from qfl_dask.features.quaternion.stores import read_codebook
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.classes import NO_CLASS
from qfl_dask.io.images.array_collection import image_coordinate
from qfl_dask.io.images.collection import ImageCollection
from qfl_dask.io.images.homes import home_of
from qfl_dask.io.images.opening import Images, as_collection
from qfl_dask.io.labels.image_labels import image_labels
from qfl_dask.io.labels.image_tables import may_list_tags
from qfl_dask.io.outputs.archives import as_slice
from qfl_dask.io.rasters.datasets import open_zarr_dataset
from qfl_dask.io.stores import is_zarr, read_chunk, read_record, read_variable, store_type_of
from qfl_dask.io.tables import is_table
from qfl_dask.kernels import Array
from qfl_dask.kernels.cosines import as_floats
from qfl_dask.locations import Location, PathLike, absolute, as_paths, locate, stamp
from qfl_dask.scenes.parts import GivenEmbeddings, require_takes_images

IN_MEMORY = "The table"  # the source of descriptors that were given as an array

_DIMS = ("image", "feature")
_ROWS_A_CHUNK = 1024


@dataclass(frozen=True)
class Descriptors:
    """A row of features for each image. They stand wherever images do."""

    source: str  # for messages
    array: xr.DataArray  # lazy (image, feature)
    codebook: Codebook | None  # a feature store carries its own

    def __len__(self) -> int:
        return len(self.array)

    @property
    def labels(self) -> Array:
        return image_coordinate(self.array, "label")

    @property
    def files(self) -> Array:
        return image_coordinate(self.array, "file")

    def paths(self, names: Array) -> Array:
        """Where to read the images of these names, from any working folder."""
        source = self.array.encoding.get("source")
        if not source or not (home := home_of(store := locate(source))):
            return names
        found = [home.find(name, store) for name in names.flat]
        return np.array(found, object).reshape(names.shape)

    def take(self, indices: Array) -> Self:
        """The rows at ascending indices."""
        is_all = len(indices) == len(self)
        return self if is_all else replace(self, array=self.array[as_slice(indices)])

    def encoder(self) -> Encoder:
        """The codebook that made the rows, or else a stand-in that knows their width."""
        made_by = self.array.attrs.get("codebook")
        return self.codebook or GivenEmbeddings(0, None, self.array.shape[1], made_by)


ImageRows: TypeAlias = ImageCollection | Descriptors


def _is_table(array: Any) -> bool:
    if isinstance(array, pd.DataFrame):
        return all(dtype.kind in "biuf" for dtype in array.dtypes)
    if not isinstance(array, xr.DataArray | da.Array | np.ndarray):
        return False
    is_plane = set(getattr(array, "dims", ())) == {"y", "x"}
    return array.dtype.kind in "biuf" and array.ndim in (1, 2) and not is_plane


def _as_table(table: Any) -> xr.DataArray:
    """Any table, or one row of one, as (image, feature)."""
    array = table if isinstance(table, xr.DataArray) else xr.DataArray(table)
    array = array.expand_dims("image") if array.ndim == 1 else array
    if array.dims[0] == "feature" or array.dims[1] == "image":
        array = array.T
    array = array.rename({a: b for a, b in zip(array.dims, _DIMS, strict=True) if a != b})
    if not array.size:
        raise InputError(f"The embeddings are empty: their shape is {array.shape}.")
    if "file" not in array.coords and array["image"].dtype.kind in "OUT":
        array = array.assign_coords(file=array["image"].variable.to_base_variable())
    return array


def _in_chunks(array: xr.DataArray) -> xr.DataArray:
    """A table as a Dask array. float16, which NumPy is slow to compute with, becomes float32."""
    data = array.data if array.chunks else da.from_array(array.data, (_ROWS_A_CHUNK, -1))
    if data.dtype == np.float16:
        data = data.map_blocks(as_floats, meta=np.empty((0, 0), np.float32))
    return array.copy(deep=False, data=data)


def _foreign_table(path: Location, loads_coords: bool = True) -> xr.DataArray | None:
    """The table in someone else's zarr store; or None if the path holds anything else."""
    if not is_zarr(path) or store_type_of(path):
        return None
    node = open_zarr_dataset(path, mask_and_scale=True, create_default_indexes=loads_coords)
    if isinstance(node, xr.Dataset):
        tables = [name for name, x in node.data_vars.items() if x.ndim == 2 and _is_table(x)]
        tables = [name for name in tables if set(node[name].dims) == set(_DIMS)] or tables
        if not tables or any(x.ndim == 4 for x in node.data_vars.values()):
            return None
        if len(tables) > 1:
            raise InputError(f"{path} holds the tables {few(tables)}. Open the one you want.")
        array = node.set_coords({"file", "label"} & set(node))[tables[0]]
        stored, chunks = array.variable, array.encoding["chunks"]
        dims = array.dims
        coords = array.coords.to_dataset().load().coords if loads_coords else array.coords
    elif node.ndim == 2:
        stored, chunks, coords = node, node.chunks, None
        dims = getattr(node.metadata, "dimension_names", None) or _DIMS
    else:
        return None
    read, meta = partial(read_chunk, absolute(str(path))), np.empty((0, 0), stored.dtype)
    data = da.from_array(stored, chunks, f"table-{stamp(path):016x}", getitem=read, meta=meta)
    return _as_table(xr.DataArray(data, coords, dims))


def _own_table(store: Location, loads_coords: bool = True) -> xr.DataArray:
    read_record(store, "features")
    descriptors = read_variable(store, "features", loads_coords)
    descriptors.encoding["source"] = absolute(str(store))  # where its codebook is
    return descriptors


@guards_inputs()
def open_features(path: PathLike) -> xr.DataArray:
    """Open a feature store, or any zarr store of one table, as lazy (image, feature)."""
    store = locate(path)
    if (table := _foreign_table(store)) is not None:
        return _in_chunks(table)
    return _in_chunks(_own_table(store))


def stored_rows(source: "Images | Descriptors", loads_coords: bool = False) -> Descriptors | None:
    """The descriptors of a table or a store of one, in the type that it has; or else None.

    A table in memory stays a NumPy array. A store's names and labels are read when they are used.
    """
    if isinstance(source, Descriptors):
        return source
    if _is_table(source):
        origin = getattr(source, "encoding", {}).get("source", "")
        is_ours = origin and store_type_of(locate(origin)) == "features"
        codebook = read_codebook(locate(origin)) if is_ours else None
        return Descriptors(IN_MEMORY, _as_table(source), codebook)
    paths = as_paths(source)
    if len(paths) == 1 and is_zarr(store := locate(paths[0])):
        if store_type_of(store) == "features":
            return Descriptors(paths[0], _own_table(store, loads_coords), read_codebook(store))
        if (table := _foreign_table(store, loads_coords)) is not None:
            return Descriptors(paths[0], table, None)
    return None


def as_image_rows(source: "Images | Descriptors", fold: int | None = None) -> ImageRows:
    """Descriptors, if the source is a table or a store of one; and else images."""
    if isinstance(source, Descriptors):
        return replace(source, array=_in_chunks(source.array))
    is_folded = fold is not None and as_paths(source)
    if is_folded or (rows := stored_rows(source, loads_coords=True)) is None:
        return as_collection(source, fold)
    return replace(rows, array=_in_chunks(rows.array))


def labels_of(images: ImageRows, given: object = None, field: str | None = None) -> Array:
    """The images' own labels, or those of tables or an array. A row marked `missing` has none."""
    if given is None and is_table(images.source) and may_list_tags(images.source):
        given = images.source  # a manifest
    labels = image_labels(images.labels if given is None else given, images.files, field)
    array = getattr(images, "array", None)
    if array is not None and "missing" in array.coords and labels.shape == (len(array),):
        return np.where(array["missing"], NO_CLASS, labels)
    return np.asarray(labels)


def require_suitable(images: ImageRows, encoder: Encoder) -> None:
    """Refuse images that this encoder cannot describe, and descriptors that another one made."""
    if isinstance(images, ImageCollection):
        require_takes_images(encoder)
        return
    width = images.array.sizes["feature"]
    if isinstance(encoder, GivenEmbeddings) and width != encoder.n_features:
        raise InputError(
            f"{images.source} has {width:,} features, but the model was trained on "
            f"{encoder.n_features:,}."
        )
    ours = encoder.made_by if isinstance(encoder, GivenEmbeddings) else encoder.fingerprint
    if width != encoder.n_features or (ours and images.array.attrs.get("codebook", ours) != ours):
        raise InputError(
            f"{images.source} was encoded with another codebook. Encode it with this one."
        )


def _checked(block: Array, source: str, lowest: int | None, dtype: type) -> Array:
    if np.isnan(block).all(axis=1).any():
        raise InputError(f"{source} has rows of NaN. Leave out those marked `missing`.")
    if lowest is not None and not np.all((block >= lowest) & (block <= 1)):
        raise InputError(
            f"{source} has values that are not from {lowest} to 1, as descriptors are."
        )
    if not np.isfinite(block).all():
        raise InputError(f"{source} has NaN or infinity. Fill those values, or remove their rows.")
    return block.astype(dtype, copy=False)


def describe(images: ImageRows, encoder: Encoder) -> xr.DataArray:
    """Lazy descriptors under this encoder, whether or not the images are encoded already."""
    require_suitable(images, encoder)
    if isinstance(images, ImageCollection):
        return encode(images, encoder)
    lowest, dtype = None, np.result_type(images.array.dtype, np.float32).type
    if isinstance(encoder, Codebook):
        lowest, dtype = 0 if encoder.is_histogram else -1, np.float32
    data = images.array.data.rechunk({1: -1})
    checked = data.map_blocks(_checked, images.source, lowest, dtype, meta=np.empty((0, 0), dtype))
    return images.array.copy(data=checked)
