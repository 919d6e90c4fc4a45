"""Labelled shapes, from a vector file, a table of coordinates or a data frame."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import shapely
from dask.base import tokenize
from rasterio.crs import CRS
from rasterio.errors import CRSError

from qfl_dask.errors import InputError
from qfl_dask.io.labels.amount_fields import WantedAmount, feature_amounts
from qfl_dask.io.labels.class_fields import feature_classes
from qfl_dask.io.labels.coordinates import HEADINGS, Located, locate_rows
from qfl_dask.io.labels.layers import ClassList, is_labelled
from qfl_dask.io.labels.periods import Periods
from qfl_dask.io.tables import field_among, find_column, is_table, read_table
from qfl_dask.io.vector_files import NAMING, read_layer
from qfl_dask.kernels import Array
from qfl_dask.signatures import shown


@dataclass(frozen=True)
class LabelOptions:
    """How to read labels. `open_labels` explains the first five."""

    field: str | None = None
    layer: str | None = None
    crs: Any = None
    variable: str | None = None
    unlabelled: int | str | None = None
    amount: WantedAmount | None = None  # if the labels are amounts, and not classes
    legend: Collection[str] = ()  # the class names of any map that is being scored
    is_one_of_several: bool = False  # then the options may be meant for another source
    is_text: bool = False  # the file is a table, whatever its suffix

    @cached_property
    def given_crs(self) -> Any:
        """`crs` as rasterio's, or None."""
        crs = int(self.crs) if str(self.crs).isdecimal() else self.crs
        try:
            return CRS.from_user_input(crs) if crs else None
        except CRSError as error:
            raise InputError(f"{crs} is not a CRS, such as EPSG:32633: {error}") from None


@dataclass(frozen=True)
class Shapes:
    """The parts of those features of one source that have both a geometry and a label."""

    source: str
    geometries: Array  # polygons, lines and points, each in one piece
    features: Array  # the index of each one's feature, among the usable ones
    labels: Array  # classes, or the amounts of one quantity
    samples: Array | None  # the text in a column `sample`, as `qfl sample` writes one
    listed: ClassList
    crs: Any  # None if the source does not say
    units: str  # as in `Located`
    unusable: dict[str, int]  # the other features, by cause
    quantities: list[str]  # the names of all, if the labels are amounts
    periods: Periods | None = None


def _name_of_frame(frame: pd.DataFrame) -> str:
    """What messages call a data frame. Shapes are told apart by source, so each has its own."""
    if getattr(frame, "active_geometry_name", None) in frame:
        return f"GeoDataFrame {tokenize(frame.geometry.bounds.to_numpy())[:6]}"
    if not find_column(map(str, frame), HEADINGS):
        raise InputError("A table of labels must be a GeoDataFrame, or have coordinates.")
    return f"DataFrame {tokenize(frame)[:6]}"


def _located(table: Any, source: str, crs: Any) -> Located:
    if getattr(table, "active_geometry_name", None) not in table:
        return locate_rows(table, source, bool(crs and crs.is_projected))
    own = CRS.from_wkt(table.crs.to_wkt()) if table.crs else None
    is_known = own and (own.is_geographic or own.is_projected)
    return Located(table.geometry.to_numpy(), own if is_known else None)


def _single_parts(geometries: Array) -> tuple[Array, Array]:
    """The pieces that are not empty, and the index of the geometry that each is from."""
    parts, owners = geometries, np.arange(len(geometries))
    while (shapely.get_type_id(parts) >= shapely.GeometryType.MULTIPOINT).any():
        parts, indices = shapely.get_parts(parts, return_index=True)
        owners = owners[indices]
    return shapely.force_2d(parts[kept := ~shapely.is_empty(parts)]), owners[kept]


def _named_table(source: "str | pd.DataFrame", options: LabelOptions) -> tuple[str, pd.DataFrame]:
    if isinstance(source, pd.DataFrame):
        return _name_of_frame(source), source.reset_index(drop=True).rename(columns=str)
    if options.is_text or is_table(source):
        return shown(source), read_table(source, HEADINGS, options.layer)
    return shown(source), read_layer(source, options.layer, not options.is_one_of_several)


def read_shapes(source: "str | pd.DataFrame", options: LabelOptions) -> Shapes:
    """The labelled shapes in a file or a data frame."""
    name, table = _named_table(source, options)
    if not len(table):
        raise InputError(f"{name} has no features.")
    field, crs = options.field, options.given_crs
    if options.is_one_of_several:
        field = None if options.amount else field_among(list(table), field)
        crs = None if {"row", "col", "class"} <= set(table) else crs  # qfl placed these itself
    located = _located(table, name, crs)
    columns = {
        title: cells
        for title, cells in table.items()
        if cells.dtype.name != "geometry" and title not in located.columns
    }
    listed, quantities = ClassList(), list[str]()
    if options.amount:
        reading = options.field, options.unlabelled, options.amount
        labels, quantities = feature_amounts(columns, name, *reading)
    else:
        labels, listed = feature_classes(
            columns, name, field, options.unlabelled, options.legend, table.attrs.get(NAMING)
        )
    has_geometry = shapely.get_num_coordinates(located.geometries) > 0
    usable = has_geometry & is_labelled(labels)
    unusable = {
        "without a geometry": int(np.sum(~has_geometry)),
        "without a class": int(np.sum(has_geometry & ~usable)),
    }
    parts, features = _single_parts(located.geometries[usable])
    rows, samples = np.flatnonzero(usable)[features], None
    if title := find_column(columns, ["sample"]):
        samples = columns[title].fillna("").astype(str).to_numpy(object)[rows]
    return Shapes(
        source=name,
        geometries=parts,
        features=features,
        labels=labels[rows],
        samples=samples,
        listed=listed,
        crs=crs or located.crs,
        units=located.units,
        unusable=unusable,
        quantities=quantities,
        periods=Periods.of(columns, rows, name),
    )
