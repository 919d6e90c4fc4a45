"""Several kinds of feature together: their planes in a tile, and their table at labelled pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from dask.delayed import delayed
from dask.task_spec import Task
from scipy import sparse

from qfl_dask.blocks.progress import compute_all
from qfl_dask.blocks.tiling import Tile
from qfl_dask.blocks.windows import block_edges
from qfl_dask.errors import InputError, require_classes
from qfl_dask.io.labels.opening import UNLABELLED
from qfl_dask.kernels import Array
from qfl_dask.pixels.kinds import BandMixture, FeatureKind
from qfl_dask.pixels.scene import Scene, is_data

MAX_LABELLED = 2_000_000


def _labels_in(block: Array, top: int, left: int) -> Array:
    y, x = np.nonzero(block != UNLABELLED)
    return np.column_stack([y + top, x + left, block[y, x]])


def labelled_pixels(labels: xr.DataArray) -> Array:
    """(pixels, 3): y, x and class, in raster order."""
    source, data = labels.encoding["source"], labels.data
    if not 0 < (count := int((data != UNLABELLED).sum().compute())) <= MAX_LABELLED:
        raise InputError(
            f"{source} has {count:,} labelled pixels; it must have 1 to {MAX_LABELLED:,}. Check "
            "which value marks the unlabelled ones (--unlabelled)."
        )
    tops, lefts = map(block_edges, data.chunks)
    blocks = np.ndenumerate(data.to_delayed())
    parts = [delayed(_labels_in)(block, tops[i], lefts[j]) for (i, j), block in blocks]
    pixels = np.concatenate(compute_all(parts, "Reading labels"))
    return pixels[np.lexsort([pixels[:, 1], pixels[:, 0]])]


@dataclass(frozen=True)
class SpatialPlanes:
    """The planes of the kinds that do not fold into the bands."""

    scene: Scene  # to be read once the first passes are over
    needs: list[Any]
    tasks: list[Callable[[Tile], Task]]  # one for each kind

    @classmethod
    def of(cls, scene: Scene, kinds: Sequence[FeatureKind], check: Any) -> "SpatialPlanes":
        spatial = [kind for kind in kinds if not isinstance(kind, BandMixture)]
        passes = [kind.first_pass(scene) for kind in spatial]
        needs = [collection for first_pass in passes for collection in first_pass]
        scene = scene.after([*needs, check])
        tasks = [kind.tile_tasks(scene, made) for kind, made in zip(spatial, passes, strict=True)]
        return cls(scene, needs, tasks)


@dataclass(frozen=True)
class LabelledTable:
    """The labelled pixels that have data. Features are `planes @ mixing.T`."""

    scene: Scene
    kinds: list[FeatureKind]  # learned
    planes: Array  # (pixels, bands and then spatial planes)
    mixing: sparse.csr_array  # (features, planes)
    column_kinds: Array  # (features,)
    positions: Array  # (pixels, 2)
    labels: Array  # (pixels,)
    n_without_data: int

    def features(self, rows: Any) -> Array:
        planes = self.planes[rows]
        return np.asarray(planes @ self.mixing.T.astype(planes.dtype))


def _spectra_at(scene: Scene, pixels: Array, source: str) -> tuple[Scene, Array, Array]:
    """Drop the bands that no labelled pixel has, then the pixels that lack one of the rest."""
    spectra = scene.gather(scene.read, [], pixels[:, 0], pixels[:, 1], "Reading spectra")
    known = is_data(spectra, scene.nodata)
    bands = np.flatnonzero(known.any(axis=0))
    usable = known.sum(axis=1) == max(len(bands), 1)
    if len(lost := np.setdiff1d(pixels[:, 2], pixels[usable, 2])):
        raise InputError(
            f"{scene.source} has nodata at every pixel of class {', '.join(map(str, lost))} in "
            f"{source}. Remove those labels, or the bands that lack data."
        )
    return replace(scene, bands=bands), spectra[usable][:, bands], usable


def gather_table(scene: Scene, labels: xr.DataArray, kinds: Sequence[FeatureKind]) -> LabelledTable:
    source = labels.encoding["source"]
    pixels = labelled_pixels(labels)
    require_classes(np.unique(pixels[:, 2]).tolist(), source)
    scene, spectra, usable = _spectra_at(scene, pixels, source)
    y, x, classes = pixels[usable].T
    learned = [kind.learn(scene) for kind in kinds]

    n_bands = n_planes = len(scene.bands)
    tables, blocks = [spectra], []
    for kind in learned:
        if isinstance(kind, BandMixture):
            blocks.append(sparse.csr_array(kind.matrix(n_bands)))
            continue
        needs = kind.first_pass(scene)
        name = type(kind).__name__
        tables.append(scene.gather(kind.tile_tasks(scene, needs), needs, y, x, name))
        if not np.isfinite(tables[-1]).all():
            raise InputError(f"{name} is not finite at some labelled pixels of {scene.source}.")
        count = tables[-1].shape[1]
        blocks.append(sparse.eye_array(count, n_planes + count, k=n_planes, format="csr"))
        n_planes += count
    for block in blocks:
        block.resize(block.shape[0], n_planes)
    column_kinds = np.repeat(np.arange(len(blocks)), [block.shape[0] for block in blocks])
    if not len(column_kinds):
        raise InputError(
            f"These kinds give no feature for the {n_bands} band(s) of {scene.source}."
        )
    return LabelledTable(
        scene,
        learned,
        np.hstack(tables, dtype=np.result_type(*tables, np.float32)),
        sparse.vstack(blocks, format="csr"),
        column_kinds,
        np.column_stack([y, x]),
        classes,
        int(np.sum(~usable)),
    )
