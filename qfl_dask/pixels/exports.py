"""A model's features for other tools: a whole raster's as a store, or the labels' as a table."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from qfl_dask.errors import AlreadyFinished, InputError
from qfl_dask.features.cube import Cube, gather
from qfl_dask.io.labels.amount_layers import amounts_of
from qfl_dask.io.labels.layers import QUANTITIES
from qfl_dask.io.labels.opening import Rasters
from qfl_dask.io.outputs.maps import Origin, write_feature_store
from qfl_dask.io.outputs.receipts import facts_of
from qfl_dask.io.outputs.staging import Output, Plan, writing
from qfl_dask.io.rasters.grids import Grid
from qfl_dask.io.rasters.opening import identity_of, open_stored
from qfl_dask.io.rasters.raster_lists import RasterList
from qfl_dask.io.tables import write_csv
from qfl_dask.locations import suffix_of
from qfl_dask.pixels.label_sample import read_all_labels
from qfl_dask.pixels.labelled import Examples
from qfl_dask.signatures import shown

Transform = Callable[[xr.DataArray], xr.DataArray]


def labelled_features(transform: Transform, examples: Examples) -> pd.DataFrame:
    """A row for each labelled pixel with data: its raster, its place, its label, its features."""
    tables = []
    for raster, labels in examples:
        pixels, _ = read_all_labels(labels)
        if not len(pixels.y):
            continue
        features, names = transform(raster), labels.attrs.get("class_names", {})
        cube = Cube.of(features)
        [values] = gather([(cube, [cube.spectra], pixels.y, pixels.x)], "Computing features")
        columns: dict[str, Any] = {"raster": shown(raster.encoding["source"])}
        columns |= {"row": pixels.y, "col": pixels.x}
        if grid := Grid.of(raster):
            columns["x"], columns["y"] = grid.centres(pixels.y, pixels.x)
        if QUANTITIES in labels.attrs:
            planes = Cube.of(amounts_of(labels))
            [amounts] = gather([(planes, [planes.spectra], pixels.y, pixels.x)], "Reading amounts")
            titles = [f"{x}_" if x in columns else x for x in labels.attrs[QUANTITIES]]
            columns |= dict(zip(titles, amounts.T, strict=True))
        else:
            columns["class"] = [names.get(number, number) for number in pixels.classes.tolist()]
        titles = [f"{x}_" if x in columns else x for x in features["feature"].values]
        parts = pd.DataFrame(columns), pd.DataFrame(values, columns=titles)
        tables.append(pd.concat(parts, axis=1)[np.isfinite(values).all(axis=1)])
    if not sum(map(len, tables)):
        raise InputError(f"{examples[0][1].encoding['source']} has no label where there is data.")
    return pd.concat(tables, ignore_index=True)


def write_features(
    transform: Transform,
    examples_of: Callable[..., Examples],
    model: str,
    cube: Rasters,
    labels: Any,
    output: Output,
) -> bool:
    """Write a store or a table, unless it is there already. `model` is the model's fingerprint."""
    suffix = suffix_of(output.path)
    has_labels = labels is not None or (
        isinstance(cube, RasterList) and any(raster.labels for raster in cube.files)
    )
    if suffix not in (".zarr", ".csv") or (suffix == ".zarr" and has_labels):
        raise InputError(
            f"{output.path} must end in .zarr for a whole raster, or in .csv with `labels`."
        )
    if suffix == ".csv":
        examples = examples_of(cube, labels, keeps_grids=True)
        with writing(output, Plan(None)) as job:
            table = labelled_features(transform, examples)
            write_csv(job.target, [{name: table[name].to_numpy() for name in table}])
        return True
    raster = open_stored(cube.only() if isinstance(cube, RasterList) else cube)
    origin = Origin(facts_of(input=identity_of(raster), model=model))
    try:
        write_feature_store(transform(raster), output, origin)
    except AlreadyFinished:
        return False
    return True
