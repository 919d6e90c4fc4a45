import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import distributed
import numpy as np
import pytest
import xarray as xr

import qfl_dask as qfl
from tests.support import fields, write_tiff

pytestmark = pytest.mark.integration

# Each process has its own working folder, and so sees other files at this path.
HERE = "/proc/self/cwd"


@pytest.fixture
def client(cluster, here):
    with distributed.Client(cluster, set_as_default=False) as connected:
        connected.run(os.chdir, "/")
        yield connected


def test_the_scheduler_may_come_from_the_environment(here, doomed):
    command, env = "predict scenes images -o labels.csv", {"DASK_SCHEDULER_ADDRESS": "nowhere://x"}
    assert "No Dask scheduler answers at nowhere://x" in doomed(command, env=env).stderr
    assert doomed(f"{command} --workers 1", env=env).returncode == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [("__version__ = '0.0.1'", "has qfl-dask 0.0.1"), ("raise ImportError", "lacks qfl-dask")],
)
def test_a_first_worker_without_this_version_is_named(qfl_command, here, text, message):
    """It is still starting when the job does."""
    Path("odd").mkdir()
    Path("odd/qfl_dask.py").write_text(text)
    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    flags = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-nanny"
    with distributed.LocalCluster(n_workers=0, **private) as empty:
        words = [sys.executable, "-m", "dask", "worker", empty.scheduler_address, *flags]
        with subprocess.Popen(words, cwd="odd") as worker, ExitStack() as stack:
            stack.callback(worker.terminate)
            with pytest.raises(SystemExit, match=f"The worker tcp://.* {message}"):
                qfl_command("predict scenes images -o labels.csv --scheduler", words[4])
    assert not Path("labels.csv").exists()


def test_a_task_checks_the_version_too(client, monkeypatch):
    monkeypatch.setattr("qfl_dask.jobs.blocks.__version__", "9.9")
    with pytest.raises(OSError, match=r"has qfl-dask .*, and the client has 9\.9"):
        client.compute(qfl.load("scenes").predict("images").data, sync=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize(
    "inputs",
    [
        "pixels {}/cube.tif -o map.tif",
        "pixels {}/cube.img -o map.tif",
        "pixels {}/cube.npy -o map.tif",
        "pixels {}/cube.nc -o map.tif",
        "pixels {}/cube.zarr -o map.tif",
        "scenes {}/images -o labels.csv",
        "scenes {}/images.zarr -o labels.csv",
    ],
)
def test_an_input_that_workers_cannot_see_is_named(qfl_command, client, inputs, images):
    cube = fields(bands=3)[0]
    np.save("cube.npy", cube)
    write_tiff(Path("cube.img"), cube, driver="ENVI")
    dataset = xr.Dataset({"cube": (("y", "x", "band"), cube)})
    dataset.to_netcdf("cube.nc")
    dataset.to_zarr("cube.zarr", consolidated=False)
    xr.Dataset({"images": (images.dims, images.data)}).to_zarr("images.zarr", consolidated=False)
    with pytest.raises(SystemExit, match=f"The worker on .* cannot see {HERE}/"):
        qfl_command("predict", inputs.format(HERE), "--scheduler", client.scheduler.address)


def test_a_job_waits_for_a_scheduler_that_starts_late(qfl_command, here, monkeypatch):
    monkeypatch.setattr("qfl_dask.cli.computing._CONNECT_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_port": port}
    clusters = []

    def start_when_awaited(message, file):
        if not clusters:
            clusters.append(stack.enter_context(distributed.LocalCluster(n_workers=1, **private)))

    monkeypatch.setattr("qfl_dask.cli.computing.print", start_when_awaited, raising=False)
    with ExitStack() as stack:
        flags = f"--scheduler tcp://127.0.0.1:{port} --scheduler-timeout 600"
        qfl_command("ingest cube.tif -o cube.zarr", flags)
    assert qfl.open_raster("cube.zarr").shape == (3, 520, 600)
