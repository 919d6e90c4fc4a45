"""STAC items, through odc-stac. It applies no scale or offset, so they are added here."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize
from rasterio.crs import CRS

from qfl_dask.errors import InputError, ReadError, few
from qfl_dask.io.band_layouts import band_key
from qfl_dask.io.rasters.gdal_rasters import open_gdal_raster
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.spectra import nanometres
from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.io.stores import reading
from qfl_dask.jobs.tiling import TILE_SIZE
from qfl_dask.locations import absolute, existing, file_stamp

_PACKING = ("data_type", "nodata", "scale", "offset")
_SPECTRAL = {"center_wavelength", "common_name"}  # either marks a band as spectral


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
    first_bands = {name: _bands_of(asset)[0] for name, asset in rasters.items()}
    for name, band in sorted(first_bands.items(), key=lambda entry: entry[1].get("gsd", 0)):
        if _SPECTRAL & set(band):
            spectral.setdefault(band.get("name", name), name)
    return [name for name in rasters if not spectral or name in spectral.values()]


def _complete(asset: Any) -> None:
    """Fill in, from the file's header, what the item does not say."""
    listed = asset.extra_fields.get("raster:bands") or asset.extra_fields.get("bands") or []
    if listed and all({"scale", "raster:scale"} & {*band, *asset.extra_fields} for band in listed):
        return
    header = open_gdal_raster(asset.href)
    common = {"data_type": header.dtype.name, "nodata": nodata_of(header)}
    found = zip(header.scales, header.offsets, _bands_of(asset) * len(header), strict=False)
    merged = (common | {"scale": scale, "offset": offset} | given for scale, offset, given in found)
    asset.extra_fields["raster:bands"] = [
        {key: band[key] for key in _PACKING if band[key] is not None} for band in merged
    ]


def _bands_named(item: Any, path: str, name: str) -> list[tuple[str, int]]:
    """The asset and index of each band that a name stands for: an asset's, or a single band's."""
    if name in item.assets:
        _complete(item.assets[name])
        return [(name, number) for number in range(len(_bands_of(item.assets[name])))]
    for key in _default_assets(item):
        for number, band in enumerate(_bands_of(item.assets[key])):
            if band_key(name) in (band_key(band.get(x, "")) for x in ("name", "common_name")):
                return [_bands_named(item, path, key)[number]]
    raise InputError(f"{path} has no asset or band {name}. It has {few(item.assets, 30)}.")


def _scale_and_offset(item: Any, band: dict[str, Any]) -> tuple[float, float]:
    scale, offset = band.get("scale", 1), band.get("offset", 0)
    baseline = item.properties.get("s2:processing_baseline")
    if baseline and (scale, offset) == (1, 0) and _SPECTRAL & set(band):
        scale, offset = 1e-4, -0.1 * (float(baseline) >= 4)  # which some catalogues leave unsaid
    return scale, 0 if item.properties.get("earthsearch:boa_offset_applied") else offset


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
    data = loaded.data.map_blocks(np.asarray, name=f"asset-{token}", meta=loaded.data._meta)
    attrs = dict(zip(("scales", "offsets"), _scale_and_offset(item, band), strict=True))
    if (nodata := loaded.attrs.get("nodata")) is not None:
        attrs["nodata"] = nodata
    part = xr.DataArray(data, dims=("band", "y", "x"), attrs=attrs)
    band_name = band.get("common_name", key) if len(_bands_of(asset)) > 1 else name
    part.coords["band_name"] = ("band", [band_name])
    if "center_wavelength" in band:
        part.coords["wavelength"] = ("band", nanometres(band["center_wavelength"]))
    box = loaded.odc.geobox
    part = Grid(CRS.from_wkt(box.crs.wkt), box.affine, *box.shape).attach(part)
    part.encoding["source"] = f"{name} of {path}"
    return part


def open_assets(path: str, names: Sequence[object] | None) -> list[xr.DataArray]:
    """A (1, y, x) array for each band, on its own grid."""
    item = _item(path)
    if not (names := names or _default_assets(item)):
        raise InputError(f"{path} has no raster asset. Name its bands with `bands`.")
    bands = [band for name in names for band in _bands_named(item, path, str(name))]
    return [_open_asset(item, path, *band) for band in bands]
