"""A hub for the members of the Unix group `qfl`. Put your TLS proxy in front of port 8000."""

import os

c = get_config()  # noqa: F821 (JupyterHub supplies it)

c.JupyterHub.bind_url = "http://127.0.0.1:8000"
c.JupyterHub.hub_bind_url = "http://127.0.0.1:8081"
c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:8001"
c.PAMAuthenticator.allowed_groups = {"qfl"}

c.JupyterHub.services = [{"name": "dask-gateway", "api_token": os.environ["DASK_GATEWAY_TOKEN"]}]
c.Spawner.ip = "127.0.0.1"
c.Spawner.environment = {
    "DASK_GATEWAY__ADDRESS": "http://127.0.0.1:8010",
    "DASK_GATEWAY__AUTH__TYPE": "jupyterhub",
}
