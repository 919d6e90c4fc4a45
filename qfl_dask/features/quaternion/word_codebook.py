"""The paper's method: every patch gets its nearest word, and words are counted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qfl_dask.errors import require_integer, require_positive
from qfl_dask.features.quaternion.codebook import Codebook, stored_layout
from qfl_dask.features.quaternion.parameters import cells_of, patch_length, word_parameters
from qfl_dask.io.images.collection import ImagePart
from qfl_dask.io.model_store import ModelData
from qfl_dask.kernels import Array
from qfl_dask.kernels.encoder import pool_words, word_strips
from qfl_dask.kernels.patch_basis import Projection
from qfl_dask.kernels.shortlist import FilterBank, SearchHint
from qfl_dask.kernels.value_range import ValueRange


@dataclass(frozen=True, eq=False)
class WordCodebook(Codebook):
    """What `QuaternionFeatures` learns: a basis, the projection onto it, and the words."""

    eigenvalues: Array  # (components,)
    components: Array  # (components, entries, parts): basis vectors, with 4 parts in QPCA
    projection: Projection
    words: Array  # (words, dimensions)
    hint: SearchHint

    is_histogram = True

    @property
    def cells(self) -> tuple[int, ...]:
        return cells_of(self.settings.grid)

    @property
    def n_features(self) -> int:
        return len(self.words) * self.cells[0] * self.cells[1]

    def feature_names(self) -> list[str]:
        cells = [f"cell{y}_{x}_" for y, x in np.ndindex(self.cells)]
        prefixes = cells if len(cells) > 1 else [""]
        return [f"{prefix}word{i}" for prefix in prefixes for i in range(len(self.words))]

    @property
    def least_size(self) -> int:
        return int(self.settings.patch_size)

    @property
    def halo(self) -> int:
        return self.least_size - 1

    @property
    def floor(self) -> float:
        return self.value_range.floor(self.settings.variance_floor)

    @cached_property
    def bank(self) -> FilterBank:
        return FilterBank(*self.projection.filter_bank(self.words), self.hint)

    @cached_property
    def on_gpu(self) -> Any:
        from qfl_dask.kernels.cuda.words import Bank

        return Bank.of(self.bank.filters, self.bank.biases)

    @property
    def _search(self) -> tuple[int, int, float, Any]:
        bank = self.on_gpu if self.device == "cuda" else self.bank
        return self.settings.patch_size, self.settings.stride, self.floor, bank

    def words_of(self, pixels: Array) -> Array:
        """The nearest word of each patch of a (y, x, band) image, as (rows, columns)."""
        if self.device == "cuda":
            from qfl_dask.kernels.cuda.words import encode

            return np.asarray(encode([pixels], *self._search)[0])
        return np.concatenate([words for _, words in word_strips(pixels, *self._search)])

    def pooled(self, like: ImagePart, pixels: Sequence[Array]) -> Array:
        size, stride, grid = self.settings.patch_size, self.settings.stride, self.cells
        skips, cells = [], []
        for origin, length, n_cells in zip(like.origin, like.image_size, grid, strict=True):
            n_patches = (length - size) // stride + 1
            skips.append(-origin % stride)
            cells.append(np.arange(-(-origin // stride), n_patches) * n_cells // n_patches)
        pixels = [part[skips[0] :, skips[1] :] for part in pixels]
        if self.device == "cuda":
            from qfl_dask.kernels.cuda.words import encode

            return encode(pixels, *self._search, cells, grid)
        counts = np.zeros((len(pixels), *grid, self.settings.n_words))
        for part, own in zip(pixels, counts, strict=True):
            for first, words in word_strips(part, *self._search):
                pool_words(words, cells[0][first:], cells[1], own)
        return counts.reshape(len(pixels), -1)

    def word_patches(self) -> Array:
        side, inverse = self.settings.patch_size, np.linalg.pinv(self.projection.matrix)
        patches: Array = (self.words + self.projection.offset) @ inverse.T
        return patches.reshape(len(patches), side, side, -1)

    def to_data(self) -> ModelData:
        return ModelData(
            self._common_fields() | {"search_rank": self.hint.rank},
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
    def from_data(cls, data: ModelData) -> "WordCodebook":
        settings, layout = word_parameters(data.fields["settings"]), stored_layout(data)
        value_range, rank = ValueRange(**data.fields["value_range"]), data.fields["search_rank"]
        n_values = patch_length(settings, layout.count)
        require_integer("search_rank", rank, 1, n_values)
        require_positive("the variance floor", value_range.floor(settings.variance_floor))

        parts = 4 if settings.basis == "qpca" else 1
        size = settings.patch_size**2 * -(-layout.count // parts)
        dimensions = (settings.n_components or size) * parts
        return cls(
            layout.count,
            layout.names,
            value_range,
            settings,
            data.array("eigenvalues", np.float64, size),
            data.array("components", np.float64, size, size, parts),
            Projection(
                data.array("projection", np.float64, dimensions, n_values),
                data.array("offset", np.float64, dimensions),
            ),
            data.array("words", np.float64, settings.n_words, dimensions),
            SearchHint(data.array("patch_moment", np.float64, n_values, n_values), rank),
        )
