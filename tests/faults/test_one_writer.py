import json
import logging
import os
import signal
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import qfl_dask as qfl
from qfl_dask.io.outputs import claims
from qfl_dask.io.outputs.staging import staged
from qfl_dask.locations import files_under, locate, make_folder, names_in, remove

HOLDER = """
import sys
from qfl_dask.io.outputs.staging import staged
with staged(sys.argv[1], None, True) as target:
    print(flush=True)
    target.write_text(input())
"""


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.integration)])
def out(request, tmp_path, monkeypatch):
    """An output in a folder of its own."""
    monkeypatch.setattr(claims, "_POLL_SECONDS", 0.02)
    if request.param == "disk":
        return tmp_path / "out"
    request.getfixturevalue("s3_server")
    return locate(f"s3://bucket/{uuid.uuid4().hex}/out")


@pytest.fixture
def waiting(caplog):
    """An event that is set when a run says that it waits."""
    event, logger = threading.Event(), logging.getLogger("qfl_dask")
    logger.addFilter(notice := lambda record: event.set() or True)
    yield event
    logger.removeFilter(notice)


def write(path, text):
    with staged(path, None, True) as target:
        target.write_text(text)


def start_holder(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    holder = subprocess.Popen([sys.executable, "-c", HOLDER, str(path)], **pipes)
    holder.stdout.readline()
    return holder


def test_threads_take_turns_and_leave_no_litter(out):
    def add_one(_):
        with staged(out, None, True) as target:
            target.write_text(str(int(out.read_text()) + 1))

    write(out, "0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(8)))
    assert (out.read_text(), names_in(out.parent)) == ("8", ["out"])


@pytest.mark.integration
def test_a_paused_run_keeps_its_claim_and_a_killed_one_loses_it(out, monkeypatch, waiting, caplog):
    with start_holder(out) as holder, ThreadPoolExecutor() as pool:
        try:
            holder.send_signal(signal.SIGSTOP)
            os.waitpid(holder.pid, os.WUNTRACED)
            monkeypatch.setattr(claims, "LEASE_SECONDS", 0.001)
            second = pool.submit(write, out, "second")
            assert waiting.wait(60)
            with pytest.raises(TimeoutError):
                second.result(0.2)
            monkeypatch.setattr(claims, "LEASE_SECONDS", 3600)
        finally:
            holder.kill()
        second.result(60)
    assert f"is being written by process {holder.pid} on " in caplog.text
    assert (out.read_text(), names_in(out.parent)) == ("second", ["out"])


def test_a_claim_from_another_host_is_waited_out(out, monkeypatch, caplog):
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0.2)
    make_folder(root := out.with_name(".out.partial"))
    (root / "a.claim").write_text(json.dumps({"host": "node7", "pid": 2**22 + 1, "machine": "7"}))
    (root / "a.beat").write_text("last")
    write(out, "mine")
    assert "process 4194305 on node7" in caplog.text
    assert (out.read_text(), names_in(out.parent)) == ("mine", ["out"])


def test_only_a_changing_heartbeat_keeps_a_claim_alive(out, monkeypatch):
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0)
    make_folder(root := out.with_name(".out.partial"))
    (root / "a.claim").write_text(json.dumps({"host": "node7", "pid": 1, "machine": "7"}))
    monkeypatch.setattr(claims, "monotonic", lambda: now)
    observer = claims.Claim(root, out)
    for now in 0, 100, 200:
        (root / "a.beat").write_text(str(now))
        assert observer._rival() == "process 1 on node7"
    now = 300
    assert observer._rival() is None


def test_a_run_that_lost_its_claim_publishes_and_deletes_nothing(out):
    first = staged(out, None, True)
    first.__enter__().write_text("first")
    root = out.with_name(".out.partial")
    remove(root / next(name for name in names_in(root) if name.endswith(".claim")))
    with staged(out, None, True) as target:
        target.write_text("second")
        before = files_under(root).keys()
        with pytest.raises(OSError, match="lost its claim"):
            first.__exit__(None, None, None)
        assert before <= files_under(root).keys()
        assert not out.exists()
    assert (out.read_text(), names_in(out.parent)) == ("second", ["out"])


@pytest.mark.parametrize("name", ["map.tif", "map.zarr"])
def test_of_two_identical_runs_one_writes_and_the_other_finds_it_finished(small_job, out, name):
    inputs, path = (small_job / "pixels", small_job / "cube.tif"), out.with_name(name)
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: qfl.predict(*inputs, path), range(2)))
    assert sorted((len(run.written), len(run.finished)) for run in runs) == [(0, 1), (1, 0)]
    assert (qfl.open_raster(path)[0].values == qfl.load(inputs[0]).predict(inputs[1]).values).all()
    assert names_in(out.parent) == [name]
