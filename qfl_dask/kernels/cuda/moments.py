"""The default encoder's sums, for a batch of images of one size. See `kernels.equivariant`.

A fused kernel takes planes to pooled texture responses. The layers above it are dense products.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import avg_pool2d

from qfl_dask.kernels import Array
from qfl_dask.kernels.cuda.transfers import (
    batch_bytes,
    download,
    own_stream,
    resident,
    stacked,
    upload,
)
from qfl_dask.kernels.equivariant import words
from qfl_dask.kernels.equivariant.encoder import MomentEncoder
from qfl_dask.kernels.equivariant.layers import LayerSums, Windows
from qfl_dask.kernels.equivariant.symmetry import DISC, ring_points
from qfl_dask.kernels.equivariant.windows import MOST_GAPS

CELLS, WORDS, POINTS, CHANNELS = 32, 64, 32, 4  # of one product

_BYTES_A_POSITION, _POSITIONS_A_STRIP = 16 << 10, 1 << 14


@triton.jit(do_not_specialize=["image_pitch", "plane_pitch", "width", "n_columns", "n_cells"])
def respond(
    planes: tl.tensor, offsets: tl.tensor, filters: tl.tensor, out: tl.tensor,
    image_pitch: tl.tensor, plane_pitch: tl.tensor, width: tl.tensor, n_columns: tl.tensor,
    n_cells: tl.tensor, floor: tl.tensor, threshold: tl.tensor, N_POINTS: tl.constexpr,
    N_CHANNELS: tl.constexpr, N_WORDS: tl.constexpr, STRIDE: tl.constexpr, CELL: tl.constexpr,
    CELLS: tl.constexpr, WORDS: tl.constexpr, POINTS: tl.constexpr, CHANNELS: tl.constexpr,
) -> None:  # fmt: skip
    """The mean of max(response − threshold, 0) over each cell, into (image, word, cell)."""
    image, at = tl.program_id(2).to(tl.int64), tl.program_id(0) * CELLS + tl.arange(0, CELLS)
    is_cell, at = at < n_cells, tl.minimum(at, n_cells - 1)
    corners = (
        planes + image * image_pitch + (at // n_columns * width + at % n_columns) * STRIDE * CELL
    )
    point, channel = tl.arange(0, POINTS)[None, None, :], tl.arange(0, CHANNELS)[None, :, None]
    is_value = (point < N_POINTS) & (channel < N_CHANNELS)
    pointers = (
        corners[:, None, None]
        + channel * plane_pitch
        + tl.load(offsets + point, point < N_POINTS, 0)
    )
    ours = tl.program_id(1) * WORDS + tl.arange(0, WORDS)[None, :]
    depth = tl.arange(0, CHANNELS * POINTS)[:, None]
    panel = tl.load(filters + ours * (CHANNELS * POINTS) + depth, ours < N_WORDS, 0.0)

    total = tl.zeros([CELLS, WORDS], tl.float32)
    for patch in tl.range(CELL * CELL, num_stages=1):
        values = tl.load(pointers + (patch // CELL * width + patch % CELL) * STRIDE, is_value, 0.0)
        centred = tl.where(is_value, values - tl.sum(values, 2)[:, :, None] / N_POINTS, 0.0)
        texture = tl.reshape(centred, [CELLS, CHANNELS * POINTS])
        texture /= tl.sqrt(tl.sum(texture * texture, 1) / N_POINTS + floor)[:, None]
        excess = tl.dot(texture, panel, input_precision="tf32x3") - threshold
        total += excess + tl.abs(excess)  # unlike `maximum`, this keeps a NaN
    targets = out + (image * N_WORDS + ours) * n_cells + at[:, None]
    tl.store(targets, total / (2 * CELL * CELL), is_cell[:, None] & (ours < N_WORDS))


def _blurred(cells: Tensor) -> Tensor:
    rows = cells[..., :-2, :] + 2 * cells[..., 1:-1, :] + cells[..., 2:, :]
    return (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]).sqrt() / 4


def _mixed(matrix: Tensor, planes: Tensor) -> Tensor:
    return torch.einsum("oc,ncyx->noyx", matrix, planes)


class Encoder:
    """A `MomentEncoder` with its tables on the GPU."""

    def __init__(self, encoder: MomentEncoder) -> None:
        if torch.backends.cuda.matmul.allow_tf32:
            raise OSError("The default features need float32 products. Turn off PyTorch's TF32.")
        layers = self.layers = encoder.layers
        self.level_weights = encoder.level_weights
        self.bases = layers.map_harmonics, layers.ring_harmonics
        filters = layers.words.filters.reshape(len(layers.words.filters), len(DISC), -1).mT
        margins = [(0, 0), (0, CHANNELS - filters.shape[1]), (0, POINTS - len(DISC))]
        self.filters = resident(np.pad(filters, margins))
        self.colours, self.colour_biases = map(resident, layers.words[1:])
        self.harmonics = [resident(basis.matrix) for basis in self.bases]
        self.map_axes, self.map_centre = resident(layers.map_axes), resident(layers.map_centre)

    def shape(self, n_channels: int) -> dict[str, int]:
        """What the kernel is compiled for."""
        stride, cell = self.layers.lattice
        sizes = {"N_POINTS": len(DISC), "N_CHANNELS": n_channels, "N_WORDS": len(self.filters)}
        tile = {"CELLS": CELLS, "WORDS": WORDS, "POINTS": POINTS, "CHANNELS": CHANNELS}
        return sizes | tile | {"STRIDE": stride, "CELL": cell}

    def _maps(self, planes: Tensor, top: int, n_rows: int) -> Tensor:
        (stride, cell), (n_images, n_channels, height, width) = self.layers.lattice, planes.shape
        rows, columns = n_rows + words.BLUR, self.layers.lattice.count(width) + words.BLUR
        strip = planes[:, :, top * stride * cell :]
        textures = planes.new_empty(n_images, len(self.filters), rows, columns)
        respond[
            triton.cdiv(rows * columns, CELLS), triton.cdiv(len(self.filters), WORDS), n_images
        ](
            *(strip, upload((DISC @ [width, 1]).astype(np.int32)), self.filters, textures),
            *(n_channels * height * width, height * width, width, columns, rows * columns),
            *(words.FLOOR, words.THRESHOLD),
            num_warps=8,
            **self.shape(n_channels),
        )
        points = [
            strip[..., y::stride, x::stride][..., : rows * cell, : columns * cell] for y, x in DISC
        ]
        scores = (
            _mixed(self.colours, torch.stack(points).mean(0)) + self.colour_biases[:, None, None]
        )
        cells = torch.cat([textures, avg_pool2d(scores.softmax(1) * words.COLOUR_GAIN, cell)], 1)
        has_data = ~cells[:, -1:].isnan()
        cover = _blurred(has_data.float())
        maps = _blurred(cells.where(has_data, 0)) / cover.where(
            cover >= words.LEAST_COVER**0.5, torch.nan
        )
        return _mixed(self.harmonics[0], maps)

    def _rings(self, reduced: Tensor, top: int, n_rows: int) -> Tensor:
        width = reduced.shape[3] - 2 * self.layers.radii[-1]
        corners = ring_points(self.layers.radii).tolist()
        points = torch.stack(
            [reduced[..., top + y :, x:][..., :n_rows, :width] for y, x in corners], 1
        )
        gaps = points[:, :, :1].isnan().float().mean(1)
        values = _mixed(self.harmonics[1], points.nan_to_num(0).flatten(1, 2))
        return values.where(gaps <= MOST_GAPS, torch.nan)

    def _layers(self, planes: Tensor) -> Iterator[tuple[int, int, Tensor]]:
        """Strips of the maps, then of the rings: the layer, the top row and the harmonics."""
        height, width = map(self.layers.lattice.count, planes.shape[2:])
        step = max(_POSITIONS_A_STRIP // max(width, 1), 1)
        reduced = planes.new_empty(len(planes), len(self.map_axes), height, width)
        for top in range(0, height if width else 0, step):
            values = self._maps(planes, top, min(step, height - top))
            reduced[:, :, top : top + step] = _mixed(self.map_axes, values)
            yield 0, top, values
        reduced -= self.map_centre[:, None, None]
        height, width = (length - 2 * self.layers.radii[-1] for length in (height, width))
        for top in range(0, height if width > 0 else 0, step):
            yield 1, top, self._rings(reduced, top, min(step, height - top))

    def _moments(self, layer: int, values: Tensor) -> Tensor:
        each = zip(self.bases[layer].rows(), self.bases[layer].widths.tolist(), strict=True)
        blocks = (values[:, rows].reshape(len(values), n, -1) for rows, n in each if n)
        return torch.cat([(block @ block.mT).flatten(1) for block in blocks], 1)

    def _sums(self, images: Sequence[Array], windows: Windows) -> list[Array]:
        with own_stream():
            planes = stacked(images)
            shape = len(images), len(windows.tops), len(windows.lefts)
            totals = [planes.new_zeros(*shape, int(x.widths @ x.widths)) for x in self.bases]
            for level, weight in enumerate(self.level_weights):
                rows, columns = self.layers.spans(windows, images[0].shape[1:], level)
                for layer, top, values in self._layers(planes):
                    values = values.where(~values.isnan().any(1, keepdim=True), 0)
                    down, across = (rows[layer] - top).clip(0), columns[layer]
                    for (i, y), (j, x) in product(enumerate(down), enumerate(across)):
                        if (window := values[..., slice(*y), slice(*x)]).numel():
                            totals[layer][:, i, j] += weight * self._moments(layer, window)
                if min(planes.shape[2:]) < 2:
                    break
                planes = avg_pool2d(planes, 2).contiguous()
            return list(map(download, totals))

    def sums(self, images: Sequence[Array], windows: Windows) -> LayerSums:
        """The blocks of `MomentEncoder.sums`, from as many images at a time as memory allows."""
        positions = math.prod(images[0].shape[1:]) // self.layers.lattice.pitch**2
        count = max(batch_bytes() // (_BYTES_A_POSITION * max(positions, 1)), 1)
        batches = (self._sums(images[i : i + count], windows) for i in range(0, len(images), count))
        return LayerSums(*map(np.concatenate, zip(*batches, strict=True)))
