import os
import shutil
import sys
from pathlib import Path

import distributed
import numpy as np
import pytest
from hypothesis import settings

import qfl_dask as qfl
from qfl_dask.cli.main import main
from tests.support import CLASSES, SMALL, texture, write_tiff

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)  # before pytest selects by marks
def pytest_collection_modifyitems(items):
    """Worker processes and real imagery are slow, so their tests run with the integration tests."""
    for item in items:
        if {"cluster", "real_data"} & set(item.fixturenames):
            item.add_marker(pytest.mark.integration)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("QFL_TEST_DATA"):
        pytest.skip("QFL_TEST_DATA does not name the folder of real imagery")
    return Path(os.environ["QFL_TEST_DATA"])


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Three classes of eight TIFFs, of unequal sizes. Do not change it: see `own_folder`."""
    root, random = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for kind in CLASSES:
        for i in range(8):
            write_tiff(
                root / kind / f"{kind}{i}.tif", texture(kind, random, 24 - i % 3, 22 + i % 4)
            )
    return root


@pytest.fixture
def own_folder(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "images")


@pytest.fixture(scope="session")
def images(folder):
    return qfl.open_images(folder).compute()


@pytest.fixture(scope="session")
def features(images):
    return qfl.QuaternionFeatures(**SMALL).fit(images)


@pytest.fixture(scope="session")
def classifier(images, features):
    return qfl.SceneClassifier(features).fit(images, images.label)


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes."""
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as running:
        yield running


@pytest.fixture
def qfl_command(monkeypatch, capsys, tmp_path):
    """Run `qfl` in an empty folder, and return what it printed. A failure raises SystemExit."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def run(*arguments):
        words = [w for a in arguments for w in (a.split() if isinstance(a, str) else [str(a)])]
        monkeypatch.setattr(sys, "argv", ["qfl", *words])
        main()
        return capsys.readouterr()

    return run


@pytest.fixture(params=["threads", pytest.param("cluster", marks=pytest.mark.integration)])
def where(request):
    if request.param == "threads":
        return "--workers 2"
    return f"--scheduler {request.getfixturevalue('cluster').scheduler_address}"
