"""A sparse matrix times a table that has a column for each position."""

from typing import NamedTuple

import numpy as np

from qfl_dask.kernels import Array
from qfl_dask.kernels.jit import step
from qfl_dask.kernels.vectors import load, multiply_add, splat, store

WIDTH = 64  # columns worked on at once. A table needs so many spare ones after its last.


class Sparse(NamedTuple):
    """y = matrix·x + bias, in compressed rows. Those that read the same inputs are adjacent."""

    outputs: Array  # (rows,) int32: which entry of y each row is
    bounds: Array  # (rows + 1,) int32: where each row's terms begin
    inputs: Array  # (terms,) int32
    weights: Array  # (terms,) float32
    biases: Array  # (rows,) float32

    @classmethod
    def of(cls, matrix: Array, bias: Array | float = 0) -> "Sparse":
        is_term = matrix != 0
        outputs = np.argsort(is_term.argmax(axis=1), kind="stable") if matrix.size else np.arange(0)
        rows, inputs = np.nonzero(is_term[outputs])
        bounds = np.searchsorted(rows, np.arange(len(outputs) + 1))
        return cls(
            outputs.astype(np.int32),
            bounds.astype(np.int32),
            inputs.astype(np.int32),
            matrix[outputs[rows], inputs].astype(np.float32),
            np.broadcast_to(bias, len(matrix))[outputs].astype(np.float32),
        )


@step
def multiply(matrix: Sparse, source: Array, n_columns: int, target: Array, to: int) -> None:
    """`target[:, to:][:, :n_columns] = matrix(source[:, :n_columns])`."""
    for column in range(0, n_columns, WIDTH):
        for row in range(len(matrix.outputs)):
            total = splat(matrix.biases[row], WIDTH)
            for term in range(np.uint32(matrix.bounds[row]), np.uint32(matrix.bounds[row + 1])):
                values = load(source, np.int64(matrix.inputs[term]), column, WIDTH)
                total = multiply_add(values, matrix.weights[term], total)
            store(target, np.int64(matrix.outputs[row]), to + column, total)
