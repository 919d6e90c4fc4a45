"""A cloud-optimised GeoTIFF, put together by one writer from finished blocks."""

import warnings
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np
import rasterio
import rasterio.shutil
import xarray as xr
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetWriter

from qfl_dask.io.classes import UNCLASSIFIED
from qfl_dask.io.colours import colours_of
from qfl_dask.io.gdal import environment, read_with
from qfl_dask.io.outputs.overviews import DRAFT, add_overviews
from qfl_dask.io.outputs.receipts import Carrier, Facts, Receipt
from qfl_dask.io.rasters.gdal_rasters import CLASS_TAG, RECEIPT_TAG, RECODING_TAG
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.jobs.tiling import TILE_SIZE, Tiling
from qfl_dask.kernels import Array
from qfl_dask.kernels.colours import UNCLASSIFIED_COLOUR
from qfl_dask.locations import Location

# A map that was made with a legend has JSON here: each class's old code, old name and new code.
RECODING = "recoding"

_CACHE_BYTES, _MANY_VALUES = 32 << 20, 1 << 19
# The columns of an attribute table, each with GDAL's numbers for its type and its use.
_COLUMNS = ("Value", 0, 5), ("Class", 2, 2), ("Red", 0, 6), ("Green", 0, 7), ("Blue", 0, 8)

# Maps are written from several threads, where `catch_warnings` is not safe.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module=__name__)


def _squares(count: int, height: int, width: int) -> Iterator[tuple[tuple[int, int], ...]]:
    return (tile[1:] for tile in Tiling(height, width, TILE_SIZE * (4 if count <= 8 else 1)))


def _checksum(path: Location) -> int:
    def read(dataset: Any) -> int:
        total = 0
        for window in _squares(dataset.count, *dataset.shape):
            total = zlib.crc32(dataset.read(window=window), total)
        return total

    return read_with(str(path), read, GDAL_CACHEMAX=_CACHE_BYTES)


def _tag(path: Location) -> str:
    return (
        read_with(str(path), lambda dataset: dataset.tags()[RECEIPT_TAG]) if path.is_file() else ""
    )


TIFF = Carrier(_tag, _checksum)


def _colours(layer: xr.DataArray) -> dict[int, tuple[int, ...]]:
    """The RGB of each class of a map, and of `unclassified`."""
    ids = layer.attrs.get("classes") or []
    doubt = {layer.attrs[UNCLASSIFIED]: UNCLASSIFIED_COLOUR} if UNCLASSIFIED in layer.attrs else {}
    return dict(zip(ids, colours_of(ids, layer.attrs), strict=True)) | doubt if ids else {}


def _add_legend(file: Any, layer: xr.DataArray) -> None:
    names = layer.attrs.get("class_names", {})
    file.update_tags(1, **{f"{CLASS_TAG}{number}": name for number, name in names.items()})
    if RECODING in layer.attrs:
        file.update_tags(1, **{RECODING_TAG: layer.attrs[RECODING]})
    if layer.dtype in ("uint8", "uint16") and (colours := _colours(layer)):
        file.write_colormap(1, colours)
    for band, name in enumerate(layer.attrs.get("band_names", ()), 1):
        file.set_band_description(band, name)


def _add_attribute_table(band: Element, layer: xr.DataArray) -> None:
    """From this, QGIS 3.30 and later list only the classes, and not all entries of the palette."""
    table = SubElement(band, "GDALRasterAttributeTable", tableType="thematic")
    for index, column in enumerate(_COLUMNS):
        definition = SubElement(table, "FieldDefn", index=str(index))
        for tag, text in zip(("Name", "Type", "Usage"), column, strict=True):
            SubElement(definition, tag).text = str(text)
    for index, (number, colour) in enumerate(_colours(layer).items()):
        row = SubElement(table, "Row", index=str(index))
        for cell in number, layer.attrs["class_names"].get(number, number), *colour:
            SubElement(row, "F").text = str(cell)


def _write_categories(layer: xr.DataArray, path: Path) -> None:
    """Write the sidecar that QGIS and GDAL take a TIFF's category names from."""
    names, spare = layer.attrs.get("class_names", {}), layer.attrs.get(UNCLASSIFIED)
    if not (named := names.keys() - {spare}):
        return
    root = Element("PAMDataset")
    band = SubElement(root, "PAMRasterBand", band="1")
    if layer.dtype in ("uint8", "uint16"):
        categories = SubElement(band, "CategoryNames")
        for number in range(max(names if layer.dtype == "uint8" else named) + 1):
            SubElement(categories, "Category").text = names.get(number, "")
    _add_attribute_table(band, layer)
    ElementTree(root).write(f"{path}.aux.xml", "utf-8")


def _assemble(layer: xr.DataArray, read: Callable[..., Array], path: Path, receipt: Receipt) -> int:
    count, height, width = (1, *layer.shape)[-3:]
    profile: dict[str, Any] = {"height": height, "width": width, "count": count}
    profile |= DRAFT
    if grid := Grid.of(layer):
        profile |= {"crs": grid.crs, "transform": grid.transform}
    is_float, draft, total = layer.dtype.kind == "f", path.with_name(f".{path.name}"), 0
    nodata = np.nan if is_float and nodata_of(layer) is None else nodata_of(layer)
    with DatasetWriter(
        str(draft), "w", "GTiff", dtype=layer.dtype.name, nodata=nodata, **profile
    ) as file:
        _add_legend(file, layer)
        for y, x in _squares(count, height, width):
            block = np.ascontiguousarray(read((..., slice(*y), slice(*x))))
            file.write(block.reshape(count, *block.shape[-2:]), window=(y, x))
            total = zlib.crc32(block.data, total)
        file.update_tags(**{RECEIPT_TAG: str(replace(receipt, contents=total))})
    options = {"compress": "deflate", "blocksize": TILE_SIZE, "bigtiff": "if_safer"}
    if is_float:
        options["level"] = 1  # more effort makes floats no smaller
    has_classes = layer.name == "map" and "band_names" not in layer.attrs  # which amounts have
    resampling = "mode" if has_classes else "average"  # a mean of classes is no class
    overviews = add_overviews(draft) if layer.name == "map" and not is_float else []
    rasterio.shutil.copy(draft, path, "COG", overview_resampling=resampling, **options)
    for file in draft, *overviews:
        file.unlink()
    return total


def write_cog(layer: xr.DataArray, read: Callable[..., Array], path: Path, receipt: Receipt) -> int:
    """Write the pixels that `read` gives for a (y, x) or (band, y, x) layer. Return their CRC."""
    threads = "ALL_CPUS" if layer.size > _MANY_VALUES else "1"
    try:
        with environment(GDAL_CACHEMAX=_CACHE_BYTES, GDAL_NUM_THREADS=threads):
            written = _assemble(layer, read, path, receipt)
            is_whole = TIFF.checked(path) is not None  # GDAL is silent if a write fails on closing
    except Exception as error:  # not all of GDAL's errors have a public class
        if not type(error).__module__.startswith("rasterio"):
            raise
        is_whole = False
    if not is_whole:
        raise OSError(f"{path.name} could not be written. Is the disk full?")
    _write_categories(layer, path)
    return written


def tiff_receipt(path: Location) -> Facts | None:
    """What a map was made from, if its pixels are still the ones written."""
    return receipt.facts if (receipt := TIFF.checked(path)) else None
