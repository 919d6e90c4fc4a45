"""All that differs between CPUs: one integer dot-product instruction, and the register budget."""

from dataclasses import dataclass

import llvmlite.binding
import numba


@dataclass(frozen=True)
class InstructionSet:
    """How a CPU multiplies 8-bit integers and adds up neighbouring products."""

    name: str
    feature: str  # the LLVM target feature that it needs
    intrinsic: str  # empty: spelt out in plain LLVM IR
    lanes: int  # 32-bit lanes in a register
    panel: int  # lanes worked on at once; six rows of so many sums must fit in the registers
    sums_a_lane: int  # one 32-bit sum of four products, or two 16-bit sums of two
    word_offset: int = 128  # x86 wants one operand unsigned


FASTEST_FIRST = (
    InstructionSet("AVX-512 VNNI", "avx512vnni", "x86.avx512.vpdpbusd.512", 16, 64, 1),
    InstructionSet("AVX-VNNI", "avxvnni", "x86.avx512.vpdpbusd.256", 8, 16, 1),
    InstructionSet("AVX-512", "avx512bw", "x86.avx512.pmaddubs.w.512", 16, 64, 2),
    InstructionSet("AVX2", "avx2", "x86.avx2.pmadd.ub.sw", 8, 16, 2),
    InstructionSet("NEON", "dotprod", "aarch64.neon.sdot.v4i32.v16i8", 4, 16, 1, word_offset=0),
)
PORTABLE = InstructionSet("portable", "", "", 4, 16, 2)


def _numba_target() -> InstructionSet:
    features = numba.config.CPU_FEATURES
    if features is None:
        features = llvmlite.binding.get_host_cpu_features().flatten()
    enabled = features.split(",")
    return next((known for known in FASTEST_FIRST if f"+{known.feature}" in enabled), PORTABLE)


TARGET = _numba_target()
