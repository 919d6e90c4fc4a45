"""Both methods on the Indian Pines scene."""

import json
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import xarray as xr

from qfl_dask.errors import AlreadyFinished
from qfl_dask.evaluation.metrics import confusion_matrix, summarise
from qfl_dask.evaluation.pixels import nearest_by_position
from qfl_dask.evaluation.splits import draw_per_class
from qfl_dask.features.quaternion.extractors import QuaternionFeatures
from qfl_dask.io.outputs.geotiff import tiff_receipt
from qfl_dask.io.outputs.maps import Origin, write_map_from
from qfl_dask.io.outputs.receipts import facts_of
from qfl_dask.io.outputs.staging import Output, staged
from qfl_dask.io.samples import CLASS_NAMES, false_colour, indian_pines
from qfl_dask.io.stores import reading
from qfl_dask.kernels import Array
from qfl_dask.locations import PathLike
from qfl_dask.pixels.classifier import PixelClassifier
from qfl_dask.reports import accuracy, pictures
from qfl_dask.reports.plates import confusion_plate
from qfl_dask.reports.report import Plate, Plates, Report, as_json
from qfl_dask.version import __version__

_TITLE = "Indian Pines"
PER_CLASS = 10
FILES = ("map.tif", "map.png", "filters.png", "accuracy.json", "report.html")


def _map_and_report() -> tuple[xr.DataArray, Report]:
    cube, truth = map(np.load, indian_pines())
    classes, targets = np.unique(truth[truth > 0], return_inverse=True)
    training = draw_per_class(targets, PER_CLASS, np.random.default_rng(0))
    labels = np.zeros_like(truth)
    labels[truth > 0] = classes[targets] * training
    mapped = PixelClassifier().fit(cube, labels).classify(cube)[["map", "confidence"]].compute()
    mapped["map"].attrs["class_names"] = CLASS_NAMES

    def score(answers: Array) -> dict[str, object]:
        counts = confusion_matrix(targets[~training], answers, len(classes))
        return summarise([counts], np.array(list(CLASS_NAMES.values())))

    result = score(np.searchsorted(classes, mapped["map"].values[truth > 0][~training]))
    by_position = score(nearest_by_position(np.argwhere(truth), targets, training, ~training))
    result["position_only"] = by_position["overall_accuracy"]
    result["baselines"] = {"position only": {"overall_accuracy": result["position_only"]}}

    def draw() -> Plates:
        view = false_colour(cube)
        features = QuaternionFeatures(n_words=100).fit(view[None])
        yield "Map", Plate(pictures.maps(mapped, view, truth), "White ground has no label.")
        yield "Confidence", Plate(pictures.confidence(mapped), "The winning class's probability.")
        yield confusion_plate(result)
        yield "Filters", Plate(pictures.filters(features), "Learned from the imagery alone.")

    about = (
        f"Mapped from {PER_CLASS} labelled pixels a class, and tested on the others, which lie in "
        "the same fields. The scene is by Baumgardner, Biehl and Landgrebe, Purdue University."
    )
    parts = [about, *accuracy.accuracy_parts(result)]
    return mapped["map"], Report(_TITLE, result, parts, draw, accuracy.headline(result))


def run_demo(path: PathLike = "qfl-demo", *, overwrite: bool = False) -> Report:
    """Map Indian Pines from ten labels a class, and write the map and a report into a folder.

    If they are there already, nothing is run. The result then says so, and has only the figures.
    """
    folder = Path(str(path)).expanduser()
    facts = facts_of(demo=__version__)
    is_there = all((folder / name).exists() for name in FILES)
    if is_there and not overwrite and tiff_receipt(folder / FILES[0]) == facts:
        with reading(file := folder / "accuracy.json"):
            saved = json.loads(file.read_text())
        return Report(_TITLE, saved, [str(AlreadyFinished(folder))], lambda: iter(()))
    with ExitStack() as stack:
        tiff, maps, filters, figures, page = (
            stack.enter_context(staged(folder / name, None, overwrite)) for name in FILES
        )
        mapped, report = _map_and_report()
        write_map_from(mapped, Output(tiff), 3, Origin(facts))
        figures.write_text(as_json(report.figures))
        page.write_text(report.page(), "utf-8")
        for png, title in (maps, "Map"), (filters, "Filters"):
            png.write_bytes(report.plates[title].picture.rendered("png"))
    return report
