"""The scene method's words as features of a pixel: what the ground around it is made of."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from dask.task_spec import Task

from qfl_dask.errors import InputError, require_integer
from qfl_dask.features.broad_bands import BroadBands
from qfl_dask.features.components import LEVELS_PER_DEVIATION
from qfl_dask.features.cube import Cube, TilePlanes, gather
from qfl_dask.kernels import Array, pixel_words
from qfl_dask.kernels.clustering import kmeans
from qfl_dask.kernels.edge_smoothing import REACH, WIDE_SCALES, smooth
from qfl_dask.kernels.links import N_GUIDES, edge_links, plain_links
from qfl_dask.kernels.morphology import NODATA, TOP
from qfl_dask.kernels.morphology.levels import project_levels
from qfl_dask.kernels.patch_basis import noise_adjusted_components, principal_components

_N_PATCHES, _N_SPECTRA = 3000, 3000  # that words are learned from
_N_CHANNELS = 3  # the i, j and k of a quaternion
_POOLING = (1, 2, 4)  # steps whose weights have a deviation of 3.7 pixels
_MOST_WORDS = 64


def _mixed(levels: Array, axes: Array) -> Array:
    """New planes of levels, which are the sums of these planes that `axes` weigh."""
    return project_levels(levels, levels[0] != NODATA, np.full(len(levels), TOP // 2.0), axes)


def _require_shapes(kind: object, **shapes: tuple[int, ...]) -> None:
    """Kernels check no bounds, so the arrays of a loaded model are checked here."""
    for name, shape in shapes.items():
        array = np.asarray(getattr(kind, name))
        if array.shape != shape or array.dtype.kind != "f" or not np.isfinite(array).all():
            raise InputError(f"The {name} of this {type(kind).__name__} do not fit its bands.")


@dataclass(frozen=True)
class QuaternionTexture(BroadBands):
    """How strongly the patches around a pixel match each of a few words, learned from the scene.

    As in the scene method, three channels are the parts of a quaternion, and patches are
    normalised, whitened by quaternion PCA and clustered. The matches are pooled within edges, at
    two scales.
    """

    n_words: int = 16
    channels: Any = field(default=None, repr=False, compare=False)  # (3, broad bands)
    guides: Any = field(default=None, repr=False, compare=False)  # which show the edges
    filters: Any = field(default=None, repr=False, compare=False)  # (words, patch values)
    variance_floor: float = field(default=1.0, repr=False, compare=False)
    has_coarse: bool = field(default=True, repr=False, compare=False)  # else those planes are 0

    group_names = ("middle texture", "coarse texture")

    def __post_init__(self) -> None:
        require_integer("n_words", self.n_words, 1, _MOST_WORDS)

    @property
    def halo(self) -> int:
        # A patch adds nothing to this, since links reach farther than it does.
        return REACH if self.has_coarse else REACH - sum(WIDE_SCALES[1])

    def for_groups(self, used: set[int]) -> Self:
        return replace(self, has_coarse=1 in used)

    def groups(self, n_features: int) -> Array:
        return np.arange(n_features) // self.n_words

    def _channel_planes(self, cube: Cube, channels: Array) -> TilePlanes:
        levels = self.tile_levels(cube)
        window = self.level_windows(cube, levels)
        return TilePlanes(lambda tile: Task(None, _mixed, window(tile, 0), channels), [levels])

    def _patches(self, cube: Cube, channels: Array) -> Array:
        """(patches, channels, pixels) of levels, around pixels of the scene's sample."""
        wanted = []
        for one, y, x, _ in cube.sample.located(_N_PATCHES):
            around = np.column_stack([y, x])[:, None] + pixel_words.PATCH
            y, x = around.clip(0, np.subtract(one.data.shape[1:], 1)).reshape(-1, 2).T
            wanted.append((one, [self._channel_planes(one, channels)], y, x))
        table = np.concatenate(gather(wanted, "Sampling patches"))
        return table.reshape(-1, len(pixel_words.PATCH), len(channels)).swapaxes(1, 2)

    def learn(self, cube: Cube) -> Self:
        learned = super().learn(cube)
        covariance, noise = learned.statistics(cube.sample)
        variances, axes = principal_components(covariance)
        channels = axes[:, :_N_CHANNELS].T * LEVELS_PER_DEVIATION / np.sqrt(variances[0])
        variances, guides = noise_adjusted_components(covariance, noise)
        guides = guides[:N_GUIDES] * LEVELS_PER_DEVIATION / np.sqrt(variances[0])
        filters, floor = pixel_words.learn_filters(learned._patches(cube, channels), self.n_words)
        return replace(
            learned, channels=channels, guides=guides, filters=filters, variance_floor=floor
        )

    def feature_names(self, bands: list[str]) -> list[str]:
        count = self.n_learned(len(bands))
        n_channels, n_guides = min(count, _N_CHANNELS), max(np.size(self.guides) // count, 1)
        _require_shapes(
            self,
            channels=(n_channels, count),
            guides=(n_guides, count),
            filters=(self.n_words, n_channels * len(pixel_words.PATCH)),
            variance_floor=(),
        )
        return [f"texture{i + 1}_{x}" for x in ("middle", "coarse") for i in range(self.n_words)]

    def of_levels(self, levels: Array, core: tuple[slice, slice]) -> Array:
        both = _mixed(levels, np.vstack([self.channels, self.guides]))
        channels, guides = np.split(both, [len(self.channels)])
        links, _ = edge_links(guides, np.ones(len(guides), np.float32))
        matches = pixel_words.patch_matches(channels, self.filters, self.variance_floor)
        out = np.empty((2 * self.n_words, *levels[0][core].shape), np.float32)
        scales = WIDE_SCALES if self.has_coarse else WIDE_SCALES[:1]
        out[len(scales) * self.n_words :] = 0
        smooth(matches, links, scales, core, out)
        return out


@dataclass(frozen=True)
class SpectralWords(BroadBands):
    """The share of the nearby pixels that is like each of a few typical spectra, as its root.

    It pools across edges, and so describes a class that is a mixture, such as houses with gardens.
    """

    n_words: int = 16
    metric: Any = field(default=None, repr=False, compare=False)  # (axes, broad bands)
    words: Any = field(default=None, repr=False, compare=False)  # (words, axes)
    softness: float = field(default=1.0, repr=False, compare=False)  # a squared distance

    group_names = ("mixture",)

    def __post_init__(self) -> None:
        require_integer("n_words", self.n_words, 1, _MOST_WORDS)

    @property
    def halo(self) -> int:
        return sum(_POOLING)

    def learn(self, cube: Cube) -> Self:
        learned = super().learn(cube)
        variances, axes = principal_components(learned.statistics(cube.sample)[0])
        # Half whitened: brightness would otherwise take nearly all the words.
        variances = variances[:N_GUIDES].clip(1e-3 * variances[0])
        metric = (axes[:, :N_GUIDES] * (variances * variances[0]) ** -0.25).T * LEVELS_PER_DEVIATION
        spectra = np.vstack([spectra for *_, spectra in cube.sample.located(_N_SPECTRA)])
        points = _mixed(learned.levels(spectra.T[:, None]), metric)[:, 0].T - TOP // 2.0
        random = np.random.default_rng(0)
        words, squares = kmeans(points, np.ones(len(points)), self.n_words, random)
        words = np.resize(words, (self.n_words, points.shape[1]))
        return replace(learned, metric=metric, words=words, softness=float(squares.mean() + 1))

    def feature_names(self, bands: list[str]) -> list[str]:
        count = self.n_learned(len(bands))
        n_axes = min(count, N_GUIDES)
        _require_shapes(self, metric=(n_axes, count), words=(self.n_words, n_axes), softness=())
        return [f"share{i + 1}" for i in range(self.n_words)]

    def of_levels(self, levels: Array, core: tuple[slice, slice]) -> Array:
        memberships = pixel_words.memberships(
            _mixed(levels, self.metric), self.words, self.softness
        )
        links = plain_links(levels[0] != NODATA, len(_POOLING))
        pooled = np.empty((self.n_words, *levels[0][core].shape), np.float32)
        smooth(memberships, links, [_POOLING], core, pooled, strengths=[1] * len(_POOLING))
        return np.sqrt(pooled, out=pooled)
