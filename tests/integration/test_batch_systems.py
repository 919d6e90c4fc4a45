import os
import socket
import subprocess
from pathlib import Path

import pytest

from tests.integration.support import (
    PREDICT,
    has_the_expected_labels,
    listening,
    need,
    run,
    until,
)

pytestmark = [pytest.mark.integration, pytest.mark.usefixtures("job", "own_network")]

SIZES = "--jobs", "2", "--cores", "1", "--memory", "3GiB"
ADAPTIVE = "./tls.sh", "keys", "python", "adaptive.py", "--interface", "lo", *SIZES
SLURM = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/node.pid
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=32000
PartitionName=all Nodes=ALL Default=YES
"""


def hosts_heard_during(*processes):
    hosts = set()
    until(lambda: hosts.update(listening()) or all(x.poll() is not None for x in processes))
    return {host for host, _ in hosts}


def test_an_adaptive_cluster_of_local_jobs(start):
    client = start(*ADAPTIVE, "local", *PREDICT)
    assert hosts_heard_during(client) == {"127.0.0.1"}
    assert client.returncode == 0
    assert has_the_expected_labels()


def test_an_adaptive_cluster_refuses_to_run_without_tls():
    done = subprocess.run([*ADAPTIVE[2:], "local", *PREDICT], capture_output=True, text=True)
    assert "run this through tls.sh" in done.stderr


def test_the_runner_as_four_processes(start):
    run("./tls.sh", "keys", "true")
    shared = os.environ | {"SLURM_JOB_ID": "1", "SLURM_NTASKS": "4", "QFL_INTERFACE": "lo"}
    command = "./tls.sh", "keys", "python", "runner.py", *PREDICT
    tasks = [start(*command, env=shared | {"SLURM_PROCID": str(rank)}) for rank in range(4)]
    assert hosts_heard_during(*tasks) == {"127.0.0.1"}
    assert [task.returncode for task in tasks] == [0] * 4
    assert has_the_expected_labels()


def test_the_pbs_script_with_a_stand_in_for_qsub(start, tmp_path, monkeypatch):
    """The stand-in keeps each job's script, and runs it."""
    programs = {
        "qsub": 'cp "$1" submitted; bash submitted >>jobs.log 2>&1 & echo $!.server',
        "qdel": 'pkill -P "$1"; true',
    }
    for name, text in programs.items():
        Path(name).write_text(f"#!/bin/bash\n{text}\n")
        Path(name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("PBS_O_WORKDIR", str(tmp_path))
    script = Path("job.pbs").read_text().replace("--jobs 20", "--jobs 1 --cores 1 --interface lo")
    assert start("bash", "-c", script).wait(200) == 0
    assert has_the_expected_labels()
    assert "#PBS -l select=1:ncpus=1" in (submitted := Path("submitted").read_text())
    assert "tls://" in submitted


@pytest.fixture
def slurm(start, tmp_path, monkeypatch):
    need("slurmctld", "slurmd", "sbatch")
    (folder := tmp_path / "slurm").mkdir()
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(SLURM.format(host=host, folder=folder))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # v2 would need systemd
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setenv("QFL_INTERFACE", "lo")
    run("ip", "address", "add", "10.0.0.1/32", "dev", "lo")  # else it resolves no name
    start("slurmctld", "-D")
    start("slurmd", "-D")
    until(lambda: "idle" in subprocess.getoutput("sinfo"), 30)
    yield
    run("scancel", "--partition=all")
    until(lambda: not run("squeue", "--noheader"))


def test_slurm_runs_the_batch_script_and_the_adaptive_cluster(slurm, start, monkeypatch):
    run("sbatch", "--ntasks=4", "--output=job.log", "job.slurm", *PREDICT)
    until(lambda: not run("squeue", "--noheader"))
    assert "JobState=COMPLETED" in run("scontrol", "show", "job"), Path("job.log").read_text()
    assert has_the_expected_labels()
    Path("labels.csv").unlink()
    monkeypatch.setenv("DASK_DISTRIBUTED__DEPLOY__LOST_WORKER_TIMEOUT", "1s")
    client = start(*ADAPTIVE, "--jobs", 1, "slurm", *PREDICT)
    until(lambda: any("Registered to" in log.read_text() for log in Path().glob("slurm-*.out")))
    run("scancel", "--partition=all")
    assert client.wait(120) == 0
    assert len(list(Path().glob("slurm-*.out"))) == 2
    assert has_the_expected_labels()
