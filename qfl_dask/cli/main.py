"""The entry point, and the commands that serve every method."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from qfl_dask import __version__
from qfl_dask.cli import scenes
from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import JsonFile, Output, Overwrite, json_output
from qfl_dask.errors import InputError

app = App(
    name="qfl",
    help="Labels and maps from remote-sensing imagery, from few examples.",
    version=__version__,
    default_parameter=Parameter(negative=()),
    result_action="return_none",
)
app.command(scenes.app)


@app.command
def info(
    path: Annotated[str, Parameter(help="A folder, glob, file, store or model.")],
    /,
    *,
    json_file: JsonFile = None,
    overwrite: Overwrite = False,
) -> None:
    """Show what qfl sees in images, a store or a model."""
    from qfl_dask.reports.contents import contents

    with json_output(json_file, overwrite) as save:
        found = contents(path)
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
    sources: scenes.Images,
    /,
    *,
    output: Output,
    overwrite: Overwrite = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Copy images into a chunked zarr store. Optional: every command reads files too."""
    from qfl_dask.io.images import open_images, write_images
    from qfl_dask.io.outputs import staged

    with staged(output, "images", overwrite) as target:
        images = open_images(sources)
        with computing.session():
            write_images(images, target)
    print(f"Wrote {output}: {len(images):,} images.")


@app.command
def predict(
    model: Annotated[Path, Parameter(help="What `qfl scenes train` wrote.")],
    inputs: Annotated[list[str], Parameter(help="Folders, globs or files; or a store.")],
    /,
    *,
    output: Output,
    overwrite: Overwrite = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Label images, and write the file, label and confidence of each to a CSV file."""
    from qfl_dask.io.outputs import staged
    from qfl_dask.scenes.descriptors import as_scenes
    from qfl_dask.scenes.model import SceneModel, write_predictions

    if output.suffix.lower() != ".csv":
        raise InputError(f"{output} must end in .csv: the labels of images are a table.")
    trained, images = SceneModel.read(model), as_scenes(inputs)
    with staged(output, None, overwrite) as target, computing.session():
        write_predictions(trained.classify(images), target)
    print(f"Wrote {output}: {len(images):,} images.")


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Dask is the parallelism
    try:
        app(sys.argv[1:])
    except (InputError, OSError) as error:
        sys.exit(f"qfl: {error}")
