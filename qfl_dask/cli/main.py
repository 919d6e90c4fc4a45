"""The entry point, and the commands that serve every method."""

import io
import os
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from cyclopts import App, Parameter

import qfl_dask as qfl
from qfl_dask.choices import ProfileName
from qfl_dask.cli import maps, pixels, scenes
from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.labelling import suggest
from qfl_dask.cli.messages import (
    printing_no_signatures,
    warning_with_flags,
    with_flags,
    with_usage_panel,
)
from qfl_dask.cli.outputs import (
    DEFAULT_FINDINGS,
    Destination,
    Findings,
    JsonFile,
    Overwrite,
    Update,
    fail_if_any,
    report_archive,
)
from qfl_dask.cli.raster_flags import DEFAULT_READING, Reading
from qfl_dask.cli.startup import start_quickly
from qfl_dask.errors import AlreadyFinished, InputError
from qfl_dask.inputs import guards_inputs
from qfl_dask.signatures import shown
from qfl_dask.version import __version__

# Their errors are about the network or the cluster, and a traceback would add nothing.
_SERVICES = (
    "adlfs", "aiobotocore", "aiohttp", "azure", "botocore", "distributed", "fsspec", "gcsfs",
    "google", "s3fs",
)  # fmt: skip

app = App(
    name="qfl",
    help="Labels and maps from remote-sensing imagery, from few examples.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_none",
)
app.command(scenes.app)
app.command(pixels.app)
app.command(suggest)
app.command(maps.areas)
app.command(maps.sample)
app.command(maps.assess)


@Parameter(name="*", group="Results")
@dataclass(frozen=True, kw_only=True)
class ResultFlags:
    confidence: bool = False
    """Also map the confidence: NAME.confidence.tif, or a variable in zarr."""
    probabilities: bool = False
    """Also write each class's probability: NAME.probability.tif, a variable, or columns."""
    novelty: bool = False
    """Also map how unlike the labels each pixel is: NAME.novelty.tif, or a variable."""
    legend: str | None = None
    """A table of class, code, name and colour for the map. It can merge classes."""
    min_pixels: int | None = None
    """A minimum mapping unit: a patch of fewer pixels joins its largest neighbour."""
    mosaic: bool = False
    """The rasters are tiles of one area. Map across their edges, into one map."""
    min_confidence: float | None = None
    """Below this probability, from 0 to 1, the result is 'unclassified'."""
    max_novelty: float = 1
    """Above this novelty a pixel is 'unclassified'. With inf, any ground gets a class."""
    match_radiometry: bool = False
    """For the same ground on another date: match each band's median and spread to training's."""
    window: int | None = None
    """Map rasters with a scene model, in windows of this many pixels a side."""
    step: int | None = None
    """The pixels between windows, and the side of a cell of the map. Default: the window."""
    zarr_format: Literal[2, 3] = 3
    """Of a map. GDAL reads both; zarr-python before 3 needs 2."""
    map_format: Literal["tif", "zarr", "gpkg"] = "tif"
    """Of the maps in a folder."""


DEFAULT_RESULTS = ResultFlags()

Folder: TypeAlias = Annotated[Path, Parameter(name=["--output", "-o"], help="A folder.")]
Trusted: TypeAlias = Annotated[
    str,
    Parameter(
        help="The foreign types that the model may load, such as a.B,c.D. They run code.",
        show_default=False,
    ),
]


@app.command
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
    """Label images into a .csv, .gpkg or .parquet; or map rasters into a .tif, .zarr or .gpkg."""
    from qfl_dask.io.outputs.result_tables import TABLE_SUFFIXES
    from qfl_dask.io.stores import store_type_of
    from qfl_dask.locations import locate, suffix_of

    is_table = results.window is None and suffix_of(destination.path) in TABLE_SUFFIXES
    if is_table and store_type_of(locate(model)) == "scene model":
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
        if path in done.unclassified:
            outcome = (
                "are too unlike the labels for an amount" if done.quantities else "are unclassified"
            )
            print(f"  {done.unclassified[path]:.1%} of the pixels with data {outcome}.")
    for path in done.finished:
        print(AlreadyFinished(path))
    total = len(done.written) + len(done.finished) + len(done.problems)
    return fail_if_any(done.problems, total, "rasters have no new map", "The others are finished.")


@app.command
def reproduce(
    data_set: Annotated[
        Literal["ucmerced", "stl10", "indian-pines", "salinas"], Parameter(help="The experiment.")
    ],
    folder: Annotated[
        str | None, Parameter(help="The data set as distributed. Indian Pines needs none.")
    ] = None,
    /,
    *,
    only: Annotated[
        Literal["tables", "sweeps"] | None, Parameter(help="Leave out the other.")
    ] = None,
    repeats: Annotated[
        int | None, Parameter(help="Default: the paper's 5 splits, 10 folds or 10 draws.")
    ] = None,
    seed: Annotated[int, Parameter(help="The seed of every random choice.")] = 0,
    words: Annotated[int | None, Parameter(help="For images. Default: the paper's 1,600.")] = None,
    patches: Annotated[int | None, Parameter(help="For images. Default: 1,000,000.")] = None,
    profile: Annotated[ProfileName, Parameter(help="For cubes: its filters.")] = "reconstruction",
    findings: Findings = DEFAULT_FINDINGS,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Rerun a paper's tables and figures, with our results beside the published ones."""
    with computing.session(on_device=data_set in ("ucmerced", "stl10")):
        result = qfl.reproduce_paper(
            data_set,
            folder,
            only=only,
            repeats=repeats,
            random_state=seed,
            n_words=words,
            n_patches=patches,
            profile=profile,
            device=computing.device,
            **vars(findings),
        )
    print(result)


@app.command
def demo(
    *,
    output: Folder = Path("qfl-demo"),
    overwrite: Overwrite = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Map the Indian Pines scene from ten labels a class, and learn filters from it. Offline."""
    from qfl_dask.demo import FILES, PER_CLASS

    with computing.session():
        result = qfl.run_demo(output, overwrite=overwrite)
    if not result.plates:  # nothing was run
        raise AlreadyFinished(output)
    print(
        f"Indian Pines from {PER_CLASS} labels a class: {result['overall_accuracy']['mean']:.1%} "
        f"of the other labelled pixels are right (by position alone: "
        f"{result['position_only']['mean']:.1%})."
    )
    for name in FILES:
        print(f"Wrote {output / name}")


@app.command
def info(
    paths: Annotated[list[str], Parameter(help="A folder, glob, file, store or model.")],
    /,
    *,
    json_file: JsonFile = None,
    picture: Annotated[
        str | None, Parameter(help="Also draw a raster, a map or a codebook into this PNG file.")
    ] = None,
    overwrite: Overwrite = False,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Show what qfl sees in a raster, images, vectors, a store or a model."""
    found = qfl.info(
        paths, json_file=json_file, picture=picture, overwrite=overwrite, **reading.options
    )
    _print_tree(found)


def _print_tree(tree: dict[str, Any], indent: str = "") -> None:
    for name, value in tree.items():
        if isinstance(value, dict):
            print(f"{indent}{name}:")
            _print_tree(value, indent + "  ")
        else:
            text = ", ".join(map(str, value)) if isinstance(value, list) else value
            print(f"{indent}{name}: {text}")


@app.command
def ingest(
    sources: Annotated[
        list[str], Parameter(help="One raster; or folders, globs or files of images.")
    ],
    /,
    *,
    destination: Destination,
    update: Update = False,
    reading: Reading = DEFAULT_READING,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Copy a raster or images into a chunked zarr store. Optional: commands read files too."""
    options: dict[str, Any] = {"update": update, "scratch": computing.scratch} | reading.options
    with computing.session():
        summary = qfl.ingest(sources, **vars(destination), **options)
    if summary.shape:
        print("Wrote {}: {} band(s) of {:,}×{:,} pixels.".format(destination.path, *summary.shape))
    else:
        report_archive(summary, destination.path)


@guards_inputs()
def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Dask is the parallelism
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    start_quickly()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with printing_no_signatures(), warning_with_flags():
            app(sys.argv[1:], error_formatter=with_usage_panel)
    except AlreadyFinished as finished:
        print(finished)
    except (InputError, OSError) as error:
        sys.exit(f"qfl: {with_flags(error)}")
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in _SERVICES:
            raise
        sys.exit(f"qfl: {type(error).__name__}: {shown(error)}")
