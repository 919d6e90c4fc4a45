"""The flags that say where a command computes, and the connection to that place."""

import logging
import os
import signal
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cyclopts import Parameter

from qfl_dask.cli.arguments import COMPUTING
from qfl_dask.cli.progress import shown_progress
from qfl_dask.cli.startup import start_quickly
from qfl_dask.errors import InputError, require_integer
from qfl_dask.kernels.devices import Device, chosen, require_gpu

_CONNECT_SECONDS = 15
# By default a Dask worker hands memory back at once, and then faults every block in anew.
_KEEP_MEMORY = {
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 256 << 20,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 32 << 20,
}
# Nobody looks at a local cluster's dashboard, and feeding it takes 3% of a core for each process.
_UNWATCHED = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
}


@Parameter(name="*", group=COMPUTING)
@dataclass(frozen=True, kw_only=True)
class Computing:
    workers: int | None = None
    """The number of local threads, or of processes with --processes. Default: one a core."""
    processes: bool = False
    """Use local worker processes, which listen on 127.0.0.1 only."""
    scheduler: str | None = None
    """The address of a Dask scheduler to compute on. Default: DASK_SCHEDULER_ADDRESS, if set."""
    scheduler_file: Path | None = None
    """The file that a Dask scheduler wrote its address to."""
    scheduler_timeout: int = _CONNECT_SECONDS
    """The seconds to wait for a scheduler that is still starting."""
    scratch: str | None = None
    """A folder or URL for work in progress, which all workers reach. Default: beside the output."""
    device: Device = "auto"
    """Where to encode images and run k-means. auto is cpu, as cuda has never run on a GPU."""

    def __post_init__(self) -> None:
        if self.workers is not None:
            require_integer("--workers", self.workers, 1, 4096)
        require_integer("--scheduler-timeout", self.scheduler_timeout, 1, 86_400)
        if self.processes and self.device == "cuda":
            raise InputError("One process feeds a GPU. Leave out --processes with --device cuda.")
        local = self.processes or self.workers is not None
        if sum(map(bool, (local, self.scheduler, self.scheduler_file))) > 1:
            raise InputError("Choose one of --workers/--processes, --scheduler, --scheduler-file.")

    @contextmanager
    def session(self, on_device: bool = False) -> Iterator[None]:
        """Compute where the flags say, with progress. On leaving, no local task still runs.

        `on_device` says that the command passes `device` on. Any other computes on the CPU alone.
        """
        if self.device == "cuda" and not on_device:
            raise InputError("This command computes on the CPU alone. Leave out --device cuda.")
        import dask.threaded
        from dask.system import CPU_COUNT

        from qfl_dask.jobs.progress import reporting_to

        workers, address = self.workers or CPU_COUNT, self.scheduler
        if not (address or self.workers or self.processes or self.scheduler_file):
            address = dask.config.get("scheduler-address", None)
        if chosen(self.device) == "cuda" and not (address or self.scheduler_file):
            require_gpu()  # on a cluster, the workers say what they lack
        with ExitStack() as stack:
            stack.enter_context(reporting_to(shown_progress))
            if self.processes or address or self.scheduler_file:
                self._connect(stack, workers, address)
            else:
                os.environ.setdefault("OMP_NUM_THREADS", str(workers))  # scikit-learn's k-means
                pool = stack.enter_context(ThreadPoolExecutor(workers))
                # Given by name, or left to choose, Dask would import `distributed` to look for it.
                local = {"scheduler": dask.threaded.get, "array.rechunk.method": "tasks"}
                stack.enter_context(dask.config.set(local, pool=pool))
            yield

    def _client_of(self, target: object) -> Any:
        """Connect in short attempts. In one long one, Dask's pauses would grow to minutes."""
        import distributed
        from distributed.comm.core import FatalCommClosedError

        where, deadline = target or self.scheduler_file, time.monotonic() + self.scheduler_timeout
        seconds = min(self.scheduler_timeout, _CONNECT_SECONDS)
        while True:
            try:
                if self.scheduler_file and not self.scheduler_file.is_file():
                    raise FileNotFoundError(f"{where} does not exist.")  # Dask would wait for ever
                return distributed.Client(
                    target, scheduler_file=self.scheduler_file, timeout=seconds
                )
            except (OSError, RuntimeError, TypeError, ValueError) as error:  # also for missing keys
                may_pass = isinstance(error, OSError) and not isinstance(
                    error, FatalCommClosedError
                )
                if not may_pass or time.monotonic() >= deadline:
                    raise InputError(f"No Dask scheduler answers at {where}: {error}") from None
            print(f"No Dask scheduler answers at {where} yet. Waiting for it.", file=sys.stderr)
            time.sleep(1)

    def _connect(self, stack: ExitStack, workers: int, address: str | None) -> None:
        import dask
        import distributed

        from qfl_dask.jobs.forking import prepare_workers

        target: object = address
        stack.enter_context(dask.config.set({"scheduler-address": None}))  # flags come first
        if self.processes:
            stack.enter_context(dask.config.set(_KEEP_MEMORY | _UNWATCHED))
            with _ctrl_c_deferred():
                stack.enter_context(dask.config.set(prepare_workers()))
                cluster = distributed.LocalCluster(
                    n_workers=workers,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": False},
                    memory_limit=0,  # the steps that gather a sample need more than an even share
                    silence_logs=logging.CRITICAL,
                )
                target = stack.enter_context(cluster)
        client = stack.enter_context(self._client_of(target))
        if self.processes:
            client.run(start_quickly)
        elif not client.nthreads():
            print("The scheduler has no worker yet. Waiting for one.", file=sys.stderr)


@contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    """Processes started inside never get the terminal's Ctrl-C, so the client alone stops them."""
    from multiprocessing import resource_tracker

    with ExitStack() as stack:
        if sys.platform != "win32":
            resource_tracker.ensure_running()  # or the first worker's start would lift the mask
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
        yield


DEFAULT_COMPUTING = Computing()
