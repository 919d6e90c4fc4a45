"""Pictures of features, maps and accuracy. Each is a matplotlib figure that Jupyter shows."""

from typing import Any

import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.io.rasters.opening import Raster
from qfl_dask.reports.codebook_panels import basis_panels, word_panel
from qfl_dask.reports.drawings import Matrix, Panel, Panels, Sheet
from qfl_dask.reports.figures import Picture, figure_of
from qfl_dask.reports.map_panels import (
    Bands,
    amount_panels,
    class_panels,
    confidence_panels,
    imagery_panels,
)
from qfl_dask.reports.thumbnails import short_name, thumbnails

__all__ = [
    "amounts", "basis", "confidence", "confusion", "filters", "imagery", "maps", "similar", "words",
]  # fmt: skip

_MOST_HITS, _MOST_EXAMPLES = 120, 12  # of a search, which may have as many counter-examples


def basis(fitted: Any) -> Picture:
    """The scalar and vector parts of the quaternion basis of fitted `QuaternionFeatures`."""
    if not (panels := basis_panels(fitted)):
        raise InputError("The default features fold their basis into their words. Draw those.")
    return figure_of(Panels(panels))


def words(fitted: Any) -> Picture:
    """The first hundred words of fitted features or of a scene model, as patches."""
    return figure_of(Panels([word_panel(fitted)]))


def filters(fitted: Any) -> Picture:
    """The words of fitted features or of a scene model, beside their basis if they keep one."""
    return figure_of(Panels([*basis_panels(fitted), word_panel(fitted)]))


def imagery(cube: Raster, bands: Bands = None) -> Picture:
    """A raster in colour: true colour where its bands say which is which.

    `bands` are those to show as red, green and blue, or one to show in grey: by name, or from 1.
    """
    return figure_of(Panels(imagery_panels(cube, bands)))


def maps(
    classes: Any, cube: "Raster | None" = None, truth: Any = None, bands: Bands = None
) -> Picture:
    """A map, or what `classify` gives, beside its imagery and its labels, with a legend.

    `bands` is as for `imagery`.
    """
    return figure_of(class_panels(classes, cube, truth, bands))


def confidence(result: Any) -> Picture:
    """The confidence in what `classify` gives for a raster."""
    return figure_of(confidence_panels(result))


def amounts(result: Any, cube: "Raster | None" = None, bands: Bands = None) -> Picture:
    """A map of amounts beside its imagery. From `estimate`, also its interval and novelty.

    `bands` is as for `imagery`.
    """
    return figure_of(amount_panels(result, cube, bands))


def confusion(figures: Any) -> Picture:
    """The confusion matrix of a `Report`. Each row is shaded by its own total."""
    return figure_of(Matrix.of(figures))


def similar(found: xr.DataArray) -> Picture:
    """A query and the images most like it, from what `search` gives for one query."""
    found = found[0] if found.ndim == 2 else found
    like = found.attrs.get("like", [found["query_path"].item()])[:_MOST_EXAMPLES]
    unlike = found.attrs.get("unlike", [])[:_MOST_EXAMPLES]
    files = [*like, *unlike, *found.path.values[:_MOST_HITS]]
    titles = ["Query"] * len(like) + ["Unlike"] * len(unlike)
    titles += [f"{rank}: {x:.3f}" for rank, x in enumerate(found.values, 1)]
    each = zip(titles, files, thumbnails(files), strict=False)
    return figure_of(Sheet([Panel(f"{title}\n{short_name(file)}", x) for title, file, x in each]))
