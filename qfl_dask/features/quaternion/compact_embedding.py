"""What the default method stores for an image: an embedding of its moments, and statistics."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from qfl_dask.errors import require_integer
from qfl_dask.io.model_store import ModelData
from qfl_dask.kernels import Array, image_statistics
from qfl_dask.kernels.cosines import unit_rows
from qfl_dask.kernels.embedding import Embedding, learn_embedding

STATISTICS = image_statistics.NAMES
STATISTIC_WEIGHT = 0.05  # of one deviation, beside an embedding of unit length

_MOST_DEVIATIONS, _LEAST_DEVIATION = 15, 0.03


@dataclass(frozen=True, eq=False)
class CompactEmbedding:
    """Rows of unit length, which end in statistics that count for little in a likeness.

    Those serve novelty: a blank tile has a direction like any other, but not a contrast.
    """

    projection: Embedding
    statistic_centres: Array
    statistic_deviations: Array

    @classmethod
    def learn(cls, moments: Array, statistics: Array, views: Array, width: int) -> Self:
        """Learn from images' moments and statistics, and the moments of views of the first."""
        projection = learn_embedding(moments, views, width - len(STATISTICS))
        low, middle, high = np.quantile(statistics, [0.16, 0.5, 0.84], axis=0)
        return cls(projection, middle, (high - low) / 2 + _LEAST_DEVIATION)

    @property
    def width(self) -> int:
        return len(self.projection.axes) + len(STATISTICS)

    @property
    def feature_names(self) -> list[str]:
        return [*(f"component{i}" for i in range(len(self.projection.axes))), *STATISTICS]

    def __call__(self, moments: Array, statistics: Array) -> Array:
        """float32 (images, features), rounded as a store keeps them. No moments give zeros."""
        components = unit_rows(self.projection(moments))
        components[~components.any(axis=1), 0] = 1  # the archive's very mean is not nodata
        scores = (statistics - self.statistic_centres) / self.statistic_deviations
        slight = STATISTIC_WEIGHT * scores.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        rows = unit_rows(np.hstack([components, slight])) * moments.any(axis=1, keepdims=True)
        return np.asarray(rows.astype(np.float16), np.float32)

    def to_data(self) -> ModelData:
        arrays = {
            "embedding_centre": self.projection.centre,
            "embedding_axes": self.projection.axes,
            "statistic_centres": self.statistic_centres,
            "statistic_deviations": self.statistic_deviations,
        }
        return ModelData({}, arrays)

    @classmethod
    def from_data(cls, data: ModelData, n_moments: int) -> Self:
        count = len(data.arrays["embedding_axes"])
        require_integer("the length of embedding_axes", count, 1, 1 << 14)
        projection = Embedding(
            data.array("embedding_centre", np.float32, n_moments),
            data.array("embedding_axes", np.float32, count, n_moments),
        )
        centres = data.array("statistic_centres", np.float64, len(STATISTICS))
        deviations = data.array("statistic_deviations", np.float64, len(STATISTICS))
        if deviations.min() <= 0:
            raise ValueError("its statistics have no spread")
        return cls(projection, centres, deviations)
