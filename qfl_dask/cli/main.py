"""The entry point, and the commands that serve every method."""

import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

import qfl_dask as qfl
from qfl_dask.cli import pixels, scenes
from qfl_dask.cli.assess import assess
from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.messages import with_flags
from qfl_dask.cli.outputs import Destination, JsonFile, Overwrite, Update, report_archive
from qfl_dask.cli.predict import predict
from qfl_dask.cli.raster_flags import DEFAULT_READING, Reading
from qfl_dask.cli.reproduce import reproduce
from qfl_dask.cli.startup import start_quickly
from qfl_dask.errors import AlreadyFinished, InputError
from qfl_dask.version import __version__

# Their errors are about the network or the cluster, and a traceback would add nothing.
_SERVICES = ("aiobotocore", "aiohttp", "botocore", "distributed", "fsspec", "gcsfs", "s3fs")

app = App(
    name="qfl",
    help="Labels and maps from remote-sensing imagery, from few examples.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_none",
)
app.command(scenes.app)
app.command(pixels.app)
app.command(predict)
app.command(assess)
app.command(reproduce)


@app.command
def demo(
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"], help="A folder.")] = Path(
        "qfl-demo"
    ),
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


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Dask is the parallelism
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    start_quickly()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(sys.argv[1:])
    except AlreadyFinished as finished:
        print(finished)
    except (InputError, OSError) as error:
        sys.exit(f"qfl: {with_flags(error)}")
    except Exception as error:
        if type(error).__module__.partition(".")[0] not in _SERVICES:
            raise
        sys.exit(f"qfl: {type(error).__name__}: {error}")
