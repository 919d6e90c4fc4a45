"""What a pixel model predicts: how that is stored, and how scores become the layers of a map."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeAlias

import dask.array as da
import numpy as np
import xarray as xr

from qfl_dask.io.classes import map_of
from qfl_dask.io.model_store import ModelData
from qfl_dask.kernels import Array
from qfl_dask.kernels.amounts import COVERAGE, Bounds

_USUAL = "mean", "least", "most"


def _evened(scores: Array, support: Array, n_classes: int) -> Array:
    scores = scores.copy()
    scores[:n_classes] = scores[:n_classes] * support + (1 - support) / n_classes
    return scores


@dataclass(frozen=True, eq=False)
class Classes:
    """One class for each pixel. Its scores are the probability of each class."""

    numbers: Array  # sorted
    names: dict[int, str]
    colours: dict[int, str]

    @property
    def n_scores(self) -> int:
        return len(self.numbers)

    def doubted(self, scores: da.Array, support: da.Array) -> da.Array:
        """The scores with probabilities nearer to equal where `support`, (1, y, x), is under 1."""
        evened: da.Array = da.map_blocks(_evened, scores, support, self.n_scores, meta=scores._meta)
        return evened

    def layers(
        self,
        scores: da.Array,
        coords: Mapping[Any, Any],
        max_novelty: float,
        min_confidence: float | None,
    ) -> xr.Dataset:
        """`map`, `confidence`, `probability` and any `novelty`, as `map_of` gives them."""
        coords = {**coords, "class": self.numbers}
        return map_of(scores, coords, self.names, min_confidence, max_novelty, self.colours)

    def summary(self) -> dict[str, Any]:
        names = {str(number): name for number, name in self.names.items()}
        return {"classes": self.numbers.tolist(), "class_names": names}

    def to_json(self) -> dict[str, Any]:
        colours = {str(number): x for number, x in self.colours.items()}
        return self.summary() | ({"class_colours": colours} if colours else {})

    @classmethod
    def from_data(cls, data: ModelData) -> Self:
        numbers = data.classes(int)
        names, colours = (
            {int(number): x for number, x in data.fields.get(key, {}).items()}
            for key in ("class_names", "class_colours")
        )
        if not all(number in numbers and type(name) is str for number, name in names.items()):
            raise ValueError("its class names are not those of its classes")
        if not all(n in numbers and re.fullmatch("#[0-9a-f]{6}", x) for n, x in colours.items()):
            raise ValueError("its class colours are not colours of its classes")
        return cls(numbers, names, colours)


def _amounts(scores: Array, first: int, usual: Array, max_novelty: float) -> Array:
    """Some planes of the scores, with NaN where the last plane, novelty, is over `max_novelty`.

    Far from all labels an estimate is arbitrary. So between a novelty of 1 and of 2, each plane
    gives way to its `usual` value.
    """
    planes, novelty = scores[first : first + len(usual)], scores[-1]
    if max_novelty > 1:
        planes = planes + (novelty - 1).clip(0, 1) * (usual[:, None, None] - planes)
    planes = np.where(novelty > max_novelty, np.nan, planes).astype(np.float32)
    return planes[0] if len(planes) == 1 else planes


@dataclass(frozen=True, eq=False)
class Amounts:
    """One amount or several for each pixel.

    Its scores are the estimates and then, if it has intervals, their lower and their upper ends.
    """

    names: list[str]
    bounds: Bounds
    usual: Array  # (3, quantities): the labels' mean, least and most
    has_intervals: bool

    @classmethod
    def of(cls, names: list[str], labels: Array, has_intervals: bool) -> Self:
        """From labels of (pixels, quantities)."""
        bounds = Bounds.of(labels)
        labels = bounds.nearest(labels.T)
        usual = np.array([labels.mean(axis=1), labels.min(axis=1), labels.max(axis=1)])
        return cls(names, bounds, usual, has_intervals)

    @property
    def layer_names(self) -> list[str]:
        """The layers that have a plane for each quantity."""
        return ["map", "lower", "upper"] if self.has_intervals else ["map"]

    @property
    def n_scores(self) -> int:
        return len(self.layer_names) * len(self.names)

    def _widened(self, scores: Array, support: Array) -> Array:
        count, scores = len(self.names), scores.copy()
        for ends in scores[count : 2 * count], scores[2 * count : 3 * count]:
            wider = ends + (ends - scores[:count]) * (1 / support.clip(1e-3) - 1)
            ends[:] = wider.clip(self.bounds.low[:, None, None], self.bounds.high[:, None, None])
        return scores

    def doubted(self, scores: da.Array, support: da.Array) -> da.Array:
        """The scores with wider intervals where `support`, (1, y, x), is under 1."""
        if not self.has_intervals:
            return scores
        widened: da.Array = da.map_blocks(self._widened, scores, support, meta=scores._meta)
        return widened

    def layers(self, scores: da.Array, coords: Mapping[Any, Any], max_novelty: float) -> xr.Dataset:
        """`map`, any `lower` and `upper`, and `novelty`. Several amounts lie along `quantity`."""

        def layer(take: Callable[[Array], Array], count: int) -> xr.Variable:
            if count == 1:
                plane = scores.map_blocks(take, drop_axis=0, meta=np.empty((0, 0), "f4"))
                return xr.Variable(("y", "x"), plane)
            chunks = (count,), *scores.chunks[1:]
            planes = scores.map_blocks(take, chunks=chunks, meta=np.empty((0, 0, 0), "f4"))
            return xr.Variable(("quantity", "y", "x"), planes)

        count, layers = len(self.names), {}
        for number, name in enumerate(self.layer_names):
            own = {"first": number * count, "usual": self.usual[number]}
            layers[name] = layer(partial(_amounts, **own, max_novelty=max_novelty), count)
            layers[name].attrs = {"nodata": np.nan, "band_names": self.names}
        layers["novelty"] = layer(partial(np.take, indices=-1, axis=0), 1)
        named = {"quantity": np.array(self.names, object)} if count > 1 else {}
        return xr.Dataset(layers, {**coords, **named})

    @staticmethod
    def measures(truth: Array, estimates: Array) -> dict[str, float]:
        """The RMSE, bias and R² of (pixels, quantities), pooled. A constant truth has no R²."""
        errors, variance = estimates - truth, truth.var(axis=0).mean()
        found = {"rmse": np.sqrt(np.mean(errors**2)), "bias": errors.mean()}
        found |= {"r2": 1 - np.mean(errors**2) / variance} if variance else {}
        return {name: float(value) for name, value in found.items()}

    def summary(self) -> dict[str, Any]:
        ends = zip(self.bounds.low.tolist(), self.bounds.high.tolist(), strict=True)
        return {
            "quantities": self.names,
            "bounds": [[None if np.isinf(end) else end for end in own] for own in ends],
            "labels": dict(zip(_USUAL, self.usual.tolist(), strict=True)),
            "fractions_sum_to": self.bounds.whole,
            "interval": COVERAGE if self.has_intervals else None,
        }

    def to_json(self) -> dict[str, Any]:
        return self.summary()

    @classmethod
    def from_data(cls, data: ModelData) -> Self:
        names, whole = data.fields["quantities"], data.fields["fractions_sum_to"]
        if not names or not isinstance(names, list) or set(map(type, names)) != {str}:
            raise ValueError("its quantities have no names")
        low, high = np.array(data.fields["bounds"], float).reshape(len(names), 2).T
        low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
        usual = np.array([data.fields["labels"][x] for x in _USUAL], float).reshape(3, len(names))
        if not np.all((low <= usual) & (usual <= high)) or (
            whole is not None and high.tolist() != [whole] * len(names)
        ):
            raise ValueError("its quantities have no range")
        return cls(names, Bounds(low, high, whole), usual, bool(data.fields["interval"]))


Target: TypeAlias = Classes | Amounts
