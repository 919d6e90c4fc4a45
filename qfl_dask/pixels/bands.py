"""The bands that a model was trained on, and the refusal of any others."""

from dataclasses import asdict, dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from qfl_dask.blocks.graphs import array_of_boxes
from qfl_dask.errors import InputError, require_integer, require_same_order, wrong_band
from qfl_dask.io.images.array_collection import band_names
from qfl_dask.io.rasters.opening import MAX_BANDS
from qfl_dask.kernels import Array
from qfl_dask.kernels.value_range import ValueRange
from qfl_dask.pixels.scene import Scene, is_data, valid_pixels

_WAVELENGTH_TOLERANCE = 0.02
_PROBED_TILES = 3


def _listed(cube: xr.DataArray, name: str) -> list[Any] | None:
    return cube[name].values.tolist() if name in cube.coords else None


@dataclass(frozen=True)
class Bands:
    count: int
    used: list[int]  # the others were nodata at every labelled pixel
    wavelengths: list[float] | None
    names: list[str] | None
    values: ValueRange

    @classmethod
    def of(cls, cube: xr.DataArray, scene: Scene, spectra: Array) -> "Bands":
        values = ValueRange.of(spectra[:: 1 + len(spectra) // 10_000], scene.dtype.name)
        listed = _listed(cube, "wavelength"), band_names(cube)
        return cls(len(cube), scene.bands.tolist(), *listed, values)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Bands":
        parts: dict[str, Any] = fields | {"values": ValueRange(**fields["values"])}
        bands = cls(**parts)
        require_integer("bands", bands.count, 1, MAX_BANDS)
        for band in bands.used:
            require_integer("a band", band, 0, bands.count - 1)
        return bands

    def require_match(self, cube: xr.DataArray) -> None:
        source = cube.encoding["source"]
        if len(cube) != self.count:
            raise InputError(
                f"{source} has {len(cube)} band(s), but the model was trained on {self.count}."
            )
        if self.wavelengths and (theirs := _listed(cube, "wavelength")):
            for band, (found, ours) in enumerate(zip(theirs, self.wavelengths, strict=True), 1):
                nearest = np.abs(np.subtract(self.wavelengths, found)).min()
                if abs(found - ours) > min(_WAVELENGTH_TOLERANCE * ours, nearest):
                    raise wrong_band(source, band, found, ours)
        else:
            require_same_order(source, band_names(cube), self.names)

    def _check_tiles(self, source: str, nodata: float | None, *blocks: Array) -> None:
        spectra = [
            block[:, ::4, ::4][:, valid_pixels(block[:, ::4, ::4], nodata)] for block in blocks
        ]
        alive = np.any([is_data(block, nodata).any(axis=(1, 2)) for block in blocks], axis=0)
        if alive.any() and not alive.all():
            band = self.used[alive.argmin()] + 1
            raise InputError(f"Band {band} of {source} is nodata, but the model needs it.")
        dtype = blocks[0].dtype.name
        self.values.require_dtype_fits(source, dtype, np.hstack(spectra))
        if not self.values.is_sure_of(dtype):
            self.values.require_same_scale(source, dtype, spectra)

    def check_values(self, scene: Scene) -> da.Array:
        """A lazy look at a few tiles, which fails if a band is dead or the scale is another."""
        numbers = np.unique(np.linspace(0, len(scene.tiling), _PROBED_TILES + 2, dtype=int)[1:-1])
        reads = [scene.read(scene.tiling[number]) for number in numbers.tolist()]
        task = Task(None, self._check_tiles, scene.source, scene.nodata, *reads)
        name = f"check-values-{tokenize(scene.token, str(self.values))}"
        return array_of_boxes(name, [task], [scene.data])
