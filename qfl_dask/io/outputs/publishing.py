"""Moving a whole output into place, and the receipt that says what a store was made from."""

import json
import re
from pathlib import Path
from typing import Any, TypeAlias

from qfl_dask.io.stores import kind_of, open_group, record_of, unfinished_record
from qfl_dask.locations import (
    Location,
    copy_file,
    digest,
    files_under,
    remove,
    side_by_side,
    write_whole,
)

Facts: TypeAlias = dict[str, int]  # digests of what an output depends on

_ROOT_FILES = ("zarr.json", ".zattrs")
_CLUTTER = re.compile(r"(^|/)(\.DS_Store|\._[^/]*|Thumbs\.db|desktop\.ini)$")


def _contents(store: Location) -> int:
    files = files_under(store).items()
    return digest([(k, v[0]) for k, v in files if k not in _ROOT_FILES and not _CLUTTER.search(k)])


def seal(store: Location, facts: Facts | None) -> None:
    for name in files_under(store):
        if name.endswith(".partial"):  # a chunk that a killed worker was writing
            remove(store / name)
    if facts is not None:
        receipt: Any = {"facts": facts, "contents": _contents(store)}
        open_group(store, "r+").attrs["qfl"] = record_of(store) | {"job": receipt}


def store_receipt(store: Location) -> Facts | None:
    """What a store was made from, if its files still have the sizes they had then."""
    receipt = record_of(store).get("job")
    is_intact = isinstance(receipt, dict) and receipt.get("contents") == _contents(store)
    return receipt["facts"] if receipt and is_intact else None


def _copy_store(new: Any, final: Any) -> None:
    """There is no rename: the old store is marked unfinished first, and the root goes last."""
    attributes = {"qfl": unfinished_record(str(kind_of(new)))}
    root = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    write_whole(final / "zarr.json", json.dumps(root).encode())
    names = files_under(new)
    stale = files_under(final).keys() - names.keys() - {"zarr.json"}
    side_by_side(final.fs.rm_file, [(final / name).path for name in stale])
    side_by_side(lambda x: copy_file(new / x, final / x), names.keys() - {"zarr.json"})
    if "zarr.json" in names:
        copy_file(new / "zarr.json", final / "zarr.json")
    else:
        remove(final / "zarr.json")


def publish(new: Location, final: Location, old: Location) -> None:
    """A local store that is in the way moves to `old`."""
    if isinstance(final, Path):
        assert isinstance(new, Path)
        if final.is_dir():
            final.rename(str(old))
        new.replace(final)
    elif new.is_file():
        copy_file(new, final)
    else:
        _copy_store(new, final)
