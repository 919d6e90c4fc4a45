"""Writing maps and cubes, as cloud-optimised GeoTIFFs or as zarr stores."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.classes import UNCLASSIFIED
from qfl_dask.io.outputs.gdal_zarr import finish_for_gdal, flag_meanings
from qfl_dask.io.outputs.geotiff import RECODING, TIFF, write_cog
from qfl_dask.io.outputs.map_layers import Layers, as_layers
from qfl_dask.io.outputs.receipts import Facts, Receipt
from qfl_dask.io.outputs.staging import Job, Output, Plan, facts_of, writing
from qfl_dask.io.outputs.writes import count_values, write_blocks
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.opening import identity_of
from qfl_dask.io.rasters.reshaping import rechunk
from qfl_dask.io.rasters.series import require_one_date
from qfl_dask.io.rasters.spectra import GIVEN_SCALE
from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.io.stores import (
    StoreType,
    ZarrFormat,
    create_array,
    create_variable,
    new_store,
    read_chunk,
    write_small,
)
from qfl_dask.jobs.inputs import in_tiles
from qfl_dask.jobs.tiling import TILE_SIZE
from qfl_dask.locations import Location, absolute, suffix_of

MAP_SUFFIXES = (".tif", ".tiff", ".zarr")
_USUAL_EXTRAS = ("confidence", "probability")  # which older receipts do not list
_FEW_BYTES = 16  # a pixel


@dataclass(frozen=True)
class Origin:
    """What a raster output is made from. Without facts, its job does not resume."""

    facts: Facts | None = None
    is_input_same: Callable[[], bool] = lambda: True

    @classmethod
    def of(
        cls,
        files: Sequence[str],
        cube: xr.DataArray,
        reopen: Callable[[], xr.DataArray],
        **more: object,
    ) -> "Origin":
        identity = identity_of(cube)
        facts = facts_of(raster=list(map(absolute, files)), input=identity, **more)
        return cls(facts, lambda: identity_of(reopen()) == identity)

    def plan(self, store_type: StoreType) -> Plan:
        return Plan(store_type, self.facts, "blocks", is_input_same=self.is_input_same)


def _chunks(layer: xr.DataArray, layers: Layers, largest: int = TILE_SIZE) -> tuple[int, ...]:
    """A layer's chunks in a store: the first layer's blocks if small and square, else tiles."""
    sizes = next(iter(layers.values())).data.chunksize[-2:]
    side = min(max(sizes), largest)
    side = side if min(sizes) >= min(side, *layer.shape[-2:]) else TILE_SIZE
    return (*layer.shape[:-2], *(min(length, side) for length in layer.shape[-2:]))


def _stored(layer: xr.DataArray, name: str) -> xr.DataArray:
    """A layer with the attributes that the CF conventions ask for."""
    attrs: dict[str, Any] = {x: layer.attrs[x] for x in (GIVEN_SCALE, RECODING) if x in layer.attrs}
    if layer.ndim == 2 and (titles := layer.attrs.get("band_names")):
        attrs["long_name"] = titles[0]
    if (nodata := nodata_of(layer)) is not None and not np.isnan(nodata):
        attrs["nodata"] = np.asarray(nodata).astype(layer.dtype).item()
    if grid := Grid.of(layer):
        layer = grid.attach(layer)
        attrs["grid_mapping"] = layer.rio.grid_mapping
        if grid.crs:
            attrs["_CRS"] = {"wkt": grid.crs.to_wkt()}  # where GDAL looks
    names = layer.attrs.get("class_names", {})
    if name == "map" and (ids := sorted({*layer.attrs.get("classes", ()), *names})):
        attrs |= {"flag_values": ids, "flag_meanings": flag_meanings(ids, names)}
        attrs |= {"class_names": {str(number): text for number, text in names.items()}}
        if colours := layer.attrs.get("class_colours"):
            attrs["class_colours"] = {str(number): text for number, text in colours.items()}
    return xr.DataArray(layer.data, layer.coords, layer.dims, name, attrs)


def _write_store(
    job: Job, store_type: StoreType, layers: Layers, zarr_format: ZarrFormat, title: str
) -> None:
    stored = {name: _stored(layer, name) for name, layer in layers.items()}
    is_map = store_type == "map"
    with new_store(job.target, store_type, zarr_format, plan=int(is_map)) as (group, _):
        write_small(job.target, xr.Dataset(stored).coords.to_dataset(), is_map)
        for layer in stored.values():
            create_variable(group, layer, _chunks(layer, layers), is_map)
        write_blocks(job.target, {name: x.data for name, x in stored.items()}, job.scratch, title)
        job.claim.require()
        if is_map and zarr_format == 3:
            finish_for_gdal(job.target, list(layers))


def layer_files(path: Location, layers: Iterable[str]) -> list[Location]:
    """The file of each layer of a GeoTIFF map."""
    return [path if x == "map" else path.with_name(f"{path.stem}.{x}{path.suffix}") for x in layers]


def _write_tiffs(job: Job, layers: Layers) -> Location:
    """Returns the store of their blocks, which lasts as long as the job."""
    store = job.scratch.folder / "blocks"
    # Each chunk has a cost of its own, which large blocks of a few planes need not pay 16 times.
    is_light = sum(x.nbytes for x in layers.values()) <= _FEW_BYTES * layers["map"].size
    largest = 4 * TILE_SIZE if is_light else TILE_SIZE
    with new_store(store, "map") as (group, record):
        record["plan"] = 0  # finished blocks outlive a failure to put them together
        for name, layer in layers.items():
            create_array(group, name, layer, _chunks(layer, layers, largest))
        write_blocks(store, {name: x.data for name, x in layers.items()}, job.scratch, "Mapping")
    job.claim.require()
    receipt = Receipt(job.facts, layers=list(layers)[1:] or None)
    for (name, layer), target in zip(layers.items(), layer_files(job.target, layers), strict=True):
        assert isinstance(target, Path)
        read = partial(read_chunk, str(store), group[name])
        checksum = write_cog(layer.rename(name), read, target, receipt)
        if name == "map":  # which comes first
            receipt = Receipt(job.facts, goes_with=checksum)
    return store


def _unclassified_share(store: Location, layers: Layers) -> float | None:
    classes = layers["map"]
    if "band_names" in classes.attrs and "novelty" in layers:  # amounts, which are NaN if declined
        [n_blank], [n_nodata] = (count_values(store, x, [np.nan]) for x in ("map", "novelty"))
        n_pixels = layers["novelty"].size
        return (n_blank * n_pixels // classes.size - n_nodata) / max(n_pixels - n_nodata, 1)
    if UNCLASSIFIED not in classes.attrs:
        return None
    values = classes.attrs[UNCLASSIFIED], nodata_of(classes)
    n_unclassified, n_nodata = count_values(store, "map", values)
    return n_unclassified / max(classes.size - n_nodata, 1)


def _companions(output: Output, layers: Layers, facts: Facts | None) -> list[str]:
    """The files that go with a GeoTIFF map: those of the new one, and those of the old."""
    path, names, old_map = output.path, [], TIFF.receipt(output.path)
    extras = {*_USUAL_EXTRAS, *layers, *((old_map and old_map.layers) or ())} - {"map"}
    for extra in sorted(filter(str.isidentifier, extras)):
        [file] = layer_files(path, [extra])
        theirs = TIFF.receipt(file)
        is_of_old_map = theirs and old_map and theirs.goes_with == old_map.contents
        is_ours = is_of_old_map or (theirs and facts and theirs.facts == facts)
        may_replace = is_ours or not file.exists() or (output.overwrite and file.is_file())
        if extra in layers and not may_replace:
            raise InputError(
                f"{file} exists. Choose another name, or replace it with `overwrite=True`."
            )
        if extra in layers or is_ours:
            names.append(file.name)
    sidecars = (".aux.xml", ".ovr", ".msk")  # GDAL would lay old ones over the new map
    return [name + suffix for name in (*names, path.name) for suffix in sidecars] + names


def _tiff_plan(output: Output, layers: Layers, plan: Plan) -> Plan:
    def receipt(path: Location) -> Receipt | None:
        """The map's receipt; None if it is this job's, but another of its layers is unfinished."""
        found, *others = map(TIFF.checked, layer_files(path, layers))
        is_whole = all(other and other.facts == plan.facts for other in others)
        return found if is_whole or (found and found.facts != plan.facts) else None

    companions = partial(_companions, output, layers, plan.facts)
    return replace(plan, store_type=None, receipt=receipt, companions=companions)


def write_map_from(
    result: xr.DataArray | xr.Dataset, output: Output, zarr_format: ZarrFormat, origin: Origin
) -> float | None:
    """Write a map and its other layers to a .zarr, or else as GeoTIFFs.

    If `origin` has facts, the job resumes. Returns the share of the map's data that is
    unclassified, if it has a value for that.
    """
    layers = as_layers(result)
    if suffix_of(output.path) == ".zarr":
        with writing(output, origin.plan("map")) as job:
            _write_store(job, "map", layers, zarr_format, "Mapping")
            return _unclassified_share(job.target, layers)
    with writing(output, _tiff_plan(output, layers, origin.plan("map"))) as job:
        return _unclassified_share(_write_tiffs(job, layers), layers)


def ingest_raster(cube: xr.DataArray, output: Output, origin: Origin) -> None:
    require_one_date(cube, "ingest")
    with writing(output, origin.plan("cube")) as job:
        tiled = cube.copy(deep=False, data=rechunk(in_tiles(cube.data), (-1, TILE_SIZE, TILE_SIZE)))
        _write_store(job, "cube", {"cube": tiled}, 3, "Ingesting")


def write_feature_store(features: xr.DataArray, output: Output, origin: Origin) -> None:
    """Compute a model's (feature, y, x) into a store."""
    with writing(output, origin.plan("pixel features")) as job:
        _write_store(job, "pixel features", {"features": features}, 3, "Computing features")
