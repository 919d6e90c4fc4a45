"""What a picture shows, as plain data.

A page lays these out in HTML, which takes a tenth of matplotlib's time. `figures.py` draws the same
as figures.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from qfl_dask.io.colours import as_rgb
from qfl_dask.kernels import Array
from qfl_dask.reports.pages import data_url

MOST_CLASSES = 60  # that a legend or a matrix names

_MOST_ACROSS = 4
_VIRIDIS = "#440154", "#3b528b", "#21918c", "#5ec962", "#fde725"
_BLUES = "#ffffff", "#6baed6", "#08306b"
_DARK = 0.4  # the share of a row from which a cell's text is white


def _coloured(levels: Array, ramp: Sequence[str]) -> Array:
    """8-bit RGB for levels from 0 to 1, and white for NaN."""
    steps, anchors = np.linspace(0, 1, 255), np.linspace(0, 1, len(ramp))
    channels = [np.interp(steps, anchors, x) for x in zip(*map(as_rgb, ramp), strict=True)]
    table = np.vstack([np.column_stack(channels), (255, 255, 255)]).round().astype(np.uint8)
    rows = np.nan_to_num(254 * levels.clip(0, 1) + 0.5, nan=255).astype(int)
    return np.asarray(table.take(rows, axis=0))


class Scale(NamedTuple):
    """The values that the two ends of a ramp of colours stand for."""

    low: float
    high: float
    ramp: Sequence[str] = _VIRIDIS


class Panel(NamedTuple):
    """One image under its title, which may have several lines."""

    title: str
    pixels: Array | None  # 8-bit (y, x, 3), or None for an image that cannot be read
    is_exact: bool = False  # its colours are a legend's, so that no compression may blur them
    scale: Scale | None = None

    @classmethod
    def of_values(cls, title: str, plane: Array, scale: Scale | None = None) -> Self:
        """A (y, x) plane in a ramp of colours. By default that spans the plane's values."""
        if scale is None:
            known = plane[np.isfinite(plane)]
            scale = Scale(float(known.min()), float(known.max())) if known.size else Scale(0, 1)
        levels = (plane - scale.low) / (scale.high - scale.low or 1)
        return cls(title, _coloured(levels, scale.ramp), scale=scale)

    @property
    def url(self) -> str:
        return "" if self.pixels is None else data_url(self.pixels, self.is_exact)


@dataclass(frozen=True)
class Panels:
    """Images of one shape, side by side."""

    panels: Sequence[Panel]
    legend: Sequence[tuple[str, str]] = ()  # names, and their colours as "#rrggbb"

    @property
    def across(self) -> int:
        """The number of panels in a row."""
        return 3 if len(self.panels) in (5, 6) else min(len(self.panels), _MOST_ACROSS)


@dataclass(frozen=True)
class Sheet:
    """Small images of any shapes, in rows."""

    panels: Sequence[Panel]
    is_marked: bool = False  # each has a ring on its centre


@dataclass(frozen=True)
class Matrix:
    """A confusion matrix, in which each row is shaded by its own total."""

    names: Sequence[str]
    counts: Array

    @classmethod
    def of(cls, figures: Mapping[str, Any]) -> Self:
        return cls(list(map(str, figures["classes"])), np.array(figures["confusion_matrix"]))

    @property
    def _shares(self) -> Array:
        return np.asarray(self.counts / self.counts.sum(axis=1, keepdims=True).clip(1))

    @property
    def panel(self) -> Panel:
        """The shades of the cells, a pixel each."""
        return Panel("", _coloured(np.sqrt(self._shares), _BLUES), is_exact=True)

    @property
    def is_dark(self) -> Array:
        return self._shares > _DARK

    @property
    def has_text(self) -> bool:
        """Whether there is room for the names and the counts."""
        return len(self.names) <= MOST_CLASSES


Drawing: TypeAlias = Panels | Sheet | Matrix
