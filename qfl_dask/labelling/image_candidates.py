"""A bounded sample of an archive's unlabelled images, and what a model makes of them."""

from typing import Any, NamedTuple

import numpy as np

from qfl_dask.errors import InputError
from qfl_dask.io.classes import NO_CLASS
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.calibration import softmax
from qfl_dask.kernels.neighbours import squared_distances_to
from qfl_dask.kernels.strata import balanced_sample
from qfl_dask.labelling.selection import MOST_SUGGESTIONS, Candidates
from qfl_dask.scenes.classifier import SceneClassifier
from qfl_dask.scenes.descriptors import Descriptors, ImageRows
from qfl_dask.scenes.unlabelled import describe_readable

_STORED, _TO_ENCODE = 10_000, 3000  # candidates
_MOST_VALUES, _LABELLED = 1 << 25, 2000
_RIDGE, _INVERSE_TEMPERATURE = 0.1, 10


class ImageSample(NamedTuple):
    rows: Array  # in the archive
    candidates: Candidates
    classes: list[Any]  # of the candidates' probabilities
    problems: list[str]  # for each image that was drawn and could not be read


@one_blas_thread
def _from_labels_alone(features: Array, known: Array, targets: Array) -> Array:
    """(rows, classes) probabilities, by kernel ridge regression on the `known` rows.

    A self-trained model is sure of whole groups of images that it has only guessed at. Its own
    probabilities would never ask about those.
    """
    truth = np.eye(targets.max() + 1)[targets]
    likeness = np.exp(-squared_distances_to(known, known)) + _RIDGE * np.eye(len(known))
    duals = np.linalg.solve(likeness, truth - truth.mean(axis=0))
    scores = np.exp(-squared_distances_to(features, known)) @ duals
    return softmax(_INVERSE_TEMPERATURE * scores, 1)


def _draw(images: ImageRows, is_taken: Array, n_features: int, seed: list[int]) -> Array:
    is_stored = isinstance(images, Descriptors)
    size = np.clip(
        _MOST_VALUES // n_features, MOST_SUGGESTIONS, _STORED if is_stored else _TO_ENCODE
    )
    return np.random.default_rng(seed).permutation(np.flatnonzero(~is_taken))[:size]


def image_candidates(
    model: SceneClassifier, images: ImageRows, labels: Array, passed_over: Array, seed: list[int]
) -> ImageSample:
    """Some images whose `labels` are NO_CLASS, and that are not `passed_over`, as candidates."""
    is_labelled = labels != NO_CLASS
    wanted = _draw(images, is_labelled | passed_over, model.encoder_.n_features, seed)
    if len(wanted) and len(labelled := np.flatnonzero(is_labelled)):
        targets = np.unique(labels[labelled], return_inverse=True)[1]
        some = balanced_sample(targets, _LABELLED, np.random.default_rng(seed))
        wanted = np.append(wanted, labelled[some])
    rows, table, problems = describe_readable(images, model.encoder_, np.sort(wanted))
    if is_labelled[rows].all():
        raise InputError(
            f"Every readable image of {images.source} has a label. If its folders are not the "
            "labels that the model was trained on, name those with `labels`."
        )
    is_known = is_labelled[rows]
    free = table[~is_known]
    usual_distance = np.sqrt(2 * table.var(axis=0).sum()) or 1
    scaled = (table - table.mean(axis=0)) / usual_distance
    features, known = scaled[~is_known], scaled[is_known]

    classes, targets = np.unique(labels[rows[is_known]], return_inverse=True)
    has_every_class = set(map(str, model.classes_)) <= set(map(str, classes))
    if has_every_class and getattr(model.head_, "n_unlabelled", 0) > 0:
        probabilities = _from_labels_alone(features, known, targets)
    else:
        classes, probabilities = model.classes_, model.predict_proba(free).values
    novelty = np.ones(len(free))
    if model.novelty_:
        novelty = model.novelty_.measure(free)
    elif len(known):
        novelty = np.sqrt(squared_distances_to(features, known).min(axis=1))
    candidates = Candidates(probabilities, features, novelty)
    return ImageSample(rows[~is_known], candidates, classes.tolist(), problems)
