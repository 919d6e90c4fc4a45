"""Finding a model's bands among those of new imagery."""

import re
from collections.abc import Hashable, Iterable, Sequence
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
    texts = (x for x in band_coords(array).values() if x.dtype.kind in "OUT")
    return next(([str(name) for name in text.values] for text in texts), None)


def name_coordinate(names: Iterable[str]) -> tuple[str, Array]:
    """These names as the coordinate `band_name`."""
    return "band", np.array(list(names), object)


def band_coords(array: xr.DataArray) -> dict[Hashable, xr.Variable]:
    """The coordinates that describe an array's bands."""
    return {name: x for name, x in array.coords.variables.items() if x.dims == ("band",)}


def _by_wavelength(ours: Array, theirs: Array, by_name: Array | None) -> Array:
    """(ours, theirs): whether two bands are close, and each the nearest to the other.

    `by_name` says which have one name. That only tells apart bands of about one wavelength.
    """
    distances = np.abs(ours[:, None] - theirs)
    is_close = distances <= _WAVELENGTH_TOLERANCE * ours[:, None]
    is_match = is_close & (distances == distances.min(axis=0))
    is_match &= distances == distances.min(axis=1, keepdims=True)
    if by_name is None:
        return np.asarray(is_match)
    # Where a name repeats, as for dates from twin satellites, the nearest may be another date's.
    named = by_name & np.where(by_name.sum(axis=0) > 1, is_close, is_match)
    return np.asarray(named | is_match & ~named.any(axis=0) & ~named.any(axis=1, keepdims=True))


def _by_name(ours: list[str], theirs: list[str]) -> Array:
    """(ours, theirs): whether two bands have one name."""
    our_keys, their_keys = (np.array(list(map(band_key, names))) for names in (ours, theirs))
    return np.asarray(our_keys[:, None] == their_keys)


def _paired(is_match: Array) -> Array:
    """For each row a column of its own, or -1.

    Bands that are alike, such as those of two dates, pair off in order if there are as many on
    each side. Otherwise there is no telling which is which.
    """
    is_even = is_match.sum(axis=1, keepdims=True) == is_match.sum(axis=0)
    is_pair = is_match & is_even & (is_match.cumsum(0, np.int16) == is_match.cumsum(1, np.int16))
    return np.where(is_pair.any(axis=1), is_pair.argmax(axis=1), -1)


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

    @property
    def coords(self) -> dict[str, tuple[str, Array]]:
        """The coordinates that give an array's bands these names and wavelengths."""
        coords = {"band_name": name_coordinate(self.names)} if self.names else {}
        if self.wavelengths:
            coords["wavelength"] = ("band", np.array(self.wavelengths))
        return coords

    def identifies(self, theirs: "BandLayout") -> bool:
        """Whether bands can be matched by more than their order."""
        return bool((self.names and theirs.names) or (self.wavelengths and theirs.wavelengths))

    def _listed(self, bands: Sequence[int], as_wavelengths: bool) -> str:
        if self.wavelengths and (as_wavelengths or not self.names):
            return f" ({few(f'{self.wavelengths[band]:g}' for band in bands)} nm)"
        return f" ({few(self.names[band] for band in bands)})" if self.names else ""

    def _matches(self, theirs: "BandLayout") -> Array:
        """(ours, theirs): which bands may be the same. Wavelengths overrule names."""
        by_name = _by_name(self.names, theirs.names) if self.names and theirs.names else None
        if self.wavelengths and theirs.wavelengths:
            return _by_wavelength(np.array(self.wavelengths), np.array(theirs.wavelengths), by_name)
        if by_name is None:
            return np.eye(self.count, theirs.count, dtype=bool) & (self.count == theirs.count)
        return by_name

    def indices_in(
        self,
        theirs: "BandLayout",
        used: Sequence[int],
        source: str,
        owner: str = "the model was trained on",
        how_to_name: str = "If they are the same bands, give them those names with `band_names`.",
    ) -> Array:
        """The index in `theirs` of each band in `used`: by wavelength, name, or else order.

        Each band needs one of its own. A lack is an `InputError`.
        """
        used = list(used)
        if theirs == self:
            return np.array(used, int)
        is_match = self._matches(theirs)
        indices = _paired(is_match)
        if not (lacking := [band for band in used if indices[band] < 0]):
            return np.asarray(indices[used])
        by_wavelength = bool(self.wavelengths and theirs.wavelengths)
        found, needed = (x._listed(range(x.count), by_wavelength) for x in (theirs, self))
        sentences = [
            f"{source} has {theirs.count} band(s){found}, but {owner} {self.count}{needed}."
        ]
        if is_match[lacking].any():
            sentences.append(
                "A band that repeats, as for several dates, must do so as often in both."
            )
        else:
            if len(lacking) < len(used):
                sentences.append(f"It lacks {self._listed(lacking, by_wavelength).strip(' ()')}.")
            if self.identifies(theirs) and not by_wavelength:
                sentences.append(how_to_name)
        raise InputError(" ".join(sentences))
