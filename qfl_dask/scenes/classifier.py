"""The scikit-learn face of scene classification."""

import copy
from collections.abc import Sequence
from dataclasses import asdict
from typing import ClassVar, Self

import numpy.typing as npt
import xarray as xr
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from qfl_dask.display import Summarised
from qfl_dask.errors import InputError
from qfl_dask.estimators.linear_svm import LinearHead
from qfl_dask.features.quaternion.codebook import Codebook
from qfl_dask.features.quaternion.encoding import encode
from qfl_dask.features.quaternion.learning import learn_codebook
from qfl_dask.features.quaternion.settings import (
    AnySettings,
    Basis,
    MomentSettings,
    Settings,
    ZScore,
)
from qfl_dask.io.images.opening import Images, as_collection, as_paths
from qfl_dask.io.model_store import write_model
from qfl_dask.io.outputs.archives import Summary
from qfl_dask.io.outputs.staging import Inputs, Output, staged
from qfl_dask.io.rasters.opening import Raster, open_raster
from qfl_dask.kernels.devices import Device
from qfl_dask.locations import PathLike, locate
from qfl_dask.scenes.archives import encode_archive, label_archive
from qfl_dask.scenes.descriptors import as_scenes, labels_of
from qfl_dask.scenes.labels import find_labelled
from qfl_dask.scenes.model import Recipe, SceneModel
from qfl_dask.scenes.windows.mapping import map_windows


def _archive_output(
    images: object, path: PathLike, overwrite: bool, update: bool, scratch: "PathLike | None"
) -> Output:
    if not (sources := as_paths(images)):
        raise InputError("A job that resumes knows images by their files. Give paths, not arrays.")
    Inputs(sources).require_apart(locate(path))
    return Output.at(path, overwrite, update, scratch)


class Features(Summarised, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Images are anything that `open_images` takes or returns, or an (image, y, x, band) array."""

    _settings_type: ClassVar[type[AnySettings]]
    device: Device

    def _settings(self) -> AnySettings:
        return self._settings_type(**{k: v for k, v in self.get_params().items() if k != "device"})

    def fit(self, images: Images, y: object = None) -> Self:
        self.codebook_ = learn_codebook(as_collection(images), self._settings(), self.device)
        return self

    def transform(self, images: Images) -> xr.DataArray:
        """Lazy float32 (image, feature)."""
        check_is_fitted(self)
        return encode(as_collection(images), self.codebook_.on(self.device))

    def transform_to(
        self,
        images: "PathLike | Sequence[PathLike]",
        path: PathLike,
        *,
        overwrite: bool = False,
        update: bool = False,
        scratch: "PathLike | None" = None,
    ) -> Summary:
        """As `qfl scenes encode`: into a store, resumably. Bad files are listed in `problems`."""
        check_is_fitted(self)
        output = _archive_output(images, path, overwrite, update, scratch)
        return encode_archive(as_collection(images), self.codebook_.on(self.device), output)

    def save(self, path: PathLike, *, overwrite: bool = False) -> Self:
        check_is_fitted(self)
        with staged(path, "codebook", overwrite) as target:
            write_model(target, "codebook", self.codebook_.to_data())
        return self


class QuaternionFeatures(Features):
    """The paper's features: a codebook of patches, learned without labels, and each word's share.

    A descriptor sums to one, and runs cell by cell.

    Parameters
    ----------
    n_words : the size of the codebook.
    patch_size : the side of a patch, in pixels.
    stride : the step between the patches that are encoded.
    grid : the cells to pool over: 1 is the whole image, 2 its quadrants, or (rows, columns).
    basis : "qpca", or "rgb" for real PCA on the concatenated bands.
    n_components : the components to keep (quaternions, in QPCA). None whitens and keeps all.
    epsilon : added to each eigenvalue in whitening.
    z_score : one scale for each "component", for each "real" number in it, or "none".
        "auto" is "component" after whitening and "real" after reduction.
    variance_floor : added to a patch's variance; given for 8-bit data, and scaled to the images.
    n_patches : the patches sampled for k-means.
    n_basis_patches : how many of them the basis is computed from.
    batch_size : the patches in a batch of minibatch k-means.
    n_passes : the passes over all patches that follow it.
    random_state : the seed.
    device : "cuda" runs the encoder and k-means on a GPU. "auto" is "cpu".

    Attributes
    ----------
    codebook_ : the basis, the projection and the words.
    """

    _settings_type = Settings

    def __init__(
        self,
        n_words: int = Settings.n_words,
        *,
        patch_size: int = Settings.patch_size,
        stride: int = Settings.stride,
        grid: int | tuple[int, int] = Settings.grid,
        basis: Basis = Settings.basis,
        n_components: int | None = Settings.n_components,
        epsilon: float = Settings.epsilon,
        z_score: ZScore = Settings.z_score,
        variance_floor: float = Settings.variance_floor,
        n_patches: int = Settings.n_patches,
        n_basis_patches: int = Settings.n_basis_patches,
        batch_size: int = Settings.batch_size,
        n_passes: int = Settings.n_passes,
        random_state: int = Settings.random_state,
        device: Device = "auto",
    ) -> None:
        self.n_words = n_words
        self.patch_size = patch_size
        self.stride = stride
        self.grid = grid
        self.basis = basis
        self.n_components = n_components
        self.epsilon = epsilon
        self.z_score = z_score
        self.variance_floor = variance_floor
        self.n_patches = n_patches
        self.n_basis_patches = n_basis_patches
        self.batch_size = batch_size
        self.n_passes = n_passes
        self.random_state = random_state
        self.device = device


class QuaternionMoments(Features):
    """The default features: quaternion words in every flip and turn, pooled by second moments.

    They are for overhead imagery, and adapt to the size of the training images.

    Parameters
    ----------
    basis : "qpca", or "rgb" for real PCA, to whiten patches.
    n_textures : the texture words, each in 16 poses. None is 24, or 16 for small images.
    n_colours : the colour words.
    n_levels : the scales, each half the one before.
    random_state : the seed.
    device : "cuda" runs the encoder on a GPU. "auto" is "cpu".
    """

    _settings_type = MomentSettings

    def __init__(
        self,
        *,
        basis: Basis = MomentSettings.basis,
        n_textures: int | None = MomentSettings.n_textures,
        n_colours: int = MomentSettings.n_colours,
        n_levels: int = MomentSettings.n_levels,
        random_state: int = MomentSettings.random_state,
        device: Device = "auto",
    ) -> None:
        self.basis = basis
        self.n_textures = n_textures
        self.n_colours = n_colours
        self.n_levels = n_levels
        self.random_state = random_state
        self.device = device


def features_for(settings: AnySettings) -> Features:
    kind = QuaternionFeatures if isinstance(settings, Settings) else QuaternionMoments
    return kind(**asdict(settings))


def fitted_features(codebook: Codebook) -> Features:
    features = features_for(codebook.settings)
    features.device = "cuda" if codebook.device == "cuda" else "auto"
    features.codebook_ = codebook
    return features


class SceneClassifier(Summarised, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Label images: quaternion features, and one-against-all linear SVMs.

    Wherever it takes images, it also takes their descriptors or the path of a feature store.

    Parameters
    ----------
    features : a `QuaternionMoments`, which is the default, or a `QuaternionFeatures`. A fitted one
        is used as it is, unless its parameters have changed; an unfitted one gives the settings.
    C : the SVMs' cost of an error. None chooses it by cross-validation on the training images.
    random_state : the seed of the SVMs and their folds, and of the features if those are None.
    device : "cpu" or "cuda", to encode on. "auto" is that of the features.

    Attributes
    ----------
    classes_ : the class names or numbers, sorted.
    C_ : the C in use.
    features_ : the fitted features.
    """

    def __init__(
        self,
        features: Features | None = None,
        *,
        C: float | None = None,
        random_state: int = 0,
        device: Device = "auto",
    ) -> None:
        self.features = features
        self.C = C
        self.random_state = random_state
        self.device = device

    @classmethod
    def from_model(cls, model: SceneModel) -> Self:
        return cls(features_for(model.codebook.settings))._adopt(model)

    def __sklearn_clone__(self) -> Self:
        """Fitted features stay fitted, as they are a parameter and not what `fit` learns."""
        return type(self)(**self.get_params(deep=False) | {"features": copy.copy(self.features)})

    def _adopt(self, model: SceneModel) -> Self:
        self.model_ = model
        self.classes_ = model.head.classes
        self.C_ = model.head.cost
        self.features_ = fitted_features(model.codebook)
        return self

    def recipe(self) -> Recipe:
        features = self.features or QuaternionMoments(random_state=self.random_state)
        settings, codebook = features._settings(), getattr(features, "codebook_", None)
        is_current = codebook and codebook.settings.to_json() == settings.to_json()
        start = codebook if codebook and is_current else settings
        return Recipe(start, self.C, self.random_state, self._device())

    def _device(self) -> str:
        return self.features.device if self.features and self.device == "auto" else self.device

    def _model(self) -> SceneModel:
        return self.model_.on(self._device())

    def fit(self, images: Images, y: "npt.ArrayLike | PathLike | None" = None) -> Self:
        """`y` is the labels or a CSV of file and class, by default the images' own labels.

        Empty text, None or NaN means no label.
        """
        scenes = as_scenes(images)
        labelled = find_labelled(labels_of(scenes, y), len(scenes), scenes.source)
        return self._adopt(SceneModel.train(scenes, labelled, self.recipe()))

    def classify(self, images: Images) -> xr.Dataset:
        """A lazy `prediction` and its `confidence` for each image, from one encoding."""
        check_is_fitted(self)
        return self._model().classify(as_scenes(images))

    def classify_windows(
        self,
        raster: Raster,
        window: int,
        step: int | None = None,
        min_confidence: float | None = None,
    ) -> xr.Dataset:
        """A lazy `map`, `confidence` and `probability`, with a cell for each window of a raster."""
        check_is_fitted(self)
        step = window if step is None else step
        return map_windows(self._model(), open_raster(raster), window, step, min_confidence)

    def predict(self, images: Images) -> xr.DataArray:
        """The lazy class of each image."""
        return self.classify(images)["prediction"]

    def predict_to(
        self,
        images: "PathLike | Sequence[PathLike]",
        path: PathLike,
        *,
        min_confidence: float | None = None,
        probabilities: bool = False,
        overwrite: bool = False,
        update: bool = False,
        scratch: "PathLike | None" = None,
    ) -> Summary:
        """As `qfl predict`: into a table, resumably. Bad files are listed in `problems`."""
        check_is_fitted(self)
        output = _archive_output(images, path, overwrite, update, scratch)
        return label_archive(
            as_scenes(images), self._model(), output, min_confidence, probabilities
        )

    def predict_proba(self, images: Images) -> xr.DataArray:
        """Lazy (image, class) probabilities, calibrated on the training images."""
        check_is_fitted(self)
        return self._model().per_class(as_scenes(images), LinearHead.probabilities)

    @property
    def fingerprint(self) -> str:
        """The checksum of all that the fitted model stores."""
        return self.model_.to_data().checksum()

    def decision_function(self, images: Images) -> xr.DataArray:
        """Lazy (image, class) SVM outputs."""
        check_is_fitted(self)
        return self._model().per_class(as_scenes(images), LinearHead.scores)

    def save(self, path: PathLike, *, overwrite: bool = False) -> Self:
        check_is_fitted(self)
        with staged(path, "scene model", overwrite) as target:
            write_model(target, "scene model", self.model_.to_data())
        return self
