import multiprocessing
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import qfl_dask as qfl
from tests.faults import doomed as child
from tests.support import GRID, S3_SETTINGS, fields, small_recipe, texture, write_tiff

HERE = Path(__file__).parent


class Ended(NamedTuple):
    returncode: int
    stderr: str
    files: list[str]  # that the run put in place
    blocks: list[str]  # those of them that hold blocks of its job


@pytest.fixture(scope="session")
def small_job(tmp_path_factory):
    """A folder with `cube.tif`, of three tiles, and the model `pixels`."""
    root, (cube, _, labels) = tmp_path_factory.mktemp("job"), fields(40, 600, 3)
    small_recipe(n_estimators=2).fit(cube[:, :50], labels[:, :50]).save(root / "pixels")
    write_tiff(root / "cube.tif", cube, **GRID)
    return root


@pytest.fixture(scope="session")
def job_inputs(tmp_path_factory, folder, classifier):
    root = tmp_path_factory.mktemp("inputs")
    cube, _, labels = fields(520, 600, 3)
    noisy = np.random.default_rng(0).permuted(labels[:50, :50])
    small_recipe().fit(cube[:50, :50], noisy).save(root / "pixels")
    small_recipe(n_estimators=2).fit(cube[:50, :50], noisy).save(root / "other")
    small_recipe("default").fit(cube[:50, :50], noisy).save(root / "default-pixels")
    qfl.SceneClassifier().fit(folder).save(root / "default-scenes")
    write_tiff(root / "cube.tif", cube, **GRID)
    write_tiff(root / "wide.tif", texture("rows", np.random.default_rng(0), 30, 5000), **GRID)
    classifier.save(root / "scenes")
    shutil.copytree(folder, root / "images")
    return root


@pytest.fixture
def here(job_inputs, tmp_path, qfl_command):
    shutil.copytree(job_inputs, tmp_path, dirs_exist_ok=True)


@pytest.fixture
def doomed(qfl_command):
    """Run a command in its own process."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([child.__name__])

    def run(command, fatal="SIGKILL", at=0, env=None, largest_file=None):
        log, (errors, sender) = Path("renames.log"), context.Pipe(duplex=False)
        arguments = command, fatal, at, os.environ | (env or {}), largest_file, log, sender
        process = context.Process(target=child.run, args=arguments)
        process.start()
        sender.close()
        with errors, open(errors.fileno(), closefd=False) as pipe:
            stderr = pipe.read()
        process.join()
        assert "Traceback" not in stderr, stderr
        files = log.read_text().splitlines()
        log.unlink()
        blocks = [x for x in files if re.search(r"\.npz$|/(map|cube)/(c/|\d)", x)]
        return Ended(process.exitcode, stderr, files, blocks)

    return run


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The bucket `bucket` on 127.0.0.1. Once this file holds n, every n-th request fails."""
    switch = tmp_path_factory.mktemp("s3") / "fail"
    switch.write_text("0")
    settings = dict(S3_SETTINGS)
    command = [sys.executable, HERE / "s3_server.py", switch, "127.0.0.1"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | settings) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            settings["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{int(server.stdout.readline())}"
            for name, value in settings.items():
                patch.setenv(name, value)
            yield switch
        finally:
            server.kill()
