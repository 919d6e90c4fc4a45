"""The flags that say how to read rasters."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import qfl_dask as qfl
from qfl_dask.cli.arguments import READING
from qfl_dask.errors import InputError

if TYPE_CHECKING:
    from qfl_dask.io.rasters.raster_lists import RasterList


def _listed(text: str | None) -> list[str] | None:
    return None if text is None else [item.strip() for item in text.split(",")]


def _integers(text: str | None, flag: str) -> list[int]:
    try:
        return list(map(int, _bands(text) or ()))
    except ValueError:
        raise InputError(f"Write {flag} like 3,8,9, not {text!r}.") from None


def _bands(text: str | None) -> list[Any] | None:
    bands: list[Any] = []
    for item in _listed(text) or ():
        first, _, last = item.partition("-")
        is_range = first.isdecimal() and last.isdecimal() and int(first) <= int(last) < 10_000
        bands += range(int(first), int(last) + 1) if is_range else [item]
    return bands or None


def _four_numbers(hint: Any, tokens: Sequence[Any]) -> tuple[float, ...]:
    text = " ".join(token.value for token in tokens)
    try:
        left, bottom, right, top = map(float, text.replace(",", " ").split())
    except ValueError:
        raise InputError("Write --bounds as four numbers: LEFT BOTTOM RIGHT TOP.") from None
    return left, bottom, right, top


@Parameter(name="*", group=READING)
@dataclass(frozen=True, kw_only=True)
class Reading:
    stack: bool = False
    """Treat the files as the bands of one scene, in the order given."""
    variable: str | None = None
    """The array to read from a NetCDF, HDF5, MATLAB or zarr file. A,B,C reads three as bands."""
    band_axis: Literal["first", "middle", "last"] | None = None
    """Which axis holds the bands, in a file that does not say, such as .npy or .mat."""
    bands: str | None = None
    """The bands or STAC assets to keep, such as 1-50,60 or red,nir."""
    band_names: str | None = None
    """Names for the bands, such as blue,green,red,nir. A model finds its bands by name."""
    nodata: float | None = None
    """A fill value that the file does not declare. Give nan to keep a black border as data."""
    scale: float | None = None
    """Multiply the values by this, after any scale that the file declares."""
    offset: float | None = None
    """Add this after scaling. Without either flag, a pixel model reuses those of its training."""
    resolution: float | None = None
    """Resample to this pixel size, in the units of the CRS. Default: that of the finest band."""
    mask: list[str] | None = None
    """A cloud or quality raster, STAC asset or variable. Give the flag once, or once a scene."""
    mask_values: str | None = None
    """The mask's values that make a pixel nodata, such as 3,8,9 or 50-100."""
    mask_bits: str | None = None
    """The mask's bits, from 0, that make a pixel nodata."""
    mask_band: str | None = None
    """The mask's band or bands, such as 11 or cloud,shadow. Without --mask, the raster's own."""
    bounds: Annotated[
        list[float] | None,
        Parameter(converter=_four_numbers, consume_multiple=True, show_default=False),
    ] = None
    """The area to keep: LEFT BOTTOM RIGHT TOP, in the raster's CRS."""
    rgb: str | None = None
    """The bands that pictures show as red, green and blue, such as 4,3,2; or one, in grey."""
    dates: str | None = None
    """A text file with the date of each file, or of each band. It makes them one time series."""
    period: Annotated[tuple[str, str] | None, Parameter(show_default=False)] = None
    """The dates to keep of a time series: FIRST LAST."""

    @property
    def options(self) -> dict[str, Any]:
        """The flags that were given, as arguments of `open_rasters`."""
        parsed = {
            "bands": _bands(self.bands),
            "band_names": _listed(self.band_names),
            "rgb": _bands(self.rgb),
            "mask_band": _bands(self.mask_band),
            "mask_values": _integers(self.mask_values, "--mask-values"),
            "mask_bits": _integers(self.mask_bits, "--mask-bits"),
        }
        given = (name for name, value in vars(self).items() if value != getattr(Reading, name))
        return {name: parsed.get(name, getattr(self, name)) for name in given}

    def rasters(self, sources: Sequence[str], **labelling: Any) -> "RasterList":
        return qfl.open_rasters(sources, **self.options, **labelling)

    def require_unused(self, why: str) -> None:
        if given := list(self.options):
            raise InputError(f"`{given[0]}` is for rasters, but {why}.")


DEFAULT_READING = Reading()
