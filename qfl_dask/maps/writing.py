"""Writing a map: as a raster, or as polygons in a GeoPackage."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from qfl_dask.errors import MAX_CLASSES, InputError
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.classes import UNCLASSIFIED
from qfl_dask.io.outputs.geopackages import (
    VERSION,
    add_style,
    drafted,
    geopackage_plan,
    receipt_metadata,
)
from qfl_dask.io.outputs.maps import MAP_SUFFIXES, Origin, write_map_from
from qfl_dask.io.outputs.staging import Job, Output, writing
from qfl_dask.io.stores import ZarrFormat
from qfl_dask.jobs.progress import progress_bar
from qfl_dask.locations import PathLike, is_path, suffix_of
from qfl_dask.maps.class_maps import ClassMap, not_a_map
from qfl_dask.maps.ground import HECTARE, SQUARE_METRES
from qfl_dask.maps.polygons import Polygons, polygons_of

POLYGONS = ".gpkg"

_BYTES_AT_A_TIME = 24 << 20


def _gathered(parts: Iterable[Polygons]) -> Iterator[Polygons]:
    """The same polygons in fewer parts, as each write opens the file. The last may be empty."""
    held = [Polygons.none()]
    for part in parts:
        held.append(part)
        if sum(x.n_bytes for x in held) > _BYTES_AT_A_TIME:
            yield Polygons.joined(held)
            held = [Polygons.none()]
    yield Polygons.joined(held)


def _write_polygons(mapped: ClassMap, job: Job) -> dict[int, float]:
    """Returns the area of each class."""
    from pyogrio.raw import write

    layer, totals = f"{job.target.stem} polygons", dict[int, float]()
    crs = mapped.grid.crs.to_wkt() if mapped.grid and mapped.grid.crs else None
    options = {"layer": layer, "driver": "GPKG", "geometry_type": "Polygon", "crs": crs}
    options["VERSION"] = VERSION
    parts = polygons_of(mapped, job.scratch)
    whole = mapped.areas.typical * mapped.plane.size
    with drafted(job.target) as draft, progress_bar("Writing polygons") as update:
        for number, part in enumerate(_gathered(parts)):
            codes, indices = np.unique(part.classes, return_inverse=True)
            for code, area in zip(codes.tolist(), np.bincount(indices, part.areas), strict=True):
                totals[code] = totals.get(code, 0) + area
            if len(totals) > MAX_CLASSES:
                raise not_a_map(mapped.source)
            names = np.array(list(map(mapped.name_of, codes.tolist())), object)
            fields = {"class": part.classes, "name": names[indices], "area": part.areas}
            if mapped.areas.unit == SQUARE_METRES:
                fields["hectares"] = part.areas / HECTARE
            receipt = None if number else receipt_metadata(job.facts)
            columns = list(fields.values()), list(fields)
            write(draft, part.wkb, *columns, append=number > 0, layer_metadata=receipt, **options)
            update(int(100 * sum(totals.values()) / whole), 100)
        colours = mapped.colours(totals)
        add_style(draft, layer, "class", ((x, mapped.name_of(x), colours[x]) for x in colours))
    return totals


def write_result(
    result: Any, output: Output, zarr_format: ZarrFormat, origin: Origin
) -> float | None:
    """Write a map as `write_map` does. If `origin` has facts, the job resumes.

    Returns the share of its data that is unclassified, if it has a value for that.
    """
    if (suffix := suffix_of(output.path)) in MAP_SUFFIXES:
        if is_path(result):
            result = ClassMap.of(result).raster.isel(band=0, drop=True)
        return write_map_from(result, output, zarr_format, origin)
    if suffix != POLYGONS:
        raise InputError(f"{output.path} must end in .tif or .zarr, or in .gpkg for polygons.")
    mapped = ClassMap.for_passes(result)
    plan = geopackage_plan(output.path, origin.facts)
    plan = replace(plan, resumes="blocks", is_input_same=origin.is_input_same)
    if output.overwrite:  # polygons get edited by hand, which no receipt shows
        plan = replace(plan, receipt=lambda path: None)
    with writing(output, plan) as job:
        areas = _write_polygons(mapped, job)
    if (doubt := mapped.raster.attrs.get(UNCLASSIFIED)) is None:
        return None
    return areas.get(doubt, 0) / (sum(areas.values()) or 1)


@guards_inputs("path")
def write_map(
    classes: "xr.DataArray | xr.Dataset | PathLike",
    path: PathLike,
    *,
    overwrite: bool = False,
    zarr_format: ZarrFormat = 3,
    scratch: "PathLike | None" = None,
) -> None:
    """Compute a (y, x) map block by block into `.tif` or `.zarr`, with its CRS, nodata and legend.

    A dataset, as from `classify`, also writes its other layers: into the same store, or beside
    `NAME.tif` as `NAME.confidence.tif` and so on. A `.gpkg` gets the map alone, as a polygon for
    each patch. `classes` may also be the file of a map. `scratch` is a folder or URL that all
    workers can write to, if that of `path` is not.
    """
    write_result(classes, Output.at(path, overwrite, scratch=scratch), zarr_format, Origin())
