"""The entry point, and the commands that serve every method."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from qfl_dask import __version__
from qfl_dask.cli import pixels, scenes
from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing, collect_garbage_rarely
from qfl_dask.cli.outputs import JsonFile, Output, Overwrite, json_output
from qfl_dask.cli.raster_flags import DEFAULT_READING, Reading
from qfl_dask.errors import InputError

app = App(
    name="qfl",
    help="Labels and maps from remote-sensing imagery, from few examples.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_none",
)
app.command(scenes.app)
app.command(pixels.app)


@app.command
def demo(
    *,
    output: Output = Path("qfl-demo"),
    overwrite: Overwrite = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Map the Indian Pines scene from ten labels a class, and learn filters from it. Offline."""
    from qfl_dask.demo import FILES, PER_CLASS, run_demo

    with computing.session():
        result = run_demo(output, overwrite)
    print(
        f"Indian Pines from {PER_CLASS} labels a class: {result['overall_accuracy']['mean']:.1%} "
        f"of the other labelled pixels are right (by position alone: "
        f"{result['position_only']['mean']:.1%})."
    )
    for name in FILES:
        print(f"Wrote {output / name}")


@app.command
def info(
    path: Annotated[str, Parameter(help="A folder, glob, file, store or model.")],
    /,
    *,
    json_file: JsonFile = None,
    overwrite: Overwrite = False,
    reading: Reading = DEFAULT_READING,
) -> None:
    """Show what qfl sees in a raster, images, a store or a model."""
    from qfl_dask.reports.contents import contents

    with json_output(json_file, overwrite) as save:
        found = contents(path, reading.open)
        save(found)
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
    output: Output,
    overwrite: Overwrite = False,
    reading: Reading = DEFAULT_READING,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Copy a raster or images into a chunked zarr store. Optional: commands read files too."""
    from qfl_dask.io.images.opening import open_images, write_images
    from qfl_dask.io.outputs.staging import staged
    from qfl_dask.io.rasters.opening import is_raster, write_raster_store

    if len(sources) == 1 and is_raster(Path(sources[0])):
        cube = reading.open(sources[0])
        with staged(output, "cube", overwrite) as target, computing.session():
            write_raster_store(cube, "cube", target, "Ingesting")
        print("Wrote {}: {} band(s) of {:,}×{:,} pixels.".format(output, *cube.shape))
        return
    with staged(output, "images", overwrite) as target:
        images = open_images(sources)
        with computing.session():
            write_images(images, target)
    print(f"Wrote {output}: {len(images):,} images.")


@app.command
def predict(
    model: Annotated[Path, Parameter(help="What `scenes train` or `pixels train` wrote.")],
    inputs: Annotated[list[str], Parameter(help="Images or their store; or one raster.")],
    /,
    *,
    output: Output,
    overwrite: Overwrite = False,
    reading: Reading = DEFAULT_READING,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Label images into OUTPUT.csv, or map a raster into OUTPUT.tif or OUTPUT.zarr."""
    from qfl_dask.io.outputs.staging import require_apart
    from qfl_dask.io.stores import read_record

    require_apart(output, inputs)
    if read_record(model, "scene model", "pixel model")["kind"] == "scene model":
        scenes.predict(model, inputs, output, overwrite, computing)
    elif len(inputs) == 1:
        pixels.predict(model, reading.open(inputs[0]), output, overwrite, computing)
    else:
        raise InputError(f"A pixel model maps one raster at a time, not {len(inputs)}.")


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Dask is the parallelism
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    collect_garbage_rarely()
    try:
        app(sys.argv[1:])
    except (InputError, OSError) as error:
        sys.exit(f"qfl: {error}")
