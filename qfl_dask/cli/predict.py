"""`qfl predict`, which applies a model of either kind."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import qfl_dask as qfl
from qfl_dask.cli.arguments import RESULTS, Model, Trusted
from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import (
    Destination,
    Update,
    fail_if_any,
    report_archive,
)
from qfl_dask.cli.raster_flags import DEFAULT_READING, Reading
from qfl_dask.errors import AlreadyFinished


@Parameter(name="*", group=RESULTS)
@dataclass(frozen=True, kw_only=True)
class ResultFlags:
    confidence: bool = False
    """Also map the probability that each pixel's class is right, as NAME.confidence.tif."""
    probabilities: bool = False
    """Also write each class's probability, as NAME.probability.tif or as columns of a table."""
    novelty: bool = False
    """Also map how unlike the training pixels each pixel is, as NAME.novelty.tif."""
    legend: str | None = None
    """A CSV that gives each class its code, name and colour. Classes with one code are merged."""
    min_pixels: int | None = None
    """A minimum mapping unit: a patch of fewer pixels joins its largest neighbour."""
    mosaic: bool = False
    """Treat the rasters as tiles of one area, and write one map with no seams."""
    min_confidence: float | None = None
    """Below this probability, from 0 to 1, the result is 'unclassified'."""
    max_novelty: float = 1
    """Above this novelty, the result is 'unclassified'. Give inf to classify everything."""
    match_radiometry: bool = False
    """For the same ground on another date: match each band's median and spread to training's."""
    window: int | None = None
    """Map rasters with a scene model, in windows of this many pixels a side."""
    step: int | None = None
    """The distance between windows in pixels, which is the map's cell size. Default: --window."""
    zarr_format: Literal[2, 3] = 3
    """The version of a .zarr map. GDAL reads both; zarr-python before 3 reads only 2."""
    map_format: Literal["tif", "zarr", "gpkg"] = "tif"
    """The format of the maps, when the output is a folder with one for each raster."""


DEFAULT_RESULTS = ResultFlags()


def predict(
    model: Model,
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
    """Apply a model: map rasters, or label images.

    qfl predict model.qfl scene.tif --confidence -o map.tif
    qfl predict model.qfl archive/ -o labels.csv

    A map is written as .tif, as .zarr, or as polygons in a .gpkg.
    The labels of images are written as .csv, .gpkg or .parquet.
    After an interruption, the same command carries on where it stopped.
    """
    from qfl_dask.io.stores import store_type_of
    from qfl_dask.locations import locate, suffix_of

    if results.window is None and store_type_of(locate(model)) == "scene model":
        from qfl_dask.io.outputs.result_tables import TABLE_SUFFIXES

        if suffix_of(destination.path) in TABLE_SUFFIXES:
            reading.require_unused("without --window a table is made of images")
    sources = inputs if reading == DEFAULT_READING else reading.rasters(inputs)
    options: dict[str, Any] = vars(results) | vars(destination) | {"update": update}
    options |= {"device": computing.device, "scratch": computing.scratch}
    with computing.session(on_device=True):
        done = qfl.predict(model, sources, trusted=trusted.split(","), **options)
    if done.table:
        return report_archive(done.table, destination.path)
    for path, shape in done.written.items():
        print("Wrote {}: {:,}×{:,} pixels.".format(path, *shape))
        if beside := done.layers.get(path):
            print(f"  Beside it: {', '.join(file.name for file in beside)}")
        if path in done.unclassified:
            outcome = (
                "are too unlike the labels for an amount" if done.quantities else "are unclassified"
            )
            print(f"  {done.unclassified[path]:.1%} of the pixels with data {outcome}.")
    for path in done.finished:
        print(AlreadyFinished(path))
    total = len(done.written) + len(done.finished) + len(done.problems)
    return fail_if_any(done.problems, total, "rasters have no new map", "The others are finished.")
