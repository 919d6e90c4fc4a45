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

pytestmark = [
    pytest.mark.integration,  # numba has one target a process
    pytest.mark.skipif(platform.machine() != "x86_64", reason="these targets need x86"),
]


def run(root, cache, *arguments, target=None):
    """What Python prints when given these arguments, with kernels for one of the TARGETS."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    if target:
        if not all(llvm.get_host_cpu_features().get(feature) for feature in TARGETS[target]):
            pytest.skip(f"this CPU cannot run {target}")
        features = ",".join(f"+{feature}" for feature in TARGETS[target])
        environment |= {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
    command = [sys.executable, "-m", *arguments]
    result = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("name", TARGETS)
def test_each_instruction_set_gives_the_same_words(name, pytestconfig, tmp_path):
    output = run(pytestconfig.rootpath, tmp_path, "tests.kernels.on_target", "run", target=name)
    assert output.splitlines() == [name, search()]


def test_the_encoders_are_the_plain_formulas_with_narrow_vectors_too(pytestconfig, tmp_path):
    tests = "tests/kernels/test_encoder.py", "tests/kernels/test_equivariant.py"
    assert "passed" in run(pytestconfig.rootpath, tmp_path, "pytest", *tests, target="AVX2")


def test_the_whole_kernel_compiles_to_neon_dot_products(pytestconfig, tmp_path):
    assembly = run(pytestconfig.rootpath, tmp_path, "tests.kernels.on_target", "arm")
    assert assembly.count("sdot\tv") >= 24
    assert "fmla\tv" in assembly
