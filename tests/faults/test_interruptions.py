import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import distributed
import numpy as np
import pytest

import qfl_dask as qfl
from tests.support import GRID, contents_of, fields, write_tiff

pytestmark = pytest.mark.integration

MAP = "predict pixels cube.tif -o out.tif"
JOBS = [
    MAP,
    "predict pixels cube.tif -o out.zarr",
    "predict scenes wide.tif -o out.tif --window 24 --step 6",
    "predict scenes images -o out.csv",
    "scenes encode scenes images -o out.zarr",
    "ingest images -o out.zarr",
    "ingest cube.tif -o out.zarr",
    "predict default-pixels cube.tif -o out.tif",
    "predict default-scenes images -o out.csv",
]


def output_of(command):
    return Path(command.partition("-o ")[2].split()[0])


def take_away(output):
    found = contents_of(output)
    shutil.rmtree(output) if output.is_dir() else output.unlink()
    return found


@pytest.mark.parametrize("command", JOBS)
def test_a_killed_client_resumes_and_redoes_only_what_was_in_flight(here, doomed, command):
    command, output = f"{command} --workers 2", output_of(command)
    undisturbed, expected = doomed(command), take_away(output)
    n_steps, written = len(undisturbed.files), []
    for at in 2, n_steps // 3, n_steps // 3:
        killed = doomed(command, at=at)
        assert killed.returncode == -signal.SIGKILL
        assert not output.exists()
        written += killed.blocks
    written += doomed(command).blocks
    assert contents_of(output) == expected
    assert len(undisturbed.blocks) <= len(written) <= len(undisturbed.blocks) + 3 * 2
    assert not list(Path().glob("*.partial"))


@pytest.mark.parametrize("command", [JOBS[0], JOBS[3], JOBS[4]])
def test_a_kill_while_replacing_loses_neither_result(here, doomed, qfl_command, command):
    output, changed = output_of(command), Path("cube.tif" if "cube" in command else "images/a.tif")
    qfl_command(command)
    old = contents_of(output)
    write_tiff(changed, fields(40, 50, 3)[0] if "cube" in command else np.full((9, 9, 3), 99, "u1"))
    assert doomed(f"{command} --overwrite", at=4).returncode == -signal.SIGKILL
    assert contents_of(output) == old
    qfl_command(command)  # the flag is remembered
    expected = contents_of(output)
    assert expected != old

    os.utime(changed)
    n_steps = len(doomed(f"{command} --overwrite").files)
    os.utime(changed)
    assert doomed(f"{command} --overwrite", at=n_steps).returncode == -signal.SIGKILL
    qfl_command(command)
    assert "already finished" in qfl_command(command).out
    assert contents_of(output).keys() == expected.keys()


@pytest.mark.parametrize("fatal", ["SIGINT", "SIGTERM"])
def test_ctrl_c_leaves_no_output_and_keeps_the_work(here, doomed, fatal):
    stopped = doomed(MAP, fatal, at=12)
    assert stopped.returncode == 130
    assert not Path("out.tif").exists()
    assert not set(stopped.blocks[:8]) & set(doomed(MAP).blocks)


@pytest.mark.parametrize("inputs", ["cube.tif -o out.tif", "rasters -o out"])
def test_ctrl_c_at_a_terminal_stops_worker_processes_quietly(here, inputs):
    Path("rasters").mkdir()
    for name in "abcdef":
        shutil.copy("cube.tif", f"rasters/{name}.tif")
    words = f"-m qfl_dask predict pixels {inputs} --processes --workers 1".split()
    with subprocess.Popen(
        [sys.executable, *words],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as run:
        while run.poll() is None and not any(
            x.endswith(".npz") for *_, f in os.walk(".") for x in f
        ):
            time.sleep(0.01)
        os.killpg(run.pid, signal.SIGINT)
        assert "Traceback" not in run.communicate()[1]
    assert run.returncode == 130
    assert not Path("out/f.tif").exists()


@pytest.mark.parametrize(("command", "limit"), [(MAP, 1000), (JOBS[2], 10_000), (JOBS[3], 1500)])
def test_a_full_disk_is_an_error_and_leaves_no_output(here, doomed, qfl_command, command, limit):
    qfl_command(command)
    expected = take_away(output_of(command))
    full = doomed(command, largest_file=limit)
    assert full.returncode == 1
    assert not output_of(command).exists()
    qfl_command(command)
    assert contents_of(output_of(command)) == expected


def test_a_disk_that_fills_while_the_geotiff_is_put_together(here, doomed, qfl_command):
    n_steps, size = len(doomed(MAP).files), Path("out.tif").stat().st_size
    expected = take_away(Path("out.tif"))
    doomed(MAP, at=n_steps - 1)  # before it notes that the file is whole
    for limit in size // 9, size - 10:
        full = doomed(MAP, largest_file=limit)
        assert "out.tif could not be written" in full.stderr
        assert not Path("out.tif").exists()
    assert not doomed(MAP).blocks
    assert contents_of(Path("out.tif")) == expected


def test_a_resume_with_anything_else_is_refused(here, doomed, qfl_command, monkeypatch):
    doomed(MAP, at=20)
    with pytest.raises(SystemExit, match="half made, with another model"):
        qfl_command(MAP.replace("pixels", "other"))
    with pytest.raises(SystemExit, match="half made, with another setting"):
        qfl_command(MAP, "--min-confidence 0.5")
    doomed(labelling := "predict scenes images -o out.csv", at=3)
    monkeypatch.setattr("qfl_dask.cli.computing.require_gpu", lambda: None)
    with pytest.raises(SystemExit, match="half made, with another device"):
        qfl_command(labelling, "--device cuda")
    qfl_command(labelling)
    changed = fields(520, 600, 3, seed=1)[0]
    write_tiff(Path("cube.tif"), changed, **GRID)
    with pytest.raises(SystemExit, match="half made, and its input has changed"):
        qfl_command(MAP)
    qfl_command(MAP, "--overwrite")
    np.testing.assert_array_equal(
        qfl.open_raster("out.tif")[0], qfl.load("pixels").predict(changed)
    )
    assert not list(Path().glob("*.partial"))


@pytest.mark.parametrize("command", [MAP, JOBS[4]])
def test_a_worker_killed_midway_changes_nothing(here, qfl_command, command):
    qfl_command(command)
    expected, killed = take_away(output_of(command)), []
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(
        n_workers=2, scheduler_kwargs={"dashboard": False}, **options
    ) as cluster:

        def kill_one():
            deadline = time.monotonic() + 120
            while sum(x.endswith(".npz") for *_, files in os.walk(".") for x in files) < 4:
                if time.monotonic() > deadline:
                    return
            os.kill(cluster.workers[0].pid, signal.SIGKILL)
            killed.append(not output_of(command).exists())

        (killer := threading.Thread(target=kill_one)).start()
        qfl_command(command, "--scheduler", cluster.scheduler_address)
        killer.join()
    assert killed == [True]
    assert contents_of(output_of(command)) == expected
