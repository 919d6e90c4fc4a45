"""The entry point of `qfl`, and the list of its commands."""

import io
import os
import signal
import sys
from typing import Any

from cyclopts import App, Parameter

from qfl_dask.cli import experiments, files, maps, pixels, scenes
from qfl_dask.cli.labelling import suggest
from qfl_dask.cli.messages import (
    printing_no_signatures,
    warning_with_flags,
    with_flags,
    with_usage_panel,
)
from qfl_dask.cli.predict import predict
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

_HELP = """Labels and maps from remote-sensing imagery, from few examples.

To map a raster from a few labelled polygons:

    qfl pixels train scene.tif --labels polygons.gpkg -o model.qfl
    qfl predict model.qfl scene.tif -o map.tif

To label images from a few examples, which lie in a subfolder for each class:

    qfl scenes train examples/ -o model.qfl
    qfl predict model.qfl archive/ -o labels.csv
"""
_COMMANDS: tuple[Any, ...] = (
    experiments.demo, pixels.app, scenes.app, predict, suggest, maps.sample, maps.assess,
    maps.areas, files.info, files.ingest, experiments.reproduce,
)  # fmt: skip

app = App(
    name="qfl",
    help=_HELP,
    help_format="plaintext",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_none",
)
for position, command in enumerate(_COMMANDS):
    if isinstance(command, App):
        command.sort_key = position
        app.command(command)
    else:
        app.command(command, sort_key=position)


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
