"""Any saved model as its estimator."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from qfl_dask.io.stores import read_record
from qfl_dask.locations import PathLike, locate

if TYPE_CHECKING:
    from qfl_dask.features.quaternion.extractors import QuaternionExtractor
    from qfl_dask.pixels.classifier import PixelClassifier
    from qfl_dask.pixels.regressor import PixelRegressor
    from qfl_dask.scenes.classifier import SceneClassifier


def load(
    path: PathLike, *, trusted: Sequence[str] = ()
) -> "QuaternionExtractor | SceneClassifier | PixelClassifier | PixelRegressor":
    """Load a saved codebook or model, or the codebook of a feature store.

    A model may hold parts of qfl and of scikit-learn. Any other class or function could run any
    code, so it loads only if `trusted` has its full name. The error lists those names.
    """
    store = locate(path)
    # Imported late, so that a command loads the kernels of only its own method.
    record = read_record(store, "codebook", "scene model", "pixel model", "features")
    match record:
        case {"kind": "pixel model", "fields": {"quantities": _}}:
            from qfl_dask.pixels.regressor import PixelRegressor

            return PixelRegressor.read(store, trusted)
        case {"kind": "pixel model"}:
            from qfl_dask.pixels.classifier import PixelClassifier

            return PixelClassifier.read(store, trusted)
        case {"kind": "scene model"}:
            from qfl_dask.scenes.classifier import SceneClassifier

            return SceneClassifier.read(store, trusted)
    from qfl_dask.features.quaternion.extractors import load_extractor

    return load_extractor(path)
