"""Pictures of features, maps and accuracy. Each is a matplotlib figure that Jupyter shows."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import dask.array as da
import matplotlib as mpl
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy import ndimage

from qfl_dask.errors import InputError
from qfl_dask.evaluation.assessment import in_map_numbers
from qfl_dask.features.cube import is_data
from qfl_dask.features.quaternion.codebook import Codebook
from qfl_dask.features.quaternion.word_codebook import WordCodebook
from qfl_dask.io.band_layouts import band_names
from qfl_dask.io.classes import UNCLASSIFIED, has_class_names
from qfl_dask.io.colours import colours_of
from qfl_dask.io.labels.layers import UNLABELLED
from qfl_dask.io.labels.opening import open_labels
from qfl_dask.io.rasters.opening import Raster, open_stored
from qfl_dask.io.rasters.values import nodata_of
from qfl_dask.kernels import Array
from qfl_dask.kernels.colours import UNCLASSIFIED_COLOUR
from qfl_dask.kernels.strata import at_most
from qfl_dask.reports.views import colour_view, short_name, thinned, thinning, thumbnail

__all__ = [
    "amounts", "basis", "confidence", "confusion", "filters", "imagery", "maps", "similar", "words",
]  # fmt: skip

_MOST_WORDS, _MOST_CLASSES, _MOST_IMAGES, _ACROSS, _LONGEST_NAME = 100, 60, 120, 4, 36
_MOST_AMOUNTS, _MOST_DOTS = 12, 4000
_MOST_EXAMPLES = 12  # of a search, and as many counter-examples
_SPARSE, _DOTS = 0.005, 120  # labels rarer than this become dots, of which so many fit a side

Bands: TypeAlias = Sequence[int | str] | None

# A name with two dollar signs is no formula.
_plain_text = mpl.rc_context({"text.parse_math": False, "text.usetex": False})


class Picture(Figure):
    def rendered(self, kind: str) -> bytes:
        """In an SVG, text stays text, and the browser's fonts draw it."""
        about = dict.fromkeys(["Creator", "Date", "Format", "Type"] if kind == "svg" else [])
        with mpl.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.savefig(buffer := io.BytesIO(), format=kind, dpi=110, metadata=about)
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.rendered("png")


def _shortened(name: object) -> str:
    text, half = str(name), _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}"


def _panels(panels: Mapping[str, Array], margin: float = 0.4) -> Picture:
    height, width = next(iter(panels.values())).shape[:2]
    side = 4 if len(panels) > 1 else 6
    size = side * len(panels), side * np.clip(height / width, 0.3, 2) + margin
    picture = Picture(size, layout="constrained")
    for position, (title, pixels) in enumerate(panels.items(), 1):
        axes = picture.add_subplot(1, len(panels), position, xticks=[], yticks=[], title=title)
        axes.imshow(pixels, interpolation="none", vmin=0, vmax=1)
    return picture


def _mosaic(patches: Array) -> Array:
    """One square RGB image of (patches, side, side, bands), each stretched about mid-grey."""
    patches = patches[:_MOST_WORDS, ..., [0, 1, 2] if patches.shape[3] >= 3 else [0, 0, 0]]
    peaks = np.abs(patches).max(axis=(1, 2, 3), keepdims=True).clip(1e-12)
    across = math.ceil(math.sqrt(len(patches)))
    margins = [(0, across**2 - len(patches)), (0, 1), (0, 1), (0, 0)]
    cells = np.pad(0.5 + 0.5 * patches / peaks, margins, constant_values=1)
    side = cells.shape[1]
    square = cells.reshape(across, across, side, side, 3).swapaxes(1, 2)
    return np.pad(square.reshape(across * side, -1, 3), [(1, 0), (1, 0), (0, 0)], "maximum")


def _codebook_of(fitted: Any) -> Codebook:
    features = getattr(fitted, "features_", fitted)
    if not isinstance(codebook := getattr(features, "codebook_", features), Codebook):
        raise InputError(f"{fitted!r:.60} has no codebook. Give fitted features or a scene model.")
    return codebook


def _basis_panels(codebook: Codebook) -> dict[str, Array]:
    if not isinstance(codebook, WordCodebook):
        return {}
    side, vectors = codebook.settings.patch_size, codebook.components
    if codebook.settings.basis != "qpca":
        return {"Basis": _mosaic(vectors.reshape(len(vectors), side, side, -1))}
    first = vectors.reshape(len(vectors), side, side, -1, 4)[:, :, :, 0]
    parts = {"scalar": first[..., :1], "vector": first[..., 1:]}
    return {f"Basis: {name} part": _mosaic(part) for name, part in parts.items()}


def basis(fitted: Any) -> Picture:
    """The scalar and vector parts of the quaternion basis of fitted `QuaternionFeatures`."""
    if not (panels := _basis_panels(_codebook_of(fitted))):
        raise InputError("The default features fold their basis into their words. Draw those.")
    return _panels(panels)


def words(fitted: Any) -> Picture:
    """The first hundred words of fitted features or of a scene model, as patches."""
    return _panels({"Words": _mosaic(_codebook_of(fitted).word_patches())})


def filters(fitted: Any) -> Picture:
    """The words of fitted features or of a scene model, beside their basis if they keep one."""
    codebook = _codebook_of(fitted)
    return _panels(_basis_panels(codebook) | {"Words": _mosaic(codebook.word_patches())})


def imagery(cube: Raster, bands: Bands = None) -> Picture:
    """A raster in colour: true colour where its bands say which is which.

    `bands` are those to show as red, green and blue, or one to show in grey: by name, or from 1.
    """
    return _panels({"Imagery": colour_view(open_stored(cube, rgb=bands))})


def _layer(result: Any, name: str) -> xr.DataArray:
    if isinstance(result, xr.Dataset) and name not in result:
        raise InputError(f"The result has no {name}, only {', '.join(map(str, result))}.")
    return open_stored(result[name] if isinstance(result, xr.Dataset) else result)


def _visible_labels(truth: Any, like: xr.DataArray, names: dict[int, str]) -> Array:
    """Labels at a picture's resolution, in the map's class numbers. No point is lost."""
    labels, step = open_labels(truth, like=like), thinning(like)
    margins = [(0, -length % step) for length in labels.shape]
    padded = da.pad(labels.data, margins, constant_values=UNLABELLED)
    plane: Array = da.coarsen(np.max, padded, {0: step, 1: step}).compute()
    if (known := plane != UNLABELLED).any():
        theirs = labels.attrs.get("class_names", {})
        plane[known] = in_map_numbers(plane[known], labels, names, "The map")
        names.update({} if has_class_names(names) else theirs)
    numbers, indices = np.unique(plane, return_inverse=True)
    side = 1 + (known.mean() < _SPARSE) * max(plane.shape) // _DOTS
    return np.asarray(numbers[ndimage.maximum_filter(indices, side)])


@_plain_text
def maps(
    classes: Any, cube: "Raster | None" = None, truth: Any = None, bands: Bands = None
) -> Picture:
    """A map, or what `classify` gives, beside its imagery and its labels, with a legend.

    `bands` is as for `imagery`.
    """
    mapped = _layer(classes, "map")
    names = {int(number): name for number, name in mapped.attrs.get("class_names", {}).items()}
    plane = thinned(mapped[0]).values
    found = np.unique(plane[is_data(plane, nodata_of(mapped))])
    if len(mapped) > 1 or np.any(found % 1):
        raise InputError(f"{mapped.encoding['source']} is no map of classes. Try `amounts`.")
    planes = {"Map": plane}
    listed = mapped.attrs.get("classes", mapped.attrs.get("flag_values", ()))
    declined = [x for x in names if x == mapped.attrs.get(UNCLASSIFIED) or names[x] == UNCLASSIFIED]
    ids = sorted({*listed, *names, *map(int, found)} - {*declined})
    if truth is not None:
        planes["Labels"] = _visible_labels(truth, mapped, names)
        ids += sorted(set(np.unique(planes["Labels"]).tolist()) - {UNLABELLED, *ids})
    shown_grey = [number for number in declined if number in found]
    greys = [UNCLASSIFIED_COLOUR] * len(shown_grey)
    colours = (
        np.array([*colours_of(ids, mapped.attrs | {"class_names": names}), *greys, (255, 255, 255)])
        / 255
    )
    ids += shown_grey
    panels = {} if cube is None else {"Imagery": colour_view(open_stored(cube, rgb=bands))}
    for title, numbers in planes.items():
        panels[title] = colours[pd.Index(ids).get_indexer(numbers.ravel()).reshape(numbers.shape)]
    shown, n_columns = ids[:_MOST_CLASSES], len(panels) + 1
    picture = _panels(panels, 0.6 + 0.22 * math.ceil(len(shown) / n_columns))
    picture.legend(
        [Patch(color=colour) for colour in colours[: len(shown)]],
        [_shortened(names.get(number, number)) for number in shown],
        loc="outside lower center",
        ncols=n_columns,
        frameon=False,
    )
    return picture


def confidence(result: Any) -> Picture:
    """The confidence in what `classify` gives for a raster."""
    plane = thinned(_layer(result, "confidence")[0]).compute()
    if plane.dtype.kind != "f" or (plane > 1).any():
        raise InputError("Confidence is from 0 to 1. Give NAME.confidence.tif, not the map.")
    picture = _panels({"Confidence": plane.values}, -0.4)
    picture.colorbar(picture.axes[0].images[0], shrink=0.8)
    return picture


@_plain_text
def amounts(result: Any, cube: "Raster | None" = None, bands: Bands = None) -> Picture:
    """A map of amounts beside its imagery. From `estimate`, also its interval and novelty.

    `bands` is as for `imagery`.
    """
    mapped = _layer(result, "map")
    names = band_names(mapped) or mapped.attrs.get("band_names") or ["Amount"] * len(mapped)
    panels = [] if cube is None else [("Imagery", colour_view(open_stored(cube, rgb=bands)))]
    panels += zip(names, thinned(mapped[:_MOST_AMOUNTS]).values, strict=False)
    if isinstance(result, xr.Dataset) and "lower" in result and len(mapped) == 1:
        panels.append(("Width of the 90% interval", thinned(result.upper - result.lower).values))
    if isinstance(result, xr.Dataset) and "novelty" in result:
        panels.append(("Novelty", thinned(result["novelty"]).values))
    across = len(panels) if len(panels) < _ACROSS else _ACROSS - (len(panels) in (5, 6))
    n_rows, shape = (
        math.ceil(len(panels) / across),
        np.clip(mapped.shape[1] / mapped.shape[2], 0.3, 2),
    )
    picture = Picture((3.4 * across, n_rows * (2.8 * shape + 0.4)), layout="constrained")
    for position, (title, pixels) in enumerate(panels, 1):
        axes = picture.add_subplot(n_rows, across, position, xticks=[], yticks=[])
        axes.set_title(_shortened(title))
        image = axes.imshow(pixels, interpolation="none")
        if pixels.ndim == 2:
            picture.colorbar(image, shrink=0.7)
    return picture


@_plain_text
def scatter(truth: Array, estimates: Array, names: Sequence[str]) -> Picture:
    """Estimates against labels, each (pixels, quantities), with the line on which they agree."""
    names, across = names[:_MOST_AMOUNTS], min(len(names), 3)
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


@_plain_text
def confusion(figures: Any) -> Picture:
    """The confusion matrix of a `Report`. Each row is shaded by its own total."""
    counts = np.array(figures["confusion_matrix"])
    side = 3.5 + 0.34 * min(len(counts), _MOST_CLASSES)
    picture = Picture((side, side), layout="constrained")
    axes = picture.add_subplot(xlabel="Predicted", ylabel="True")
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes.imshow(np.sqrt(fractions), "Blues", interpolation="none", vmin=0, vmax=1)
    if len(counts) <= _MOST_CLASSES:
        names = list(map(_shortened, figures["classes"]))
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        size = min(9, 32 / len(str(counts.max())))
        for y, x in np.argwhere(counts).tolist():
            colour = "white" if fractions[y, x] > 0.4 else "black"
            axes.text(x, y, counts[y, x], ha="center", va="center", size=size, color=colour)
    return picture


@_plain_text
def sheet(images: Sequence[tuple[Array | None, Sequence[object]]], marked: bool = False) -> Picture:
    """Small views, each under some lines of text, and perhaps with a ring on its centre."""
    n_rows = math.ceil(len(images) / _ACROSS)
    picture = Picture((2.6 * _ACROSS, 2.7 * n_rows), layout="constrained")
    for position, (view, lines) in enumerate(images, 1):
        axes = picture.add_subplot(n_rows, _ACROSS, position, xticks=[], yticks=[], aspect=1)
        axes.set_title("\n".join(map(_shortened, lines)), fontsize=8)
        if view is None:
            axes.text(0.5, 0.5, "no image file", ha="center")
        else:
            axes.imshow(view, interpolation="none")
        if marked:
            axes.plot(0.5, 0.5, "o", ms=12, mfc="none", mec="yellow", transform=axes.transAxes)
    return picture


def similar(found: xr.DataArray) -> Picture:
    """A query and the images most like it, from what `search` gives for one query."""
    found = found[0] if found.ndim == 2 else found
    like = found.attrs.get("like", [found["query_path"].item()])[:_MOST_EXAMPLES]
    unlike = found.attrs.get("unlike", [])[:_MOST_EXAMPLES]
    files = [*like, *unlike, *found.path.values[:_MOST_IMAGES]]
    titles = ["Query"] * len(like) + ["Unlike"] * len(unlike)
    titles += [f"{rank}: {x:.3f}" for rank, x in enumerate(found.values, 1)]
    each = zip(files, titles, strict=False)
    return sheet([(thumbnail(file), [title, short_name(file)]) for file, title in each])


def curves(lines: Mapping[str, Mapping[Any, Any]], x_title: str) -> Picture:
    """Accuracy against a parameter, with a bar of one standard deviation."""
    picture = Picture((6.5, 4), layout="constrained")
    axes = picture.add_subplot(xlabel=x_title, ylabel="Overall accuracy, %")
    for name, points in lines.items():
        means, deviations = 100 * np.transpose([[x["mean"], x["std"]] for x in points.values()])
        axes.errorbar(list(map(int, points)), means, deviations, fmt="o-", capsize=3, label=name)
    axes.legend()
    return picture
