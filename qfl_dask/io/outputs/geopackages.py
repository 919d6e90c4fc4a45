"""Writing a GeoPackage through GDAL, and the style that QGIS opens a layer of classes with."""

import shutil
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from qfl_dask.io.outputs.plans import Plan
from qfl_dask.io.outputs.receipts import Carrier, Facts, Receipt
from qfl_dask.io.vector_files import layer_metadata
from qfl_dask.locations import Location

JOURNALS = ("-wal", "-shm", "-journal")  # SQLite would apply an old one to a new GeoPackage
VERSION = "1.2"  # for pyogrio to write. GDAL before 3.7 warns of each later one that it opens

_RECEIPT = "QFL_JOB"
_CARRIER = Carrier(lambda file: layer_metadata(str(file))[_RECEIPT])


def receipt_metadata(facts: Facts | None) -> dict[str, str]:
    """The metadata by which a GeoPackage's first layer says what it was made from."""
    return {_RECEIPT: str(Receipt(facts))}


def geopackage_plan(path: Location, facts: Facts | None = None) -> Plan:
    """The plan for writing a GeoPackage. With `facts`, it must get their `receipt_metadata`."""
    journals = [path.name + suffix for suffix in JOURNALS]
    return Plan(None, facts, receipt=_CARRIER.checked, companions=lambda: journals)


@contextmanager
def drafted(target: Location) -> Iterator[str]:
    """A name for pyogrio to write to. The file then moves to `target`, which must be local.

    GDAL reads meanings into brackets and marks in a name, so it never sees the user's.
    """
    from pyogrio.errors import DataLayerError, DataSourceError

    with tempfile.TemporaryDirectory(prefix="qfl-") as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        draft = Path(folder, "draft.gpkg")
        try:
            yield str(draft)
        except (DataSourceError, DataLayerError) as error:
            raise OSError(f"{target.name} could not be written: {error}") from None
        shutil.move(draft, str(target))


def write_points(frame: Any, target: Location, layer: str, facts: Facts | None = None) -> None:
    """Write a GeoDataFrame of points as the only layer of a local GeoPackage."""
    options = {"geometry_type": "Point", "VERSION": VERSION}
    metadata = receipt_metadata(facts) if facts else None
    with drafted(target) as draft:
        frame.to_file(draft, index=False, layer=layer, layer_metadata=metadata, **options)


def _style(field: str, legend: Iterable[tuple[int, str, tuple[int, ...]]]) -> str:
    root = Element("qgis", version="3.22", styleCategories="Symbology")
    renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr=field)
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    for index, (value, name, colour) in enumerate(legend):
        entry = {"value": str(value), "label": name, "symbol": str(index), "render": "true"}
        SubElement(categories, "category", entry)
        symbol = SubElement(symbols, "symbol", type="fill", name=str(index), alpha="1")
        fill = SubElement(symbol, "layer", {"class": "SimpleFill", "enabled": "1"})
        options = SubElement(fill, "Option", type="Map")
        for key, text in ("color", "{},{},{},255".format(*colour)), ("outline_style", "no"):
            SubElement(options, "Option", type="QString", name=key, value=text)
    return tostring(root, "unicode")


def add_style(
    draft: str, layer: str, field: str, legend: Iterable[tuple[int, str, tuple[int, ...]]]
) -> None:
    """Have QGIS fill a layer's polygons by `field`. The legend has each value, name and RGB."""
    from pyogrio.raw import write

    row = {
        "f_table_catalog": "",
        "f_table_schema": "",
        "f_table_name": layer,
        "f_geometry_column": "geom",
        "styleName": layer,
        "styleQML": _style(field, legend),
        "styleSLD": "",
        "useAsDefault": True,
        "description": "",
        "owner": "",
        "ui": "",
        "update_time": "",
    }
    cells = [np.array([x], bool if x is True else object) for x in row.values()]
    write(draft, None, cells, list(row), layer="layer_styles", driver="GPKG")
