"""Tables that bound every word's score from above with a short 8-bit dot product.

A word's score for a patch x is w·x + b. Patches and filters hold nearly all their energy along a
few orthonormal axes P. With x_t and w_t for what is left outside them,

    w·x = (Pw)·(Px) + w_t·x_t  ≤  (Pw)·(Px) + |w_t||x_t|  =  v·u,

where the *summaries* u = (Px, |x_t|) and v = (Pw, |w_t|) are short. Rounding both to 8-bit codes,
u = s(q + δq) and v = t(k + δk), gives

    v·u  ≤  s·t·(k·q + |k||δq| + |δk||q + δq|).

Some CPUs add up k·q in 16 bits. There the scales s and t also keep |k||q| within that range.

The bound holds for any patch and any axes. They decide only how many words need a second look.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.instruction_sets import TARGET
from qfl_dask.kernels.products import TILE
from qfl_dask.kernels.tables import aligned_zeros, round_up, zero_padded
from qfl_dask.kernels.vectors import LANES

WORDS_A_PANEL = TARGET.panel * TARGET.sums_a_lane
SLOT = WORDS_A_PANEL // LANES
SUM_BITS = 32 // TARGET.sums_a_lane
# A 16-bit sum of two products saturates unless the patch's codes are short.
LARGEST_PATCH_CODE, _LONGEST_WORD = (127, 1 << 14) if SUM_BITS == 32 else (64, 250)
_LARGEST_WORD_CODE = 127
AXES_PANEL = max(TARGET.panel // 2, LANES)  # a summary often fits in half a panel
N_PROBES = 2048  # the patches that a hint is made from
_BOOKKEEPING = 4000  # a shortlist's fixed cost for each patch, in float32 multiply-adds
_SECOND_LOOK_COST = 300  # in 8-bit multiply-adds, for each value of a patch


def _as_panels(columns: Array, width: int) -> Array:
    """(depth, n) to (n / width, depth × width): the order in which a tile product reads."""
    panels = columns.reshape(len(columns), -1, width).swapaxes(0, 1)
    table = aligned_zeros(len(panels), panels[0].size, columns.dtype.type)
    table[:] = panels.reshape(table.shape)
    return table


@dataclass(frozen=True)
class SearchHint:
    """What typical patches are like. It decides the speed of a search, never its result."""

    moment: Array  # (values, values), the mean of x·xᵀ
    rank: int  # how many axes a summary keeps


def _principal_axes(filters: Array, moment: Array) -> Array:
    """The directions that the filters respond to, by falling energy of the patches."""
    strengths, directions = np.linalg.eigh(filters.T @ filters)
    seen = directions[:, strengths >= 1e-12 * strengths[-1]]
    return np.asarray(seen @ np.linalg.eigh(seen.T @ moment @ seen)[1][:, ::-1])


def _summarise(vectors: Array, axes: Array) -> Array:
    head = vectors @ axes
    return np.column_stack([head, np.linalg.norm(vectors - head @ axes.T, axis=1)])


def make_hint(filters: Array, biases: Array, patches: Array) -> SearchHint:
    """Weigh a longer first look against more second looks, on a sample of normalised patches."""
    n_words, n_values = filters.shape
    probes = patches[:N_PROBES]
    moment = probes.T.astype(np.float64) @ probes / len(probes)
    axes = _principal_axes(filters, moment).astype(np.float32)
    filters, biases = filters.astype(np.float32), biases.astype(np.float32)
    best = (probes @ filters.T + biases).max(axis=1, keepdims=True)

    def cost(rank: int) -> float:
        bounds = _summarise(probes, axes[:, :rank]) @ _summarise(filters, axes[:, :rank]).T
        second_looks = max(np.count_nonzero(bounds + biases > best) / len(probes), 1)
        first_look = rank * n_words + 4 * n_values * round_up(rank + 1, 32)
        return float(first_look + second_looks * n_values * _SECOND_LOOK_COST)

    stride = round_up(axes.shape[1] // 20 + 1, 4)  # rank + 1 codes fill whole lanes
    costs = {axes.shape[1]: cost(axes.shape[1])}
    for rank in reversed(range(stride - 1, axes.shape[1], stride)):
        costs[rank] = cost(rank)
        if costs[rank] > 1.2 * min(costs.values()):
            break
    return SearchHint(moment, min(costs, key=costs.__getitem__))


class SearchTables(NamedTuple):
    """A filter bank laid out for this CPU.

    Words are sorted by size, so that those of a *panel* can share one scale t. The words of a
    panel that lie a whole vector apart form a *slot*, which gets one bound and one second look.
    """

    n_values: int
    rank: int
    axes: Array  # panels of P / balance
    balance: Array  # (1, summary length), zero from `rank` on
    tail_scale: np.float32
    codes: Array  # panels of k, packed in int32
    code_scales: Array  # (panels,) t, over the unit of `unpacked_sums`
    largest_norm: np.float32  # of k
    largest_error: np.float32  # of δk
    longest_patch: np.float32  # the largest |u / s| with which no sum overflows
    biases: Array  # (panels, panel)
    slot_filters: Array  # (slots, ...) the filters of a slot's words, interleaved by vector
    slot_biases: Array  # (slots, words in a slot)
    slot_words: Array  # (slots, words in a slot) indices in the codebook, ascending


Searcher: TypeAlias = tuple[SearchTables, SearchTables]


class FilterBank:
    """Filters w (words, values) and biases b (words,)."""

    def __init__(self, filters: Array, biases: Array, hint: SearchHint) -> None:
        self.filters, self.biases, self.hint = filters, biases, hint

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the searcher behind: a worker lays it out for its own CPU."""
        return FilterBank, (self.filters, self.biases, self.hint)

    @property
    def is_worth_a_shortlist(self) -> bool:
        """Whether one saves work. Costs are in float32 multiply-adds, fitted to timings."""
        n_words, n_values = self.filters.shape
        rank = min(self.hint.rank, n_words)
        cost = _BOOKKEEPING + n_values * (1.5 * rank + 20) + n_words * (rank / 2 + 3)
        return bool(cost < n_words * n_values)

    @cached_property
    def in_tiles(self) -> tuple[Array, Array]:
        """Float32 filters and biases, with the last word repeated to fill a tile."""
        words = np.arange(round_up(len(self.biases), TILE)).clip(max=len(self.biases) - 1)
        return self.filters[words].astype(np.float32), self.biases[words].astype(np.float32)

    @cached_property
    def searcher(self) -> Searcher:
        """Tables of the hint's rank, and tables with every axis for patches unlike the hint's."""
        axes = _principal_axes(self.filters, self.hint.moment)
        short, full = (
            _tables(self.filters, self.biases, kept, self.hint.moment)
            for kept in (axes[:, : self.hint.rank], axes)
        )
        return short, full


def _balance(summaries: Array, axes: Array, moment: Array) -> Array:
    """Scales that give u and v the same spread in each entry, so that both round well."""
    head = np.einsum("ij,ij->j", axes, moment @ axes)
    patch_energy = np.append(head, np.trace(moment) - head.sum()).clip(0)
    word_energy = np.mean(summaries**2, axis=0)
    patch_energy, word_energy = (x + 1e-6 * x.max() + 1e-12 for x in (patch_energy, word_energy))
    return np.asarray((patch_energy / word_energy) ** 0.25)


def _packed(codes: Array) -> Array:
    """(words, length) as panels of int32. A lane has a run of codes for each of its sums."""
    run = SUM_BITS // 8
    padded = np.pad(codes, [(0, 0), (0, -codes.shape[1] % run)]) + TARGET.word_offset
    runs = padded.reshape(-1, TARGET.sums_a_lane, TARGET.panel, padded.shape[1] // run, run)
    lanes = runs.transpose(3, 0, 2, 1, 4).astype(np.int32).astype(np.int8, order="C")
    return _as_panels(lanes.reshape(len(lanes), -1).view(np.int32), TARGET.panel)


def _tables(filters: Array, biases: Array, axes: Array, moment: Array) -> SearchTables:
    n_values, rank = axes.shape
    summaries = _summarise(filters, axes)
    balance = _balance(summaries, axes, moment)
    summaries *= balance
    least_scales = np.maximum(
        np.abs(summaries).max(axis=1) / _LARGEST_WORD_CODE,
        np.linalg.norm(summaries, axis=1) / _LONGEST_WORD,
    )
    order = np.argsort(least_scales, kind="stable")
    order = np.pad(order, (0, -len(order) % WORDS_A_PANEL), "wrap")
    slot_words = np.sort(order.reshape(-1, SLOT))
    order = slot_words.reshape(-1, LANES, SLOT).swapaxes(1, 2).ravel()

    code_scales = least_scales[order].reshape(-1, WORDS_A_PANEL).max(axis=1)
    code_scales = code_scales.clip(1e-12).astype(np.float32)
    scaled = summaries[order] / code_scales.repeat(WORDS_A_PANEL)[:, None]
    codes = np.rint(scaled)
    norm, error = (np.linalg.norm(x, axis=1).max() for x in (codes, scaled - codes))
    # A sum, with its allowance, is at most (|k| + |δk|)|u / s| + 2|k||δq| + 2.
    room = 2 ** (SUM_BITS - 1) - 8 - norm * np.sqrt(rank + 1)

    by_vector = np.pad(filters, [(0, 0), (0, -n_values % LANES)]).reshape(len(filters), -1, LANES)
    slot_filters = by_vector[slot_words].swapaxes(1, 2).reshape(len(slot_words), -1)

    length = round_up(rank + 1, AXES_PANEL)
    return SearchTables(
        n_values=n_values,
        rank=rank,
        axes=_as_panels(zero_padded(axes / balance[:rank], n_values, length), AXES_PANEL),
        balance=zero_padded(balance[None, :rank], 1, length),
        tail_scale=np.float32(1 / balance[rank]),
        codes=_packed(codes),
        code_scales=code_scales / np.float32(1 << 32 - SUM_BITS),
        largest_norm=np.float32(norm),
        largest_error=np.float32(error),
        longest_patch=np.float32(room / max(norm + error, 1)),
        biases=_as_panels(biases[None, order].astype(np.float32), WORDS_A_PANEL),
        slot_filters=zero_padded(slot_filters, *slot_filters.shape),
        slot_biases=biases[slot_words].astype(np.float32),
        slot_words=slot_words,
    )
