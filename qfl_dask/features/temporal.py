"""Temporal features: a few planes that describe each pixel's season, whichever dates are clear."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.errors import InputError, require_integer, require_positive
from qfl_dask.features.calendar import MAX_STEPS, Calendar
from qfl_dask.features.cube import Cube
from qfl_dask.features.temporal_learning import Learned, learn_components, rooted_bands
from qfl_dask.jobs.blocks import Blocks, Constant, Stage
from qfl_dask.jobs.threads import one_blas_thread
from qfl_dask.jobs.tiling import TILE_SIZE, Tile
from qfl_dask.jobs.windows import block_edges
from qfl_dask.kernels import Array, seasons
from qfl_dask.kernels.seasons import COUNT, N_AXES, N_COMPONENTS, N_PLANES

_ENOUGH_DATES, _STEPS_A_NEEDED_DATE = 3, 4
_MOST_BLOCK_BYTES = 512 << 20  # of all the steps of one block
_HALF_TRUSTED = 1.0  # clear dates, where training had very many
_SMOOTHING_IN_A_YEAR, _SMOOTHING_ACROSS_YEARS = 10, 40  # days
_LEAST_SEEN = 0.25  # the weight with which a step is seen, for learning


class SeasonSample(NamedTuple):
    """Some pixels of one season."""

    year: int  # in which it starts
    days: Array  # from the first of January of that year
    values: Array  # (pixels, days, bands), with NaN in all bands or in none


def _step_block(
    model: "TemporalComponents", step: int, nodata: float | None, terms: Array, *blocks: Array
) -> Array:
    """A step's levels, from its dates. `terms` has a weight and a count for each."""
    arrays, dates = model.arrays, np.stack(blocks) if len(blocks) > 1 else blocks[0][None]
    usual_square = float(np.sum(arrays.loadings[step] ** 2)) + model.n_axes
    own = seasons.StepModel(arrays.is_rooted, arrays.centres[step], arrays.axes[step], usual_square)
    levels = seasons.step_levels(dates.reshape(*dates.shape[:2], -1), nodata, own, terms)
    return levels.reshape(N_PLANES, *dates.shape[2:])


def _feature_block(model: "TemporalComponents", steps: list[int], *blocks: Array) -> Array:
    arrays, levels = model.arrays, [block.reshape(N_PLANES, -1) for block in blocks]
    features = seasons.components(levels, arrays.loadings[steps], arrays.mixing, model.n_axes)
    counts = np.sum([some[COUNT] for some in levels], axis=0, dtype=np.int16)
    features[:, counts < model.enough_dates] = np.nan
    return np.vstack([features, counts]).reshape(-1, *blocks[0].shape[1:])


def _support(counts: Array, usual_count: float) -> Array:
    usual = usual_count / (usual_count + _HALF_TRUSTED)
    return np.asarray(np.minimum(counts / (counts + _HALF_TRUSTED) / usual, 1), np.float32)


@dataclass(frozen=True, eq=False)
class TemporalComponents:
    """Brings a series onto a calendar, and estimates a few components of each pixel's season."""

    calendar: Calendar
    arrays: Learned
    enough_dates: int  # that must be clear, for a pixel to have features
    usual_dates: float  # that were clear at a pixel in training

    @classmethod
    @one_blas_thread
    def learn(cls, year: int, samples: Sequence[SeasonSample], source: str) -> Self:
        """From a sample of each training season. The calendar takes its name from `year`."""
        masks = [~np.isnan(sample.values[:, :, 0]) for sample in samples]
        clear_shares = [mask.mean(axis=0) for mask in masks]
        calendar = Calendar.of(year, [sample.days for sample in samples], clear_shares)
        observed = [sample.values[mask] for sample, mask in zip(samples, masks, strict=True)]
        is_rooted = rooted_bands(np.concatenate(observed))
        sums, weights = [], []
        for (_, days, values), mask in zip(samples, masks, strict=True):
            values = np.nan_to_num(np.where(is_rooted, np.sqrt(values.clip(0)), values))
            sums.append(calendar.weights(days) @ values)
            weights.append(mask @ calendar.weights(days).T)
        counts = np.concatenate([mask.sum(axis=1) for mask in masks])
        usual = float(min(np.median(counts), MAX_STEPS))
        enough = min(_ENOUGH_DATES, -(-len(calendar.steps) // _STEPS_A_NEEDED_DATE), int(usual))
        total = np.concatenate(weights)
        steps = np.concatenate(sums) / total.clip(1e-9)[:, :, None]
        is_seen = total >= min(_LEAST_SEEN, total.max())
        n_years = len({sample.year for sample in samples})
        smoothing = _SMOOTHING_IN_A_YEAR if n_years == 1 else _SMOOTHING_ACROSS_YEARS
        arrays = learn_components(steps, is_seen, is_rooted, np.array(calendar.steps), smoothing)
        if not arrays.loadings.any():
            raise InputError(f"{source} is the same at every pixel.")
        return cls(calendar, arrays, enough, usual)

    @property
    def names(self) -> list[str]:
        return [f"season{number + 1}" for number in range(len(self.arrays.mixing))]

    @property
    def n_axes(self) -> int:
        return min(len(self.arrays.is_rooted), N_AXES)

    @cached_property
    def token(self) -> str:
        return tokenize(self.to_json())

    def support(self, counts: da.Array) -> da.Array:
        """How far a result is trusted, up to 1, with so many clear dates."""
        support: da.Array = counts.map_blocks(_support, self.usual_dates, meta=counts._meta)
        return support

    def planes(self, dates: Sequence[Cube], days: Array) -> da.Array:
        """Lazy float32 (plane, y, x): the features, and then the number of clear dates.

        A task joins the dates around one step, and another the steps. So each chunk of a date is
        read once, and a block holds at most `MAX_STEPS` steps, however many dates there are.
        """
        weights, chunks = self.calendar.weights(days), dates[0].data.chunks[1:]
        steps, nearest = np.flatnonzero(weights.any(axis=1)).tolist(), weights.argmax(axis=0)
        # If a chunk's steps would not fit in memory together, a stage stores them tile by tile.
        is_staged = max(chunks[0]) * max(chunks[1]) * len(steps) * N_PLANES * 2 > _MOST_BLOCK_BYTES
        if is_staged:
            chunks = da.core.normalize_chunks(TILE_SIZE, dates[0].data.shape[1:])
        rows, columns = map(block_edges, chunks)
        shared = Constant.of(f"temporal-{self.token}", self)

        def step_task(number: int, row: int, column: int) -> Task:
            step, own = steps[number], np.flatnonzero(weights[steps[number]])
            block = Tile(0, (rows[row], rows[row + 1]), (columns[column], columns[column + 1]))
            terms = np.column_stack([weights[step, own], nearest[own] == step])
            reads = (dates[date].read(block) for date in own.tolist())
            return Task(None, _step_block, shared.ref(), step, dates[0].nodata, terms, *reads)

        token = tokenize(self.token, [date.token for date in dates], days)
        needs: list[Any] = [shared, *(date.data for date in dates)]
        grid = len(chunks[0]), len(chunks[1])
        parts = f"steps-{token}", (len(steps), *grid), step_task, needs
        levels = Stage(*parts, title="Joining dates") if is_staged else Blocks(*parts)

        def task(_: int, row: int, column: int) -> Task:
            blocks = (levels.ref(number, row, column) for number in range(len(steps)))
            return Task(None, _feature_block, shared.ref(), steps, *blocks)

        blocks = Blocks(f"seasons-{token}", (1, *grid), task, [shared, levels])
        return blocks.as_array(((len(self.names) + 1,), *chunks), np.float32)

    def to_json(self) -> dict[str, Any]:
        arrays = {name: array.tolist() for name, array in self.arrays._asdict().items()}
        counts = {"enough_dates": self.enough_dates, "usual_dates": self.usual_dates}
        calendar = asdict(self.calendar) | {"steps": list(self.calendar.steps)}
        return {"calendar": calendar} | counts | arrays

    @classmethod
    def from_json(cls, fields: dict[str, Any], n_bands: int) -> Self:
        """Kernels check no bounds, so every shape is checked here."""
        calendar = Calendar.from_json(fields["calendar"])
        n_steps, n_features = len(calendar.steps), len(fields["mixing"])
        arrays = Learned(
            np.array(fields["is_rooted"], bool),
            *(np.array(fields[name], np.float32) for name in Learned._fields[1:]),
        )
        shapes = [(n_bands,), (n_steps, n_bands), (n_steps, N_AXES, n_bands)]
        shapes += [(n_steps, N_AXES, N_COMPONENTS), (n_features, N_COMPONENTS)]
        if [x.shape for x in arrays] != shapes or not all(np.isfinite(x).all() for x in arrays):
            raise ValueError("its temporal components do not fit its bands and its calendar")
        require_integer("the number of temporal features", n_features, 1, N_COMPONENTS)
        require_integer("the number of clear dates", fields["enough_dates"], 1, MAX_STEPS)
        require_positive("the usual number of clear dates", fields["usual_dates"])
        return cls(calendar, arrays, fields["enough_dates"], fields["usual_dates"])
