"""All that differs between CPUs: one integer dot-product instruction, and the register budget."""

from dataclasses import dataclass

import llvmlite.binding
import numba
import numpy as np


@dataclass(frozen=True)
class InstructionSet:
    """How a CPU multiplies small integers and sums neighbouring products into 32-bit lanes."""

    name: str
    feature: str  # the LLVM target feature that it needs
    intrinsic: str  # empty: spelt out in plain LLVM IR
    lanes: int  # 32-bit lanes in a register
    panel: int  # words scored at once; six patches' worth of sums must fit in the registers
    code_type: type[np.integer]  # 8-bit instructions accumulate, 16-bit ones need an add
    word_offset: int = 0  # x86 wants one 8-bit operand unsigned

    @property
    def codes_per_lane(self) -> int:
        return 4 // np.dtype(self.code_type).itemsize


FASTEST_FIRST = (
    InstructionSet("AVX-512 VNNI", "avx512vnni", "x86.avx512.vpdpbusd.512", 16, 64, np.int8, 128),
    InstructionSet("AVX-VNNI", "avxvnni", "x86.avx512.vpdpbusd.256", 8, 16, np.int8, 128),
    InstructionSet("AVX-512", "avx512bw", "x86.avx512.pmaddw.d.512", 16, 64, np.int16),
    InstructionSet("AVX2", "avx2", "x86.avx2.pmadd.wd", 8, 16, np.int16),
    InstructionSet("NEON", "dotprod", "aarch64.neon.sdot.v4i32.v16i8", 4, 16, np.int8),
)
PORTABLE = InstructionSet("portable", "", "", 4, 16, np.int16)


def _numba_target() -> InstructionSet:
    features = numba.config.CPU_FEATURES
    if features is None:
        features = llvmlite.binding.get_host_cpu_features().flatten()
    enabled = features.split(",")
    return next((known for known in FASTEST_FIRST if f"+{known.feature}" in enabled), PORTABLE)


TARGET = _numba_target()
