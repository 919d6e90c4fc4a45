"""Measuring accuracy from Python."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy.typing as npt
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.evaluation.splits import Protocol
from qfl_dask.io.images.opening import Images
from qfl_dask.io.labels.opening import as_examples, open_labels
from qfl_dask.io.locations import PathLike
from qfl_dask.io.rasters.opening import Raster, open_raster
from qfl_dask.pixels.estimators import PixelClassifier
from qfl_dask.reports.evaluations import assessment_report, pixel_report, scene_report
from qfl_dask.reports.report import Report
from qfl_dask.scenes.descriptors import as_scenes
from qfl_dask.scenes.estimators import SceneClassifier


def _recipe_of(model: Any, kind: type[SceneClassifier | PixelClassifier]) -> Any:
    if not isinstance(model := kind() if model is None else model, kind):
        raise InputError(f"model must be a {kind.__name__}, not a {type(model).__name__}.")
    return model.recipe()


def evaluate_scenes(
    images: Images,
    labels: "npt.ArrayLike | PathLike | None" = None,
    *,
    model: SceneClassifier | None = None,
    train_fraction: float = 0.8,
    repeats: int = 5,
) -> Report:
    """As `qfl scenes evaluate`. `model` gives the settings, and is not changed."""
    recipe = _recipe_of(model, SceneClassifier)
    return scene_report(as_scenes(images), recipe, train_fraction, repeats, labels)


def evaluate_pixels(
    cube: "Raster | Sequence[Raster]",
    labels: "Raster | Sequence[Raster]",
    *,
    field: str | None = None,
    model: PixelClassifier | None = None,
    split: Literal["random", "spatial"] | None = None,
    per_class: int | None = None,
    repeats: int | None = None,
    block_size: int | None = None,
    buffer: int | None = None,
) -> Report:
    """As `qfl pixels evaluate`. `model` gives the settings, and is not changed."""
    protocol = Protocol(split, per_class, repeats, block_size, buffer)
    return pixel_report(
        as_examples(cube, labels, field=field), _recipe_of(model, PixelClassifier), protocol
    )


def assess(
    classes: Raster, labels: Raster, *, field: str | None = None, probability_sample: bool = False
) -> Report:
    """As `qfl assess`: a finished map against labels that did not train it."""
    mapped = open_raster(classes["map"] if isinstance(classes, xr.Dataset) else classes)
    opened = open_labels(labels, like=mapped, field=field)
    return assessment_report(mapped, opened, probability_sample)
