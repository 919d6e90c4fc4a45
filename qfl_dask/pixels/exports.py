"""A model's features for other tools: a whole raster's as a store, or the labels' as a table."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from qfl_dask.errors import AlreadyFinished, InputError
from qfl_dask.features.cube import Cube, gather
from qfl_dask.io.labels.opening import Rasters, as_examples
from qfl_dask.io.outputs.staging import Output
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.locations import suffix_of
from qfl_dask.pixels.label_sample import read_all_labels
from qfl_dask.pixels.labelled import Examples

Transform = Callable[[xr.DataArray], xr.DataArray]


def labelled_features(transform: Transform, examples: Examples) -> pd.DataFrame:
    """The columns `raster`, `row`, `col`, any `x` and `y`, `class`, and then the features."""
    tables = []
    for raster, labels in examples:
        pixels, _ = read_all_labels(labels)
        if not len(pixels.y):
            continue
        features, names = transform(raster), labels.attrs.get("class_names", {})
        cube = Cube.of(features)
        [values] = gather([(cube, [cube.spectra], pixels.y, pixels.x)], "Computing features")
        columns: dict[str, Any] = {"raster": raster.encoding["source"]}
        columns |= {"row": pixels.y, "col": pixels.x}
        if grid := Grid.of(raster):
            columns["x"], columns["y"] = grid.transform @ (pixels.x + 0.5, pixels.y + 0.5)
        columns["class"] = [names.get(number, number) for number in pixels.classes.tolist()]
        parts = pd.DataFrame(columns), pd.DataFrame(values, columns=features["feature"].values)
        tables.append(pd.concat(parts, axis=1)[np.isfinite(values).all(axis=1)])
    if not sum(map(len, tables)):
        raise InputError(f"{examples[0][1].encoding['source']} has no label where there is data.")
    return pd.concat(tables, ignore_index=True)


def write_features(
    transform: Transform, model: str, cube: Rasters, labels: Any, output: Output
) -> bool:
    raise NotImplementedError(AlreadyFinished, as_examples, suffix_of)
