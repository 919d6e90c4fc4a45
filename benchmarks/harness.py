"""What the benchmarks share. Import it before NumPy, so that peers get their best BLAS kernels.

It also gives every script the flag --avx2, which holds qfl and its peers to those instructions.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import llvmlite.binding as llvm
import psutil

from qfl_dask.locations import remove

AVX2_LIMITS = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2,+popcnt",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}
if "--avx2" in sys.argv:  # the libraries read their limits as they are imported
    sys.argv.remove("--avx2")
    os.environ.update(AVX2_LIMITS)

# Some machines pin an older kernel, and the OpenBLAS inside faiss does not know recent CPUs.
FEATURES = llvm.get_host_cpu_features()
os.environ.pop("OPENBLAS_L2_SIZE", None)
os.environ.pop("OPENBLAS_CORETYPE", None)
if FEATURES.get("avx2"):
    is_wide = FEATURES.get("avx512bw") and "NUMBA_CPU_NAME" not in os.environ
    os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if is_wide else "Haswell"

CORES = len(os.sched_getaffinity(0))


def timed(function, *arguments):
    """The result, and the seconds it took."""
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start


def run(*command):
    """Run a whole process: its seconds, and the peak memory of it and its children in MiB."""
    start, peak = time.perf_counter(), 0
    words = [sys.executable, *map(str, command)]
    process = psutil.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    while True:
        try:
            _, errors = process.communicate(timeout=0.1)
            break
        except subprocess.TimeoutExpired:
            try:
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            except psutil.NoSuchProcess:
                pass
    if process.returncode:
        sys.exit(errors)
    return time.perf_counter() - start, peak / 2**20


def qfl_around(peer, *arguments):
    """Our mean seconds just before and after a peer's run, as a machine's speed drifts; and its."""
    before, result = qfl(*arguments)[0], peer()
    return (before + qfl(*arguments)[0]) / 2, result


def one_against_two(seconds_with):
    """Mean seconds with one worker and with two, run in the order 1, 2, 2, 1 to cancel drift."""
    first, *twos, last = map(seconds_with, (1, 2, 2, 1))
    one, two = (first + last) / 2, sum(twos) / 2
    return f"{one:.1f} s on one worker, {two:.1f} s on two, {one / two:.2f}x"


def qfl(*arguments):
    """A command would not redo a finished output, so that goes first."""
    if "-o" in arguments:
        remove(Path(arguments[arguments.index("-o") + 1]))
    return run("-m", "qfl_dask", *arguments)


@contextmanager
def own_cluster():
    """The address and the process of a scheduler on loopback, with a worker for each core."""
    import distributed

    private = "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"
    as_the_recipes = {"MALLOC_TRIM_THRESHOLD_": "268435456", "MALLOC_MMAP_THRESHOLD_": "33554432"}
    options = {"env": os.environ | as_the_recipes, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as folder:
        dask, file = (sys.executable, "-m", "dask"), f"{folder}/scheduler.json"
        roles = (
            ("scheduler", "--port", "0"),
            ("worker", "--nworkers", str(CORES), "--nthreads", "1"),
        )
        started = [
            psutil.Popen([*dask, *x, *private, "--scheduler-file", file], **options) for x in roles
        ]
        try:
            with distributed.Client(scheduler_file=file) as client:
                client.wait_for_workers(CORES)
                address = client.scheduler.address
            yield address, started[0]
        finally:
            for process in reversed(started):
                process.terminate()
                process.wait()


def describe_machine():
    from qfl_dask.kernels.instruction_sets import TARGET

    print(f"{CORES} cores of {llvm.get_host_cpu_name()}, kernels for {TARGET.name}")
