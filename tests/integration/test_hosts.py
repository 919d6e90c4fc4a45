"""Five hosts on one bridge, each with its own network and its own disk."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from upath import UPath

import qfl_dask as qfl
from qfl_dask.locations import files_under
from tests.integration.support import ROOT, listening, run, until
from tests.support import GRID, S3_SETTINGS, write_tiff

pytestmark = pytest.mark.integration

CLIENT, STORE, SCHEDULER, *WORKERS = (f"10.9.0.{number}" for number in range(1, 6))
# Once it has its address, it takes a copy of the keys and scripts, and loses sight of the rest.
BOOT = """
set -e
until ip address show eth0 2>/dev/null | grep -q inet; do sleep 0.1; done
files=$(tar -c keys tls.sh start.sh switch | base64)
mount -t tmpfs own "$PWD" && cd "$PWD" && base64 -d <<<"$files" | tar -x
exec "$@"
"""


@pytest.fixture
def host(start, job):
    run("./tls.sh", "keys", "touch", "switch")
    run("ip", "link", "add", "bridge", "up", "type", "bridge")
    run("ip", "address", "add", f"{CLIENT}/24", "dev", "bridge")

    def boot(address, *words, **options):
        process = start("unshare", "--net", "--mount", "bash", "-c", BOOT, "-", *words, **options)
        ours = Path("/proc/thread-self/ns/net").readlink()
        until(lambda: Path(f"/proc/{process.pid}/ns/net").readlink() != ours)
        process.cable, process.inside = f"to{address[-1]}", ("nsenter", f"-t{process.pid}", "-n")
        run(*f"ip link add {process.cable} type veth peer eth0 netns {process.pid}".split())
        run(*f"ip link set {process.cable} up master bridge".split())
        for step in "link set lo up", "link set eth0 up", f"address add {address}/24 dev eth0":
            run(*process.inside, "ip", *step.split())
        return process

    return boot


def test_a_worker_that_is_cut_off_mid_job_changes_nothing(host, start, monkeypatch):
    small = qfl.open_raster("cube.tif", bands=range(5, 200, 25))
    model = qfl.PixelClassifier().fit(small, "fields.gpkg").save("crops.qfl")
    pixels = np.pad(np.moveaxis(small.values, 0, 2), [(0, 1100), (0, 1100), (0, 0)], "symmetric")
    expected = model.predict(write_tiff(Path("large.tif").absolute(), pixels, tiled=True, **GRID))

    impatient = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__" + x: "11s" for x in ("TCP", "CONNECT")}
    for name, value in (S3_SETTINGS | impatient).items():
        monkeypatch.setenv(name, value)
    server = ROOT / "tests/faults/s3_server.py"
    store = host(STORE, "python", server, "switch", STORE, stdout=subprocess.PIPE)
    monkeypatch.setenv(
        "AWS_ENDPOINT_URL", endpoint := f"http://{STORE}:{int(store.stdout.readline())}"
    )
    bucket = UPath("s3://bucket", endpoint_url=endpoint, use_listings_cache=False)
    (bucket / "large.tif").write_bytes(Path("large.tif").read_bytes())

    with Path("scheduler.log").open("w") as log:
        secure = "./tls.sh", "keys", "./start.sh"
        scheduler = host(SCHEDULER, *secure, "scheduler", SCHEDULER, stderr=log)
    workers = [host(x, *secure, "worker", x, SCHEDULER, "--nworkers", 1) for x in WORKERS]
    until(lambda: Path("scheduler.log").read_text().count("Register worker") == 2)
    assert {x for x in listening(*scheduler.inside) if x[0] != "127.0.0.1"} == {(SCHEDULER, "8786")}

    command = "qfl predict crops.qfl s3://bucket/large.tif -o map.tif --scratch s3://bucket/scratch"
    there = os.environ | {"DASK_SCHEDULER_ADDRESS": f"tls://{SCHEDULER}:8786"}
    stranger = ["./tls.sh", "other-keys", *command.split()]
    refused = subprocess.run(stranger, env=there, capture_output=True, text=True)
    assert "No Dask scheduler answers" in refused.stderr

    client = start("./tls.sh", "keys", *command.split(), env=there)
    until(lambda: len(files_under(bucket / "scratch")) > 12)
    run("ip", "link", "set", workers[0].cable, "down")
    assert client.poll() is None
    assert client.wait(300) == 0
    assert f"Remove worker addr: tls://{WORKERS[0]}" in Path("scheduler.log").read_text()
    np.testing.assert_array_equal(qfl.open_raster("map.tif")[0], expected)
