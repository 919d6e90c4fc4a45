"""STAC items, through odc-stac. It applies no scale or offset, so they are added here."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, timedelta
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize
from rasterio.crs import CRS

from qfl_dask.errors import InputError, ReadError, few
from qfl_dask.inputs import note_inputs
from qfl_dask.io.band_layouts import band_key
from qfl_dask.io.rasters import products
from qfl_dask.io.rasters.gdal_rasters import open_gdal_raster
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.products import ProductFile, landsat, sentinel
from qfl_dask.io.rasters.products.file_names import wavelength_in
from qfl_dask.io.rasters.spectra import PRODUCT_SCALE, nanometres
from qfl_dask.io.rasters.time_axes import IsSeries
from qfl_dask.io.rasters.values import nodata_of, with_nodata
from qfl_dask.io.unreadable import reading
from qfl_dask.jobs.tiling import TILE_SIZE
from qfl_dask.locations import absolute, beside, existing, file_stamp, is_path, suffix_of
from qfl_dask.signatures import shown

_PACKING = ("data_type", "nodata", "scale", "offset")
_SPECTRAL = {"center_wavelength", "common_name"}  # either marks a band as spectral
_LONGEST_REFLECTED = 3000  # nanometres
_PROJECTION = "https://stac-extensions.github.io/projection/v1.1.0/schema.json"


@dataclass(frozen=True, eq=False)
class Item:
    """One item of a STAC file."""

    path: str
    name: str  # for messages
    stac: Any  # pystac's

    def __str__(self) -> str:
        return self.name

    @property
    def date(self) -> Any:
        """Its local day, so that a pass over the Pacific is not cut in two at midnight in UTC."""
        longitude = self.stac.bbox[0] if self.stac.bbox else 0
        time = self.stac.datetime
        if time is None or time.time() == time.min.time():  # then only the day is known
            return time or self.stac.properties.get("start_datetime")
        return time.astimezone(UTC) + timedelta(hours=longitude / 15)


def is_stac_file(source: object) -> bool:
    return is_path(source) and suffix_of(str(source)) == ".json"


def read_items(path: str) -> list[Item]:
    """The item in a file, or all those of an item collection."""
    try:
        import odc.stac  # noqa: F401
        import pystac
    except ImportError:
        raise InputError(
            f'{path} needs STAC. In the checkout, run: pip install ".[stac]"'
        ) from None
    with reading(path):
        document = json.loads(existing(path).read_bytes())
        found = document.get("features", [document])
    if not found or not all("stac_version" in x and "assets" in x for x in found):
        raise InputError(f"{path} is not a STAC item, or an item collection that has any.")
    with reading(path, pystac.STACError, pystac.STACTypeError):
        items = list(map(pystac.Item.from_dict, found))
    for asset in (asset for item in items for asset in item.assets.values()):
        asset.href = absolute(beside(absolute(path), asset.href.removeprefix("./")))
    return [Item(path, f"{x.id} of {path}" if len(items) > 1 else path, x) for x in items]


def only_item(path: str) -> Item:
    """The item in a file that must have just one."""
    if len(items := read_items(path)) > 1:
        raise IsSeries(f"{path} has {len(items)} STAC items, and one is needed here.")
    return items[0]


def _bands_of(asset: Any) -> list[dict[str, Any]]:
    """All that STAC 1.0 or 1.1 says of each band, without the prefixes."""
    fields = asset.extra_fields
    lists = [fields.get(key) or [] for key in ("eo:bands", "raster:bands", "bands")]
    merged = [
        fields | {k: v for listed in lists if i < len(listed) for k, v in listed[i].items()}
        for i in range(max(*map(len, lists), 1))
    ]
    return [{key.rpartition(":")[2]: value for key, value in band.items()} for band in merged]


def _pixel_size(asset: Any) -> float:
    band = _bands_of(asset)[0]
    sizes = band.get("transform", [None])[0], band.get("spatial_resolution"), band.get("gsd")
    return abs(next(filter(None, sizes), math.inf))


def _is_reflected_colour(band: dict[str, Any]) -> bool:
    """Whether a band is neither thermal nor panchromatic, which would set a finer grid."""
    is_thermal = nanometres(band.get("center_wavelength") or 0)[0] > _LONGEST_REFLECTED
    return not is_thermal and not band.get("common_name", "").startswith(("lwir", "pan"))


def _spectral_assets(item: Any) -> list[str]:
    """The finest asset of each spectral band; or, where none is marked so, all raster data."""
    rasters = {
        name: asset
        for name, asset in item.assets.items()
        if suffix_of(asset.href) in (".tif", ".tiff", ".jp2")
        and not {"visual", "overview", "thumbnail"} & set(asset.roles or ())
        and name != "visual"
    }
    spectral: dict[Any, str] = {}
    for name in sorted(rasters, key=lambda x: (_pixel_size(rasters[x]), _is_jp2(rasters[x]))):
        if _SPECTRAL & set(band := _bands_of(rasters[name])[0]):
            spectral.setdefault(band.get("name", name), name)
    return [name for name in rasters if not spectral or name in spectral.values()]


def _default_assets(item: Any) -> list[str]:
    names = _spectral_assets(item)
    colours = [x for x in names if any(map(_is_reflected_colour, _bands_of(item.assets[x])))]
    return colours or names


def _is_jp2(asset: Any) -> bool:
    return suffix_of(asset.href) == ".jp2"


def _complete(item: Any, asset: Any) -> None:
    """Fill in, from the file's header and its product's metadata, what the item does not say."""
    fields = asset.extra_fields
    listed = fields.get("raster:bands") or fields.get("bands") or []
    is_placed = {"proj:shape", "proj:transform"} <= {*fields, *item.properties}
    if is_placed and listed and all({"scale", "raster:scale"} & {*x, *fields} for x in listed):
        return
    header = open_gdal_raster(asset.href)
    if "s2:processing_baseline" not in item.properties:  # which says all that is needed
        header = products.as_delivered(header, ProductFile(absolute(asset.href)))
    if not is_placed and (grid := Grid.of(header)) and grid.crs:
        fields |= {"proj:shape": header.shape[1:], "proj:transform": grid.transform[:6]}
        fields["proj:wkt2"] = grid.crs.to_wkt()
        item.stac_extensions = [*item.stac_extensions, _PROJECTION]
    common = {"data_type": header.dtype.name, "nodata": nodata_of(header)}
    factors = (np.broadcast_to(x, len(header)).tolist() for x in (header.scales, header.offsets))
    found = zip(*factors, _bands_of(asset) * len(header), strict=False)
    merged = (common | {"scale": scale, "offset": offset} | given for scale, offset, given in found)
    fields["raster:bands"] = [
        {key: band[key] for key in _PACKING if band[key] is not None} for band in merged
    ]


def _bands_named(item: Any, path: str, name: str) -> list[tuple[str, int]]:
    """The asset and index of each band that a name stands for: an asset's, or a single band's."""
    if name in item.assets:
        _complete(item, item.assets[name])
        return [(name, number) for number in range(len(_bands_of(item.assets[name])))]
    for key in _spectral_assets(item):
        for number, band in enumerate(_bands_of(item.assets[key])):
            if band_key(name) in (band_key(band.get(x, "")) for x in ("name", "common_name")):
                return [_bands_named(item, path, key)[number]]
    raise InputError(f"{path} has no asset or band {name}. It has {few(item.assets, 30)}.")


def _with_meaning(part: xr.DataArray, item: Any, asset: Any, band: dict[str, Any]) -> xr.DataArray:
    """Add a band's scale and offset, and those facts of its mission that catalogues leave out."""
    scale, offset = band.get("scale", 1), band.get("offset", 0)
    is_unscaled = (scale, offset) == (1, 0)
    baseline = item.properties.get("s2:processing_baseline")
    if baseline and _SPECTRAL & set(band):
        part = with_nodata(with_nodata(part, sentinel.FILL), sentinel.SATURATED)
        if is_unscaled:
            scale, offset = 1e-4, -0.1 * (float(baseline) >= 4)
    elif name := landsat.FILE_NAME.search(ProductFile(asset.href).name):
        part = with_nodata(with_nodata(part, landsat.FILL), landsat.SATURATED)
        if is_unscaled and name["kind"]:
            scale, offset = landsat.LEVEL_2_SCALES[name["kind"]]
            part.attrs[PRODUCT_SCALE] = "metadata"
    # Earth Search took the offset out of its own GeoTIFFs, and not out of ESA's files.
    if item.properties.get("earthsearch:boa_offset_applied") and not _is_jp2(asset):
        offset = 0
    return part.assign_attrs(scales=scale, offsets=offset)


def _open_asset(scene: Item, name: str, number: int) -> xr.DataArray:
    import odc.stac
    from pystac.errors import RequiredPropertyMissing

    item, path = scene.stac, scene.name
    asset, key = item.assets[name], f"{name}.{number + 1}"
    band = _bands_of(asset)[number]
    note_inputs(asset.href)
    is_one_of_several = scene.name != scene.path
    place = (item.id, asset.href) if is_one_of_several else ()
    chunks: Any = dict.fromkeys("yx", (2 if is_one_of_several else 4) * TILE_SIZE)
    try:
        [loaded] = odc.stac.load([item], bands=[key], chunks=chunks).data_vars.values()
    except (ValueError, LookupError, RequiredPropertyMissing) as error:
        raise ReadError(f"odc-stac cannot load {name} of {path}: {error}") from None
    version = None
    with suppress(OSError):  # fsspec may lack the access that GDAL has
        version = file_stamp(absolute(asset.href))
    token = tokenize(file_stamp(absolute(scene.path)), key, version, *place)
    data = loaded.data.map_blocks(np.asarray, name=f"asset-{token}", meta=loaded.data._meta)
    attrs = {} if (nodata := loaded.attrs.get("nodata")) is None else {"nodata": nodata}
    part = xr.DataArray(data, dims=("band", "y", "x"), attrs=attrs)
    part = _with_meaning(part, item, asset, band)
    band_name = band.get("common_name", key) if len(_bands_of(asset)) > 1 else name
    part.coords["band_name"] = ("band", [band_name])
    # Catalogues round wavelengths, so a known sensor's own come first.
    by_name = len(_bands_of(asset)) == 1 and wavelength_in(ProductFile(asset.href).name)
    if wavelength := by_name or band.get("center_wavelength"):
        part.coords["wavelength"] = ("band", nanometres(wavelength))
    box = loaded.odc.geobox
    part = Grid(CRS.from_wkt(box.crs.wkt), box.affine, *box.shape).attach(part)
    part.encoding["source"] = shown(f"{name} of {path}")
    return part


def open_assets(scene: Item, names: Sequence[object] | None) -> list[xr.DataArray]:
    """A (1, y, x) array for each band, on its own grid."""
    item, path = scene.stac, scene.name
    if not (names := names or _default_assets(item)):
        raise InputError(f"{path} has no raster asset. Name its bands with `bands`.")
    bands = [band for name in names for band in _bands_named(item, path, str(name))]
    return [_open_asset(scene, *band) for band in bands]
