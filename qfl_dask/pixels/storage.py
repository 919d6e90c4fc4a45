"""A pixel model's estimator and kinds of feature, as stored data that is checked on reading."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qfl_dask.errors import require_positive
from qfl_dask.estimators.blending import Blend
from qfl_dask.estimators.kernel_ensemble import KernelRotationEnsemble
from qfl_dask.estimators.kernel_regressor import KernelRotationRegressor
from qfl_dask.estimators.rotation_ensemble import RotationEnsemble
from qfl_dask.estimators.stacking import Committee
from qfl_dask.features.kinds import FeatureKind
from qfl_dask.features.log_bands import LogBands  # noqa: F401 (a kind that models name)
from qfl_dask.features.profile import MorphologicalProfile  # noqa: F401 (another)
from qfl_dask.features.scales import EdgeAwareScales
from qfl_dask.features.stack import FeatureStack
from qfl_dask.features.words import SpectralWords  # noqa: F401 (and others)
from qfl_dask.io.foreign_parts import foreign_data, foreign_part
from qfl_dask.io.model_store import ModelData
from qfl_dask.kernels.forest import Forest
from qfl_dask.pixels.table import is_foldable, is_kernel_ensemble, is_kernel_regressor
from qfl_dask.pixels.targets import Amounts, Target

# What EdgeAwareScales did in formats 1 and 2, which did not store these.
_EARLIER_SCALES = {"strengths": [5.0] * 4, "limit": 64}


def estimator_data(fitted: Any) -> ModelData:
    if is_kernel_ensemble(fitted):
        fields = {"settings": fitted.settings(), "members": fitted.weights_}
        members: Committee = fitted.committee_
        return ModelData(fields, {}) | members.to_data()
    if is_kernel_regressor(fitted):
        blend: Blend = fitted.blend_
        fields = {"settings": fitted.settings(), "members": fitted.weights_}
        return ModelData(fields, {}) | blend.to_data()
    if not is_foldable(fitted):
        return foreign_data("ensemble", fitted)
    fields = {"settings": fitted.settings(), "weights": fitted.weights_.tolist()}
    return ModelData(fields, fitted.forest_._asdict())


def read_kinds(data: ModelData) -> list[FeatureKind]:
    n_kinds = sum(name.startswith("kind") for name in data.fields)
    kinds = [FeatureKind.from_data(data, f"kind{number}") for number in range(n_kinds)]
    for number, kind in enumerate(kinds):
        if (
            isinstance(kind, EdgeAwareScales)
            and "limit" not in data.fields[f"kind{number}"]["fields"]
        ):
            kind.set_params(**_EARLIER_SCALES)
    return kinds


def _read_forest(data: ModelData) -> Forest:
    sizes = {name: len(array) for name, array in data.arrays.items()}
    return Forest(
        data.array("centre", np.float64, sizes["centre"]),
        data.array("term_starts", np.int32, sizes["term_starts"]),
        data.array("term_planes", np.int32, sizes["term_planes"]),
        data.array("term_weights", np.float32, sizes["term_planes"]),
        data.array("roots", np.int32, sizes["roots"]),
        data.array("components", np.int32, sizes["components"]),
        data.array("thresholds", np.float32, sizes["components"]),
        data.array("children", np.int32, sizes["components"], 2),
    )


def _read_regressor(
    data: ModelData, target: Amounts, stack: FeatureStack, trusted: Sequence[str]
) -> Any:
    if target.has_intervals != ("settings" in data.fields):
        raise ValueError("its estimator does not fit its intervals")
    if not target.has_intervals:
        return foreign_part(data, "ensemble", trusted)
    fitted, count = KernelRotationRegressor(**data.fields["settings"]), len(target.names)
    fitted.validate()
    fitted.amount_shape_, fitted.n_features_in_ = (count,) if count > 1 else (), len(stack.names)
    fitted.weights_ = {str(name): float(x) for name, x in data.fields["members"].items()}
    fitted.blend_ = Blend.from_data(data, len(stack.names), target.bounds)
    return fitted


def read_estimator(
    data: ModelData, target: Target, stack: FeatureStack, trusted: Sequence[str]
) -> Any:
    """The fitted estimator, which must fit this target and these features."""
    if isinstance(target, Amounts):
        return _read_regressor(data, target, stack, trusted)
    classes = target.numbers
    if "settings" not in data.fields:
        fitted = foreign_part(data, "ensemble", trusted)
        if not np.array_equal(fitted.classes_, classes):
            raise ValueError("its estimator has other classes")
        return fitted
    if "members" in data.fields:
        fitted = KernelRotationEnsemble(**data.fields["settings"])
        fitted.validate()
        fitted.classes_, fitted.n_features_in_ = classes, len(stack.names)
        fitted.weights_ = {str(name): float(x) for name, x in data.fields["members"].items()}
        fitted.committee_ = Committee.from_data(data, len(stack.names), len(classes))
        return fitted
    fitted, forest = RotationEnsemble(**data.fields["settings"]), _read_forest(data)
    fitted.validate(len(stack.owners))
    forest.validate(len(classes))
    if len(forest.centre) != stack.mixing.shape[1]:
        raise ValueError("its trees do not read the planes that its kinds of feature make")
    if len(forest.roots) != fitted.n_estimators:
        raise ValueError(f"it does not have its {fitted.n_estimators} trees")
    for weight in data.fields["weights"]:
        require_positive("a weight", weight)
    fitted.classes_, fitted.weights_ = classes, np.array(data.fields["weights"], float)
    fitted.forest_, fitted.n_features_in_ = forest, len(forest.centre)
    return fitted
