"""Finding a model's bands among those of new imagery."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from qfl_dask.errors import InputError, few, require_integer, require_positive
from qfl_dask.kernels import Array

MAX_BANDS = 4096

_WAVELENGTH_TOLERANCE = 0.02


def band_key(name: str) -> str:
    """A band's name for matching: "B02", "b2" and "SR_B2" are one."""
    return re.sub(r"^(?:sr_|st_)?b0*(\d+a?)$", r"b\1", name.strip().casefold())


def band_names(array: xr.DataArray) -> list[str] | None:
    """The names of an array's bands, if it has a coordinate of text along them."""
    texts = (x for x in array.coords.values() if x.dims == ("band",) and x.dtype.kind in "OUT")
    return next(([str(name) for name in text.values] for text in texts), None)


def _by_wavelength(ours: Array, theirs: Array) -> Array:
    """Each of our bands' index in theirs, or -1. A match is close, and nearest both ways."""
    distances = np.abs(ours[:, None] - theirs)
    is_match = distances <= np.minimum(distances.min(axis=0), _WAVELENGTH_TOLERANCE * ours[:, None])
    is_match &= distances == distances.min(axis=1, keepdims=True)
    if len(ours) == len(theirs) and is_match.diagonal().all():  # two may share a wavelength
        return np.arange(len(ours))
    return np.where(is_match.any(axis=1), is_match.argmax(axis=1), -1)


def _by_name(ours: list[str], theirs: list[str]) -> Array:
    ours, theirs = list(map(band_key, ours)), list(map(band_key, theirs))
    if ours == theirs:
        return np.arange(len(ours))
    return np.array([theirs.index(name) if theirs.count(name) == 1 else -1 for name in ours])


@dataclass(frozen=True)
class BandLayout:
    """How many bands a raster has and, where known, their names and wavelengths (nm)."""

    count: int
    names: list[str] | None = None
    wavelengths: list[float] | None = None

    def __post_init__(self) -> None:
        require_integer("the number of bands", self.count, 1, MAX_BANDS)
        for listed in self.names, self.wavelengths:
            if listed is not None and (not isinstance(listed, list) or len(listed) != self.count):
                raise InputError(f"{self.count} bands cannot have the list {listed!r:.60}.")
        if not all(isinstance(name, str) for name in self.names or ()):
            raise InputError("The names of bands must be text.")
        for wavelength in self.wavelengths or ():
            require_positive("a wavelength", wavelength)

    @classmethod
    def of(cls, array: xr.DataArray) -> "BandLayout":
        known = array.coords.get("wavelength")
        is_usable = known is not None and known.dims == ("band",) and bool(np.all(known > 0))
        wavelengths = known.values.tolist() if known is not None and is_usable else None
        return cls(array.sizes["band"], band_names(array), wavelengths)

    def identifies(self, theirs: "BandLayout") -> bool:
        """Whether bands can be matched by more than their order."""
        return bool((self.names and theirs.names) or (self.wavelengths and theirs.wavelengths))

    def _listed(self, bands: Sequence[int], as_wavelengths: bool) -> str:
        if self.wavelengths and (as_wavelengths or not self.names):
            return f" ({few(f'{self.wavelengths[band]:g}' for band in bands)} nm)"
        return f" ({few(self.names[band] for band in bands)})" if self.names else ""

    def indices_in(
        self,
        theirs: "BandLayout",
        used: Sequence[int],
        source: str,
        owner: str = "the model was trained on",
    ) -> Array:
        """The index in `theirs` of each band in `used`: by wavelength, name, or else order."""
        used, hint = list(used), ""
        by_wavelength = bool(self.wavelengths and theirs.wavelengths)
        if by_wavelength:
            indices = _by_wavelength(np.array(self.wavelengths), np.array(theirs.wavelengths))
        elif self.names and theirs.names:
            indices = _by_name(self.names, theirs.names)
            hint = " If they are the same bands, give them those names with `band_names`."
        else:
            indices = (
                np.arange(self.count) if self.count == theirs.count else np.full(self.count, -1)
            )
        if (indices[used] < 0).any():
            lacking = [band for band in used if indices[band] < 0]
            missed = self._listed(lacking, by_wavelength) if len(lacking) < len(used) else ""
            found, needed = (x._listed(range(x.count), by_wavelength) for x in (theirs, self))
            raise InputError(
                f"{source} has {theirs.count} band(s){found}, but {owner} {self.count}{needed}."
                + (f" It lacks {missed.strip(' ()')}." if missed else "")
                + hint
            )
        return np.asarray(indices[used])
