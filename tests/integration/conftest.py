import ctypes
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import qfl_dask as qfl
from tests.integration.support import DEPLOYMENTS

NEW_NETWORK = 0x40000000  # CLONE_NEWNET


@pytest.hookimpl(tryfirst=True)  # before pytest selects by marks
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent and "own_network" in item.fixturenames:
            item.add_marker(pytest.mark.namespace)


@pytest.fixture(autouse=True)
def _own_programs(monkeypatch, tmp_path):
    """`python`, `dask` and `qfl` are those of this environment."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def own_network(monkeypatch, tmp_path):
    """This thread, and all that it starts, has a network of loopback alone; and its own home."""
    if os.geteuid():
        pytest.skip("a network namespace needs root")
    monkeypatch.setenv("HOME", str(tmp_path))
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as outer:
        assert libc.unshare(NEW_NETWORK) == 0, os.strerror(ctypes.get_errno())
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(outer.fileno(), NEW_NETWORK) == 0


@pytest.fixture
def start(own_network):
    """Start a process in the background. It and its children end with the test."""
    started = []

    def begin(*words, **options):
        started.append(psutil.Popen(list(map(str, words)), **options))
        return started[-1]

    yield begin
    for process in reversed(started):
        with suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """Real tiles, a model for them, and the labels that threads give."""
    root = qfl.sample_data(tmp_path_factory.mktemp("real") / "samples")
    model = qfl.SceneClassifier().fit(root / "images").save(root / "scenes.qfl")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        shutil.copytree("images", "archive")
        model.predict_to("archive", "expected.csv")
    return root


@pytest.fixture
def job(samples, tmp_path):
    """The samples and the recipes in the working folder, as the recipes' pages ask."""
    for folder in samples, DEPLOYMENTS / "slurm-pbs", DEPLOYMENTS / "hosts":
        shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    shutil.copy(DEPLOYMENTS / "tls.sh", tmp_path)
