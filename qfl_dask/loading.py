"""Any saved model as its estimator."""

from qfl_dask.io.stores import read_record
from qfl_dask.locations import PathLike, locate
from qfl_dask.pixels.classifier import PixelClassifier
from qfl_dask.scenes.classifier import Features, SceneClassifier, fitted_features
from qfl_dask.scenes.descriptors import read_codebook
from qfl_dask.scenes.model import SceneModel


def load(path: PathLike) -> Features | SceneClassifier | PixelClassifier:
    """Load a saved codebook or model, or the codebook of a feature store."""
    store = locate(path)
    match read_record(store, "codebook", "scene model", "pixel model", "features")["kind"]:
        case "pixel model":
            return PixelClassifier.read(store)
        case "scene model":
            return SceneClassifier.from_model(SceneModel.read(store))
    return fitted_features(read_codebook(store))
