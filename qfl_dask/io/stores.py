"""What every qfl store shares: zarr, with a JSON record that is marked complete last."""

from __future__ import annotations

import json
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import dask.array as da
import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.inputs import note_inputs
from qfl_dask.io.unreadable import reading as reading
from qfl_dask.io.zarr_access import zarr_store
from qfl_dask.jobs.workers import require_visible
from qfl_dask.kernels import Array
from qfl_dask.locations import (
    Location,
    absolute,
    digest,
    existing,
    file_stamp,
    files_under,
    is_url,
    locate,
    remove,
    side_by_side,
    write_whole,
)
from qfl_dask.signatures import is_web

if TYPE_CHECKING:
    import zarr  # which a command on GeoTIFFs alone need not wait for

FORMAT_VERSION = 3

StoreType: TypeAlias = Literal[
    "images", "features", "codebook", "scene model", "cube", "map", "pixel model", "pixel features"
]
ZarrFormat: TypeAlias = Literal[2, 3]

_ROWS_A_CHUNK = 1 << 14  # a search reads a whole chunk of names for each hit

# A map has a file for older GDAL, and viewers add their own. `catch_warnings` is not thread-safe.
warnings.filterwarnings("ignore", r"Object at (\.zmetadata|pam\.aux\.xml) is not recognized")


def _first_file(folder: Location, *names: str) -> Location | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def is_zarr(path: Location) -> bool:
    return _first_file(path, "zarr.json", ".zgroup", ".zarray") is not None


def record_of(path: Location) -> dict[str, Any]:
    """The `qfl` attribute of a store's root. It is empty unless qfl wrote a store here."""
    if (file := _first_file(path, "zarr.json", ".zattrs")) is None:
        return {}
    with reading(path):
        metadata = json.loads(file.read_bytes())
        return dict(metadata.get("attributes", metadata).get("qfl", {}))


def store_type_of(path: Location) -> str | None:
    """The `StoreType` of a store that qfl wrote; None for anything else."""
    return str(record.get("kind")) if (record := record_of(path)) else None


def read_record(path: Location, *store_types: StoreType) -> dict[str, Any]:
    """The record of a complete store of one of these types."""
    record = record_of(path)
    note_inputs(path)
    if record.get("kind") not in store_types:
        existing(path)
        found = f"holds {record.get('kind')}" if record else "is not a store that qfl wrote"
        raise InputError(f"{path} {found}. Needed here: {' or '.join(store_types)}.")
    if record.get("format") not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format {record.get('format')!r}, and this qfl reads up to format "
            f"{FORMAT_VERSION}. Upgrade qfl-dask."
        )
    if record.get("complete") is not True:
        raise InputError(f"{path} was never finished. Run the job that writes it again.")
    return record


def open_group(path: Location, mode: Literal["r", "r+", "a"] = "r", **options: Any) -> zarr.Group:
    import zarr

    listed = None if is_web(str(path)) else False  # a web server may list nothing
    store = zarr_store(path, read_only=mode == "r")
    return zarr.open_group(store, mode=mode, use_consolidated=listed, **options)


def consolidate(path: Location) -> None:
    """Copy each array's metadata into the root, so that readers need not list the store."""
    group = open_group(path)
    if group.metadata.zarr_format == 2 or any(group.group_keys()):
        return
    root, names = json.loads((path / "zarr.json").read_bytes()), group.array_keys()
    arrays = {name: json.loads((path / name / "zarr.json").read_bytes()) for name in sorted(names)}
    root["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": arrays}
    write_whole(path / "zarr.json", json.dumps(root, indent=2).encode())


def unfinished_record(store_type: str) -> dict[str, Any]:
    return {"kind": store_type, "format": FORMAT_VERSION, "complete": False}


@contextmanager
def new_store(
    path: Location, store_type: StoreType, zarr_format: ZarrFormat = 3, plan: int = 0
) -> Iterator[tuple[zarr.Group, dict[str, Any]]]:
    """A group to fill, and its record to add to. One begun with the same `plan` is continued."""
    record = unfinished_record(store_type)
    if record_of(path).get("plan") != plan:
        remove(path)
    group = open_group(path, "a", zarr_format=zarr_format)
    group.attrs["qfl"] = record | {"plan": plan}
    yield group, record
    group.attrs.put({"qfl": record | {"complete": True}})


def _layout_for_gdal(group: zarr.Group) -> dict[str, Any]:
    """Chunks that old GDAL reads too, named as in format 2. Each codec's checksum shows damage."""
    from zarr.codecs import ZstdCodec

    if group.metadata.zarr_format == 2:
        return {"compressors": [{"id": "zlib", "level": 1}]}
    keys = {"name": "v2", "configuration": {"separator": "."}}
    return {"compressors": [ZstdCodec(level=1, checksum=True)], "chunk_key_encoding": keys}


def write_small(path: Location, dataset: xr.Dataset, for_gdal: bool = False) -> None:
    """Write coordinates, and other variables that fit in memory."""
    group = open_group(path, "r+")
    dataset = dataset.drop_encoding().assign_attrs(qfl=group.attrs["qfl"])
    codecs = _layout_for_gdal(group) if for_gdal else {}
    encoding = {
        name: codecs | ({"chunks": (min(len(x), _ROWS_A_CHUNK), *x.shape[1:])} if x.ndim else {})
        for name, x in dataset.variables.items()
    }
    for name in dataset.variables.keys() & set(group.keys()):  # from an interrupted run
        remove(path / str(name))
    dataset.to_zarr(
        group.store,
        mode="a",
        consolidated=False,
        write_empty_chunks=True,
        encoding=encoding,
        zarr_format=group.metadata.zarr_format,
    )


def create_array(
    group: zarr.Group, name: str, like: Any, chunks: tuple[int, ...], **options: Any
) -> None:
    """Create an empty array of the shape and dtype of `like`, unless the group has it."""
    from zarr.codecs import BloscCodec, Crc32cCodec

    if name not in group:
        options.setdefault("compressors", [BloscCodec(cname="lz4"), Crc32cCodec()])
        group.create_array(name, shape=like.shape, dtype=like.dtype, chunks=chunks, **options)


def create_variable(
    group: zarr.Group, array: xr.DataArray, chunks: tuple[int, ...], for_gdal: bool = False
) -> None:
    """Create an empty array that xarray opens with its coordinates, once those are written."""
    dims = [str(dim) for dim in array.dims]
    names = " ".join(str(name) for name in array.coords if name not in array.dims)
    attributes = array.attrs | {"coordinates": names}
    options: dict[str, Any] = {"dimension_names": dims}
    if group.metadata.zarr_format == 2:
        options, attributes["_ARRAY_DIMENSIONS"] = {}, dims
    if for_gdal:
        options |= _layout_for_gdal(group)
    # GDAL takes the fill value for nodata. Only format 2 may go without one.
    options["fill_value"] = attributes.get("nodata", np.nan if array.dtype.kind == "f" else None)
    create_array(group, str(array.name), array, chunks, attributes=attributes, **options)


def read_chunk(path: str, source: Any, where: Any, *_: Any) -> Array:
    """`source[where]` for an array of the store at `path`, with errors that name that store."""
    if not is_url(path):  # zarr would take an absent folder for an array of fill values
        require_visible(locate(path))
    with reading(path):
        return np.asarray(source[where])


def _open_dataset(group: zarr.Group) -> xr.Dataset:
    is_consolidated = group.metadata.consolidated_metadata is not None
    dataset: xr.Dataset = xr.open_zarr(
        group.store, chunks=None, consolidated=is_consolidated, mask_and_scale=False
    )
    return dataset


def _chunks_served(path: Location, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The stamp of each chunk that a web server has. It is asked for each, as it lists none."""
    names = [
        f"{name}/{array.metadata.encode_chunk_key(index)}"
        for name, array in arrays.items()
        for index in np.ndindex(array.cdata_shape if array.ndim else ())
    ]

    def stamp_of(name: str) -> int | None:
        with suppress(FileNotFoundError):
            return file_stamp(str(path / name))
        return None

    return {k: v for k, v in zip(names, side_by_side(stamp_of, names), strict=True) if v}


def read_variable(path: Location, name: str, loads_coords: bool = True) -> xr.DataArray:
    """The lazy array that `create_variable` made, from a store that lacks no chunk."""
    with reading(path):
        group = open_group(path)
        arrays = dict(group.arrays())
        files = _chunks_served(path, arrays) if is_web(str(path)) else files_under(path)
        chunk_counts = Counter(x.partition("/")[0] for x in files if x[-1].isdecimal())
        for part, stored in arrays.items():
            if (absent := stored.nchunks - chunk_counts[part]) > 0 and stored.ndim:
                raise ValueError(f"{absent:,} chunk(s) of '{part}' are missing")
        token = digest(absolute(str(path)), files)
        data = da.from_array(
            arrays[name],
            arrays[name].chunks,
            name=f"{name}-{token:016x}",
            getitem=partial(read_chunk, absolute(str(path))),
        )
        variable = _open_dataset(group)[name]
        coords = variable.coords.to_dataset().load().coords if loads_coords else variable.coords
        return xr.DataArray(data, coords, variable.dims, name, variable.attrs)


def read_small(path: Location, *names: str, rows: Array | None = None) -> Mapping[str, Array]:
    """Read into memory those of these variables that a store has, or only these images' `rows`."""
    with reading(path):
        dataset = _open_dataset(open_group(path))
        dataset = dataset if rows is None else dataset.isel(image=rows)
        found = {name: dataset[name].values for name in names if name in dataset}
    return {name: x.astype(object) if x.dtype.kind in "UT" else x for name, x in found.items()}
