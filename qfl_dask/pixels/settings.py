"""The parameters of a rotation ensemble, and their limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from qfl_dask.errors import MAX_SEED, InputError, require_choice, require_integer, require_positive

RotationName: TypeAlias = Literal["pca", "lpp", "npe", "lltsa", "mlpa", "discriminant"]
ProfileName: TypeAlias = Literal["reconstruction", "plain"]
Weights: TypeAlias = Sequence[float] | Literal["auto"]


@dataclass(frozen=True)
class EnsembleSettings:
    """The fields are those of `RotationEnsemble`, which describes them."""

    rotation: RotationName = "mlpa"
    n_estimators: int = 20
    n_subsets: int = 5
    n_components: int = 10
    n_neighbours: int | None = None
    ridge: float = 3.0
    weights: Weights = "auto"
    random_state: int = 0

    def __post_init__(self) -> None:
        require_choice("rotation", self.rotation, get_args(RotationName))
        for name in "n_estimators", "n_subsets", "n_components":
            require_integer(name, getattr(self, name), 1, 1000)
        if self.n_neighbours is not None:
            require_integer("n_neighbours", self.n_neighbours, 1, 200)
        require_positive("ridge", self.ridge)
        require_integer("random_state", self.random_state, 0, MAX_SEED)
        if isinstance(self.weights, str):
            require_choice("weights", self.weights, ["auto"])
        else:
            for weight in self.weights:
                require_positive("a weight", weight)

    def to_json(self) -> dict[str, Any]:
        """The fields as plain Python values, whatever NumPy values they came as."""
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    def require_weights_for(self, n_kinds: int) -> None:
        if not isinstance(self.weights, str) and len(self.weights) != n_kinds:
            raise InputError(
                f"{n_kinds} groups of features need as many weights, not {self.weights}."
            )
