"""Pictures of maps and of learned filters."""

import math
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from qfl_dask.kernels import Array
from qfl_dask.kernels.colours import class_colours
from qfl_dask.scenes.word_codebook import WordCodebook

_SHOWN_WORDS = 100


def _show(figure: Figure, panels: Mapping[str, Array]) -> None:
    for axes, (title, pixels) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.imshow(pixels, interpolation="nearest")
        axes.set_title(title)
        axes.set_axis_off()


def map_picture(view: Array, maps: Mapping[str, Array], names: Mapping[int, str]) -> Figure:
    """An RGB view beside maps of class numbers. Any other number is white."""
    colours = dict(zip(names, class_colours(len(names)), strict=True))
    panels = {"Imagery": view}
    for title, classes in maps.items():
        panels[title] = np.full((*classes.shape, 3), 255, np.uint8)
        for number, colour in colours.items():
            panels[title][classes == number] = colour
    figure = Figure((4 * len(panels), 5.4), layout="constrained")
    _show(figure, panels)
    handles = [Patch(color=f"#{bytes(colours[n]).hex()}", label=name) for n, name in names.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
    return figure


def _mosaic(patches: Array) -> Array:
    """(patches, side, side, 3) in a square, each stretched about mid-grey."""
    peaks = np.abs(patches).max(axis=(1, 2, 3), keepdims=True).clip(1e-12)
    across = math.ceil(math.sqrt(len(patches)))
    margins = [(0, across**2 - len(patches)), (0, 1), (0, 1), (0, 0)]
    cells = np.pad(0.5 + 0.5 * patches / peaks, margins, constant_values=1)
    side = cells.shape[1]
    return cells.reshape(across, across, side, side, 3).swapaxes(1, 2).reshape(across * side, -1, 3)


def filter_picture(codebook: WordCodebook) -> Figure:
    """The quaternion basis of an RGB codebook, in its two parts, and its first words as patches."""
    side = codebook.settings.patch_size
    basis = codebook.components.reshape(-1, side, side, 4)
    projection = codebook.projection
    words = (codebook.words[:_SHOWN_WORDS] + projection.offset) @ np.linalg.pinv(
        projection.matrix
    ).T
    figure = Figure((12, 4.4), layout="constrained")
    panels = {
        "Basis: scalar part": basis[..., [0, 0, 0]],
        "Basis: vector part": basis[..., 1:],
        "Words": words.reshape(-1, side, side, 3),
    }
    _show(figure, {title: _mosaic(patches) for title, patches in panels.items()})
    return figure
