"""The paper's encoder, fused: raw pixels in, words or their counts out.

Patches are normalised in float32, and multiplied with the filters in float16 on the tensor cores.
Patches and scores exist only in registers.
"""

import math
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from qfl_dask.kernels import Array
from qfl_dask.kernels.cuda.transfers import download, own_stream, resident, stacked, upload
from qfl_dask.kernels.tables import round_up

PATCHES, WORDS, DEPTH = 128, 64, 32  # of one product

_samples: dict[int, torch.Tensor] = {}  # by the id of the array on the host


@triton.jit
def _gather(
    corners: tl.tensor,
    offsets: tl.tensor,
    first: tl.tensor,
    n_values: tl.tensor,
    LENGTH: tl.constexpr,
) -> tl.tensor:
    """LENGTH values of each patch, with zeros past its end; and which are not past it."""
    at = first + tl.arange(0, LENGTH)
    is_value = (at < n_values)[None, :]
    pointers = corners[:, None] + tl.load(offsets + at, at < n_values, 0)[None, :]
    return tl.load(pointers, is_value, 0).to(tl.float32), is_value


@triton.jit
def _normalised(
    corners: tl.tensor, offsets: tl.tensor, first: tl.tensor, n_values: tl.tensor, mean: tl.tensor,
    gain: tl.tensor, LENGTH: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    values, is_value = _gather(corners, offsets, first, n_values, LENGTH)
    return tl.where(is_value, (values - mean[:, None]) * gain[:, None], 0.0).to(tl.float16)


@triton.jit
def _panel(filters: tl.tensor, first: tl.tensor, LENGTH: tl.constexpr) -> tl.tensor:
    return tl.load(filters[None, :] + (first + tl.arange(0, LENGTH))[:, None])


@triton.jit(do_not_specialize=["image_pitch", "row_pitch", "n_columns", "n_patches"])
def search(
    pixels: tl.tensor, offsets: tl.tensor, filters: tl.tensor, biases: tl.tensor,
    row_cells: tl.tensor, column_cells: tl.tensor, out: tl.tensor, image_pitch: tl.tensor,
    row_pitch: tl.tensor, column_pitch: tl.tensor, n_columns: tl.tensor, n_patches: tl.tensor,
    n_counts: tl.tensor, per_unit: tl.tensor, N_VALUES: tl.constexpr, N_WORDS: tl.constexpr,
    LENGTH: tl.constexpr, HEAD: tl.constexpr, TAIL: tl.constexpr, NORMALISES: tl.constexpr,
    COUNTS: tl.constexpr, PATCHES: tl.constexpr, WORDS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """A patch's first HEAD + TAIL values stay in registers. Others are read for each product."""
    image, at = tl.program_id(1).to(tl.int64), tl.program_id(0) * PATCHES + tl.arange(0, PATCHES)
    is_patch, at = at < n_patches, tl.minimum(at, n_patches - 1)
    row, column = at // n_columns, at % n_columns
    corners = pixels + image * image_pitch + row.to(tl.int64) * row_pitch + column * column_pitch

    mean, squares = tl.zeros([PATCHES], tl.float32), tl.zeros([PATCHES], tl.float32)
    gain = squares + 1
    if NORMALISES:
        for first in range(0, N_VALUES, DEPTH):
            mean += tl.sum(_gather(corners, offsets, first, N_VALUES, DEPTH)[0], 1)
        mean /= N_VALUES
        for first in range(0, N_VALUES, DEPTH):
            values, is_value = _gather(corners, offsets, first, N_VALUES, DEPTH)
            centred = tl.where(is_value, (values - mean[:, None]) * per_unit, 0.0)
            squares += tl.sum(centred * centred, 1)
        gain = per_unit / tl.sqrt(squares / N_VALUES + 1)
    head = _normalised(corners, offsets, 0, N_VALUES, mean, gain, HEAD)
    tail = _normalised(corners, offsets, HEAD, N_VALUES, mean, gain, TAIL)

    best = tl.full([PATCHES, WORDS], -math.inf, tl.float32)
    best_first = tl.zeros([PATCHES, WORDS], tl.int32)
    for first_word in range(0, N_WORDS, WORDS):
        words = first_word + tl.arange(0, WORDS)
        ours = filters + words * LENGTH
        scores = tl.broadcast_to(tl.load(biases + words)[None, :], [PATCHES, WORDS])
        scores = tl.dot(head, _panel(ours, 0, HEAD), scores)
        scores = tl.dot(tail, _panel(ours, HEAD, TAIL), scores)
        for first in range(HEAD + TAIL, N_VALUES, DEPTH):
            more = _normalised(corners, offsets, first, N_VALUES, mean, gain, DEPTH)
            scores = tl.dot(more, _panel(ours, first, DEPTH), scores)
        best_first = tl.where(scores > best, first_word, best_first)
        best = tl.maximum(best, scores)

    is_top = best == tl.max(best, 1)[:, None]
    word = tl.min(tl.where(is_top, best_first + tl.arange(0, WORDS)[None, :], N_WORDS), 1)
    has_data = squares < math.inf  # false for NaN too
    if COUNTS:
        cell = tl.load(row_cells + row) + tl.load(column_cells + column)
        tl.atomic_add(out + image * n_counts + cell + word, 1, is_patch & has_data, "relaxed")
    else:
        tl.store(out + image * n_patches + at, tl.where(has_data, word, -1), is_patch)


class Bank(NamedTuple):
    """Filters w and biases b, padded to whole products."""

    filters: torch.Tensor  # (words, values) float16
    biases: torch.Tensor
    n_words: int
    shape: dict[str, int]  # what the kernel is compiled for

    @classmethod
    def of(cls, filters: Array, biases: Array) -> "Bank":
        n_words, n_values = filters.shape
        head = int(np.clip(1 << n_values.bit_length() - 1, 16, 128))
        tail = int(np.clip(triton.next_power_of_2(max(n_values - head, 1)), 16, 64))
        length = head + tail + round_up(max(n_values - head - tail, 0), DEPTH)
        scale = 1 / max(np.abs(filters).max(), 1e-30)  # for float16's range
        spare = -n_words % WORDS
        padded = np.pad(filters * scale, [(0, spare), (0, length - n_values)]).astype(np.float16)
        biases = np.pad(biases * scale, (0, spare), constant_values=-np.inf)
        shape = {"N_VALUES": n_values, "N_WORDS": n_words, "LENGTH": length}
        shape |= {"HEAD": head, "TAIL": tail, "PATCHES": PATCHES, "WORDS": WORDS, "DEPTH": DEPTH}
        return cls(resident(padded), resident(biases), n_words, shape)


def search_images(
    images: torch.Tensor,
    size: int,
    stride: int,
    floor: float,
    bank: Bank,
    cells: Sequence[Array] = (),
    grid: tuple[int, int] = (1, 1),
) -> torch.Tensor:
    """The words (image, row, column) of (image, y, x, band); or, given their cells, the counts.

    A floor of zero says that the patches are normalised already.
    """
    n_images, height, width, bands = images.shape
    n_rows, n_columns = (max((length - size) // stride + 1, 0) for length in (height, width))
    n_counts = grid[0] * grid[1] * bank.n_words
    out = images.new_zeros(
        (n_images, n_counts) if cells else (n_images, n_rows, n_columns), dtype=torch.int32
    )
    if not n_rows * n_columns:
        return out
    offsets = np.add.outer(np.arange(size) * width * bands, np.arange(size * bands))
    steps = zip(cells, (grid[1] * bank.n_words, bank.n_words), strict=False)
    starts = [upload((cell * step).astype(np.int32)) for cell, step in steps] or [out, out]
    unit = math.sqrt(floor) or 1.0  # in which the floor is 1, and squares cannot overflow
    search[triton.cdiv(n_rows * n_columns, PATCHES), n_images](
        images,
        upload(offsets.astype(np.int32)),
        bank.filters,
        bank.biases,
        *starts,
        out,
        *(height * width * bands, stride * width * bands, stride * bands),
        *(n_columns, n_rows * n_columns, n_counts, 1 / unit),
        NORMALISES=bool(floor),
        COUNTS=bool(cells),
        num_warps=8,
        **bank.shape,
    )
    return out


def encode(images: Sequence[Array], *how: Any) -> Array:
    """`search_images`, from and to the host."""
    with own_stream():
        return download(search_images(stacked(images), *how))


def _kept_on_gpu(patches: Array) -> torch.Tensor:
    """A block of k-means' sample, which is uploaded once and stays for as long as it lives."""
    if id(patches) not in _samples:
        _samples[id(patches)] = resident(patches)
        weakref.finalize(patches, _samples.pop, id(patches), None)
    return _samples[id(patches)]


def word_totals(patches: Array, bank: Bank) -> Array:
    """k-means' step on normalised patches: each word's sum of them, then how many there are."""
    with own_stream():
        rows = _kept_on_gpu(patches)
        words = search_images(rows[None, :, None], 1, 1, 0, bank).ravel()
        rows = torch.nn.functional.pad(rows, (0, 1), value=1).double()
        return download(rows.new_zeros(bank.n_words, rows.shape[1]).index_add_(0, words, rows))
