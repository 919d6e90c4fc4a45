"""Finding the image that a cell of a table names, by any ending of its path."""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

from qfl_dask.kernels import Array
from qfl_dask.locations import absolute, beside
from qfl_dask.signatures import unsigned


def _without_suffix(path: str) -> str:
    return path.rpartition(".")[0]


# From the surest way in which a cell can be the ending of an image's path, to the least sure.
_SPELLINGS: tuple[tuple[Callable[[str], str], Callable[[str], str]], ...] = (
    (str, str),
    (str, _without_suffix),
    (str.casefold, str),
    (str.casefold, _without_suffix),
)


def _ending(path: str, n_parts: int) -> str:
    return "/".join(path.rsplit("/", n_parts)[-n_parts:])


class ImageIndex:
    """Finds the images that a cell names, in a time that does not grow with their number."""

    def __init__(self, files: Array) -> None:
        self.rows: dict[str, list[int]] = defaultdict(list)
        for row, name in enumerate(files):
            self.rows[name].append(row)
        self.by_ending: dict[tuple[int, int], dict[str, list[str]]] = {}

    @cached_property
    def by_path(self) -> dict[str, str]:
        return {unsigned(absolute(name)): name for name in self.rows}

    def _ending_in(self, ending: str, spelling: int) -> list[str]:
        (recase, shorten), n_parts = _SPELLINGS[spelling], ending.count("/") + 1
        if (index := self.by_ending.get((spelling, n_parts))) is None:
            index = self.by_ending[spelling, n_parts] = defaultdict(list)
            for path, name in self.by_path.items():
                index[_ending(recase(shorten(path)), n_parts)].append(name)
        return index.get(recase(ending), [])

    def find(self, cell: str, table: str) -> list[str]:
        """The images that the cell names in the surest way that names any."""
        if name := self.by_path.get(unsigned(absolute(beside(table, cell)))):
            return [name]
        if cell in self.rows:
            return [cell]
        ways = [(cell.removeprefix("./"), spelling) for spelling in range(len(_SPELLINGS))]
        if cell.startswith("/") or cell[1:3] == ":/":  # a path on the machine that made the table
            ways += [(_ending(cell, n_parts), 2) for n_parts in (3, 2, 1)]
        return next(filter(None, (self._ending_in(*way) for way in ways)), [])
