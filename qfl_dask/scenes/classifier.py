"""Scene classification as a scikit-learn estimator: features, then a classifier."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy.typing as npt
from dask.base import tokenize
from sklearn.base import clone

from qfl_dask.choices import PresetName
from qfl_dask.errors import MAX_SEED, require_integer
from qfl_dask.estimators.linear_head import LinearHead
from qfl_dask.estimators.ridge_head import RidgeHead
from qfl_dask.features.quaternion.codebook import Encoder
from qfl_dask.features.quaternion.extractors import QuaternionExtractor
from qfl_dask.features.quaternion.stores import training_facts
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.images.opening import Images
from qfl_dask.io.model_store import read_model
from qfl_dask.io.outputs.models import write_once
from qfl_dask.io.outputs.staging import Output
from qfl_dask.io.stores import reading
from qfl_dask.kernels import Array
from qfl_dask.kernels.devices import Device
from qfl_dask.locations import Location, PathLike, as_paths
from qfl_dask.presets import preset
from qfl_dask.scenes.descriptors import Descriptors, ImageRows, as_image_rows, labels_of
from qfl_dask.scenes.labels import Labelled, find_labelled
from qfl_dask.scenes.model import SceneModel
from qfl_dask.scenes.parts import encoder_from
from qfl_dask.scenes.tagging import Tagger, Trainer
from qfl_dask.scenes.training import (
    fitted_encoder,
    is_fitted,
    reseeded,
    trained_tagger,
    trainer_of,
)


class SceneClassifier(SceneModel):
    """Label images: a row of features for each, and a classifier of those rows.

    Wherever it takes images, it also takes their descriptors or anyone's embeddings: an
    (image, feature) array, or the path of a zarr store of one.

    Parameters
    ----------
    features : a `QuaternionMoments`, which is the default, a `QuaternionFeatures`, or any
        transformer of NumPy (image, y, x, band) batches. A fitted one is used as it is, unless it
        is qfl's and its parameters have changed. Leave it out for embeddings.
    classifier : any scikit-learn classifier. The default is a `SelfTrainingRidge`, for which a
        `LinearSVM` stands in on the paper's histograms and on rows of over 2,048 features.
    C : if given, it replaces the classifier's `C`, the cost of an error.
    random_state : the seed of evaluation, and of the parts that are left to their defaults.
        `set_params` also gives a new seed to each unfitted part of qfl's that had the old one.
    device : "cpu" or "cuda", to encode on. "auto" is that of the features.

    Attributes
    ----------
    classes_ : the class names or numbers, sorted; or the tags, in the order of their columns.
    C_ : the C of the default classifier.
    features_, classifier_ : the fitted parts. `features_` is None after a fit on embeddings.
    encoder_, head_ : the same two as the plain data that workers are sent.
    novelty_ : how unlike the labelled images an image is. None but for the default features.
    n_labelled_, n_unlabelled_ : how many of the images that `fit` was given had a label, and not.
    """

    def __init__(
        self,
        features: Any = None,
        classifier: Any = None,
        *,
        C: float | None = None,
        random_state: int = 0,
        device: Device = "auto",
    ) -> None:
        self.features = features
        self.classifier = classifier
        self.C = C
        self.random_state = random_state
        self.device = device

    @classmethod
    def from_preset(
        cls, name: PresetName = "default", random_state: int = 0, **params: Any
    ) -> Self:
        """The parts of "default" or "paper", with one seed. `params` are as for `set_params`."""
        parts = [part.set_params(random_state=random_state) for part in preset("scenes", name)]
        return cls(*parts, random_state=random_state).set_params(**params)

    def _default_parts(self) -> dict[str, Any]:
        features, classifier = preset("scenes", "default")
        return {
            "features": features.set_params(random_state=self.random_state),
            "classifier": classifier.set_params(random_state=self.random_state),
        }

    def set_params(self, **params: Any) -> Self:
        if "random_state" in params:
            seeds = self.random_state, params["random_state"]
            self.features = reseeded(self.features, *seeds)
            self.classifier = reseeded(self.classifier, *seeds)
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        """A copy to fit anew. A fitted codebook stays, as a parameter and not what `fit` learns."""
        params = {name: clone(x, safe=False) for name, x in self.get_params(deep=False).items()}
        if isinstance(self.features, QuaternionExtractor):
            params["features"] = copy.copy(self.features)
        return type(self)(**params)

    def _device(self) -> str:
        is_ours = isinstance(self.features, QuaternionExtractor)
        return self.features.device if is_ours and self.device == "auto" else self.device

    def learns_features(self, images: ImageRows) -> bool:
        """Whether `fit` would learn its features from these images, and not take them as given."""
        return not isinstance(images, Descriptors) and not is_fitted(self._part("features"))

    def fit_encoder(self, images: ImageRows, labelled: Labelled | None) -> Encoder:
        """Fit a copy of `features`, unless it is fitted. Only a foreign one sees the labels."""
        if isinstance(images, Descriptors) and self.features is None:
            return images.encoder()
        features = self._part("features")
        return fitted_encoder(features, images, labelled, self._device(), self.random_state)

    def trainer(self, encoder: Encoder | None = None, labelled: Labelled | None = None) -> Trainer:
        """What trains a copy of `classifier` on this encoder's rows. It checks the parameters."""
        require_integer("random_state", self.random_state, 0, MAX_SEED)
        return trainer_of(self._part("classifier"), self.C, encoder, labelled)

    def fit(
        self, images: Images, y: "npt.ArrayLike | PathLike | None" = None, field: str | None = None
    ) -> Self:
        """Train on images and their labels `y`, by default the images' own.

        `y` may be CSVs of file and class, with the classes in the column `field`. Empty text, None
        or NaN means no label. The codebook and the default classifier learn from those images too.
        For several tags an image, `y` is (image, tag) of yes or no, or has a set for each image.
        From a single class, the model learns to tell that from "other".
        """
        opened = as_image_rows(images)
        labelled = find_labelled(labels_of(opened, y, field), len(opened), opened.source)
        self.trainer(None, labelled)  # so that a bad parameter is refused before the long part
        encoder = self.fit_encoder(opened, labelled)
        trainer = self.trainer(encoder, labelled)
        tagger = trained_tagger(trainer, opened, labelled, encoder, self.random_state)
        self._keep(encoder, tagger)
        self._count(labelled, opened)
        return self

    def _count(self, labelled: Labelled, images: ImageRows) -> None:
        self.n_labelled_ = len(labelled.rows)
        self.n_unlabelled_ = len(images) - self.n_labelled_

    def training_facts(self, images: ImageRows, labels: Array, *settings: object) -> dict[str, int]:
        """Digests of all that training on these files depends on, to know a finished output by."""
        self.trainer()  # which checks the parameters
        features = self._part("features")
        if isinstance(features, QuaternionExtractor):
            is_given = is_fitted(features)
            features = features.codebook_.fingerprint if is_given else features.checked_params()
        own = tokenize(features, self._part("classifier")), self.C, self.random_state
        return training_facts(images, labels, self.random_state, self._device(), *own, *settings)

    @guards_inputs("path")
    def fit_to(
        self,
        images: Images,
        path: PathLike,
        y: "npt.ArrayLike | PathLike | None" = None,
        *,
        field: str | None = None,
        fold: int | None = None,
        overwrite: bool = False,
        scratch: "PathLike | None" = None,
        trusted: Sequence[str] = (),
    ) -> bool:
        """Fit, and save the model at `path`. `fold` picks one of STL-10's training folds.

        If the model is there already, from the same files, labels and parameters, load it (with
        `trusted`, as `load` does) and return False.
        """
        opened: Any = as_image_rows(images, fold)
        labels = labels_of(opened, y, field)
        labelled = find_labelled(labels, len(opened), opened.source)
        facts = self.training_facts(opened, labels, fold) if as_paths(images) else None
        output = Output.at(path, overwrite, scratch=scratch)
        if write_once(output, "scene model", facts, lambda: self.fit(opened, labels).to_data()):
            return True
        saved = self.read(output.path, trusted)
        self._keep(saved.encoder_, saved._tagger)
        self._count(labelled, opened)
        return False

    @classmethod
    def read(cls, store: Location, trusted: Sequence[str] = ()) -> Self:
        """The model that `save` wrote. Its parameters are unfitted copies of its parts."""
        data, model = read_model(store, "scene model"), cls()
        with reading(store):
            encoder = encoder_from(data, trusted)
            model._keep(encoder, Tagger.from_data(data, encoder, trusted))
            model.features = clone(model.features_, safe=False)
        usual = RidgeHead if model.trainer(model.encoder_).is_self_training else LinearHead
        if not isinstance(model.head_, usual) or "kernel" in data.fields:
            model.classifier = clone(model.classifier_, safe=False)
        return model
