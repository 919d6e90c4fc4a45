"""Ranking an archive for a query: a scan for candidates, then diffusion among them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qfl_dask.jobs.reductions import summed
from qfl_dask.jobs.runner import compute_blocks
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.kernels import Array
from qfl_dask.kernels.cosines import dots, row_slices, unit_rows
from qfl_dask.kernels.diffusion import Diffusion
from qfl_dask.kernels.strata import at_most
from qfl_dask.scenes.codes import CodeBlock, Codes

N_CANDIDATES = 2048
MOST_IN_ONE_GRAPH = 4096  # rows, however few the queries
FEW_CANDIDATES, FEW_HITS = 1024, 100  # one example's first hits are as good from these

_MANY_QUERIES = 16
_MOST_BYTES = 2 << 30  # of the codes in a graph that many queries share
_CANDIDATE_VALUES, _MOST_AT_A_TIME = 1 << 25, 256  # for the queries of one scan
_COSINE_SHARE = 0.1  # of a similarity. It keeps a copy ahead of the rest of its neighbourhood
_RIDGE = 0.5
_MOST_SCANNED = 16  # examples of one query
_SAME = 1 - 1e-4  # a cosine


class Ranking(NamedTuple):
    """Each is (queries, ranks), best first."""

    rows: Array
    similarities: Array
    cosines: Array


def _greatest(scores: Array, count: int) -> Array:
    """The ascending positions of the `count` greatest of some scores. Of equals, the first win."""
    if len(scores) <= count:
        return np.arange(len(scores))
    limit = np.partition(scores, -count)[-count]
    above = np.flatnonzero(scores > limit)
    return np.sort(np.r_[above, np.flatnonzero(scores == limit)[: count - len(above)]])


@dataclass(frozen=True)
class _Candidates:
    """The rows that are among the best `count` for any of some queries. They add up over blocks."""

    block: CodeBlock
    scores: Array  # (queries, rows)
    count: int

    def pruned(self) -> "_Candidates":
        kept = np.unique(np.concatenate([_greatest(x, self.count) for x in self.scores]))
        return _Candidates(self.block.take(kept), self.scores[:, kept], self.count)

    def __add__(self, other: "_Candidates") -> "_Candidates":
        block = CodeBlock.joined([self.block, other.block])
        return _Candidates(block, np.hstack([self.scores, other.scores]), self.count).pruned()


@one_blas_thread
def _scan(block: CodeBlock, directions: Array, count: int) -> _Candidates:
    cosines = dots(directions.reshape(-1, directions.shape[2]), block.codes)
    scores = cosines.reshape(*directions.shape[:2], len(block.rows)).max(axis=1)
    return _Candidates(block, scores, count).pruned()


def _candidates(codes: Codes, directions: Array, count: int) -> Iterator[CodeBlock]:
    """For each query in (queries, directions, width), the `count` rows nearest to a direction."""
    step = int(np.clip(_CANDIDATE_VALUES // (count * codes.width), 1, _MOST_AT_A_TIME))
    for first in range(0, len(directions), step):
        scans = codes.map(_scan, directions[first : first + step], count)
        [found] = compute_blocks(summed(scans), "Searching")
        for scores in found.scores:
            yield found.block.take(_greatest(scores, count))


def _weights(similarities: Array, n_like: int) -> Array:
    """(1, examples): a ridge regression to 1 at the first `n_like` examples, and to 0 at the rest.

    So a counter-example takes away only what it shares with the examples. The best one scores 1.
    """
    targets = np.arange(len(similarities)) < n_like
    weights = np.linalg.solve(similarities + _RIDGE * np.eye(len(targets)), targets.astype(float))
    best = (similarities @ weights)[:n_like].max()
    return np.asarray(weights[None] / max(best, 1e-6), np.float32)


def _best(pool: CodeBlock, similarities: Array, cosines: Array, top: int) -> Ranking:
    best = np.argsort(-similarities, axis=1, kind="stable")[:, :top]
    values = (np.take_along_axis(x, best, 1) for x in (similarities, cosines))
    return Ranking(pool.rows[best], *values)


def _diffusion(pool: CodeBlock, axes: Array | None) -> Diffusion | None:
    """The diffusion along these axes. Without any, the ranking is by cosine alone."""
    return Diffusion.of(pool.codes, axes) if axes is not None and len(pool.rows) else None


def _rank_for_each(pool: CodeBlock, queries: Array, top: int, axes: Array | None) -> Ranking:
    diffusion, parts = _diffusion(pool, axes), []
    for some in row_slices(len(queries), len(pool.rows), 1 << 22):
        similarities = cosines = dots(unit_rows(queries[some]), pool.codes).clip(-1, 1)
        if diffusion:
            similarities = _blend(diffusion.place(queries[some]) @ diffusion.rows.T, cosines)
        parts.append(_best(pool, similarities, cosines, top))
    return _stacked(parts)


def _rank_for_all(
    pool: CodeBlock, examples: Array, n_like: int, top: int, axes: Array | None
) -> Ranking:
    units = unit_rows(examples)
    similarities = cosines = dots(units, pool.codes).clip(-1, 1)
    among = units @ units.T
    if diffusion := _diffusion(pool, axes):
        places = diffusion.place(examples)
        similarities = _blend(places @ diffusion.rows.T, cosines)
        among = _blend(places @ places.T, among)
    scores = _weights(among, n_like) @ similarities
    is_excluded = (cosines[n_like:] > _SAME).any(axis=0)
    scores[:, is_excluded] = -np.inf
    nearest = cosines[:n_like].max(axis=0, keepdims=True)
    return _best(pool, scores, nearest, min(top, int(np.sum(~is_excluded))))


def _blend(diffused: Array, cosines: Array) -> Array:
    return np.asarray((1 - _COSINE_SHARE) * diffused.clip(-1, 1) + _COSINE_SHARE * cosines)


def _stacked(parts: list[Ranking]) -> Ranking:
    return Ranking(*map(np.vstack, zip(*parts, strict=True)))


def _whole(codes: Codes) -> CodeBlock:
    return CodeBlock.joined(compute_blocks(codes.blocks, "Reading"))


def _pool_size(codes: Codes, top: int, diffuses: bool) -> int:
    """How many rows are ranked for a query."""
    if not diffuses:
        return top
    return codes.n_rows if codes.n_rows <= MOST_IN_ONE_GRAPH else max(top, N_CANDIDATES)


def _axes(codes: Codes, diffuses: bool) -> Array | None:
    return codes.axes if diffuses and len(codes.sample) else None


def rank_separately(codes: Codes, queries: Array, top: int, diffuses: bool) -> Ranking:
    """The `top` rows of an archive for each of the codes in `queries`."""
    count, axes = _pool_size(codes, top, diffuses), _axes(codes, diffuses)
    if top <= FEW_HITS:
        count = min(count, FEW_CANDIDATES)
    # A graph costs the square of its rows, so many queries share one of the whole archive.
    is_cheaper = len(queries) >= max(_MANY_QUERIES, (codes.n_rows / count) ** 2)
    if count >= codes.n_rows or (is_cheaper and codes.n_bytes <= _MOST_BYTES):
        return _rank_for_each(_whole(codes), queries, top, axes)
    pools = _candidates(codes, unit_rows(queries)[:, None], count)
    each = zip(pools, queries[:, None], strict=True)
    return _stacked([_rank_for_each(pool, query, top, axes) for pool, query in each])


def rank_together(codes: Codes, like: Array, unlike: Array, top: int, diffuses: bool) -> Ranking:
    """The `top` rows of an archive for one query: the codes of examples and counter-examples."""
    examples = np.vstack([like, unlike])
    units, count = unit_rows(examples), _pool_size(codes, top + len(unlike), diffuses)
    directions = _weights(units @ units.T, len(like)) @ units
    if diffuses:  # the examples may differ, and each needs its neighbourhood in the graph
        directions = np.vstack([directions, at_most(_MOST_SCANNED, units[: len(like)])])
    [pool] = _candidates(codes, directions[None], count)
    return _rank_for_all(pool, examples, len(like), top, _axes(codes, diffuses))
