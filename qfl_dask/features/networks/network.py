"""A pretrained network as a model records it: a name and a digest, but never the weights."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from qfl_dask.errors import InputError, require_integer
from qfl_dask.kernels import Array

FOLDER_VARIABLE = "QFL_ENCODER_FOLDER"  # where the weights are on this machine, if they have moved


def _folder(name: str) -> str:
    return str(Path(name).expanduser().absolute())


def _loaded(source: str, revision: str | None, may_use_gpu: bool) -> Any:
    from qfl_dask.features.networks.loading import load_network

    if moved := os.environ.get(FOLDER_VARIABLE):
        source = _folder(moved)
    if Path(source).is_absolute() and not Path(source).is_dir():
        raise InputError(
            f"The network's folder {source} is not on this machine. Put it there, or set "
            f"{FOLDER_VARIABLE} to where it is."
        )
    return load_network(source, revision, may_use_gpu)


@dataclass(frozen=True)
class Network:
    """Which network, and what it takes and gives. Each process loads it when it is first needed."""

    name: str  # on the hub, or the absolute path of a folder
    revision: str | None  # the hub's commit
    sha256: str  # of the weights
    side: int  # of the pictures that it takes
    mean: list[float]  # of their channels, which it takes standardised
    deviation: list[float]
    width: int  # of its embedding

    def __post_init__(self) -> None:
        require_integer("the side of the network's input", self.side, 8, 2048)
        require_integer("the width of the network's embedding", self.width, 1, 1 << 16)
        levels = np.array([self.mean, self.deviation], float)
        if levels.shape != (2, 3) or not np.isfinite(levels).all() or levels[1].min() <= 0:
            raise InputError(f"The network {self.name} has no mean and deviation for 3 channels.")

    @staticmethod
    def source_of(name: str) -> str:
        """What a user's name stands for in any working folder: a path here, or a hub's name."""
        is_folder = name.startswith((".", "~")) or Path(name).is_dir()
        return _folder(name) if is_folder else name

    @classmethod
    def find(cls, source: str, may_use_gpu: bool) -> Self:
        """Load the network that `source_of` gave, and record it."""
        loaded = _loaded(source, None, may_use_gpu)
        side, mean, deviation = loaded.preprocessing
        return cls(source, loaded.revision, loaded.digest, side, mean, deviation, loaded.width)

    def embed(self, pictures: Array, may_use_gpu: bool) -> Array:
        """float32 (pictures, `width`), from (pictures, `side`, `side`, 3) between 0 and 1."""
        loaded = _loaded(self.name, self.revision, may_use_gpu)
        if loaded.digest != self.sha256 or loaded.width != self.width:
            raise InputError(
                f"The network {os.environ.get(FOLDER_VARIABLE) or self.name} has other weights "
                f"(SHA-256 {loaded.digest[:12]}) than the features were learned with "
                f"({self.sha256[:12]}). Put those back, or learn and encode anew, with "
                "`overwrite=True`."
            )
        mean, deviation = np.array([self.mean, self.deviation], np.float32)
        return np.asarray(loaded.embed((pictures - mean) / deviation))
