"""The receipt that an output carries: what it was made from, and a checksum of what it holds."""

import json
import re
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from qfl_dask.io.stores import consolidate, open_group, record_of
from qfl_dask.locations import Location, digest, files_under, remove

Facts: TypeAlias = dict[str, int]  # digests of what an output depends on

_ROOT_FILES = ("zarr.json", ".zattrs")
_CLUTTER = re.compile(r"(^|/)(\.DS_Store|\._[^/]*|Thumbs\.db|desktop\.ini|pam\.aux\.xml)$")
_UNREADABLE = FileNotFoundError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile


def facts_of(**what: object) -> Facts:
    """A digest of each thing that an output depends on. An update lets only `input` change."""
    return {name: digest(value) for name, value in ({"device": "cpu"} | what).items()}


@dataclass(frozen=True)
class Receipt:
    """Written as JSON text by `str`, and read by a `Carrier`."""

    facts: Facts | None
    contents: object = None  # the output's checksum
    goes_with: object = None  # for a file beside a map, the map's checksum
    layers: list[str] | None = None  # for a map, the files beside it

    def __str__(self) -> str:
        return json.dumps({name: x for name, x in vars(self).items() if x is not None})


@dataclass(frozen=True)
class Carrier:
    """Where a format keeps the text of its receipt, and how its contents are summed."""

    text: Callable[[Location], str]
    checksum: Callable[[Location], object] = lambda path: None

    def receipt(self, path: Location) -> Receipt | None:
        """The output's receipt, if it has one."""
        with suppress(*_UNREADABLE):
            return Receipt(**{"facts": None} | json.loads(self.text(path)))
        return None

    def checked(self, path: Location) -> Receipt | None:
        """The output's receipt, if the output still holds what was written."""
        with suppress(*_UNREADABLE):
            if (receipt := self.receipt(path)) and receipt.contents == self.checksum(path):
                return receipt
        return None


def _file_sizes(store: Location) -> int:
    files = files_under(store).items()
    return digest([(k, v[0]) for k, v in files if k not in _ROOT_FILES and not _CLUTTER.search(k)])


STORE = Carrier(lambda store: json.dumps(record_of(store)["job"]), _file_sizes)


def seal(store: Location, facts: Facts | None) -> None:
    """Add its receipt to a store that is whole."""
    for name in files_under(store):
        if name.endswith(".partial"):  # a chunk that a killed worker was writing
            remove(store / name)
    receipt = json.loads(str(Receipt(facts, _file_sizes(store))))
    open_group(store, "r+").attrs["qfl"] = record_of(store) | {"job": receipt}
    consolidate(store)
