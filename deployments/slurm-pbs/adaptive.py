"""Run qfl on workers that are batch jobs, and that come and go with the work.

./tls.sh ~/.qfl-keys python adaptive.py [OPTIONS] slurm|pbs|local ARGUMENTS-OF-QFL...
"""

import argparse
import os
import subprocess
import sys

from dask_jobqueue import PBSCluster, SLURMCluster
from dask_jobqueue.local import LocalCluster
from distributed.security import Security

CLUSTERS = {"slurm": SLURMCluster, "pbs": PBSCluster, "local": LocalCluster}
PRIVATE_PAGES = "127.0.0.1:0"  # Dask's HTTP pages have no password


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=40, help="the most at one time")
    parser.add_argument("--cores", type=int, default=2, help="of a job")
    parser.add_argument("--memory", default="8GiB", help="of a job")
    parser.add_argument("--walltime", default="01:00:00")
    parser.add_argument("--queue")
    parser.add_argument("--interface", help="the network, such as ib0")
    parser.add_argument("system", choices=CLUSTERS)
    parser.add_argument("qfl", nargs=argparse.REMAINDER)
    given = parser.parse_args()
    if not (security := Security()).require_encryption:
        parser.error("run this through tls.sh, since a scheduler runs any code sent to it")

    # Jobs inherit these, and so keep freed memory for their next block.
    os.environ.update(MALLOC_TRIM_THRESHOLD_=str(256 << 20), MALLOC_MMAP_THRESHOLD_=str(32 << 20))
    with CLUSTERS[given.system](
        cores=given.cores,
        processes=1,  # with more, Dask would not replace a job that has ended
        memory=given.memory,
        walltime=given.walltime,
        queue=given.queue,
        interface=given.interface,
        job_extra_directives=["-V"] if given.system == "pbs" else [],  # pass on the environment
        security=security,
        scheduler_options={"dashboard_address": PRIVATE_PAGES, "dashboard": False},
        worker_extra_args=["--dashboard-address", PRIVATE_PAGES, "--no-dashboard"],
    ) as cluster:
        cluster.adapt(minimum_jobs=1, maximum_jobs=given.jobs, wait_count=60)
        command = [sys.executable, "-m", "qfl_dask", *given.qfl]
        return subprocess.call([*command, "--scheduler", cluster.scheduler_address])


if __name__ == "__main__":
    sys.exit(main())
