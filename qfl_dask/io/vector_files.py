"""Vector files and workbooks, in any format that GDAL reads, and GeoParquet."""

import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qfl_dask.errors import InputError, ReadError, few
from qfl_dask.io.downloads import local_copy, with_sidecars
from qfl_dask.locations import existing, suffix_of

FOLDER = "folder"  # the column that names each feature's KML folder
NAMING = "naming"  # in a table's attrs: the column of names, in a format whose columns are fixed
PARQUET_SUFFIXES = (".parquet", ".geoparquet", ".pq")

_DESCRIBED = ("features", "geometry_type", "crs", "total_bounds", "fields")
_FEATURES_SEEN, _VALUES_SHOWN = 100_000, 12
_KML = (".kml", ".kmz")
_SIDECARS = (".dbf", ".shx", ".mid")  # which GDAL would open as their data set a second time
_URL_MARKS = re.compile("[!;?]")  # pyogrio takes a path with these for a URL


class _Layer(NamedTuple):
    dataset: str  # as GDAL knows it
    name: str

    def about(self) -> dict[str, Any]:
        """What pyogrio tells of the layer. Identifying a shapefile's CRS makes this slow."""
        import pyogrio

        return dict(pyogrio.read_info(self.dataset, self.name, force_feature_count=True))


def _plain_words(error: Exception, dataset: str, path: str) -> str:
    return str(error).partition("; It might help")[0].replace(dataset, path).rstrip(".")


@contextmanager
def _for_gdal(path: str) -> Iterator[str]:
    """A name by which pyogrio finds a file. GDAL's errors become ours, and its remarks go."""
    from pyogrio.errors import DataLayerError, DataSourceError

    existing(path)
    file = local_copy(path).absolute()
    with tempfile.TemporaryDirectory(prefix="qfl-") as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if _URL_MARKS.search(str(file)):
            for part in with_sidecars(file):
                Path(folder, _URL_MARKS.sub("_", part.name)).symlink_to(str(part))
            file = Path(folder, _URL_MARKS.sub("_", file.name))
        try:
            yield str(file)
        except (DataSourceError, DataLayerError, UnicodeError, zipfile.BadZipFile) as error:
            detail = _plain_words(error, str(file), path)
            raise ReadError(f"{path} cannot be read as vectors: {detail}") from None


def datasets_among(names: Iterable[str]) -> list[str]:
    """Of the files in a folder or a zip, those that could each be opened. A geodatabase is one."""
    found = (re.sub(r"(?i)(\.gdb)/.*", r"\1", name) for name in names)
    hidden = re.compile(r"(^|/)(\.|__MACOSX)|/$")
    return sorted({x for x in found if suffix_of(x) not in _SIDECARS and not hidden.search(x)})


def _layers(dataset: str) -> list[_Layer]:
    """The layers that have a geometry, if any. QGIS keeps its styles in one without."""
    import pyogrio

    if suffix_of(dataset) != ".zip" or dataset.startswith("/vsizip/"):
        return [_Layer(dataset, name) for name, shapes in pyogrio.list_layers(dataset) if shapes]
    with zipfile.ZipFile(dataset) as archive:
        members = datasets_among(archive.namelist())
    found = []
    for member in ["", *members] if "gdb" in members else members:  # a geodatabase's own files
        try:
            found += _layers(f"/vsizip/{{{dataset}}}/{member}")
        except pyogrio.errors.DataSourceError:  # a read-me, or a raster
            continue
        if not member:
            break
    return found


def holds_vectors(path: str) -> bool:
    """Whether GDAL finds a layer of shapes in a file, or it is Parquet."""
    try:
        with _for_gdal(path) as dataset:
            return suffix_of(path) in PARQUET_SUFFIXES or bool(_layers(dataset))
    except ReadError:
        return False


def why_not_vectors(path: str) -> str:
    """GDAL's words for a file in which it finds no shapes."""
    import pyogrio

    with _for_gdal(path) as dataset:
        try:
            pyogrio.list_layers(dataset)
        except pyogrio.errors.DataSourceError as error:
            return _plain_words(error, dataset, path)
    return "it has no layer of shapes"


def distinct_texts(cells: pd.Series) -> list[str]:
    """A column's distinct values as text, commonest first, and without blanks."""
    return [text for text in cells.dropna().astype(str).value_counts().index if text]


def _described(layer: _Layer) -> dict[str, Any]:
    import pyogrio

    options = {"read_geometry": False, "max_features": _FEATURES_SEEN}
    table = pyogrio.read_dataframe(layer.dataset, layer.name, **options)
    about = layer.about()
    described = {key: np.asarray(about[key]).tolist() for key in _DESCRIBED}
    return described | {"values": {x: distinct_texts(table[x])[:_VALUES_SHOWN] for x in table}}


def describe_vectors(path: str) -> dict[str, Any]:
    """For each layer of a file: its size, place and fields, and the commonest values of each."""
    with _for_gdal(path) as dataset:
        return {layer.name: _described(layer) for layer in _layers(dataset)}


def layer_metadata(path: str) -> dict[str, str]:
    """The items that the first layer of a file was written with."""
    with _for_gdal(path) as dataset:
        return dict(_layers(dataset)[0].about()["layer_metadata"] or {})


def _read_parquet(path: str) -> pd.DataFrame:
    import geopandas

    try:
        import pyarrow.parquet as pq
    except ImportError:
        raise InputError(
            f'{path} needs the extra for Parquet. In the checkout, run: pip install ".[parquet]"'
        ) from None
    with existing(path).open("rb") as file:
        try:
            has_shapes = b"geo" in (pq.read_schema(file).metadata or {})
            return geopandas.read_parquet(file) if has_shapes else pd.read_parquet(file)
        except (ValueError, OSError) as error:
            raise ReadError(f"{path} cannot be read as Parquet: {error}") from None


def read_layer(path: str, layer: str | None = None, must_match: bool = True) -> Any:
    """The GeoDataFrame of the named layer of a vector file, or of its only one with features.

    The folders of a KML are read as one layer, and named in the column `folder`. Without
    `must_match`, a file that has no such layer is read as if none were named.
    """
    import pyogrio

    if suffix_of(path) in PARQUET_SUFFIXES:
        return _read_parquet(path)
    with _for_gdal(path) as dataset:
        if not (layers := _layers(dataset)):
            raise InputError(f"{path} has no layer of shapes.")
        chosen = [x for x in layers if x.name == layer]
        if not chosen and not (layer and must_match):
            filled = [x for x in layers if len(layers) == 1 or x.about()["features"]]
            chosen = filled or layers[:1]
        is_kml = all(suffix_of(x.dataset) in _KML for x in chosen)
        if not chosen or (len(chosen) > 1 and not is_kml):
            names = few(x.name for x in chosen or layers)
            raise InputError(f"{path} has the layers {names}. Name one with `layer`.")
        options = {"on_invalid": "fix", "datetime_as_string": True}
        frames = [pyogrio.read_dataframe(x.dataset, x.name, **options) for x in chosen]
    frame = frames[0]
    if len(frames) > 1:
        folders = [re.sub(r" \(#\d+\)$", "", x.name) for x in chosen]  # GDAL numbers namesakes
        frame = pd.concat(frames, ignore_index=True)
        frame[FOLDER] = np.repeat(folders, list(map(len, frames)))
    if is_kml:
        frame.attrs[NAMING] = FOLDER if len(frames) > 1 else "Name"
    elif suffix_of(chosen[0].dataset) == ".gpx":
        frame.attrs[NAMING] = "name"
    return frame


def read_attributes(path: str) -> pd.DataFrame:
    """The first table in a file, such as a dBase file or a GeoPackage, as text, without shapes."""
    import pyogrio

    with _for_gdal(path) as dataset:
        table = pyogrio.read_dataframe(dataset, read_geometry=False)
    return table.astype(object).fillna("").map(str)


def read_sheets(path: str) -> dict[str, pd.DataFrame]:
    """Each sheet of an Excel or OpenDocument workbook, by name, as cells of text."""
    import pyogrio

    options = {"read_geometry": False, "HEADERS": "DISABLE", "FIELD_TYPES": "STRING"}
    try:
        with _for_gdal(path) as dataset:
            names = [name for name, _ in pyogrio.list_layers(dataset)]
            sheets = {name: pyogrio.read_dataframe(dataset, name, **options) for name in names}
    except ReadError:
        raise InputError(
            f"{path} is not a workbook that GDAL reads. Save it as .xlsx, or as 'CSV UTF-8'."
        ) from None
    return {name: cells.astype(object).fillna("") for name, cells in sheets.items()}
