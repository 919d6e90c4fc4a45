"""Many rasters: the files, mask and labels of each, from arguments, folders or a manifest."""

import glob
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from qfl_dask.errors import InputError, few
from qfl_dask.io.dates import as_dates
from qfl_dask.io.images.listing import is_clutter, matches
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.opening import CONTAINER_SUFFIXES, is_raster, open_dates, open_raster
from qfl_dask.io.rasters.products import band_in, is_product
from qfl_dask.io.rasters.series_opening import DatedScenes
from qfl_dask.io.tables import CLASS_COLUMNS, find_column, is_table, plain_name, read_table
from qfl_dask.locations import Location, PathLike, beside, is_path, locate, suffix_of
from qfl_dask.signatures import is_web

_RASTER_COLUMNS = (
    "raster", "bands", "file", "files", "path", "bandfiles", "image", "band", "scene",
)  # fmt: skip
_DATE_COLUMNS = ("date", "datetime", "time", "timestamp", "acquired", "acquisitiondate")
_STACK_OR_LIST = (
    "If they are the bands of one scene, pass `stack=True`; if they are not, list them in a CSV "
    "manifest."
)
_PHOTOGRAPHS = (".jpg", ".jpeg", ".png")
RASTER_SUFFIXES = (
    ".tif", ".tiff", ".vrt", ".jp2", ".img", ".npy", ".zarr", ".safe", ".png", ".jpg", ".hdf",
    ".asc", ".grd", ".rst", ".pix", ".ntf", ".kea", ".bil", ".grib", ".sdat", *CONTAINER_SUFFIXES,
)  # fmt: skip


@dataclass
class RasterFiles:
    """The paths that belong to one raster."""

    name: str
    files: list[str]  # several are its bands
    mask: str | None = None
    labels: str | list[str] | None = None  # several add up
    date: str = ""  # as YYYY-MM-DD
    scenes: "list[RasterFiles]" = field(default_factory=list)  # of a series, each with its date


def _is_raster_name(name: str, names: set[str]) -> bool:
    stem = name.rpartition(".")[0] or name
    has_header = not {f"{stem}.hdr".lower(), f"{name}.hdr".lower()}.isdisjoint(names)
    is_envi = has_header and suffix_of(name) in ("", ".dat", ".bsq", ".bil", ".bip", ".raw", ".bin")
    return not is_clutter(name) and (is_envi or suffix_of(name) in RASTER_SUFFIXES)


def rasters_in(folder: Location) -> list[str]:
    names = sorted(entry.name for entry in folder.iterdir())
    lowered = set(map(str.lower, names))
    return [
        str(folder / name)
        for name in names
        if _is_raster_name(name, lowered) or is_product(folder / name)
    ]


def _expanded(source: str) -> list[str]:
    if glob.has_magic(source) and not is_web(source) and not locate(source).exists():
        return matches(source) or [source]
    return [source]


def is_folder(path: str) -> bool:
    """Whether a path is a folder of files, and not a store or a product that is one raster."""
    return locate(path).is_dir() and not is_raster(locate(path))


def raster_files(sources: Sequence[str]) -> list[str]:
    """The rasters that these files, globs and folders name."""
    files = []
    for path in itertools.chain.from_iterable(map(_expanded, sources)):
        if not (found := rasters_in(locate(path)) if is_folder(path) else [path]):
            raise InputError(f"{path} holds no rasters.")
        files += found
    return files


def _paths_in(cell: str, manifest: str) -> list[str]:
    """The files of a cell, between | or ;. A URL's query may hold a semicolon."""
    parts = re.findall(r"\s*https?://[^|;\n?]*\?[^|\n]*|[^|;\n]+", cell.replace("\\", "/"))
    return [beside(manifest, part.strip()) for part in parts if part.strip()]


def _raster_columns(table: pd.DataFrame, path: str) -> list[str]:
    """The column that names the files, or else the columns that are each named as a band."""
    rasters = find_column(table, _RASTER_COLUMNS)
    by_band = [name for name in table if band_in(name)]
    if by_band and (rasters is None or plain_name(rasters) == "scene"):
        return by_band
    if rasters is None:
        raise InputError(f"{path} needs a column of files, such as {', '.join(_RASTER_COLUMNS)}.")
    return [rasters]


def _dated(table: pd.DataFrame, column: str, banding: str | None, path: str) -> pd.DataFrame:
    """The table with days in its column of dates. Rows that are bands come in one order."""
    dates = as_dates(table[column], path)
    if np.isnat(dates).any():
        raise InputError(f"Line {table.index[np.isnat(dates)][0]} of {path} has no {column}.")
    table = table.assign(**{column: dates.astype(str)})
    if banding is None:
        return table
    for date, bands in table.groupby(column)[banding]:
        if lacking := set(table[banding]) - set(bands):
            raise InputError(f"{path} lacks the band(s) {few(sorted(lacking))} on {date}.")
    return table.sort_values(banding, kind="stable")


def _read_manifest(path: str) -> list[RasterFiles]:
    """The rasters of a CSV file. Rows of one name are bands, as are files between | or ;."""
    table = read_table(path, (*_RASTER_COLUMNS, "date"))
    columns = _raster_columns(table, path)
    others = [name for name in table if name not in columns]
    naming = find_column(others, ("scene", "name", "id"))
    masks = (x for x in others if "mask" in x.lower() or plain_name(x) in ("qa", "scl"))
    extras = {"mask": next(masks, None), "labels": find_column(others, ("labels", "label"))}
    dating, grouping = find_column(others, _DATE_COLUMNS), find_column(others, ["series"])
    banding = find_column(others, ["band"]) if dating else None
    table = _dated(table, dating, banding, path) if dating else table
    found: dict[object, RasterFiles] = {}
    series: dict[str, list[RasterFiles]] = defaultdict(list)
    for line, row in table.iterrows():
        patterns = _paths_in("|".join(row[columns]), path)
        if not (files := [file for pattern in patterns for file in _expanded(pattern)]):
            raise InputError(f"Line {line} of {path} names no raster.")
        name, date, group = (row[x] if x else "" for x in (naming, dating, grouping))
        if (key := (name or banding or line, date, group)) not in found:
            found[key] = RasterFiles(name or locate(files[0]).stem, [], date=date)
            series[group].append(found[key])
        raster = found[key]
        for role, column in extras.items():
            if column and row[column]:
                cell = row[column].replace("\\", "/")
                is_asset = role == "mask" and suffix_of(files[0]) == ".json" and "." not in cell
                file: str | list[str] = cell if is_asset else beside(path, cell)
                if role == "labels" and len(several := _paths_in(cell, path)) > 1:
                    file = several
                if getattr(raster, role) not in (None, file):
                    raise InputError(f"Line {line} of {path} gives {name} a second {column} file.")
                setattr(raster, role, file)
        raster.files += files
    if not dating:
        return list(found.values())
    return [x for name, own in series.items() for x in _as_series(own, name or locate(path).stem)]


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
    try:
        table = read_table(path, (*_RASTER_COLUMNS, "date"))
        column = _raster_columns(table, path)[0]
    except InputError:
        return False
    if not find_column(table, _DATE_COLUMNS) or find_column(table, CLASS_COLUMNS):
        return False
    return suffix_of(table[column].iloc[0]) not in _PHOTOGRAPHS


def require_not_bands(
    files: Sequence[str], must_be_placed: bool = False, way_on: str = _STACK_OR_LIST
) -> None:
    """Refuse a list whose first two files are single bands of the same ground."""
    try:
        first, second = map(open_raster, files[:2])
    except (ValueError, OSError):  # there is one, or one that is reported when its turn comes
        return
    ours, theirs = Grid.of(first), Grid.of(second)
    is_as_large = first.shape == second.shape and not must_be_placed
    if len(first) == len(second) == 1 and (
        ours.has_corners_of(theirs) if ours and theirs else is_as_large
    ):
        raise InputError(f"{files[0]} and {files[1]} are single bands of the same ground. {way_on}")


def _assign(rasters: list[RasterFiles], role: str, files: Sequence[str]) -> None:
    """Give each raster its "mask" or "labels": one for all, one for each, or labels that add up."""
    if not files:
        return
    adds_up = len(files) not in (1, len(rasters))
    if adds_up and role == "mask":
        raise InputError(f"Give `{role}` once, or once for each of the {len(rasters)} scenes.")
    if all(getattr(raster, role) for raster in rasters):
        raise InputError(f"The manifest gives every scene its {role}, so leave out `{role}`.")
    for raster, file in zip(rasters, itertools.cycle([list(files)] if adds_up else files)):
        setattr(raster, role, getattr(raster, role) or file)


def _find_rasters(sources: Sequence[str], stack: bool) -> list[RasterFiles]:
    files = [file for source in sources for file in _expanded(source)]
    if not files:
        raise InputError("Name at least one raster.")
    if len(files) == 1 and is_table(files[0]):
        return _read_manifest(files[0])
    if stack and (folders := list(filter(is_folder, files))):
        raise InputError(f"{folders[0]} is a folder. With `stack=True`, name the bands in order.")
    if stack:
        return [RasterFiles(locate(files[0]).stem, files)]
    require_not_bands(files := raster_files(files))
    return [RasterFiles(locate(file).stem, [file]) for file in files]


def require_own_names(rasters: Sequence[RasterFiles]) -> None:
    """Refuse rasters whose maps, named after them, could not lie together in one folder."""
    names = [raster.name for raster in rasters]
    layers = "", ".confidence", ".probability", ".novelty"
    counts = Counter(name.casefold() + layer for name in names for layer in layers)
    if bad := [name for name in names if counts[name.casefold()] > 1 or re.search(r"[/\\]", name)]:
        raise InputError(
            f"The maps cannot be named {few(bad)}. List the scenes in a CSV manifest, with a "
            "distinct file name for each in the column 'scene'."
        )


@dataclass(frozen=True)
class RasterList:
    """The rasters that `open_rasters` found. Indexing or iterating opens each, lazily."""

    files: list[RasterFiles]
    reading: Mapping[str, Any]  # arguments of `open_raster`
    label_options: Mapping[str, Any]  # arguments of `open_labels`

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: int) -> xr.DataArray:
        raster, reading = self.files[number], dict(self.reading)
        if raster.scenes:
            if reading.pop("dates", None) is not None:
                raise InputError("The manifest gives every scene its date, so leave out `dates`.")
            files, dates, masks = zip(
                *((x.files, x.date, x.mask) for x in raster.scenes), strict=True
            )
            scenes = DatedScenes(raster.name, files, np.array(dates, "datetime64[D]"), masks)
            return open_dates(scenes, mask=raster.mask, **reading)
        if reading.setdefault("mask", raster.mask) is None:
            reading |= {"mask_values": (), "mask_bits": (), "mask_band": None}
        return open_raster(raster.files, **reading)

    def __iter__(self) -> Iterator[xr.DataArray]:
        return map(self.__getitem__, range(len(self)))

    def date_by_date(self) -> "RasterList":
        """The list with each scene of a manifest's series as a raster of its own."""
        scenes = (
            replace(scene, mask=scene.mask or raster.mask)
            for raster in self.files
            for scene in raster.scenes or [raster]
        )
        return replace(self, files=list(scenes))

    def only(self) -> xr.DataArray:
        """Open the raster, and refuse if there are several."""
        if len(self) > 1:
            raise InputError(f"These are {len(self)} scenes, and one is needed here.")
        return self[0]


def as_texts(paths: "PathLike | Sequence[PathLike] | None") -> list[str]:
    """One path, several or None, as a list of strings."""
    listed: Any = [paths] if is_path(paths) else paths or ()
    return list(map(str, listed))


def open_rasters(
    sources: "PathLike | Sequence[PathLike]",
    *,
    stack: bool = False,
    mask: "PathLike | Sequence[PathLike] | None" = None,
    labels: "PathLike | Sequence[PathLike] | None" = None,
    label_options: Mapping[str, Any] | None = None,
    **reading: Any,
) -> RasterList:
    """Several rasters, each with its mask and labels: files, a glob, a folder or a CSV manifest.

    `PixelClassifier.fit`, `evaluate_pixels` and `predict` take the result.

    Parameters
    ----------
    stack : the files are the bands of one raster, in this order.
    mask : one file for all the rasters, or one for each. A manifest may list its own.
    labels : likewise. Any other number of files add up, for all the rasters.
    label_options : arguments of `open_labels`, such as `{"field": "crop"}`.
    reading : arguments of `open_raster`, such as `bands` or `mask_values`.
    """
    found = _find_rasters(as_texts(sources), stack or reading.get("dates") is not None)
    if reading.get("dates") is not None and len(as_texts(mask)) > 1:
        reading, mask = reading | {"mask": as_texts(mask)}, None
    _assign(found, "mask", as_texts(mask))
    _assign(found, "labels", as_texts(labels))
    has_mask = "mask" in reading or any(x.mask for one in found for x in (one, *one.scenes))
    if (reading.get("mask_values") or reading.get("mask_bits")) and not has_mask:
        raise InputError("Mask values and bits need a mask. Name it with `mask`.")
    return RasterList(found, reading, label_options or {})
