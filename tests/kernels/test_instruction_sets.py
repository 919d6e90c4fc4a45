import os
import platform
import subprocess
import sys

import llvmlite.binding as llvm
import pytest

from tests.kernels.on_target import search

AVX2 = ["avx2", "fma"]
AVX512 = [*AVX2, "avx512f", "avx512bw", "avx512vl", "avx512dq"]
TARGETS = {
    "portable": ["sse2"],
    "AVX2": AVX2,
    "AVX-VNNI": [*AVX2, "avxvnni"],
    "AVX-512": AVX512,
    "AVX-512 VNNI": [*AVX512, "avx512vnni"],
}

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="these targets need x86")


def run_on_target(mode, root, cache, **variables):
    environment = os.environ | variables | {"NUMBA_CACHE_DIR": str(cache)}
    command = [sys.executable, "-m", "tests.kernels.on_target", mode]
    result = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("name", TARGETS)
def test_each_instruction_set_gives_the_same_words(name, pytestconfig, tmp_path):
    if not all(llvm.get_host_cpu_features().get(feature) for feature in TARGETS[name]):
        pytest.skip(f"this CPU cannot run {name}")
    features = ",".join(f"+{feature}" for feature in TARGETS[name])
    output = run_on_target(
        "run", pytestconfig.rootpath, tmp_path, NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=features
    )
    assert output.splitlines() == [name, search()]


def test_the_whole_kernel_compiles_to_neon_dot_products(pytestconfig, tmp_path):
    assembly = run_on_target("arm", pytestconfig.rootpath, tmp_path)
    assert assembly.count("sdot\tv") >= 24
    assert "fmla\tv" in assembly
