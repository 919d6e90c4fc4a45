"""From a `features` parameter, qfl's own or any transformer, to a fitted encoder."""

import copy
from typing import Any

from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.codebook import Encoder
from qfl_dask.features.quaternion.extractors import QuaternionExtractor
from qfl_dask.scenes.descriptors import Descriptors, ImageRows
from qfl_dask.scenes.labels import Labelled
from qfl_dask.scenes.parts import fit_foreign_encoder


def is_fitted(features: Any) -> bool:
    """Whether a transformer has nothing left to learn under its present parameters."""
    if isinstance(features, QuaternionExtractor):
        codebook = getattr(features, "codebook_", None)
        return codebook is not None and codebook.settings == features.checked_params()
    if hasattr(features, "steps"):  # a Pipeline asks only its last step, which may be stateless
        return all(is_fitted(step) for _, step in features.steps)
    try:
        check_is_fitted(features)
    except (NotFittedError, TypeError, AttributeError):
        return not hasattr(features, "fit")
    return True


def fit_encoder(
    features: Any, scenes: ImageRows, labelled: Labelled | None, seed: int, device: str
) -> Encoder:
    """Fit a copy of `features`, unless it is fitted. Only a foreign transformer sees the labels."""
    if isinstance(features, QuaternionExtractor):
        if is_fitted(features):
            return features.codebook_.on(device)
        if not isinstance(scenes, Descriptors):
            return clone(features).set_params(device=device).fit(scenes).codebook_  # type: ignore[no-any-return]
        if scenes.codebook:
            return scenes.codebook
        raise InputError(
            f"{scenes.source} is encoded already. As `features`, pass the fitted features that "
            "made it, or nothing."
        )
    if not hasattr(features, "transform"):
        raise InputError(f"`features` needs a method `transform`, which {features!r:.60} lacks.")
    if isinstance(scenes, Descriptors):
        raise InputError(
            f"{scenes.source} is encoded already, and `features` is for images. To transform "
            "embeddings, give a Pipeline as `classifier`."
        )
    images = scenes.take(labelled.rows) if labelled else scenes
    labels = labelled.classes[labelled.targets] if labelled else None
    return fit_foreign_encoder(copy.deepcopy(features), images, labels, seed, is_fitted(features))
