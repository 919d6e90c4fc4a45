"""An archive's descriptors as codes, which search and exploration compare, a block at a time."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from qfl_dask.features.quaternion.sampling import sampled_images
from qfl_dask.io.spilling import row_batches
from qfl_dask.jobs.blocks import Blocks, Constant
from qfl_dask.jobs.runner import compute_blocks
from qfl_dask.jobs.scheduling import current_client
from qfl_dask.kernels import Array
from qfl_dask.kernels.chi2 import EXPANSION, chi2_map
from qfl_dask.kernels.cosines import as_floats, row_slices, write_codes
from qfl_dask.kernels.diffusion import whitening_axes
from qfl_dask.kernels.strata import at_most
from qfl_dask.scenes.descriptors import Descriptors

SMALL_BYTES = 64 << 20  # of a table that is simply held in memory

_MOST_KEPT, _MOST_KEPT_VALUES = 2048, 1 << 25  # of the sample
_VALUES_A_BLOCK, _MOST_ROWS = 1 << 24, 1 << 16
_VALUES_IN_CACHE = 1 << 17


class CodeBlock(NamedTuple):
    """Some rows of an archive. Those with NaN or infinity are left out."""

    rows: Array  # their ascending indices in the archive
    codes: Array  # int16 (rows, width)
    lengths: Array  # their distances from the centre

    @classmethod
    def joined(cls, blocks: Sequence["CodeBlock"]) -> Self:
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))

    def take(self, which: Array | slice) -> "CodeBlock":
        return CodeBlock(*(column[which] for column in self))


@dataclass(frozen=True)
class Space:
    """Where descriptors are compared: about the archive's mean, which says nothing of likeness."""

    centre: Array
    is_histogram: bool  # and so compared through the χ² map

    def encode(self, first: int, *chunks: Array) -> CodeBlock:
        """The codes of consecutive chunks of descriptors, which start at the row `first`."""
        count, width, at = sum(map(len, chunks)), len(self.centre), 0
        codes, lengths = np.empty((count, width), np.int16), np.empty(count, np.float32)
        for chunk in chunks:
            for some in row_slices(len(chunk), width, _VALUES_IN_CACHE):
                table = _mapped(chunk[some], self.is_histogram)
                table = table.astype(self.centre.dtype, copy=False)
                write_codes(table, self.centre, codes[at:], lengths[at:])
                at += len(table)
        block = CodeBlock(np.arange(first, first + count), codes, lengths)
        return block if (is_known := ~np.isnan(lengths)).all() else block.take(is_known)


def _mapped(rows: Array, is_histogram: bool) -> Array:
    return chi2_map(rows) if is_histogram else as_floats(rows)


def _sampled(table: Any, is_histogram: bool) -> tuple[Space, Array]:
    """The space about the mean of a sample of rows, and the codes of some of them.

    The sample is the same for every chunking.
    """
    rows, width = sampled_images(len(table), 0), table.shape[1] * (EXPANSION if is_histogram else 1)
    is_kept = np.isin(rows, at_most(int(np.clip(_MOST_KEPT_VALUES // width, 1, _MOST_KEPT)), rows))
    total, count, kept = np.zeros(width), 0, []
    for batch in row_batches(table[rows], "Sampling"):
        kept.append(batch[is_kept[: len(batch)]])
        is_kept = is_kept[len(batch) :]
        mapped = _mapped(batch[np.isfinite(batch).all(axis=1)], is_histogram)
        total += mapped.sum(axis=0, dtype=float)
        count += len(mapped)
    space = Space(np.asarray(total / max(count, 1), mapped.dtype), is_histogram)
    return space, space.encode(0, *kept).codes


@dataclass(frozen=True)
class Codes:
    """All the rows of an archive, as a `CodeBlock` for each run of them."""

    n_rows: int
    space: Space
    sample: Array  # the codes of rows from all over the archive
    blocks: Blocks
    held: list[CodeBlock] | None = None  # the blocks, if this process has them in memory

    @classmethod
    def of(cls, store: Descriptors, is_histogram: bool) -> Self:
        """Read a sample of the store now, and the rest whenever a job needs the blocks."""
        table, name = store.array.data, f"codes-{uuid.uuid4().hex}"
        if isinstance(table, da.Array) and table.nbytes <= SMALL_BYTES and not current_client():
            table = np.vstack(list(row_batches(table, "Reading")))  # once, not again for the sample
        space, sample = _sampled(table, is_histogram)
        size = int(np.clip(_VALUES_A_BLOCK // len(space.centre), 1, _MOST_ROWS))
        needs: list[Any] = [shared := Constant.of(f"space-{name}", space)]
        if isinstance(table, da.Array):
            needs.append(table := table.rechunk({1: -1}))
            starts = np.cumsum([0, *table.chunks[0][:-1]])
            chunks: list[Any] = [TaskRef((table.name, i, 0)) for i in range(len(starts))]
        else:  # views, as Dask would copy and hash the table
            starts = np.arange(0, len(table), size)
            chunks = [DataNode(None, table[first : first + size]) for first in starts]
        edges = [*np.unique(starts // size, return_index=True)[1], len(starts)]

        def task(i: int) -> Task:
            own = chunks[edges[i] : edges[i + 1]]
            return Task(None, Space.encode, shared.ref(), int(starts[edges[i]]), *own)

        return cls(len(table), space, sample, Blocks(name, (len(edges) - 1,), task, needs))

    @property
    def width(self) -> int:
        return len(self.space.centre)

    @property
    def n_bytes(self) -> int:
        return 2 * self.n_rows * self.width

    @cached_property
    def axes(self) -> Array:
        """The axes along which these codes are diffused."""
        return whitening_axes(self.sample)

    def map(self, function: Callable[..., Any], *shared: Any) -> Blocks:
        """`function(block, *shared)` for each block."""
        name = f"{function.__name__.strip('_')}-{uuid.uuid4().hex}"
        constants = [Constant.of(f"argument-{i}-{name}", x) for i, x in enumerate(shared)]

        def task(i: int) -> Task:
            return Task(None, function, self.blocks.ref(i), *(x.ref() for x in constants))

        return Blocks(name, self.blocks.shape, task, [self.blocks, *constants])

    def of_rows(self, store: Descriptors, rows: Array) -> CodeBlock:
        """The codes of some distinct, ascending rows of the store that these are the codes of."""
        if self.held:
            return CodeBlock.joined([x.take(np.isin(x.rows, rows)) for x in self.held])
        block = self.space.encode(0, *row_batches(store.array.data[rows], "Reading"))
        return block._replace(rows=rows[block.rows])

    def in_memory(self) -> Self:
        """The same codes, read once and held by this process."""
        held = compute_blocks(self.blocks, "Reading")
        blocks = Blocks(f"held-{self.blocks.name}", self.blocks.shape, held.__getitem__)
        return replace(self, blocks=blocks, held=held)
