"""Measuring accuracy from Python."""

from collections.abc import Sequence
from typing import Literal

import numpy.typing as npt

from qfl_dask.evaluation.splits import Protocol
from qfl_dask.io.images.opening import Images
from qfl_dask.io.labels.opening import as_examples
from qfl_dask.io.locations import PathLike
from qfl_dask.io.rasters.opening import Raster
from qfl_dask.pixels.estimators import PixelClassifier
from qfl_dask.reports.evaluations import assessment_report, pixel_report, scene_report
from qfl_dask.reports.report import Report
from qfl_dask.scenes.descriptors import as_scenes
from qfl_dask.scenes.estimators import SceneClassifier


def evaluate_scenes(
    images: Images,
    labels: "npt.ArrayLike | PathLike | None" = None,
    *,
    model: SceneClassifier | None = None,
    train_fraction: float = 0.8,
    repeats: int = 5,
) -> Report:
    """As `qfl scenes evaluate`. `model` gives the settings, and is not changed."""
    recipe = (model or SceneClassifier()).recipe()
    return scene_report(as_scenes(images), recipe, train_fraction, repeats, labels)


def evaluate_pixels(
    cube: "Raster | Sequence[Raster]",
    labels: "Raster | Sequence[Raster]",
    *,
    model: PixelClassifier | None = None,
    split: Literal["random", "spatial"] | None = None,
    per_class: int | None = None,
    repeats: int | None = None,
    block_size: int | None = None,
    buffer: int | None = None,
) -> Report:
    """As `qfl pixels evaluate`. `model` gives the settings, and is not changed."""
    protocol = Protocol(split, per_class, repeats, block_size, buffer)
    return pixel_report(as_examples(cube, labels), (model or PixelClassifier()).recipe(), protocol)


def assess(classes: Raster, labels: Raster, *, probability_sample: bool = False) -> Report:
    """As `qfl assess`: a finished map against labels that did not train it."""
    [(mapped, opened)] = as_examples(classes, labels)
    return assessment_report(mapped, opened, probability_sample)
