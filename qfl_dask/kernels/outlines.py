"""The outlines of patches, from their corners.

Where four pixels meet, a patch has the weight NW − NE − SW + SE, counting 1 for each pixel that is
its own. That is 0 except at a corner, and ±2 where the patch touches itself diagonally. Weights
add, so those of a patch are the sums of those of its pieces, and the cuts between pieces cancel.

A corner is one integer, so that sorting orders corners by patch, row and column:
5 × ((patch × (height + 1) + row) × (width + 1) + column) + weight + 2.
"""

import itertools

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import kernel, step

_LITTLE_ENDIAN, _POLYGON = 1 << 24, 3  # in WKB; the first is the last byte of a word


def codes_a_patch(height: int, width: int) -> int:
    """What a patch's number is multiplied by in its corners, on a map of this size."""
    return 5 * (height + 1) * (width + 1)


@kernel
def corners_of(padded: Array, top: int, left: int, height: int, width: int) -> Array:
    """The corners of the patches in a block.

    `padded` holds patch numbers, with −1 for nodata and in a frame of one pixel. `top` and `left`
    place the block in a map of `height` × `width` pixels.
    """
    n_rows, n_columns = padded.shape[0] - 1, padded.shape[1] - 1
    corners = np.empty(4 * n_rows * n_columns, np.int64)  # untouched memory costs nothing
    count, stride = 0, 5 * (height + 1) * (width + 1)
    for y in range(n_rows):
        for x in range(n_columns):
            nw, ne, sw, se = padded[y, x], padded[y, x + 1], padded[y + 1, x], padded[y + 1, x + 1]
            if ((nw == ne) & (sw == se)) | ((nw == sw) & (ne == se)):
                continue
            place = 5 * ((top + y) * (width + 1) + left + x) + 2
            for patch, is_new in (
                (nw, True),
                (ne, ne != nw),
                (sw, (sw != nw) & (sw != ne)),
                (se, (se != nw) & (se != ne) & (se != sw)),
            ):
                weight = int(nw == patch) - int(ne == patch) - int(sw == patch) + int(se == patch)
                corners[count] = patch * stride + place + weight
                count += is_new & (patch >= 0) & (weight != 0)
    return corners[:count]


@kernel
def _link(corners: Array, height: int, width: int) -> tuple[Array, Array, Array, Array]:
    """The rows and columns of vertices; the other end of each one's upright edge; and the first
    vertex of each patch. Vertices 2i and 2i + 1 are the ends of a level edge.
    """
    most = 2 * len(corners)
    rows, columns = np.empty(most, np.int32), np.empty(most, np.int32)
    partners, firsts = np.empty(most, np.int32), np.empty(len(corners) + 1, np.int64)
    waiting = np.full(width + 1, -1, np.int32)  # in each column, a vertex whose edge runs down
    count, n_patches, last_patch, weight = 0, 0, -1, 0
    for i in range(len(corners)):
        place = corners[i] // 5
        weight += corners[i] - 5 * place - 2
        if weight == 0 or (i + 1 < len(corners) and corners[i + 1] // 5 == place):
            continue
        line, column = divmod(place, width + 1)
        patch, row = divmod(line, height + 1)
        if patch != last_patch:
            firsts[n_patches], last_patch = count, patch
            n_patches += 1
        # Where a patch touches itself, each ring turns about a pixel that is not the patch's.
        # A hole then touches the shell, which is valid, and no ring touches itself.
        for k in range(abs(weight)):
            vertex = count + (1 - k if weight == 2 else k)
            rows[vertex], columns[vertex] = row, column
            if waiting[column] < 0:
                waiting[column] = vertex
            else:
                partners[vertex], partners[waiting[column]] = waiting[column], vertex
                waiting[column] = -1
        count, weight = count + abs(weight), 0
    firsts[n_patches] = count
    return rows[:count], columns[:count], partners[:count], firsts[: n_patches + 1]


@step
def _put(words: Array, at: int, value: float) -> None:
    bits = np.float64(value).view(np.int64)
    words[at], words[at + 1] = bits & 0xFFFFFFFF, bits >> 32


@kernel
def _encode(
    rows: Array, columns: Array, partners: Array, firsts: Array, transform: Array
) -> tuple[Array, Array]:
    a, b, c, d, e, f = transform
    n_patches, is_north_up = len(firsts) - 1, a * e - b * d < 0
    words = np.empty(3 * n_patches + 4 * len(rows) + 5 * (len(rows) // 4), np.uint32)
    offsets, is_done, at = np.zeros(n_patches + 1, np.int64), np.zeros(len(rows), np.bool_), 0
    for patch in range(n_patches):
        head, n_rings = at, 0
        at += 3
        for first in range(firsts[patch], firsts[patch + 1]):
            if is_done[first]:
                continue
            # The first ring is the shell, and runs anticlockwise. Holes run clockwise.
            vertex, is_upright, n_points = first, (n_rings == 0) == is_north_up, 0
            while True:
                y, x = rows[vertex], columns[vertex]
                _put(words, at + 1 + 4 * n_points, c + a * x + b * y)
                _put(words, at + 3 + 4 * n_points, f + d * x + e * y)
                n_points += 1
                if is_done[vertex]:
                    break
                is_done[vertex] = True
                vertex, is_upright = partners[vertex] if is_upright else vertex ^ 1, not is_upright
            words[at] = n_points
            at, n_rings = at + 1 + 4 * n_points, n_rings + 1
        words[head], words[head + 1], words[head + 2] = _LITTLE_ENDIAN, _POLYGON, n_rings
        offsets[patch + 1] = 4 * at
    return words[:at], offsets


def outlines(corners: Array, height: int, width: int, transform: Array) -> Array:
    """The well-known binary of each patch's polygon, from the sorted corners of whole patches.

    `transform` holds the six coefficients that take a column and a row to x and y.
    """
    words, offsets = _encode(*_link(corners, height, width), transform)
    view, edges = words.view(np.uint8).data, offsets.tolist()
    # Three spare bytes align each polygon's words.
    each = (bytes(view[start + 3 : stop]) for start, stop in itertools.pairwise(edges))
    return np.fromiter(each, object, len(edges) - 1)
