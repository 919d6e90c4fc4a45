"""The pixel classifier: kinds of feature and an estimator, from labels to a lazy map."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from dask.base import tokenize
from sklearn.base import clone, is_regressor
from sklearn.utils.validation import check_is_fitted

from qfl_dask import presets
from qfl_dask.choices import PresetName, ProfileName
from qfl_dask.composite import Composite
from qfl_dask.errors import InputError, require_choice, require_integer, require_positive
from qfl_dask.estimators.resampling import checked_weights
from qfl_dask.estimators.rotation_ensemble import RotationEnsemble
from qfl_dask.features.cube import Cube, coords_of
from qfl_dask.features.kinds import FeatureKind
from qfl_dask.features.profile import MorphologicalProfile
from qfl_dask.features.stack import FeatureStack
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.classes import map_of
from qfl_dask.io.labels.opening import Rasters, as_examples, examples_identity
from qfl_dask.io.model_store import ModelData, read_model
from qfl_dask.io.outputs.models import write_once
from qfl_dask.io.outputs.receipts import facts_of
from qfl_dask.io.outputs.staging import Output
from qfl_dask.io.rasters.opening import Raster, open_stored
from qfl_dask.io.rasters.values import as_floats
from qfl_dask.io.stores import reading
from qfl_dask.kernels import Array
from qfl_dask.kernels.strata import rank_in_class
from qfl_dask.locations import Location, PathLike
from qfl_dask.pixels import exports, storage
from qfl_dask.pixels.bands import Bands
from qfl_dask.pixels.label_sample import LEAST_A_CLASS, NOT_DRAWN
from qfl_dask.pixels.labelled import Examples, TrainingSet, read_training_set
from qfl_dask.pixels.mapping import TileMapper, map_cube, voter_for
from qfl_dask.pixels.model_view import ModelView, pixel_size_at_labels
from qfl_dask.pixels.novelty import PixelNovelty
from qfl_dask.pixels.scene_check import TrainingScene, check_stage
from qfl_dask.pixels.smooth_bands import without_idle_smooth_bands
from qfl_dask.pixels.table import (
    FeatureTable,
    feature_table,
    is_foldable,
    is_kernel_ensemble,
    is_ours,
    weight_parameter,
)

_WHOLE_SCENE = 16_384  # pixels around a crop


class PixelClassifier(Composite):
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

    def __init__(self, kinds: list[FeatureKind] | None = None, ensemble: Any = None) -> None:
        self.kinds = kinds
        self.ensemble = ensemble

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

    def checked_parts(self) -> tuple[list[FeatureKind], Any]:
        """The unfitted kinds and estimator, with the defaults filled in. A bad one is refused."""
        kinds, ensemble = self._part("kinds"), self._part("ensemble")
        is_listed = isinstance(kinds, list | tuple) and kinds
        if not is_listed or not all(isinstance(kind, FeatureKind) for kind in kinds):
            raise InputError(f"`kinds` must be a list of FeatureKind objects, not {kinds!r}.")
        is_estimator = hasattr(ensemble, "__sklearn_tags__") and not isinstance(ensemble, type)
        if not is_estimator or is_regressor(ensemble) or not hasattr(ensemble, "predict"):
            raise InputError(f"`ensemble` must be a scikit-learn classifier, not {ensemble!r}.")
        if is_foldable(ensemble):
            ensemble.validate(sum(kind.n_groups for kind in kinds))
        elif is_kernel_ensemble(ensemble):
            ensemble.validate()
        return list(kinds), ensemble

    @property
    def seed(self) -> int:
        """The seed of the draws of pixels: the estimator's `random_state`, or else 0."""
        seed = getattr(self._part("ensemble"), "random_state", None)
        return int(seed) if isinstance(seed, int | np.integer) else 0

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
        checked_weights(training.pixels.weights, len(training.pixels))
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
        self.ensemble_ = table.fit(self._part("ensemble"))
        self.classes_, self.class_counts_ = np.unique(table.pixels.classes, return_counts=True)
        self.class_names_, self.class_colours_ = training.names, training.colours
        self.bands_ = replace(training.bands, pixel_size=pixel_size_at_labels(training))
        self.stack_ = table.stack
        not_drawn = Counter({NOT_DRAWN: len(training.pixels) - len(table.pixels)})
        self.left_out_ = dict(Counter(training.left_out) + not_drawn)
        novelty, self.unlike_share_ = PixelNovelty.fit(table, training.scene, self.seed)
        self.novelty_: PixelNovelty | None = novelty
        self.scene_: TrainingScene | None = TrainingScene.of(
            novelty.scale, training.scene.sample.spectra
        )
        self.smooth_bands_ = training.smooth_bands
        if is_ours(self.ensemble_):
            self.fingerprint = self.to_data().checksum()
        else:  # which need not be storable
            self.fingerprint = tokenize(self._own_data().checksum(), self.ensemble_)
        return self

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
        facts = facts_of(input=examples_identity(examples), setting=(self.setting_id, per_class))
        train = partial(self._fit, examples, None, per_class)
        if write_once(output, "pixel model", facts, lambda: train().to_data()):
            return True
        saved = self.read(output.path, trusted).set_params(**self.get_params(deep=False))
        self.__dict__ = dict(vars(saved))
        return False

    @property
    def setting_id(self) -> str:
        """Changes with any parameter of the parts."""
        kinds, ensemble = self.checked_parts()
        checksums = [kind.to_data("kind").checksum() for kind in kinds]
        return tokenize(checksums, type(ensemble).__name__, ensemble.get_params())

    @property
    def kinds_(self) -> list[FeatureKind]:
        return self.stack_.kinds

    @property
    def weights_(self) -> list[float]:
        weights = self.ensemble_.weights_
        return list(weights.values() if is_kernel_ensemble(self.ensemble_) else weights.tolist())

    def transform(self, cube: Raster) -> xr.DataArray:
        """The lazy float32 features (feature, y, x), with their names, and NaN at nodata."""
        check_is_fitted(self)
        view = ModelView.of(self.bands_, raster := open_stored(cube), self.stack_.reach)
        features = self.stack_.transform(view.raster, view.cube)
        coords = coords_of(raster) | {"feature": features["feature"].variable}
        return xr.DataArray(view.on_raster(features.data), coords, features.dims, features.name)

    def feature_table(self, cube: Rasters, labels: "Raster | None" = None) -> pd.DataFrame:
        """A row for each labelled pixel that has data: its position, its class and its features."""
        examples = as_examples(cube, labels, keeps_grids=True)
        return exports.labelled_features(self.transform, examples)

    @guards_inputs("path")
    def transform_to(
        self,
        cube: Rasters,
        path: PathLike,
        labels: "Raster | None" = None,
        *,
        overwrite: bool = False,
        scratch: "PathLike | None" = None,
    ) -> bool:
        """Write the features, as `qfl pixels features` does. Returns whether it had to.

        A `.zarr` store gets those of one whole raster, resumably. A `.csv` gets `feature_table`.
        """
        check_is_fitted(self)
        output = Output.at(path, overwrite, scratch=scratch)
        return exports.write_features(self.transform, self.fingerprint, cube, labels, output)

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
        if max_novelty != np.inf:
            require_positive("max_novelty", max_novelty)
        if max_novelty not in (1, np.inf):
            self.require_novelty()
        if min_confidence is not None:
            self.require_probabilities()
        raster = open_stored(cube)
        view = ModelView.of(self.bands_, raster, self.stack_.reach)
        tiled = view.cube
        if match_radiometry:
            tiled = self._matched(raster, tiled)
        check = check_stage(tiled, self._scene_test(tiled, max_novelty), self.fingerprint)
        voter = voter_for(self.ensemble_, self.stack_)
        mapper = TileMapper(voter, self.stack_, self.novelty_, len(self.classes_))
        scores = view.on_raster(map_cube(tiled, check, mapper, self.fingerprint))
        coords = coords_of(raster) | {"class": self.classes_}
        names, colours = self.class_names_, self.class_colours_
        result = map_of(scores, coords, names, min_confidence, max_novelty, colours)
        if hasattr(self.ensemble_, "predict_proba"):
            return result
        return result.drop_vars(["confidence", "probability", "class"])

    def _scene_test(self, cube: Cube, max_novelty: float) -> Callable[[Array], None] | None:
        """What refuses a sample of the cube's spectra, if they are not what the model knows."""
        values, dtype = self.bands_.values, cube.stored_dtype
        if max_novelty == np.inf:
            return None
        if self.scene_ is None:
            return partial(values.require_alike, cube.source, dtype)
        return partial(
            self.scene_.require_alike,
            cube.source,
            cube.bands,
            values.is_sure_of(dtype),
            self.bands_.how_read,
        )

    def _matched(self, raster: xr.DataArray, cube: Cube) -> Cube:
        """The cube on the training scene's scale, by a sample of all the ground around `raster`."""
        self.require_novelty()
        assert self.scene_ is not None
        around = ModelView.of(self.bands_, raster, _WHOLE_SCENE).cube
        scales, offsets = np.ones(len(cube.data)), np.zeros(len(cube.data))
        scales[cube.bands], offsets[cube.bands] = self.scene_.matching(around.sample.spectra)
        stored = xr.DataArray(cube.data, attrs={"nodata": cube.nodata})
        data = as_floats(stored, scales, offsets).data
        return replace(cube, data=data, nodata=None, stored_dtype=data.dtype.name)

    def require_novelty(self) -> None:
        if self.novelty_ is None:
            raise InputError(
                "This model is from qfl 0.1, and keeps nothing of its training scene. Train it "
                "again for `novelty`, `max_novelty` or `match_radiometry`."
            )

    def require_probabilities(self) -> None:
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

    def summary(self) -> dict[str, Any]:
        """What `qfl info` says of the saved model. Empty before `fit`."""
        if not hasattr(self, "ensemble_"):
            return {}
        fitted = self.ensemble_
        about = {
            "bands": self.bands_.layout.count,
            "bands_used": len(self.bands_.used),
            **({"pixel_size": str(self.bands_.pixel_size)} if self.bands_.pixel_size else {}),
            "values": asdict(self.bands_.values),
            "classes": self.classes_.tolist(),
            "class_names": {str(number): name for number, name in self.class_names_.items()},
            "kinds": [type(kind).__name__ for kind in self.kinds_],
        }
        if is_ours(fitted):
            return about | storage.estimator_data(fitted).fields
        return about | {"ensemble": repr(fitted)}

    def _own_data(self) -> ModelData:
        names = {str(number): name for number, name in self.class_names_.items()}
        fields = {"bands": self.bands_.to_json(), "classes": self.classes_.tolist()}
        if self.class_colours_:
            fields["class_colours"] = {str(number): x for number, x in self.class_colours_.items()}
        data = ModelData(fields | {"class_names": names}, {})
        for number, kind in enumerate(self.kinds_):
            data |= kind.to_data(f"kind{number}")
        if self.novelty_ and self.scene_:
            data |= self.novelty_.to_data() | self.scene_.to_data()
        return data

    def to_data(self) -> ModelData:
        """All that `save` stores."""
        check_is_fitted(self)
        return self._own_data() | storage.estimator_data(self.ensemble_)

    def save(self, path: PathLike, *, overwrite: bool = False) -> Self:
        """Store the model as data. An estimator other than ours needs the `skops` extra."""
        write_once(Output.at(path, overwrite), "pixel model", None, self.to_data)
        return self

    @classmethod
    def read(cls, store: Location, trusted: Sequence[str] = ()) -> Self:
        """The model in a store. `trusted` names any further types that its estimator may hold."""
        data, model = read_model(store, "pixel model"), cls()
        with reading(store):
            model.classes_, model.bands_ = data.classes(int), Bands.from_json(data.fields["bands"])
            model.class_names_ = storage.read_class_names(data, model.classes_)
            model.class_colours_ = storage.read_class_colours(data, model.classes_)
            model.stack_ = FeatureStack(storage.read_kinds(data), model.bands_.names)
            model.ensemble_ = storage.read_estimator(data, model.classes_, model.stack_, trusted)
            model.novelty_ = model.scene_ = None
            if "novelty" in data.fields:
                n_bands = len(model.bands_.used)
                model.novelty_ = PixelNovelty.from_data(data, model.stack_, n_bands)
                model.scene_ = TrainingScene.from_data(data, model.novelty_.scale, n_bands)
        model.fingerprint = data.checksum()
        model.kinds, model.ensemble = clone(model.kinds_), clone(model.ensemble_)
        return model
