"""Presets: names for a feature extractor and an estimator that go together."""

from typing import Any, Literal, NamedTuple, get_args

from qfl_dask.choices import PresetName
from qfl_dask.errors import require_choice


class Preset(NamedTuple):
    features: Any
    estimator: Any


# Each job's parts are imported late, so that a command loads the kernels of only its own.
def _for_pixels() -> dict[str, Preset]:
    from qfl_dask.estimators.kernel_ensemble import KernelRotationEnsemble
    from qfl_dask.estimators.rotation_ensemble import RotationEnsemble
    from qfl_dask.features.broad_bands import BroadBands
    from qfl_dask.features.kinds import SpectralGradient, Spectrum
    from qfl_dask.features.profile import MorphologicalProfile
    from qfl_dask.features.scales import EdgeAwareScales
    from qfl_dask.features.words import QuaternionTexture, SpectralWords

    return {
        "default": Preset(
            [BroadBands(), EdgeAwareScales(), QuaternionTexture(), SpectralWords()],
            KernelRotationEnsemble(),
        ),
        "paper": Preset(
            [Spectrum(), SpectralGradient(), MorphologicalProfile(differential=True)],
            RotationEnsemble(
                "mlpa", weights=(1, 1, 10), n_estimators=20, n_subsets=5, n_components=10
            ),
        ),
    }


def for_amounts() -> Preset:
    """The default features of pixels with every band beside them, and a regressor."""
    from qfl_dask.estimators.kernel_regressor import KernelRotationRegressor
    from qfl_dask.features.log_bands import LogBands

    return Preset([*_for_pixels()["default"].features, LogBands()], KernelRotationRegressor())


def _for_scenes() -> dict[str, Preset]:
    from qfl_dask.estimators.linear_svm import LinearSVM
    from qfl_dask.estimators.self_training_ridge import SelfTrainingRidge
    from qfl_dask.features.quaternion.extractors import QuaternionFeatures, QuaternionMoments

    return {
        "default": Preset(QuaternionMoments(), SelfTrainingRidge()),
        "paper": Preset(QuaternionFeatures(), LinearSVM(kernel="chi2")),
    }


def preset(job: Literal["pixels", "scenes"], name: str) -> Preset:
    """New, unfitted parts."""
    require_choice("preset", name, get_args(PresetName))
    return (_for_pixels if job == "pixels" else _for_scenes)()[name]
