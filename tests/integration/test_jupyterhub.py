import json
import secrets
import shutil
import uuid
from pathlib import Path

import pandas as pd
import pytest
import requests
import yaml

from tests.integration.support import DEPLOYMENTS, ROOT, listening, need, until

pytestmark = pytest.mark.integration

HUB, RECIPE = "http://127.0.0.1:8000", DEPLOYMENTS / "jupyterhub"
# The shipped configuration, less what needs Unix accounts.
HUB_CONFIG = """
load_subconfig({recipe!r} + "/jupyterhub_config.py")
c.JupyterHub.authenticator_class = "shared-password"
c.SharedPasswordAuthenticator.user_password = {password!r}
c.Authenticator.allowed_users = {{"analyst"}}
c.JupyterHub.spawner_class = "simple"
c.SimpleLocalProcessSpawner.home_dir_template = {home!r}
c.Spawner.args = ["--allow-root"]
c.Spawner.http_timeout = 120
"""
GATEWAY_CONFIG = """
load_subconfig({recipe!r} + "/gateway_config.py")
c.DaskGateway.backend_class = "dask_gateway_server.backends.local.UnsafeLocalBackend"
c.LocalBackend.clusters_directory = {home!r}
"""


def log_in(password):
    browser = requests.Session()
    browser.get(f"{HUB}/hub/login")
    form = {"username": "analyst", "password": password, "_xsrf": browser.cookies["_xsrf"]}
    return browser, browser.post(f"{HUB}/hub/login", form)


def run_in_kernel(browser, cells):
    """What the cells print, in a kernel of the user's own server."""
    import websocket

    server = f"{HUB}/user/analyst"
    until(lambda: browser.get(f"{server}/").url.startswith(server))
    browser.get(f"{HUB}/hub/token")
    form = {"X-XSRFToken": browser.cookies.get("_xsrf", path="/hub/")}
    token = browser.post(f"{HUB}/hub/api/users/analyst/tokens", headers=form).json()["token"]
    headers = {"Authorization": f"token {token}"}
    kernel = requests.post(f"{server}/api/kernels", headers=headers).json()["id"]
    address = f"ws{server[4:]}/api/kernels/{kernel}/channels"
    channel, printed = websocket.create_connection(address, 200, header=headers), ""
    for code in cells:
        header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "version": "5.3"}
        request = {"header": header, "content": {"code": code, "silent": False}, "channel": "shell"}
        channel.send(json.dumps(request | {"parent_header": {}, "metadata": {}}))
        while (message := json.loads(channel.recv()))["msg_type"] != "execute_reply":
            printed += message["content"].get("text", "")
        assert message["content"]["status"] == "ok", "\n".join(message["content"]["traceback"])
    channel.close()
    return printed


def test_a_user_logs_in_and_runs_a_notebook_on_gateway_workers(start, samples, monkeypatch):
    need("configurable-http-proxy")
    monkeypatch.setenv("DASK_GATEWAY_TOKEN", secrets.token_hex())
    values = {"recipe": str(RECIPE), "password": secrets.token_hex(), "home": str(Path.cwd())}
    Path("hub.py").write_text(HUB_CONFIG.format(**values))
    Path("gateway.py").write_text(GATEWAY_CONFIG.format(**values))
    shutil.copytree(samples, "qfl-samples")
    start("jupyterhub", "--config", "hub.py")
    start("dask-gateway-server", "--config", "gateway.py")
    until(lambda: {"8000", "8010", "8081"} <= {port for _, port in listening()})
    until(lambda: requests.get(f"{HUB}/hub/health").ok)
    assert log_in("guess")[1].status_code == 403
    until(lambda: requests.get("http://127.0.0.1:8010/api/v1/clusters/").status_code == 401)

    notebook = json.loads((ROOT / "notebooks/4-archive-on-a-cluster.ipynb").read_text())
    *cells, closing = ["".join(x["source"]) for x in notebook["cells"] if x["cell_type"] == "code"]
    look = "print('tasks', sum(client.run(lambda dask_worker: dask_worker.state.executed_count)"
    look += ".values()) > 20, __import__('subprocess').getoutput('ss -Hltnp'))"
    printed = run_in_kernel(log_in(values["password"])[0], [*cells, look, "", closing])
    assert "Computing on gateway://127.0.0.1:8010" in printed
    assert "tasks True" in printed
    servers = [x.split("LISTEN")[1].split()[2] for x in printed.splitlines() if "LISTEN" in x]
    assert {address.rpartition(":")[0] for address in servers} == {"127.0.0.1"}, printed
    ours, expected = map(pd.read_csv, ("my-archive/labels.csv", "qfl-samples/expected.csv"))
    assert ours.label.tolist() == expected.label.tolist()


def test_the_helm_values_hold_no_secret_and_open_no_service():
    text = (RECIPE / "daskhub-values.yaml").read_text()
    hub, gateway = map(yaml.safe_load(text).get, ("jupyterhub", "dask-gateway"))
    assert hub["singleuser"]["image"] == gateway["gateway"]["backend"]["image"]
    assert hub["hub"]["config"]["JupyterHub"]["authenticator_class"] != "dummy"
    assert {x["service"]["type"] for x in (hub["proxy"], gateway["traefik"])} == {"ClusterIP"}
    assert not any(word in text.lower() for word in ("token:", "secret:", "password:"))
