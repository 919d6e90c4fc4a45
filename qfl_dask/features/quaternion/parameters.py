"""The limits of the extractors' parameters, which hold when they are fitted and when loaded."""

import os
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, Literal, TypeAlias, get_args

from qfl_dask.errors import MAX_SEED, InputError, require_choice, require_integer, require_positive

Basis: TypeAlias = Literal["qpca", "rgb"]
ZScore: TypeAlias = Literal["auto", "component", "real", "none"]
# A checked copy of an extractor's `get_params()`, as JSON. Workers need no scikit-learn to read it.
Parameters: TypeAlias = SimpleNamespace

MAX_PATCH_VALUES = 2048
MAX_SAMPLE_VALUES = 1 << 30
MAX_FEATURES = 1 << 20

_OPTIONAL = "n_features", "encoder", "encoder_bands"
_WORD_RANGES = {
    "n_words": (2, 1 << 16),
    "patch_size": (1, 45),
    "stride": (1, 1 << 16),
    "n_patches": (2, MAX_SAMPLE_VALUES),
    "n_basis_patches": (2, MAX_SAMPLE_VALUES),
    "batch_size": (1, MAX_SAMPLE_VALUES),
    "n_passes": (0, 10_000),
}


def _checked(given: Mapping[str, Any], ranges: Mapping[str, tuple[int, int]]) -> Parameters:
    plain = {name: x.item() if hasattr(x, "item") else x for name, x in given.items()}
    for name, limits in {**ranges, "random_state": (0, MAX_SEED)}.items():
        require_integer(name, plain[name], *limits)
    require_choice("basis", plain["basis"], get_args(Basis))
    return Parameters(**plain)


def _network_parameters(given: Mapping[str, Any]) -> dict[str, Any]:
    """`encoder` and any `encoder_bands`, as JSON."""
    name, bands = given.get("encoder"), given.get("encoder_bands")
    if name is None:
        raise InputError("`encoder_bands` are what a pretrained network sees. Give `encoder` too.")
    if not isinstance(name, str | os.PathLike) or not os.fspath(name):
        raise InputError(f"encoder must be a network's name on the hub, or a folder, not {name!r}.")
    if bands is None:
        return {"encoder": os.fspath(name)}
    if not isinstance(bands, list | tuple) or len(bands) not in (1, 3):
        raise InputError(f"encoder_bands must be a list of one band or three, not {bands!r}.")
    return {"encoder": os.fspath(name), "encoder_bands": list(map(str, bands))}


def moment_parameters(given: Mapping[str, Any]) -> Parameters:
    """The parameters of a `QuaternionMoments`, if they are within their limits."""
    if given["n_textures"] is not None:
        require_integer("n_textures", given["n_textures"], 1, 64)
    ranges = {"n_colours": (1, 256), "n_levels": (1, 5)}
    # One that is None is left out, as in codebooks of format 2, whose digests must hold.
    kept = {name: x for name, x in given.items() if x is not None or name not in _OPTIONAL}
    if kept.keys() & {"encoder", "encoder_bands"}:
        kept = {"n_features": None} | kept | _network_parameters(kept)
    if "n_features" in kept:
        ranges["n_features"] = 32, 512 if "encoder" in kept else 2048
    return _checked(kept, ranges)


def cells_of(grid: Any) -> tuple[int, ...]:
    """The rows and columns of the pooling grid."""
    return tuple(grid) if isinstance(grid, tuple | list) else (grid, grid)


def word_parameters(given: Mapping[str, Any]) -> Parameters:
    """The parameters of a `QuaternionFeatures`, if they are within their limits."""
    if len(cells := cells_of(given["grid"])) != 2:
        raise InputError(f"grid must be one number or (rows, columns), not {given['grid']!r}.")
    for count in cells:
        require_integer("grid", count, 1, 64)
    rows, columns = map(int, cells)
    found = _checked({**given, "grid": rows if rows == columns else [rows, columns]}, _WORD_RANGES)
    if found.n_components is not None:
        require_integer("n_components", found.n_components, 1, MAX_PATCH_VALUES)
    require_positive("epsilon", found.epsilon)
    require_positive("variance_floor", found.variance_floor)
    require_choice("z_score", found.z_score, get_args(ZScore))
    require_integer(
        "`n_words` × the cells of `grid`", found.n_words * rows * columns, 2, MAX_FEATURES
    )
    if found.n_patches < found.n_words:
        raise InputError(
            f"{found.n_patches:,} patches are fewer than the {found.n_words:,} words. "
            "Raise `n_patches`, or lower `n_words`."
        )
    return found


def patch_length(parameters: Parameters, bands: int) -> int:
    """The number of values in a patch of this many bands, if that is within the limits."""
    side = parameters.patch_size
    length, patch = side**2 * bands, f"A {side}×{side} patch of {bands} band(s)"
    if not 2 <= length <= MAX_PATCH_VALUES:
        raise InputError(
            f"{patch} has {length:,} values; it must have 2 to {MAX_PATCH_VALUES:,}. "
            "Change `patch_size` or the bands."
        )
    if length * parameters.n_patches > MAX_SAMPLE_VALUES:
        raise InputError(
            f"{patch} allows a sample of {MAX_SAMPLE_VALUES // length:,} patches, not "
            f"{parameters.n_patches:,}. Lower `n_patches`."
        )
    return int(length)
