"""Labels and maps from remote-sensing imagery, from few examples, on Dask."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qfl_dask.errors import InputError as InputError
    from qfl_dask.io.images import open_images as open_images
    from qfl_dask.scenes.descriptors import open_features as open_features
    from qfl_dask.scenes.estimators import QuaternionFeatures as QuaternionFeatures
    from qfl_dask.scenes.estimators import SceneClassifier as SceneClassifier
    from qfl_dask.scenes.estimators import load as load

__version__ = "0.1.0"

# Imported on first use: a command should not wait for libraries that it does not need.
_HOMES = {
    "InputError": "errors",
    "QuaternionFeatures": "scenes.estimators",
    "SceneClassifier": "scenes.estimators",
    "load": "scenes.estimators",
    "open_features": "scenes.descriptors",
    "open_images": "io.images",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
