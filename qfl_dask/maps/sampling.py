"""A stratified random sample of a map's pixels, and the text by which its points are known later.

The strata are the map's classes. Each point carries the design and its own number, from which its
stratum follows. So a labeller sees no mapped class, and the sample can check any map of the ground.
"""

import bisect
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from dask.task_spec import Task

from qfl_dask.errors import MAX_SEED, InputError, require_integer, require_positive
from qfl_dask.jobs.runner import compute_tasks
from qfl_dask.jobs.tiling import Tile
from qfl_dask.kernels import Array
from qfl_dask.maps.class_maps import ClassMap
from qfl_dask.maps.counting import counts_by_tile
from qfl_dask.maps.ground import PixelAreas

Z_95 = 1.96
DEFAULT_MARGIN = 0.04
MOST_POINTS, MOST_STRATA = 100_000, 255
ENOUGH_A_CLASS = 50  # as Olofsson and others (2014) advise

_PREFIX = "qfl point "
_KEEP = "; keep this column: "
_TAG = re.compile(
    _PREFIX + r"(\d{1,6})" + _KEEP + r"(\d{1,9}(?: [1-9]\d{0,5}/[1-9]\d{0,11}/[\d.e+-]+)+)"
)


@dataclass(frozen=True)
class Design:
    """Each stratum's points, pixels and area; and the seed of the points' order."""

    seed: int
    counts: Array
    pixels: Array
    areas: Array

    @property
    def strata(self) -> Array:
        """The stratum of each point, in the order of their numbers."""
        ordered = np.repeat(np.arange(len(self.counts)), self.counts)
        return np.random.RandomState(self.seed).permutation(ordered)  # whose stream never changes

    @property
    def margin(self) -> float:
        """The most that the 95% margin of a share of the map can be, with every point labelled."""
        weights, unsampled = self.areas / self.areas.sum(), 1 - self.counts / self.pixels
        variances = weights**2 * unsampled / 4 / np.maximum(self.counts - 1, 1)
        return float(Z_95 * np.sqrt(variances.sum()))

    def tags(self) -> list[str]:
        """The text of each point."""
        each = zip(self.counts, self.pixels, self.areas, strict=True)
        design = " ".join(f"{count}/{pixels}/{area:.12g}" for count, pixels, area in each)
        return [f"{_PREFIX}{i + 1}{_KEEP}{self.seed} {design}" for i in range(self.counts.sum())]

    @classmethod
    def _parse(cls, text: str) -> Self:
        seed, *strata = text.split()
        counts, pixels, areas = np.array([x.split("/") for x in strata], float).T
        if counts.sum() > MOST_POINTS or np.any(counts > pixels) or not np.all(areas > 0):
            raise ValueError(text)
        return cls(int(seed), counts.astype(int), pixels.astype(np.int64), areas)


class Recognised(NamedTuple):
    """The points of a sample among some labels."""

    design: Design
    rows: Array  # of those labels
    strata: Array


def recognise(tags: Sequence[str], source: str) -> Recognised | None:
    """The sample that labels with these texts belong to, if any does."""
    rows = [row for row, tag in enumerate(tags) if tag.startswith(_PREFIX)]
    if not rows:
        return None
    damaged = InputError(f"The column 'sample' of {source} was changed. Restore it, or remove it.")
    found = [match for row in rows if (match := _TAG.fullmatch(tags[row]))]
    if len(found) < len(rows):
        raise damaged
    if len({match[2] for match in found}) > 1:
        raise InputError(f"{source} has the points of several samples. Assess with one at a time.")
    numbers = np.array([int(match[1]) for match in found])
    if (repeats := np.bincount(numbers)).max() > 1:
        raise InputError(f"{source} has point {repeats.argmax()} of its sample twice. Keep one.")
    try:
        design = Design._parse(found[0][2])
        return Recognised(design, np.array(rows), design.strata[numbers - 1])
    except (ValueError, IndexError):
        raise damaged from None


def _allocate(count: int, least: int, pixels: Array, areas: Array) -> Array:
    """Points in proportion to area, but `least` or more a stratum, and one a pixel at most."""
    fewest, low, high = np.minimum(least, pixels), 0.0, count / areas.min()
    for _ in range(100):  # find the density that gives the count
        middle = (low + high) / 2
        is_short = np.clip(middle * areas, fewest, pixels).sum() < count
        low, high = (middle, high) if is_short else (low, middle)
    shares = np.clip(high * areas, fewest, pixels)
    counts = shares.astype(int)
    counts[np.argsort(counts - shares, kind="stable")[: count - counts.sum()]] += 1
    return np.asarray(counts)


def _design(strata: pd.DataFrame, count: int | None, margin: float, seed: int) -> Design:
    pixels, areas = strata["pixels"].to_numpy(), strata["area"].to_numpy()
    most = min(int(pixels.sum()), MOST_POINTS)

    def with_count(count: int, least: int = ENOUGH_A_CLASS) -> Design:
        return Design(seed, _allocate(count, least, pixels, areas), pixels, areas)

    if count is not None:
        fewest = int(pixels.clip(max=2).sum())
        if not fewest <= count <= most:
            raise InputError(
                f"`count` must be from {fewest:,} to {most:,} for this map, not {count:,}: each "
                "class needs two points, and a pixel gets one at most."
            )
        return with_count(count, int(np.clip(count // (2 * len(pixels)), 2, ENOUGH_A_CLASS)))
    sizes = range(int(pixels.clip(max=ENOUGH_A_CLASS).sum()), most + 1)
    index = bisect.bisect_left(sizes, True, key=lambda size: with_count(size).margin <= margin)
    if index == len(sizes):
        raise InputError(f"A `margin` of {margin:g} needs over {MOST_POINTS:,} points. Widen it.")
    return with_count(sizes[index])


def _locate(block: Array, tile: Tile, areas: PixelAreas, codes: Array, depths: Array) -> Array:
    """The row and column of each point, which has so much area of its class before it in a tile."""
    found, weights = np.empty(len(codes), np.int64), areas.within(tile.y, tile.x)
    for code in np.unique(codes).tolist():
        pixels, wanted = np.flatnonzero(block == code), depths[codes == code]
        if areas.each:
            ranks = (wanted // areas.each).astype(int).clip(max=len(pixels) - 1)
        else:
            ranks = np.cumsum(weights.take(pixels))[:-1].searchsorted(wanted, "right")
        found[codes == code] = pixels[ranks]
    rows, columns = np.divmod(found, block.shape[1])
    return np.column_stack([rows + tile.y[0], columns + tile.x[0]])


class Sample(NamedTuple):
    design: Design
    codes: list[int]  # of the strata
    rows: Array
    columns: Array


def draw_sample(mapped: ClassMap, count: int | None, margin: float | None, seed: int) -> Sample:
    """Draw `count` pixels, or else enough for the margin. In a class, all ground is as likely."""
    require_integer("random_state", seed, 0, MAX_SEED)
    if count is not None:
        require_integer("count", count, 1, MOST_POINTS)
    if margin is not None:
        require_positive("margin", margin)
        if count is not None:
            raise InputError("Give `count` or `margin`, not both: each follows from the other.")
        if margin > 0.5:
            raise InputError(f"`margin` is a share of the map, such as 0.04, and not {margin:g}.")
    tiles = counts_by_tile(mapped).groupby("code")
    if not 0 < len(tiles) <= MOST_STRATA:
        raise InputError(
            f"{mapped.source} has {len(tiles):,} classes; a sample needs 1 to {MOST_STRATA}."
        )
    random, strata = np.random.default_rng(seed), tiles[["pixels", "area"]].sum()
    design = _design(strata, count, margin or DEFAULT_MARGIN, int(random.integers(10**6)))
    of_points = design.strata
    numbers, depths = np.empty(len(of_points), int), np.empty(len(of_points))
    for stratum, (_, parts) in enumerate(tiles):
        n_pixels, edges = design.pixels[stratum], np.append(0, parts["area"].cumsum())
        ranks = random.choice(n_pixels, design.counts[stratum], replace=False)
        along = (ranks + 0.5) / n_pixels * edges[-1]
        at = edges.searchsorted(along, "right") - 1
        numbers[of_points == stratum] = parts["tile"].to_numpy()[at]
        depths[of_points == stratum] = along - edges[at]
    codes, places = strata.index.to_numpy()[of_points], np.empty((len(of_points), 2), np.int64)
    groups, tasks = pd.Series(numbers).groupby(numbers).indices, []
    for number, rows in groups.items():
        tile = mapped.tiling[int(number)]
        arguments = tile, mapped.areas, codes[rows], depths[rows]
        tasks.append(Task(None, _locate, mapped.read(tile), *arguments))
    found = compute_tasks(tasks, [mapped.plane], "Drawing points")
    places[np.concatenate(list(groups.values()))] = np.concatenate(found)
    return Sample(design, strata.index.tolist(), places[:, 0], places[:, 1])
