"""The default method: quaternion words in every pose, rings on them, and their second moments."""

import itertools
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
from qfl_dask.kernels.equivariant.encoder import BandReduction, MomentEncoder
from qfl_dask.kernels.equivariant.harmonics import PARTS, Harmonics
from qfl_dask.kernels.equivariant.layers import Layers, LayerSums, Windows
from qfl_dask.kernels.equivariant.symmetry import DISC, N_POSES, PATCH_SIDE, ring_points
from qfl_dask.kernels.equivariant.words import Lattice, Words
from qfl_dask.kernels.image_statistics import image_statistics
from qfl_dask.kernels.value_range import ValueRange


def _read_harmonics(data: ModelData, name: str, n_inputs: int) -> Harmonics:
    terms = data.array(f"{name}_terms", np.int32, n_inputs, N_POSES)
    widths = data.array(f"{name}_widths", np.int32, len(PARTS))
    if terms.min() < 0 or terms.max() >= n_inputs or widths.min() < 0 or widths @ PARTS != n_inputs:
        raise ValueError(f"its {name} harmonics are out of range")
    return Harmonics(terms, data.array(f"{name}_weights", np.float32, n_inputs, N_POSES), widths)


def _length(data: ModelData, name: str, most: int = 1 << 14) -> int:
    require_integer(f"the length of {name}", len(data.arrays[name]), 1, most)
    return len(data.arrays[name])


def _read_reduction(data: ModelData, values: ValueRange, bands: int) -> BandReduction:
    centre = data.array("band_centre", np.float64, bands)
    axes = data.array("band_axes", np.float64, _length(data, "band_axes", 4), bands)
    return BandReduction(values, centre, axes)


def _read_layers(data: ModelData, n_channels: int) -> Layers:
    lattice, radii = Lattice(*data.fields["lattice"]), sorted(data.fields["radii"])
    for length in *lattice, *radii:
        require_integer("a stride, cell or radius", length, 1, 32)
    n_filters, n_colours, n_axes = (_length(data, x) for x in ("filters", "colours", "map_axes"))
    if n_filters % N_POSES:
        raise ValueError("its texture words lack some poses")
    words = Words(
        data.array("filters", np.float32, n_filters, len(DISC) * n_channels),
        data.array("colours", np.float32, n_colours, n_channels),
        data.array("colour_biases", np.float32, n_colours),
    )
    return Layers(
        lattice,
        words,
        _read_harmonics(data, "map", n_filters + n_colours),
        radii,
        data.array("map_centre", np.float32, n_axes),
        data.array("map_axes", np.float32, n_axes, n_filters + n_colours),
        _read_harmonics(data, "ring", len(ring_points(radii)) * n_axes),
    )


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

    def _sums(self, images: Sequence[Array], windows: Windows) -> LayerSums:
        encoder: MomentEncoder = self.on_gpu if self.device == "cuda" else self.encoder
        return encoder.sums(images, windows)

    def moments(self, images: Iterable[Array]) -> Array:
        """(images, features) before any embedding, from their planes. No data gives zeros."""
        runs = (list(run) for _, run in itertools.groupby(images, np.shape))
        layers = zip(*(self._sums(run, Windows.whole(run[0])) for run in runs), strict=True)
        return self.encoder.descriptors(*(np.vstack(sums)[:, 0, 0] for sums in layers))

    def _embedded(self, moments: Array, images: Iterable[Array]) -> Array:
        if not self.embedding:
            return moments
        return self.embedding(moments, np.array([image_statistics(x) for x in images]))

    def window_rows(self, pixels: Array, tops: Array, lefts: Array, side: int) -> Iterator[Array]:
        """The descriptors of each row of square windows, which have these corners."""
        planes = self.encoder.planes(pixels)
        [maps], [rings] = self._sums([planes], Windows(tops, lefts, side, side))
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
        filters, axes = self.encoder.layers.words.filters, self.encoder.planes.axes
        patches = np.zeros((len(filters) // N_POSES, PATCH_SIDE, PATCH_SIDE, self.bands))
        patches[:, *DISC.T] = filters[: len(patches)].reshape(len(patches), len(DISC), -1) @ axes
        return patches

    def to_data(self) -> ModelData:
        encoder, layers = self.encoder, self.encoder.layers
        arrays = {"band_centre": encoder.planes.centre, "band_axes": encoder.planes.axes}
        arrays |= {"map_centre": layers.map_centre, "map_axes": layers.map_axes}
        arrays |= layers.words._asdict()
        arrays |= {f"ring_axes{i}": x for i, x in enumerate(encoder.ring_axes)}
        arrays |= {f"map_moment_axes{i}": x for i, x in enumerate(encoder.map_moment_axes or [])}
        for name, harmonics in ("map", layers.map_harmonics), ("ring", layers.ring_harmonics):
            arrays |= {f"{name}_{key}": array for key, array in harmonics._asdict().items()}
        fields = {"method": "moments", "lattice": list(layers.lattice), "radii": layers.radii}
        data = ModelData(self._common_fields() | fields, arrays)
        return data | self.embedding.to_data() if self.embedding else data

    @classmethod
    def from_data(cls, data: ModelData) -> "MomentCodebook":
        settings, layout = moment_parameters(data.fields["settings"]), stored_layout(data)
        values = ValueRange(**data.fields["value_range"])
        reduction = _read_reduction(data, values, layout.count)
        layers = _read_layers(data, len(reduction.axes))
        ring_axes = _read_axes(data, "ring_axes", layers.ring_harmonics)
        map_axes = None
        if "map_moment_axes0" in data.arrays:
            map_axes = _read_axes(data, "map_moment_axes", layers.map_harmonics)
        encoder = MomentEncoder(reduction, layers, ring_axes, settings.n_levels, map_axes)
        embedding = None
        if "n_features" in vars(settings):
            embedding = CompactEmbedding.from_data(data, encoder.n_features)
        return cls(layout.count, layout.names, values, settings, encoder, embedding)
