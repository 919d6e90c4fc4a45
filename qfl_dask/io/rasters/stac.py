"""STAC items, through odc-stac. It applies no scale or offset, so they are added here."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import xarray as xr
from dask.base import tokenize
from rasterio.crs import CRS

from qfl_dask.blocks.tiling import TILE_SIZE
from qfl_dask.errors import InputError, ReadError, few
from qfl_dask.io.band_layouts import band_key
from qfl_dask.io.locations import absolute, existing, file_stamp
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.spectra import nanometres
from qfl_dask.io.stores import reading
from qfl_dask.kernels import Array


def _item(path: str) -> Any:
    try:
        import odc.stac  # noqa: F401
        import pystac
    except ImportError:
        raise InputError(
            f'{path} needs STAC. In the checkout, run: pip install ".[stac]"'
        ) from None
    with reading(path):
        document = json.loads(existing(path).read_bytes())
        items = document.get("features", [document])
    if len(items) != 1 or "stac_version" not in items[0] or "assets" not in items[0]:
        raise InputError(f"{path} is not one STAC item. A scene is one item, in a file of its own.")
    with reading(path, pystac.STACError, pystac.STACTypeError):
        item = pystac.Item.from_dict(items[0])
        item.set_self_href(absolute(path))
        item.make_asset_hrefs_absolute()
    return item


def _bands_of(asset: Any) -> list[dict[str, Any]]:
    """All that STAC 1.0 or 1.1 says of each band, without the prefixes."""
    fields = asset.extra_fields
    lists = [fields.get(key) or [] for key in ("eo:bands", "raster:bands", "bands")]
    merged = [
        fields | {k: v for listed in lists if i < len(listed) for k, v in listed[i].items()}
        for i in range(max(*map(len, lists), 1))
    ]
    return [{key.rpartition(":")[2]: value for key, value in band.items()} for band in merged]


def _default_assets(item: Any) -> list[str]:
    """The spectral bands, each once; or, where none is marked so, all raster data."""
    rasters = {
        name: asset
        for name, asset in item.assets.items()
        if asset.href.partition("?")[0].lower().endswith((".tif", ".tiff", ".jp2"))
        and not {"visual", "overview", "thumbnail"} & set(asset.roles or ())
        and name != "visual"
    }
    spectral: dict[str, str] = {}
    for name, asset in sorted(
        rasters.items(), key=lambda entry: _bands_of(entry[1])[0].get("gsd", 0)
    ):
        if {"center_wavelength", "common_name"} & set(band := _bands_of(asset)[0]):
            spectral.setdefault(band.get("name", name), name)
    return [name for name in rasters if not spectral or name in spectral.values()]


def _asset_named(item: Any, path: str, name: str) -> str:
    for key, asset in item.assets.items():
        band = _bands_of(asset)[0]
        aliases = key, *(band.get(field, "") for field in ("name", "common_name"))
        if name not in item.assets and band_key(name) in map(band_key, aliases):
            return str(key)
    if name not in item.assets:
        raise InputError(f"{path} has no asset {name}. It has {few(item.assets, 30)}.")
    return name


def _same(block: Array) -> Array:
    return block


def _open_asset(item: Any, path: str, name: str, number: int) -> xr.DataArray:
    import odc.stac

    asset, key = item.assets[name], f"{name}.{number + 1}"
    band = _bands_of(asset)[number]
    chunks: Any = dict.fromkeys("yx", 4 * TILE_SIZE)
    try:
        [loaded] = odc.stac.load([item], bands=[key], chunks=chunks).data_vars.values()
    except (ValueError, LookupError) as error:
        raise ReadError(f"odc-stac cannot load {name} of {path}: {error}") from None
    version = None
    with suppress(OSError):  # fsspec may lack the access that GDAL has
        version = file_stamp(absolute(asset.href))
    token = tokenize(file_stamp(absolute(path)), key, version)
    data = loaded.data.map_blocks(_same, name=f"asset-{token}", meta=loaded.data._meta)
    is_applied = item.properties.get("earthsearch:boa_offset_applied")  # though still listed
    attrs = {"scales": band.get("scale", 1), "offsets": 0 if is_applied else band.get("offset", 0)}
    if (nodata := loaded.attrs.get("nodata")) is not None:
        attrs["nodata"] = nodata
    part = xr.DataArray(data, dims=("band", "y", "x"), attrs=attrs)
    part.coords["band_name"] = ("band", [key if len(_bands_of(asset)) > 1 else name])
    if "center_wavelength" in band:
        part.coords["wavelength"] = ("band", nanometres(band["center_wavelength"]))
    box = loaded.odc.geobox
    part = Grid(CRS.from_wkt(box.crs.wkt), box.affine, *box.shape).attach(part)
    part.encoding["source"] = f"{name} of {path}"
    return part


def open_assets(path: str, names: Sequence[object] | None) -> list[xr.DataArray]:
    """A (1, y, x) array for each band, on its own grid."""
    item = _item(path)
    assets = [_asset_named(item, path, str(x)) for x in names] if names else _default_assets(item)
    if not assets:
        raise InputError(f"{path} has no raster asset. Name its bands with --bands.")
    return [
        _open_asset(item, path, name, number)
        for name in assets
        for number in range(len(_bands_of(item.assets[name])))
    ]
