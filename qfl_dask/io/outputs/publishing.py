"""Moving a whole output into place. After a kill at any step, the same call finishes the move."""

import ctypes
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from qfl_dask.io.outputs.claims import Claim
from qfl_dask.io.stores import store_type_of, unfinished_record
from qfl_dask.locations import Location, copy_file, files_under, remove, side_by_side, write_whole

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_COPIES_A_CHECK = 256


def successor_of(store: Location) -> Location:
    """Where a new store waits, outside the work folder, if it cannot replace the old at once."""
    return store.with_name(f".{store.name}.new")


def _swapped(first: Location, second: Location) -> bool:
    """Swap two folders in one step, as Linux can on most local disks."""
    with suppress(AttributeError, OSError, TypeError):
        names = _AT_FDCWD, os.fsencode(str(first)), _AT_FDCWD, os.fsencode(str(second))
        return bool(ctypes.CDLL(None).renameat2(*names, _RENAME_EXCHANGE) == 0)
    return False


def _copy_store(new: Any, final: Any, claim: Claim) -> None:
    """Publish where nothing renames: mark the old store unfinished, and copy the root last."""
    attributes = {"qfl": unfinished_record(str(store_type_of(new)))}
    root = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    write_whole(final / "zarr.json", json.dumps(root).encode())
    files = files_under(new)
    names = sorted((files.keys() | files_under(final).keys()) - {"zarr.json"})

    def mirror(name: str) -> None:
        return copy_file(new / name, final / name) if name in files else remove(final / name)

    for first in range(0, len(names), _COPIES_A_CHECK):
        claim.require()
        side_by_side(mirror, names[first : first + _COPIES_A_CHECK])
    claim.require()
    mirror("zarr.json")
    remove(new)


def publish_store(new: Location, final: Location, folder: Location, claim: Claim) -> None:
    """Move a store into place, and the old into `folder`. A whole copy is always outside that."""
    claim.require()
    if not isinstance(final, Path):
        _copy_store(new, final, claim)
    elif not final.exists():
        new.rename(str(final))
    elif new == successor_of(final) or not _swapped(new, final):
        new.rename(str(successor_of(final)))
        final.rename(str(folder / "old"))
        successor_of(final).rename(str(final))


def publish_files(
    new: Location, final: Location, written: Sequence[str], companions: Sequence[str], claim: Claim
) -> None:
    """Move the `written` files from the folder `new`. Old `companions` go before any arrives."""
    left = [name for name in written if (new / name).exists()]
    for name in companions:
        if (name in left or name not in written) and (old := final.with_name(name)).is_file():
            claim.require()
            if isinstance(old, Path):  # unlike deleting, this fails once another run has taken over
                old.replace(str(new.with_name("old")))
            else:
                remove(old)
    # The main file goes last, as the sign that all are there, unless an old one is in its place.
    is_replacing = final.exists()
    for name in sorted(left, key=lambda name: (name == final.name) != is_replacing):
        claim.require()
        if isinstance(final, Path):
            (new / name).replace(str(final.with_name(name)))
        else:
            copy_file(new / name, final.with_name(name))
