"""An archive's distinct rows, held in memory at a width that lets them fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from qfl_dask.errors import InputError
from qfl_dask.jobs.runner import compute_blocks
from qfl_dask.jobs.scheduling import on_local_threads
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.cosines import ONE, dots, principal_axes, row_slices, unit_rows
from qfl_dask.kernels.strata import at_most
from qfl_dask.scenes.codes import CodeBlock, Codes
from qfl_dask.scenes.descriptors import Descriptors

MAX_ROWS = 1 << 24

_MOST_BYTES, _WIDEST, _NARROWEST = 1 << 30, 1024, 64
_ROWS_FOR_AXES = 1024


def _narrowing(codes: Codes, width: int) -> Array:
    """(width, columns): leading axes, then random ones that keep the cosines of what is left."""
    units = unit_rows(at_most(_ROWS_FOR_AXES, codes.sample))
    leading = principal_axes(units, width // 2).vectors if len(units) else units
    count = width - len(leading)
    others = np.random.default_rng(0).standard_normal((count, codes.width), np.float32)
    others = (others - others @ leading.T @ leading) / np.float32(np.sqrt(count))
    return np.vstack([leading, others])


@one_blas_thread
def _held(block: CodeBlock, axes: Array | None, statistics: slice) -> tuple[Array, ...]:
    """The block at its new width; its statistics; and a key that only equal rows share."""
    codes = block.codes
    probes = np.random.default_rng(0).standard_normal((3, codes.shape[1]))
    keys = np.vstack([dots(probes, codes), block.lengths]).T.copy().view("V16")[:, 0]
    values = codes[:, statistics] * (block.lengths[:, None] / ONE)
    if axes is not None:
        codes = np.rint(ONE * unit_rows(dots(axes, codes).T)).astype(np.int16, order="C")
    return codes, block.rows, block.lengths, values, keys


@dataclass(frozen=True)
class ExploredRows:
    """Each array has a row for each distinct descriptor, in the order of first appearance."""

    codes: Array
    lengths: Array
    statistics: Array  # of pixels, if the descriptors end in any
    firsts: Array  # the first row of the archive that has each
    of_images: Array  # for each row of the archive, its index here; or -1 if it has NaN

    @classmethod
    def read(cls, store: Descriptors, is_histogram: bool, statistics: slice) -> Self:
        if len(store) > MAX_ROWS:
            raise InputError(
                f"{store.source} has {len(store):,} images, and up to {MAX_ROWS:,} can be "
                "explored at once. Explore a part of it."
            )
        codes = Codes.of(store, is_histogram)
        width = int(np.clip(_MOST_BYTES // (2 * len(store)), _NARROWEST, _WIDEST))
        axes = _narrowing(codes, width) if codes.width > width else None
        blocks = compute_blocks(codes.map(_held, axes, statistics), "Reading")
        rows, lengths, values, keys = (np.concatenate([x[i] for x in blocks]) for i in range(1, 5))
        if not len(rows):
            raise InputError(f"Every row of {store.source} has NaN or infinity.")
        _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        is_first = firsts[which] == np.arange(len(rows))
        of_images = np.full(len(store), -1)
        of_images[rows] = (np.cumsum(is_first) - 1)[firsts[which]]

        distinct, read, written = np.empty((len(firsts), min(width, codes.width)), np.int16), 0, 0
        while blocks:  # each is freed in turn, so the codes are never held twice
            some = blocks.pop(0)[0]
            kept = some[is_first[read : read + len(some)]]
            distinct[written : written + len(kept)] = kept
            read, written = read + len(some), written + len(kept)
        return cls(distinct, lengths[is_first], values[is_first], rows[is_first], of_images)

    def __len__(self) -> int:
        return len(self.codes)

    def sample(self, count: int, seed: int) -> Array:
        """The ascending indices of up to `count` random rows."""
        random = np.random.default_rng(seed)
        return np.sort(random.choice(len(self), min(count, len(self)), replace=False))

    def map(self, function: Callable[[slice], Array]) -> Array:
        """The results of `function` for each run of rows, end to end. It runs on all cores."""
        runs = row_slices(len(self), max(self.codes.shape[1], 512))
        serial = one_blas_thread(function)
        return np.concatenate(on_local_threads([partial(serial, run) for run in runs]))
