"""A pixel model's estimator and kinds of feature, as stored data that is checked on reading.

A stored kind is found by its class's name, so every module that has a built-in one is imported.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qfl_dask.estimators.kernel_ensemble import KernelRotationEnsemble
from qfl_dask.estimators.kernel_regressor import KernelRotationRegressor
from qfl_dask.estimators.rotation_ensemble import RotationEnsemble
from qfl_dask.features.kinds import FeatureKind
from qfl_dask.features.log_bands import LogBands  # noqa: F401
from qfl_dask.features.profile import MorphologicalProfile  # noqa: F401
from qfl_dask.features.scales import EdgeAwareScales
from qfl_dask.features.stack import FeatureStack
from qfl_dask.features.words import SpectralWords  # noqa: F401
from qfl_dask.io.foreign_parts import foreign_data, foreign_part
from qfl_dask.io.model_store import ModelData
from qfl_dask.pixels.table import is_ours
from qfl_dask.pixels.targets import Amounts, Target

# What EdgeAwareScales did in formats 1 and 2, which did not store these.
_EARLIER_SCALES = {"strengths": [5.0] * 4, "limit": 64}


def estimator_data(fitted: Any) -> ModelData:
    """One of our ensembles as plain data, or any other estimator through skops."""
    if not is_ours(fitted):
        return foreign_data("ensemble", fitted)
    members: ModelData = fitted.members_data()
    return ModelData({"settings": fitted.settings()}, {}) | members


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


def _read_regressor(
    data: ModelData, target: Amounts, stack: FeatureStack, trusted: Sequence[str]
) -> Any:
    if target.has_intervals != ("settings" in data.fields):
        raise ValueError("its estimator does not fit its intervals")
    if not target.has_intervals:
        return foreign_part(data, "ensemble", trusted)
    fitted, count = KernelRotationRegressor(**data.fields["settings"]), len(target.names)
    fitted.amount_shape_, fitted.n_features_in_ = (count,) if count > 1 else (), len(stack.names)
    fitted.validate()
    fitted.bounds_ = target.bounds._asdict()
    return fitted.read_members(data)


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
        fitted.n_features_in_ = len(stack.names)
    else:  # which is folded to read the planes
        fitted = RotationEnsemble(**data.fields["settings"])
        fitted.validate(len(stack.owners))
        if len(data.arrays["roots"]) != fitted.n_estimators:
            raise ValueError(f"it does not have its {fitted.n_estimators} trees")
        fitted.n_features_in_ = stack.mixing.shape[1]
    fitted.classes_ = classes
    return fitted.read_members(data)
