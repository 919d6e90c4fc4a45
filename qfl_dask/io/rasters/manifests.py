"""Tables that list rasters, with the bands, mask, labels and date of each."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from qfl_dask.errors import InputError, few
from qfl_dask.io.dates import as_dates
from qfl_dask.io.rasters.folders import expanded, require_not_bands
from qfl_dask.io.rasters.products import band_in
from qfl_dask.io.rasters.stac import is_stac_file
from qfl_dask.io.tables import CLASS_COLUMNS, find_column, is_table, plain_name, read_table
from qfl_dask.locations import beside, locate, suffix_of

_RASTER_COLUMNS = (
    "raster", "bands", "file", "files", "path", "bandfiles", "image", "band", "scene",
)  # fmt: skip
_HEADINGS = (*_RASTER_COLUMNS, "date")
_DATE_COLUMNS = ("date", "datetime", "time", "timestamp", "acquired", "acquisitiondate")
_PHOTOGRAPHS = (".jpg", ".jpeg", ".png")


@dataclass
class RasterFiles:
    """The paths that belong to one raster."""

    name: str
    files: list[str]  # several are its bands
    mask: str | None = None
    labels: str | list[str] | None = None  # several add up
    date: str = ""  # as YYYY-MM-DD
    scenes: "list[RasterFiles]" = field(default_factory=list)  # of a series, each with its date

    @property
    def has_mask(self) -> bool:
        return any(scene.mask for scene in (self, *self.scenes))


class _Columns(NamedTuple):
    """The titles of a manifest's columns, by what they hold."""

    files: list[str]  # one, or else one for each band
    name: str | None
    mask: str | None
    labels: str | None
    date: str | None
    series: str | None
    band: str | None  # which makes the rows of one date its bands

    @classmethod
    def of(cls, table: pd.DataFrame, path: str) -> Self:
        title = find_column(table, _RASTER_COLUMNS)
        files = [name for name in table if band_in(name)]
        if title and not (files and plain_name(title) == "scene"):
            files = [title]
        if not files:
            known = ", ".join(_RASTER_COLUMNS)
            raise InputError(f"{path} needs a column of files, such as {known}.")
        others = [name for name in table if name not in files]
        masks = (x for x in others if "mask" in x.lower() or plain_name(x) in ("qa", "scl"))
        date = find_column(others, _DATE_COLUMNS)
        return cls(
            files,
            name=find_column(others, ("scene", "name", "id")),
            mask=next(masks, None),
            labels=find_column(others, ("labels", "label")),
            date=date,
            series=find_column(others, ["series"]),
            band=find_column(others, ["band"]) if date else None,
        )


def _paths_in(cell: str, manifest: str) -> list[str]:
    """The files of a cell, between | or ;. A URL's query may hold a semicolon."""
    parts = re.findall(r"\s*https?://[^|;\n?]*\?[^|\n]*|[^|;\n]+", cell.replace("\\", "/"))
    return [beside(manifest, part.strip()) for part in parts if part.strip()]


def _dated(table: pd.DataFrame, column: str, band_column: str | None, path: str) -> pd.DataFrame:
    """The table with days in its column of dates. Rows that are bands come in one order."""
    dates = as_dates(table[column], path)
    if np.isnat(dates).any():
        raise InputError(f"Line {table.index[np.isnat(dates)][0]} of {path} has no {column}.")
    table = table.assign(**{column: dates.astype(str)})
    if band_column is None:
        return table
    for date, bands in table.groupby(column)[band_column]:
        if lacking := set(table[band_column]) - set(bands):
            raise InputError(f"{path} lacks the band(s) {few(sorted(lacking))} on {date}.")
    return table.sort_values(band_column, kind="stable")


def _add_row(raster: RasterFiles, row: pd.Series, columns: _Columns, path: str) -> None:
    """Give a raster the mask and the labels in one of its rows. No other row may name others."""
    for role, column in ("mask", columns.mask), ("labels", columns.labels):
        if not column or not (cell := row[column].replace("\\", "/")):
            continue
        given: str | list[str] = beside(path, cell)
        if role == "mask" and is_stac_file(raster.files[0]) and "." not in cell:
            given = cell  # the name of an asset
        if role == "labels" and len(several := _paths_in(cell, path)) > 1:
            given = several
        if getattr(raster, role) not in (None, given):
            raise InputError(
                f"Line {row.name} of {path} gives {raster.name} a second {column} file."
            )
        setattr(raster, role, given)


def read_manifest(path: str) -> list[RasterFiles]:
    """The rasters of a table. Rows of one name are bands, as are files between | or ;."""
    table = read_table(path, _HEADINGS)
    columns = _Columns.of(table, path)
    if columns.date:
        table = _dated(table, columns.date, columns.band, path)
    found: dict[object, RasterFiles] = {}
    series: dict[str, list[RasterFiles]] = defaultdict(list)
    for line, row in table.iterrows():
        patterns = _paths_in("|".join(row[title] for title in columns.files), path)
        if not (files := [file for pattern in patterns for file in expanded(pattern)]):
            raise InputError(f"Line {line} of {path} names no raster.")
        name, date, group = (row.get(x, "") for x in (columns.name, columns.date, columns.series))
        if (key := (name or columns.band or line, date, group)) not in found:
            found[key] = RasterFiles(name or locate(files[0]).stem, [], date=date)
            series[group].append(found[key])
        found[key].files += files
        _add_row(found[key], row, columns, path)
    if not columns.date:
        return list(found.values())
    return [x for name, own in series.items() for x in _as_series(own, name or locate(path).stem)]


def only_raster(rasters: list[RasterFiles]) -> RasterFiles:
    """The one raster of a list, which may not have more."""
    if len(rasters) > 1:
        raise InputError(f"These are {len(rasters)} scenes, and one is needed here.")
    return rasters[0]


def _as_series(scenes: list[RasterFiles], name: str) -> list[RasterFiles]:
    """Dated scenes as one series. They stay apart if they have one date, or labels of their own."""
    labels = {str(scene.labels): scene.labels for scene in scenes if scene.labels}
    if len({scene.date for scene in scenes}) == 1 or len(labels) > 1:
        return scenes
    if min(Counter(scene.date for scene in scenes).values()) > 1:
        first, second, *_ = (x.files for x in scenes if x.date == scenes[0].date)
        if len(first) == 1 and first != second:
            require_not_bands(first + second, way_on="Name each row's band in a column band.")
    masks = [scene.mask for scene in scenes if scene.mask and suffix_of(scene.mask)]
    files = [file for scene in scenes for file in scene.files] + masks
    return [RasterFiles(name, files, None, next(iter(labels.values()), None), scenes=scenes)]


def is_series_manifest(path: str) -> bool:
    """Whether a table lists rasters by date. One that lists photographs or classes does not."""
    if not is_table(path):
        return False
    try:
        table = read_table(path, _HEADINGS)
        columns = _Columns.of(table, path)
    except InputError:
        return False
    if not columns.date or find_column(table, CLASS_COLUMNS):
        return False
    return suffix_of(table[columns.files[0]].iloc[0]) not in _PHOTOGRAPHS
