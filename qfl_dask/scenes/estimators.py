"""The scikit-learn face of scene classification."""

import copy
from dataclasses import asdict
from typing import Any, Self

import numpy.typing as npt
import xarray as xr
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from qfl_dask.io.images.opening import Images, as_collection
from qfl_dask.io.locations import PathLike
from qfl_dask.io.model_store import write_model
from qfl_dask.io.outputs.staging import staged
from qfl_dask.io.rasters.opening import Raster, open_raster
from qfl_dask.scenes.codebook import Codebook
from qfl_dask.scenes.descriptors import as_scenes, labels_of
from qfl_dask.scenes.encoding import encode
from qfl_dask.scenes.labels import find_labelled
from qfl_dask.scenes.learning import learn_codebook
from qfl_dask.scenes.linear_head import LinearHead
from qfl_dask.scenes.model import Recipe, SceneModel
from qfl_dask.scenes.settings import Basis, Preset, Settings, ZScore, preset_settings
from qfl_dask.scenes.windows import map_windows


class QuaternionFeatures(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Learn a codebook of patches without labels, and describe images by their words.

    Images are anything that `open_images` takes or returns, or an (image, y, x, band) array.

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

    Attributes
    ----------
    codebook_ : the basis, the projection and the words.
    """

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

    @classmethod
    def from_preset(cls, preset: Preset, **changes: Any) -> Self:
        """The settings of `--preset`, with any parameter changed."""
        return cls(**asdict(preset_settings(preset, **changes)))

    @classmethod
    def from_codebook(cls, codebook: Codebook) -> Self:
        features = cls(**asdict(codebook.settings))
        features.codebook_ = codebook
        return features

    def fit(self, images: Images, y: object = None) -> Self:
        settings = Settings(**self.get_params())
        self.codebook_ = learn_codebook(as_collection(images), settings)
        return self

    def transform(self, images: Images) -> xr.DataArray:
        """Lazy float32 (image, feature). A row sums to one, and runs cell by cell."""
        check_is_fitted(self)
        return encode(as_collection(images), self.codebook_)

    def save(self, path: PathLike, *, overwrite: bool = False) -> Self:
        check_is_fitted(self)
        with staged(path, "codebook", overwrite) as target:
            write_model(target, "codebook", self.codebook_.to_data())
        return self


class SceneClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Label images: quaternion features, the χ² map and one-against-all linear SVMs.

    Wherever it takes images, it also takes their descriptors or the path of a feature store.

    Parameters
    ----------
    features : a `QuaternionFeatures`. A fitted one is used as it is, unless its parameters have
        changed; an unfitted one gives the settings to learn with.
        None learns with the default preset.
    C : the SVMs' cost of an error. None chooses it by cross-validation on the training images.
    random_state : the seed of the SVMs and their folds, and of the features if those are None.

    Attributes
    ----------
    classes_ : the class names or numbers, sorted.
    C_ : the C in use.
    features_ : the fitted `QuaternionFeatures`.
    """

    def __init__(
        self,
        features: QuaternionFeatures | None = None,
        *,
        C: float | None = None,
        random_state: int = 0,
    ) -> None:
        self.features = features
        self.C = C
        self.random_state = random_state

    @classmethod
    def from_model(cls, model: SceneModel) -> Self:
        return cls(QuaternionFeatures(**asdict(model.codebook.settings)))._adopt(model)

    def __sklearn_clone__(self) -> Self:
        """Fitted features stay fitted, as they are a parameter and not what `fit` learns."""
        return type(self)(copy.copy(self.features), C=self.C, random_state=self.random_state)

    def _adopt(self, model: SceneModel) -> Self:
        self.model_ = model
        self.classes_ = model.head.classes
        self.C_ = model.head.cost
        self.features_ = QuaternionFeatures.from_codebook(model.codebook)
        return self

    def fit(self, images: Images, y: "npt.ArrayLike | PathLike | None" = None) -> Self:
        """`y` is the labels or a CSV of file and class, by default the images' own labels.

        Empty text, None or NaN means no label.
        """
        features = self.features or QuaternionFeatures(random_state=self.random_state)
        settings, codebook = Settings(**features.get_params()), getattr(features, "codebook_", None)
        is_current = codebook and codebook.settings.to_json() == settings.to_json()
        start = codebook if codebook and is_current else settings
        scenes = as_scenes(images)
        labelled = find_labelled(labels_of(scenes, y), len(scenes), scenes.source)
        recipe = Recipe(start, self.C, self.random_state)
        return self._adopt(SceneModel.train(scenes, labelled, recipe))

    def classify(self, images: Images) -> xr.Dataset:
        """A lazy `prediction` and its `confidence` for each image, from one encoding."""
        check_is_fitted(self)
        return self.model_.classify(as_scenes(images))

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
        return map_windows(self.model_, open_raster(raster), window, step, min_confidence)

    def predict(self, images: Images) -> xr.DataArray:
        """The lazy class of each image."""
        return self.classify(images)["prediction"]

    def predict_proba(self, images: Images) -> xr.DataArray:
        """Lazy (image, class) probabilities, calibrated on the training images."""
        check_is_fitted(self)
        return self.model_.per_class(as_scenes(images), LinearHead.probabilities)

    def decision_function(self, images: Images) -> xr.DataArray:
        """Lazy (image, class) SVM outputs."""
        check_is_fitted(self)
        return self.model_.per_class(as_scenes(images), LinearHead.scores)

    def save(self, path: PathLike, *, overwrite: bool = False) -> Self:
        check_is_fitted(self)
        with staged(path, "scene model", overwrite) as target:
            write_model(target, "scene model", self.model_.to_data())
        return self
