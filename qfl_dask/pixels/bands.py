"""The bands that a model was trained on, and where a new cube has them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, few, require_integer
from qfl_dask.features.cube import Cube, coords_of
from qfl_dask.features.temporal import TemporalComponents
from qfl_dask.io.band_layouts import BandLayout
from qfl_dask.io.pixel_sizes import PixelSize
from qfl_dask.io.rasters.reshaping import take_bands
from qfl_dask.io.rasters.series import Series, series_of
from qfl_dask.io.rasters.sources import named
from qfl_dask.io.rasters.spectra import GIVEN_MASK
from qfl_dask.io.rasters.stacking import join_bands
from qfl_dask.jobs.inputs import in_tiles
from qfl_dask.kernels import Array
from qfl_dask.kernels.value_range import ValueRange
from qfl_dask.pixels.reading_alike import Reading, read_alike, scale_sentence, stored_reading


def good_bands(cube: xr.DataArray) -> Array:
    """A mask of the bands that the file does not flag as bad."""
    return cube["good"].values.astype(bool) if "good" in cube.coords else np.ones(len(cube), bool)


def common_bands(cubes: Sequence[xr.DataArray]) -> list[Array]:
    """For each raster, the indices of those of the first one's bands that none flags as bad."""
    layout, wanted = BandLayout.of(cubes[0]), np.flatnonzero(good_bands(cubes[0])).tolist()
    owner = f"{cubes[0].encoding['source']} has"
    indices = [
        layout.indices_in(BandLayout.of(x), wanted, x.encoding["source"], owner) for x in cubes
    ]
    good = np.all([good_bands(cube)[at] for cube, at in zip(cubes, indices, strict=True)], axis=0)
    if not good.any():
        raise InputError(f"Every band of {cubes[0].encoding['source']} is flagged as bad.")
    return [at[good] for at in indices]


@dataclass(frozen=True)
class SeriesInput:
    """How a model reads a time series: the bands of each date, and the features made of them."""

    bands: "Bands"
    components: TemporalComponents

    def planes(self, raster: xr.DataArray) -> da.Array:
        """Lazy (plane, y, x) for a series: its features, and then the number of clear dates."""
        if (series := series_of(raster)) is None:
            raise InputError(
                f"The model was trained on a time series, and {raster.encoding['source']} is a "
                "raster of one date. Give a series: an array with a dimension of dates, a manifest "
                "with a column date, or files with `dates`."
            )
        days = self.components.calendar.days_of(series.dates, series.source)
        scenes = [self.bands.read_alike(cube) for cube in series.cubes]
        first = Cube.of(scenes[0], self.bands.indices_in(scenes[0]))
        return self.components.planes([replace(first, data=x.data) for x in scenes], days)

    def features(self, raster: xr.DataArray, planes: da.Array | None = None) -> xr.DataArray:
        """A series as a raster whose bands are its features, from any `planes` made already."""
        planes, names = self.planes(raster) if planes is None else planes, self.components.names
        coords = coords_of(raster) | {"band_name": ("band", np.array(names, object))}
        data = take_bands(planes, range(len(names)))
        features = xr.DataArray(data, coords, raster.dims, attrs={"nodata": np.nan})
        features.encoding["source"] = raster.encoding["source"]
        return features

    def summary(self) -> dict[str, Any]:
        calendar = self.components.calendar
        return {
            "season": calendar.period(calendar.year),
            "calendar_steps": len(calendar.steps),
            "enough_clear_dates": self.components.enough_dates,
        }

    def to_json(self) -> dict[str, Any]:
        return {"bands": self.bands.to_json()} | self.components.to_json()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "SeriesInput":
        bands = Bands.from_json(fields["bands"])
        return cls(bands, TemporalComponents.from_json(fields, len(bands.used)))


def _dates_as_bands(series: Series, n_bands: int) -> xr.DataArray:
    """A series for a model that knows no dates, but may have had one band's dates as bands."""
    if len(series.like) > 1 or len(series.dates) != n_bands:
        raise InputError(
            f"{series.source} is a time series of {len(series.dates)} dates, and the model was "
            "trained on a raster of one. Train it on a series, or choose a date with `period`."
        )
    return named(join_bands(series.cubes, None), series.source)


@dataclass(frozen=True)
class Bands:
    """What a model records of its training rasters, to find and check its bands in others."""

    layout: BandLayout
    used: list[int]  # the others were flagged bad, or were nodata at every labelled pixel
    values: ValueRange
    reading: Reading
    pixel_size: PixelSize | None = None
    series: SeriesInput | None = None  # then the other fields are of its features

    @property
    def given(self) -> "Bands":
        """The bands as the user knows them: of the raster, or of each date of a series."""
        return self.series.bands if self.series else self

    @property
    def mask_record(self) -> str | None:
        """How the first training raster was masked, if it was."""
        return self.given.reading.get(GIVEN_MASK)

    def summary(self) -> dict[str, Any]:
        """What `qfl info` says of them."""
        return {
            "bands": self.given.layout.count,
            "bands_used": len(self.given.used),
            **({"pixel_size": str(self.pixel_size)} if self.pixel_size else {}),
            "values": asdict(self.given.values),
            **(self.series.summary() if self.series else {}),
        }

    @property
    def names(self) -> list[str]:
        """A name for each band in use: its own, or else one with its number."""
        names = self.layout.names
        return [names[band] if names else f"band_{band + 1}" for band in self.used]

    @property
    def how_read(self) -> str:
        """For messages: a space and a sentence on the scale that training was given, if any."""
        return scale_sentence(self.reading)

    def to_json(self) -> dict[str, Any]:
        fields = asdict(self.layout)
        fields |= {"used": self.used, "values": asdict(self.values), "reading": self.reading}
        if self.pixel_size:
            fields["pixel_size"] = list(self.pixel_size)
        if self.series:
            fields["series"] = self.series.to_json()
        return fields

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Bands":
        layout = BandLayout(fields["count"], fields["names"], fields["wavelengths"])
        for band in fields["used"]:
            require_integer("a band", band, 0, layout.count - 1)
        if not fields["used"] or fields["used"] != sorted(set(fields["used"])):
            raise ValueError("its bands are not distinct and in order")
        reading = stored_reading(fields.get("reading", {}))
        size = PixelSize.from_json(fields.get("pixel_size"))
        series = SeriesInput.from_json(fields["series"]) if "series" in fields else None
        return cls(layout, fields["used"], ValueRange(**fields["values"]), reading, size, series)

    def read_alike(self, cube: xr.DataArray) -> xr.DataArray:
        """The cube as the training one was read. A time series comes as its features."""
        if self.series:
            return self.series.features(cube)
        if series := series_of(cube):
            cube = _dates_as_bands(series, self.layout.count)
        return read_alike(self.reading, self.layout, self.values.dtype, cube)

    def indices_in(self, cube: xr.DataArray) -> Array:
        """Where a cube has the bands in use."""
        source = cube.encoding["source"]
        indices = self.layout.indices_in(BandLayout.of(cube), self.used, source)
        if len(bad := indices[~good_bands(cube)[indices]]):
            raise InputError(
                f"{source} flags band(s) {few(bad + 1)} as bad, but the model needs them. Train "
                "on this scene too, or without those bands (`bands`)."
            )
        return indices

    def in_order(self, raster: xr.DataArray) -> Cube:
        """The bands that the model needs, in its order, of a raster that has been read alike."""
        return replace(Cube.of(raster, self.indices_in(raster)), data=in_tiles(raster.data))
