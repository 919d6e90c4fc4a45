"""The parameters of the pixel method as flags. One that is left out takes the preset's value."""

import sys
from dataclasses import asdict, dataclass
from typing import Annotated

from cyclopts import Parameter

import qfl_dask as qfl
from qfl_dask.choices import PresetName, ProfileName, RotationName
from qfl_dask.cli.arguments import METHOD, Seed
from qfl_dask.errors import InputError, refuse_for_amounts


@Parameter(name="*", group=METHOD)
@dataclass(frozen=True, kw_only=True)
class MethodFlags:
    preset: PresetName = "default"
    """The method: default, or the rotation paper's. Most users need no other flag of this group."""
    random_state: Seed = 0
    rotation: RotationName | None = None
    """Use decision trees, each on subsets of the features that this transform has rotated."""
    profile: ProfileName | None = None
    """Add a morphological profile: openings and closings, by reconstruction or plain."""
    profile_components: int | None = None
    """How many principal components get a morphological profile."""
    radii: str | None = None
    """The radii of the profile's disks in pixels, such as 1-30 or 2,4,8."""
    weights: str | None = None
    """The trees' weight for each group of features, such as 1,1,10; or auto, to learn them."""
    n_estimators: Annotated[int | None, Parameter(name="--trees")] = None
    """The number of trees: the paper's T."""
    n_subsets: Annotated[int | None, Parameter(name="--subsets")] = None
    """The number of subsets that each kind of feature is cut into: the paper's K."""
    n_components: Annotated[int | None, Parameter(name="--components")] = None
    """The components that each rotation keeps: the paper's d."""
    n_neighbours: Annotated[int | None, Parameter(name="--neighbours")] = None
    """The neighbours of each sample in the graph of an lpp, npe, lltsa or mlpa rotation."""
    ridge: float | None = None
    """The regularisation of those rotations, as a share of their scatter matrix's mean diagonal."""

    def regressor(self) -> "qfl.PixelRegressor":
        changes = {name: value for name, value in asdict(self).items() if value is not None}
        own = {x: changes.pop(x) for x in ("random_state", "n_components") if x in changes}
        refuse_for_amounts(**changes | {"preset": self.preset != "default"})
        return qfl.PixelRegressor(ensemble=qfl.KernelRotationRegressor(**own))

    def model(self) -> "qfl.PixelClassifier":
        changes = {name: value for name, value in asdict(self).items() if value is not None}
        try:
            if self.radii is not None:
                first, dash, last = self.radii.partition("-")
                listed = range(int(first), int(last) + 1) if dash else self.radii.split(",")
                changes["radii"] = listed if dash else list(map(int, listed))
            if self.weights not in (None, "auto"):
                changes["weights"] = tuple(map(float, changes["weights"].split(",")))
        except ValueError:
            raise InputError(
                "Write --radii like 1-30 or 2,4,8, and --weights like 1,1,10."
            ) from None
        model = qfl.PixelClassifier.from_preset(**changes)
        rotation = getattr(model.ensemble, "rotation", None)
        if rotation in (None, "discriminant") and changes.keys() & {"ridge", "n_neighbours"}:
            raise InputError("--ridge and --neighbours are for graph methods. Add a --rotation.")
        if rotation and self.preset == "default":
            print(
                "--rotation, --trees, --subsets and --weights are for trees, so trees replace the "
                "default's kernel machines. They are usually less accurate on unlabelled ground.",
                file=sys.stderr,
            )
        if self.preset == "default" and changes.keys() & {"profile", "profile_components", "radii"}:
            print(
                "--profile, --profile-components and --radii add a morphological profile, which "
                "the default preset does not have.",
                file=sys.stderr,
            )
        return model


DEFAULT_METHOD = MethodFlags()
