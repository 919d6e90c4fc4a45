from collections import Counter

import dask.array as da
import distributed
import numpy as np
import pytest
from dask.task_spec import Task

from qfl_dask.jobs import runner
from qfl_dask.jobs.blocks import Blocks, Constant, Stage, blocks_of
from qfl_dask.jobs.culling import TaskSource, read_again
from qfl_dask.jobs.runner import compute_blocks, run_job, stages_of
from qfl_dask.jobs.scratch import Scratch, ScratchBlocks


@pytest.fixture
def scratch(tmp_path):
    (opened := Scratch(tmp_path / "scratch")).open()
    return opened


def two_stages(calls, store=None, fails_at=None):
    def square(number):
        calls["square", number] += 1
        return np.array([number**2])

    def add(number, left, right):
        if number == fails_at:
            raise OSError("the disk is full")
        calls["add", number] += 1
        return left + right

    squares = Stage("squares", (6,), lambda i: Task(None, square, i), title="Squares")
    return Stage(
        "sums",
        (5,),
        lambda i: Task(None, add, i, squares.ref(i), squares.ref(i + 1)),
        [squares],
        title="Sums",
        store=store,
    )


def test_a_job_is_a_list_of_stages_that_resumes_from_the_blocks_that_exist(scratch):
    calls, store = Counter(), ScratchBlocks(scratch, "result")
    assert [stage.title for stage in stages_of(two_stages(calls))] == ["Squares", "Sums"]
    with pytest.raises(OSError, match="disk is full"):
        run_job(stages_of(two_stages(calls, store, fails_at=3)), scratch)
    done = store.finished()
    run_job(stages_of(two_stages(calls, store)), scratch)
    assert [store.read((i,)).item() for i in range(5)] == [1, 5, 13, 25, 41]
    assert all(calls["square", i] == 1 for i in range(6))
    assert all(calls["add", i] == 1 for (i,) in done)


@pytest.mark.parametrize("on_cluster", [False, pytest.param(True, marks=pytest.mark.integration)])
def test_stages_give_the_same_blocks_in_a_job_and_as_a_plain_array(on_cluster, request):
    if on_cluster:
        request.addfinalizer(distributed.Client(request.getfixturevalue("cluster")).close)
    array = two_stages(Counter()).as_array([[1] * 5], int) + 1
    assert array.compute().tolist() == [2, 6, 14, 26, 42]
    assert np.concatenate(compute_blocks(blocks_of(array), "")).tolist() == [2, 6, 14, 26, 42]


def batches_of(blocks):
    return runner._batches(TaskSource([blocks]), blocks, list(blocks.indices()))


def test_only_the_tasks_of_the_first_batch_are_made_before_it_runs():
    made, model = [], Constant.of("model", np.zeros(1000))
    blocks = Blocks(
        "wide", (400, 400), lambda *at: made.append(at) or Task(None, len, model.ref()), [model]
    )
    graph, keys = next(batches_of(blocks))
    assert len(graph) == len(keys) + 1 <= 1000
    assert len(made) <= len(keys) + 2


def test_a_batch_is_a_panel_of_the_width_that_its_blocks_ask_for():
    blocks = Blocks("tiles", (10, 100), lambda *at: Task(None, int), columns_a_batch=40)
    columns = [{key[2] for key in keys} for _, keys in batches_of(blocks)]
    assert {frozenset(x) for x in columns} == {
        frozenset(range(100)[i : i + 40]) for i in (0, 40, 80)
    }


def test_batches_do_not_repeat_what_every_block_needs():
    plane = da.ones((2000, 8), np.uint8, chunks=(1, 8))
    assert len(list(batches_of(blocks_of(plane)))) > 1
    assert len(list(batches_of(blocks_of(plane + plane.sum())))) == 1


def test_reading_again_redoes_each_chunk_but_not_what_all_share():
    reads = Counter()

    def read(block, block_id):
        reads[block_id] += 1
        return block

    ones = da.ones(6, chunks=1)
    counted = da.arange(6, chunks=1).map_blocks(read, meta=np.empty(0, int))
    array = counted + ones.map_blocks(read, meta=np.empty(0)).sum()
    again = read_again(array, "again", lambda index: None, [])
    assert (array + again).compute().tolist() == [12, 14, 16, 18, 20, 22]
    assert set(reads.values()) == {3}


def test_a_job_on_a_cluster_takes_any_of_dasks_operations_after_a_stage(cluster, scratch):
    sums, store = two_stages(Counter()).as_array([[1] * 5], int), ScratchBlocks(scratch, "x")
    with distributed.Client(cluster):
        array = da.concatenate([sums[::-1].rechunk(2), (sums - sums.min()).cumsum(0)])
        array = array + da.arange(10, chunks=3).persist()
        last = Stage(
            "last", array.numblocks, blocks_of(array).task_for, [array], title="", store=store
        )
        run_job(stages_of(last), scratch)
    found = np.concatenate([store.read(index) for index in last.indices()])
    assert found.tolist() == [41, 26, 15, 8, 5, 5, 10, 23, 48, 89]


def test_a_failed_job_leaves_no_task_that_reads_its_scratch(cluster, tmp_path):
    with distributed.Client(cluster):
        with Scratch.temporary() as scratch, pytest.raises(OSError, match="is full") as kept:
            run_job(stages_of(two_stages(Counter(), ScratchBlocks(scratch, "x"), 3)), scratch)
        assert two_stages(Counter()).as_array([[1] * 5], int).compute().sum() == 85
        assert kept.value.__traceback__
