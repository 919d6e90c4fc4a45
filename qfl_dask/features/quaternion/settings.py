"""Every parameter of feature learning, its limits, and the presets."""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias, get_args

from qfl_dask.errors import MAX_SEED, InputError, require_choice, require_integer, require_positive

Basis: TypeAlias = Literal["qpca", "rgb"]
ZScore: TypeAlias = Literal["auto", "component", "real", "none"]
Preset: TypeAlias = Literal["default", "paper"]

MAX_PATCH_VALUES = 2048
MAX_SAMPLE_VALUES = 1 << 30
MAX_FEATURES = 1 << 20

_RANGES = {
    "n_words": (2, 1 << 16),
    "patch_size": (1, 45),
    "stride": (1, 1 << 16),
    "grid": (1, 64),
    "n_patches": (2, MAX_SAMPLE_VALUES),
    "n_basis_patches": (2, MAX_SAMPLE_VALUES),
    "batch_size": (1, MAX_SAMPLE_VALUES),
    "n_passes": (0, 10_000),
    "random_state": (0, MAX_SEED),
}


def _plain(settings: object) -> dict[str, Any]:
    """The fields as plain Python values, whatever NumPy scalars they came as."""
    return {name: x.item() if hasattr(x, "item") else x for name, x in vars(settings).items()}


@dataclass(frozen=True)
class Settings:
    """The fields are those of `QuaternionFeatures`, which describes them."""

    n_words: int = 1600
    patch_size: int = 5
    stride: int = 1
    grid: int | tuple[int, int] = 1
    basis: Basis = "qpca"
    n_components: int | None = None
    epsilon: float = 3.0
    z_score: ZScore = "auto"
    variance_floor: float = 100.0
    n_patches: int = 1_000_000
    n_basis_patches: int = 10_000
    batch_size: int = 10_000
    n_passes: int = 15
    random_state: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.grid, list):  # from JSON
            object.__setattr__(self, "grid", tuple(self.grid))
        if len(self.cells) != 2:
            raise InputError(f"grid must be one number or (rows, columns), not {self.grid!r}.")
        for name, limits in _RANGES.items():
            for value in self.cells if name == "grid" else [getattr(self, name)]:
                require_integer(name, value, *limits)
        if self.n_components is not None:
            require_integer("n_components", self.n_components, 1, MAX_PATCH_VALUES)
        require_positive("epsilon", self.epsilon)
        require_positive("variance_floor", self.variance_floor)
        require_choice("basis", self.basis, get_args(Basis))
        require_choice("z_score", self.z_score, get_args(ZScore))
        require_integer("n_words × grid cells", self.n_features, 2, MAX_FEATURES)
        if self.n_patches < self.n_words:
            raise InputError(
                f"{self.n_patches:,} patches are fewer than the {self.n_words:,} words. "
                "Ask for more patches or fewer words."
            )

    @property
    def cells(self) -> tuple[int, int]:
        return self.grid if isinstance(self.grid, tuple) else (self.grid, self.grid)

    @property
    def n_features(self) -> int:
        return int(self.n_words) * int(self.cells[0]) * int(self.cells[1])

    def to_json(self) -> dict[str, Any]:
        rows, columns = map(int, self.cells)
        return _plain(self) | {"grid": rows if rows == columns else [rows, columns]}

    def n_values(self, bands: int) -> int:
        """The length of a patch of this many bands, if that is within the limits."""
        n_values = self.patch_size**2 * bands
        patch = f"A {self.patch_size}×{self.patch_size} patch of {bands} band(s)"
        if not 2 <= n_values <= MAX_PATCH_VALUES:
            raise InputError(
                f"{patch} has {n_values:,} values; it must have 2 to {MAX_PATCH_VALUES:,}. "
                "Change the patch size or the bands."
            )
        if n_values * self.n_patches > MAX_SAMPLE_VALUES:
            raise InputError(
                f"{patch} allows a sample of {MAX_SAMPLE_VALUES // n_values:,} patches, not "
                f"{self.n_patches:,}. Ask for fewer patches."
            )
        return n_values


@dataclass(frozen=True)
class MomentSettings:
    """The fields are those of `QuaternionMoments`, which describes them."""

    basis: Basis = "qpca"
    n_textures: int | None = None
    n_colours: int = 16
    n_levels: int = 3
    random_state: int = 0

    def __post_init__(self) -> None:
        require_choice("basis", self.basis, get_args(Basis))
        if self.n_textures is not None:
            require_integer("n_textures", self.n_textures, 1, 64)
        require_integer("n_colours", self.n_colours, 1, 256)
        require_integer("n_levels", self.n_levels, 1, 5)
        require_integer("random_state", self.random_state, 0, MAX_SEED)

    def to_json(self) -> dict[str, Any]:
        return _plain(self)


AnySettings: TypeAlias = Settings | MomentSettings

PRESETS: dict[str, AnySettings] = {"default": MomentSettings(), "paper": Settings()}


def preset_settings(preset: str, **changes: Any) -> AnySettings:
    require_choice("preset", preset, PRESETS)
    if unknown := sorted(changes.keys() - vars(PRESETS[preset]).keys()):
        raise InputError(f"The preset {preset} has no parameter {unknown[0]}.")
    return replace(PRESETS[preset], **changes)
