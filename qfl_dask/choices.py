"""The values of the parameters that both Python and the command offer as a choice."""

from typing import Literal, TypeAlias

PresetName: TypeAlias = Literal["default", "paper"]
RotationName: TypeAlias = Literal["pca", "lpp", "npe", "lltsa", "mlpa", "discriminant"]
ProfileName: TypeAlias = Literal["reconstruction", "plain"]
