"""The pixel classifier: kinds of feature and an estimator, from labels to a lazy map."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

from qfl_dask import presets
from qfl_dask.choices import PresetName, ProfileName
from qfl_dask.errors import InputError, require_choice, require_integer
from qfl_dask.estimators.rotation_ensemble import RotationEnsemble
from qfl_dask.features.cube import coords_of
from qfl_dask.features.kinds import FeatureKind
from qfl_dask.features.profile import MorphologicalProfile
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.labels.opening import Rasters, as_examples
from qfl_dask.io.outputs.staging import Output
from qfl_dask.io.rasters.opening import Raster, open_stored
from qfl_dask.kernels import Array
from qfl_dask.kernels.strata import rank_in_class
from qfl_dask.locations import PathLike
from qfl_dask.pixels.label_sample import LEAST_A_CLASS
from qfl_dask.pixels.labelled import Examples, TrainingSet, read_training_set
from qfl_dask.pixels.model import PixelModel
from qfl_dask.pixels.smooth_bands import without_idle_smooth_bands
from qfl_dask.pixels.table import (
    FeatureTable,
    feature_table,
    is_foldable,
    is_kernel_ensemble,
    weight_parameter,
)
from qfl_dask.pixels.targets import Classes


class PixelClassifier(PixelModel):
    """Map rasters from a few labelled pixels: kinds of feature, and a classifier on top of them.

    Rasters and labels are anything that `open_raster` and `open_labels` take or return. The parts'
    own parameters can be set as `ensemble__n_landmarks` or `kinds__edgeawarescales__n_components`.

    Parameters
    ----------
    kinds : a list of `FeatureKind`. None is the default preset's.
    ensemble : any scikit-learn classifier. None is `KernelRotationEnsemble()`.

    Attributes
    ----------
    classes_ : the class numbers, sorted.
    class_names_ : the name of each number, where the labels have names.
    class_colours_ : the colour of each number, where the labels carry any.
    kinds_, ensemble_ : the fitted parts. A `RotationEnsemble` has the band mixtures folded in, so
        it reads the bands and then the features of the other kinds.
    weights_ : the weight of each member, or that a `RotationEnsemble` gave each group of features.
    class_counts_, left_out_ : after `fit`, the pixels used of each class, and the labels not used.
    unlike_share_ : after `fit`, the share of the training scene that is unlike all the labels.
    smooth_bands_ : after `fit`, the bands, from 0, that were left out as smooth and of no help.
    """

    target_: Classes
    _target_type = Classes

    def _default_parts(self) -> dict[str, Any]:
        return dict(zip(("kinds", "ensemble"), presets.preset("pixels", "default"), strict=True))

    @classmethod
    def from_preset(
        cls,
        preset: PresetName,
        *,
        profile: ProfileName | None = None,
        profile_components: int | None = None,
        radii: Sequence[int] | None = None,
        **changes: Any,
    ) -> Self:
        """The parts of a preset, with any changes to its profile or its ensemble.

        The default has neither a profile nor trees. It gains a plain profile if that is changed,
        and its ensemble becomes a `RotationEnsemble` if given a parameter that only that has.
        """
        kinds, ensemble = presets.preset("pixels", preset)
        edits: dict[str, Any] = {"n_components": profile_components, "radii": radii}
        if profile is not None:
            require_choice("profile", profile, ("reconstruction", "plain"))
            # Reconstruction leaves most pixels unchanged at most radii; its steps say what changed.
            edits |= dict.fromkeys(["by_reconstruction", "differential"], profile != "plain")
        if edits := {key: x for key, x in edits.items() if x is not None}:
            if not isinstance(kinds[-1], MorphologicalProfile):
                kinds.append(MorphologicalProfile(radii=(1, 2, 4, 8, 12), by_reconstruction=False))
            kinds[-1].set_params(**edits)
        of_trees = RotationEnsemble().get_params().keys() - ensemble.get_params().keys()
        ensemble = RotationEnsemble() if changes.keys() & of_trees else ensemble
        return cls(kinds, ensemble.set_params(**changes))

    def _require_estimator(self, ensemble: Any, kinds: Sequence[FeatureKind]) -> None:
        is_estimator = hasattr(ensemble, "__sklearn_tags__") and not isinstance(ensemble, type)
        if not is_estimator or is_regressor(ensemble) or not hasattr(ensemble, "predict"):
            raise InputError(f"`ensemble` must be a scikit-learn classifier, not {ensemble!r}.")
        if is_foldable(ensemble):
            ensemble.validate(sum(kind.n_groups for kind in kinds))
        elif is_kernel_ensemble(ensemble):
            ensemble.validate()

    def fit(
        self,
        cube: Rasters,
        labels: "Raster | Sequence[Raster] | None" = None,
        sample_weight: "Raster | Sequence[Raster] | None" = None,
        *,
        per_class: int | None = None,
    ) -> Self:
        """Train on the labelled pixels of one raster or several.

        Parameters
        ----------
        cube : a raster; a list, folder or CSV manifest of them; or what `open_rasters` gives.
        labels : labels that the rasters share, or a list of their own. None is the manifest's.
        sample_weight : a (y, x) raster with the weight of each labelled pixel, or one for each.
        per_class : use at most this many pixels a class. By default, about 500,000 in all.
        """
        return self._fit(as_examples(cube, labels), sample_weight, per_class)

    def _fit(self, examples: Examples, sample_weight: Any, per_class: int | None) -> Self:
        kinds, ensemble = self.checked_parts()
        if per_class is not None:
            require_integer("per_class", per_class, 1, 10**9)
        if sample_weight is not None:
            weight_parameter(ensemble)
        least = per_class or LEAST_A_CLASS
        training = read_training_set(examples, self.seed, least, not per_class, sample_weight)
        training = self.screened(training)
        rows = self.drawn_rows(training, per_class)
        return self.fit_table(training, feature_table(training, kinds, rows, ensemble))

    def screened(self, training: TrainingSet) -> TrainingSet:
        """The training set in the bands that this model will use."""
        is_default = is_kernel_ensemble(self._part("ensemble"))
        return without_idle_smooth_bands(training) if is_default else training

    def drawn_rows(self, training: TrainingSet, per_class: int | None) -> Array:
        """The indices of the labelled pixels to train on: all, or a draw of `per_class` a class."""
        targets = np.unique(training.pixels.classes, return_inverse=True)[1]
        ranks = rank_in_class(targets, np.random.default_rng(self.seed))
        return np.flatnonzero(ranks < (per_class or len(ranks)))

    def fit_table(self, training: TrainingSet, table: FeatureTable) -> Self:
        """The last step of `fit`, for features that are computed already."""
        self.class_counts_ = np.unique(table.pixels.classes, return_counts=True)[1]
        return super().fit_table(training, table)

    def _target_of(self, training: TrainingSet, table: FeatureTable) -> Classes:
        return Classes(np.unique(table.pixels.classes), training.names, training.colours)

    @guards_inputs("path")
    def fit_to(
        self,
        cube: Rasters,
        path: PathLike,
        labels: "Raster | Sequence[Raster] | None" = None,
        *,
        per_class: int | None = None,
        overwrite: bool = False,
        scratch: "PathLike | None" = None,
        trusted: Sequence[str] = (),
    ) -> bool:
        """`fit` and then `save`, as `qfl pixels train` does. Returns whether it had to train.

        If `path` holds a model from the same inputs and parameters, that is loaded instead, with
        `trusted` as for `load`.
        """
        examples, output = as_examples(cube, labels), Output.at(path, overwrite, scratch=scratch)
        train = partial(self._fit, examples, None, per_class)
        return self._fit_once(train, examples, per_class, output, trusted)

    @property
    def classes_(self) -> Array:
        return self.target_.numbers

    @property
    def class_names_(self) -> dict[int, str]:
        return self.target_.names

    @property
    def class_colours_(self) -> dict[int, str]:
        return self.target_.colours

    @property
    def weights_(self) -> list[float]:
        weights = self.ensemble_.weights_
        return list(weights.values() if is_kernel_ensemble(self.ensemble_) else weights.tolist())

    def classify(
        self,
        cube: Raster,
        min_confidence: float | None = None,
        *,
        max_novelty: float = 1,
        match_radiometry: bool = False,
    ) -> xr.Dataset:
        """A lazy `map`, `confidence`, `probability` and `novelty`, from one pass.

        Where the model declines, the map holds `attrs["unclassified"]`. An estimator that has no
        `predict_proba` gives no confidence or probability.

        Parameters
        ----------
        min_confidence : decline below this probability.
        max_novelty : decline above this novelty, and give a confidence of 0. At 1 that is ground
            plainly unlike all the labels. `inf` also maps a scene unlike the training one.
        match_radiometry : first give each band the median and spread that it had in the training
            scene. This is for the same ground on another date, and reads a sample at once.
        """
        check_is_fitted(self)
        if min_confidence is not None:
            self.require_probabilities()
        raster = open_stored(self.masked_alike(cube))
        scores = self._scores(raster, max_novelty, match_radiometry)
        result = self.target_.layers(scores.planes, coords_of(raster), max_novelty, min_confidence)
        result = result.assign(scores.layers)
        if hasattr(self.ensemble_, "predict_proba"):
            return result
        return result.drop_vars(["confidence", "probability", "class"])

    def require_probabilities(self) -> None:
        """Refuse an estimator that has no `predict_proba`."""
        if not hasattr(self.ensemble_, "predict_proba"):
            raise InputError(
                f"{type(self.ensemble_).__name__} gives no probabilities, and so no confidence. "
                "Wrap it in scikit-learn's CalibratedClassifierCV."
            )

    def predict(self, cube: Raster) -> xr.DataArray:
        """The lazy (y, x) map of class numbers. Nodata comes out as `attrs["nodata"]`."""
        return self.classify(cube)["map"]

    def predict_proba(self, cube: Raster) -> xr.DataArray:
        """Lazy (class, y, x): each class's probability, and NaN at nodata."""
        result = self.classify(cube)
        self.require_probabilities()
        return result["probability"]
