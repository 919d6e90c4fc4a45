"""The network's part of an image's row: rendered, embedded, and whitened for one archive."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

from qfl_dask.errors import require_integer
from qfl_dask.features.networks.network import Network
from qfl_dask.features.networks.rendering import Rendering
from qfl_dask.io.model_store import ModelData
from qfl_dask.kernels import Array
from qfl_dask.kernels.cosines import unit_rows
from qfl_dask.kernels.embedding import Embedding


@dataclass(frozen=True, eq=False)
class NetworkEmbedding:
    """All that turns an image into the network's components."""

    network: Network
    rendering: Rendering
    projection: Embedding

    @property
    def width(self) -> int:
        return len(self.projection.axes)

    def __call__(self, images: Iterable[Array], may_use_gpu: bool) -> Array:
        """float32 (images, `width`) of unit length, for at least one (y, x, band) image."""
        pictures = np.stack([self.rendering(pixels, self.network.side) for pixels in images])
        return unit_rows(self.projection(self.network.embed(pictures, may_use_gpu)))

    def to_data(self) -> ModelData:
        arrays = {"network_centre": self.projection.centre, "network_axes": self.projection.axes}
        return ModelData({"network": asdict(self.network)}, arrays) | self.rendering.to_data()

    @classmethod
    def from_data(cls, data: ModelData, n_bands: int) -> Self:
        network, count = Network(**data.fields["network"]), len(data.arrays["network_axes"])
        require_integer("the length of network_axes", count, 1, 1 << 14)
        projection = Embedding(
            data.array("network_centre", np.float32, network.width),
            data.array("network_axes", np.float32, count, network.width),
        )
        return cls(network, Rendering.from_data(data, n_bands), projection)
