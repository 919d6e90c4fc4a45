"""What every qfl store shares: zarr v3, with a JSON record that is marked complete last."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeAlias

import dask.array as da
import xarray as xr
import zarr
from dask.base import tokenize
from zarr.codecs import BloscCodec, Crc32cCodec

from qfl_dask.errors import InputError
from qfl_dask.io.outputs.writes import write_blocks
from qfl_dask.kernels import Array

FORMAT_VERSION = 1

Kind: TypeAlias = Literal[
    "images", "features", "codebook", "scene model", "cube", "map", "pixel model"
]


_SIGNS_OF_DAMAGE = (
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)


class StoreError(InputError):
    """A store cannot be used, and the message is complete."""


@contextmanager
def reading(path: Path, *also: type[Exception]) -> Iterator[None]:
    """Report whatever goes wrong with a store's contents as damage to that store."""
    signs: tuple[type[Exception], ...] = (*_SIGNS_OF_DAMAGE, *also)
    try:
        yield
    except StoreError:
        raise
    except signs as e:
        cause = f"{e} is missing" if isinstance(e, KeyError) else str(e).rstrip(".")
        raise StoreError(f"{path} is damaged: {cause}. Copy or make it again.") from None


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def _record(path: Path) -> dict[str, Any]:
    if not (path / "zarr.json").is_file():
        return {}
    with reading(path):
        return dict(
            json.loads((path / "zarr.json").read_bytes()).get("attributes", {}).get("qfl", {})
        )


def kind_of(path: Path) -> str | None:
    """What qfl wrote here, if it did."""
    record = _record(path)
    return str(record.get("kind")) if record else None


def read_record(path: Path, *kinds: Kind) -> dict[str, Any]:
    """The record of a complete store of one of these kinds."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    record = _record(path)
    if record.get("kind") not in kinds:
        found = f"holds {record.get('kind')}" if record else "is not a store that qfl wrote"
        raise InputError(f"{path} {found}. Needed here: {' or '.join(kinds)}.")
    if record.get("format") != FORMAT_VERSION:
        raise InputError(
            f"{path} has format {record.get('format')!r}, and this qfl reads format "
            f"{FORMAT_VERSION}. Upgrade qfl-dask."
        )
    if record.get("complete") is not True:
        raise InputError(f"{path} was never finished. Run the command that writes it again.")
    return record


@contextmanager
def new_store(path: Path, kind: Kind) -> Iterator[tuple[zarr.Group, dict[str, Any]]]:
    """A group to fill, and its record to add to."""
    record = {"kind": kind, "format": FORMAT_VERSION, "complete": False}
    group = zarr.create_group(path.absolute(), zarr_format=3, attributes={"qfl": record})
    yield group, record
    group.attrs["qfl"] = record | {"complete": True}


def write_variable(
    group: zarr.Group, array: xr.DataArray, chunks: tuple[int, ...], title: str
) -> None:
    """Write a lazy array and its coordinates so that xarray can open them."""
    attributes = dict(group.attrs)
    coords = array.coords.to_dataset().drop_encoding().assign_attrs(attributes)
    coords.to_zarr(group.store, mode="a", consolidated=False, write_empty_chunks=True)
    names = " ".join(str(name) for name in array.coords if name not in array.dims)
    target = group.create_array(
        str(array.name),
        shape=array.shape,
        dtype=array.dtype,
        chunks=chunks,
        dimension_names=[str(dim) for dim in array.dims],
        attributes=array.attrs | {"coordinates": names},
        compressors=[BloscCodec(cname="lz4"), Crc32cCodec()],
        config={"write_empty_chunks": True},  # so that an absent chunk always means damage
    )
    write_blocks(array.data, target, title)


def _read_chunk(source: Any, where: tuple[slice, ...], *_: Any) -> Array:
    with reading(source.store.root):
        return source[where]  # type: ignore[no-any-return]


def read_variable(path: Path, name: str) -> xr.DataArray:
    """The lazy array that `write_variable` wrote."""
    with reading(path):
        group = zarr.open_group(path.absolute(), mode="r")
        arrays = dict(group.arrays())
        for part, stored in arrays.items():
            if absent := stored.nchunks - stored.nchunks_initialized:
                raise ValueError(f"{absent:,} chunk(s) of '{part}' are missing")
        dataset = xr.open_zarr(group.store, chunks=None, consolidated=False, mask_and_scale=False)
        token = tokenize(path.absolute(), name, (path / "zarr.json").stat().st_mtime_ns)
        data = da.from_array(
            arrays[name], arrays[name].chunks, name=f"{name}-{token}", getitem=_read_chunk
        )
        variable = dataset[name]
        coords = variable.coords.to_dataset().load().coords
        return xr.DataArray(data, coords, variable.dims, name, variable.attrs)
