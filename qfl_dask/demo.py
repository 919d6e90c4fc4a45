"""Both methods on the Indian Pines scene (Baumgardner, Biehl and Landgrebe, Purdue University)."""

import importlib.util
import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from qfl_dask.errors import AlreadyFinished, InputError
from qfl_dask.evaluation.metrics import confusion_matrix, summarise
from qfl_dask.evaluation.pixels import nearest_by_position
from qfl_dask.evaluation.splits import draw_per_class
from qfl_dask.io.outputs.geotiff import tiff_receipt
from qfl_dask.io.outputs.maps import Origin, map_job
from qfl_dask.io.outputs.staging import Output, facts_of, staged
from qfl_dask.kernels import Array
from qfl_dask.pixels.estimators import PixelClassifier
from qfl_dask.scenes.estimators import QuaternionFeatures
from qfl_dask.scenes.word_codebook import WordCodebook
from qfl_dask.version import __version__

PER_CLASS = 10
FILES = ("map.tif", "map.png", "filters.png", "accuracy.json")

_FALSE_COLOUR_BANDS = [49, 26, 16]  # near infrared, red and green
_CLASS_NAMES = (
    "Alfalfa", "Corn, no till", "Corn, minimum till", "Corn", "Pasture", "Grass and trees",
    "Mowed pasture", "Hay, windrowed", "Oats", "Soybean, no till", "Soybean, minimum till",
    "Soybean, clean", "Wheat", "Woods", "Buildings and drives", "Stone and steel towers",
)  # fmt: skip


def indian_pines() -> tuple[Path, Path]:
    """The cube and its labels, which ship inside the tensorly package."""
    spec = importlib.util.find_spec("tensorly")
    if not spec or not spec.origin:
        raise InputError('The demo needs its extra. In the checkout, run: pip install ".[demo]"')
    folder = Path(spec.origin).parent / "datasets" / "data"
    return folder / "Indian_pines_corrected.npy", folder / "Indian_pines_gt.npy"


def _false_colour(cube: Array) -> Array:
    view = cube[..., _FALSE_COLOUR_BANDS]
    low, high = np.quantile(view, [0.01, 0.99], axis=(0, 1))
    return np.asarray(((view - low) / (high - low)).clip(0, 1) * 255, np.uint8)


def run_demo(folder: Path, overwrite: bool) -> dict[str, Any]:
    """Write FILES into a folder, and return the accuracy on the labels that were not used."""
    cube, truth = map(np.load, indian_pines())
    from qfl_dask.reports.pictures import filter_picture, map_picture

    facts = facts_of(demo=__version__)
    is_there = all((folder / name).exists() for name in FILES)
    if is_there and not overwrite and tiff_receipt(folder / FILES[0]) == facts:
        raise AlreadyFinished(folder)
    with ExitStack() as stack:
        tiff, maps, filters, accuracy = (
            stack.enter_context(staged(folder / name, None, overwrite)) for name in FILES
        )
        positions = np.argwhere(truth)
        classes, targets = np.unique(truth[truth > 0], return_inverse=True)
        names = dict(zip(classes.tolist(), _CLASS_NAMES, strict=True))
        training = draw_per_class(targets, PER_CLASS, np.random.default_rng(0))
        labels = np.zeros_like(truth)
        labels[truth > 0] = classes[targets] * training
        mapped = PixelClassifier().fit(cube, labels).predict(cube).compute()
        map_job(mapped.assign_attrs(class_names=names), Output(tiff), 3, Origin(facts))

        def score(answers: Array) -> dict[str, Any]:
            return summarise([confusion_matrix(targets[~training], answers, len(classes))], classes)

        result = score(np.searchsorted(classes, mapped.values[truth > 0][~training]))
        by_position = score(nearest_by_position(positions, targets, training, ~training))
        result["position_only"] = by_position["overall_accuracy"]
        accuracy.write_text(json.dumps(result, indent=2) + "\n")

        view = _false_colour(cube)
        panels = {f"Map from {PER_CLASS} labels a class": mapped.values, "Ground truth": truth}
        map_picture(view, panels, names).savefig(str(maps), format="png", dpi=120)
        features = QuaternionFeatures(n_words=100).fit(view[None])
        assert isinstance(features.codebook_, WordCodebook)
        filter_picture(features.codebook_).savefig(str(filters), format="png", dpi=120)
    return result
