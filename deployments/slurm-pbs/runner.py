"""What each task of job.slurm runs. Set QFL_INTERFACE to choose the network, such as ib0."""

import os
import subprocess
import sys

from dask_jobqueue.slurm import SLURMRunner
from distributed import rpc
from distributed.security import Security

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Dask is the parallelism
network = {
    "protocol": "tls",
    "interface": os.environ.get("QFL_INTERFACE"),
    "dashboard_address": "127.0.0.1:0",  # Dask's HTTP pages have no password
}
threads = int(os.environ.get("SLURM_CPUS_PER_TASK", "1"))

with SLURMRunner(
    scheduler_file=f".scheduler-{{job_id}}-{os.environ.get('SLURM_RESTART_COUNT', '0')}.json",
    scheduler_options=network | {"port": 0, "dashboard": False},
    worker_options=network | {"nthreads": threads, "memory_limit": 0},
) as runner:
    # The runner's own connection, by which it stops the scheduler, has no TLS keys.
    keys = Security().get_connection_args("client")
    runner.scheduler_comm = rpc(runner.scheduler_address, connection_args=keys)
    command = [sys.executable, "-m", "qfl_dask", *sys.argv[1:]]
    status = subprocess.call([*command, "--scheduler", runner.scheduler_address])
runner.scheduler_file.unlink(missing_ok=True)
sys.exit(status)
