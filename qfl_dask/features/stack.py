"""Several kinds of feature as one extractor."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task
from scipy import sparse

from qfl_dask.features.cube import Cube, TilePlanes, coords_of
from qfl_dask.features.kinds import BandMixture, FeatureKind
from qfl_dask.features.validity import valid_pixels
from qfl_dask.io.band_layouts import band_names
from qfl_dask.kernels import Array


def plain_band_names(raster: xr.DataArray) -> list[str]:
    return band_names(raster) or [f"band_{number + 1}" for number in range(len(raster))]


def _distinct(names: Sequence[str]) -> list[str]:
    uses: Counter[str] = Counter()
    numbered = []
    for name in names:
        uses[name] += 1
        numbered.append(name if uses[name] == 1 else f"{name}_{uses[name]}")
    return numbered


def all_valid(nodata: float | None, bands: Array, spatial: Sequence[Array]) -> Array:
    """The pixels that have data in every band, and a finite value in every spatial plane."""
    valid = valid_pixels(bands, nodata)
    for planes in spatial:
        valid &= valid_pixels(planes, None)
    return valid


def mixed(mixing: sparse.csr_array, *planes: Array) -> Array:
    """float32 (features, pixels), from the bands and the spatial planes as (planes, pixels)."""
    stacked = np.concatenate(planes, dtype=np.result_type(*planes, np.float32))
    return np.asarray(mixing.astype(stacked.dtype) @ stacked, np.float32)


def _features(mixing: sparse.csr_array, nodata: float | None, *planes: Array) -> Array:
    valid = all_valid(nodata, planes[0], planes[1:])
    features = mixed(mixing, *(some.reshape(len(some), -1) for some in planes))
    features[:, ~valid.ravel()] = np.nan
    return features.reshape(-1, *valid.shape)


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
    """

    def __init__(self, kinds: Sequence[FeatureKind], bands: list[str]) -> None:
        self.kinds = list(kinds)
        self.spatial = [kind for kind in kinds if not isinstance(kind, BandMixture)]
        names, groups, rows, n_planes = [], [], [], len(bands)
        owners: list[int] = []
        for index, kind in enumerate(kinds):
            names += (own := kind.feature_names(bands))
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

    @property
    def is_spectral(self) -> Array:
        """For each feature, whether it describes the pixel alone and not its surroundings."""
        of_kinds = np.array([isinstance(kind, BandMixture) for kind in self.kinds])
        return np.asarray(of_kinds[self.owners[self.groups]])

    def tile_planes(self, cube: Cube) -> list[TilePlanes]:
        """How to make the bands of any tile, and then the planes of each spatial kind."""
        spatial = [kind.tile_planes(cube) for kind in self.spatial]
        return [cube.spectra_after(spatial), *spatial]

    def transform(self, raster: xr.DataArray, cube: Cube) -> xr.DataArray:
        """Lazy (feature, y, x) for the cube of a raster."""
        planes, mixing, nodata = self.tile_planes(cube), self.mixing, cube.nodata
        features = TilePlanes(
            lambda x: Task(None, _features, mixing, nodata, *(p.task_for(x) for p in planes)),
            [needed for some in planes for needed in some.needs],
        )
        kinds = [kind.to_data("kind").checksum() for kind in self.kinds]
        name = f"features-{tokenize(cube.token, kinds)}"
        data = cube.lazy(name, features, len(self.names), np.float32)
        coords = coords_of(raster) | {"feature": np.array(self.names, object)}
        return xr.DataArray(data, coords, ("feature", "y", "x"), "features")
