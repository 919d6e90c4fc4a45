"""Where an output's images lay when it was written, so that the two can move together."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qfl_dask.io.stores import record_of
from qfl_dask.locations import Location, absolute, beside, is_url
from qfl_dask.signatures import unsigned


def _is_under(path: str, folder: str) -> bool:
    return path.startswith(folder.rstrip("/") + "/")


def _moved(path: str, old: str, new: str) -> str:
    """The path after the folder `old` became `new`."""
    if old == new or not _is_under(path, old):
        return path
    return new.rstrip("/") + path[len(old.rstrip("/")) :]


def _folder_of(output: Location) -> str:
    return absolute(str(output.parent))


@dataclass(frozen=True)
class Home:
    """The project folder, which is the deepest that holds both an output and its images."""

    folder: str = "/"
    depth: int = 0  # of the output's own folder, below it
    first_name: str = "/"  # of the folder. Rows are known by their paths under this name
    origin: str = ""  # the path that the images' relative names lie beside
    entry: str = ""  # a subfolder with images, by which the folder is recognised

    @classmethod
    def from_json(cls, fields: Any) -> "Home | None":
        with suppress(KeyError, TypeError, ValueError):
            names = (str(fields[name]) for name in ("first_name", "origin", "entry"))
            return cls(str(fields["folder"]), int(fields["depth"]), *names)
        return None

    def _folder_around(self, output: Location) -> str:
        """Where the project folder is now, if the output has kept its place in it."""
        if not isinstance(output, Path):
            return self.folder
        return os.path.normpath(_folder_of(output) + "/.." * self.depth)

    def first_path(self, path: str) -> str:
        """The path that a file has, or would have had, before the project folder first moved."""
        return _moved(path, self.folder, self.first_name)

    def find(self, name: str, output: Location) -> str:
        """The path of an image that `output` lists: in the project folder, or where it was."""
        written = absolute(beside(self.origin, name))
        moved = _moved(written, self.folder, self._folder_around(output))
        return moved if moved == written or Path(moved).exists() else written

    def for_output(self, output: Location, store: Location) -> "Home":
        """The home of an `output` that is made from the `store` which has this one."""
        origin = _moved(self.origin, self.folder, self._folder_around(store))
        if not Path(origin).parent.is_dir():
            origin = self.origin
        return home_for(output, [absolute(str(store))], origin, None)


def home_for(output: Location, paths: Sequence[str], origin: str, earlier: Home | None) -> Home:
    """The home of an output of images at these absolute paths, which a few of them may stand for.

    `earlier` is the home that the output recorded, if it is there already.
    """
    origin = unsigned(origin)
    if not isinstance(output, Path):
        return Home(origin=origin)
    own, local = _folder_of(output), [path for path in paths if not is_url(path)]
    first_name = folder = max((os.path.commonpath([own, x]) for x in local), key=len, default="/")
    if earlier:
        places = earlier.folder, earlier._folder_around(output)
        holding = [
            place
            for place in places
            if Path(place, earlier.entry).is_dir() and any(_is_under(x, place) for x in local)
        ]
        if (now := max(holding, key=len, default=earlier.first_name)) != earlier.first_name:
            folder, first_name = now, earlier.first_name
    below = [Path(x).parent.relative_to(folder).parts for x in local if _is_under(x, folder)]
    entry = next((parts[0] for parts in below if parts), "")
    return Home(folder, len(Path(own).parts) - len(Path(folder).parts), first_name, origin, entry)


def home_of(store: Location) -> Home | None:
    """The home that a store of images or features records, if any."""
    return Home.from_json(record_of(store).get("home"))
