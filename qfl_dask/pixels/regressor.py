"""The pixel regressor: kinds of feature and an estimator, from labelled amounts to a lazy map."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import xarray as xr
from sklearn.base import is_regressor

from qfl_dask import presets
from qfl_dask.errors import InputError
from qfl_dask.features.cube import coords_of
from qfl_dask.features.kinds import FeatureKind
from qfl_dask.inputs import guards_inputs
from qfl_dask.io.labels.opening import Rasters, as_examples
from qfl_dask.io.outputs.staging import Output
from qfl_dask.io.rasters.opening import Raster, open_stored
from qfl_dask.locations import PathLike
from qfl_dask.pixels.labelled import Examples, TrainingSet
from qfl_dask.pixels.measured import read_measured_set, worded_for_amounts
from qfl_dask.pixels.model import PixelModel
from qfl_dask.pixels.table import FeatureTable, feature_table, is_kernel_regressor, weight_parameter
from qfl_dask.pixels.targets import Amounts


class PixelRegressor(PixelModel):
    """Map amounts, such as biomass, height or cover fractions, from a few labelled pixels.

    Rasters are anything that `open_raster` takes or returns, and labels anything that
    `open_amounts` does. The parts' own parameters can be set as for `PixelClassifier`.

    Parameters
    ----------
    kinds : a list of `FeatureKind`. None is the classifier's default, and `LogBands`.
    ensemble : any scikit-learn regressor. None is `KernelRotationRegressor()`, which alone gives
        intervals.

    Attributes
    ----------
    quantities_ : the name of each amount.
    kinds_, ensemble_ : the fitted parts.
    n_pixels_, left_out_ : after `fit`, the pixels used, and the labels not used.
    unlike_share_ : after `fit`, the share of the training scene that is unlike all the labels.
    """

    target_: Amounts
    _target_type = Amounts

    def _default_parts(self) -> dict[str, Any]:
        return dict(zip(("kinds", "ensemble"), presets.for_amounts(), strict=True))

    def _require_estimator(self, ensemble: Any, kinds: Sequence[FeatureKind]) -> None:
        is_estimator = hasattr(ensemble, "__sklearn_tags__") and not isinstance(ensemble, type)
        if not is_estimator or not is_regressor(ensemble):
            raise InputError(f"`ensemble` must be a scikit-learn regressor, not {ensemble!r}.")
        if is_kernel_regressor(ensemble):
            ensemble.validate()

    def examples(self, cube: Rasters, labels: Any, **options: Any) -> Examples:
        """Each raster with its layer of amounts. See `as_examples`."""
        return as_examples(cube, labels, quantity=True, **options)

    def fit(
        self,
        cube: Rasters,
        amounts: "Raster | Sequence[Raster] | None" = None,
        sample_weight: "Raster | Sequence[Raster] | None" = None,
        *,
        field: str | Sequence[str] | None = None,
    ) -> Self:
        """Train on the pixels of one raster or several whose amounts are known.

        Parameters
        ----------
        cube, sample_weight : as for `PixelClassifier.fit`.
        amounts : (y, x) or (quantity, y, x) with NaN where unknown; points or polygons; or classes
            that are finer than the pixels, whose fractions are learned. None is the manifest's.
        field : the attribute of the points or polygons that holds the amount, or several.
        """
        return self._fit(self.examples(cube, amounts, field=field), sample_weight)

    def _fit(self, examples: Examples, sample_weight: Any) -> Self:
        kinds, ensemble = self.checked_parts()
        if sample_weight is not None:
            weight_parameter(ensemble)
        training = read_measured_set(examples, self.seed, sample_weight)
        return self.fit_table(training, feature_table(training, kinds, estimator=ensemble))

    def fit_table(self, training: TrainingSet, table: FeatureTable) -> Self:
        """The last step of `fit`, for features that are computed already."""
        super().fit_table(training, table)
        self.n_pixels_, self.left_out_ = len(table.pixels), worded_for_amounts(self.left_out_)
        return self

    def _target_of(self, training: TrainingSet, table: FeatureTable) -> Amounts:
        names, has_intervals = list(training.names.values()), is_kernel_regressor(self.ensemble_)
        return Amounts.of(names, table.pixels.truth.reshape(-1, len(names)), has_intervals)

    @guards_inputs("path")
    def fit_to(
        self,
        cube: Rasters,
        path: PathLike,
        amounts: "Raster | Sequence[Raster] | None" = None,
        *,
        overwrite: bool = False,
        scratch: "PathLike | None" = None,
        trusted: Sequence[str] = (),
    ) -> bool:
        """`fit` and then `save`, as `qfl pixels train` does. Returns whether it trained.

        If `path` holds a model from the same inputs and parameters, that is loaded instead, with
        `trusted` as for `load`.
        """
        examples, output = self.examples(cube, amounts), Output.at(path, overwrite, scratch=scratch)
        return self._fit_once(partial(self._fit, examples, None), examples, None, output, trusted)

    @property
    def quantities_(self) -> list[str]:
        return self.target_.names

    def estimate(
        self, cube: Raster, *, max_novelty: float = 1, match_radiometry: bool = False
    ) -> xr.Dataset:
        """A lazy `map`, the `lower` and `upper` ends of its 90% interval, and `novelty`.

        All are float32, with NaN at nodata. Several amounts lie along the dimension `quantity`.

        Parameters
        ----------
        max_novelty : give NaN above this novelty. At 1 that is ground plainly unlike all the
            labels. Ground past that, if it is mapped, tends to the labels' mean, and its interval
            to their range. `inf` also maps a scene unlike the training one.
        match_radiometry : as for `PixelClassifier.classify`.
        """
        raster = open_stored(self.masked_alike(cube))
        scores = self._scores(raster, max_novelty, match_radiometry)
        result = self.target_.layers(scores.planes, coords_of(raster), max_novelty)
        return result.assign(scores.layers)

    def predict(self, cube: Raster) -> xr.DataArray:
        """The lazy map: (y, x), or (quantity, y, x) for several amounts."""
        return self.estimate(cube)["map"]
