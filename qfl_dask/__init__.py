"""Labels and maps from remote-sensing imagery, from few examples, on Dask."""

import importlib
from typing import TYPE_CHECKING, Any

from qfl_dask.version import __version__ as __version__

if TYPE_CHECKING:
    from qfl_dask.errors import InputError as InputError
    from qfl_dask.evaluating import assess as assess
    from qfl_dask.evaluating import evaluate_pixels as evaluate_pixels
    from qfl_dask.evaluating import evaluate_scenes as evaluate_scenes
    from qfl_dask.io.images.opening import open_images as open_images
    from qfl_dask.io.labels.opening import open_labels as open_labels
    from qfl_dask.io.outputs.ingesting import ingest as ingest
    from qfl_dask.io.outputs.maps import write_map as write_map
    from qfl_dask.io.rasters.opening import open_raster as open_raster
    from qfl_dask.io.samples import sample_data as sample_data
    from qfl_dask.loading import load as load
    from qfl_dask.pixels.estimators import PixelClassifier as PixelClassifier
    from qfl_dask.pixels.estimators import RotationEnsemble as RotationEnsemble
    from qfl_dask.pixels.kinds import BandMixture as BandMixture
    from qfl_dask.pixels.kinds import FeatureKind as FeatureKind
    from qfl_dask.pixels.kinds import SpectralGradient as SpectralGradient
    from qfl_dask.pixels.kinds import Spectrum as Spectrum
    from qfl_dask.pixels.profile import MorphologicalProfile as MorphologicalProfile
    from qfl_dask.pixels.scales import EdgeAwareScales as EdgeAwareScales
    from qfl_dask.reports import pictures as pictures
    from qfl_dask.reports.report import Report as Report
    from qfl_dask.scenes.descriptors import open_features as open_features
    from qfl_dask.scenes.estimators import QuaternionFeatures as QuaternionFeatures
    from qfl_dask.scenes.estimators import QuaternionMoments as QuaternionMoments
    from qfl_dask.scenes.estimators import SceneClassifier as SceneClassifier
    from qfl_dask.scenes.search import search as search

# Imported on first use: a command should not wait for libraries that it does not need.
_HOMES = {
    "BandMixture": "pixels.kinds",
    "EdgeAwareScales": "pixels.scales",
    "FeatureKind": "pixels.kinds",
    "InputError": "errors",
    "MorphologicalProfile": "pixels.profile",
    "PixelClassifier": "pixels.estimators",
    "QuaternionFeatures": "scenes.estimators",
    "QuaternionMoments": "scenes.estimators",
    "Report": "reports.report",
    "RotationEnsemble": "pixels.estimators",
    "SceneClassifier": "scenes.estimators",
    "SpectralGradient": "pixels.kinds",
    "Spectrum": "pixels.kinds",
    "assess": "evaluating",
    "evaluate_pixels": "evaluating",
    "evaluate_scenes": "evaluating",
    "ingest": "io.outputs.ingesting",
    "load": "loading",
    "open_features": "scenes.descriptors",
    "open_images": "io.images.opening",
    "open_labels": "io.labels.opening",
    "open_raster": "io.rasters.opening",
    "pictures": "reports.pictures",
    "sample_data": "io.samples",
    "search": "scenes.search",
    "write_map": "io.outputs.maps",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_HOMES[name]}")
    return module if name == "pictures" else getattr(module, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
