"""Several kinds of feature as one extractor."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task
from scipy import sparse

from qfl_dask.features.broad_bands import BroadBands
from qfl_dask.features.components import ComponentKind
from qfl_dask.features.cube import Cube, TilePlanes, coords_of, joined
from qfl_dask.features.kinds import BandMixture, FeatureKind, Spectrum
from qfl_dask.features.validity import is_data, valid_pixels
from qfl_dask.io.band_layouts import band_names
from qfl_dask.jobs.tiling import Tile
from qfl_dask.kernels import Array


def plain_band_names(raster: xr.DataArray) -> list[str]:
    """The names of a raster's bands, or else band_1, band_2 and so on."""
    return band_names(raster) or [f"band_{number + 1}" for number in range(len(raster))]


def _distinct(names: Sequence[str]) -> list[str]:
    """The names, with a number after each repeat."""
    uses: Counter[str] = Counter()
    numbered = []
    for name in names:
        uses[name] += 1
        numbered.append(name if uses[name] == 1 else f"{name}_{uses[name]}")
    return numbered


def mixed(mixing: sparse.csr_array, *planes: Array) -> Array:
    """float32 (features, pixels), from the bands and the spatial planes as (planes, pixels)."""
    stacked = np.concatenate(planes) if len(planes) > 1 else planes[0]
    dtype = np.result_type(*planes, np.float32)
    return np.asarray(mixing.astype(dtype) @ stacked.astype(dtype, copy=False), np.float32)


def _blank(n_planes: int) -> TilePlanes:
    """Planes of zeros that take no memory, in place of some that nothing reads."""

    def task(tile: Tile) -> Task:
        return Task(None, np.broadcast_to, np.float32(0), (n_planes, *tile.shape))

    return TilePlanes(task, [])


class FeatureStack:
    """Fitted kinds of feature, end to end.

    A tile's *planes* are its bands, followed by the planes of the kinds that are not band mixtures.
    Its *features* are `mixing @ planes`. A forest folds that product into its trees.

    Attributes
    ----------
    names : the name of each feature.
    mixing : sparse (features, planes).
    groups : the group of each feature, numbered through all the kinds.
    owners : for each group, the index of its kind.
    group_names : the name of each feature's group.
    broad_bands : its `BroadBands`, if it has them.
    """

    def __init__(self, kinds: Sequence[FeatureKind], bands: list[str]) -> None:
        self.kinds = list(kinds)
        self.spatial = [kind for kind in kinds if not isinstance(kind, BandMixture)]
        names, groups, rows, n_planes = [], [], [], len(bands)
        owners: list[int] = []
        for index, kind in enumerate(kinds):
            own = kind.feature_names(bands)
            names += own
            groups.append(kind.groups(len(own)) + len(owners))
            owners += [index] * kind.n_groups
            if isinstance(kind, BandMixture):
                rows.append(sparse.csr_array(kind.matrix(len(bands))))
            else:
                shape = len(own), n_planes + len(own)
                rows.append(sparse.eye_array(*shape, k=n_planes, format="csr"))
                n_planes += len(own)
        for some in rows:
            some.resize(some.shape[0], n_planes)
        self.names, self.mixing = _distinct(names), sparse.vstack(rows, format="csr")
        self.groups, self.owners = np.concatenate(groups), np.array(owners)
        titles = [
            name
            for title, kind in zip(_distinct([type(x).__name__ for x in kinds]), kinds, strict=True)
            for name in kind.group_names or [title]
        ]
        self.group_names = np.array(titles)[self.groups]
        self.broad_bands = next((kind for kind in kinds if type(kind) is BroadBands), None)
        self._mixtures = [
            some[:, : len(bands)] if isinstance(kind, BandMixture) else None
            for kind, some in zip(kinds, rows, strict=True)
        ]

    @property
    def reach(self) -> int:
        """How far from a pixel the ground can change its features."""
        return max(kind.reach for kind in self.kinds)

    def features(self, planes: Array) -> Array:
        """float32 (pixels, features) from (pixels, planes)."""
        return mixed(self.mixing, planes.T).T

    @property
    def _reads_bands(self) -> bool:
        """False if no feature is a mixture of bands, and the broad bands can show the nodata."""
        return not self.broad_bands or len(self.spatial) < len(self.kinds)

    def valid_pixels(self, nodata: float | None, planes: Sequence[Array]) -> Array:
        """Where a tile has data in every band and every feature, from all of `tile_planes`."""
        bands, *spatial = planes
        valid = valid_pixels(bands, nodata) if self._reads_bands else np.ones(bands.shape[1:], bool)
        for kind, some in zip(self.spatial, spatial, strict=True):
            if kind is self.broad_bands:
                valid &= ~np.isnan(some[0])
            elif not isinstance(kind, ComponentKind):  # whose planes are finite at data
                with np.errstate(all="ignore"):  # one NaN or extreme value carries through the sum
                    valid &= is_data(some.sum(axis=0), None)
        return valid

    def _tile_features(self, nodata: float | None, *planes: Array) -> Array:
        valid = self.valid_pixels(nodata, planes)
        features = mixed(self.mixing, *(some.reshape(len(some), -1) for some in planes))
        features[:, ~valid.ravel()] = np.nan
        return features.reshape(-1, *valid.shape)

    def parts(self, planes: Sequence[Array]) -> list[Array]:
        """Each kind's (features, pixels), from all of `tile_planes` as (planes, pixels)."""
        bands, spatial = planes[0], iter(planes[1:])
        parts = []
        for kind, matrix in zip(self.kinds, self._mixtures, strict=True):
            if matrix is None:
                parts.append(next(spatial))
            else:
                parts.append(bands if type(kind) is Spectrum else mixed(matrix, bands))
        return parts

    def broad_planes(self, planes: Sequence[Array]) -> Array | None:
        """The broad bands among a tile's planes, or None if the stack has no `BroadBands`."""
        pairs = zip(self.spatial, planes[1:], strict=True)
        return next((some for kind, some in pairs if kind is self.broad_bands), None)

    def planes_of(self, columns: Array) -> list[tuple[int, slice]]:
        """Where some spatial features are, as runs: which of `tile_planes`, and its planes."""
        owners, numbers = self.owners[self.groups], np.cumsum([x is None for x in self._mixtures])
        breaks = (np.diff(columns) != 1) | (np.diff(owners[columns]) != 0)
        runs = []
        for run in filter(len, np.split(columns, np.flatnonzero(breaks) + 1)):
            first = run[0] - np.argmax(owners == owners[run[0]])
            runs.append((int(numbers[owners[run[0]]]), slice(first, first + len(run))))
        return runs

    def tile_planes(self, cube: Cube, columns: Any = slice(None)) -> list[TilePlanes]:
        """How to make the bands of any tile, and then the planes of each spatial kind.

        Only the features in `columns` need be right.
        """
        used, spatial = np.unique(self.groups[columns]), []
        for number, kind in enumerate(self.kinds):
            own = used[self.owners[used] == number] - np.argmax(self.owners == number)
            shows_nodata = kind is self.broad_bands or not isinstance(kind, ComponentKind)
            if not len(own) and not shows_nodata:
                spatial.append(_blank(int(np.sum(self.owners[self.groups] == number))))
            elif not isinstance(kind, BandMixture):
                spatial.append(kind.for_groups(set(own.tolist())).tile_planes(cube))
        bands = cube.spectra_after(spatial) if self._reads_bands else _blank(len(cube.bands))
        return [bands, *spatial]

    def transform(self, raster: xr.DataArray, cube: Cube) -> xr.DataArray:
        """Lazy (feature, y, x) for a cube, with the coordinates of its raster."""
        features = joined(partial(self._tile_features, cube.nodata), self.tile_planes(cube))
        kinds = [kind.to_data("kind").checksum() for kind in self.kinds]
        name = f"features-{tokenize(cube.token, kinds)}"
        data = cube.lazy(name, features, len(self.names), np.float32)
        coords = coords_of(raster) | {"feature": np.array(self.names, object)}
        return xr.DataArray(data, coords, ("feature", "y", "x"), "features")
