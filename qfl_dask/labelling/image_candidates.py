"""A bounded sample of an archive's unlabelled images, and what a model makes of them."""

from typing import NamedTuple

import numpy as np

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.stores import encoding_work
from qfl_dask.io.outputs.archives import BULK
from qfl_dask.io.spilling import row_batches
from qfl_dask.jobs.runner import compute_blocks
from qfl_dask.kernels import Array
from qfl_dask.kernels.neighbours import squared_distances_to
from qfl_dask.kernels.strata import at_most
from qfl_dask.labelling.selection import MOST_SUGGESTIONS, Candidates
from qfl_dask.scenes.classifier import SceneClassifier
from qfl_dask.scenes.descriptors import Descriptors, ImageRows, describe, require_suitable

_STORED, _TO_ENCODE = 10_000, 3000  # candidates
_MOST_VALUES, _LABELLED = 1 << 25, 1000


class ImageSample(NamedTuple):
    rows: Array  # in the archive
    candidates: Candidates
    problems: list[str]  # for each image that was drawn and could not be read


def _described(
    model: SceneClassifier, images: ImageRows, rows: Array
) -> tuple[Array, Array, list[str]]:
    """Those of the rows that can be read, their descriptors, and what is wrong with the rest."""
    require_suitable(images, model.encoder_)
    if isinstance(images, Descriptors):
        table = describe(images.take(rows), model.encoder_).data
        return rows, np.vstack(list(row_batches(table, "Reading features"))), []
    parts = encoding_work(images.take(rows), model.encoder_).for_rows(np.arange(len(rows)))
    blocks = compute_blocks(parts.blocks, "Encoding")
    table, problems = (np.concatenate([x[name] for x in blocks]) for name in (BULK, "problem"))
    is_read = problems == ""
    return rows[is_read], table[is_read], problems[~is_read].tolist()


def image_candidates(
    model: SceneClassifier, images: ImageRows, is_labelled: Array, is_taken: Array, seed: list[int]
) -> ImageSample:
    """Some images for which `is_taken` is false, as candidates."""
    is_present = np.ones(len(images), bool)
    if isinstance(images, Descriptors) and "missing" in images.array.coords:
        is_present = ~images.array["missing"].values
    most = _STORED if isinstance(images, Descriptors) else _TO_ENCODE
    size = np.clip(_MOST_VALUES // model.encoder_.n_features, MOST_SUGGESTIONS, most)
    free = np.random.default_rng(seed).permutation(np.flatnonzero(is_present & ~is_taken))[:size]
    if not len(free):
        raise InputError(
            f"Every image of {images.source} has a label. If its folders are not the labels that "
            "the model was trained on, name those with `labels`."
        )
    labelled = at_most(_LABELLED, np.flatnonzero(is_labelled))
    rows, table, problems = _described(model, images, np.union1d(free, labelled))
    is_known = is_labelled[rows]
    if is_known.all():
        raise InputError(problems[0])
    known, table = table[is_known], table[~is_known]
    probabilities = model.predict_proba(table).values
    centre = table.mean(axis=0)
    features, novelty = table - centre, np.ones(len(table))
    if len(known):
        nearest = squared_distances_to(features, known - centre).min(axis=1)
        novelty = np.sqrt(nearest / (2 * np.vecdot(features, features).mean() or 1))
    return ImageSample(rows[~is_known], Candidates(probabilities, features, novelty), problems)
