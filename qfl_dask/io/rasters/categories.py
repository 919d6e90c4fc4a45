"""The names and colours that a raster of classes carries: categories, attribute table, palette."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pandas as pd
import rasterio
import rasterio.shutil

from qfl_dask.io.colours import COLOUR_COLUMNS, as_hex, parse_colour
from qfl_dask.io.tables import CLASS_COLUMNS, find_column, plain_name
from qfl_dask.io.vector_files import read_attributes

# GDAL's numbers for what a column of an attribute table is used for.
_USAGES = {"2": "classname", "3": "value", "5": "value", "6": "red", "7": "green", "8": "blue"}
_UNUSED = "#000000"  # what a palette is padded with


def _first_band(dataset: Any) -> ElementTree.Element:
    """GDAL's own description of a band. Rasterio has no other way to its categories and table."""
    with rasterio.MemoryFile(ext=".vrt") as file:
        rasterio.shutil.copy(dataset, file.name, driver="VRT")
        text = file.read().decode(errors="replace")
    return next(ElementTree.fromstring(text).iter("VRTRasterBand"))


def _attribute_table(dataset: Any, band: ElementTree.Element) -> pd.DataFrame:
    """A row of text for each class, indexed by its number."""
    if (stored := band.find("GDALRasterAttributeTable")) is not None:
        titles = [
            _USAGES.get(field.findtext("Usage", ""), field.findtext("Name", ""))
            for field in stored.iter("FieldDefn")
        ]
        rows = [[cell.text or "" for cell in row] for row in stored.iter("Row")]
        table = pd.DataFrame(rows, columns=titles, dtype=object)
        table = table.loc[:, ~table.columns.duplicated()]
        table.index = float(stored.get("Row0Min", 0)) + table.index * float(
            stored.get("BinSize", 1)
        )
    elif (sidecar := Path(f"{dataset.name}.vat.dbf")).is_file():  # GDAL reads it from 3.11
        table = read_attributes(str(sidecar))
    else:
        return pd.DataFrame()
    if value := find_column(table, ["value"]):
        table.index = pd.to_numeric(table.pop(value), errors="coerce")
    table = table[table.index % 1 == 0]
    return table.set_axis(table.index.astype(int))


def _names_in(table: pd.DataFrame) -> dict[int, str]:
    texts = [
        title
        for title, cells in table.items()
        if plain_name(title) not in COLOUR_COLUMNS
        and pd.to_numeric(cells[cells != ""], errors="coerce").isna().any()
    ]
    column = find_column(texts, ("classname", *CLASS_COLUMNS, "classnames", "name"))
    column = column or max(texts, key=lambda title: table[title].nunique(), default=None)
    return dict(table[column].items()) if column else {}


def _colours_in(table: pd.DataFrame) -> dict[int, str]:
    if column := find_column(table, COLOUR_COLUMNS):
        return {k: colour for k, x in table[column].items() if (colour := parse_colour(x))}
    columns = [find_column(table, (name, name[0])) for name in ("red", "green", "blue")]
    if not all(columns):
        return {}
    channels = table[columns].apply(pd.to_numeric, errors="coerce").dropna()
    channels *= 255 if channels.max(axis=None) <= 1 else 1
    return {number: as_hex(*rgb) for number, *rgb in channels.clip(0, 255).itertuples()}


def categories_of(dataset: Any, tagged: dict[int, str]) -> dict[str, dict[int, str]]:
    """`class_names` and `class_colours`, where a raster has any. `tagged` names come first."""
    if dataset.count != 1:
        return {"class_names": tagged} if tagged else {}
    band = _first_band(dataset)
    table = _attribute_table(dataset, band)
    listed = {number: x.text or "" for number, x in enumerate(band.iter("Category"))}
    found = {k: x.strip() for k, x in [*listed.items(), *_names_in(table).items()] if x.strip()}
    names = tagged or {k: x for k, x in found.items() if not re.fullmatch(rf"{k}(\.0*)?", x)}
    palette = {
        number: as_hex(*(int(entry.get(channel, 0)) for channel in ("c1", "c2", "c3")))
        for number, entry in enumerate(band.iterfind("ColorTable/Entry"))
        if entry.get("c4") != "0"
    }
    colours = {
        k: x for k, x in (palette | _colours_in(table)).items() if x != _UNUSED or k in names
    }
    return {key: x for key, x in (("class_names", names), ("class_colours", colours)) if x}
