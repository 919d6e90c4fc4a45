"""What a pixel model predicts: how that is stored, and how scores become the layers of a map."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import dask.array as da
import xarray as xr

from qfl_dask.io.classes import map_of
from qfl_dask.io.model_store import ModelData
from qfl_dask.kernels import Array


@dataclass(frozen=True, eq=False)
class Classes:
    """One class for each pixel. Its scores are the probability of each class."""

    numbers: Array  # sorted
    names: dict[int, str]
    colours: dict[int, str]

    @property
    def n_scores(self) -> int:
        return len(self.numbers)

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


Target: TypeAlias = Classes


def read_target(data: ModelData) -> Target:
    return Classes.from_data(data)
