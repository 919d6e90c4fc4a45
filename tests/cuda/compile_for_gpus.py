"""Compile both kernels to machine code, which needs no GPU. Prints what each is like, as JSON."""

import json
from unittest.mock import patch

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

with patch("qfl_dask.kernels.devices.require_gpu"):
    from qfl_dask.kernels.cuda import moments, words


def described(kernel, capability, types, constants):
    signature = {
        x: "constexpr" if x in constants else types.get(x, "i32") for x in kernel.arg_names
    }
    source, target = ASTSource(kernel, signature, constants), GPUTarget("cuda", capability, 32)
    made = triton.compile(source, target, {"num_warps": 8})
    return {"uses_tensor_cores": "mma" in made.asm["ptx"], "shared_bytes": made.metadata.shared}


def search(capability, pixels, n_values, counts):
    with patch.object(words, "resident"):
        shape = words.Bank.of(np.ones((1600, n_values)), np.ones(1600)).shape
    types = dict.fromkeys(["offsets", "row_cells", "column_cells", "out"], "*i32")
    types |= {"pixels": pixels, "filters": "*fp16", "biases": "*fp32", "per_unit": "fp32"}
    return described(
        words.search, capability, types, shape | {"NORMALISES": True, "COUNTS": counts}
    )


def respond(capability):
    types = dict.fromkeys(["planes", "filters", "out"], "*fp32")
    types |= {"offsets": "*i32", "floor": "fp32", "threshold": "fp32"}
    shape = {"N_POINTS": 21, "N_CHANNELS": 3, "N_WORDS": 384, "STRIDE": 2, "CELL": 2}
    tile = {name: getattr(moments, name) for name in ("CELLS", "WORDS", "POINTS", "CHANNELS")}
    return described(moments.respond, capability, types, shape | tile)


if __name__ == "__main__":
    kernels = search(90, "*u8", 75, True), search(80, "*u16", 325, False), respond(90), respond(80)
    print(json.dumps(kernels))
