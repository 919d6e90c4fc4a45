"""A product's file and its neighbours: in a folder, in a zip, or behind a signed link."""

import zipfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any
from xml.etree import ElementTree

from qfl_dask.io.downloads import local_copy
from qfl_dask.io.unreadable import reading
from qfl_dask.locations import existing, locate


@dataclass(frozen=True)
class ProductFile:
    path: str  # absolute, or a URL
    member: str | None = None  # if the path is a zip

    @property
    def name(self) -> str:
        return PurePosixPath(self.member).name if self.member else locate(self.path).name

    def __str__(self) -> str:
        return f"{self.name} in {self.path}" if self.member else self.path

    def beside(self, name: str, levels_up: int = 0) -> "ProductFile":
        """The file of this name in the same folder, or in one above. A link keeps its signature."""
        folder: Any = PurePosixPath(self.member) if self.member else locate(self.path)
        for _ in range(levels_up + 1):
            folder = folder.parent
        address = str(folder / name)
        return replace(self, member=address) if self.member else ProductFile(address)

    def content(self) -> bytes | None:
        """The bytes of a metadata file, or None if it is not there."""
        if not self.member:
            return existing(self.path).read_bytes() if locate(self.path).is_file() else None
        with (
            reading(self.path, zipfile.BadZipFile),
            zipfile.ZipFile(local_copy(self.path)) as files,
        ):
            with suppress(KeyError):
                return files.read(self.member)
            return None

    def xml(self) -> ElementTree.Element | None:
        if (content := self.content()) is None:
            return None
        with reading(self, ElementTree.ParseError):
            return ElementTree.fromstring(content)
