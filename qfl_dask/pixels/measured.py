"""The training set of a regressor: labelled pixels, with their amounts."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from qfl_dask.errors import InputError
from qfl_dask.features.cube import Cube, gather
from qfl_dask.io.labels.amount_layers import amounts_of
from qfl_dask.io.labels.layers import NOT_CLASSES_HINT, OF_CLASSES, QUANTITIES
from qfl_dask.kernels import Array
from qfl_dask.kernels.regions import regions_of
from qfl_dask.pixels.labelled import Examples, LabelledPixels, TrainingSet, read_training_set

_SAMPLE_SIZE = 20_000  # pixels, of more. An estimator has little use for as many
_FEWEST_PLACES = 5
_LARGEST_UNIT, _UNITS_A_SIDE = 20, 6
# What files often hold in place of an amount, without declaring it.
_MARKERS = -99, -999, -9999, -99999, -32767, -32768, 255, 9999, 32767, 65535
_WORDING = {
    "two classes claim": "two amounts claim",
    "without a class": "without an amount",
    " of their class": "",
    "another class": "another shape",
}


@dataclass(frozen=True)
class MeasuredPixels(LabelledPixels):
    """Labelled pixels whose labels are amounts. They are all of one class."""

    amounts: Array  # (pixels, quantities)

    @property
    def truth(self) -> Array:
        return self.amounts[:, 0] if self.amounts.shape[1] == 1 else self.amounts

    @cached_property
    def regions(self) -> Array:
        """A number for each polygon or point, and for each patch of a raster's labels."""
        return regions_of(self.positions // self.spacing[:, None], self.shapes, self.shapes)

    @cached_property
    def units(self) -> Array:
        """Like `regions`, but a patch of a raster is cut into squares, to be held out in turn."""
        side = int(np.clip(np.sqrt(len(self)) / _UNITS_A_SIDE, 1, _LARGEST_UNIT))
        widest = max(np.ptp(self.positions, axis=0).max() // _UNITS_A_SIDE, 1)
        sides = np.minimum(side * self.spacing, widest)
        squares = self.positions // sides[:, None] * (self.shapes == 0)[:, None]
        return np.unique(np.column_stack([self.regions, squares]), axis=0, return_inverse=True)[1]


def worded_for_amounts(left_out: dict[str, int]) -> dict[str, int]:
    """Counts of labels by cause, with no mention of classes."""
    for old, new in _WORDING.items():
        left_out = {cause.replace(old, new): count for cause, count in left_out.items()}
    return left_out


def _stray_marker(amounts: Array) -> float | None:
    """The lowest or highest amount, if it is a usual marker of nodata and far from the rest."""
    for extreme in amounts.min(), amounts.max():
        rest = amounts[amounts != extreme]
        is_far = np.abs(rest - extreme).min() > np.ptp(rest) > 0
        is_lone_sign = extreme < 0 <= np.quantile(rest, 0.25)
        if abs(extreme) > 1e30 or (extreme in _MARKERS and (is_far or is_lone_sign)):
            return float(extreme)
    return None


def _require_learnable(pixels: MeasuredPixels, source: str, are_of_classes: bool) -> None:
    amounts = pixels.amounts
    if (count := pixels.units.max() + 1) < _FEWEST_PLACES:
        raise InputError(
            f"{source} gives amounts at {count} place(s) with data. Training and testing an "
            f"interval needs at least {_FEWEST_PLACES}."
        )
    if are_of_classes and np.all(amounts.max(axis=1) == 1):
        raise InputError(
            f"{source} holds classes, and no pixel is a mixture of them. Fractions need two "
            f"classes or more that meet, drawn finer than the pixels. {NOT_CLASSES_HINT}"
        )
    if not np.ptp(amounts, axis=0).any():
        raise InputError(f"{source} holds {amounts[0, 0]:g} at every label. Amounts must vary.")
    if (marker := _stray_marker(amounts)) is not None:
        raise InputError(
            f"{source} holds {marker:g}, far from its other amounts. If that marks unknown ones, "
            f"give `unlabelled={marker:.17g}`."
        )


def read_measured_set(examples: Examples, seed: int, sample_weight: Any = None) -> TrainingSet:
    """As `read_training_set`, for layers of amounts. Its pixels are `MeasuredPixels`."""
    training = read_training_set(examples, seed, _SAMPLE_SIZE, False, sample_weight)
    pixels, layers, wanted = training.pixels, [layer for _, layer in examples], []
    for number in np.unique(pixels.raster).tolist():
        cube, own = Cube.of(amounts_of(layers[number])), pixels.raster == number
        wanted.append((cube, [cube.spectra], pixels.y[own], pixels.x[own]))
    columns = {column.name: getattr(pixels, column.name) for column in fields(pixels)}
    measured = MeasuredPixels(**columns, amounts=np.vstack(gather(wanted, "Reading amounts")))
    _require_learnable(measured, layers[0].encoding["source"], OF_CLASSES in layers[0].attrs)
    names = dict(enumerate(layers[0].attrs[QUANTITIES]))
    return replace(training, pixels=measured, names=names)
