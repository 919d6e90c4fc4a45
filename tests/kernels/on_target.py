"""Run by test_instruction_sets in a process of its own, since numba has one target a process."""

import hashlib
import re
import sys

import llvmlite.binding as llvm
import numpy as np
from numba.core.codegen import CPUCodeLibrary, JITCPUCodegen

from qfl_dask.kernels import instruction_sets


def search():
    from tests.kernels.test_encoder import assert_best_or_near_tie, random_bank, words_of
    from tests.support import plain_patches, texture

    random = np.random.default_rng(0)
    pixels, bank = texture("checks", random, 60, 60), random_bank(random, 333, 75, 39)
    words = words_of(pixels, 5, 1, 10, bank)
    assert_best_or_near_tie(words, plain_patches(pixels, 5, 1, 10), bank)
    few = random_bank(random, 40, 75, 39)
    assert bank.is_worth_a_shortlist
    assert not few.is_worth_a_shortlist
    return hashlib.sha256(words.tobytes() + words_of(pixels, 5, 1, 10, few).tobytes()).hexdigest()


def print_arm_assembly():
    """Take the finished kernel before x86 code is made of it, and compile it for Arm."""
    instruction_sets.TARGET = next(x for x in instruction_sets.FASTEST_FIRST if x.name == "NEON")
    finalize = CPUCodeLibrary._finalize_final_module

    def intercept(library):
        text = str(library._final_module)
        if "aarch64" not in text:
            return finalize(library)
        if "_find_words" in library.name:
            llvm.initialize_all_targets()
            llvm.initialize_all_asmprinters()
            target = llvm.Target.from_triple("aarch64-unknown-linux-gnu")
            machine = target.create_target_machine("neoverse-n1")
            # numba's own reference counting has been lowered for x86 already.
            runtime = r"(?ms)^define [^\n]*@NRT_decref\(.*?^}"
            module = llvm.parse_assembly(re.sub(runtime, "declare void @NRT_decref(ptr)", text))
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            print(machine.emit_assembly(module))
            sys.exit()
        library._finalized = True
        return None

    CPUCodeLibrary._finalize_final_module = intercept
    JITCPUCodegen.set_env = lambda *arguments: None  # it would write into the skipped code
    search()


if __name__ == "__main__":
    if sys.argv[1] == "arm":
        print_arm_assembly()
    else:
        print(instruction_sets.TARGET.name, search(), sep="\n")
