"""What a fitted scene model does: it answers for images and rasters, and saves itself."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import xarray as xr
from dask.base import tokenize
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from qfl_dask.composite import Composite
from qfl_dask.errors import InputError, require_max_novelty
from qfl_dask.features.quaternion.codebook import Codebook, Encoder
from qfl_dask.features.quaternion.extractors import extractor_of
from qfl_dask.features.quaternion.stores import archive_output
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.images.opening import Images
from qfl_dask.io.model_store import ModelData
from qfl_dask.io.outputs.archives import Summary
from qfl_dask.io.outputs.models import write_once
from qfl_dask.io.outputs.staging import Output
from qfl_dask.io.rasters.opening import Raster, open_stored
from qfl_dask.kernels import Array
from qfl_dask.locations import PathLike
from qfl_dask.scenes.answers import classified, per_class
from qfl_dask.scenes.archives import TableOptions, label_archive
from qfl_dask.scenes.descriptors import as_image_rows, describe, labels_of
from qfl_dask.scenes.labels import labelled_rows
from qfl_dask.scenes.tagging import Tagger
from qfl_dask.scenes.training import estimator_of
from qfl_dask.scenes.windows import map_windows


class SceneModel(ClassifierMixin, Composite):  # type: ignore[misc]
    """The fitted side of a `SceneClassifier`: an encoder, a head and perhaps a novelty."""

    @abstractmethod
    def _device(self) -> str:
        """Where images are encoded."""

    def _keep(self, encoder: Encoder, tagger: Tagger) -> None:
        self.encoder_, self.head_, self.novelty_ = encoder, tagger.head, tagger.novelty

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
        return estimator_of(self.head_, self.encoder_.n_features)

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

    def _described(self, images: Images) -> xr.DataArray:
        encoder = self._encoder()
        return describe(as_image_rows(images), encoder)

    def predict_proba(self, images: Images) -> xr.DataArray:
        """Lazy (image, class) probabilities. The default classifier's are calibrated."""
        return per_class(self._described(images), self._tagger, Tagger.probabilities)

    def decision_function(self, images: Images) -> xr.DataArray:
        """Lazy (image, class) scores of the classifier."""
        return per_class(self._described(images), self._tagger, Tagger.scores)

    def classify(self, images: Images, max_novelty: float = 1) -> xr.Dataset:
        """A lazy `prediction`, its `confidence` and any `novelty` for each image.

        An image whose novelty is over `max_novelty` is "unclassified", with a confidence of 0. If
        the classes are numbers, it gets -1, or one less than the lowest if that is not above it.

        A model of tags gives `prediction` and `probability` as (image, class), and no confidence.
        A novel image then has no tag.
        """
        require_max_novelty(max_novelty)
        return classified(self._described(images), self._tagger, max_novelty)

    def predict(self, images: Images) -> xr.DataArray:
        """The lazy class of each image, as `classify` gives it."""
        return self.classify(images)["prediction"]

    def score(
        self,
        X: Images,
        y: "npt.ArrayLike | PathLike | None" = None,
        sample_weight: npt.ArrayLike | None = None,
    ) -> float:
        """The share of the labelled images that get their class, or exactly their tags.

        `y` is as for `fit`. An unclassified image is a miss.
        """
        images: Any = as_image_rows(X)
        labels = labels_of(images, y)
        rows = labelled_rows(labels, len(images), images.source)
        is_right = self._tagger.target.are_right(
            self.predict(images.take(rows)).values, labels[rows]
        )
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        return float(np.average(is_right, weights=weights))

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
        return self.encoder_.to_data() | self._tagger.to_data(self.encoder_)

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
