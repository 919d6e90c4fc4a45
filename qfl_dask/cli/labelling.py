"""`qfl suggest`"""

from typing import Annotated

from cyclopts import Parameter

import qfl_dask as qfl
from qfl_dask.cli.arguments import Model, Seed, Trusted
from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.label_flags import DEFAULT_LABELS, LabelFlags
from qfl_dask.cli.outputs import Destination
from qfl_dask.cli.raster_flags import DEFAULT_READING, Reading
from qfl_dask.errors import counted


def suggest(
    model: Model,
    inputs: Annotated[
        list[str], Parameter(help="A raster or its tiles; or images, or their feature store.")
    ],
    /,
    *,
    destination: Destination,
    count: Annotated[int, Parameter(help="How many to pick.")] = 20,
    random_state: Seed = 0,
    trusted: Trusted = "",
    labelling: LabelFlags = DEFAULT_LABELS,
    reading: Reading = DEFAULT_READING,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Pick the pixels or images to label next.

    qfl suggest model.qfl scene.tif --labels polygons.gpkg -o next.html
    qfl suggest model.qfl features.zarr --labels known.csv -o next.html

    They are written as a .gpkg, a .csv, or an .html page to label them on.
    Give the labels so far with --labels, so that they are not picked again.
    """
    with computing.session():
        table = qfl.suggest(
            model,
            inputs if reading == DEFAULT_READING else reading.rasters(inputs),
            labels=labelling.labels,
            label_options=labelling.options,
            count=count,
            random_state=random_state,
            trusted=trusted.split(","),
            **vars(destination),
        )
    things = counted(len(table), "image" if "file" in table else "pixel")
    shortfall = " No others were found without a label." if len(table) < count else ""
    print(f"Wrote {destination.path}: {things} to label.{shortfall}")
    is_page = destination.path.lower().endswith(".html")
    step = "Open it in a browser, and save the labels" if is_page else "Fill in its column 'class'"
    print(f"{step}. Then train again, with that file as one more --labels.")
