"""The features of the labelled pixels, and an estimator fitted to them."""

from collections.abc import Mapping, Sequence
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
from qfl_dask.features.cube import Cube, gather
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


def _spatial_planes(
    training: TrainingSet,
    pixels: LabelledPixels,
    stack: FeatureStack,
    sampled: Mapping[Cube, Array],
) -> tuple[Array, Array]:
    """The spatial planes at the labelled pixels, and at each cube's `sampled` rows and columns.

    Both are gathered together, so that no tile is computed twice.
    """
    scene, wanted, counts = training.scene, [], []
    for number, cube in zip(np.unique(training.pixels.raster), [scene, *scene.others], strict=True):
        own = pixels.raster == number
        places = np.array([pixels.y[own], pixels.x[own]])
        counts.append(places.shape[1])
        y, x = np.hstack([places, sampled[cube]]) if cube in sampled else places
        wanted.append((cube, [kind.training_planes(cube) for kind in stack.spatial], y, x))
    found = zip(gather(wanted, "Computing features"), counts, strict=True)
    labelled, unlabelled = zip(*(np.split(table, [count]) for table, count in found), strict=True)
    return np.concatenate(labelled), np.concatenate(unlabelled)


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

    located = scene.sample.located(_SCENE_ROWS)
    own, others = [pixels.spectra], [np.concatenate([spectra for *_, spectra in located])]
    if stack.spatial:
        is_read = reads_scene(estimator) or len(novelty_columns(stack))
        sampled = {cube: np.array([y, x]) for cube, y, x, _ in located if is_read}
        at_labels, at_sample = _spatial_planes(training, pixels, stack, sampled)
        own.append(at_labels)
        others.append(np.pad(at_sample, [(0, len(others[0]) - len(at_sample)), (0, 0)]))
    labelled, unlabelled = (np.hstack(x, dtype=np.result_type(*x, "f4")) for x in (own, others))
    if not (is_finite := np.isfinite(labelled).all(axis=0)).all():
        names = np.array(stack.names)[stack.mixing @ ~is_finite != 0]
        raise InputError(f"{few(names, 3)}: not finite at some labelled pixels of {scene.source}.")
    unlabelled = unlabelled[np.isfinite(unlabelled).all(axis=1)]
    return FeatureTable(pixels, stack, labelled, unlabelled if len(unlabelled) else labelled)
