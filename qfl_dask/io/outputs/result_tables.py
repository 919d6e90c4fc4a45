"""A row for each image, as CSV, GeoPackage or GeoParquet; and the ledger that goes with it."""

import hashlib
import importlib.util
import json
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from qfl_dask.errors import AlreadyFinished, InputError
from qfl_dask.io.outputs.archives import Archive, Ledger, Summary
from qfl_dask.io.outputs.publishing import Facts
from qfl_dask.io.outputs.staging import Job, Output, Plan, facts_of, run_job
from qfl_dask.io.rasters.grids import transformer
from qfl_dask.io.tables import write_csv
from qfl_dask.jobs.scratch import Columns, pack, unpack
from qfl_dask.kernels import Array
from qfl_dask.locations import Location, suffix_of

TABLE_SUFFIXES = (".csv", ".gpkg", ".parquet", ".geoparquet")

_ROWS_AT_A_TIME = 1 << 16
_JOURNALS = ("-wal", "-shm", "-journal")  # SQLite would apply an old one to a new GeoPackage
_ANYWHERE = "EPSG:4326"  # for footprints that have several CRSs

Show = Callable[[Columns], dict[str, Any]]  # a ledger's rows, as a table's masked columns


def _polygons(columns: Columns, crs: str | None) -> Array:
    import shapely

    corners, theirs = columns["footprint"].reshape(-1, 4, 2).copy(), columns["footprint_crs"]
    for other in set(theirs) - {"", crs}:
        moved = transformer(other, crs).transform(*corners[theirs == other].T)
        corners[theirs == other] = np.transpose(moved)
    polygons = np.full(len(corners), None)
    polygons[theirs != ""] = shapely.polygons(corners[theirs != ""])
    return np.asarray(shapely.to_wkb(polygons))


def _write_geopackage(path: Location, parts: Iterator[Any], crs: str | None) -> None:
    """Under a plain name first, since GDAL and pyogrio read meanings into brackets and marks."""
    import pyogrio

    options = {"layer": "images", "driver": "GPKG", "geometry_type": "Polygon", "crs": crs}
    with tempfile.TemporaryDirectory(prefix="qfl-") as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        draft = f"{folder}/images.gpkg"
        for number, (table, polygons) in enumerate(parts):
            values, masks = (
                [f(x) for x in table.values()] for f in (np.ma.getdata, np.ma.getmaskarray)
            )
            lowered = [name.lower() for name in table]  # as SQLite compares them
            names = [x + "_" * lowered[:i].count(x.lower()) for i, x in enumerate(table)]
            try:
                pyogrio.raw.write(
                    draft, polygons, values, names, masks, append=number > 0, **options
                )
            except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
                raise OSError(f"{path.name} could not be written: {error}") from None
        shutil.move(draft, str(path))


def _write_geoparquet(path: Location, parts: Iterator[Any], crs: str | None) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq
    import pyproj

    column = {"encoding": "WKB", "geometry_types": ["Polygon"]}
    column["crs"] = crs and pyproj.CRS(crs).to_json_dict()  # type: ignore[assignment]
    about = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}

    def as_arrow(table: dict[str, Any], polygons: Array) -> Any:
        arrays = {
            k: pa.array(x, pa.string() if x.dtype == object else None) for k, x in table.items()
        }
        arrays["geometry"] = pa.array(polygons, pa.binary())
        return pa.table(arrays, metadata={"geo": json.dumps(about)})

    first = as_arrow(*next(parts))
    with pq.ParquetWriter(str(path), first.schema) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(as_arrow(*part))


def _write(path: Location, files: Array, columns: Columns, show: Show) -> None:
    has_problems = bool(np.any(columns["problem"] != ""))

    def parts() -> Iterator[tuple[dict[str, Any], Columns]]:
        for first in range(0, len(files), _ROWS_AT_A_TIME):
            some = {name: x[first : first + _ROWS_AT_A_TIME] for name, x in columns.items()}
            names = [x.encode(errors="replace").decode() for x in files[first:][:_ROWS_AT_A_TIME]]
            table = {"file": np.array(names, object)} | show(some)
            yield table | ({"problem": some["problem"]} if has_problems else {}), some

    if suffix_of(path) == ".csv":
        write_csv(path, ({k: x.tolist() for k, x in table.items()} for table, _ in parts()))
        return
    systems = set(columns["footprint_crs"]) - {""}
    crs = _ANYWHERE if len(systems) > 1 else next(iter(systems), None)
    write = _write_geopackage if suffix_of(path) == ".gpkg" else _write_geoparquet
    write(path, ((table, _polygons(some, crs)) for table, some in parts()), crs)


def _ledger_of(table: Location) -> Location:
    return table.with_name(f".{table.name}.qfl")


def _checksum(table: Any) -> str:
    with table.open("rb") as file:
        summary = hashlib.blake2b()
        while block := file.read(1 << 22):
            summary.update(block)
    return summary.hexdigest()


def table_job(
    archive: Archive,
    output: Output,
    make: Callable[[Job, Columns | None], Ledger],
    show: Show,
    **facts: object,
) -> Summary:
    """A hidden file beside the table says what each row was made from, for --update."""
    if suffix_of(output.path) not in TABLE_SUFFIXES:
        raise InputError(f"{output.path} must end in .csv, .gpkg or .parquet: it is a table.")
    if "parquet" in suffix_of(output.path) and not importlib.util.find_spec("pyarrow"):
        raise InputError(
            'GeoParquet needs its extra. In the checkout, run: pip install ".[parquet]"'
        )
    earlier: Columns = {}

    def receipt(table: Location) -> Facts | None:
        with suppress(FileNotFoundError, zipfile.BadZipFile, EOFError, LookupError, ValueError):
            earlier.update(unpack(_ledger_of(table).read_bytes()))
            found = json.loads(earlier.pop("job")[0])
            return found["facts"] if found["contents"] == _checksum(table) else None
        return None

    plan = Plan(
        None,
        facts_of(input=archive.identity, **facts),
        "rows",
        receipt,
        changes=lambda: archive.changes(earlier, output.update or output.overwrite),
        companions=[_ledger_of(output.path).name, *(output.path.name + x for x in _JOURNALS)],
    )
    try:
        with run_job(output, plan) as job:
            ledger = make(job, earlier if job.previous else None)
            _write(job.target, archive.files, ledger.columns, show)
            note = json.dumps({"facts": job.facts, "contents": _checksum(job.target)})
            packed = pack(ledger.columns | {"job": np.array([note], object)})
            job.target.with_name(plan.companions[0]).write_bytes(bytes(packed))
    except AlreadyFinished:
        return Summary.of(earlier, None)
    return Summary.of(ledger.columns, ledger.n_new, ledger.n_dropped)
