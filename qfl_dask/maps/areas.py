"""Tables of hectares: by class, by zone, and from one map to another."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pandas as pd

from qfl_dask.errors import InputError, counted, few
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.outputs.staging import staged
from qfl_dask.io.rasters.opening import Raster
from qfl_dask.io.tables import write_csv
from qfl_dask.locations import PathLike, suffix_of
from qfl_dask.maps.class_maps import ClassMap, open_maps
from qfl_dask.maps.counting import NO_ZONE, class_areas, counts_by_tile, on_grid_of
from qfl_dask.maps.ground import HECTARE, SQUARE_METRES
from qfl_dask.signatures import shown

if TYPE_CHECKING:
    from qfl_dask.maps.zones import Zones

_DECIMALS = 10  # of a hectare: a square millimetre
_FINER = 0.9  # times the area of a pixel


def _require_placed(mapped: ClassMap) -> None:
    if mapped.areas.unit != SQUARE_METRES:
        raise InputError(f"{mapped.source} has no CRS, so its pixels have no area. Give it one.")


def _changes(mapped: ClassMap, before: ClassMap, zones: "Zones | None") -> pd.DataFrame:
    """Rows with a `code` and a `from_code`, counted on the finer grid where both have data."""
    if before.areas.typical < _FINER * mapped.areas.typical:
        other = on_grid_of(mapped, before)
        counts = counts_by_tile(before, zones, other)
        names = {"code": "from_code", "other_code": "code"}
    else:
        other = on_grid_of(before, mapped)
        counts = counts_by_tile(mapped, zones, other)
        names = {"other_code": "from_code"}
    return counts[counts["other_code"] != other.nodata].rename(columns=names)


def _table_of(mapped: ClassMap, before: ClassMap | None, zones: "Zones | None") -> pd.DataFrame:
    counts = counts_by_tile(mapped, zones) if before is None else _changes(mapped, before, zones)
    keys = [name for name in ("zone", "from_code", "code") if name in counts]
    table = counts.groupby(keys, as_index=False)[["pixels", "area"]].sum()
    table["hectares"] = (table.pop("area") / HECTARE).round(_DECIMALS)
    for prefix, owner in ("from_", before), ("", mapped):
        if owner:
            names = [owner.names.get(code, code) for code in table[f"{prefix}code"].tolist()]
            place = table.columns.get_loc(f"{prefix}code")
            table.insert(place, f"{prefix}class", pd.Series(names))
    return table


def _unmatched(maps: Sequence[ClassMap], before: ClassMap) -> Iterator[str]:
    """Sentences on the ground that only one of two compared maps has data for."""
    for mapped in maps:
        shared = _changes(mapped, before, None)["area"].sum()
        for one, other in (mapped, before), (before, mapped):
            whole = class_areas(one)["area"].sum()
            if whole - shared > 1e-3 * whole and (one is mapped or len(maps) == 1):
                lost = (whole - shared) / HECTARE
                yield f"Left out: {lost:,.2f} ha of {one.source}, where {other.source} has no data."


def _with_zone_names(table: pd.DataFrame, zones: "Zones", notes: list[str]) -> pd.DataFrame:
    is_outside = table["zone"] == NO_ZONE
    if is_outside.all():
        raise InputError(f"{zones.source} has no zone on a pixel with data. Is its CRS right?")
    if is_outside.any():
        notes.append(f"Left out: {table['hectares'][is_outside].sum():,.2f} ha in no zone.")
    if empty := sorted(set(range(len(zones.names))) - set(table["zone"])):
        listed = few(zones.names[number] for number in empty)
        notes.append(
            f"No pixel with data has its centre in {counted(len(empty), 'zone')}: {listed}."
        )
    table = table[~is_outside].reset_index(drop=True)
    return table.assign(zone=[zones.names[number] for number in table["zone"].tolist()])


@guards_inputs("path")
def areas(
    maps: "Raster | Sequence[Raster]",
    path: "PathLike | None" = None,
    *,
    zones: "PathLike | pd.DataFrame | None" = None,
    zone_field: str | None = None,
    zone_layer: str | None = None,
    against: "Raster | None" = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """The hectares of each class of a map, on the ground, as `qfl areas` gives them.

    The columns are `class` (its name, or else its number), `code`, `pixels` and `hectares`. Several
    maps add the column `map`. `attrs["notes"]` has a sentence on any ground that is left out.

    Parameters
    ----------
    maps : files, a folder or arrays.
    path : also write the table to this CSV file.
    zones : polygons in any CRS, as a file or a GeoDataFrame. They add the column `zone`.
    zone_field, zone_layer : the attribute that names the zones, and the layer that holds them.
    against : an earlier map, on any grid. It adds the columns `from_class` and `from_code`.
    overwrite : replace the file if it exists.
    """
    opened = list(map(ClassMap.of, open_maps(maps)))
    before = None if against is None else ClassMap.of(against)
    everyone = [*opened, before] if before else opened
    for mapped in everyone:
        _require_placed(mapped)
    regions = None
    if zones is not None:
        from qfl_dask.maps.zones import Zones

        regions = Zones.read(zones, zone_field, zone_layer)
    elif zone_field or zone_layer:
        raise InputError("`zone_field` and `zone_layer` describe `zones`, and none are given.")
    with ExitStack() as stack:
        if path is not None:
            if suffix_of(path) != ".csv":
                raise InputError(f"{path} must end in .csv: it is a table.")
            target = stack.enter_context(staged(path, None, overwrite))
        tables = [_table_of(mapped, before, regions) for mapped in opened]
        if len(opened) > 1:
            for mapped, own in zip(opened, tables, strict=True):
                own.insert(0, "map", shown(mapped.source))
        table = pd.concat(tables, ignore_index=True)
        if before and not len(table):
            raise InputError(f"{before.source} has no data where {opened[0].source} has.")
        notes = list(_unmatched(opened, before)) if before else []
        table = _with_zone_names(table, regions, notes) if regions else table.drop(columns="zone")
        table.attrs["notes"] = notes
        if path is not None:
            columns: dict[str, Any] = table.to_dict("list")
            write_csv(target, [columns])
    return table
