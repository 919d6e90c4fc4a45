"""The scikit-learn face of rotation ensembles."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import xarray as xr
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from qfl_dask.display import Summarised
from qfl_dask.errors import MAX_CLASSES, InputError, require_integer
from qfl_dask.estimators.members import train_ensemble
from qfl_dask.features.kinds import FeatureKind
from qfl_dask.features.quaternion.settings import Preset
from qfl_dask.io.labels.opening import as_examples
from qfl_dask.io.model_store import write_model
from qfl_dask.io.outputs.staging import staged
from qfl_dask.io.rasters.opening import Raster, open_raster
from qfl_dask.kernels import Array
from qfl_dask.kernels.predictor import Predictor, count_votes, member_choices
from qfl_dask.locations import PathLike
from qfl_dask.pixels.model import PixelModel
from qfl_dask.pixels.settings import EnsembleSettings, RotationName, Weights
from qfl_dask.pixels.training import PixelRecipe, preset_recipe, train_pixel_model

_FLOATS = (np.float64, np.float32)
_ROWS_AT_A_TIME = 4096


class RotationEnsemble(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Decision trees, each on its own rotation of a table's features, that vote.

    Each group of features is scaled as a whole, never column by column. Put a scaler in front if
    the columns of a group have different units.

    Parameters
    ----------
    rotation : "pca", "lpp", "npe", "lltsa" or "mlpa"; or "discriminant", whose members each take
        8·K random columns from some of the groups, and d Fisher directions from every 8.
    groups : the group (kind of feature) of each column. None is a single group.
    weights : each group's total standard deviation, in sorted order of the groups. "auto" finds
        the weights that best separate the training classes. For "discriminant", a weight is the
        chance that a member sees the group, and columns are scaled one by one.
    n_estimators : T, the number of trees.
    n_subsets : K, the parts that each group is cut into.
    n_components : d, the components kept from each part.
    n_neighbours : of the graph methods. None is 12, or for LLTSA the larger of 20 and 2d.
    ridge : steadies the graph methods, in units of the mean diagonal.
    random_state : the seed.

    Attributes
    ----------
    classes_ : the classes, sorted.
    weights_ : the weights in use.
    forest_ : the rotations and trees, as arrays.
    """

    def __init__(
        self,
        rotation: RotationName = EnsembleSettings.rotation,
        *,
        groups: npt.ArrayLike | None = None,
        weights: Weights = EnsembleSettings.weights,
        n_estimators: int = EnsembleSettings.n_estimators,
        n_subsets: int = EnsembleSettings.n_subsets,
        n_components: int = EnsembleSettings.n_components,
        n_neighbours: int | None = EnsembleSettings.n_neighbours,
        ridge: float = EnsembleSettings.ridge,
        random_state: int = EnsembleSettings.random_state,
    ) -> None:
        self.rotation = rotation
        self.groups = groups
        self.weights = weights
        self.n_estimators = n_estimators
        self.n_subsets = n_subsets
        self.n_components = n_components
        self.n_neighbours = n_neighbours
        self.ridge = ridge
        self.random_state = random_state

    def _settings(self) -> EnsembleSettings:
        return EnsembleSettings(**{k: v for k, v in self.get_params().items() if k != "groups"})

    def fit(self, X: npt.ArrayLike, y: npt.ArrayLike) -> Self:
        settings = self._settings()
        table, labels = validate_data(self, X, y, dtype=_FLOATS)
        check_classification_targets(labels)
        groups = np.zeros(table.shape[1]) if self.groups is None else np.asarray(self.groups)
        if groups.shape != table.shape[1:]:
            raise InputError(f"groups must name the group of each of {table.shape[1]} columns.")
        names, kinds = np.unique(groups, return_inverse=True)
        self.classes_, targets = np.unique(labels, return_inverse=True)
        require_integer("the number of classes", len(self.classes_), 1, MAX_CLASSES)
        ensemble = train_ensemble(table, kinds, len(names), targets, settings)
        self.forest_, self.weights_ = ensemble.forest(), ensemble.weights
        self._predictor = Predictor.of(self.forest_)
        return self

    def _table(self, X: npt.ArrayLike) -> list[Array]:
        """As planes, in parts."""
        check_is_fitted(self)
        table = validate_data(self, X, dtype=_FLOATS, reset=False)
        return np.split(table.T, range(_ROWS_AT_A_TIME, len(table), _ROWS_AT_A_TIME), axis=1)

    def predict_members(self, X: npt.ArrayLike) -> Array:
        """(samples, trees): the class that each tree chooses."""
        choices = np.hstack([member_choices(self._predictor, part) for part in self._table(X)])
        return np.asarray(self.classes_[choices.T])

    def votes(self, X: npt.ArrayLike) -> Array:
        """(samples, classes): how many trees choose each class."""
        parts = [count_votes(self._predictor, len(self.classes_), x).T for x in self._table(X)]
        return np.vstack(parts, dtype=np.int64)

    def predict_proba(self, X: npt.ArrayLike) -> Array:
        """Each class's share of the votes."""
        return self.votes(X) / len(self.forest_.roots)

    def predict(self, X: npt.ArrayLike) -> Array:
        """The class with the most votes; of equals, the first."""
        winners = self.votes(X).argmax(axis=1)
        return np.asarray(self.classes_[winners])


class PixelClassifier(Summarised, BaseEstimator):  # type: ignore[misc]
    """Map a cube from a few labelled pixels, with a rotation ensemble over kinds of feature.

    Cubes and labels are anything that `open_raster` and `open_labels` take or return.

    Parameters
    ----------
    kinds : a list of `FeatureKind`. None is the default preset's.
    ensemble : an unfitted `RotationEnsemble` that gives the settings; its groups are the kinds.

    Attributes
    ----------
    classes_ : the class numbers, sorted.
    class_names_ : the name of each number, where the labels have names.
    weights_ : the weight of each group of features.
    """

    def __init__(
        self, kinds: list[FeatureKind] | None = None, ensemble: RotationEnsemble | None = None
    ) -> None:
        self.kinds = kinds
        self.ensemble = ensemble

    @classmethod
    def from_preset(cls, preset: Preset, **changes: Any) -> Self:
        """The settings of `--preset`.

        Change `profile`, `profile_components`, `radii` or any parameter of `RotationEnsemble`.
        """
        recipe = preset_recipe(preset, **changes)
        return cls(list(recipe.kinds), RotationEnsemble(**asdict(recipe.settings)))

    @classmethod
    def from_model(cls, model: PixelModel) -> Self:
        return cls(model.kinds, RotationEnsemble(**asdict(model.settings)))._adopt(model)

    def _adopt(self, model: PixelModel) -> Self:
        self.model_, self.classes_, self.weights_ = model, model.classes, model.weights
        self.class_names_ = model.names
        return self

    def recipe(self) -> PixelRecipe:
        default = preset_recipe("default")
        return PixelRecipe(
            default.kinds if self.kinds is None else self.kinds,
            default.settings if self.ensemble is None else self.ensemble._settings(),
        )

    def fit(self, cube: "Raster | Sequence[Raster]", labels: "Raster | Sequence[Raster]") -> Self:
        """A list of cubes is several scenes. They share the labels, or have a list of their own."""
        recipe = self.recipe()
        return self._adopt(train_pixel_model(as_examples(cube, labels), recipe)[0])

    def classify(self, cube: Raster, min_confidence: float | None = None) -> xr.Dataset:
        """A lazy `map`, `confidence` and `probability`, from one pass.

        Below `min_confidence`, the map holds `attrs["unclassified"]`.
        """
        check_is_fitted(self)
        return self.model_.classify(open_raster(cube), min_confidence)

    def predict(self, cube: Raster) -> xr.DataArray:
        """The lazy (y, x) map of class numbers. Nodata comes out as `attrs["nodata"]`."""
        return self.classify(cube)["map"]

    def predict_proba(self, cube: Raster) -> xr.DataArray:
        """Lazy (class, y, x): each class's share of the votes, and NaN at nodata."""
        return self.classify(cube)["probability"]

    @property
    def fingerprint(self) -> str:
        """The checksum of all that the fitted model stores."""
        return self.model_.to_data().checksum()

    def save(self, path: PathLike, *, overwrite: bool = False) -> Self:
        check_is_fitted(self)
        with staged(path, "pixel model", overwrite) as target:
            write_model(target, "pixel model", self.model_.to_data())
        return self
