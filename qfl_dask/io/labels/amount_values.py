"""Amounts in attributes and in rasters.

An amount travels through the readers of labels as the bits of its float64, in place of a class
number. So it is placed, added up and disputed just as a class is, one quantity at a time.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import shapely
import xarray as xr
from dask.task_spec import Task, TaskRef

from qfl_dask.errors import InputError, few
from qfl_dask.io.band_layouts import band_names
from qfl_dask.io.classes import NO_NUMBER
from qfl_dask.io.labels.class_fields import NEVER_CLASSES, Columns
from qfl_dask.io.labels.class_rasters import RasterLabels
from qfl_dask.io.labels.layers import QUANTITIES, UNLABELLED
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.regridding import is_finer, regrid
from qfl_dask.io.rasters.reshaping import only_band, rechunk, take_bands, without_pixels
from qfl_dask.io.rasters.values import as_floats, is_class_map
from qfl_dask.io.tables import find_column, plain_name
from qfl_dask.jobs.notices import notify
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.kernels import Array
from qfl_dask.kernels.amounts import Bounds
from qfl_dask.kernels.strata import at_most

_USUAL_TITLES = "amount", "quantity", "value"
_NEVER_AMOUNTS = re.compile(r"(f|object|plot|point|ogcf)?id|shape(area|leng(th)?)|area|perimeter")
_IN_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}([.,][0-9]{3})+(\.[0-9]*)?"
_MOST_QUANTITIES, _FEW_CODES, _MOST_BLOCKS = 64, 20, 64


class WantedAmount(NamedTuple):
    """Which of the labels' quantities to read."""

    number: int
    fractions: bool | None  # as for `open_amounts`


class HoldsClasses(InputError):
    """Labels that were read as amounts are classes. `grid` and `shape` are those of a raster."""

    def __init__(self, message: str, grid: Grid | None = None, shape: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.grid, self.shape = grid, shape


def encoded(amounts: Array) -> Array:
    """int64 in place of each amount, and UNLABELLED for one that is not finite."""
    bits = (np.asarray(amounts, np.float64) + 0.0).view(np.int64)  # −0.0 would be UNLABELLED
    return np.where(np.isfinite(amounts), bits, UNLABELLED)


def decoded(numbers: Array) -> Array:
    return np.where(numbers == UNLABELLED, np.nan, np.ascontiguousarray(numbers).view(np.float64))


def averaged_by_pixel(pixels: Array, numbers: Array) -> Array:
    """The encoded amounts of some shapes, where points at one place all take their mean."""
    is_point, numbers = shapely.get_dimensions(pixels) == 0, numbers.copy()
    places = np.unique(shapely.get_coordinates(pixels[is_point]), axis=0, return_inverse=True)[1]
    means = np.bincount(places, decoded(numbers[is_point])) / np.bincount(places)
    numbers[is_point] = encoded(means)[places]
    return numbers


def _marker(unlabelled: int | float | str | None) -> float:
    """The number that marks unknown amounts, or else NaN."""
    return float(pd.to_numeric(unlabelled, errors="coerce")) if unlabelled is not None else np.nan


def require_few(names: Sequence[str], source: str, what: str = "amounts", hint: str = "") -> None:
    if len(names) > _MOST_QUANTITIES:
        cause = f"{source} has {len(names):,} {what}; the limit is {_MOST_QUANTITIES}."
        raise InputError(f"{cause} {hint}".rstrip())


def _parsed(cells: pd.Series, unlabelled: int | float | str | None) -> tuple[Array, pd.Series]:
    """A column's numbers, with NaN for blanks; and the cells that are neither."""
    texts = cells.astype(object).fillna("").astype(str).str.strip()
    is_blank = texts.str.upper().isin([*NO_NUMBER, str(unlabelled).upper()]).to_numpy()
    plain = texts.str.rstrip("% ") if texts[~is_blank].str.endswith("%").all() else texts
    # Commas are decimal if one cannot part thousands. A point that could is then left unread.
    has_comma = plain.str.contains(",")
    if not plain[has_comma].str.fullmatch(_IN_THOUSANDS).all():
        plain = plain.mask(plain.str.fullmatch(_IN_THOUSANDS) & ~has_comma, "?").str.replace(
            ",", "."
        )
    numbers = pd.to_numeric(plain, errors="coerce").to_numpy(float)
    is_known = ~is_blank & (numbers != _marker(unlabelled))
    return np.where(is_known, numbers, np.nan), texts[is_known & ~np.isfinite(numbers)]


def _titles(columns: Columns, source: str, field: str | Sequence[str] | None) -> list[str]:
    """The columns that hold the amounts: those that are named, or the only ones that could."""
    if field is None:
        if usual := find_column(columns, _USUAL_TITLES):
            return [usual]
        numbers = {
            title: parsed[0]
            for title, cells in columns.items()
            if (name := plain_name(title)) not in NEVER_CLASSES
            and not _NEVER_AMOUNTS.fullmatch(name)
            if np.isfinite((parsed := _parsed(cells, None))[0]).sum() > len(parsed[1])
        }
        if not any(len(_parsed(cells, None)[1]) for cells in columns.values()) and not numbers:
            raise InputError(
                f"{source} has no column that could hold an amount. Name it with `field`."
            )
        if not numbers:
            raise HoldsClasses(f"{source} has no column of numbers, only {few(columns, 30)}.")
        table = np.column_stack(list(numbers.values()))
        table = table[np.isfinite(table).all(axis=1)]
        if len(numbers) == 1 or (len(table) and Bounds.of(table).whole):
            return list(numbers)
        raise InputError(
            f"{source} has numbers in {few(numbers, 30)}. Name the column that holds the amount "
            "with `field`, or several with commas between them."
        )
    if isinstance(field, str):
        field = [field] if field in columns else [name.strip() for name in field.split(",")]
    titles = {name: find_column(columns, (name, plain_name(name))) for name in field}
    if missing := [name for name, title in titles.items() if title is None]:
        raise InputError(
            f"{source} has the columns {few(columns, 30)}, and no {missing[0]}. Name the one that "
            "holds the amount with `field`."
        )
    return list(dict.fromkeys(map(str, titles.values())))


class FeatureAmounts(NamedTuple):
    numbers: Array  # encoded
    quantities: list[str]  # the names of all, and not only of this one


def feature_amounts(
    columns: Columns,
    source: str,
    field: str | Sequence[str] | None,
    unlabelled: int | float | str | None,
    wanted: WantedAmount,
) -> FeatureAmounts:
    """One quantity of each feature. A feature that lacks any of the quantities has none."""
    if wanted.fractions:
        raise HoldsClasses(f"{source} holds classes.")
    table = []
    for title in (titles := _titles(columns, source, field)):
        numbers, unread = _parsed(columns[title], unlabelled)
        is_coded = re.search("class|code", plain_name(title)) and not np.any(numbers % 1 > 0)
        is_text = (~unread.str.match(r"[+-]?[.,]?[0-9]")).sum() > np.isfinite(numbers).sum()
        if len(titles) == 1 and (is_text or (is_coded and wanted.fractions is None)):
            raise HoldsClasses(f"'{title}' of {source} holds classes, not amounts.")
        if len(unread):
            raise InputError(
                f"{source} has {unread.iloc[0]!r} for {title}. Write plain numbers, with one "
                "decimal mark and no unit or thousands separator, or leave the cell empty."
            )
        table.append(numbers)
    require_few(titles, source)
    amounts = np.where(np.isfinite(table).all(axis=0), table[wanted.number % len(table)], np.nan)
    return FeatureAmounts(encoded(amounts), titles)


def _without(block: Array, marker: float) -> Array:
    return np.where(block == block.dtype.type(marker), np.nan, block)


def _distinct(block: Array) -> Array:
    """A block's distinct (pixels, bands), or enough of them to show that there are many."""
    pixels = pd.DataFrame(block.reshape(len(block), -1).T).dropna().drop_duplicates()
    return np.asarray(pixels.to_numpy()[: _FEW_CODES + 1])


def _distinct_pixels(planes: da.Array) -> Array:
    """The distinct (pixels, bands) in a bounded sample of a raster's blocks."""
    planes = rechunk(planes, (-1, *planes.chunksize[1:]))
    numbers = at_most(_MOST_BLOCKS, np.arange(planes.npartitions))
    indices = np.transpose(np.unravel_index(numbers, planes.numblocks)).tolist()
    tasks = [Task(None, _distinct, TaskRef((planes.name, *index))) for index in indices]
    return np.unique(np.vstack(compute_tasks(tasks, [planes], "Reading labels")), axis=0)


class RasterAmounts(RasterLabels):
    """One band of a raster of amounts. On a coarser grid, each pixel takes the mean beneath it."""

    def __init__(
        self,
        planes: xr.DataArray,
        unlabelled: int | float | str | None,
        is_file: bool,
        wanted: WantedAmount,
    ) -> None:
        self.fractions, self.has_legend = wanted.fractions, is_class_map(planes)
        self.has_legend &= planes.dtype.kind != "f"
        self.all_bands = as_floats(planes).data
        if np.isfinite(marker := _marker(unlabelled)):
            self.all_bands = self.all_bands.map_blocks(_without, marker, meta=self.all_bands._meta)
        numbered = (
            [f"amount_{i + 1}" for i in range(len(planes))] if len(planes) > 1 else ["amount"]
        )
        self.quantities = band_names(planes) or numbered
        require_few(self.quantities, planes.encoding["source"])
        self.band = take_bands(self.all_bands, [wanted.number % len(planes)])
        numbers = self.band.map_blocks(encoded, meta=np.empty((0, 0, 0), np.int64))
        opened = without_pixels(planes)[:1].copy(deep=False, data=numbers)
        kept = {x: planes.attrs[x] for x in ("crs", "has_polygons") if x in planes.attrs}
        opened.attrs = kept | {"nodata": UNLABELLED}
        opened.encoding = {"source": planes.encoding["source"]}
        super().__init__(opened, None, is_file)

    def _layer(self, ids: da.Array, is_regridded: bool) -> xr.DataArray:
        return super()._layer(ids, is_regridded).assign_attrs({QUANTITIES: self.quantities})

    def _refuse_classes(self, is_fine: bool) -> None:
        """A mean of class codes means nothing, so a finer raster of a few is taken as classes."""
        holds_classes = self.fractions or (self.has_legend and self.fractions is None)
        if is_fine and self.fractions is None and not holds_classes:
            codes = _distinct_pixels(self.all_bands)
            holds_classes = 2 < len(codes) <= _FEW_CODES and not np.any(codes % 1)
            if holds_classes:
                notify(
                    f"{self.name} is finer than the imagery and holds only {len(codes)} whole "
                    "numbers, so they are taken as classes, and the fraction of each is learned. "
                    "To learn their mean, give `fractions=False`."
                )
        if holds_classes:
            raise HoldsClasses(f"{self.name} holds classes.", self.grid, self.plane.shape)

    def on_grid(self, target: Grid, theirs: str) -> xr.DataArray:
        assert self.grid is not None
        self.require_crs(target, theirs)
        self._refuse_classes(is_finer(self.grid, target))
        amounts = regrid(self.band, self.grid, target, "average", np.nan, (self.name, theirs))
        numbers = only_band(amounts).map_blocks(encoded, meta=np.empty((0, 0), np.int64))
        return self._layer(numbers, is_regridded=True)

    def on(self, cube: xr.DataArray | None) -> xr.DataArray:
        if cube is not None and not (self.grid and Grid.of(cube)):
            self._refuse_classes(self.plane.shape[0] > cube.shape[1])
        self._refuse_classes(is_fine=False)
        return super().on(cube)
