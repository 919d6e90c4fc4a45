import pickle
from contextlib import contextmanager

import dask.array as da
import distributed
import numpy as np
import pytest
from dask.task_spec import Task
from hypothesis import given
from hypothesis import strategies as st

from qfl_dask.jobs.blocks import Blocks, blocks_of
from qfl_dask.jobs.progress import reporting_to, section
from qfl_dask.jobs.reductions import moments
from qfl_dask.jobs.runner import compute_blocks, persist_array
from qfl_dask.jobs.windows import Windows

spans = st.tuples(st.integers(-3, 9), st.integers(1, 15)).map(lambda x: (x[0], max(x[0], 0) + x[1]))


@given(st.integers(1, 10), st.integers(1, 12), spans, spans)
def test_a_window_is_the_slice_whatever_blocks_it_spans(rows, columns, down, across):
    whole = np.arange(120).reshape(10, 12)
    array = da.from_array(whole, chunks=(rows, columns))
    task = Windows(array).task(down, across)
    window = task({key: array.blocks[key[1:]].compute() for key in task.dependencies})
    expected = whole[max(down[0], 0) : down[1], max(across[0], 0) : across[1]]
    np.testing.assert_array_equal(window, expected)


@given(st.integers(2, 200), st.integers(1, 4))
def test_moments_keep_float64_precision_far_from_zero(rows, columns):
    table = (np.random.default_rng(0).normal(size=(200, 4)) + 1e6).astype(np.float32)
    [found] = compute_blocks(moments(da.from_array(table, chunks=(rows, columns))), "")
    np.testing.assert_allclose(found.mean, table.mean(axis=0, dtype=float), rtol=1e-14)
    np.testing.assert_allclose(found.covariance, np.cov(table.T, bias=True), atol=1e-9)


@pytest.mark.parametrize("on_cluster", [False, pytest.param(True, marks=pytest.mark.integration)])
def test_progress_rises_to_the_total(on_cluster, request):
    updates = []

    @contextmanager
    def listener(title):
        yield lambda done, total: updates.append((title, done / total))

    if on_cluster:
        client = distributed.Client(request.getfixturevalue("cluster"))
        request.addfinalizer(client.close)
    with reporting_to(listener), section("Outer"):
        np.testing.assert_array_equal(persist_array(da.arange(4, chunks=1), "inner"), range(4))
    assert updates == [("Outer: inner", share) for share in (0.25, 0.5, 0.75, 1)]


def test_plain_pickle_takes_a_lazy_array_and_stores_its_input_once():
    pixels = np.random.default_rng(0).integers(0, 9, (2, 100, 100))
    array = da.from_array(pixels, chunks=(2, 50, 100))
    for _ in range(3):
        chunks = blocks_of(array)
        doubled = Blocks(
            f"twice-{array.name}",
            chunks.shape,
            lambda *at, chunks=chunks: Task(None, np.multiply, chunks.ref(*at), 2),
            [chunks],
        )
        array = doubled.as_array(array.chunks, int)
    content = pickle.dumps(array)
    np.testing.assert_array_equal(pickle.loads(content), 8 * pixels)
    assert len(content) < 1.2 * pixels.nbytes
