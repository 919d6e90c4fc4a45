"""Maps as drawings: their classes, confidence or amounts, beside the imagery and the labels."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import xarray as xr

from qfl_dask.errors import InputError
from qfl_dask.evaluation.class_matching import in_map_numbers
from qfl_dask.io.classes import has_class_names
from qfl_dask.io.colours import as_hex, colours_of
from qfl_dask.io.labels.layers import UNLABELLED
from qfl_dask.io.labels.opening import open_labels
from qfl_dask.io.rasters.opening import Raster, open_raster, open_stored
from qfl_dask.kernels import Array
from qfl_dask.maps.class_maps import ClassMap, quantities_of
from qfl_dask.reports.drawings import MOST_CLASSES, Panel, Panels, Scale
from qfl_dask.reports.views import WHITE, colour_view, thinned, thinning

_MOST_AMOUNTS = 12
_SPARSE, _DOTS = 0.005, 120  # labels rarer than this become dots, of which so many fit a side

Bands: TypeAlias = Sequence[int | str] | None


def imagery_panels(cube: "Raster | None", bands: Bands = None) -> list[Panel]:
    """The panel of a raster in colour, or none without a raster."""
    return [] if cube is None else [Panel("Imagery", colour_view(open_stored(cube, rgb=bands)))]


def _layer(result: Any, name: str) -> Any:
    if isinstance(result, xr.Dataset) and name not in result:
        raise InputError(f"The result has no {name}, only {', '.join(map(str, result))}.")
    return result[name] if isinstance(result, xr.Dataset) else result


def _visible_labels(truth: Any, like: xr.DataArray, names: dict[int, str]) -> Array:
    """Labels at a picture's resolution, in the map's class numbers. No point is lost."""
    labels, step = open_labels(truth, like=like), thinning(like)
    data = labels.data
    if step > 1:
        margins = [(0, -length % step) for length in labels.shape]
        data = da.coarsen(
            np.max, da.pad(data, margins, constant_values=UNLABELLED), {0: step, 1: step}
        )
    plane = np.array(data)
    if (known := plane != UNLABELLED).any():
        theirs = labels.attrs.get("class_names", {})
        plane[known] = in_map_numbers(plane[known], labels, names, "The map")
        names.update({} if has_class_names(names) else theirs)
    if known.mean() >= _SPARSE:
        return plane
    from scipy.ndimage import maximum_filter

    numbers = np.unique(plane)  # the filter works in floats, which cannot hold every int64
    return np.asarray(
        numbers[maximum_filter(numbers.searchsorted(plane), 1 + max(plane.shape) // _DOTS)]
    )


def _class_panel(title: str, plane: Array, colours: dict[int, tuple[int, ...]]) -> Panel:
    codes = np.unique(plane)
    table = np.array([colours.get(code, WHITE) for code in codes.tolist()], np.uint8)
    return Panel(title, table.take(codes.searchsorted(plane), axis=0), is_exact=True)


def class_panels(
    classes: Any, cube: "Raster | None" = None, truth: Any = None, bands: Bands = None
) -> Panels:
    """A map, or what `classify` gives, beside its imagery and its labels, with a legend."""
    mapped = ClassMap.of(_layer(classes, "map"))
    step, names = thinning(mapped.raster), dict(mapped.names)
    planes = {"Map": np.asarray(mapped.plane[::step, ::step])}
    colours = mapped.colours(set(np.unique(planes["Map"]).tolist()) - {mapped.nodata})
    panels = [*imagery_panels(cube, bands), _class_panel("Map", planes["Map"], colours)]
    if truth is not None:
        plane = _visible_labels(truth, mapped.raster, names)
        # The classes that only the labels have come last, and leave the others their colours.
        codes = [*colours, *sorted(set(np.unique(plane).tolist()) - {UNLABELLED, *colours})]
        others = colours_of(codes, mapped.raster.attrs | {"class_names": names})
        colours = dict(zip(codes, others, strict=True)) | colours
        panels.append(_class_panel("Labels", plane, colours))
    legend = [(names.get(code, str(code)), as_hex(*rgb)) for code, rgb in colours.items()]
    return Panels(panels, legend[:MOST_CLASSES])


def confidence_panels(result: Any) -> Panels:
    """The confidence in what `classify` gives for a raster."""
    plane = thinned(open_stored(_layer(result, "confidence"))[0]).values
    if plane.dtype.kind != "f" or (plane > 1).any():
        raise InputError("Confidence is from 0 to 1. Give NAME.confidence.tif, not the map.")
    return Panels([Panel.of_values("Confidence", plane, Scale(0, 1))])


def amount_panels(result: Any, cube: "Raster | None" = None, bands: Bands = None) -> Panels:
    """A map of amounts beside its imagery. From `estimate`, also its interval and novelty."""
    mapped = open_raster(_layer(result, "map"))
    names = quantities_of(mapped) or ["Amount"] * len(mapped)
    planes = list(zip(names, thinned(mapped[:_MOST_AMOUNTS]).values, strict=False))
    if isinstance(result, xr.Dataset) and "lower" in result and len(mapped) == 1:
        planes.append(("Width of the 90% interval", thinned(result.upper - result.lower).values))
    if isinstance(result, xr.Dataset) and "novelty" in result:
        planes.append(("Novelty", thinned(result["novelty"]).values))
    return Panels([*imagery_panels(cube, bands), *(Panel.of_values(*each) for each in planes)])
