"""The default method, with a pretrained network's embedding before its own in every row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from qfl_dask.features.networks.network_embedding import NetworkEmbedding
from qfl_dask.features.quaternion.moment_codebook import MomentCodebook
from qfl_dask.io.images.collection import ImagePart
from qfl_dask.io.model_store import ModelData
from qfl_dask.jobs.blocks import Constant
from qfl_dask.kernels import Array

_NETWORK_SHARE = 0.5  # of the squared length of a row's components


@dataclass(frozen=True, eq=False)
class JoinedCodebook(MomentCodebook):
    """Rows of unit length: the network's components, the moments' components, the statistics."""

    pretrained: NetworkEmbedding = field(kw_only=True)
    may_use_gpu: bool = field(default=True, kw_only=True)  # for the network; never saved

    @classmethod
    def of(cls, codebook: MomentCodebook, pretrained: NetworkEmbedding) -> Self:
        own = {x.name: getattr(codebook, x.name) for x in fields(codebook)}
        return cls(**own, pretrained=pretrained)

    @property
    def n_features(self) -> int:
        return self.pretrained.width + super().n_features

    def feature_names(self) -> list[str]:
        return [*(f"network{i}" for i in range(self.pretrained.width)), *super().feature_names()]

    def summary(self) -> dict[str, Any]:
        network, bands = self.pretrained.network, self.pretrained.rendering.bands
        about = {"name": network.name, "sha256": network.sha256, "bands": [x + 1 for x in bands]}
        return super().summary() | {"encoder": about}

    def on(self, device: str) -> Self:
        """The same codebook, for that device. With "auto", the network takes any GPU."""
        moved, may_use_gpu = super().on(device), device != "cpu"
        return moved if may_use_gpu == self.may_use_gpu else replace(moved, may_use_gpu=may_use_gpu)

    def as_constant(self) -> Constant:
        return Constant.of(f"{super().as_constant().name}-{self.may_use_gpu}", self)

    def _joined(self, own: Array, images: Sequence[Array]) -> Array:
        """The images' whole rows, from the moments' rows. A row of zeros stays one."""
        components, statistics = np.hsplit(own, [-self.n_statistics])
        of_network = np.zeros((len(own), self.pretrained.width), np.float32)
        if with_data := np.flatnonzero(own.any(axis=1)).tolist():
            of_network[with_data] = self.pretrained(
                (images[i] for i in with_data), self.may_use_gpu
            )
        # The two parts share the components' length, so the statistics weigh what they did.
        of_network *= _NETWORK_SHARE**0.5 * np.linalg.norm(components, axis=1, keepdims=True)
        rows = np.hstack([of_network, (1 - _NETWORK_SHARE) ** 0.5 * components, statistics])
        return np.asarray(rows.astype(np.float16), np.float32)

    def pooled(self, like: ImagePart, pixels: Sequence[Array]) -> Array:
        return self._joined(super().pooled(like, pixels), pixels)

    def window_rows(self, pixels: Array, tops: Array, lefts: Array, side: int) -> Iterator[Array]:
        for top, own in zip(tops, super().window_rows(pixels, tops, lefts, side), strict=True):
            yield self._joined(own, [pixels[top : top + side, x : x + side] for x in lefts])

    def to_data(self) -> ModelData:
        return super().to_data() | self.pretrained.to_data() | ModelData({"method": "joined"}, {})

    @classmethod
    def from_data(cls, data: ModelData) -> Self:
        own = MomentCodebook.from_data(data)
        if not own.embedding:
            raise ValueError("it has no embedding to join the network's to")
        return cls.of(own, NetworkEmbedding.from_data(data, own.bands))
