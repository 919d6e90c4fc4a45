import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.hookimpl(tryfirst=True)  # before pytest selects by marks
def pytest_collection_modifyitems(items):
    """The server is another process, so its tests run with the integration tests."""
    for item in items:
        if "web_server" in item.fixturenames:
            item.add_marker(pytest.mark.integration)


@pytest.fixture(scope="session")
def web_server():
    """The address of a server on 127.0.0.1. In this process, GDAL would block its thread."""
    command = [sys.executable, Path(__file__).with_name("web_server.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield f"127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


@pytest.fixture
def url(web_server, tmp_path, monkeypatch):
    """Gives the URL of a file in the working folder, under one of the server's rules."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("qfl_dask.web.FIRST_DELAY_SECONDS", 0)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)

    def of(name, rule="open", signature="first/SECRET%2B"):
        login = "ann:SECRET@" if rule == "login" else ""
        query = f"?sv=2024&se={signature[:5]}&sig={signature}" if rule == "signed" else ""
        return f"http://{login}{web_server}/{rule}{tmp_path}/{name}{query}"

    return of
