"""Drawings and charts as matplotlib figures."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from qfl_dask.kernels import Array
from qfl_dask.kernels.strata import at_most
from qfl_dask.reports.drawings import MOST_CLASSES, Drawing, Matrix, Panel, Panels, Sheet

_LONGEST_NAME, _SHEET_COLUMNS = 36, 4
_MOST_SCATTERS, _MOST_DOTS = 12, 4000

# A name with two dollar signs is no formula.
_plain_text = mpl.rc_context({"text.parse_math": False, "text.usetex": False})


class Picture(Figure):
    """A matplotlib figure that Jupyter shows without pyplot."""

    def rendered(self, kind: str) -> bytes:
        """The file in a format such as "png". In an SVG, text stays text."""
        about = dict.fromkeys(["Creator", "Date", "Format", "Type"] if kind == "svg" else [])
        with mpl.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(buffer := io.BytesIO(), format=kind, dpi=110, metadata=about)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.rendered("png")


def _shortened(name: str) -> str:
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def _grid(panels: Sequence[Panel], across: int, cell: tuple[float, float], below: float) -> Picture:
    """Panels in rows. `cell` is the width and height of each, and `below` the room under them."""
    n_rows = math.ceil(len(panels) / across)
    picture = Picture((across * cell[0], n_rows * cell[1] + below), layout="constrained")
    for position, panel in enumerate(panels, 1):
        axes = picture.add_subplot(n_rows, across, position, xticks=[], yticks=[], aspect=1)
        axes.set_title("\n".join(map(_shortened, panel.title.splitlines())))
        if panel.pixels is None:
            axes.text(0.5, 0.5, "no image file", ha="center")
        else:
            axes.imshow(panel.pixels, interpolation="none")
        if scale := panel.scale:
            ramp = LinearSegmentedColormap.from_list("ramp", scale.ramp)
            colours = ScalarMappable(Normalize(scale.low, scale.high), ramp)
            picture.colorbar(colours, ax=axes, shrink=0.7)
    return picture


def _panels(drawing: Panels) -> Picture:
    first, across = drawing.panels[0].pixels, drawing.across
    assert first is not None
    width = 6 if across == 1 else 4
    has_scale = any(panel.scale for panel in drawing.panels)
    image_width = 0.82 * width if has_scale else width
    height = image_width * np.clip(first.shape[0] / first.shape[1], 0.3, 2) + 0.4
    legend_rows = math.ceil(len(drawing.legend) / (across + 1))
    below = 0.2 + 0.22 * legend_rows if legend_rows else 0
    picture = _grid(drawing.panels, across, (width, height), below)
    if drawing.legend:
        patches = [Patch(color=colour) for _, colour in drawing.legend]
        names = [_shortened(name) for name, _ in drawing.legend]
        picture.legend(patches, names, loc="outside lower center", ncols=across + 1, frameon=False)
    return picture


def _sheet(drawing: Sheet) -> Picture:
    picture = _grid(drawing.panels, _SHEET_COLUMNS, (2.6, 2.7), 0)
    for axes in picture.axes:
        axes.title.set_fontsize(8)
        if drawing.is_marked:
            axes.plot(0.5, 0.5, "o", ms=12, mfc="none", mec="yellow", transform=axes.transAxes)
    return picture


def _matrix(drawing: Matrix) -> Picture:
    counts, side = drawing.counts, 3.5 + 0.34 * min(len(drawing.names), MOST_CLASSES)
    picture = _grid([drawing.panel], 1, (side, side), 0)
    axes = picture.axes[0]
    axes.set(xlabel="Predicted", ylabel="True")
    if drawing.has_text:
        names, is_dark = list(map(_shortened, drawing.names)), drawing.is_dark
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        size = min(9, 32 / len(str(counts.max())))
        for y, x in np.argwhere(counts).tolist():
            colour = "white" if is_dark[y, x] else "black"
            axes.text(x, y, counts[y, x], ha="center", va="center", size=size, color=colour)
    return picture


@_plain_text
def figure_of(drawing: Drawing) -> Picture:
    """A drawing as a matplotlib figure."""
    if isinstance(drawing, Panels):
        return _panels(drawing)
    return _sheet(drawing) if isinstance(drawing, Sheet) else _matrix(drawing)


@_plain_text
def scatter(truth: Array, estimates: Array, names: Sequence[str]) -> Picture:
    """Estimates against labels, each (pixels, quantities), with the line on which they agree."""
    names, across = names[:_MOST_SCATTERS], min(len(names), 3)
    n_rows, side = math.ceil(len(names) / across), 5 if len(names) == 1 else 3.4
    picture = Picture((side * across, side * n_rows), layout="constrained")
    for number, name in enumerate(names):
        x, y = (at_most(_MOST_DOTS, values[:, number]) for values in (truth, estimates))
        axes = picture.add_subplot(n_rows, across, number + 1, xlabel="Label", ylabel="Estimate")
        axes.set_title(_shortened(name))
        axes.scatter(x, y, 9, alpha=min(0.15 + 100 / len(x), 1), linewidths=0, rasterized=True)
        ends = min(x.min(), y.min()), max(x.max(), y.max())
        axes.plot(ends, ends, color="black", linewidth=0.8)
    return picture


def curves(lines: Mapping[str, Mapping[Any, Any]], x_title: str) -> Picture:
    """Accuracy against a parameter, with a bar of one standard deviation."""
    picture = Picture((6.5, 4), layout="constrained")
    axes = picture.add_subplot(xlabel=x_title, ylabel="Overall accuracy, %")
    for name, points in lines.items():
        means, deviations = 100 * np.transpose([[x["mean"], x["std"]] for x in points.values()])
        axes.errorbar(list(map(int, points)), means, deviations, fmt="o-", capsize=3, label=name)
    axes.legend()
    return picture
