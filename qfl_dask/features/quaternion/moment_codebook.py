"""The default method: quaternion words in every pose, rings on them, and their second moments."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qfl_dask.errors import require_integer
from qfl_dask.features.quaternion.codebook import Codebook, stored_layout
from qfl_dask.features.quaternion.compact_embedding import STATISTICS, CompactEmbedding
from qfl_dask.features.quaternion.parameters import moment_parameters
from qfl_dask.io.images.collection import ImagePart
from qfl_dask.io.images.decoding import is_large
from qfl_dask.io.model_store import ModelData
from qfl_dask.jobs.threads import on_shared_threads, one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.equivariant import blockwise
from qfl_dask.kernels.equivariant.encoder import MomentEncoder
from qfl_dask.kernels.equivariant.harmonics import PARTS, Harmonics
from qfl_dask.kernels.equivariant.symmetry import DISC, N_POSES, PATCH_SIDE, ring_points
from qfl_dask.kernels.equivariant.words import Lattice, Words
from qfl_dask.kernels.image_statistics import image_statistics
from qfl_dask.kernels.value_range import ValueRange

_CORNER = np.zeros(1)


def _read_harmonics(data: ModelData, name: str, n_inputs: int) -> Harmonics:
    terms = data.array(f"{name}_terms", np.int32, n_inputs, N_POSES)
    widths = data.array(f"{name}_widths", np.int32, len(PARTS))
    if terms.min() < 0 or terms.max() >= n_inputs or widths.min() < 0 or widths @ PARTS != n_inputs:
        raise ValueError(f"its {name} harmonics are out of range")
    return Harmonics(terms, data.array(f"{name}_weights", np.float32, n_inputs, N_POSES), widths)


def _read_axes(data: ModelData, name: str, harmonics: Harmonics) -> list[Array]:
    return [
        data.array(f"{name}{i}", np.float32, len(data.arrays[f"{name}{i}"]), width)
        for i, width in enumerate(harmonics.widths.tolist())
    ]


@dataclass(frozen=True, eq=False)
class MomentCodebook(Codebook):
    """What `QuaternionMoments` learns. It cuts up images itself, as float sums round by chunk."""

    encoder: MomentEncoder
    embedding: CompactEmbedding | None = None

    reads_by_window = True

    @property
    def n_features(self) -> int:
        return self.embedding.width if self.embedding else self.encoder.n_features

    @property
    def stored_dtype(self) -> type:
        return np.float16 if self.embedding else np.float32

    @property
    def n_statistics(self) -> int:
        return len(STATISTICS) if self.embedding else 0

    @property
    def least_size(self) -> int:
        return self.encoder.least_size

    def feature_names(self) -> list[str]:
        if self.embedding:
            return self.embedding.feature_names
        counts = dict(zip(("map", "ring"), self.encoder.feature_counts, strict=True))
        return [f"{layer}_moment{i}" for layer, count in counts.items() for i in range(count)]

    @cached_property
    def on_gpu(self) -> Any:
        from qfl_dask.kernels.cuda.moments import Encoder

        return Encoder(self.encoder)

    def _sums(self, images: Sequence[Array], *windows: Any) -> Iterable[Any]:
        if self.device == "cuda":
            return list(self.on_gpu.sums(images, *windows))
        return [self.encoder.sums(planes, *windows) for planes in images]

    def moments(self, images: Sequence[Array]) -> Array:
        """(images, features) before any embedding, from planes of one size. No data gives zeros."""
        layers = zip(*self._sums(images, _CORNER, _CORNER, images[0].shape[1:]), strict=True)
        return self.encoder.descriptors(*(np.vstack(sums)[:, 0] for sums in layers))

    def _embedded(self, moments: Array, images: Iterable[Array]) -> Array:
        if not self.embedding:
            return moments
        return self.embedding(moments, np.array([image_statistics(x) for x in images]))

    def window_rows(self, pixels: Array, tops: Array, lefts: Array, side: int) -> Iterator[Array]:
        """The descriptors of each row of square windows, which have these corners."""
        planes = self.encoder.planes(pixels)
        [(maps, rings)] = self._sums([planes], tops, lefts, (side, side))
        for top, *sums in zip(tops, maps, rings, strict=True):
            windows = (planes[:, top : top + side, left : left + side] for left in lefts)
            yield self._embedded(self.encoder.descriptors(*sums), windows)

    def _of_large(self, pixels: Array) -> Array:
        """(1, features) for an image that is read and summed a piece at a time, on all cores."""

        def sums_of(piece: tuple[slice, slice]) -> blockwise.BlockSums:
            return blockwise.piece_sums(self.encoder, pixels[piece])

        pieces = blockwise.pieces(self.encoder, *pixels.shape[:2])
        sums = blockwise.added(on_shared_threads(sums_of, pieces))
        moments = self.encoder.descriptors(sums.maps.astype("f4"), sums.rings.astype("f4"))
        statistics = sums.statistics[None] / max(sums.area, 1)
        return self.embedding(moments, statistics) if self.embedding else moments

    @one_blas_thread
    def pooled(self, like: ImagePart, pixels: Sequence[Array]) -> Array:
        if is_large(*like.image_size):
            return np.vstack([self._of_large(x) for x in pixels])
        images = [self.encoder.planes(x) for x in pixels]
        return self._embedded(self.moments(images), images)

    def word_patches(self) -> Array:
        """The texture words in their first pose, as (words, y, x, band) patches."""
        filters, axes = self.encoder.words.filters, self.encoder.band_axes
        patches = np.zeros((len(filters) // N_POSES, PATCH_SIDE, PATCH_SIDE, self.bands))
        patches[:, *DISC.T] = filters[: len(patches)].reshape(len(patches), len(DISC), -1) @ axes
        return patches

    def to_data(self) -> ModelData:
        encoder = self.encoder
        names = "band_centre", "band_axes", "map_centre", "map_axes"
        arrays = {name: getattr(encoder, name) for name in names} | encoder.words._asdict()
        arrays |= {f"ring_axes{i}": x for i, x in enumerate(encoder.ring_axes)}
        arrays |= {f"map_moment_axes{i}": x for i, x in enumerate(encoder.map_moment_axes or [])}
        for name, harmonics in ("map", encoder.map_harmonics), ("ring", encoder.ring_harmonics):
            arrays |= {f"{name}_{key}": array for key, array in harmonics._asdict().items()}
        fields = {"method": "moments", "lattice": list(encoder.lattice), "radii": encoder.radii}
        data = ModelData(self._common_fields() | fields, arrays)
        return data | self.embedding.to_data() if self.embedding else data

    @classmethod
    def from_data(cls, data: ModelData) -> "MomentCodebook":
        settings, layout = moment_parameters(data.fields["settings"]), stored_layout(data)
        bands, values = layout.count, ValueRange(**data.fields["value_range"])
        lattice, radii = Lattice(*data.fields["lattice"]), sorted(data.fields["radii"])
        for length in *lattice, *radii:
            require_integer("a stride, cell or radius", length, 1, 32)
        rows = {name: len(array) for name, array in data.arrays.items()}
        n_channels, n_maps = rows["band_axes"], rows["filters"] + rows["colours"]
        for name in "filters", "colours", "map_axes":
            require_integer(f"the length of {name}", rows[name], 1, 1 << 14)
        require_integer("the length of band_axes", n_channels, 1, 4)
        of_rings = _read_harmonics(data, "ring", len(ring_points(radii)) * rows["map_axes"])
        of_maps = _read_harmonics(data, "map", n_maps)
        encoder = MomentEncoder(
            values,
            data.array("band_centre", np.float64, bands),
            data.array("band_axes", np.float64, n_channels, bands),
            lattice,
            Words(
                data.array("filters", np.float32, rows["filters"], len(DISC) * n_channels),
                data.array("colours", np.float32, rows["colours"], n_channels),
                data.array("colour_biases", np.float32, rows["colours"]),
            ),
            of_maps,
            data.array("map_centre", np.float32, rows["map_axes"]),
            data.array("map_axes", np.float32, rows["map_axes"], n_maps),
            radii,
            of_rings,
            _read_axes(data, "ring_axes", of_rings),
            settings.n_levels,
            _read_axes(data, "map_moment_axes", of_maps) if "map_moment_axes0" in rows else None,
        )
        embedding = None
        if "n_features" in vars(settings):
            embedding = CompactEmbedding.from_data(data, encoder.n_features)
        return cls(bands, layout.names, values, settings, encoder, embedding)
