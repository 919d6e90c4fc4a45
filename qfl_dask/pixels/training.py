"""From a cube and its labels to a pixel model, and the presets that say how."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from qfl_dask.errors import InputError, require_choice, require_integer
from qfl_dask.estimators.members import train_ensemble
from qfl_dask.features.kinds import BandMixture, FeatureKind, SpectralGradient, Spectrum
from qfl_dask.features.profile import MorphologicalProfile
from qfl_dask.features.scales import EdgeAwareScales
from qfl_dask.kernels import Array
from qfl_dask.kernels.discriminants import regions_of
from qfl_dask.kernels.forest import Forest
from qfl_dask.kernels.strata import rank_in_class
from qfl_dask.pixels.labelled import Examples, read_labelled
from qfl_dask.pixels.model import PixelModel
from qfl_dask.pixels.settings import EnsembleSettings, ProfileName
from qfl_dask.pixels.table import LabelledTable, gather_table


@dataclass(frozen=True)
class PixelRecipe:
    kinds: Sequence[FeatureKind]
    settings: EnsembleSettings

    def __post_init__(self) -> None:
        if not self.kinds or not all(isinstance(kind, FeatureKind) for kind in self.kinds):
            raise InputError(f"kinds must be a list of FeatureKind objects, not {self.kinds!r}.")
        self.settings.require_weights_for(sum(kind.n_groups for kind in self.kinds))


class _Preset(NamedTuple):
    kinds: tuple[FeatureKind, ...]  # before the profile
    profile: ProfileName
    radii: Sequence[int]
    settings: EnsembleSettings


_PRESETS = {
    "default": _Preset(
        (Spectrum(), EdgeAwareScales()),
        "plain",
        (1, 2, 4, 8, 12),
        EnsembleSettings("discriminant", n_estimators=60, n_subsets=4, n_components=4),
    ),
    "paper": _Preset(
        (Spectrum(), SpectralGradient()),
        "reconstruction",
        MorphologicalProfile.radii,
        EnsembleSettings(weights=(1, 1, 10)),
    ),
}


def preset_recipe(
    preset: str,
    profile: ProfileName | None = None,
    profile_components: int = MorphologicalProfile.n_components,
    radii: Sequence[int] | None = None,
    **changes: Any,
) -> PixelRecipe:
    require_choice("preset", preset, _PRESETS)
    usual = _PRESETS[preset]
    require_choice("profile", profile := profile or usual.profile, ("reconstruction", "plain"))
    # Reconstruction leaves most pixels as they were at most radii; its steps say what changed.
    by_reconstruction = differential = profile == "reconstruction"
    radii = usual.radii if radii is None else radii
    morphology = MorphologicalProfile(profile_components, radii, by_reconstruction, differential)
    return PixelRecipe([*usual.kinds, morphology], replace(usual.settings, **changes))


def train_forest(
    table: LabelledTable, rows: Array, targets: Array, settings: EnsembleSettings
) -> tuple[Forest, Array]:
    """The ensemble for some rows, folded to read planes; and the weights of the groups."""
    labelled, owners = table.labelled, [x for x in table.kinds for _ in range(x.n_groups)]
    own = [group for group, kind in enumerate(owners) if isinstance(kind, BandMixture)]
    regions = regions_of(labelled.positions[rows], targets[rows], labelled.shapes[rows])
    features = table.features(rows)
    ensemble = train_ensemble(
        features, table.groups, len(owners), targets[rows], settings, regions, own
    )
    centre = table.planes[rows].mean(axis=0, dtype=np.float64)
    rotations = [rotation @ table.mixing for rotation in ensemble.rotations]
    return Forest.of(centre, rotations, ensemble.trees), ensemble.weights


def model_from_table(
    table: LabelledTable, recipe: PixelRecipe, per_class: int | None
) -> tuple[PixelModel, Array]:
    """The model, and the pixels that it used of each class."""
    labelled, settings = table.labelled, recipe.settings
    classes, targets = np.unique(labelled.classes, return_inverse=True)
    ranks = rank_in_class(targets, np.random.default_rng(settings.random_state))
    rows = np.flatnonzero(ranks < (per_class or len(ranks)))
    forest, weights = train_forest(table, rows, targets, settings)
    model = PixelModel(
        labelled.bands, table.kinds, forest, classes, labelled.names, settings, weights.tolist()
    )
    return model, np.bincount(targets[rows])


def train_pixel_model(
    examples: Examples, recipe: PixelRecipe, per_class: int | None = None
) -> tuple[PixelModel, Array, dict[str, int]]:
    """The same, and what was left out."""
    if per_class is not None:
        require_integer("per_class", per_class, 1, 10**9)
    table = gather_table(labelled := read_labelled(examples), recipe.kinds)
    return *model_from_table(table, recipe, per_class), labelled.left_out
