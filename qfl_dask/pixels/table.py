"""Several kinds of feature together: their planes in a tile, and their table at labelled pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.task_spec import Task
from scipy import sparse

from qfl_dask.errors import InputError
from qfl_dask.features.cube import Scene
from qfl_dask.features.kinds import BandMixture, FeatureKind
from qfl_dask.jobs.collections import compute_all
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.jobs.tiling import Tile
from qfl_dask.kernels import Array
from qfl_dask.pixels.labelled import LabelledScenes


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

    labelled: LabelledScenes
    kinds: list[FeatureKind]  # learned
    planes: Array  # (pixels, bands and then spatial planes)
    mixing: sparse.csr_array  # (features, planes)
    groups: Array  # (features,)

    def features(self, rows: Any) -> Array:
        planes = self.planes[rows]
        return np.asarray(planes @ self.mixing.T.astype(planes.dtype))


def _spatial_tables(labelled: LabelledScenes, kinds: Sequence[FeatureKind]) -> list[Array]:
    """The planes of each kind at the labelled pixels."""
    by_scene = []
    for scene, pixels in zip(labelled.scenes, labelled.pixels, strict=True):
        passes = ((kind, kind.first_pass(scene)) for kind in kinds)
        lazy = [scene.gather(x.tile_tasks(scene, y), y, pixels.y, pixels.x) for x, y in passes]
        by_scene.append(compute_all(lazy, "Computing features"))
        for kind, table in zip(kinds, by_scene[-1], strict=True):
            if not np.isfinite(table).all():
                name = type(kind).__name__
                raise InputError(f"{name} is not finite at some labelled pixels of {scene.source}.")
    return list(map(np.concatenate, zip(*by_scene, strict=True)))


@one_blas_thread
def gather_table(labelled: LabelledScenes, kinds: Sequence[FeatureKind]) -> LabelledTable:
    scene = replace(labelled.scenes[0], others=labelled.scenes[1:])
    learned = [kind.learn(scene) for kind in kinds]

    n_bands = n_planes = len(scene.bands)
    tables, blocks = [np.concatenate(labelled.spectra)], []
    spatial = _spatial_tables(labelled, [x for x in learned if not isinstance(x, BandMixture)])
    for kind in learned:
        if isinstance(kind, BandMixture):
            blocks.append(sparse.csr_array(kind.matrix(n_bands)))
            continue
        tables.append(spatial.pop(0))
        count = tables[-1].shape[1]
        blocks.append(sparse.eye_array(count, n_planes + count, k=n_planes, format="csr"))
        n_planes += count
    for block in blocks:
        block.resize(block.shape[0], n_planes)
    firsts = np.cumsum([0, *(kind.n_groups for kind in learned)])
    each_kind = zip(learned, blocks, firsts, strict=False)
    groups = np.concatenate([kind.groups(x.shape[0]) + first for kind, x, first in each_kind])
    if not len(groups):
        raise InputError(
            f"These kinds give no feature for the {n_bands} band(s) of {scene.source}."
        )
    planes = np.hstack(tables, dtype=np.result_type(*tables, np.float32))
    return LabelledTable(labelled, learned, planes, sparse.vstack(blocks, format="csr"), groups)
