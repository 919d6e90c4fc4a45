"""The quaternion features as scikit-learn transformers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from qfl_dask.display import Summarised
from qfl_dask.features.quaternion.codebook import Codebook
from qfl_dask.features.quaternion.encoding import encode
from qfl_dask.features.quaternion.joined_learning import learn_joined
from qfl_dask.features.quaternion.moment_learning import learn_moments
from qfl_dask.features.quaternion.parameters import (
    Basis,
    Parameters,
    ZScore,
    moment_parameters,
    word_parameters,
)
from qfl_dask.features.quaternion.sampling import sample_patches
from qfl_dask.features.quaternion.stores import (
    archive_output,
    encode_archive,
    read_codebook,
    training_facts,
)
from qfl_dask.features.quaternion.word_codebook import WordCodebook
from qfl_dask.features.quaternion.word_learning import codebook_from_sample
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.images.collection import ImageCollection
from qfl_dask.io.images.opening import Images, as_collection
from qfl_dask.io.outputs.archives import Summary
from qfl_dask.io.outputs.models import write_once
from qfl_dask.io.outputs.staging import Output
from qfl_dask.kernels import Array
from qfl_dask.kernels.devices import Device, chosen
from qfl_dask.locations import PathLike, as_paths, locate


class QuaternionExtractor(Summarised, TransformerMixin, BaseEstimator, ABC):  # type: ignore[misc]
    """Learns a codebook from images without labels, and gives each image a row of features.

    Images are anything that `open_images` takes or returns, or an (image, y, x, band) array.
    """

    _check: ClassVar[Callable[[Any], Parameters]]  # holds the parameters to their limits
    device: Device
    random_state: int

    @abstractmethod
    def _learn(self, images: ImageCollection) -> Codebook: ...

    def checked_params(self) -> Parameters:
        """The parameters that a codebook depends on. One out of its range is an InputError."""
        given = {name: x for name, x in self.get_params().items() if name != "device"}
        return type(self)._check(given)

    def fit(self, images: Images, y: object = None) -> Self:
        """Learn the codebook from a bounded sample of the images. `y` is not used."""
        collection = as_collection(images)
        imaging = collection.usual_imaging
        self.codebook_ = self._learn(collection.conformed(imaging)).made_for(imaging)
        return self

    @guards_inputs("path")
    def fit_to(
        self,
        images: Images,
        path: PathLike,
        *,
        overwrite: bool = False,
        scratch: "PathLike | None" = None,
    ) -> bool:
        """Fit, and save the codebook at `path`.

        If it is there already, from the same files and parameters, load it and return False.
        """
        collection, facts = as_collection(images), None
        if as_paths(images):
            settings = vars(self.checked_params())
            facts = training_facts(collection, [], self.random_state, self.device, settings)
        output = Output.at(path, overwrite, scratch=scratch)
        if write_once(output, "codebook", facts, lambda: self.fit(collection).codebook_.to_data()):
            return True
        self.codebook_ = read_codebook(output.path)
        return False

    def transform(self, images: Images) -> xr.DataArray:
        """Lazy float32 (image, feature), with the names of the features as a coordinate."""
        names = self.get_feature_names_out()
        descriptors = encode(as_collection(images), self.codebook_.on(self.device))
        return descriptors.assign_coords(feature=names)

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """The name of each column that `transform` gives."""
        check_is_fitted(self)
        return np.array(self.codebook_.feature_names(), object)

    @guards_inputs("path")
    def transform_to(
        self,
        images: "PathLike | Sequence[PathLike]",
        path: PathLike,
        *,
        overwrite: bool = False,
        update: bool = False,
        scratch: "PathLike | None" = None,
    ) -> Summary:
        """Encode files into a feature store, resumably. Bad files are listed in `problems`."""
        check_is_fitted(self)
        output = archive_output(images, path, overwrite, update, scratch)
        return encode_archive(as_collection(images), self.codebook_.on(self.device), output)

    def summary(self) -> dict[str, Any]:
        """What `info` says of the saved codebook. Empty before `fit`."""
        return self.codebook_.summary() if hasattr(self, "codebook_") else {}

    def save(self, path: PathLike, *, overwrite: bool = False) -> Self:
        """Write the codebook, for `load`."""
        check_is_fitted(self)
        write_once(Output.at(path, overwrite), "codebook", None, self.codebook_.to_data)
        return self


class QuaternionFeatures(QuaternionExtractor):
    """The paper's features: how often each word of a codebook, learned without labels, occurs.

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
    batch_size : the patches in a batch of minibatch k-means. That finds the starting words of a
        codebook that has more than 512.
    n_passes : the passes of k-means over all patches. 0 makes one pass in minibatches instead.
    random_state : the seed.
    device : "cuda" runs the encoder and k-means on a GPU. "auto" is "cpu".

    Attributes
    ----------
    codebook_ : the basis, the projection and the words.
    """

    def __init__(
        self,
        n_words: int = 1600,
        *,
        patch_size: int = 5,
        stride: int = 1,
        grid: int | tuple[int, int] = 1,
        basis: Basis = "qpca",
        n_components: int | None = None,
        epsilon: float = 3.0,
        z_score: ZScore = "auto",
        variance_floor: float = 100.0,
        n_patches: int = 1_000_000,
        n_basis_patches: int = 10_000,
        batch_size: int = 10_000,
        n_passes: int = 10,
        random_state: int = 0,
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

    _check = word_parameters

    def _learn(self, images: ImageCollection) -> Codebook:
        settings, device = self.checked_params(), chosen(self.device)
        sample = sample_patches(images, settings)
        return codebook_from_sample(sample, settings, images.band_names, device)


class QuaternionMoments(QuaternionExtractor):
    """The default features: quaternion words in every flip and turn, pooled by second moments.

    They are for overhead imagery, and adapt to the size of the training images. The moments are
    reduced to a compact embedding, which is learned from the same images without labels.

    Parameters
    ----------
    basis : "qpca", or "rgb" for real PCA, to whiten patches.
    n_textures : the texture words, each in 16 poses. None is 16.
    n_colours : the colour words.
    n_levels : the scales, each half the one before.
    n_features : the most features of the embedding; few images give fewer. None keeps the moments.
    encoder : a pretrained network whose embedding is joined to this one, in up to 512 more
        features: a name on the Hugging Face hub, or a folder. It needs the extra `encoder`.
    encoder_bands : the bands that it sees as red, green and blue, or one as grey: by name, or
        from 1. None finds the true-colour ones.
    random_state : the seed.
    device : "cuda" encodes on a GPU. "auto" is "cpu", but a network takes a GPU if there is one.

    Attributes
    ----------
    codebook_ : the words, and the axes that their responses are reduced along.
    """

    def __init__(
        self,
        *,
        basis: Basis = "qpca",
        n_textures: int | None = None,
        n_colours: int = 16,
        n_levels: int = 3,
        n_features: int | None = 512,
        encoder: "str | os.PathLike[str] | None" = None,
        encoder_bands: Sequence[int | str] | None = None,
        random_state: int = 0,
        device: Device = "auto",
    ) -> None:
        self.basis = basis
        self.n_textures = n_textures
        self.n_colours = n_colours
        self.n_levels = n_levels
        self.n_features = n_features
        self.encoder = encoder
        self.encoder_bands = encoder_bands
        self.random_state = random_state
        self.device = device

    _check = moment_parameters

    def _learn(self, images: ImageCollection) -> Codebook:
        settings = self.checked_params()
        if self.encoder is None:
            return learn_moments(images, settings).on(self.device)
        return learn_joined(images, settings, self.device != "cpu").on(self.device)


def extractor_of(codebook: Codebook) -> QuaternionExtractor:
    """The fitted extractor that has this codebook."""
    method = QuaternionFeatures if isinstance(codebook, WordCodebook) else QuaternionMoments
    params = {k: tuple(v) if isinstance(v, list) else v for k, v in vars(codebook.settings).items()}
    if method is QuaternionMoments:
        params.setdefault("n_features", None)
    extractor = method(**params, device="cuda" if codebook.device == "cuda" else "auto")  # type: ignore[arg-type]
    extractor.codebook_ = codebook
    return extractor


def load_extractor(path: PathLike) -> QuaternionExtractor:
    """The fitted extractor in a saved codebook, a scene model or a feature store."""
    return extractor_of(read_codebook(locate(path)))
