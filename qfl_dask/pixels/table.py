"""The features of the labelled pixels, and an estimator fitted to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import has_fit_parameter

from qfl_dask.errors import InputError, few
from qfl_dask.estimators.resampling import repeated_rows
from qfl_dask.estimators.rotation_ensemble import RotationEnsemble
from qfl_dask.features.cube import gather
from qfl_dask.features.kinds import FeatureKind
from qfl_dask.features.stack import FeatureStack
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.pixels.labelled import LabelledPixels, TrainingSet


def is_foldable(estimator: object) -> bool:
    """Whether it is our own ensemble, which is folded to read planes and not features."""
    return type(estimator) is RotationEnsemble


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

    def take(self, rows: Any) -> Self:
        return replace(self, pixels=self.pixels.take(rows), planes=self.planes[rows])

    def features(self) -> Array:
        """float32 (pixels, features)."""
        return np.asarray(self.planes @ self.stack.mixing.T.astype(self.planes.dtype), np.float32)

    def fit(self, estimator: Any) -> Any:
        """A copy of any scikit-learn classifier, fitted to these pixels and their weights."""
        estimator, classes, weights = clone(estimator), self.pixels.classes, self.pixels.weights
        weighted = {} if np.all(weights == 1) else {weight_parameter(estimator): weights}
        if not is_foldable(estimator):
            return estimator.fit(self.features(), classes, **weighted)
        stack = self.stack
        estimator.set_params(groups=pd.Categorical(stack.groups, range(len(stack.owners))))
        layout = {"regions": self.pixels.regions(), "is_spectral": stack.is_spectral}
        estimator.fit(self.features(), classes, **weighted, **layout).set_params(groups=None)
        rows = repeated_rows(weights, len(classes)) if weighted else slice(None)
        return estimator.folded(stack.mixing, self.planes[rows].mean(axis=0, dtype=np.float64))


@one_blas_thread
def feature_table(
    training: TrainingSet, kinds: Sequence[FeatureKind], rows: Any = slice(None)
) -> FeatureTable:
    """Fit the kinds to the training rasters, and compute them at these of the labelled pixels."""
    pixels, located = training.pixels.take(rows), []
    for number in np.unique(pixels.raster).tolist():
        cube, own = training.cubes[number], pixels.raster == number
        y, x = pixels.y[own], pixels.x[own]
        located.append((replace(cube, labelled_tiles=np.unique(cube.tile_at(y, x)).tolist()), y, x))
    first, *others = (cube for cube, *_ in located)
    together = replace(first, others=others)
    stack = FeatureStack([clone(kind).learn(together) for kind in kinds], training.bands.names)
    if not stack.names:
        raise InputError(f"These `kinds` give no feature for the bands of {first.source}.")

    tables = [pixels.spectra]
    if stack.spatial:
        wanted = [(c, [k.training_planes(c) for k in stack.spatial], y, x) for c, y, x in located]
        tables.append(np.concatenate(gather(wanted, "Computing features")))
    planes = np.hstack(tables, dtype=np.result_type(*tables, np.float32))
    if not (is_finite := np.isfinite(planes).all(axis=0)).all():
        names = np.array(stack.names)[stack.mixing @ ~is_finite != 0]
        raise InputError(f"{few(names, 3)}: not finite at some labelled pixels of {first.source}.")
    return FeatureTable(pixels, stack, planes)
