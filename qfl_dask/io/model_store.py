"""Models as data: zarr arrays and JSON under one checksum. Nothing in a model is ever run."""

import hashlib
import json
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qfl_dask.errors import ReadError, require_classes
from qfl_dask.io.stores import StoreType, new_store, open_group, read_record
from qfl_dask.io.unreadable import reading
from qfl_dask.kernels import Array
from qfl_dask.locations import Location

MAX_MODEL_BYTES = 4 << 30


@dataclass(frozen=True)
class ModelData:
    """All that is stored of a model, or of one of its parts. `|` joins two."""

    fields: dict[str, Any]  # JSON
    arrays: dict[str, Array]

    def __post_init__(self) -> None:
        # skops can load masked arrays, whose hidden values would pass every check.
        object.__setattr__(self, "arrays", {k: np.asarray(x) for k, x in self.arrays.items()})

    def __or__(self, other: "ModelData") -> "ModelData":
        return ModelData(self.fields | other.fields, self.arrays | other.arrays)

    def checksum(self) -> str:
        return self._checksum

    @cached_property
    def _checksum(self) -> str:
        digest = hashlib.sha256(json.dumps(self.fields, sort_keys=True).encode())
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
            digest.update(array.astype(array.dtype.newbyteorder("<")).tobytes())
        return digest.hexdigest()

    def classes(self, *types: type) -> Array:
        """The field `classes`, checked to be distinct, in order, and all of one of these types."""
        listed = self.fields["classes"]
        if {type(x) for x in listed} not in [{allowed} for allowed in types] or len(listed) < 2:
            raise ValueError("its classes are not a list of names or of whole numbers")
        if listed != sorted(set(listed)) or (classes := np.array(listed)).dtype.kind not in "iU":
            raise ValueError("its classes are not distinct and in order")
        require_classes(listed, "it")
        return classes

    def array(self, name: str, dtype: type, *shape: int) -> Array:
        """A finite array of this dtype and shape. Kernels check no bounds, so loading does."""
        array = self.arrays[name]
        if array.dtype != dtype or array.shape != shape:
            raise ValueError(
                f"'{name}' is {array.dtype} {array.shape}, not {np.dtype(dtype)} {shape}"
            )
        if not np.isfinite(array).all():
            raise ValueError(f"'{name}' is not finite")
        return array


def write_model(path: Location, store_type: StoreType, model: ModelData) -> None:
    """Write a store that is marked complete once all its arrays are there."""
    with new_store(path, store_type) as (group, record):
        for name, array in model.arrays.items():
            is_dense = array.dtype.kind == "f"  # learned numbers hardly compress
            group.create_array(name, data=array, compressors=None if is_dense else "auto")
        record |= {"fields": model.fields, "checksum": model.checksum()}


def read_model(path: Location, *store_types: StoreType) -> ModelData:
    """The contents of a complete store of one of these types, which must match their checksum."""
    record = read_record(path, *store_types)
    with reading(path):
        stored = dict(open_group(path).arrays())
        # Reading decodes whole chunks, which may be larger than their array.
        sizes = (x.nchunks * math.prod(x.chunks) * x.dtype.itemsize for x in stored.values())
        if (size := sum(sizes)) > MAX_MODEL_BYTES:
            raise ReadError(
                f"{path} holds {size:,} bytes, over the limit of {MAX_MODEL_BYTES:,} for a model."
            )
        model = ModelData(record["fields"], {k: np.asarray(v[...]) for k, v in stored.items()})
        if model.checksum() != record["checksum"]:
            raise ValueError("its contents do not match its checksum")
    return model
