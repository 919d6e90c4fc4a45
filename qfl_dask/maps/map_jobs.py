"""The job that makes a map: classify a raster, finish the result, and write it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import xarray as xr
from dask.base import tokenize
from dask.task_spec import List, Task, TaskRef

from qfl_dask.errors import InputError, refuse_for_amounts
from qfl_dask.io.legends import Legend
from qfl_dask.io.outputs.maps import Origin
from qfl_dask.io.outputs.staging import Output
from qfl_dask.io.rasters.series import CLEAR_DATES
from qfl_dask.io.stores import ZarrFormat
from qfl_dask.jobs.blocks import Blocks, Stage
from qfl_dask.kernels.devices import chosen
from qfl_dask.locations import suffix_of
from qfl_dask.maps.sieving import require_min_pixels, sieve
from qfl_dask.maps.writing import POLYGONS, write_result

Layer: TypeAlias = Callable[[xr.Dataset], xr.DataArray]

_FOR_CLASSES = "confidence", "probabilities", "min_confidence", "legend", "min_pixels"


@dataclass(frozen=True)
class Results:
    """The options that a map depends on. Receipts hold a digest of this class's `repr`."""

    confidence: bool
    probabilities: bool
    min_confidence: float | None
    window: int | None
    step: int | None
    zarr_format: ZarrFormat
    map_format: str
    # These are in the receipt only where they are set, so that earlier receipts still hold.
    novelty: bool = field(repr=False)
    pixel_options: dict[str, Any] = field(repr=False)
    legend: Legend | None = field(repr=False)
    min_pixels: int | None = field(repr=False)

    @property
    def layers(self) -> list[str]:
        wanted = {"map": True, "confidence": self.confidence, "probability": self.probabilities}
        wanted["novelty"] = self.novelty
        return [name for name, is_wanted in wanted.items() if is_wanted]

    @property
    def setting(self) -> object:
        """What a receipt holds the digest of."""
        setting: object = self
        if self.novelty or self.pixel_options:
            setting = setting, self.novelty, self.pixel_options
        if self.legend or self.min_pixels:
            setting = setting, self.legend and self.legend.rows, self.min_pixels
        return setting


def _stored(result: xr.Dataset) -> xr.Dataset:
    """The same layers, from one stage. The model then runs once, however many passes follow."""
    chunks = result["map"].data.chunks
    ordered = {str(name): x.transpose(..., "y", "x").chunk() for name, x in result.items()}
    arrays = {name: x.data.rechunk((*x.shape[:-2], *chunks)) for name, x in ordered.items()}

    def task(*index: int) -> Task:
        blocks = (TaskRef((x.name, *[0] * (x.ndim - 2), *index)) for x in arrays.values())
        return Task(None, dict, List(*map(List, arrays, blocks)))

    name, shape = f"layers-{tokenize([x.name for x in arrays.values()])}", arrays["map"].numblocks
    stage = Stage(name, shape, task, list(arrays.values()), title="Classifying")

    def layer(key: str) -> xr.Variable:
        def pick(*index: int) -> Task:
            return Task(None, operator.getitem, stage.ref(*index[-2:]), key)

        blocks = Blocks(f"{key}-{name}", arrays[key].numblocks, pick, [stage])
        data = blocks.as_array(arrays[key].chunks, arrays[key].dtype)
        return ordered[key].copy(deep=False, data=data).variable

    return result.assign({key: layer(key) for key in arrays})


class MapJob:
    """Makes the maps of one model, with one set of options.

    Attributes
    ----------
    facts : what those maps depend on, beside their input.
    """

    def __init__(self, model: Any, results: Results, layers: Mapping[str, Layer]) -> None:
        self.model, self.results, self.own_layers = model, results, layers
        self.layers: Sequence[str] = [*results.layers, *layers]
        self.quantities: list[str] = getattr(model, "quantities_", [])
        if self.quantities:
            refuse_for_amounts(**{name: getattr(results, name) for name in _FOR_CLASSES})
            self.layers = [*model.target_.layer_names, "novelty", *layers]
        self.facts = {"setting": results.setting, "model": model.fingerprint}
        if layers:
            self.facts["layer"] = tokenize(layers)
        if results.min_pixels is not None:
            require_min_pixels(results.min_pixels)
        if results.novelty:
            model.require_novelty()
        if results.window is not None:
            own = getattr(model.features, "device", "auto")
            self.facts["device"] = chosen(own if model.device == "auto" else model.device)
        elif results.confidence or results.probabilities:
            model.require_probabilities()

    def classify(self, cube: xr.DataArray) -> xr.Dataset:
        """The lazy layers of a raster's map, before any sieve."""
        results, doubt = self.results, {"min_confidence": self.results.min_confidence}
        if self.quantities:
            mapped: xr.Dataset = self.model.estimate(cube, **results.pixel_options)
        elif results.window is None:
            mapped = self.model.classify(cube, **doubt, **results.pixel_options)
        else:
            windows = results.window, results.step
            mapped = self.model.classify_windows(cube, *windows, **doubt, **results.pixel_options)
        counts = {name: mapped[name] for name in [CLEAR_DATES] if name in mapped}
        if results.legend:
            max_novelty = results.pixel_options.get("max_novelty", 1)
            mapped = results.legend.applied(mapped, results.min_confidence, max_novelty)
        mapped = mapped.assign(counts)
        own = {name: layer(mapped) for name, layer in self.own_layers.items()}
        return mapped.assign(own)[[*self.layers, *counts]]

    def write(self, mapped: xr.Dataset, output: Output, origin: Origin) -> float | None:
        """Finish and write what `classify` gave. Returns the share that is unclassified, if any."""
        is_polygons = suffix_of(output.path) == POLYGONS
        if is_polygons and self.quantities:
            raise InputError(
                f"{output.path} is for polygons of classes. Amounts need .tif or .zarr."
            )
        if is_polygons and len(self.layers) > 1:
            raise InputError(
                f"{output.path} is for polygons, which have no place for the {self.layers[1]}. "
                "Write a .tif or .zarr."
            )
        if is_polygons:
            mapped = mapped[["map"]]
        if self.results.min_pixels or is_polygons:
            mapped = _stored(mapped)
        if self.results.min_pixels:
            mapped = sieve(mapped, self.results.min_pixels)
        return write_result(mapped, output, self.results.zarr_format, origin)
