"""A row for each image, as CSV, GeoPackage or GeoParquet; and the ledger that goes with it."""

import hashlib
import importlib.util
import io
import itertools
import json
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from qfl_dask.errors import AlreadyFinished, InputError
from qfl_dask.io.images.collection import public_names
from qfl_dask.io.images.homes import Home
from qfl_dask.io.outputs.archives import Archive, Summary
from qfl_dask.io.outputs.geopackages import JOURNALS, VERSION, drafted
from qfl_dask.io.outputs.ledgers import Ledger
from qfl_dask.io.outputs.receipts import Carrier, Receipt
from qfl_dask.io.outputs.staging import Job, Output, Plan, facts_of, writing
from qfl_dask.io.tables import write_csv
from qfl_dask.jobs.scratch import Columns, pack, unpack
from qfl_dask.kernels import Array
from qfl_dask.locations import Location, suffix_of

TABLE_SUFFIXES = (".csv", ".gpkg", ".parquet", ".geoparquet")

_ROWS_AT_A_TIME = 1 << 16
_ANYWHERE = "EPSG:4326"  # for footprints that have several CRSs

Show = Callable[[Columns], dict[str, Any]]  # a ledger's rows, as a table's masked columns


def _frame(table: dict[str, Any], rows: Columns, crs: str | None) -> Any:
    """The GeoDataFrame of a table's masked columns, with the footprints of its rows."""
    import geopandas
    import shapely

    corners, theirs = rows["footprint"].reshape(-1, 4, 2), rows["footprint_crs"]
    polygons = np.full(len(corners), None)
    for other in set(theirs) - {""}:
        some = geopandas.GeoSeries(shapely.polygons(corners[theirs == other]), crs=other)
        polygons[theirs == other] = some.to_crs(crs).to_numpy()
    columns = {}
    for name, values in table.items():
        columns[name] = pd.array(np.ma.getdata(values))  # which can hold nulls
        columns[name][np.ma.getmaskarray(values)] = None
    return geopandas.GeoDataFrame(columns, geometry=polygons, crs=crs)


def _write_geopackage(path: Location, frames: Iterator[Any]) -> None:
    options = {"layer": "images", "geometry_type": "Polygon", "VERSION": VERSION}
    with drafted(path) as draft:
        for number, frame in enumerate(frames):
            lowered = [name.lower() for name in frame]  # as SQLite compares them
            frame.columns = [x + "_" * lowered[:i].count(x.lower()) for i, x in enumerate(frame)]
            frame.to_file(draft, mode="a" if number else "w", **options)


def _write_geoparquet(path: Location, frames: Iterator[Any]) -> None:
    """Write GeoDataFrames in turn through pyarrow, since geopandas cannot append."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    first, empty = next(frames), io.BytesIO()
    first[:0].to_parquet(empty, index=False, schema_version="1.1.0")
    schema = pq.read_schema(empty)
    with pq.ParquetWriter(
        str(path), schema.with_metadata({"geo": schema.metadata[b"geo"]})
    ) as file:
        for frame in itertools.chain([first], frames):
            file.write_table(pa.Table.from_pandas(frame.to_wkb(), schema, preserve_index=False))


def require_table(path: Location) -> None:
    """Refuse a name that `write_table` cannot write."""
    if suffix_of(path) not in TABLE_SUFFIXES:
        raise InputError(f"{path} must end in .csv, .gpkg or .parquet: it is a table.")
    if "parquet" in suffix_of(path) and not importlib.util.find_spec("pyarrow"):
        raise InputError(
            'GeoParquet needs its extra. In the checkout, run: pip install ".[parquet]"'
        )


def journals_of(table: Location) -> list[str]:
    """The names of the files beside a table that must go when it is replaced."""
    return [table.name + suffix for suffix in JOURNALS]


def write_table(path: Location, files: Array, columns: Columns, show: Show) -> None:
    """Write `file` and what `show` makes of `columns`, which has each problem and footprint."""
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
    write(path, (_frame(table, some, crs) for table, some in parts()))


def _ledger_of(table: Location) -> Location:
    return table.with_name(f".{table.name}.qfl")


def home_of_table(table: Location) -> Home | None:
    """The home that a table's ledger records, if any."""
    unreadable = OSError, EOFError, LookupError, ValueError, zipfile.BadZipFile
    with suppress(*unreadable), _ledger_of(table).open("rb") as file:
        return Home.from_json(json.loads(np.load(file)["home"].item()))
    return None


def _checksum(table: Any) -> str:
    with table.open("rb") as file:
        return hashlib.file_digest(file, "blake2b").hexdigest()


def table_job(
    archive: Archive,
    output: Output,
    make: Callable[[Job, Columns | None], Ledger],
    show: Show,
    count_unclassified: Callable[[Columns], int],
    home: Home | None,
    **facts: object,
) -> Summary:
    """Write the table of the ledger that `make` returns. A hidden file keeps that for updates."""
    require_table(output.path)
    earlier: Columns = {}

    def receipt_in_ledger(table: Location) -> str:
        earlier.update(unpack(_ledger_of(table).read_bytes()))
        earlier.pop("home", None)
        return str(earlier.pop("job")[0])

    companions = [_ledger_of(output.path).name, *journals_of(output.path)]
    plan = Plan(
        None,
        facts_of(input=archive.identity, **facts),
        "rows",
        Carrier(receipt_in_ledger, _checksum).checked,
        changes=lambda: archive.changes(earlier, output.update or output.overwrite),
        companions=lambda: companions,
    )
    try:
        with writing(output, plan) as job:
            ledger = make(job, earlier if job.previous else None)
            write_table(job.target, public_names(archive.files), ledger.columns, show)
            receipt = np.array([str(Receipt(job.facts, _checksum(job.target)))], object)
            about = {"job": receipt, "home": np.array(json.dumps(home and vars(home)))}
            _ledger_of(job.target).write_bytes(bytes(pack(ledger.columns | about)))
    except AlreadyFinished:
        return replace(Summary.of(earlier, None), n_unclassified=count_unclassified(earlier))
    summary = Summary.of(ledger.columns, ledger.n_new, ledger.n_dropped)
    return replace(summary, n_unclassified=count_unclassified(ledger.columns))
