"""Evaluating a scene classifier into a report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from qfl_dask.errors import InputError
from qfl_dask.evaluation.scenes import evaluate_scenes as evaluate_splits
from qfl_dask.io.images.collection import ImageCollection
from qfl_dask.io.images.opening import Images
from qfl_dask.locations import PathLike
from qfl_dask.reports import accuracy
from qfl_dask.reports.plates import MISTAKES, confusion_plate, titled, verdict
from qfl_dask.reports.report import Plate, Plates, Report
from qfl_dask.reports.views import short_name, thumbnail
from qfl_dask.scenes.classifier import SceneClassifier
from qfl_dask.scenes.descriptors import Scenes, as_scenes
from qfl_dask.scenes.model import Recipe


def scene_report(
    scenes: Scenes, recipe: Recipe, train_fraction: float, repeats: int, labels: object
) -> Report:
    result = evaluate_splits(scenes, recipe, train_fraction, repeats, labels)
    parts = [
        "{repeats} split(s) of {n_train:,} training and {n_test:,} test images. "
        "The codebook was {codebook}.".format(**result),
        *accuracy.accuracy_parts(result),
        *accuracy.unlabelled_parts(result["n_unlabelled"]),
    ]

    def view(mistake: Mapping[str, Any]) -> Any:
        if isinstance(scenes, ImageCollection):
            return thumbnail(scenes.take(np.array([mistake["row"]])))
        return thumbnail(mistake["file"])

    def draw() -> Plates:
        from qfl_dask.reports import pictures

        yield confusion_plate(result)
        if wrong := [(view(x), [*verdict(x), short_name(x["file"])]) for x in result["mistakes"]]:
            yield MISTAKES, Plate(pictures.sheet(wrong), "Some may be mistakes in the labels.")

    title = titled("Accuracy of image labels", scenes.source)
    return Report(title, result, parts, draw, accuracy.headline(result))


def _recipe_of(model: Any, kind: type[SceneClassifier]) -> Any:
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
