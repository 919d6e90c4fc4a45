"""Finished maps of amounts against independent labels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, few
from qfl_dask.evaluation.metrics import spread
from qfl_dask.features.cube import Cube, gather
from qfl_dask.features.validity import valid_pixels
from qfl_dask.io.classes import spelling_key
from qfl_dask.io.labels.amount_layers import amounts_of
from qfl_dask.io.labels.layers import QUANTITIES
from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.kernels import Array
from qfl_dask.maps.class_maps import quantities_of
from qfl_dask.pixels.label_sample import SAMPLE_SIZE, LabelSampler
from qfl_dask.pixels.measured import worded_for_amounts
from qfl_dask.pixels.targets import Amounts

_BLANK = "pixel(s) where the map has no amount"


class AmountAssessment(NamedTuple):
    figures: dict[str, Any]  # as JSON
    truth: Array  # (pixels, quantities)
    estimates: Array


def _bands_for(names: Sequence[str], mapped: xr.DataArray) -> Array:
    """The map's band for each quantity of the labels. A lone one needs no name."""
    if len(names) == len(mapped) == 1:
        return np.array([0])
    theirs = quantities_of(mapped) or [str(band + 1) for band in range(len(mapped))]
    bands = {spelling_key(name): band for band, name in enumerate(theirs)}
    if not bands.keys() >= set(map(spelling_key, names)):
        raise InputError(
            f"{mapped.encoding['source']} has the amounts {few(theirs)}, but the labels have "
            f"{few(names)}. Give them the map's names, or choose among them with `field`."
        )
    return np.array([bands[spelling_key(name)] for name in names])


def _measures(truth: Array, estimates: Array) -> dict[str, Any]:
    return {name: spread(np.array([x])) for name, x in Amounts.measures(truth, estimates).items()}


def assess_amounts(examples: Sequence[tuple[xr.DataArray, xr.DataArray]]) -> AmountAssessment:
    """The errors of maps of amounts, each with its layer of labels: pooled, and by quantity."""
    layers = [layer for _, layer in examples]
    names = layers[0].attrs[QUANTITIES]
    every, left_out = LabelSampler(layers, 0, SAMPLE_SIZE, False).draw()
    truths, answers = [], []
    for (mapped, layer), pixels in zip(examples, every, strict=True):
        if len(pixels.y):
            cubes = Cube.of(amounts_of(layer)), Cube.of(mapped, _bands_for(names, mapped))
            wanted = [(cube, [cube.spectra], pixels.y, pixels.x) for cube in cubes]
            labels, values = gather(wanted, "Reading amounts")
            has_data = valid_pixels(values.T, nodata_of(mapped))
            left_out[_BLANK] += int(np.sum(~has_data))
            truths.append(labels[has_data])
            answers.append(values[has_data])
    if not sum(map(len, truths)):
        source = examples[0][0].encoding["source"]
        raise InputError(f"{layers[0].encoding['source']} has no label where {source} has data.")
    truth, estimates = np.vstack(truths, dtype=float), np.vstack(answers, dtype=float)
    figures = _measures(truth, estimates) | {
        "quantities": {x: _measures(truth[:, [i]], estimates[:, [i]]) for i, x in enumerate(names)},
        "n_labelled": len(truth),
        "left_out": worded_for_amounts(+left_out),
    }
    return AmountAssessment(figures, truth, estimates)
