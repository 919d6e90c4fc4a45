"""Evaluating a scene classifier into a report."""

from typing import Any

import numpy.typing as npt

from qfl_dask.errors import InputError, counted
from qfl_dask.evaluation.scenes import evaluate_splits
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.images.opening import Images
from qfl_dask.locations import PathLike, as_paths
from qfl_dask.reports.delivery import deliver
from qfl_dask.reports.drawings import Panel, Sheet
from qfl_dask.reports.plates import MISTAKES, titled, verdict
from qfl_dask.reports.report import Plate, Plates, Report
from qfl_dask.reports.tags import image_report
from qfl_dask.reports.thumbnails import image_at, short_name, thumbnails
from qfl_dask.scenes.classifier import SceneClassifier
from qfl_dask.scenes.descriptors import ImageRows, as_image_rows, labels_of


def unlabelled_parts(n_unlabelled: int, n_used: int) -> list[str]:
    """What became of the images whose labels training was not given."""
    if n_used:
        used = f"Training also used {n_used:,} unlabelled images, whose classes it was not told."
        if n_used >= n_unlabelled:
            return [used]
        cause = "It samples a few thousand, and omits any that are unreadable or unlike the labels."
        return [f"{used} {cause}"]
    sentence = f"Left out: {counted(n_unlabelled, 'image')} with no label or no features."
    return [sentence] if n_unlabelled else []


def _report(images: ImageRows, result: dict[str, Any]) -> Report:
    what = "The features were" if "method" in result["settings"] else "The codebook was"
    sizes = "{n_train:,} training and {n_test:,} test images".format(**result)
    before = f"{counted(result['repeats'], 'split')} of {sizes}. {what} {result['codebook']}."
    n_hidden = result["n_test"] if result["unlabelled_used"] else 0  # which served as unlabelled
    parts = unlabelled_parts(result["n_unlabelled"] + n_hidden, result["unlabelled_used"])
    if result["unclassified"]:
        parts.append(
            f"{result['unclassified']:.1%} of the test images are so unlike the labelled ones that "
            "predicting would leave them unclassified. Above, they keep their answers."
        )
        if strict := result.get("accuracy_as_predicted"):
            parts[-1] += f" With them as misses, the overall accuracy is {strict['mean']:.1%}."

    def draw() -> Plates:
        if mistakes := result.get("mistakes"):
            titles = [f"{verdict(x)}\n{short_name(x['file'])}" for x in mistakes]
            views = thumbnails([image_at(images, x["row"]) for x in mistakes])
            panels = list(map(Panel, titles, views))
            yield MISTAKES, Plate(Sheet(panels), "Some may be mistakes in the labels.")

    title = titled("Accuracy of image labels", images.source)
    return image_report(title, result, before, parts, draw)


@guards_inputs("json_file", "report")
def evaluate_scenes(
    images: Images,
    labels: "npt.ArrayLike | PathLike | None" = None,
    *,
    model: SceneClassifier | None = None,
    train_fraction: float = 0.8,
    per_class: int | None = None,
    repeats: int = 5,
    field: str | None = None,
    json_file: "PathLike | None" = None,
    report: "PathLike | None" = None,
    overwrite: bool = False,
) -> Report:
    """Measure accuracy on random splits of labelled images, or embeddings, into training and test.

    Parameters
    ----------
    labels, field : as `y` and `field` of `SceneClassifier.fit`.
    model : gives the parameters and the seed, and is not changed.
    train_fraction : the part of each class to train on. An image's rarest tag counts as its class.
    per_class : train on this many labels a class instead. As in tagging an archive, the other
        images then serve as unlabelled ones, and are tested.
    repeats : the number of splits. On a cluster they run side by side.
    json_file, report : also write the results as JSON, or as an HTML page. If these files are
        there from the same inputs, nothing is run, unless `overwrite` is set.
    """
    classifier = SceneClassifier() if model is None else model
    if not isinstance(classifier, SceneClassifier):
        raise InputError(f"model must be a SceneClassifier, not a {type(model).__name__}.")
    opened = as_image_rows(images)
    known, protocol = labels_of(opened, labels, field), (train_fraction, repeats, per_class)
    return deliver(
        lambda: _report(opened, evaluate_splits(opened, known, classifier, *protocol)),
        lambda: classifier.training_facts(opened, known, *protocol) if as_paths(images) else None,
        json_file,
        report,
        overwrite,
    )
