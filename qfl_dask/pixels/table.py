"""The features of the labelled pixels, and an estimator fitted to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from qfl_dask.errors import InputError, few
from qfl_dask.estimators.kernel_ensemble import KernelRotationEnsemble
from qfl_dask.estimators.kernel_regressor import KernelRotationRegressor
from qfl_dask.estimators.resampling import repeated_rows
from qfl_dask.estimators.rotation_ensemble import RotationEnsemble
from qfl_dask.estimators.views import SPECTRUM
from qfl_dask.features.cube import gather
from qfl_dask.features.kinds import FeatureKind
from qfl_dask.features.stack import FeatureStack
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.pixels.labelled import LabelledPixels, TrainingSet

# Mostly the spectrum, since the smoothed components change too much from one date to the next.
NOVELTY_SHARES = {SPECTRUM: 6, "mixture": 1, "middle texture": 1}

_SCENE_ROWS = 2500


def is_kernel_ensemble(estimator: object) -> bool:
    """Whether it is the default ensemble, which also learns from the unlabelled scene."""
    return type(estimator) is KernelRotationEnsemble


def is_kernel_regressor(estimator: object) -> bool:
    """Whether it is the default for amounts, which also learns from the unlabelled scene."""
    return type(estimator) is KernelRotationRegressor


def reads_scene(estimator: object) -> bool:
    return is_kernel_ensemble(estimator) or is_kernel_regressor(estimator)


def is_foldable(estimator: object) -> bool:
    """Whether it is our ensemble of trees, which is folded to read planes and not features."""
    return type(estimator) is RotationEnsemble


def is_ours(estimator: object) -> bool:
    return reads_scene(estimator) or is_foldable(estimator)


def novelty_columns(stack: FeatureStack) -> Array:
    """The features that novelty reads beside the spectrum."""
    return np.flatnonzero(np.isin(stack.group_names, list(NOVELTY_SHARES.keys() - {SPECTRUM})))


def weight_parameter(estimator: Any) -> str:
    """The name by which the estimator's `fit` takes weights. It is an error if it takes none."""
    if steps := getattr(estimator, "steps", None):  # a pipeline, whose last step learns
        return f"{steps[-1][0]}__{weight_parameter(steps[-1][1])}"
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    if hasattr(estimator, "estimator"):  # a search, which passes them on
        return weight_parameter(estimator.estimator)
    raise InputError(f"{type(estimator).__name__} takes no `sample_weight`.")


@dataclass(frozen=True)
class FeatureTable:
    """Labelled pixels with their planes: the bands, then the spatial planes of `stack`."""

    pixels: LabelledPixels
    stack: FeatureStack
    planes: Array  # (pixels, planes)
    scene: Array  # the same for a sample of the whole scene

    def take(self, rows: Any) -> Self:
        return replace(self, pixels=self.pixels.take(rows), planes=self.planes[rows])

    def features(self) -> Array:
        """float32 (pixels, features)."""
        return self.stack.features(self.planes)

    def fit(self, estimator: Any) -> Any:
        """A copy of any scikit-learn estimator, fitted to these pixels and their weights."""
        estimator, truth, weights = clone(estimator), self.pixels.truth, self.pixels.weights
        weighted = {} if np.all(weights == 1) else {weight_parameter(estimator): weights}
        stack, features = self.stack, self.features()
        if reads_scene(estimator):
            estimator.set_params(groups=stack.group_names)
            scene = {"regions": self.pixels.units, "unlabelled": stack.features(self.scene)}
            return estimator.fit(features, truth, **weighted, **scene).set_params(groups=None)
        if not is_foldable(estimator):
            return estimator.fit(features, truth, **weighted)
        estimator.set_params(groups=pd.Categorical(stack.groups, range(len(stack.owners))))
        estimator.fit(features, truth, **weighted, regions=self.pixels.regions)
        estimator.set_params(groups=None)
        rows = repeated_rows(weights, len(truth)) if weighted else slice(None)
        return estimator.folded(stack.mixing, self.planes[rows].mean(axis=0, dtype=np.float64))


@one_blas_thread
def feature_table(
    training: TrainingSet,
    kinds: Sequence[FeatureKind],
    rows: Any = slice(None),
    estimator: Any = None,
) -> FeatureTable:
    """Fit the kinds to the training rasters, and compute them at these of the labelled pixels.

    The scene's sample gets its spatial features only if `estimator` or novelty will read them.
    """
    pixels, scene = training.pixels, training.scene
    pixels = pixels if isinstance(rows, slice) or len(rows) == len(pixels) else pixels.take(rows)
    stack = FeatureStack([clone(kind).learn(scene) for kind in kinds], training.bands.names)
    if not stack.names:
        raise InputError(f"These `kinds` give no feature for the bands of {scene.source}.")

    owners, located = np.unique(training.pixels.raster), []
    for number, cube in zip(owners, [scene, *scene.others], strict=True):
        own = pixels.raster == number
        located.append((cube, pixels.y[own], pixels.x[own], pixels.spectra[own]))
    sampled = scene.sample.located(_SCENE_ROWS)
    tables = [np.concatenate([spectra for *_, spectra in located + sampled])]
    if stack.spatial:
        located += sampled if reads_scene(estimator) or len(novelty_columns(stack)) else []
        makers = {x: [k.training_planes(x) for k in stack.spatial] for x in (scene, *scene.others)}
        wanted = [(cube, makers[cube], y, x) for cube, y, x, _ in located]
        spatial = np.concatenate(gather(wanted, "Computing features"))
        tables.append(np.pad(spatial, [(0, len(tables[0]) - len(spatial)), (0, 0)]))
    planes = np.hstack(tables, dtype=np.result_type(*tables, np.float32))
    labelled, unlabelled = planes[: len(pixels)], planes[len(pixels) :]
    if not (is_finite := np.isfinite(labelled).all(axis=0)).all():
        names = np.array(stack.names)[stack.mixing @ ~is_finite != 0]
        raise InputError(f"{few(names, 3)}: not finite at some labelled pixels of {scene.source}.")
    unlabelled = unlabelled[np.isfinite(unlabelled).all(axis=1)]
    return FeatureTable(pixels, stack, labelled, unlabelled if len(unlabelled) else labelled)
