"""Training a scene model's parts: its encoder from `features`, and its head from `classifier`."""

import copy
from functools import partial
from typing import Any

from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from qfl_dask.errors import InputError
from qfl_dask.estimators.linear_head import LinearHead
from qfl_dask.estimators.linear_svm import LinearSVM
from qfl_dask.estimators.ridge_training import MOST_SELF_TRAINED
from qfl_dask.estimators.self_training_ridge import SelfTrainingRidge
from qfl_dask.estimators.table_classifier import TableClassifier
from qfl_dask.estimators.tag_heads import train_kind_head, train_tag_head
from qfl_dask.features.quaternion.codebook import Encoder
from qfl_dask.features.quaternion.extractors import QuaternionExtractor
from qfl_dask.jobs.runner import persist_array
from qfl_dask.scenes.descriptors import Descriptors, ImageRows, describe
from qfl_dask.scenes.labels import Labelled
from qfl_dask.scenes.parts import (
    ForeignHead,
    Head,
    fit_foreign_encoder,
    train_foreign_head,
    usual_kernel,
)
from qfl_dask.scenes.tagging import Tagger, Trainer
from qfl_dask.scenes.unlabelled import describe_readable, unlabelled_sample

_WIDEST_EMBEDDING = 2048  # features. Landmarks of longer descriptors would make a model large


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


def reseeded(part: Any, old: int, new: int) -> Any:
    """A copy with the new seed, if the part is an unfitted one of qfl's that has the old seed."""
    is_ours = isinstance(part, QuaternionExtractor | TableClassifier)
    if is_ours and part.random_state == old and not hasattr(part, "codebook_"):
        return clone(part).set_params(random_state=new)
    return part


def fitted_encoder(
    features: Any, images: ImageRows, labelled: Labelled | None, device: str, seed: int
) -> Encoder:
    """Fit a copy of `features`, unless it is fitted. Only a foreign one sees the classes."""
    if isinstance(features, QuaternionExtractor):
        if is_fitted(features):
            return features.codebook_.on(device)
        if not isinstance(images, Descriptors):
            unfitted = clone(features).set_params(device=device)
            return unfitted.fit(images).codebook_  # type: ignore[no-any-return]
        if images.codebook:
            return images.codebook
        raise InputError(
            f"{images.source} is encoded already. As `features`, pass the fitted features that "
            "made it, or nothing."
        )
    if not hasattr(features, "transform"):
        raise InputError(f"`features` needs a method `transform`, which {features!r:.60} lacks.")
    if isinstance(images, Descriptors):
        raise InputError(
            f"{images.source} is encoded already, and `features` is for images. To transform "
            "embeddings, give a Pipeline as `classifier`."
        )
    sample, labels = images, None
    if labelled and labelled.are_classes:
        sample, labels = images.take(labelled.rows), labelled.classes[labelled.targets]
    return fit_foreign_encoder(copy.deepcopy(features), sample, labels, seed, is_fitted(features))


def trainer_of(
    given: Any, cost: float | None, encoder: Encoder | None, labelled: Labelled | None
) -> Trainer:
    """What trains a copy of a classifier on this encoder's rows. It checks the parameters."""
    classifier, n_statistics = clone(given, safe=False), encoder.n_statistics if encoder else 0
    if not hasattr(classifier, "fit") or not hasattr(classifier, "predict"):
        raise InputError(
            f"`classifier` needs `fit` and `predict`, and {classifier!r:.60} lacks one."
        )
    if cost is not None:
        if not hasattr(classifier, "C"):
            raise InputError(f"A {type(classifier).__name__} has no `C`. Leave that out.")
        classifier.C = cost
    if labelled and not labelled.are_classes:
        if type(classifier) is not SelfTrainingRidge:
            what = "several tags an image" if labelled.are_tags else "a single class"
            raise InputError(
                f"The labels have {what}, which only the default classifier can learn, and not a "
                f"{type(classifier).__name__}. Leave out `preset` or `classifier`."
            )
        train = train_tag_head if labelled.are_tags else train_kind_head
        return Trainer(classifier.trainer(train), True, n_statistics)
    if type(classifier) is SelfTrainingRidge:
        if not encoder or not (encoder.is_histogram or encoder.n_features > _WIDEST_EMBEDDING):
            return Trainer(classifier.trainer(), True, n_statistics)
        classifier = LinearSVM(None, **classifier.get_params())
    if type(classifier) is LinearSVM:
        kernel = usual_kernel(encoder) if encoder else "linear"
        return Trainer(classifier.trainer(kernel), False, n_statistics)
    return Trainer(partial(train_foreign_head, classifier), False, n_statistics)


def trained_tagger(
    train: Trainer, images: ImageRows, labelled: Labelled, encoder: Encoder, seed: int
) -> Tagger:
    """Train on the labelled images, and on a sample of the others if the classifier can use it."""
    table = describe(images.take(labelled.rows), encoder).data
    if encoder.n_statistics and not isinstance(images, Descriptors):
        table = persist_array(table, "Encoding")  # novelty reads it too
    unlabelled = None
    if train.is_self_training and (len(table) <= MOST_SELF_TRAINED or labelled.is_one_kind):
        rows = unlabelled_sample(len(images), labelled.rows, seed)
        unlabelled = describe_readable(images, encoder, rows).table
    return train(table, labelled.targets, labelled.classes, unlabelled)


def estimator_of(head: Head, n_features: int) -> Any:
    """The fitted scikit-learn classifier that a trained head stands for."""
    if isinstance(head, ForeignHead):
        return head.estimator
    estimator: Any = SelfTrainingRidge(C=head.cost)
    if isinstance(head, LinearHead):
        estimator = LinearSVM(head.kernel, C=head.cost)  # type: ignore[arg-type]
    estimator.head_, estimator.n_features_in_ = head, n_features
    return estimator
