"""`qfl predict`"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

from cyclopts import Parameter

from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import Destination, Update, fail_if_any, report_archive
from qfl_dask.cli.raster_flags import DEFAULT_READING, Reading
from qfl_dask.errors import AlreadyFinished


@Parameter(name="*", group="Results")
@dataclass(frozen=True, kw_only=True)
class ResultFlags:
    confidence: bool = False
    """Also map the confidence: NAME.confidence.tif, or a variable in zarr."""
    probabilities: bool = False
    """Also write each class's probability: NAME.probability.tif, a variable, or columns."""
    min_confidence: float | None = None
    """Below this probability, from 0 to 1, the result is 'unclassified'."""
    window: int | None = None
    """Map rasters with a scene model, in windows of this many pixels a side."""
    step: int | None = None
    """The pixels between windows, and the side of a cell of the map. Default: the window."""
    zarr_format: Literal[2, 3] = 3
    """Of a map. GDAL before 3.11 needs 2."""
    map_format: Literal["tif", "zarr"] = "tif"
    """Of the maps in a folder."""


DEFAULT_RESULTS = ResultFlags()

Trusted: TypeAlias = Annotated[
    str,
    Parameter(
        help="The foreign types that the model may load, such as a.B,c.D. They run code.",
        show_default=False,
    ),
]


def predict(
    model: Annotated[str, Parameter(help="What `scenes train` or `pixels train` wrote.")],
    inputs: Annotated[
        list[str], Parameter(help="Images, rasters, folders of them, a store or a CSV manifest.")
    ],
    /,
    *,
    destination: Destination,
    update: Update = False,
    trusted: Trusted = "",
    results: ResultFlags = DEFAULT_RESULTS,
    reading: Reading = DEFAULT_READING,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Label images into a .csv, .gpkg or .parquet; or map rasters into a .tif, .zarr or folder."""
    from qfl_dask import prediction
    from qfl_dask.io.outputs.result_tables import TABLE_SUFFIXES
    from qfl_dask.locations import suffix_of

    if results.window is None and suffix_of(destination.path) in TABLE_SUFFIXES:
        reading.require_unused("without --window a table is made of images")
    sources = inputs if reading == DEFAULT_READING else reading.rasters(inputs)
    options: dict[str, Any] = vars(results) | vars(destination) | {"update": update}
    options |= {"device": computing.device, "scratch": computing.scratch}
    with computing.session():
        done = prediction.predict(model, sources, trusted=trusted.split(","), **options)
    if done.table:
        return report_archive(done.table, destination.path)
    for path, shape in done.written.items():
        print("Wrote {}: {:,}×{:,} pixels.".format(path, *shape))
    for path in done.finished:
        print(AlreadyFinished(path))
    total = len(done.written) + len(done.finished) + len(done.problems)
    return fail_if_any(done.problems, total, "rasters have no new map", "The others are finished.")
