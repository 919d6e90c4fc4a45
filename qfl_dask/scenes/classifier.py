"""Scene classification as a scikit-learn estimator: features, then a classifier."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy.typing as npt
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted

from qfl_dask.choices import PresetName
from qfl_dask.composite import Composite
from qfl_dask.errors import MAX_SEED, InputError, require_integer, require_max_novelty
from qfl_dask.estimators.image_novelty import ImageNovelty
from qfl_dask.estimators.linear_head import LinearHead
from qfl_dask.estimators.linear_svm import LinearSVM
from qfl_dask.estimators.ridge_head import MOST_SELF_TRAINED, RidgeHead
from qfl_dask.estimators.self_training_ridge import SelfTrainingRidge
from qfl_dask.features.quaternion.codebook import Codebook, Encoder
from qfl_dask.features.quaternion.extractors import QuaternionExtractor, extractor_of
from qfl_dask.features.quaternion.stores import archive_output, training_facts
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.images.opening import Images
from qfl_dask.io.model_store import ModelData, read_model
from qfl_dask.io.outputs.archives import Summary
from qfl_dask.io.outputs.models import write_once
from qfl_dask.io.outputs.staging import Output
from qfl_dask.io.rasters.opening import Raster, open_stored
from qfl_dask.io.stores import reading
from qfl_dask.jobs.blocks import Blocks, blocks_of
from qfl_dask.jobs.runner import persist_array
from qfl_dask.kernels import Array
from qfl_dask.kernels.devices import Device
from qfl_dask.locations import Location, PathLike, as_paths
from qfl_dask.presets import preset
from qfl_dask.scenes.archives import TableOptions, label_archive
from qfl_dask.scenes.descriptors import Descriptors, ImageRows, as_image_rows, describe, labels_of
from qfl_dask.scenes.labels import Labelled, find_labelled
from qfl_dask.scenes.parts import (
    ForeignHead,
    encoder_from,
    head_from,
    usual_kernel,
)
from qfl_dask.scenes.tagging import Tagger, Trainer
from qfl_dask.scenes.training import fitted_encoder, is_fitted, trainer_of
from qfl_dask.scenes.unlabelled import describe_readable, unlabelled_sample
from qfl_dask.scenes.windows import map_windows


class SceneClassifier(ClassifierMixin, Composite):  # type: ignore[misc]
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
    random_state : the seed of the parts that are left to their defaults, and of evaluation.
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
        table = describe(opened.take(labelled.rows), encoder).data
        if encoder.n_statistics and not isinstance(opened, Descriptors):
            table = persist_array(table, "Encoding")  # novelty reads it too
        train, unlabelled = self.trainer(encoder, labelled), None
        if train.is_self_training and (len(table) <= MOST_SELF_TRAINED or labelled.is_one_kind):
            rows = unlabelled_sample(len(opened), labelled.rows, self.random_state)
            unlabelled = describe_readable(opened, encoder, rows).table
        tagger = train(table, labelled.targets, labelled.classes, unlabelled)
        self.encoder_, self.head_, self.novelty_ = encoder, tagger.head, tagger.novelty
        self.n_labelled_, self.n_unlabelled_ = len(table), len(opened) - len(table)
        return self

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
        n_labelled = len(find_labelled(labels, len(opened), opened.source).rows)
        facts = self.training_facts(opened, labels, fold) if as_paths(images) else None
        output = Output.at(path, overwrite, scratch=scratch)
        if write_once(output, "scene model", facts, lambda: self.fit(opened, labels).to_data()):
            return True
        saved = self.read(output.path, trusted)
        self.encoder_, self.head_, self.novelty_ = saved.encoder_, saved.head_, saved.novelty_
        self.n_labelled_, self.n_unlabelled_ = n_labelled, len(opened) - n_labelled
        return False

    @property
    def classes_(self) -> Array:
        return self.head_.classes

    @property
    def C_(self) -> Any:
        return self.classifier_.C_

    @property
    def features_(self) -> Any:
        if isinstance(self.encoder_, Codebook):
            return extractor_of(self.encoder_)
        return getattr(self.encoder_, "transformer", None)

    @property
    def classifier_(self) -> Any:
        if isinstance(self.head_, ForeignHead):
            return self.head_.estimator
        own: Any = SelfTrainingRidge(C=self.head_.cost)
        if isinstance(self.head_, LinearHead):
            own = LinearSVM(self.head_.kernel, C=self.head_.cost)  # type: ignore[arg-type]
        own.head_, own.n_features_in_ = self.head_, self.encoder_.n_features
        return own

    @property
    def _tagger(self) -> Tagger:
        return Tagger(self.head_, self.novelty_)

    def require_novelty(self) -> None:
        """Refuse a model that cannot say how novel an image is."""
        if not self.novelty_:
            raise InputError(
                "This model has no `novelty`. Train it again, on the default features."
            )

    def _encoder(self) -> Encoder:
        check_is_fitted(self)
        return self.encoder_.on(self._device())

    def _per_image(self, images: Images, method: str, width: int) -> xr.DataArray:
        """Lazy (image, class): what a method of `Tagger` gives, with the images' coordinates."""
        encoder = self._encoder()
        descriptors, tagger = describe(as_image_rows(images), encoder), self._tagger.as_constant()
        table, function = blocks_of(descriptors.data), getattr(Tagger, method)

        def task(*index: int) -> Task:
            return Task(None, function, tagger.ref(), table.task_for(*index))

        name = f"{method}-{tokenize(table.name, tagger.name)}"
        blocks = Blocks(name, table.shape, task, [descriptors.data, tagger])
        data = blocks.as_array((descriptors.data.chunks[0], [width]), float)
        coords = {name: x for name, x in descriptors.coords.items() if x.dims == ("image",)}
        return xr.DataArray(data, coords, ("image", "class"), method)

    def _per_class(self, images: Images, method: str) -> xr.DataArray:
        check_is_fitted(self)
        found = self._per_image(images, method, len(self.classes_))
        return found.assign_coords({"class": self.classes_})

    def predict_proba(self, images: Images) -> xr.DataArray:
        """Lazy (image, class) probabilities. The default classifier's are calibrated."""
        return self._per_class(images, "probabilities")

    def decision_function(self, images: Images) -> xr.DataArray:
        """Lazy (image, class) scores of the classifier."""
        return self._per_class(images, "scores")

    def classify(self, images: Images, max_novelty: float = 1) -> xr.Dataset:
        """A lazy `prediction`, its `confidence` and any `novelty` for each image.

        An image whose novelty is over `max_novelty` is "unclassified", with a confidence of 0. If
        the classes are numbers, it gets -1, or one less than the lowest if that is not above it.

        A model of tags gives `prediction` and `probability` as (image, class), and no confidence.
        A novel image then has no tag.
        """
        check_is_fitted(self)
        require_max_novelty(max_novelty)
        answers = self._per_image(images, "answers", self._tagger.width)
        novelty = {"novelty": answers[:, -1]} if self.novelty_ else {}
        is_novel = novelty["novelty"] > max_novelty if novelty else None
        layers = self._tagger.target.layers(answers[:, : len(self.classes_)], is_novel)
        return xr.Dataset(layers | novelty)

    def predict(self, images: Images) -> xr.DataArray:
        """The lazy class of each image, as `classify` gives it."""
        return self.classify(images)["prediction"]

    def classify_windows(
        self,
        raster: Raster,
        window: int,
        step: int | None = None,
        min_confidence: float | None = None,
        max_novelty: float = 1,
    ) -> xr.Dataset:
        """A lazy `map`, `confidence`, `probability` and any `novelty`, with a cell a window."""
        encoder, step = self._encoder(), window if step is None else step
        require_max_novelty(max_novelty)
        self._tagger.target.require_mappable()
        limits = min_confidence, max_novelty
        return map_windows(encoder, self._tagger, open_stored(raster), window, step, *limits)

    @guards_inputs("path")
    def predict_to(
        self,
        images: "PathLike | Sequence[PathLike]",
        path: PathLike,
        *,
        min_confidence: float | None = None,
        probabilities: bool = False,
        max_novelty: float = 1,
        novelty: bool = False,
        overwrite: bool = False,
        update: bool = False,
        scratch: "PathLike | None" = None,
    ) -> Summary:
        """Label files or a store into a table, resumably. Bad files are listed in `problems`.

        The label is "unclassified" under `min_confidence` or over `max_novelty`. `probabilities`
        and `novelty` add those columns. Of tags, an image gets those that reach `min_confidence`,
        by default 0.5, and their probabilities are always written.
        """
        model = self._encoder(), self._tagger, self.fingerprint
        require_max_novelty(max_novelty)
        if novelty:
            self.require_novelty()
        options = TableOptions(min_confidence, probabilities, max_novelty, novelty)
        output = archive_output(images, path, overwrite, update, scratch)
        return label_archive(as_image_rows(images), *model, output, options)

    def summary(self) -> dict[str, Any]:
        """What `info` says of the saved model. Empty before `fit`."""
        return self.head_.summary() | self.encoder_.summary() if hasattr(self, "head_") else {}

    def to_data(self) -> ModelData:
        """All that a saved model holds, as JSON and arrays."""
        check_is_fitted(self)
        data = self.encoder_.to_data() | self.head_.to_data(usual_kernel(self.encoder_))
        return data | self.novelty_.to_data() if self.novelty_ else data

    @property
    def fingerprint(self) -> str:
        """The checksum of all that the fitted model stores, or of parts that cannot be stored."""
        try:
            return self.to_data().checksum()
        except InputError:
            return str(tokenize(self.features_, self.classifier_))

    def save(self, path: PathLike, *, overwrite: bool = False) -> Self:
        """Write the model, for `load`. A part that is not qfl's own needs the extra `skops`."""
        write_once(Output.at(path, overwrite), "scene model", None, self.to_data)
        return self

    @classmethod
    def read(cls, store: Location, trusted: Sequence[str] = ()) -> Self:
        """The model that `save` wrote. Its parameters are unfitted copies of its parts."""
        data, model = read_model(store, "scene model"), cls()
        with reading(store):
            model.encoder_ = encoder_from(data, trusted)
            model.head_ = head = head_from(data, model.encoder_, trusted)
            width, count = model.encoder_.n_features, model.encoder_.n_statistics
            model.novelty_ = ImageNovelty.from_data(data, width, count) if count else None
            model.features = clone(model.features_, safe=False)
        usual = RidgeHead if model.trainer(model.encoder_).is_self_training else LinearHead
        if not isinstance(head, usual) or "kernel" in data.fields:
            model.classifier = clone(model.classifier_, safe=False)
        return model
