import os
import sys

import pytest

from qfl_dask.cli.main import main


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


@pytest.fixture(params=["threads", "cluster"])
def where(request):
    if request.param == "threads":
        return "--workers 2"
    return f"--scheduler {request.getfixturevalue('cluster').scheduler_address}"
