"""The names, labels and footprints of some rows of an archive, and tables made from them.

Only the chunks that hold those rows are read.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from qfl_dask.errors import InputError, few
from qfl_dask.io.images.array_collection import image_coordinate
from qfl_dask.io.images.collection import Note, public_names
from qfl_dask.io.outputs.archives import as_slice, note_columns
from qfl_dask.io.outputs.result_tables import journals_of, require_table, write_table
from qfl_dask.io.outputs.staging import Output, Plan, writing
from qfl_dask.io.stores import read_small, reading, store_type_of
from qfl_dask.jobs.scratch import Columns
from qfl_dask.kernels import Array
from qfl_dask.locations import PathLike, locate, suffix_of
from qfl_dask.scenes.descriptors import IN_MEMORY, Descriptors

_NAMES_AT_A_TIME = 1 << 18
_NOTES = ("problem", "footprint_crs", "footprint")


def column(store: Descriptors, name: str, rows: Array) -> Array:
    """The `file` or `label` of these rows."""
    if name == "file" and name not in store.array.coords:
        return np.array([f"image {row}" for row in rows.tolist()], object)
    coords = {}
    if name in store.array.coords:
        values = store.array.coords.variables[name]
        at = as_slice(rows) if _is_ascending(rows) else rows
        with reading(store.source):
            if values.encoding.get("chunks", ()) >= values.shape:  # one chunk, so keep it
                values.load()
            coords[name] = values.isel(image=at, missing_dims="ignore").compute()
    return image_coordinate(xr.DataArray(rows, coords, "image"), name)


def _is_ascending(rows: Array) -> bool:
    return bool(len(rows) and np.all(np.diff(rows) > 0))


def _base(path: str) -> str:
    return path.rpartition("/")[2]


def _stem(path: str) -> str:
    """A file's own name, less its suffix."""
    return path.rpartition("/")[2].rsplit(".", 1)[0]


def _hashes(texts: Iterable[str]) -> Array:
    return np.fromiter(map(hash, texts), np.int64).astype(np.uint32)


class Names:
    """Finds an archive's rows by any ending of their paths, with or without the suffix.

    It holds four bytes a row.
    """

    def __init__(self, store: Descriptors) -> None:
        self.store = store

    @cached_property
    def _hashes(self) -> Array:
        count, parts = len(self.store), []
        for first in range(0, count, _NAMES_AT_A_TIME):
            rows = np.arange(first, min(first + _NAMES_AT_A_TIME, count))
            parts.append(_hashes(map(_stem, map(str, column(self.store, "file", rows)))))
        return np.concatenate(parts)

    def rows_of(self, names: Sequence[str]) -> dict[str, int]:
        """The row of each of these names that the archive has."""
        if not names:
            return {}
        stems = [*map(_stem, names), *map(_base, names)]  # as a name may lack its suffix
        rows = np.flatnonzero(np.isin(self._hashes, _hashes(stems)))
        alike = defaultdict[str, dict[str, int]](dict)
        for row, file in zip(rows.tolist(), column(self.store, "file", rows), strict=True):
            alike[_stem(str(file))].setdefault(str(file), row)
        found = {}
        for name in names:
            files = alike[_stem(name)] | alike[_base(name)]
            if len(fits := _named(name, files)) > 1:
                raise InputError(f"{name} could be {few(sorted(fits), 3)}. Give more of its path.")
            if fits:
                found[name] = files[fits[0]]
        return found


def _named(name: str, files: Collection[str]) -> list[str]:
    """The files that a name stands for, in the surest way that fits any."""
    if name in files:
        return [name]
    whole = [x for x in files if f"/{x}".endswith(f"/{name}")]
    return whole or [x for x in files if f"/{x.rpartition('.')[0]}".endswith(f"/{name}")]


def _notes(store: Descriptors, rows: Array) -> Columns:
    """The problem and the footprint of these rows. Only a store of ours has any."""
    blank = note_columns([Note()])
    notes = {x: np.broadcast_to(blank[x], (len(rows), *blank[x].shape[1:])) for x in _NOTES}
    source = store.array.encoding.get("source")
    if not source or store_type_of(path := locate(source)) != "features":
        return notes
    if store.source == IN_MEMORY:  # it may be any selection of the store's rows
        stored = pd.Index(read_small(path, "file")["file"])
        at = pd.Series(np.arange(len(stored)), stored)[~stored.duplicated()]
        rows = at.reindex(column(store, "file", rows)).to_numpy()
        if np.isnan(rows).any():
            return notes
    return notes | dict(read_small(path, *_NOTES, rows=rows.astype(int)))


def _in_degrees(notes: Columns) -> Columns:
    """Footprints for a CSV: `lon` and `lat` of the middle, and the outline as `WKT`."""
    if not (systems := set(notes["footprint_crs"]) - {""}):
        return {}
    import shapely
    from pyproj.exceptions import ProjError

    from qfl_dask.io.rasters.grids import transformer

    corners = np.full((len(notes["footprint"]), 4, 2), np.nan)
    for crs in systems:
        is_own = notes["footprint_crs"] == crs
        x, y = notes["footprint"][is_own].reshape(-1, 4, 2).T
        with suppress(ProjError):  # a local grid, or another planet's
            corners[is_own] = np.transpose(
                transformer(crs, "EPSG:4326").transform(x, y, errcheck=True)
            )
    is_placed = np.isfinite(corners).all(axis=(1, 2))
    outlines = np.full(len(corners), "", object)
    outlines[is_placed] = shapely.to_wkt(shapely.polygons(corners[is_placed]), 7)
    lon, lat = np.ma.masked_invalid(corners.mean(axis=1).round(7)).T
    return {"lon": lon, "lat": lat, "WKT": outlines}


SaveTable = Callable[[Descriptors, Array, Columns], None]


@contextmanager
def table_output(path: "PathLike | None", overwrite: bool, places: bool) -> Iterator[SaveTable]:
    """A function that saves columns about some rows of a store, if a table was asked for.

    The path is checked first. A .gpkg or .parquet has footprints; with `places`, so has a .csv.
    """
    if path is None:
        yield lambda store, rows, columns: None
        return
    output = Output.at(path, overwrite)
    require_table(output.path)

    def save(store: Descriptors, rows: Array, columns: Columns) -> None:
        files = public_names(np.fromiter(map(str, column(store, "file", rows)), object))
        notes = _notes(store, rows)
        if places and suffix_of(path) == ".csv":
            columns = columns | _in_degrees(notes)
        write_table(job.target, files, notes | columns, lambda some: {x: some[x] for x in columns})

    with writing(output, Plan(None, companions=lambda: journals_of(output.path))) as job:
        yield save
