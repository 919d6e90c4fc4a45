"""A learned codebook: all that is needed to turn an image into a descriptor."""

from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np

from qfl_dask.errors import require_integer, require_positive
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.model_store import ModelData
from qfl_dask.kernels import Array
from qfl_dask.kernels.patch_basis import Projection
from qfl_dask.kernels.shortlist import FilterBank, SearchHint
from qfl_dask.kernels.value_range import ValueRange
from qfl_dask.scenes.settings import MAX_PATCH_VALUES, Settings


@dataclass(frozen=True, eq=False)
class Codebook:
    settings: Settings
    bands: int
    band_names: list[str] | None
    value_range: ValueRange
    eigenvalues: Array  # (components,)
    components: Array  # (components, entries, parts): basis vectors, with 4 parts in QPCA
    projection: Projection
    words: Array  # (words, dimensions)
    hint: SearchHint

    @property
    def layout(self) -> BandLayout:
        return BandLayout(self.bands, self.band_names)

    @property
    def floor(self) -> float:
        return self.value_range.floor(self.settings.variance_floor)

    @cached_property
    def bank(self) -> FilterBank:
        return FilterBank(*self.projection.filter_bank(self.words), self.hint)

    @cached_property
    def fingerprint(self) -> str:
        return self.to_data().checksum()

    def to_data(self) -> ModelData:
        return ModelData(
            {
                "settings": self.settings.to_json(),
                "bands": self.bands,
                "band_names": self.band_names,
                "value_range": asdict(self.value_range),
                "search_rank": self.hint.rank,
            },
            {
                "eigenvalues": self.eigenvalues,
                "components": self.components,
                "projection": self.projection.matrix,
                "offset": self.projection.offset,
                "words": self.words,
                "patch_moment": self.hint.moment,
            },
        )

    @classmethod
    def from_data(cls, data: ModelData) -> "Codebook":
        settings = Settings(**data.fields["settings"])
        bands, rank = data.fields["bands"], data.fields["search_rank"]
        require_integer("bands", bands, 1, MAX_PATCH_VALUES)
        n_values = settings.n_values(bands)
        require_integer("search_rank", rank, 1, n_values)
        value_range = ValueRange(**data.fields["value_range"])
        require_positive("the variance floor", value_range.floor(settings.variance_floor))
        layout = BandLayout(bands, data.fields["band_names"])

        parts = 4 if settings.basis == "qpca" else 1
        size = settings.patch_size**2 * -(-bands // parts)
        dimensions = (settings.n_components or size) * parts
        return cls(
            settings,
            bands,
            layout.names,
            value_range,
            data.array("eigenvalues", np.float64, size),
            data.array("components", np.float64, size, size, parts),
            Projection(
                data.array("projection", np.float64, dimensions, n_values),
                data.array("offset", np.float64, dimensions),
            ),
            data.array("words", np.float64, settings.n_words, dimensions),
            SearchHint(data.array("patch_moment", np.float64, n_values, n_values), rank),
        )
