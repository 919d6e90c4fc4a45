"""The parameters of the scene method as flags. One that is left out takes the preset's value."""

import sys
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Parameter

import qfl_dask as qfl
from qfl_dask.choices import PresetName
from qfl_dask.cli.arguments import METHOD, PAPER
from qfl_dask.cli.messages import with_flags
from qfl_dask.errors import InputError
from qfl_dask.features.quaternion.parameters import Basis, ZScore
from qfl_dask.presets import preset

_OF_PAPER = Parameter(group=PAPER)
_OF_NETWORK = {"encoder", "encoder_bands"}


def is_feature_store(images: list[str]) -> bool:
    from qfl_dask.io.stores import store_type_of
    from qfl_dask.locations import locate

    return store_type_of(locate(images[0])) == "features"


@Parameter(name="*", group=METHOD)
@dataclass(frozen=True, kw_only=True)
class FeatureFlags:
    preset: PresetName | None = None
    """The method: default, or the quaternion paper's. Any of the paper's flags also chooses it."""
    seed: int = 0
    """The seed of every random choice."""
    encoder: str | None = None
    """Join a pretrained network to the default: a hub name (facebook/dinov2-small) or a folder."""
    encoder_bands: str | None = None
    """The bands that the network sees as red, green and blue, such as 4,3,2."""
    basis: Basis | None = None
    """Quaternion PCA, or real PCA on the concatenated bands."""
    n_words: Annotated[int | None, Parameter(name="--words"), _OF_PAPER] = None
    """The size of the codebook."""
    patch_size: Annotated[int | None, _OF_PAPER] = None
    """The side of a patch, in pixels."""
    stride: Annotated[int | None, _OF_PAPER] = None
    """The step between encoded patches."""
    grid: Annotated[str | None, _OF_PAPER] = None
    """The cells to pool over: 1 for the image, 2 for quadrants, or ROWSxCOLUMNS."""
    n_components: Annotated[int | None, Parameter(name="--components"), _OF_PAPER] = None
    """Keep this many components in place of whitening."""
    epsilon: Annotated[float | None, _OF_PAPER] = None
    """Added to each eigenvalue in whitening."""
    z_score: Annotated[ZScore | None, _OF_PAPER] = None
    """Standardise each quaternion component as a whole, or each of its four real parts."""
    variance_floor: Annotated[float | None, _OF_PAPER] = None
    """Added to a patch's variance before dividing by it, in 8-bit grey levels squared."""
    n_patches: Annotated[int | None, Parameter(name="--patches"), _OF_PAPER] = None
    """The patches sampled for k-means."""
    n_basis_patches: Annotated[int | None, Parameter(name="--basis-patches"), _OF_PAPER] = None
    """The patches that the PCA basis is computed from."""
    batch_size: Annotated[int | None, _OF_PAPER] = None
    """The patches in a batch of minibatch k-means, for over 512 words."""
    n_passes: Annotated[int | None, Parameter(name="--passes"), _OF_PAPER] = None
    """The passes of k-means over all patches. 0 makes one pass in minibatches instead."""

    def _changes(self) -> dict[str, Any]:
        changes = {name: value for name, value in asdict(self).items() if value is not None}
        changes.pop("preset", None)
        del changes["seed"]
        if self.grid is not None:
            counts = self.grid.lower().replace("×", "x").split("x")
            if len(counts) > 2 or not all(count.isdecimal() for count in counts):
                raise InputError(f"--grid must be like 2 or 2x3, not {self.grid!r}.")
            changes["grid"] = (int(counts[0]), int(counts[-1]))
        if self.encoder_bands is not None:
            changes["encoder_bands"] = [band.strip() for band in self.encoder_bands.split(",")]
        return changes

    def _of_paper(self) -> list[str]:
        """The given parameters that only the paper's method has."""
        return sorted(self._changes().keys() - {"basis", *_OF_NETWORK})

    def features(self) -> Any:
        """The unfitted extractor that the flags describe."""
        changes, of_paper = self._changes(), self._of_paper()
        name = self.preset or ("paper" if of_paper else "default")
        if name == "default" and of_paper:
            raise InputError(f"`{of_paper[0]}` is a parameter of --preset paper alone.")
        if name == "paper" and changes.keys() & _OF_NETWORK:
            raise InputError("`encoder` joins the default method, not that of --preset paper.")
        return preset("scenes", name).features.set_params(random_state=self.seed, **changes)

    def features_to_learn(self) -> Any:
        """The unfitted extractor, with a notice if a flag has switched the method."""
        features = self.features()
        if not self.preset and (of_paper := self._of_paper()):
            notice = (
                f"`{of_paper[0]}` belongs to --preset paper, so that method replaces the default."
            )
            print(with_flags(notice), file=sys.stderr)
        return features

    def _fitted_features(self, path: str) -> Any:
        """The fitted extractor at this path. It cannot follow flags, so they must describe it."""
        from qfl_dask.features.quaternion.extractors import load_extractor

        fitted = load_extractor(path)
        asked, actual = vars(self.features().checked_params()), vars(fitted.checked_params())
        for name in sorted(asked.keys() - {"random_state"} if self.preset else self._changes()):
            if name not in actual or asked[name] != actual[name]:
                found = f"{name} = {actual[name]}" if name in actual else "another preset"
                found = f"no `{name}`" if name in _OF_NETWORK - actual.keys() else found
                raise InputError(
                    f"The codebook in {path} has {found}, which the flags do not ask for. Leave "
                    "them out, or learn a new codebook from the images."
                )
        return fitted

    def classifier(self, images: list[str], codebook: str | None, **params: Any) -> Any:
        """The `SceneClassifier` for these inputs, on the given codebook or a store's own."""
        features, has_flags = None, self.preset or self._changes()
        if codebook or (has_flags and is_feature_store(images)):
            features = self._fitted_features(codebook or images[0])
        elif has_flags:
            features = self.features_to_learn()
        return qfl.SceneClassifier(features, random_state=self.seed, **params)


DEFAULT_FLAGS = FeatureFlags()
