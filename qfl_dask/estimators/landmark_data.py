"""A `LandmarkModel` among a saved model's arrays."""

from qfl_dask.io.model_store import ModelData
from qfl_dask.kernels.landmarks import LandmarkModel


def landmark_data(model: LandmarkModel, prefix: str) -> ModelData:
    return ModelData({}, {f"{prefix}_{name}": x for name, x in model._asdict().items()})


def read_landmarks(data: ModelData, prefix: str, n_columns: int, n_scores: int) -> LandmarkModel:
    model = LandmarkModel(*(data.arrays[f"{prefix}_{name}"] for name in LandmarkModel._fields))
    model.validate(n_columns, n_scores)
    return model
