"""A gateway that knows users by their hub tokens, and runs each cluster as its user, with TLS."""

import os

c = get_config()  # noqa: F821 (the gateway supplies it)

c.DaskGateway.address = "127.0.0.1:8011"
c.Proxy.address = "127.0.0.1:8010"

c.DaskGateway.authenticator_class = "dask_gateway_server.auth.JupyterHubAuthenticator"
c.JupyterHubAuthenticator.jupyterhub_api_url = "http://127.0.0.1:8081/hub/api"
c.JupyterHubAuthenticator.jupyterhub_api_token = os.environ["DASK_GATEWAY_TOKEN"]

c.DaskGateway.backend_class = "dask_gateway_server.backends.local.LocalBackend"
c.ClusterConfig.scheduler_cmd = ["dask", "scheduler"]
c.ClusterConfig.worker_cmd = ["dask", "worker", "--host", "127.0.0.1"]
c.ClusterConfig.environment = {  # workers keep freed memory for their next block
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
}
c.ClusterConfig.worker_cores = 1
c.ClusterConfig.worker_memory = "3G"
c.ClusterConfig.cluster_max_workers = os.cpu_count()
c.ClusterConfig.idle_timeout = 1800
