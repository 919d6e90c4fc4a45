"""The best word for each of a batch of normalised patches: argmax over words of w·x + b.

A first look bounds every word's score in 8-bit arithmetic (see `shortlist`). A second look scores,
in float32, only the words whose bound reaches the best exact score so far. The result is that of
a full float32 search, whatever the instruction set.
"""

from typing import Any, NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.instruction_sets import TARGET
from qfl_dask.kernels.jit import step
from qfl_dask.kernels.products import TILE, tile_product
from qfl_dask.kernels.shortlist import (
    AXES_PANEL,
    LARGEST_PATCH_CODE,
    SLOT,
    SUM_BITS,
    WORDS_A_PANEL,
    Searcher,
    SearchTables,
)
from qfl_dask.kernels.tables import aligned_zeros, round_up
from qfl_dask.kernels.vectors import (
    LANES,
    Vector,
    count_bits,
    fold_maximum,
    for_each_sum,
    group_sums,
    lane_maximum,
    lane_sum,
    lanes_at_least,
    load,
    lowest_bit,
    magnitude,
    maximum,
    multiply_add,
    repeat,
    rounded,
    splat,
    store,
    unpacked_sums,
)

BATCH = 2 * TILE  # patches a step works through, so that their latencies overlap
NO_WORD = -1  # for a patch that holds nodata

_WORD_OFFSET, _SUMS_A_LANE = TARGET.word_offset, TARGET.sums_a_lane
_ONE_IN_EACH_SUM = sum(1 << bit for bit in range(0, 32, SUM_BITS))
_SCAN = 64  # slots compared at once
_ZERO = np.float32(0)
_LOWEST = np.float32(-np.inf)


class Workspace(NamedTuple):
    """One thread's scratch memory, a row for each patch of a batch. It stays in the L1 cache."""

    patches: Array
    summaries: Array  # u
    codes: Array  # q
    packed_codes: Array  # the same memory as int32
    code_scales: Array  # s
    norms: Array  # |u|
    allowances: Array  # where the integer sums start: the rounding error's bound
    zeros: Array
    bounds: Array  # the highest bound in each slot
    queue: Array  # second looks to take: patch, first of _SCAN slots, a bit for each of them
    best_scores: Array
    words: Array  # the result


def new_workspace(searcher: Searcher) -> Workspace:
    """Scratch memory that is large enough for either of a searcher's tables."""
    tables = searcher[1]
    length = tables.balance.shape[1]
    codes = aligned_zeros(BATCH, length * _SUMS_A_LANE, np.int8)
    bounds = aligned_zeros(BATCH, round_up(len(tables.codes) * LANES, _SCAN))
    bounds[:] = -np.inf
    return Workspace(
        patches=aligned_zeros(BATCH, round_up(tables.n_values, LANES) + LANES),
        summaries=aligned_zeros(BATCH, length),
        codes=codes,
        packed_codes=codes.view(np.int32),
        code_scales=np.zeros(BATCH, np.float32),
        norms=np.zeros(BATCH, np.float32),
        allowances=np.zeros(BATCH, np.int32),
        zeros=np.zeros(BATCH, np.float32),
        bounds=bounds,
        queue=np.zeros((bounds.size // _SCAN + 1, 3), np.int64),
        best_scores=np.zeros(BATCH, np.float32),
        words=np.zeros(BATCH, np.int64),
    )


_times_axes, _times_codes = tile_product(AXES_PANEL), tile_product(TARGET.panel)


@step
def _for_each_row(
    keep: Any, tile: Any, tables: SearchTables, work: Workspace, row: int, panel: int
) -> None:
    """Written out: a loop would index the tile at run time, and move it out of the registers."""
    keep(tile[0], tables, work, row, panel)
    keep(tile[1], tables, work, row + 1, panel)
    keep(tile[2], tables, work, row + 2, panel)
    keep(tile[3], tables, work, row + 3, panel)
    keep(tile[4], tables, work, row + 4, panel)
    keep(tile[5], tables, work, row + 5, panel)


@step
def sum_of_squares(table: Array, row: int, length: int) -> Any:
    """Of a row's first values, which zeros must follow to the end of a vector."""
    total = splat(_ZERO, LANES)
    for at in range(0, length, LANES):
        values = load(table, row, at, LANES)
        total = multiply_add(values, values, total)
    return lane_sum(total)


@step
def _keep_projection(
    sums: Vector, tables: SearchTables, work: Workspace, row: int, panel: int
) -> None:
    store(work.summaries, row, panel * AXES_PANEL, sums)


@step
def _project(tables: SearchTables, work: Workspace) -> None:
    for panel in range(len(tables.axes)):
        for row in range(0, BATCH, TILE):
            tile = _times_axes(work.zeros, work.patches, row, tables.axes, panel)
            _for_each_row(_keep_projection, tile, tables, work, row, panel)


@step
def _quantise(tables: SearchTables, work: Workspace) -> None:
    """Complete each summary with its tail and round it to codes. Mark patches with nodata."""
    length = tables.rank + 1
    for row in range(BATCH):
        energy = sum_of_squares(work.patches, row, tables.n_values)
        head = squares = largest = splat(_ZERO, LANES)
        for at in range(0, length, LANES):
            summary = load(work.summaries, row, at, LANES)
            projection = summary * load(tables.balance, 0, at, LANES)
            head = multiply_add(projection, projection, head)
            squares = multiply_add(summary, summary, squares)
            largest = maximum(largest, magnitude(summary))
        # The extra 1e-5 covers the rounding of this difference.
        tail = np.sqrt(max(energy * np.float32(1 + 1e-5) - lane_sum(head), _ZERO))
        tail *= tables.tail_scale
        work.summaries[row, tables.rank] = tail
        peak = max(lane_maximum(largest), tail, np.float32(1e-12))
        norm = np.sqrt(lane_sum(squares) + tail * tail)
        scale = max(peak * np.float32(1 / LARGEST_PATCH_CODE), norm / tables.longest_patch)
        work.code_scales[row] = scale
        work.norms[row] = norm
        work.words[row] = 0 if np.isfinite(energy) else NO_WORD

    for row in range(BATCH):
        if work.words[row] == NO_WORD:
            continue
        inverse_scale = np.float32(1) / work.code_scales[row]
        total = errors = splat(_ZERO, LANES)
        for at in range(0, length, LANES):
            scaled = load(work.summaries, row, at, LANES) * inverse_scale
            code = rounded(scaled)
            store(work.codes, row, at * _SUMS_A_LANE, for_each_sum(code))
            total = total + code
            errors = multiply_add(scaled - code, scaled - code, errors)
        error = tables.largest_norm * np.sqrt(lane_sum(errors))
        error += tables.largest_error * work.norms[row] * inverse_scale
        # Rounded up, with one more unit for the float32 rounding in the scores themselves.
        allowance = int(error) + 2 - _WORD_OFFSET * int(lane_sum(total))
        work.allowances[row] = allowance % (1 << SUM_BITS) * _ONE_IN_EACH_SUM


@step
def _keep_bounds(sums: Vector, tables: SearchTables, work: Workspace, row: int, panel: int) -> None:
    scale = work.code_scales[row] * tables.code_scales[panel]
    bounds = multiply_add(unpacked_sums(sums), scale, load(tables.biases, panel, 0, WORDS_A_PANEL))
    store(work.bounds, row, panel * LANES, fold_maximum(bounds))


@step
def _first_look(tables: SearchTables, work: Workspace) -> None:
    for panel in range(len(tables.codes)):
        for row in range(0, BATCH, TILE):
            tile = _times_codes(work.allowances, work.packed_codes, row, tables.codes, panel)
            _for_each_row(_keep_bounds, tile, tables, work, row, panel)


@step
def _score_slot(tables: SearchTables, work: Workspace, row: int, slot: int) -> None:
    """Score a slot's words exactly, and keep the best. A tie goes to the first in the codebook."""
    sums = splat(_ZERO, WORDS_A_PANEL)
    for at in range(0, tables.n_values, LANES):
        patch = repeat(load(work.patches, row, at, LANES), WORDS_A_PANEL)
        sums = multiply_add(patch, load(tables.slot_filters, slot, at * SLOT, WORDS_A_PANEL), sums)
    scores = group_sums(sums, LANES) + load(tables.slot_biases, slot, 0, SLOT)
    score = lane_maximum(scores)
    word = tables.slot_words[slot, lowest_bit(lanes_at_least(scores, score)) % SLOT]
    best, best_word = work.best_scores[row], work.words[row]
    better = (score > best) | ((score == best) & (word < best_word))
    work.best_scores[row] = max(best, score)
    work.words[row] = best_word + better * (word - best_word)


@step
def _likeliest_slot(bounds: Array, row: int) -> int:
    highest: Vector = load(bounds, row, 0, _SCAN)
    for at in range(_SCAN, bounds.shape[1], _SCAN):
        highest = maximum(highest, load(bounds, row, at, _SCAN))
    top = lane_maximum(highest)
    lane: int = lowest_bit(lanes_at_least(highest, top)) % _SCAN
    slot = lane
    for at in range(_SCAN, bounds.shape[1], _SCAN):
        slot = max(slot, (at + lane) * (bounds[row, at + lane] == top))
    return slot


@step
def _score_likeliest(tables: SearchTables, work: Workspace) -> None:
    slots = work.queue[:, 0]
    for row in range(BATCH):
        slots[row] = _likeliest_slot(work.bounds, row)
    for row in range(BATCH):
        if work.words[row] != NO_WORD:
            work.bounds[row, slots[row]] = work.best_scores[row] = _LOWEST
            _score_slot(tables, work, row, slots[row])


@step
def _score_rivals(tables: SearchTables, work: Workspace, at_most: int) -> bool:
    """Score the slots whose bound reaches the best score, unless there are too many.

    Which slots those are is unpredictable, so the loops queue them where they might branch.
    """
    queue = work.queue
    waiting = n_rivals = 0
    for row in range(BATCH):
        if work.words[row] != NO_WORD:
            to_beat = work.best_scores[row]
            for at in range(0, work.bounds.shape[1], _SCAN):
                rivals = lanes_at_least(load(work.bounds, row, at, _SCAN), to_beat)
                queue[waiting, 0], queue[waiting, 1], queue[waiting, 2] = row, at, rivals
                waiting += rivals != 0
                n_rivals += count_bits(rivals)
    if n_rivals > at_most:
        return False
    while waiting:
        n_entries, waiting = waiting, 0
        for entry in range(n_entries):
            row, at, rivals = queue[entry, 0], queue[entry, 1], queue[entry, 2]
            _score_slot(tables, work, row, at + lowest_bit(rivals))
            rivals &= rivals - 1
            queue[waiting, 0], queue[waiting, 1], queue[waiting, 2] = row, at, rivals
            waiting += rivals != 0
    return True


@step
def search_batch(searcher: Searcher, work: Workspace) -> None:
    """Fill `work.words` from `work.patches`."""
    # About the cost of starting again: projecting on all axes, and a look at each panel.
    at_most = BATCH * (searcher[1].rank // 8 + len(searcher[0].codes))
    for tables in searcher:
        _project(tables, work)
        _quantise(tables, work)
        _first_look(tables, work)
        _score_likeliest(tables, work)
        if _score_rivals(tables, work, at_most):
            break
        at_most = work.bounds.size
